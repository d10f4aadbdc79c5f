"""What a branch that moves the base really did with each patch, read from its content."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from syncer.bump.base_selector import BaseSelector, LaterRevert
from syncer.bump.rebase import PatchAction, RebasePlanner, patches_in_pin, standing_patches
from syncer.bump.sync import moves_between
from syncer.fork.base import new_base
from syncer.fork.patch_stack import identity
from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId

PatchResult = Literal["dropped", "kept", "refreshed", "left out"]


@dataclass(frozen=True)
class PatchOutcome:
    """What a branch did with one patch."""

    action: PatchAction
    """What `syncer bump` would do by itself."""
    result: PatchResult
    now: Commit | None


class BumpAudit:
    """Holds a branch that moves the base against what `bump` would have done."""

    def __init__(self, session: Session, first: Commit, before: ObjectId, tip: ObjectId) -> None:
        self.commit, self._session = first, session
        self._before, self._after = ForkState(session, before), ForkState(session, tip)
        self._selector = BaseSelector(self._before)
        self.old, self.new = self._before.base.commit, self._after.base.commit
        after, in_pin = self._after, set[ObjectId]()
        if not session.fork.layout.history_tells_base:
            in_pin = patches_in_pin(self._before, after.history.commits, after.vendored_tree)
        self.rebase = RebasePlanner(self._before, in_pin).rebase(new_base(session, self.new))
        self._tag = session.fork.config.fork.subject_prefix

    @cached_property
    def commits(self) -> int | None:
        found = self._selector.commits_to(self.new)
        return None if found is None else len(found)

    @property
    def goes_back(self) -> bool:
        position = self._selector.history.graph.position
        return self.new in position and position[self.new] < position.get(self.old, -1)

    @property
    def new_patches(self) -> list[Commit]:
        """The patches at the tip that are no copy of one from before."""
        commits = (patch.commit for patch in self._after.stack.patches)
        return [commit for commit in commits if not self.original_of(commit)]

    @property
    def leaves_the_branch(self) -> bool:
        needs_branch = self._session.fork.layout.history_tells_base
        return needs_branch and not self._selector.branch_of(self.new)

    @cached_property
    def later_reverts(self) -> list[LaterRevert]:
        """The new base's changes that upstream reverts later, and that no kept patch undoes."""
        kept = (one.action for one in self.outcomes if one.result in ("kept", "refreshed"))
        undone = {commit for action in kept for commit in action.reverts}
        return [one for one in self._selector.later_reverts(self.new) if one.commit not in undone]

    @cached_property
    def outcomes(self) -> list[PatchOutcome]:
        stack, found = self._after.stack, []
        there: dict[object, list[Commit]] = defaultdict(list)
        for patch in reversed(stack.patches):
            there[identity(patch.commit, self._tag)].append(patch.commit)
        standing = {patch.commit.id for patch in standing_patches(self._after)}
        for action in self.rebase.actions:
            copies = there[identity(action.commit, self._tag)]
            now = copies.pop() if copies else None
            is_carried = now and now.id in standing
            if now and (is_carried or action.next != "drop"):
                found.append(PatchOutcome(action, "refreshed" if action.conflicts else "kept", now))
            elif action.next == "drop":
                found.append(PatchOutcome(action, "dropped", None))
            else:
                is_there = action.paths <= stack.unexplained.paths or self._is_pinned(action)
                found.append(PatchOutcome(action, "kept" if is_there else "left out", None))
        return found

    def _is_pinned(self, action: PatchAction) -> bool:
        """Whether the new pin has a patch's content. An LLVM fork may have made it afresh."""
        if self._session.fork.layout.commits_are_patches:
            return False
        return self.rebase.merge(action, self._after.vendored_tree).changes_nothing

    def original_of(self, commit: Commit) -> PatchAction | None:
        """The carried patch that a commit of the branch applies again."""
        return self._actions.get(identity(commit, self._tag))

    @cached_property
    def _actions(self) -> dict[object, PatchAction]:
        return {identity(one.commit, self._tag): one for one in reversed(self.rebase.actions)}


def audit_bump(session: Session, start: ObjectId, tip: ObjectId) -> BumpAudit | None:
    session = session.for_bump
    if not session.fork.layout.history_tells_base:
        first = _first_to_replace_pin(session, start, tip)
        return BumpAudit(session, first, start, tip) if first else None
    if not (moves := moves_between(session, start, tip)):
        return None
    return BumpAudit(session, moves[0].commit, moves[0].commit.parents[0], tip)


def _first_to_replace_pin(session: Session, start: ObjectId, tip: ObjectId) -> Commit | None:
    """The first commit that moves a pin, unless the new pin only adds commits to the old one.

    A pin can lose a patch on the same base, as when a rebase keeps a branch's stale pin.
    """
    layout = session.fork.layout
    if not layout.may_move_base(session, start, tip) or layout.source_problem(session, start):
        return None
    old, new = (layout.find_base(session, end).commit for end in (start, tip))
    if old == new and not layout.added_patches(session, tip, start):
        return None
    line = session.fork.repo.commits("--first-parent", f"{start}..{tip}")[::-1]
    moves = [c for c in line if c.parents and layout.may_move_base(session, c.parents[0], c.id)]
    replacing = (commit for commit in moves if not layout.pinned_patches(session, commit))
    return next(replacing, line[-1])
