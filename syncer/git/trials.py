"""Trying patches on a tree, where only the verdict matters and can be kept for the next run."""

import hashlib
import os
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

from syncer.files import write_atomically
from syncer.git.merge import FileMerge, Merger, file_merge_of
from syncer.git.objects import Patch, Source
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder


class Effect(StrEnum):
    NONE = "0"
    CHANGE = "1"
    CONFLICT = "2"


class Trials:
    """The merge of one file depends only on its three versions, unless it has attributes."""

    def __init__(self, scratch: ScratchRepository, merger: Merger) -> None:
        self._scratch = scratch
        self.merger = merger
        self._plain: set[str] = set()
        self._recalled: dict[str, Effect] = {}
        self._used: dict[str, Effect] = {}
        self._lines = lru_cache(32)(lambda blob: frozenset(scratch.read(blob).splitlines()))

    def effect(self, patch: Patch, tree: TreeBuilder) -> Effect:
        split = self.merger.split(patch, tree)
        if split and all(file_merge.path in self._plain for file_merge in split.file_merges):
            self._learn(split.file_merges, patch.source, tree)
            effects = (self._used[_key(file_merge)] for file_merge in split.file_merges)
            return max([Effect.CHANGE if split.spliced else Effect.NONE, *effects])
        merge = self.merger.merge(patch, tree)
        return Effect.CONFLICT if merge.conflicts else Effect.CHANGE if merge.edits else Effect.NONE

    def is_in(self, patch: Patch, tree: TreeBuilder) -> bool:
        """Whether applying the patch would change nothing."""
        for change in patch.changes:
            ours = tree.file(change.path)
            if change.old and change.new and ours == change.old:
                return False
            file_merge = file_merge_of(change, ours)
            if file_merge and self._lacks_a_new_line(file_merge, patch.source, tree.source):
                return False
        return self.effect(patch, tree) is Effect.NONE

    def is_missing_from(self, patch: Patch, tree: TreeBuilder) -> bool:
        """Whether reverting the patch would change nothing. After later edits, neither holds."""
        untouched = all(tree.file(path) == old for path, old, _ in patch.changes)
        return (untouched and any(c.old for c in patch.changes)) or self.is_in(
            patch.reversed(), tree
        )

    def prepare(self, patches: Sequence[Patch], tree: TreeBuilder, memo: Path) -> None:
        """Get ready, in one merge, to try each of these patches alone."""
        header, *rows = memo.read_text().split() if memo.exists() else [""]
        if header == self._settings:
            self._recalled = {row[1:]: Effect(row[0]) for row in rows}
        changes = (change for patch in patches for change in patch.changes)
        found = filter(None, (file_merge_of(change, tree.file(change.path)) for change in changes))
        if file_merges := list(found):
            self._plain |= self.merger.without_attributes({c.path for c in file_merges}, tree)
            self._learn([c for c in file_merges if c.path in self._plain], patches[0].source, tree)

    def save(self, memo: Path) -> None:
        rows = (effect + key for key, effect in self._used.items())
        write_atomically(memo, "\n".join([self._settings, *rows]).encode())

    @property
    def _settings(self) -> str:
        return hashlib.sha256(os.fsencode(repr(self._scratch.settings))).hexdigest()

    def _learn(self, file_merges: Sequence[FileMerge], source: Source, tree: TreeBuilder) -> None:
        unknown = {}
        for file_merge in file_merges:
            key = _key(file_merge)
            if known := self._used.get(key) or self._recalled.get(key):
                self._used[key] = known
            else:
                # Without attributes its name does not matter, so a file's versions can coexist.
                unknown[key] = file_merge._replace(path=key)
        merged = self.merger.merge_files(list(unknown.values()), source, tree)
        for file_merge, (entry, conflict) in merged.items():
            changed = Effect.NONE if entry == file_merge.ours else Effect.CHANGE
            self._used[file_merge.path] = Effect.CONFLICT if conflict else changed

    def _lacks_a_new_line(
        self, file_merge: FileMerge, theirs_from: Source, ours_from: Source
    ) -> bool:
        """A sure sign that a merge would change the file, at a fraction of a merge's cost."""
        if file_merge.path in self._plain and (known := self._used.get(_key(file_merge))):
            return known is not Effect.NONE
        self._scratch.need([file_merge.base.id, file_merge.theirs.id], theirs_from)
        self._scratch.need([file_merge.ours.id], ours_from)
        base, ours, theirs = (self._lines(side.id) for side in file_merge[1:])
        return not theirs - base <= ours


def _key(file_merge: FileMerge) -> str:
    return "".join(side.mode[3] + side.id for side in file_merge[1:])
