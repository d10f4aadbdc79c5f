"""Goes on from a pause, or ends it. Picks and bumps pass the same guards here."""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from syncer.config.file import parse_config
from syncer.errors import RefusedError, UsageError
from syncer.files import exclusive
from syncer.fork import trailers
from syncer.fork.fork import Fork
from syncer.fork.session import Session, open_session
from syncer.fork.targets import target_of
from syncer.git.branches import move_branch
from syncer.git.objects import ObjectId, short
from syncer.git.repository import Repository
from syncer.git.worktree import DISCARDED
from syncer.phrases import listing
from syncer.sequencer.message import describe
from syncer.sequencer.pause import Conflicted, Pause, Pauses, Refused, Resolved, Running
from syncer.sequencer.run import (
    Outcome,
    carry_out,
    finish,
    new_commit,
    waiting_worktree,
    worktree_of,
)
from syncer.sequencer.settling import rules_of
from syncer.sequencer.steps import Action, BackportOptions, BumpOptions, Plan, Settlement, Step
from syncer.sequencer.worktree import ConflictWorktree

log = logging.getLogger(__name__)

Replan = Callable[[Session, Pause, ObjectId], Plan]
"""Plans a pause's remaining steps on a commit."""
Regenerate = Callable[[ConflictWorktree, Pause], Pause]
"""Resolves what it can of a pause's conflict."""


@dataclass(frozen=True)
class Aborted:
    """What `abort` did to a branch."""

    branch: str
    tip: ObjectId | None
    """Where the branch is now. None if it is gone."""
    dropped: ObjectId | None
    """The tip that the branch had, if it was put back."""


def open_fork(repo: Repository, config: Path | None, pause: Pause | None = None) -> Fork:
    """Open the fork. For a pause, or in its worktree, the config is the one that it began with."""
    pause = pause or Pauses(repo).here()
    if config or not pause:
        return Fork.open(repo, config)
    path = Pauses(repo).config_path(pause)
    now = Fork.open(repo, path) if path.exists() else None
    if pause.config_text is None:
        return now or Fork.open(repo, None)
    then = Fork.with_config(repo, parse_config(pause.config_text, path), path)
    # Edits count, but another branch's config must not send the rest of the picks elsewhere.
    return now if now and _destination(now) == _destination(then) else then


def _destination(fork: Fork) -> tuple[str, ...]:
    table = fork.config.fork
    return fork.config.upstream.repo, table.branch, table.layout, table.prefix, table.patches


@contextmanager
def open_pause(
    repo: Repository, config: Path | None, branch: str | None
) -> Iterator[tuple[Session, Pause]]:
    """Choose a pause, and hold the lock that lets one run at a time write to the fork."""
    pauses = Pauses(repo)
    with exclusive(pauses.mutex, "this fork"):
        pause = pauses.choose(branch)
        repo.signoff |= pause.signoff
        if pauses.here():
            # The worktree that we were started in may be removed before we end.
            repo.leave_worktree()
        fork = open_fork(repo, config, pause)
        fork = fork.for_target(target_of(fork, pause.branch)).on(pause.branch)
        with open_session(fork) as session:
            is_whole = isinstance(pause.operation, BackportOptions) and pause.operation.is_whole
            yield session.whole if is_whole else session.for_bump, pause


def resume(
    session: Session, pause: Pause, replan: Replan, regenerate: Regenerate | None = None
) -> Outcome:
    """Commit the resolution, if a conflict waits, and go on."""
    tip, done = _checked_tip(session.fork.repo, pause), []
    if worktree := waiting_worktree(session, pause, "continue"):
        if regenerate and isinstance(pause.phase, Conflicted):
            worktree.check_head(pause.phase)
            pause = regenerate(worktree, pause)
            tip = _checked_tip(session.fork.repo, pause)
        pause, step = _commit_resolution(worktree, pause, tip)
        pause, done = Pauses(session.fork.repo).save(pause.past_the_stop()), [step]
        tip = session.fork.repo.branch_tip(pause.branch) or tip
    return _run_rest(session, pause, replan(session, pause, tip), done)


def retry(session: Session, pause: Pause, replan: Replan) -> Outcome | None:
    """Plan a paused conflict afresh, and go on if it no longer stops there.

    None if it still does, or if a person has begun to resolve it.
    """
    worktree = worktree_of(session, pause)
    if not (isinstance(pause.phase, Conflicted) and worktree.exists):
        return None
    if not worktree.is_untouched(pause.phase):
        return None
    plan = replan(session, pause, _checked_tip(session.fork.repo, pause))
    if plan.steps[0].stops:
        return None
    worktree.forget_rerere()
    return _run_rest(session, pause, plan, [])


def skip(session: Session, pause: Pause, replan: Replan) -> Outcome:
    """Leave out the step that stopped, and go on."""
    tip, skipped = _checked_tip(session.fork.repo, pause), []
    _set_aside(session, pause, "skip")
    if pause.conflict:
        skipped.append(Step(pause.conflict.original, Action.SKIP, "skipped by hand"))
    elif isinstance(pause.phase, Refused):
        log.info("Skipped %s.", short(pause.remaining[0].commit))
    pause = Pauses(session.fork.repo).save(pause.past_the_stop())
    return _run_rest(session, pause, replan(session, pause, tip), skipped)


def abort(session: Session, pause: Pause, keep: bool) -> Aborted:
    """End a pause. Without `keep`, the branch goes back to where it was."""
    repo = session.fork.repo
    if keep and isinstance(pause.operation, BumpOptions):
        raise UsageError(
            f"Half a bump lacks the patches still to come. `{pause.command('skip')}` leaves out "
            f"one at a time, and `{pause.command('abort')}` undoes it all."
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
    move_branch(repo, pause.branch, tip, goal, "syncer abort")
    _set_aside(session, pause, "abort")
    finish(session, pause)
    return Aborted(pause.branch, goal, dropped)


def _checked_tip(repo: Repository, pause: Pause) -> ObjectId:
    """The commit to go on from. Refuses a branch that is gone, or that has lost a bump's sync."""
    tip, origin, last = repo.branch_tip(pause.branch), pause.tips[0], pause.tips[-1]
    sync = pause.operation.sync if isinstance(pause.operation, BumpOptions) else None
    if isinstance(pause.phase, Running) and tip in (None, origin) and not pause.tips[2:]:
        # A kill came before the branch's first move.
        return sync or origin
    if tip is None or (sync and not repo.is_ancestor(sync, tip)):
        what = "no longer holds the bump" if tip else "is gone"
        raise RefusedError(
            f"The branch {pause.branch} {what}. Bring it back with "
            f"`git branch -f {shlex.quote(pause.branch)} {short(last)}`, "
            f"or run `{pause.command('abort')}`."
        )
    if tip != last and isinstance(pause.phase, Conflicted | Refused):
        # An amended or rebased commit keeps its author and date.
        still_there = {commit.author for commit in repo.commits(f"{last}..{tip}")}
        gone = repo.commits("--first-parent", last, f"^{origin}", f"^{tip}")
        if lost := [short(commit.id) for commit in gone if commit.author not in still_there]:
            log.warning("%s has lost %s since the pause.", pause.branch, listing(lost))
    return tip


def _run_rest(session: Session, pause: Pause, rest: Plan, done: list[Step]) -> Outcome:
    tip = session.fork.repo.branch_tip(pause.branch)
    rest = replace(rest, origin=tip or pause.tips[0], branch_exists=tip is not None)
    outcome = carry_out(session, rest, pause)
    return replace(outcome, plan=replace(outcome.plan, steps=(*done, *outcome.plan.steps)))


def _set_aside(session: Session, pause: Pause, command: str) -> None:
    worktree = worktree_of(session, pause)
    worktree.preserve(command)
    if worktree.exists:
        worktree.forget_rerere()


def _commit_resolution(
    worktree: ConflictWorktree, pause: Pause, tip: ObjectId
) -> tuple[Pause, Step]:
    session, conflict = worktree.session, pause.conflict
    assert conflict, "only a conflict has a worktree that waits"
    repo, layout = session.fork.repo, session.fork.layout
    reason = "tests regenerated" if conflict.regenerated else "resolved by hand"
    step = Step(conflict.original, Action.PICK, reason, excluded=conflict.excluded)
    if isinstance(pause.phase, Resolved) and repo.is_ancestor(pause.phase.commit, tip):
        worktree.preserve("continue")
        return pause, replace(step, fork_commit=layout.patch_commit(pause.phase.commit))
    # A merge, because the branch may have moved on during the pause.
    resolution = worktree.take_resolution(conflict)
    merge = session.merger(tip).merge(resolution, session.vendored_tree(tip))
    if merge.conflicts:
        raise RefusedError(
            f"{pause.branch} has moved since the pause, and your resolution conflicts with that "
            f"in {listing(c.path for c in merge.conflicts)}. Run `{pause.command('abort')}`, "
            "which keeps the branch and a copy of your edits, and start again."
        )
    if merge.changes_nothing:
        return pause, replace(step, action=Action.SKIP, reason="its resolution changes nothing")
    automatic = set(conflict.regenerated) - set(conflict.edited_first)
    resolved = [file.path for file in conflict.files if file.path not in automatic]
    by_hand = [*describe("resolved", resolved), *describe("regenerated", conflict.regenerated)]
    by_hand += describe("edited", worktree.edited_besides(conflict, resolution))
    taken = (p for path, p in conflict.proposals.items() if resolution.edits.get(path) == p.entry)
    if rules := rules_of(taken):
        by = tuple(map(trailers.confirmed, rules))
        settlement = Settlement(tuple(resolved), by=by)
        step = replace(step, reason=settlement.description, settlement=settlement)
    credits = step.settlement.credits if step.settlement else ()
    original, excluded = conflict.original, conflict.excluded
    commit = new_commit(session, original, merge.edits, excluded, by_hand, credits)
    [made] = layout.write_patches(session, tip, [commit])
    pause = Pauses(repo).save(replace(pause.moving(tip, made), phase=Resolved(conflict, made)))
    move_branch(repo, pause.branch, tip, made, "syncer continue")
    return pause, replace(step, fork_commit=layout.patch_commit(made))
