"""Commits with their patches, each read once and in batches."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from syncer.git.command import fields, nul_ended
from syncer.git.mirror import Mirror
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId, Patch
from syncer.git.scratch import ScratchRepository


class Patches:
    """The commits of one mirror, each with its diff against its first parent."""

    def __init__(self, scratch: ScratchRepository, mirror: Mirror) -> None:
        self.scratch = scratch
        self.mirror = mirror
        self._commits: dict[ObjectId, Commit] = {}
        self._patches: dict[ObjectId, Patch] = {}

    def load(self, ids: Iterable[ObjectId]) -> None:
        """Read commits and their diffs in one batch."""
        wanted = [commit for commit in dict.fromkeys(ids) if commit not in self._patches]
        if not wanted:
            return
        self._commits |= self.scratch.remembered_commits(wanted)
        commits = [self._commits[commit] for commit in wanted]
        parents = [commit.parents[0] for commit in commits if commit.parents]
        self.mirror.fetch_commits(self.scratch.missing(parents))
        trees = {c: self._commits[c].tree for c in parents if c in self._commits}
        trees |= self.scratch.trees_of(set(parents) - trees.keys())
        pairs = [(trees[c.parents[0]] if c.parents else EMPTY_TREE, c.tree) for c in commits]
        self._patches |= zip(wanted, self.scratch.diffs(pairs, self.mirror), strict=True)

    def editing(
        self, start: ObjectId, end: ObjectId, paths: Collection[str]
    ) -> dict[Commit, Patch]:
        """The commits in `start..end` that edit these files, oldest first, with their patches."""
        # The oldest commit of a shallow history seems to edit every file.
        cut = self.mirror.boundary()
        edits = [c for c in self.mirror.edits_since(end, start, sorted(paths)) if c not in cut]
        self.load(edits)
        return {self.commit(commit): self.patch(commit) for commit in edits}

    def commit(self, commit: ObjectId) -> Commit:
        if commit not in self._commits:
            self.load([commit])
        return self._commits[commit]

    def patch(self, commit: ObjectId) -> Patch:
        if commit not in self._patches:
            self.load([commit])
        return self._patches[commit]

    def paths_of(self, ids: Iterable[ObjectId]) -> dict[ObjectId, list[str]]:
        """The files that each commit edits. For many commits this is far lighter than `load`."""

        def work_out(unknown: Sequence[ObjectId]) -> Iterable[bytes]:
            self.load(unknown)
            return (nul_ended(self.patch(commit).paths) for commit in unknown)

        answers = self.scratch.cache.recall_all({c: f"paths {c}" for c in ids}, work_out)
        return {commit: fields(answer) for commit, answer in answers.items()}

    def by_path(self, ids: Iterable[ObjectId]) -> dict[str, list[ObjectId]]:
        """The given commits, listed under each file that they edit."""
        found = defaultdict(list)
        for commit, paths in self.paths_of(ids).items():
            for path in paths:
                found[path].append(commit)
        return found
