"""Trying patches on a tree, where only the verdict matters and can be kept for the next run."""

import hashlib
import os
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

from syncer.files import write_atomically
from syncer.git.draft import Draft
from syncer.git.merge import Contest, Merger, contest_of
from syncer.git.objects import Patch, Source
from syncer.git.store import Store


class Effect(StrEnum):
    NONE = "0"
    CHANGE = "1"
    CONFLICT = "2"


class Trials:
    """The merge of one file depends only on its three versions, unless it has attributes."""

    def __init__(self, store: Store, merger: Merger) -> None:
        self._store = store
        self.merger = merger
        self._plain: set[str] = set()
        self._recalled: dict[str, Effect] = {}
        self._used: dict[str, Effect] = {}
        self._lines = lru_cache(32)(lambda blob: frozenset(store.read(blob).splitlines()))

    def effect(self, patch: Patch, tree: Draft) -> Effect:
        split = self.merger.split(patch, tree)
        if split and all(contest.path in self._plain for contest in split.contests):
            self._learn(split.contests, patch.source, tree)
            effects = (self._used[_key(contest)] for contest in split.contests)
            return max([Effect.CHANGE if split.spliced else Effect.NONE, *effects])
        merge = self.merger.merge(patch, tree)
        return Effect.CONFLICT if merge.conflicts else Effect.CHANGE if merge.edits else Effect.NONE

    def is_in(self, patch: Patch, tree: Draft) -> bool:
        """Whether applying the patch would change nothing."""
        for change in patch.changes:
            ours = tree.file(change.path)
            if change.old and change.new and ours == change.old:
                return False
            contest = contest_of(change, ours)
            if contest and self._lacks_a_new_line(contest, patch.source, tree.source):
                return False
        return self.effect(patch, tree) is Effect.NONE

    def is_missing_from(self, patch: Patch, tree: Draft) -> bool:
        """Whether reverting the patch would change nothing. After later edits, neither holds."""
        untouched = all(tree.file(path) == old for path, old, _ in patch.changes)
        return (untouched and any(c.old for c in patch.changes)) or self.is_in(
            patch.reversed(), tree
        )

    def prepare(self, patches: Sequence[Patch], tree: Draft, memo: Path) -> None:
        """Get ready, in one merge, to try each of these patches alone."""
        header, *rows = memo.read_text().split() if memo.exists() else [""]
        if header == self._settings:
            self._recalled = {row[1:]: Effect(row[0]) for row in rows}
        changes = (change for patch in patches for change in patch.changes)
        found = filter(None, (contest_of(change, tree.file(change.path)) for change in changes))
        if contests := list(found):
            self._plain |= self.merger.without_attributes({c.path for c in contests}, tree)
            self._learn([c for c in contests if c.path in self._plain], patches[0].source, tree)

    def save(self, memo: Path) -> None:
        rows = (effect + key for key, effect in self._used.items())
        write_atomically(memo, "\n".join([self._settings, *rows]).encode())

    @property
    def _settings(self) -> str:
        return hashlib.sha256(os.fsencode(repr(self._store.settings))).hexdigest()

    def _learn(self, contests: Sequence[Contest], source: Source, tree: Draft) -> None:
        unknown = {}
        for contest in contests:
            key = _key(contest)
            if known := self._used.get(key) or self._recalled.get(key):
                self._used[key] = known
            else:
                # Without attributes its name does not matter, so a file's versions can coexist.
                unknown[key] = contest._replace(path=key)
        merged = self.merger.merge_files(list(unknown.values()), source, tree)
        for contest, (entry, conflict) in merged.items():
            changed = Effect.NONE if entry == contest.ours else Effect.CHANGE
            self._used[contest.path] = Effect.CONFLICT if conflict else changed

    def _lacks_a_new_line(self, contest: Contest, theirs_from: Source, ours_from: Source) -> bool:
        """A sure sign that a merge would change the file, at a fraction of a merge's cost."""
        if contest.path in self._plain and (known := self._used.get(_key(contest))):
            return known is not Effect.NONE
        self._store.need([contest.base.id, contest.theirs.id], theirs_from)
        self._store.need([contest.ours.id], ours_from)
        base, ours, theirs = (self._lines(side.id) for side in contest[1:])
        return not theirs - base <= ours


def _key(contest: Contest) -> str:
    return "".join(side.mode[3] + side.id for side in contest[1:])
