"""`plan`, `pick`, `continue`, `skip` and `abort`. One run at a time writes to a fork."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from syncer.errors import ConflictError, RefusedError, UsageError
from syncer.files import exclusive
from syncer.fork.fork import Fork
from syncer.fork.workspace import Workspace, open_workspace
from syncer.git.objects import ObjectId, short
from syncer.git.repository import Repository
from syncer.git.worktree import DISCARDED
from syncer.phrases import listing
from syncer.pick.apply import carry_out, finish, new_pick
from syncer.pick.conflict import Desk
from syncer.pick.message import describe
from syncer.pick.pause import OpenConflict, Pause, Pauses
from syncer.pick.plan import Action, Options, Outcome, Plan, Step
from syncer.pick.planning import default_branch, plan_refs, plan_rest
from syncer.pick.replay import plan_replays
from syncer.upstream.refs import parse_refs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    refs: Sequence[str]
    branch: str | None
    onto: str | None
    options: Options


@dataclass(frozen=True)
class Aborted:
    branch: str
    tip: ObjectId | None
    """Where the branch is now. None if it is gone."""
    dropped: ObjectId | None
    """Where it was, if it was put back."""


def open_fork(repo: Repository, config: Path | None) -> Fork:
    """In a conflict's worktree, the config is the one that the pick began with."""
    pause = Pauses(repo).here()
    return Fork.open(repo, config or (_config_of(pause) if pause else None))


def plan(fork: Fork, request: Request) -> Plan:
    refs = parse_refs(request.refs, fork.config.upstream.repo)
    branch = default_branch(refs) if request.branch is None else request.branch
    with open_workspace(fork) as space:
        return plan_refs(space, refs, branch, request.onto, request.options)


def pick(fork: Fork, request: Request) -> Outcome:
    refs = parse_refs(request.refs, fork.config.upstream.repo)
    branch = default_branch(refs) if request.branch is None else request.branch
    pauses = Pauses(fork.repo)
    with exclusive(pauses.mutex, "this fork"), open_workspace(fork) as space:
        planned = plan_refs(space, refs, branch, request.onto, request.options)
        pause = pauses.of(branch)
        if pause and (waiting := _still_waiting(space, pause, planned)):
            return waiting
        if planned.first(Action.REFUSE):
            return Outcome(planned)
        return carry_out(space, planned, pause)


def resume(
    repo: Repository,
    config: Path | None,
    branch: str | None,
    exclude: Sequence[str],
    regenerate: Callable[[Desk, Pause], Pause] | None = None,
) -> tuple[Fork, Outcome]:
    """`continue`. `regenerate` first resolves what it can of the conflict."""
    with _paused(repo, config, branch) as (space, pause, desk):
        if pause.bump and exclude:
            raise UsageError(
                "--exclude is for picks. In a bump, resolve the file or skip the patch."
            )
        pause = replace(
            pause, options=replace(pause.options, exclude=(*pause.options.exclude, *exclude))
        )
        conflict = pause.conflict
        if conflict is None or not desk.worktree.exists:
            desk.preserve(None, "continue")
            return space.fork, go_on(space, pause, [])
        if regenerate and not conflict.committed_as:
            pause = regenerate(desk, pause)
            conflict = pause.conflict or conflict
        pause, step = _commit_resolution(space, pause, desk, conflict)
        return space.fork, go_on(space, Pauses(repo).save(pause.past_the_stop()), [step])


def skip(repo: Repository, config: Path | None, branch: str | None) -> tuple[Fork, Outcome]:
    with _paused(repo, config, branch) as (space, pause, desk):
        _set_aside(desk, pause, "skip")
        skipped = []
        if pause.conflict:
            skipped.append(Step(pause.conflict.original, Action.SKIP, "skipped by hand"))
        elif pause.stopped_at:
            log.info("Skipped %s.", short(pause.stopped_at))
        return space.fork, go_on(space, Pauses(repo).save(pause.past_the_stop()), skipped)


def abort(repo: Repository, config: Path | None, branch: str | None, keep: bool) -> Aborted:
    with _paused(repo, config, branch) as (space, pause, desk):
        if pause.bump and keep:
            raise UsageError(
                "Half a bump lacks the patches still to come. `syncer skip` leaves out one at a "
                "time, and `syncer abort` without --keep undoes it all."
            )
        tip = goal = repo.branch_tip(pause.branch)
        if tip in pause.tips and not keep:
            # git cannot delete a branch that is checked out.
            goal = pause.before or (pause.tips[0] if repo.checkout_of(pause.branch) else None)
        elif tip not in (None, pause.before) and not keep:
            log.warning("%s has moved since the pause, so it stays as it is.", pause.branch)
        dropped = tip if tip not in (goal, pause.tips[0]) else None
        if dropped:
            repo.keep(DISCARDED, dropped, "syncer abort")
        repo.move_branch(pause.branch, tip, goal, "syncer abort")
        _set_aside(desk, pause, "abort")
        finish(space, pause)
        return Aborted(pause.branch, goal, dropped)


@contextmanager
def _paused(
    repo: Repository, config: Path | None, branch: str | None
) -> Iterator[tuple[Workspace, Pause, Desk]]:
    pauses = Pauses(repo)
    with exclusive(pauses.mutex, "this fork"):
        pause = pauses.choose(branch)
        if pauses.here():
            # The worktree that we were started in may be removed before we end.
            repo.leave_worktree()
        with open_workspace(Fork.open(repo, config or _config_of(pause))) as space:
            yield space, pause, Desk(space, pauses.worktree_path(pause))


def _config_of(pause: Pause) -> Path | None:
    return Path(pause.config) if Path(pause.config).exists() else None


def _still_waiting(space: Workspace, pause: Pause, planned: Plan) -> Outcome | None:
    """What a repeated `pick` reports. None if it can take the pause over and lose nothing."""
    desk = Desk(space, Pauses(space.fork.repo).worktree_path(pause))
    asked = {step.original.target.commit for step in planned.steps}
    if not pause.bump and all(target.commit in asked for target in pause.remaining):
        if pause.conflict is None or not desk.worktree.exists:
            desk.preserve(None, "pick")
            return None
        first = planned.first(Action.CONFLICT)
        if first and first.original.target.commit == pause.stopped_at:
            return Outcome(planned, is_paused=True, worktree=desk.worktree.path)
    raise in_the_way(pause, desk)


def in_the_way(pause: Pause, desk: Desk) -> ConflictError:
    what = "A bump" if pause.bump else "Another pick"
    return ConflictError(
        f"{what} is paused on {pause.branch}, in {desk.worktree.path}. End it with "
        "`syncer continue`, `syncer skip` or `syncer abort`, or choose another --branch."
    )


def _set_aside(desk: Desk, pause: Pause, reason: str) -> None:
    desk.preserve(pause.conflict, reason)
    if desk.worktree.exists:
        desk.worktree.forget_rerere()


def _commit_resolution(
    space: Workspace, pause: Pause, desk: Desk, conflict: OpenConflict
) -> tuple[Pause, Step]:
    repo = space.fork.repo
    tip = _tip(repo, pause)
    step = Step(conflict.original, Action.PICK, "resolved by hand", excluded=conflict.excluded)
    if conflict.regenerated:
        step = replace(step, reason="tests regenerated")
    if conflict.committed_as and repo.is_ancestor(conflict.committed_as, tip):
        desk.preserve(None, "continue")
        return pause, replace(step, fork_commit=conflict.committed_as)
    # A merge, because the branch may have moved on during the pause.
    resolution = desk.take_resolution(conflict)
    merge = space.merger(tip).merge(resolution, space.copy_in(tip))
    if merge.conflicts:
        raise RefusedError(
            f"{pause.branch} has moved since the pause, and your resolution conflicts with that "
            f"in {listing(c.path for c in merge.conflicts)}. Run `syncer abort`, which keeps "
            "the branch and a copy of your edits, and start again."
        )
    if merge.changes_nothing:
        return pause, replace(step, action=Action.SKIP, reason="its resolution changes nothing")
    automatic = set(conflict.regenerated) - set(conflict.edited_first)
    resolved = [file.path for file in conflict.files if file.path not in automatic]
    by_hand = [*describe("resolved", resolved), *describe("regenerated", conflict.regenerated)]
    shown = space.store.tree_of(conflict.shown, space.fork.prefix)
    touched = space.store.diff(shown, resolution.after, repo).paths
    by_hand += describe("edited", sorted(touched - {file.path for file in conflict.files}))
    commit = new_pick(space, conflict.original, merge.edits, conflict.excluded, by_hand)
    [made] = space.writer.write(tip, [commit])
    pause = replace(pause.moving(tip, made), conflict=replace(conflict, committed_as=made))
    Pauses(repo).save(pause)
    repo.move_branch(pause.branch, tip, made, "syncer continue")
    return pause, replace(step, fork_commit=made)


def go_on(space: Workspace, pause: Pause, done: list[Step]) -> Outcome:
    # A run that was killed early has not made the branch yet.
    start = space.fork.repo.branch_tip(pause.branch) or pause.tips[0]
    if pause.bump:
        rest = plan_replays(space, pause, pause.bump)
    else:
        rest = plan_rest(space, pause.branch, start, pause.remaining, pause.options)
    outcome = carry_out(space, rest, pause)
    return replace(outcome, plan=replace(outcome.plan, steps=(*done, *outcome.plan.steps)))


def _tip(repo: Repository, pause: Pause) -> ObjectId:
    if tip := repo.branch_tip(pause.branch):
        return tip
    raise RefusedError(
        f"The branch {pause.branch} is gone. Bring it back with "
        f"`git branch {pause.branch} {short(pause.tips[-1])}`, or run `syncer abort`."
    )
