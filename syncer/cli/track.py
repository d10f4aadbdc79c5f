"""The commands that follow upstream, and those that move the base along it."""

from pathlib import Path
from typing import Annotated

import typer

from syncer.cli.common import CommittingToTarget, Common, Targeted
from syncer.cli.pick import Branch, Onto, Refs, forks_to_write
from syncer.errors import UsageError
from syncer.report.page import Page

Revision = Annotated[
    str | None,
    typer.Option(metavar="REV", help="The fork's commit to look at. Default: the target."),
]


def track(
    common: Targeted,
    refs: Refs,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why the fork wants it.")
    ] = None,
    fixes: Annotated[
        str | None, typer.Option(metavar="ISSUE", help="The fork's own issue that it fixes.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="`run` puts a group's changes in one PR.")
    ] = None,
    head: Annotated[
        str | None, typer.Option(metavar="SHA", help="Let `run` pick an open PR, at this head.")
    ] = None,
    workaround: Annotated[
        str | None,
        typer.Option(metavar="COMMIT", help="The fork's commit to undo once it has the change."),
    ] = None,
) -> Page:
    """Add upstream changes to the list in syncer.toml."""
    from syncer.report.tracking import edits_page
    from syncer.track.lists import add, workaround_id

    fork = common.forks()[0]
    fields: dict[str, str | list[str] | None] = {"branches": common.targets or None}
    fields |= {"reason": reason, "fixes": fixes, "group": group, "head": head}
    fields["workaround"] = None if workaround is None else workaround_id(fork, workaround)
    return edits_page(add(fork, "track", refs, fields))


def untrack(common: Common, refs: Refs) -> Page:
    """Take changes off the tracked list, or the declined one."""
    from syncer.report.tracking import edits_page
    from syncer.track.lists import remove

    return edits_page(remove(common.fork(), refs))


def decline(
    common: Common,
    refs: Refs,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the fork does not want it.")],
) -> Page:
    """Keep changes out of `scan` for good."""
    from syncer.report.tracking import edits_page
    from syncer.track.lists import add

    return edits_page(add(common.fork(), "decline", refs, {"reason": reason}))


def status(
    common: Targeted,
    refs: Annotated[
        list[str] | None, typer.Argument(metavar="[REF...]", help="Default: the tracked changes.")
    ] = None,
    branch: Revision = None,
) -> Page:
    """Show what waits for you, and the state of each change."""
    from syncer.report.tracking import status_page
    from syncer.schedule import status

    return status_page(status.status(common.forks(branch, every=True), refs or (), branch))


def scan(
    common: Targeted,
    branch: Revision = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="Only what is new after an age (3d), a date or an upstream commit."
        ),
    ] = None,
    path: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Only what touches this upstream path. Repeatable."),
    ] = None,
    fixes: Annotated[
        bool, typer.Option("--fixes", help="Only what fixes or reverts code that the fork has.")
    ] = False,
    try_tests: Annotated[
        bool, typer.Option("--try-tests", help="Run each change's new tests with the fork's tools.")
    ] = False,
    toolchain: Annotated[
        str | None, typer.Option(metavar="DIR", help="The tools for --try-tests. Default: a build.")
    ] = None,
) -> Page:
    """List the changes that the fork lacks, the most needed first."""
    from syncer.report.tracking import scan_page
    from syncer.track import scan

    fork = common.fork(branch)
    if toolchain is not None and not try_tests:
        raise UsageError("--toolchain is for --try-tests. Add that, or drop it.")
    trier = None
    if try_tests:
        from syncer.search.crashes import new_test_trier

        trier = new_test_trier(fork, toolchain, common.cwd)
    request = scan.ScanRequest(since, path or (), fixes, trier)
    return scan_page(fork, scan.scan(fork, branch, request))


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
