"""How much of a patch outlives the commits that follow it, and which of them took the rest.

A patch's lines are followed through the later patches, each of which may undo or redo some. A line
that is rewritten, or moved to another file, has not been taken back.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from syncer.files import digest
from syncer.git.diffs import has_own_edits
from syncer.git.objects import EMPTY_TREE, Commit, FileChange, ObjectId, Patch, Source
from syncer.git.scratch import ScratchRepository
from syncer.patches.lines import (
    NEARLY_ALL,
    ChangedLines,
    PatchLines,
    changed_lines,
    in_any_file,
    lines_of,
    load_lines,
    with_renames,
)

_BLOCK = 200


class Survival(NamedTuple):
    """What later commits have left of a patch."""

    gone: float
    """The share of its lines that they have taken back."""
    taken_by: ObjectId | None
    """The commit that took most of those."""

    @property
    def revert(self) -> ObjectId | None:
        """The commit that took most of the patch, if nearly all of the patch is gone."""
        return self.taken_by if self.gone >= NEARLY_ALL else None


class Timeline:
    """Patches in the order in which they were made. A file goes by its first path among them."""

    def __init__(
        self,
        scratch: ScratchRepository,
        patches: Mapping[ObjectId, Patch],
        says_revert: Callable[[ObjectId], bool],
    ) -> None:
        """`patches` are by commit, oldest first."""
        self._scratch, self._says_revert = scratch, says_revert
        self._commits, self._patches = list(patches), list(patches.values())
        self._index = {commit: index for index, commit in enumerate(patches)}
        self._changes: list[dict[str, FileChange]] = []
        self._read: list[dict[str, ChangedLines]] = [{} for _ in patches]
        self._edits_of: dict[str, list[int]] = defaultdict(list)
        first_path: dict[str, str] = {}
        for index, patch in enumerate(self._patches):
            changes = with_renames(scratch, patch)
            self._changes.append({first_path.get(old, old): c for old, c in changes.items()})
            for file, change in self._changes[index].items():
                first_path[change.path] = file
                self._edits_of[file].append(index)

    def names_of(self, files: Iterable[str]) -> set[str]:
        """Every path that these patches give to some files."""
        return {self._changes[i][file].path for file in files for i in self._edits_of.get(file, ())}

    def survival(self, patch: Patch, within: Collection[str] | None = None) -> Survival:
        """What is left of a patch that came before all of these, in all its files or in some."""
        if self._edits_of.keys().isdisjoint(patch.paths):
            return Survival(0, None)
        return self._follow(changed_lines(self._scratch, patch, within), after=-1)

    def revert_of(self, commit: ObjectId, only: ChangedLines | None = None) -> ObjectId | None:
        """The commit that has left one of these patches reverted, or `only` these lines of it."""
        index = self._index[commit]
        lines = self._lines(index, self._changes[index])
        if only:
            part = {
                file: own._replace(removed=own.removed & only.removed, added=own.added & only.added)
                for file, own in lines.items()
            }
            lines = part if _size(part) else lines
        return self._follow(lines, index).revert if _size(lines) else self.first_revert_of(commit)

    def first_reverts(self) -> dict[ObjectId, ObjectId]:
        """Map each reverted patch to the first commit that reverts it, oldest patch first.

        The reverts are cached in blocks, since a new patch changes none that came before it.
        """
        found, name, places = dict[ObjectId, ObjectId](), "", range(len(self._commits))

        def work_out(block: range) -> bytes:
            changes = [change for index in block for change in self._patches[index].changes]
            load_lines(self._scratch, changes, self._patches[0].source)
            files = {file for index in block for file in self._changes[index]}
            so_far = zip(self._commits[: block.stop], self._changes, strict=False)
            earlier = (commit for commit, edited in so_far if edited.keys() <= files)
            reverts = {c: self.first_revert_of(c, block) for c in earlier if c not in found}
            return json.dumps({commit: by for commit, by in reverts.items() if by}).encode()

        for block in (places[start : start + _BLOCK] for start in places[::_BLOCK]):
            name = digest([name, [(self._commits[i], self._patches[i].trees()) for i in block]])
            answer = self._scratch.cache.recall(f"reverts {name}", partial(work_out, block))
            found |= json.loads(answer)
        return {commit: found[commit] for commit in self._commits if commit in found}

    def first_revert_of(self, commit: ObjectId, among: range | None = None) -> ObjectId | None:
        """The first commit that reverts one of these by itself, even if that was undone since."""
        index = self._index[commit]
        changes = self._changes[index]
        rarest = min((self._edits_of[file] for file in changes), key=len, default=[])
        after = (i for i in rarest if i > index and (among is None or i in among))
        rivals = [i for i in after if changes.keys() <= self._changes[i].keys()]
        lines = None
        for later in rivals:
            undo = self._changes[later]
            if all(undo[file][1:] == (new, old) for file, (_, old, new) in changes.items()):
                return self._commits[later]
            lines = lines or self._lines(index, changes)
            if sum(map(len, self._taken_back(lines, later).values())) >= _nearly_all(lines):
                return self._commits[later]
        return None

    def _follow(self, lines: PatchLines, after: int) -> Survival:
        lines = {file: own for file, own in lines.items() if own.size}
        edits = [(i, file) for file in lines for i in self._edits_of.get(file, ()) if i > after]
        if not edits:
            return Survival(0, None)
        source = self._patches[0].source
        load_lines(self._scratch, [self._changes[index][file] for index, file in edits], source)
        taker: dict[tuple[str, int], int] = {}
        for index in sorted({index for index, _ in edits}):
            for file, later in self._lines(index, lines).items() if taker else ():
                own = lines[file]
                # To remove the same lines, and add others, is another way and no redoing.
                if own.added & later.added or not own.added:
                    for row in own.added & later.added | own.removed & later.removed:
                        taker.pop((file, row), None)
            for file, undone in self._taken_back(lines, index).items():
                taker |= {(file, row): index for row in undone}
        tally = Counter(taker.values())
        most = max(tally, key=lambda index: (tally[index], index), default=None)
        return Survival(len(taker) / _size(lines), None if most is None else self._commits[most])

    def _taken_back(self, lines: PatchLines, index: int) -> dict[str, frozenset[int]]:
        """The given lines that one patch reverts, and does not just rewrite or move."""
        found = {}
        for file, later in self._lines(index, lines).items():
            if (own := lines[file]).undone_in(later):
                # Old lines that come back are proof. That new lines go is also true of a rewrite.
                restored = own.removed & later.added
                is_revert = restored or self._says_revert(self._commits[index])
                found[file] = restored | own.added & (later.removed if is_revert else later.deleted)
        if found and sum(map(len, found.values())) >= _nearly_all(lines):
            for other in self._lines(index, self._changes[index].keys() - lines.keys()).values():
                found = {f: undone - (lines[f].added & other.added) for f, undone in found.items()}
        return found

    def _lines(self, index: int, files: Iterable[str]) -> PatchLines:
        """One patch's lines in those of these files that it edits."""
        edited, read = self._changes[index], self._read[index]
        files = [file for file in files if file in edited]
        if unread := {file: edited[file] for file in files if file not in read}:
            lines = lines_of(self._scratch, list(unread.values()), self._patches[index].source)
            read |= {file: lines[change.path] for file, change in unread.items()}
        return {file: read[file] for file in files}


def survival(
    scratch: ScratchRepository,
    patch: Patch,
    paths: Collection[str],
    edits_of: Callable[[Collection[str]], Mapping[Commit, Patch]],
    says_revert: Callable[[str], bool],
) -> Survival:
    """What later commits leave of a patch in these files, under whatever names the files get.

    `edits_of` gives the later commits that edit some files, oldest first.
    """
    names = set(paths)
    while True:
        later = edits_of(names)
        patches = {commit.id: edit for commit, edit in later.items()}
        reverting = {commit.id for commit in later if says_revert(commit.message)}
        timeline = Timeline(scratch, patches, reverting.__contains__)
        if not (more := timeline.names_of(paths) - names):
            return timeline.survival(patch, paths)
        names |= more


def reverts(scratch: ScratchRepository, later: Patch, patch: Patch, says_revert: bool) -> bool:
    """Whether one later patch takes back nearly all of a patch, whatever else it does."""
    if patch.paths.isdisjoint(later.paths):
        return False
    if set(patch.reversed().changes) <= set(later.changes):
        return True
    timeline = Timeline(scratch, {later.after: later}, lambda _: says_revert)
    return bool(timeline.survival(patch).revert)


def merge_has_edits(
    scratch: ScratchRepository, merge: Commit, base: ObjectId | None, source: Source
) -> bool:
    """Whether a merge holds lines that no parent has, or drops some of what a parent changed.

    `base` is where its parents parted, if they have a history in common.
    """
    if has_own_edits(scratch, merge.id, source):
        return True
    start = scratch.tree_of(base) if base else EMPTY_TREE
    sides = [scratch.diff(start, scratch.tree_of(parent), source) for parent in merge.parents]
    return any(
        _drops(scratch, merge.tree, side, [other for other in sides if other is not side])
        for side in sides
    )


def _drops(scratch: ScratchRepository, tree: ObjectId, side: Patch, others: list[Patch]) -> bool:
    """Whether a merge's tree lacks some of what one of its sides changed."""
    later = scratch.diff(side.after, tree, side.source)
    now = {change.path: change for change in later.changes}
    if any(not now[path].new for path in side.paths & later.paths):
        now = with_renames(scratch, later)
    for own in (change for change in side.changes if change.path in now):
        if now[own.path].new in (own.old, None):
            return True
        rivals = [c for other in others for c in other.changes if c.path == own.path]
        ours, merged = (lines_of(scratch, [c], side.source)[c.path] for c in (own, now[own.path]))
        # The other side may well add a line elsewhere that reads like one that this side removed.
        theirs = in_any_file(lines_of(scratch, [c], side.source)[c.path] for c in rivals)
        lost = (ours.added & merged.removed) - theirs.removed
        if lost or (ours.removed & merged.added) - theirs.added:
            return True
    return False


def _size(lines: PatchLines) -> int:
    return sum(own.size for own in lines.values())


def _nearly_all(lines: PatchLines) -> float:
    return NEARLY_ALL * max(1, _size(lines))
