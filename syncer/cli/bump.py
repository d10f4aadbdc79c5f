"""`carried` and `bump`."""

from pathlib import Path
from typing import Annotated

import typer

from syncer.cli.common import CommittingToTarget, Targeted
from syncer.cli.pick import Branch, Onto, forks_to_write
from syncer.cli.track import Branch as Revision
from syncer.errors import UsageError
from syncer.report.page import Page


def carried(
    common: Targeted,
    ref: Annotated[
        str | None,
        typer.Argument(metavar="[REF]", help="The new base to judge by. Default: as for `bump`."),
    ] = None,
    branch: Revision = None,
    diff: Annotated[
        bool, typer.Option("--diff", help="Show the differences that no commit explains.")
    ] = False,
    export: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the patches there, for `git am -k` on the base."),
    ] = None,
) -> Page:
    """List the fork's patches, and what a bump would do with each."""
    from syncer.bump import operations
    from syncer.bump.base_selector import BumpTarget
    from syncer.report.bumps import carried_page

    fork = common.fork(branch)
    table = fork.config.bump
    bump_target = (
        BumpTarget(ref) if ref else BumpTarget(None, (), table.avoid_reverted, table.wait_days)
    )
    return carried_page(
        fork, operations.carried(fork, bump_target, branch, diff, export and common.cwd / export)
    )


def bump(
    common: CommittingToTarget,
    refs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[REF]", help="The new base. Default: the newest commit."),
    ] = None,
    to_include: Annotated[
        list[str] | None,
        typer.Option(metavar="REF...", help="Move only as far as it takes to hold these, live."),
    ] = None,
    avoid_reverted: Annotated[
        bool | None,
        typer.Option(help="Choose a commit that holds nothing that upstream reverts later."),
    ] = None,
    wait_days: Annotated[
        float | None,
        typer.Option(min=0, max=3650, metavar="N", help="Without REF, a commit N days old."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="PATCH", help="Keep it, though upstream reverted it. Repeatable."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="PATCH", help="Drop this commit, or `unexplained`. Repeatable."),
    ] = None,
    branch: Branch = None,
    onto: Onto = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what it would do.")] = False,
) -> Page:
    """Move the base on a branch, with the patches still needed."""
    from syncer.bump import operations
    from syncer.bump.base_selector import BumpTarget
    from syncer.report.bumps import bump_page

    refs = refs or []
    if not to_include and refs[1:]:
        raise UsageError("Name one commit or PR to move to, or several with --to-include.")
    fork, *others = forks_to_write(common, branch, onto)
    if others:
        raise UsageError("A bump takes one --target. Run it once for each.")
    table = fork.config.bump
    # A commit that is named is meant, whatever the config prefers.
    by_default = table.avoid_reverted and not (refs or to_include)
    bump_target = BumpTarget(
        None if to_include else next(iter(refs), None),
        [*to_include, *refs] if to_include else (),
        by_default if avoid_reverted is None else avoid_reverted,
        table.wait_days if wait_days is None else wait_days,
    )
    request = operations.BumpRequest(bump_target, branch, onto, keep or (), drop or (), dry_run)
    return bump_page(fork, operations.bump(fork, request))
