"""Upstream commits and their changes, each read once and in batches."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from syncer.git.lines import HALF, changed_lines, lines_of, load_lines, share_repeated, share_undone
from syncer.git.mirror import Mirror
from syncer.git.objects import EMPTY_TREE, Commit, FileChange, ObjectId, Patch
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder


class Patches:
    """The commits of one mirror, each with its diff against its first parent."""

    def __init__(self, scratch: ScratchRepository, mirror: Mirror) -> None:
        self.scratch = scratch
        self._mirror = mirror
        self._commits: dict[ObjectId, Commit] = {}
        self._patches: dict[ObjectId, Patch] = {}

    def load(self, ids: Iterable[ObjectId], purpose: str = "") -> None:
        """Read commits and their diffs in one batch."""
        wanted = [commit for commit in dict.fromkeys(ids) if commit not in self._patches]
        if not wanted:
            return
        self._commits |= self.scratch.commits(wanted)
        commits = [self._commits[commit] for commit in wanted]
        parents = [commit.parents[0] for commit in commits if commit.parents]
        self._mirror.fetch_commits(self.scratch.missing(parents))
        trees = self.scratch.trees_of(parents)
        pairs = [(trees[c.parents[0]] if c.parents else EMPTY_TREE, c.tree) for c in commits]
        self._patches |= zip(wanted, self.scratch.diffs(pairs, self._mirror), strict=True)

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

    def size(self, commit: ObjectId) -> int:
        """How many lines a commit adds and removes."""
        return sum(lines.size for lines in changed_lines(self.scratch, self.patch(commit)).values())

    def shared_paths(self, one: ObjectId, other: ObjectId) -> frozenset[str]:
        """The files that both commits edit, by their paths in `other`."""
        return self._as_in(self.patch(one), other).paths & self.patch(other).paths

    def overlap(self, one: ObjectId, other: ObjectId) -> bool:
        return bool(self.shared_paths(one, other))

    def covers(self, earlier: ObjectId, later: ObjectId) -> bool:
        """Whether two commits share enough files to be worth fetching and comparing."""
        return len(self.shared_paths(earlier, later)) >= HALF * len(self.patch(earlier).paths)

    def left_intact(self, earlier: ObjectId, later: ObjectId) -> list[str]:
        """The files that `later` does not edit, and that still hold most of `earlier`'s edit."""
        changes = [c for c in self.patch(earlier).changes if c.path not in self.patch(later).paths]
        tree = TreeBuilder(self.scratch, self.patch(later).after, self._mirror)
        same = [path for path, _, new in changes if tree.file(path) == new]
        edited = [c for c in changes if c.path not in same and tree.file(c.path)]
        done = lines_of(self.scratch, edited, self._mirror)
        now = lines_of(
            self.scratch, [c._replace(new=tree.file(c.path)) for c in edited], self._mirror
        )
        return same + [p for p in done if done[p].repeated_in(now[p]) > HALF * done[p].size]

    def share_undone(
        self, earlier: ObjectId, later: ObjectId, within: Collection[str] | None = None
    ) -> float:
        """How much of a commit a later one takes back, in all its files or in some."""
        patch = self.patch(earlier)
        if within is not None:
            patch = replace(patch, changes=tuple(c for c in patch.changes if c.path in within))
        return share_undone(self.scratch, self._as_in(patch, later), self.patch(later))

    def share_redone(self, earlier: ObjectId, later: ObjectId) -> float:
        patch = self._as_in(self.patch(earlier), later)
        return share_repeated(self.scratch, patch, self.patch(later))

    def _as_in(self, patch: Patch, commit: ObjectId) -> Patch:
        """A patch under the paths that its files have in another commit.

        A file has moved if its path is gone, and that commit edits just one other file of its name
        or its content. This needs no blob, and none of the commits in between.
        """
        other = self.patch(commit)
        by_trait = defaultdict[object, set[str]](set)
        for change in other.changes:
            if change.path not in patch.paths:
                for trait in _traits(change):
                    by_trait[trait].add(change.path)
        tree = TreeBuilder(self.scratch, other.after, self._mirror)
        changes, taken = [], set[str]()
        for change in patch.changes:
            places = set[str]().union(*(by_trait[trait] for trait in _traits(change))) - taken
            if len(places) == 1 and change.path not in other.paths and not tree.file(change.path):
                taken |= places
                changes.append(change._replace(path=places.pop()))
            else:
                changes.append(change)
        return replace(patch, changes=tuple(changes)) if taken else patch


def _traits(change: FileChange) -> list[object]:
    """What a file may keep when it moves: its name, or its content."""
    return [change.path.rpartition("/")[2], *filter(None, (change.old, change.new))]
