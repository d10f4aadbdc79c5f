"""The fork as it would be on each upstream commit that a bump crosses, for `bisect` to build."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property

from syncer.bump.course import Course
from syncer.bump.moves import Move, moves_between
from syncer.bump.sync import take_history, with_pin
from syncer.fork.account import Account, Accountant
from syncer.fork.base import new_base
from syncer.fork.series import identity, series_of
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace
from syncer.git.draft import Draft
from syncer.git.objects import Commit, ObjectId, Patch, short
from syncer.git.writer import NewCommit

log = logging.getLogger(__name__)

# How many of the fork's later commits are tried for the fixes that a new base needs to build.
_LATER_FIXES = 8


class Expanded:
    """A line of the fork's commits, with upstream's in place of each bump."""

    def __init__(self, space: Workspace, line: Sequence[Commit]) -> None:
        self._space = space = space.as_bumped
        self.commits = [line[0]]
        self.upstream: dict[ObjectId, _Range] = {}
        self._ends: dict[ObjectId, ObjectId] = {}
        moves = {move.commit.id: move for move in moves_between(space, line[0].id, line[-1].id)}
        replays: set[ObjectId] = set()
        for index, commit in enumerate(line[1:], start=1):
            if move := moves.get(commit.id):
                crossed = _Range(space, move, line[index + 1 :])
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
    def __init__(self, space: Workspace, move: Move, later: Sequence[Commit]) -> None:
        self._space, self._survey = space, Survey(space, move.commit.parents[0])
        self._tag = space.fork.config.fork.subject_prefix
        course = Course(self._survey)
        crossed = {commit.id for commit in course.commits_to(move.new) or ()}
        ids = [commit.id for commit in course.history.graph.mainline if commit.id in crossed]
        self.commits = list(map(space.store.commits(ids).__getitem__, ids)) if ids else []
        self._accountant = Accountant(self._survey)
        carried = [identity(f.commit, self._tag) for f in self._account(move.new).fates]
        self.replays: list[ObjectId] = []
        for commit in later:
            if identity(commit, self._tag) not in carried:
                break
            self.replays.append(commit.id)
        self.end = [move.commit.id, *self.replays][-1]
        self._fixes = [commit.id for commit in later[len(self.replays) :][:_LATER_FIXES]]

    def stand_ins(self, base: ObjectId) -> Iterator[ObjectId]:
        """First with the fork's own files as they were, then as its later commits made them."""
        space, seen = self._space, set()
        for outer in (self._survey.tip, self.end, *self._fixes):
            commit = self._stand_in(base, outer)
            if (tree := space.store.tree_of(commit)) not in seen:
                seen.add(tree)
                yield commit

    def _account(self, base: ObjectId) -> Account:
        return self._accountant.account(new_base(self._space, base), hindsight=False)

    @cached_property
    def _refreshed(self) -> dict[object, Patch]:
        layers = series_of(Survey(self._space, self.end)).layers
        return {identity(layer.commit, self._tag): layer.patch for layer in layers}

    def _stand_in(self, base: ObjectId, outer: ObjectId) -> ObjectId:
        space, message = self._space, f"The fork on {base}, for syncer bisect\n"
        if space.fork.is_pinned:
            return with_pin(space, outer, base, message)
        account, me = self._account(base), space.fork.repo.identity()
        bare = account.target.draft(space.store)
        tree = self._patched(account, bare.copy())
        if outer in self._fixes:
            old, new = (space.copy_in(end).write() for end in (self.end, outer))
            self._survey.merger.apply([space.store.diff(old, new, space.fork.repo)], tree)
        parent = base
        if space.fork.prefix:
            parent = space.writer.commit(space.writer.replace_copy(outer, bare), [], message, me)
        else:
            take_history(space, base)
        edits = space.store.diff(account.target.tree, tree.write(), tree.source).edits
        return space.writer.write_unsigned(parent, [NewCommit(me, message, edits)])[0]

    def _patched(self, account: Account, tree: Draft) -> Draft:
        """Each patch as it was before the bump, or else as the bump refreshed it."""
        for fate in (fate for fate in account.fates if fate.next != "drop"):
            merge = account.merge(fate, tree)
            if merge.conflicts and (patch := self._refreshed.get(identity(fate.commit, self._tag))):
                merge = self._survey.merger.merge(patch, tree)
            if merge.conflicts:
                base = short(account.target.commit)
                log.warning(
                    "%s does not apply to %s, and is left out.", short(fate.commit.id), base
                )
            else:
                tree.apply(merge.edits)
        return tree
