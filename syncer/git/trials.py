"""Tries patches on a tree, where only the verdict matters and can be kept for the next run."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from functools import lru_cache

from syncer.files import digest
from syncer.git.diffs import without_lookalikes
from syncer.git.merge import FileMerge, Merger, MergeRoutes, file_merge_of, routes_of
from syncer.git.objects import ObjectId, Patch, Source, blobs_of, directories_of
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder


class Effect(StrEnum):
    """What a merge does to a tree. Of several files' effects, the greatest is the patch's."""

    NONE = "0"
    CHANGE = "1"
    CONFLICT = "2"


class Trials:
    """Tells whether patches apply to a tree. It caches the verdicts that content alone decides."""

    def __init__(self, scratch: ScratchRepository, merger: Merger) -> None:
        self.merger = merger
        self._scratch, self._cache = scratch, scratch.cache
        self._settings = merger.settings
        self._without_attributes: set[str] = set()
        self._lines = lru_cache(32)(lambda blob: frozenset(scratch.read(blob).splitlines()))

    def effect(self, patch: Patch, tree: TreeBuilder) -> Effect:
        """What applying a patch would do."""
        routes = self._routes(patch, tree)
        is_plain = all(one.path in self._without_attributes for one in routes.file_merges)
        least = self._least_effect(routes, patch.source, tree)
        if least is Effect.CONFLICT or (is_plain and not routes.in_whole_trees):
            return least
        return self._merged([patch], tree)

    def effect_of_series(self, patches: Sequence[Patch], tree: TreeBuilder) -> Effect:
        """What applying some patches, one after another, would do."""
        return self.effect(patches[0], tree) if len(patches) == 1 else self._merged(patches, tree)

    def is_in(self, patch: Patch, tree: TreeBuilder) -> bool:
        """Whether applying the patch would change nothing."""
        if any(tree.file(path) == old for path, old, _ in patch.changes):
            return False
        file_merges = routes_of(patch, tree).file_merges
        if any(self._surely_changes(one, patch.source, tree.source) for one in file_merges):
            return False
        return self.effect(patch, tree) is Effect.NONE

    def is_missing_from(self, patch: Patch, tree: TreeBuilder) -> bool:
        """Whether reverting the patch would change nothing. After later edits, neither holds."""
        untouched = all(tree.file(path) == old for path, old, _ in patch.changes)
        had_files = any(change.old for change in patch.changes)
        return (untouched and had_files) or self.is_in(patch.reversed(), tree)

    def prepare(self, patches: Sequence[Patch], tree: TreeBuilder) -> None:
        """Get ready, with one fetch and one merge, to try each of these patches alone."""
        if not (paths := {path for patch in patches for path in patch.paths}):
            return
        self._without_attributes |= self.merger.without_attributes(paths, tree)
        changes = (
            c for patch in patches for c in patch.changes if c.path in self._without_attributes
        )
        file_merges = filter(None, (file_merge_of(c, tree.file(c.path)) for c in changes))
        self._merge_unknown(list(file_merges), patches[0].source, tree)
        self._learn_directories(patches, tree)
        self._learn_lost_files(patches, tree)

    def _learn_lost_files(self, patches: Sequence[Patch], tree: TreeBuilder) -> None:
        """Note as conflicts the patches that edit a file which the tree has under no name."""
        missing = {
            patch: blobs
            for patch in patches
            if (blobs := blobs_of([o for p, o, new in patch.changes if new and not tree.file(p)]))
        }
        questions = {patch: self._series_question([patch], tree) for patch in missing}
        self._cache.load(questions.values())
        unknown = [patch for patch in missing if not self._known(questions[patch])]
        sought = [(patch, blob) for patch in unknown for blob in missing[patch]]
        lost = without_lookalikes(self._scratch, sought, tree)
        for patch in (patch for patch in unknown if missing[patch] & lost):
            self._cache.put(questions[patch], Effect.CONFLICT.encode())

    def _learn_directories(self, patches: Sequence[Patch], tree: TreeBuilder) -> None:
        """Note the patches that add files to directories which the tree lacks, and has not moved.

        git takes a directory for moved only if the tree has something like one of its files.
        """
        scratch, lacking = self._scratch, {p: _lacking_directories(p, tree) for p in patches}
        questions = {p: self._directory_question(p, tree) for p in patches if lacking[p]}
        self._cache.load(questions.values())
        files = {
            patch: set[ObjectId]().union(
                *(scratch.blobs_under(scratch.tree_of(patch.before, one)) for one in lacking[patch])
            )
            for patch, question in questions.items()
            # A directory also moves with one above it, which only a merge can show.
            if not self._known(question)
            and all(tree.has_directory(up) for one in lacking[patch] for up in directories_of(one))
        }
        lost = without_lookalikes(scratch, [(p, blob) for p in files for blob in files[p]], tree)
        for patch in (patch for patch in files if lost and files[patch] <= lost):
            self._cache.put(questions[patch], Effect.CHANGE.encode())

    def _merged(self, patches: Sequence[Patch], before: TreeBuilder) -> Effect:
        """Merge whole patches, or recall that."""
        question = self._series_question(patches, before)
        is_cacheable = all(patch.paths <= self._without_attributes for patch in patches)
        if is_cacheable and (known := self._known(question)):
            return known
        tree, edited, effect = before.copy(), set[str](), Effect.CONFLICT
        for patch in patches:
            if self._least_effect(routes_of(patch, tree), patch.source, tree) is Effect.CONFLICT:
                break
            merge = self.merger.merge(patch, tree)
            if merge.conflicts:
                break
            tree.apply(merge.edits)
            edited.update(merge.edits)
        else:
            is_changed = any(tree.file(path) != before.file(path) for path in edited)
            effect = Effect.CHANGE if is_changed else Effect.NONE
        if is_cacheable:
            self._cache.put(question, effect.encode())
        return effect

    def _routes(self, patch: Patch, tree: TreeBuilder) -> MergeRoutes:
        """A patch's routes. A new file is spliced in if its directory is known not to be moved."""
        lacking = _lacking_directories(patch, tree)
        if lacking and self._known(self._directory_question(patch, tree)):
            new = {above for one in lacking for above in (one, *directories_of(one))}
            patch = replace(patch, new_directories=patch.new_directories | new)
        return routes_of(patch, tree)

    def _least_effect(self, routes: MergeRoutes, source: Source, tree: TreeBuilder) -> Effect:
        """A lower bound on a patch's effect, from the files that can be merged one at a time."""
        plain = [one for one in routes.file_merges if one.path in self._without_attributes]
        self._merge_unknown(plain, source, tree)
        effects = filter(None, (self._known(self._question(one)) for one in plain))
        return max([Effect.CHANGE if routes.spliced else Effect.NONE, *effects])

    def _merge_unknown(
        self, file_merges: Sequence[FileMerge], source: Source, tree: TreeBuilder
    ) -> None:
        asked = {self._question(one): one for one in file_merges}
        self._cache.load(asked)
        unknown = [one for question, one in asked.items() if not self._known(question)]
        for one, (entry, conflict) in self.merger.merge_files(unknown, source, tree).items():
            clean = Effect.NONE if entry == one.ours else Effect.CHANGE
            self._cache.put(self._question(one), (Effect.CONFLICT if conflict else clean).encode())

    def _surely_changes(self, one: FileMerge, theirs_from: Source, ours_from: Source) -> bool:
        """Whether a file lacks a line that the merge adds, which is far cheaper than the merge."""
        if one.path in self._without_attributes and (known := self._known(self._question(one))):
            return known is not Effect.NONE

        def work_out() -> bytes:
            self._scratch.need(blobs_of([one.base, one.theirs]), theirs_from)
            self._scratch.need([one.ours.id], ours_from)
            base, ours, theirs = (self._lines(side.id) if side else frozenset() for side in one[1:])
            return b"" if theirs - base <= ours else b"yes"

        return bool(self._cache.recall(f"lacks {one.sides}", work_out))

    def _known(self, question: str) -> Effect | None:
        answer = self._cache.get(question)
        return Effect(answer.decode()) if answer else None

    def _question(self, one: FileMerge) -> str:
        return f"merge {self._settings} {one.sides}"

    def _series_question(self, patches: Sequence[Patch], tree: TreeBuilder) -> str:
        return f"series {self._settings} {digest([tree.write(), [p.trees() for p in patches]])}"

    def _directory_question(self, patch: Patch, tree: TreeBuilder) -> str:
        return f"directories {tree.write()} {patch.before} {patch.after}"


def _lacking_directories(patch: Patch, tree: TreeBuilder) -> set[str]:
    """The directories that a patch adds files to, and that neither it nor the tree makes."""
    parents = {path.rpartition("/")[0] for path, old, _ in patch.changes if not old} - {""}
    return {one for one in parents - patch.new_directories if not tree.has_directory(one)}
