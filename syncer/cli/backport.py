"""`backport`."""

from typing import TYPE_CHECKING, Annotated

import typer

from syncer.cli.common import CommittingToTarget
from syncer.cli.pick import Branch, Onto, forks_to_write
from syncer.report.page import Page
from syncer.report.targets import page_for_each

if TYPE_CHECKING:
    from syncer.fork.fork import Fork


def backport(
    common: CommittingToTarget,
    refs: Annotated[
        list[str],
        typer.Argument(metavar="REF...", help="The fork's own PRs, commits, or A..B."),
    ],
    branch: Branch = None,
    onto: Onto = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show it, and write nothing.")] = False,
) -> Page:
    """Copy the fork's own commits or PRs to another target, one commit for each."""
    from syncer.backport import operations
    from syncer.report.picks import outcome_page, plan_page

    request = operations.BackportRequest(refs, branch, onto, dry_run)

    def page(fork: "Fork") -> Page:
        view, outcome = operations.backport(fork, request)
        return plan_page(view, outcome.plan) if dry_run else outcome_page(view, outcome)

    return page_for_each(forks_to_write(common, branch, onto), page)
