"""`bisect`, `find-fix` and `reduce`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from syncer.cli.common import Committing, Targeted
from syncer.cli.validate import CaseChoice, Revision, Toolchain, suite_for
from syncer.report.page import Page

if TYPE_CHECKING:
    from syncer.validate.run import Suite


@dataclass(frozen=True)
class Searching(Targeted, CaseChoice):
    """The options of a search. In this order of bases, --help lists those for the cases first."""

    def suite(self, revision: str, toolchain: str | None = None) -> "Suite":
        return suite_for(self, self, revision, toolchain, local=True)


@dataclass(frozen=True)
class SearchingAndCommitting(Committing, Searching):
    """The options of a search that ends in commits."""


def bisect(
    common: Searching,
    revision: Revision = "HEAD",
    good: Annotated[
        str | None,
        typer.Option(metavar="REV", help="Search after this commit. Default: the fork's branch."),
    ] = None,
    toolchain: Toolchain = None,
) -> Page:
    """Find the pick, or a bump's upstream commit, that broke a case."""
    from syncer.report.search import bisection_page
    from syncer.search.bisect import bisect

    suite = common.suite(revision, toolchain)
    return bisection_page(suite.fork, bisect(suite, good))


def find_fix(
    common: SearchingAndCommitting,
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
    max_builds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after this many builds.")
    ] = None,
) -> Page:
    """Find the upstream changes that cure a failing case, and pick them."""
    from syncer.report.search import fix_search_page
    from syncer.search.find_fix import find_fix

    suite = common.suite(revision)
    return fix_search_page(suite.fork, find_fix(suite, to, branch, max_builds), common.selection)


def reduce(
    common: Searching,
    output: Annotated[Path, typer.Option(metavar="DIR", help="The new directory to write.")],
    revision: Revision = "HEAD",
    seconds: Annotated[
        int, typer.Option(min=0, metavar="N", help="Stop shrinking after this long.")
    ] = 300,
    toolchain: Toolchain = None,
) -> Page:
    """Shrink a failing case, and write it up for an upstream issue."""
    from syncer.report.search import REPORT_FILE, issue_markdown, reduction_page
    from syncer.search.reduce import reduce

    suite = common.suite(revision, toolchain)
    reduction = reduce(suite, common.cwd / output, seconds)
    reduction.file.with_name(REPORT_FILE).write_text(issue_markdown(reduction))
    return reduction_page(reduction)
