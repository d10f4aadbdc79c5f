"""The fork as it would be on another upstream commit, for a bisection to build."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from syncer.bump.base_selector import BaseSelector
from syncer.bump.rebase import RebasePlan, RebasePlanner, standing_patches
from syncer.bump.sync import BaseMove, moves_between
from syncer.fork.base import new_base
from syncer.fork.patch_stack import identity
from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId, Patch, short
from syncer.git.tree_builder import TreeBuilder

log = logging.getLogger(__name__)

# How many of the fork's later commits are tried for the fixes that a new base needs to build.
_LATER_FIXES = 8


class BisectionRange:
    """A line of the fork's commits, with upstream's in place of each bump."""

    def __init__(self, session: Session, line: Sequence[Commit]) -> None:
        self._session = session = session.for_bump
        self.commits = [line[0]]
        self.upstream: dict[ObjectId, _Range] = {}
        self._ends: dict[ObjectId, ObjectId] = {}
        moves = {move.commit.id: move for move in moves_between(session, line[0].id, line[-1].id)}
        replays: set[ObjectId] = set()
        for index, commit in enumerate(line[1:], start=1):
            if move := moves.get(commit.id):
                crossed = _Range(session, move, line[index + 1 :])
                self.commits += crossed.commits
                self.upstream |= {one.id: crossed for one in crossed.commits}
                # Half-way through its patches a bump lacks some, which says nothing of any commit.
                replays |= set(crossed.replays)
                self._ends[commit.id] = crossed.end
            if commit.id not in replays:
                self.commits.append(commit)

    def stand_ins(self, commit: Commit) -> Iterator[ObjectId]:
        """The commits of the fork to build for one of `commits`, until one of them builds."""
        if crossed := self.upstream.get(commit.id):
            return crossed.stand_ins(commit.id)
        return iter([self._ends.get(commit.id, commit.id)])


class _Range:
    """The upstream commits that one bump crosses, and the fork as it would be on each."""

    def __init__(self, session: Session, move: BaseMove, later: Sequence[Commit]) -> None:
        self._session, self._state = session, ForkState(session, move.commit.parents[0])
        self._tag = session.fork.config.fork.subject_prefix
        selector = BaseSelector(self._state)
        crossed = {commit.id for commit in selector.commits_to(move.new) or ()}
        branch = selector.branch_of(move.new) or selector.history
        ids = [commit.id for commit in branch.graph.mainline if commit.id in crossed]
        self.commits = list(map(session.scratch.commits(ids).__getitem__, ids)) if ids else []
        self._planner = RebasePlanner(self._state)
        carried = [identity(f.commit, self._tag) for f in self._rebase(move.new).actions]
        self.replays: list[ObjectId] = []
        for commit in later:
            if identity(commit, self._tag) not in carried:
                break
            self.replays.append(commit.id)
        self.end = [move.commit.id, *self.replays][-1]
        self._fixes = [commit.id for commit in later[len(self.replays) :][:_LATER_FIXES]]

    def stand_ins(self, base: ObjectId) -> Iterator[ObjectId]:
        """The fork on a base: with its own files as they were, then as later commits left them."""
        session, seen = self._session, set()
        for outer in (self._state.tip, self.end, *self._fixes):
            commit = self._stand_in(base, outer)
            if (tree := session.scratch.tree_of(commit)) not in seen:
                seen.add(tree)
                yield commit

    def _rebase(self, base: ObjectId) -> RebasePlan:
        return self._planner.rebase(new_base(self._session, base), hindsight=False)

    @cached_property
    def _refreshed(self) -> dict[object, Patch]:
        patches = standing_patches(ForkState(self._session, self.end))
        return {identity(one.commit, self._tag): one.patch for one in patches}

    def _stand_in(self, base: ObjectId, outer: ObjectId) -> ObjectId:
        session = self._session

        def patched() -> TreeBuilder:
            tree = patched_tree(self._rebase(base), self._refreshed)
            if outer in self._fixes:
                old, new = (session.vendored_tree(end).write() for end in (self.end, outer))
                self._state.merger.apply([session.scratch.diff(old, new, session.fork.repo)], tree)
            return tree

        return session.fork.layout.write_stand_in(session, outer, new_base(session, base), patched)


def patched_tree(rebase: RebasePlan, refreshed: Mapping[object, Patch]) -> TreeBuilder:
    """A new base with the fork's patches. One that conflicts is taken `refreshed`, or left out."""
    session = rebase.state.session
    tree, tag = rebase.target.tree_builder(session.scratch), session.fork.config.fork.subject_prefix
    for action in (action for action in rebase.actions if action.next != "drop"):
        merge = rebase.merge(action, tree)
        if merge.conflicts and (patch := refreshed.get(identity(action.commit, tag))):
            merge = rebase.state.merger.merge(patch, tree)
        if merge.conflicts:
            base = short(rebase.target.commit)
            log.warning("%s does not apply to %s, and is left out.", short(action.commit.id), base)
        else:
            tree.apply(merge.edits)
    return tree
