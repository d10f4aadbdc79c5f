"""`track`, `untrack`, `decline`, `status` and `scan`."""

from typing import Annotated

import typer

from syncer.cli.common import Common, Targeted
from syncer.cli.pick import Refs
from syncer.errors import UsageError
from syncer.report.page import Page

Branch = Annotated[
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
    from syncer.track.lists import add
    from syncer.track.workarounds import workaround_id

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
    branch: Branch = None,
) -> Page:
    """Show what waits for you, and the state of each change."""
    from syncer.report.tracking import status_page
    from syncer.schedule import status

    return status_page(status.status(common.forks(branch, every=True), refs or (), branch))


def scan(
    common: Targeted,
    branch: Branch = None,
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
