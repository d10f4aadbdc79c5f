"""Carries out a plan, and pauses at the first step that stops.

The order of writes makes a kill harmless: commits first, which nothing points at; then the
record of the pause, if there will be one; then the branch, in one step; and the worktree last.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from syncer.config.file import read_config
from syncer.errors import ConflictError, SyncerError
from syncer.fork.patch_stack import identity
from syncer.fork.session import Session
from syncer.fork.targets import record_target
from syncer.git.branches import move_branch
from syncer.git.objects import Commit, Edits, ObjectId
from syncer.git.writer import NewCommit, with_trailers
from syncer.phrases import count
from syncer.sequencer.message import (
    describe,
    listed,
    local_revert_message,
    pick_message,
    replay_message,
    revert_message,
)
from syncer.sequencer.pause import Pause, Pauses, Refused, Resolved, Running
from syncer.sequencer.steps import (
    Action,
    BumpOptions,
    LocalRevert,
    Operation,
    Original,
    Pick,
    Plan,
    Replay,
    Revert,
    Settlement,
    Step,
)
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
    proposed: tuple[str, ...] = ()
    """The conflicted files that hold the rules' proposal."""
    left_to_edit: tuple[str, ...] = ()
    """What a person has to change in the fork's build files, now that the branch is written."""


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
        began_at = earlier.tips[0] if earlier else plan.origin
        folded = fold_pin_moves(session, plan.operation, began_at, tip)
        if folded != plan.origin:
            move_branch(repo, plan.branch, old, folded, reason)
        to_edit = session.fork.layout.left_to_edit(session, began_at, folded)
        return Outcome(plan, left_to_edit=tuple(to_edit))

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
    proposed = set(conflict.proposals)
    replayed = set(conflict.marked) - set(worktree.with_markers(conflict)) - proposed
    return Outcome(plan, True, worktree.path, tuple(sorted(replayed)), tuple(sorted(proposed)))


def commit_clean_steps(session: Session, plan: Plan) -> tuple[Plan, ObjectId, Sequence[Step]]:
    """Commit up to the first stop, moving no ref. Returns the plan, the tip and the steps left."""
    clean = list(takewhile(lambda step: not step.stops, plan.steps))
    picks = {index: step for index, step in enumerate(clean) if step.action is Action.PICK}
    commits = [_commit_of(session, step) for step in picks.values()]
    layout = session.fork.layout
    made = layout.write_patches(session, plan.start, commits)
    by_index = dict(zip(picks, map(layout.patch_commit, made), strict=True))
    steps = tuple(replace(step, fork_commit=by_index.get(i)) for i, step in enumerate(plan.steps))
    return replace(plan, steps=steps), made[-1] if made else plan.start, steps[len(clean) :]


def commit_draft(session: Session, start: ObjectId, steps: Sequence[Step]) -> ObjectId:
    """Commit the clean ones of some steps for a trial. No ref moves, so a kill does no harm."""
    commits = [_commit_of(session, step) for step in steps if step.action is Action.PICK]
    return [start, *session.fork.layout.write_patches(session, start, commits, is_draft=True)][-1]


def _commit_of(session: Session, step: Step) -> NewCommit:
    settled = step.settlement or Settlement(())
    differences = [*describe("resolved", settled.resolved), *describe("edited", settled.edited)]
    return new_commit(
        session, step.original, step.edits, step.excluded, differences, settled.credits
    )


def new_commit(
    session: Session,
    original: Original,
    edits: Edits,
    excluded: Sequence[str],
    differences: Sequence[str],
    credits: Sequence[str] = (),
) -> NewCommit:
    """Make the message and author of one step's commit.

    `differences` say how a resolution changed the original, and `credits` are the trailers that
    say whose resolution it is.
    """
    author, config = original.author, session.fork.config
    match original.todo:
        case Pick() as pick:
            differences = [*describe("excluded", excluded), *differences]
            message = pick_message(original.message, pick, config, differences)
        case Revert() as revert:
            author = session.fork.repo.identity()
            message = revert_message(original.message, revert, config)
        case LocalRevert() as undo:
            author = session.fork.repo.identity()
            message = local_revert_message(original.subject, undo, config, differences)
        case _:
            message = replay_message(original.message, differences)
    message = with_trailers(message, credits) if credits else message
    copy_of = original.todo.commit if isinstance(original.todo, Replay) else None
    return NewCommit(author, message, edits, copy_of)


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


def still_paused(session: Session, pause: Pause, plan: Plan) -> Outcome | None:
    """The outcome of a command that is run again and finds its own conflict still waiting.

    None if the plan can be carried out, as when the conflict has since been settled and nobody
    has worked on it. Raises ConflictError if the pause is in the plan's way.
    """
    if {todo.commit for todo in pause.remaining} - {step.todo.commit for step in plan.steps}:
        raise in_the_way(session, pause)
    worktree, conflict = waiting_worktree(session, pause, plan.operation.kind), pause.conflict
    if not (worktree and conflict):
        return None
    waiting, stop = pause.remaining[0].commit, plan.first(Action.CONFLICT)
    if stop and stop.todo.commit == waiting:
        return Outcome(plan, True, worktree.path, proposed=tuple(conflict.proposals))
    is_settled = any(step.settlement and step.todo.commit == waiting for step in plan.steps)
    if not (is_settled and worktree.is_untouched(conflict)):
        raise in_the_way(session, pause)
    worktree.forget_rerere()
    return None


def ways_to_end(pause: Pause) -> str:
    """Name the commands that end a pause, for a message."""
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


def fold_pin_moves(
    session: Session, operation: Operation, origin: ObjectId, tip: ObjectId
) -> ObjectId:
    """Fold the branch's last moves of a pin into one commit, and return the new tip.

    A person's commits stay as they are, and so does everything before them.
    """
    fork, bump = session.fork, operation if isinstance(operation, BumpOptions) else None
    moves = fork.layout.commits_to_fold(session, origin, tip, bump.sync if bump else None)
    if bump and bump.replays and moves and moves[0].id == bump.sync:
        message = _bump_message(session, bump, moves[0].message, tip)
    elif len(moves) > 1:
        message = _patches_message(session, moves[0].parents[0], tip)
    else:
        return tip
    parent, scratch = moves[0].parents[0], session.scratch
    edits = scratch.diff(scratch.tree_of(parent), scratch.tree_of(tip), fork.repo).edits
    return session.writer.write(parent, [NewCommit(fork.repo.identity(), message, edits)])[0]


def _bump_message(session: Session, bump: BumpOptions, message: str, tip: ObjectId) -> str:
    """The sync's message, with what became of the patches that were to follow it."""
    layout, tag = session.fork.layout, session.fork.config.fork.subject_prefix
    applied = layout.patches_between(session, bump.sync, tip)
    copies = Counter(identity(commit, tag) for commit in applied)
    base = layout.find_base(session, bump.origin)
    before = {commit.id: commit for commit in layout.own_commits(session, base, bump.origin)}
    kept: list[Commit] = []
    left_out: list[Commit] = []
    for commit in filter(None, map(before.get, bump.replays)):
        key = identity(commit, tag)
        (kept if copies[key] > 0 else left_out).append(commit)
        copies[key] -= 1
    # What is left has no original, as the unexplained differences have none.
    kept += (commit for commit in applied if copies[identity(commit, tag)] > 0)
    head, _, trailers = message.rstrip().rpartition("\n\n")
    lists = [*listed(session.fork, "Kept:", kept), *listed(session.fork, "Left out:", left_out)]
    return "\n\n".join([head, *lists, trailers]) + "\n"


def _patches_message(session: Session, parent: ObjectId, tip: ObjectId) -> str:
    fork = session.fork
    added = fork.layout.patches_between(session, parent, tip)
    subject = f"Patch {fork.config.upstream.repo} with {count(len(added), 'commit')}"
    subject = f"{fork.config.fork.subject_prefix} {subject}".strip()
    return "\n\n".join([subject, *listed(fork, "Added:", added)]) + "\n"
