"""`bisect`, `find-fix` and `reduce`."""

from pathlib import Path
from typing import Annotated

import typer

from syncer.cli.common import CommittingToTarget, Targeted
from syncer.cli.validate import (
    Arches,
    CaseFiles,
    CaseLines,
    Fresh,
    Jobs,
    Revision,
    Toolchain,
    Validators,
    suite_for,
    typed_flags,
)
from syncer.report.page import Page


def bisect(
    common: Targeted,
    revision: Revision = "HEAD",
    good: Annotated[
        str | None,
        typer.Option(metavar="REV", help="Search after this commit. Default: the fork's branch."),
    ] = None,
    arches: Arches = None,
    validators: Validators = None,
    case_files: CaseFiles = None,
    case_lines: CaseLines = None,
    toolchain: Toolchain = None,
    fresh: Fresh = False,
    jobs: Jobs = None,
) -> Page:
    """Find the pick, or a bump's upstream commit, that broke a case."""
    from syncer.report.search import bisection_page
    from syncer.search.bisect import bisect

    suite = suite_for(
        common,
        revision,
        toolchain,
        case_files or (),
        case_lines or (),
        arches=arches or (),
        validators=validators or (),
        at_once=jobs,
        local=True,
        fresh=fresh,
    )
    return bisection_page(suite.fork, bisect(suite, good))


def find_fix(
    common: CommittingToTarget,
    revision: Revision = "HEAD",
    to: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Search up to this upstream commit. Default: the tip."),
    ] = None,
    branch: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The branch to make or extend. Default: named by the fix."
        ),
    ] = None,
    arches: Arches = None,
    validators: Validators = None,
    case_files: CaseFiles = None,
    case_lines: CaseLines = None,
    max_builds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after this many builds.")
    ] = None,
    fresh: Fresh = False,
    jobs: Jobs = None,
) -> Page:
    """Find the upstream changes that cure a failing case, and pick them."""
    from syncer.report.search import fix_search_page
    from syncer.search.find_fix import find_fix

    suite = suite_for(
        common,
        revision,
        None,
        case_files or (),
        case_lines or (),
        arches=arches or (),
        validators=validators or (),
        at_once=jobs,
        local=True,
        fresh=fresh,
    )
    selection = typed_flags(arch=arches, validator=validators, cases=case_files, case=case_lines)
    return fix_search_page(suite.fork, find_fix(suite, to, branch, max_builds), selection)


def reduce(
    common: Targeted,
    output: Annotated[Path, typer.Option(metavar="DIR", help="The new directory to write.")],
    revision: Revision = "HEAD",
    seconds: Annotated[
        int, typer.Option(min=0, metavar="N", help="Stop shrinking after this long.")
    ] = 300,
    arches: Arches = None,
    validators: Validators = None,
    case_files: CaseFiles = None,
    case_lines: CaseLines = None,
    toolchain: Toolchain = None,
    fresh: Fresh = False,
    jobs: Jobs = None,
) -> Page:
    """Shrink a failing case, and write it up for an upstream issue."""
    from syncer.report.search import REPORT_FILE, issue_markdown, reduction_page
    from syncer.search.reduce import reduce

    suite = suite_for(
        common,
        revision,
        toolchain,
        case_files or (),
        case_lines or (),
        arches=arches or (),
        validators=validators or (),
        at_once=jobs,
        local=True,
        fresh=fresh,
    )
    reduction = reduce(suite, common.cwd / output, seconds)
    reduction.file.with_name(REPORT_FILE).write_text(issue_markdown(reduction))
    return reduction_page(reduction)
