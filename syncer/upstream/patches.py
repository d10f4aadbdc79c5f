"""Upstream commits and their changes, each read once and in batches."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from syncer.git.lines import load_lines, share_repeated, share_undone
from syncer.git.mirror import Mirror
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId, Patch
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder


class Patches:
    """The commits of one mirror, each with its diff against its first parent."""

    def __init__(self, scratch: ScratchRepository, mirror: Mirror) -> None:
        self.scratch = scratch
        self._mirror = mirror
        self._commits: dict[ObjectId, Commit] = {}
        self._patches: dict[ObjectId, Patch] = {}

    def load(self, ids: Iterable[ObjectId], purpose: str | None = None) -> None:
        """Read commits in one batch. The cache keeps the last batch of each `purpose`."""
        wanted = [commit for commit in dict.fromkeys(ids) if commit not in self._patches]
        if not wanted:
            return
        self._commits |= self.scratch.commits(wanted)
        commits = [self._commits[commit] for commit in wanted]
        parents = [commit.parents[0] for commit in commits if commit.parents]
        self._mirror.fetch_commits(self.scratch.missing(parents))
        trees = {parent: found.tree for parent, found in self.scratch.commits(parents).items()}
        pairs = [(trees[c.parents[0]] if c.parents else EMPTY_TREE, c.tree) for c in commits]
        memo = self._mirror.path / f"diffs-{purpose}" if purpose else None
        self._patches |= zip(wanted, self.scratch.diffs(pairs, self._mirror, memo), strict=True)

    def load_lines(self, ids: Iterable[ObjectId], paths: Collection[str]) -> None:
        """Get ready to compare what these commits do to some files."""
        changes = (c for commit in ids for c in self.patch(commit).changes if c.path in paths)
        load_lines(self.scratch, changes, self._mirror)

    def commit(self, commit: ObjectId) -> Commit:
        if commit not in self._commits:
            self.load([commit])
        return self._commits[commit]

    def patch(self, commit: ObjectId) -> Patch:
        if commit not in self._patches:
            self.load([commit])
        return self._patches[commit]

    def overlap(self, one: ObjectId, other: ObjectId) -> bool:
        return not self.patch(one).paths.isdisjoint(self.patch(other).paths)

    def left_intact(self, earlier: ObjectId, later: ObjectId) -> list[str]:
        """The files that, after `later`, are still just as `earlier` made them."""
        changes = [c for c in self.patch(earlier).changes if c.path not in self.patch(later).paths]
        tree = TreeBuilder(self.scratch, self.patch(later).after, self._mirror)
        return [path for path, _, new in changes if tree.file(path) == new]

    def share_undone(
        self, earlier: ObjectId, later: ObjectId, within: Collection[str] | None = None
    ) -> float:
        """How much of a commit a later one takes back, in all its files or in some."""
        patch = self.patch(earlier)
        if within is not None:
            patch = replace(patch, changes=tuple(c for c in patch.changes if c.path in within))
        return share_undone(self.scratch, patch, self.patch(later))

    def share_redone(self, earlier: ObjectId, later: ObjectId) -> float:
        return share_repeated(self.scratch, self.patch(earlier), self.patch(later))
