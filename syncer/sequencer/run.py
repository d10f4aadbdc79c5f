"""Carries out a plan, and pauses at the first step that stops.

The order of writes makes a kill harmless: commits first, which nothing points at; then the
record of the pause, if there will be one; then the branch, in one step; and the worktree last.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from syncer.config.file import read_config
from syncer.errors import ConflictError, SyncerError
from syncer.fork.session import Session
from syncer.fork.targets import record_target
from syncer.git.branches import move_branch
from syncer.git.objects import Edits, ObjectId
from syncer.git.writer import NewCommit
from syncer.sequencer.fold import fold_pin_moves
from syncer.sequencer.message import (
    describe,
    local_revert_message,
    pick_message,
    replay_message,
    revert_message,
)
from syncer.sequencer.pause import Pause, Pauses, Refused, Resolved, Running
from syncer.sequencer.steps import Action, LocalRevert, Original, Pick, Plan, Revert, Step
from syncer.sequencer.worktree import ConflictWorktree

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What a command did. The steps that it committed have their `fork_commit`."""

    plan: Plan
    is_paused: bool = False
    worktree: Path | None = None
    """Where the conflict waits."""
    replayed: tuple[str, ...] = ()
    """The conflicted files that rerere has resolved."""


def carry_out(session: Session, plan: Plan, earlier: Pause | None) -> Outcome:
    """Commit the steps up to the first that stops, move the branch, and pause there."""
    repo, pauses = session.fork.repo, Pauses(session.fork.repo)
    plan, tip, rest = commit_clean_steps(session, plan)
    old, reason = plan.origin if plan.branch_exists else None, f"syncer {plan.operation.kind}"
    if not plan.branch_exists and (rest or tip != plan.origin):
        record_target(session.fork, plan.branch)
    if not rest:
        if earlier:
            if tip != plan.origin:
                move_branch(repo, plan.branch, old, tip, reason)
                old = tip
            # It ends first, because a pause would not know its branch once that is folded.
            finish(session, earlier)
        folded = fold_pin_moves(
            session, plan.operation, earlier.tips[0] if earlier else plan.origin, tip
        )
        if folded != plan.origin:
            move_branch(repo, plan.branch, old, folded, reason)
        return Outcome(plan)

    pause = earlier or Pause(
        branch=plan.branch,
        config=pauses.portable(session.fork.config_path),
        worktree=pauses.free_worktree_name(plan.branch),
        operation=plan.operation,
        before=old,
        tips=(plan.origin,),
        remaining=(),
        phase=Running(),
        config_text=read_config(session.fork.config_path),
    )
    pause = replace(pause.moving(old, tip), operation=plan.operation, signoff=repo.signoff)
    pauses.save(replace(pause, remaining=tuple(step.todo for step in plan.steps), phase=Running()))
    try:
        move_branch(repo, plan.branch, old, tip, reason)
    except SyncerError:
        if earlier is None:
            pauses.drop(pause)
        raise
    pause = replace(pause, remaining=tuple(step.todo for step in rest))
    if rest[0].action is Action.REFUSE:
        pauses.save(replace(pause, phase=Refused()))
        return Outcome(plan, is_paused=True)
    worktree = worktree_of(session, pause)
    conflict = worktree.open(rest[0], tip)
    pauses.save(replace(pause, phase=conflict))
    replayed = sorted(set(conflict.marked) - set(worktree.with_markers(conflict)))
    return Outcome(plan, is_paused=True, worktree=worktree.path, replayed=tuple(replayed))


def commit_clean_steps(session: Session, plan: Plan) -> tuple[Plan, ObjectId, Sequence[Step]]:
    """Commit up to the first stop, moving no ref. Returns the plan, the tip and the steps left."""
    clean = list(takewhile(lambda step: not step.stops, plan.steps))
    picks = {index: step for index, step in enumerate(clean) if step.action is Action.PICK}
    commits = [new_commit(session, s.original, s.edits, s.excluded) for s in picks.values()]
    layout = session.fork.layout
    made = layout.write_patches(session, plan.start, commits)
    by_index = dict(zip(picks, map(layout.source_commit, made), strict=True))
    steps = tuple(replace(step, fork_commit=by_index.get(i)) for i, step in enumerate(plan.steps))
    return replace(plan, steps=steps), made[-1] if made else plan.start, steps[len(clean) :]


def new_commit(
    session: Session,
    original: Original,
    edits: Edits,
    excluded: Sequence[str],
    by_hand: Sequence[str] = (),
) -> NewCommit:
    """The commit for one step. `by_hand` says how a resolution made it differ from the original."""
    author, config = original.author, session.fork.config
    match original.todo:
        case Pick() as pick:
            differences = [*describe("excluded", excluded), *by_hand]
            message = pick_message(original.message, pick, config, differences)
        case Revert() as revert:
            author = session.fork.repo.identity()
            message = revert_message(original.message, revert, config)
        case LocalRevert() as undo:
            author = session.fork.repo.identity()
            message = local_revert_message(original.subject, undo, config, by_hand)
        case _:
            message = replay_message(original.message, by_hand)
    return NewCommit(author, message, edits)


def worktree_of(session: Session, pause: Pause) -> ConflictWorktree:
    path = Pauses(session.fork.repo).worktree_path(pause)
    return ConflictWorktree(session, path, pause.branch, pause.tips)


def waiting_worktree(session: Session, pause: Pause, command: str) -> ConflictWorktree | None:
    """The worktree in which a pause's conflict waits. Without one, its steps can be run again."""
    worktree = worktree_of(session, pause)
    if pause.conflict and worktree.exists:
        if isinstance(pause.phase, Resolved) or not worktree.is_wiped(pause.conflict):
            return worktree
        log.warning("A checkout took the conflict out of its worktree, so it is shown again.")
    worktree.preserve(command)
    return None


def ways_to_end(pause: Pause) -> str:
    return f"`{pause.command('continue')}`, or `skip` or `abort` in its place"


def in_the_way(session: Session, pause: Pause) -> ConflictError:
    """The error for a command that wants a branch on which something else is paused."""
    what = "A bump" if pause.operation.kind == "bump" else "Another pick, revert or backport"
    return ConflictError(
        f"{what} is paused on {pause.branch}, in {worktree_of(session, pause).path}. "
        f"End it with {ways_to_end(pause)}, or choose another --branch."
    )


def finish(session: Session, pause: Pause) -> None:
    """Remove a pause and its worktree."""
    pauses = Pauses(session.fork.repo)
    # Saved first, so that a worktree which a kill leaves half removed is never read as edits.
    pauses.save(replace(pause, remaining=(), phase=Running()))
    worktree_of(session, pause).close()
    pauses.drop(pause)
