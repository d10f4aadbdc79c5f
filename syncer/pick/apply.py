"""Carrying out a plan.

The order of writes makes a kill harmless: commits first, which nothing points at; then the
record of the pause, if there will be one; then the branch, in one step; and the worktree last.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from syncer.errors import SyncerError
from syncer.fork.workspace import Workspace
from syncer.git.objects import Edits, ObjectId
from syncer.git.writer import NewCommit
from syncer.pick.conflict import Desk
from syncer.pick.message import describe, pick_message, replay_message, undo_message
from syncer.pick.pause import Pause, Pauses
from syncer.pick.plan import Action, Original, Outcome, Plan, Step


def carry_out(space: Workspace, plan: Plan, earlier: Pause | None) -> Outcome:
    """Commit the picks up to the first step that stops, and pause there."""
    repo, pauses = space.fork.repo, Pauses(space.fork.repo)
    clean = list(takewhile(lambda step: not step.stops, plan.steps))
    plan, tip = commit_steps(space, plan, clean)
    origin, reason = plan.origin or plan.start, "syncer bump" if plan.bump else "syncer pick"
    old = origin if plan.branch_exists else None
    if len(clean) == len(plan.steps):
        if tip != origin:
            repo.move_branch(plan.branch, old, tip, reason)
        if earlier:
            finish(space, earlier)
        return Outcome(plan)

    stop = plan.steps[len(clean)]
    targets = tuple(step.original.target for step in plan.steps)
    pause = earlier or Pause(
        branch=plan.branch,
        config=str(space.fork.config_path),
        worktree=pauses.free_worktree_name(plan.branch),
        options=plan.options,
        before=old,
        tips=(origin,),
        remaining=targets,
        stopped_at=None,
        bump=plan.bump,
    )
    pause = replace(pause.moving(old, tip), options=plan.options, remaining=targets, conflict=None)
    pauses.save(replace(pause, stopped_at=None))
    try:
        repo.move_branch(plan.branch, old, tip, reason)
    except SyncerError:
        if earlier is None:
            pauses.drop(pause)
        raise
    pause = replace(pause, remaining=targets[len(clean) :], stopped_at=stop.original.target.commit)
    if stop.action is Action.REFUSE:
        pauses.save(pause)
        return Outcome(plan, is_paused=True)
    desk = Desk(space, pauses.worktree_path(pause))
    conflict = desk.open(stop, tip)
    pauses.save(replace(pause, conflict=conflict))
    replayed = sorted(set(conflict.marked) - set(desk.with_markers(conflict)))
    return Outcome(plan, is_paused=True, worktree=desk.worktree.path, replayed=tuple(replayed))


def finish(space: Workspace, pause: Pause) -> None:
    pauses = Pauses(space.fork.repo)
    # Saved first, so that a worktree which a kill leaves half removed is never read as edits.
    pauses.save(replace(pause, remaining=(), stopped_at=None, conflict=None))
    Desk(space, pauses.worktree_path(pause)).close()
    pauses.drop(pause)


def new_pick(
    space: Workspace,
    original: Original,
    edits: Edits,
    excluded: Sequence[str],
    by_hand: Sequence[str] = (),
) -> NewCommit:
    if original.target.replays:
        return NewCommit(original.author, replay_message(original.message, by_hand), edits)
    if original.target.undoes:
        me = space.fork.repo.identity()
        return NewCommit(
            me, undo_message(original.message, original.target, space.fork.config), edits
        )
    differences = [*describe("excluded", excluded), *by_hand]
    message = pick_message(original.message, original.target, space.fork.config, differences)
    return NewCommit(original.author, message, edits)


def commit_steps(space: Workspace, plan: Plan, steps: Sequence[Step]) -> tuple[Plan, ObjectId]:
    picks = {index: step for index, step in enumerate(steps) if step.action is Action.PICK}
    commits = [new_pick(space, step.original, step.edits, step.excluded) for step in picks.values()]
    made = space.writer.write(plan.start, commits)
    by_index = dict(zip(picks, made, strict=True))
    done = (replace(step, fork_commit=by_index.get(i)) for i, step in enumerate(plan.steps))
    return replace(plan, steps=tuple(done)), made[-1] if made else plan.start
