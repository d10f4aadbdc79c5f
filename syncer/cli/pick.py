"""The commands that copy commits, and those that carry on after a conflict."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from syncer.cli.common import Committing, CommittingToTarget, Common, Targeted
from syncer.errors import SyncerError, UsageError
from syncer.report.page import Page, page_of_targets

if TYPE_CHECKING:
    from syncer.fork.fork import Fork


Refs = Annotated[
    list[str],
    typer.Argument(metavar="REF...", help="PR numbers or URLs, commit SHAs or URLs, or A..B."),
]
Branch = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The branch to make or extend. Default: named by the REFs."),
]
Onto = Annotated[
    str | None, typer.Option(metavar="REV", help="Where a new branch starts. Default: the target.")
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Leave these upstream paths out. Repeatable."),
]
AllowOpen = Annotated[
    bool, typer.Option("--allow-open", help="Take commits that are not on upstream's branch.")
]
AllowReverted = Annotated[
    bool, typer.Option("--allow-reverted", help="Take a change that upstream has reverted.")
]
WithDeps = Annotated[
    bool, typer.Option("--with-deps", help="Also take the earlier commits that make it apply.")
]
WithFixes = Annotated[
    bool, typer.Option("--with-fixes", help="Also take the later commits that follow it up.")
]
Build = Annotated[
    bool,
    typer.Option("--build", help="Build the series. With --with-deps, take what makes it compile."),
]
Resolve = Annotated[
    bool,
    typer.Option("--resolve", help="Commit what the rules or pick.resolver make of a conflict."),
]
NoReuse = Annotated[
    bool, typer.Option("--no-reuse", help="Take no other branch's resolution of a conflict.")
]
Paused = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which pick or bump, when several are paused.")
]


def forks_to_write(common: Targeted, branch: str | None, onto: str | None) -> "list[Fork]":
    """The targets of a command that makes or extends a branch."""
    from syncer.fork.targets import target_of_new_commits

    forks = common.forks()
    if forks[1:] and (branch or onto):
        raise UsageError("Each target gets a branch of its own. Drop --branch and --onto.")
    return [
        fork.for_target(target_of_new_commits(fork, branch, onto, bool(common.targets))).on(
            branch, onto
        )
        for fork in forks
    ]


def _taking_refs(summary: str, writes: bool) -> Callable[..., Page]:
    """The command `plan` or `pick`. They share their arguments, so a plan is what a pick does."""

    def command(
        common: CommittingToTarget,
        refs: Refs,
        branch: Branch = None,
        onto: Onto = None,
        exclude: Exclude = None,
        with_deps: WithDeps = False,
        with_fixes: WithFixes = False,
        build: Build = False,
        resolve: Resolve = False,
        no_reuse: NoReuse = False,
        allow_open: AllowOpen = False,
        allow_reverted: AllowReverted = False,
    ) -> Page:
        from syncer.pick import operations
        from syncer.report.picks import outcome_page, plan_page
        from syncer.sequencer.steps import PickOptions

        forks = forks_to_write(common, branch, onto)
        options = PickOptions(
            tuple(exclude or ()),
            allow_open,
            allow_reverted,
            with_deps,
            with_fixes,
            resolve=resolve,
            reuse="none" if no_reuse else "any",
            targets=tuple(fork.target for fork in forks) if forks[1:] else (),
        )

        def page(fork: "Fork") -> Page:
            builder = None
            if build:
                from syncer.validate.series_build import SeriesBuilder

                builder = SeriesBuilder(fork)
            request = operations.PickRequest(refs, branch, onto, options, builder)
            if writes:
                return outcome_page(fork, operations.pick(fork, request))
            return plan_page(fork, operations.plan(fork, request))

        return page_for_each(forks, page)

    command.__doc__ = summary
    return command


plan = _taking_refs("Show what `pick` would do, and change nothing.", writes=False)
pick = _taking_refs("Pick upstream changes onto a branch, one commit for each.", writes=True)


def revert(
    common: CommittingToTarget,
    refs: Refs,
    branch: Branch = None,
    onto: Onto = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why, for the commit's message and the PR.")
    ] = "",
    resolve: Resolve = False,
) -> Page:
    """Undo changes that the base has, until upstream fixes or reverts them."""
    from syncer.pick import operations
    from syncer.report.picks import outcome_page
    from syncer.sequencer.steps import PickOptions

    options = PickOptions(is_revert=True, reason=reason, resolve=resolve)
    request = operations.PickRequest(refs, branch, onto, options)
    return page_for_each(
        forks_to_write(common, branch, onto),
        lambda fork: outcome_page(fork, operations.pick(fork, request)),
    )


def resume(
    common: Committing,
    branch: Paused = None,
    regenerate: Annotated[
        bool,
        typer.Option(
            "--regenerate",
            help="Merge what people wrote in conflicted tests, and regenerate their checks.",
        ),
    ] = False,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Leave these paths out of the commits still to come."),
    ] = None,
    resolve: Resolve = False,
) -> Page:
    """Commit a resolved conflict, and go on with the pick or bump."""
    from syncer import resume as operations
    from syncer.report.picks import continued_page

    resume = partial(operations.resume, common.repository(), common.config_path, branch)
    if not regenerate:
        return continued_page(resume(exclude or (), None, resolve))
    from syncer.regenerate.paused import regenerate_paused

    return continued_page(resume(exclude or (), regenerate_paused, resolve))


def skip(common: Committing, branch: Paused = None) -> Page:
    """Leave out the commit that a pick or bump paused at, and go on."""
    from syncer import resume as operations
    from syncer.report.picks import outcome_page

    return outcome_page(*operations.skip(common.repository(), common.config_path, branch))


def abort(
    common: Common,
    branch: Paused = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the picks made so far.")] = False,
) -> Page:
    """End a paused pick or bump, and put its branch back."""
    from syncer import resume as operations
    from syncer.report.picks import aborted_page

    return aborted_page(operations.abort(common.repository(), common.config_path, branch, keep))


def backport(
    common: CommittingToTarget,
    refs: Annotated[
        list[str],
        typer.Argument(metavar="REF...", help="The fork's own PRs, commits, or A..B."),
    ],
    branch: Branch = None,
    onto: Onto = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show it, and write nothing.")] = False,
    allow_reverted: Annotated[
        bool, typer.Option("--allow-reverted", help="Copy work that has since been reverted.")
    ] = False,
    resolve: Resolve = False,
) -> Page:
    """Copy the fork's own commits or PRs to another target, one commit for each."""
    from syncer import backport as operations
    from syncer.report.picks import outcome_page, plan_page

    request = operations.BackportRequest(refs, branch, onto, dry_run, allow_reverted, resolve)

    def page(fork: "Fork") -> Page:
        view, outcome = operations.backport(fork, request)
        return plan_page(view, outcome.plan) if dry_run else outcome_page(view, outcome)

    return page_for_each(forks_to_write(common, branch, onto), page)


def page_for_each(forks: "Sequence[Fork]", make: "Callable[[Fork], Page]") -> Page:
    """Make a page for each target. An error on one does not hold up the others."""
    if len(forks) == 1:
        return make(forks[0])
    pages: dict[str, Page] = {}
    for fork in forks:
        try:
            pages[fork.target] = make(fork)
        except SyncerError as error:
            pages[fork.target] = Page({}, error=error)
    return page_of_targets(pages)
