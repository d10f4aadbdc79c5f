"""`bisect`, `find-fix` and `reduce`."""

from typing import Annotated

import typer

from syncer.cli.common import Targeted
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
