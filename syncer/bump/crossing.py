"""What a branch that moves the base really did with each patch, read from its content."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from syncer.bump.course import Course, LaterRevert
from syncer.bump.moves import moves_between
from syncer.fork.account import Accountant, Fate
from syncer.fork.base import new_base
from syncer.fork.series import identity
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace
from syncer.git.objects import Commit, ObjectId

Result = Literal["dropped", "kept", "refreshed", "left out"]


@dataclass(frozen=True)
class Passage:
    fate: Fate
    """What `syncer bump` would do by itself."""
    result: Result
    now: Commit | None


class Crossing:
    def __init__(self, space: Workspace, first: Commit, base: ObjectId, tip: ObjectId) -> None:
        self.commit, self._space = first, space
        self._before, self._after = Survey(space, first.parents[0]), Survey(space, tip)
        self._course = Course(self._before)
        self.old, self.new = self._before.base.commit, base
        self.account = Accountant(self._before).account(new_base(space, base))
        self._tag = space.fork.config.fork.subject_prefix

    @cached_property
    def commits(self) -> int | None:
        found = self._course.commits_to(self.new)
        return None if found is None else len(found)

    @property
    def leaves_the_branch(self) -> bool:
        return not self._space.fork.is_pinned and self.new not in self._course.history.graph

    @cached_property
    def later_reverts(self) -> list[LaterRevert]:
        return self._course.later_reverts(self.new)

    @cached_property
    def passages(self) -> list[Passage]:
        carried, found = self._after.presence.inventory.carried, []
        there: dict[object, list[Commit]] = defaultdict(list)
        for patch in carried.taken_off:
            there[identity(patch.commit, self._tag)].append(patch.commit)
        standing = {patch.commit.id for patch in carried.patches}
        for fate in self.account.fates:
            copies = there[identity(fate.commit, self._tag)]
            now = copies.pop() if copies else None
            # An LLVM fork that a pin moves to is that pin's new base, picks and all.
            is_carried = now and now.id in standing and not self._space.fork.is_pinned
            if now and (is_carried or fate.next != "drop"):
                found.append(Passage(fate, "refreshed" if fate.conflicts else "kept", now))
            elif fate.next == "drop":
                found.append(Passage(fate, "dropped", None))
            else:
                is_there = fate.paths <= carried.unexplained
                found.append(Passage(fate, "kept" if is_there else "left out", None))
        return found

    def original_of(self, commit: Commit) -> Fate | None:
        """The carried patch that a commit of the branch applies again."""
        return self._fates.get(identity(commit, self._tag))

    @cached_property
    def _fates(self) -> dict[object, Fate]:
        return {identity(fate.commit, self._tag): fate for fate in reversed(self.account.fates)}


def crossing_of(space: Workspace, start: ObjectId, tip: ObjectId) -> Crossing | None:
    space = space.as_bumped
    moves = moves_between(space, start, tip)
    if not moves:
        return None
    base = space.pinned_by(tip)[0] if space.fork.is_pinned else moves[-1].new
    return Crossing(space, moves[0].commit, base, tip)
