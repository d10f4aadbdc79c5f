"""Which of the fork's commits take back an earlier edit, judged by lines and through renames."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from syncer.fork.patch_stack import ForkPatch
from syncer.git.lines import (
    NEARLY_ALL,
    ChangedLines,
    PatchLines,
    changed_lines,
    lines_of,
    load_lines,
    taken_back,
)
from syncer.git.objects import FileChange, ObjectId, Patch
from syncer.git.renames import with_renames
from syncer.git.scratch import ScratchRepository
from syncer.upstream.wording import says_revert


class Reverts:
    """A file goes by its first path here, which stays the same when the fork renames it."""

    def __init__(self, scratch: ScratchRepository, patches: Sequence[ForkPatch]) -> None:
        """`patches` has the oldest first."""
        self._scratch, self._patches = scratch, patches
        self._index = {patch.commit.id: index for index, patch in enumerate(patches)}
        self._changes: list[dict[str, FileChange]] = []
        self._edits_of: dict[str, list[int]] = defaultdict(list)
        first_path: dict[str, str] = {}
        for index, patch in enumerate(patches):
            changes = with_renames(scratch, patch.patch)
            self._changes.append({first_path.get(old, old): c for old, c in changes.items()})
            for file, change in self._changes[index].items():
                first_path[change.path] = file
                self._edits_of[file].append(index)

    def of_patch(self, commit: ObjectId, only: ChangedLines | None = None) -> ForkPatch | None:
        """The commit that has left a patch reverted, or `only` these lines of it."""
        index = self._index[commit]
        lines = self._lines(index, self._changes[index])
        if only:
            part = {
                file: own._replace(removed=own.removed & only.removed, added=own.added & only.added)
                for file, own in lines.items()
            }
            lines = part if any(own.size for own in part.values()) else lines
        return self._reverter(lines, index) if _size(lines) else self.first_of(commit)

    def of_base(self, patch: Patch) -> ForkPatch | None:
        """The commit that has left one of the base's own changes reverted."""
        if self._edits_of.keys().isdisjoint(patch.paths):
            return None
        return self._reverter(changed_lines(self._scratch, patch), after=-1)

    def first_of(self, commit: ObjectId) -> ForkPatch | None:
        """The first commit that reverts a patch by itself, even if that was undone since."""
        index = self._index[commit]
        changes = self._changes[index]
        rarest = min((self._edits_of[file] for file in changes), key=len, default=[])
        rivals = [i for i in rarest if i > index and changes.keys() <= self._changes[i].keys()]
        for later in rivals:
            undo = self._changes[later]
            if all(undo[file][1:] == (new, old) for file, (_, old, new) in changes.items()):
                return self._patches[later]
            lines = self._lines(index, changes)
            if sum(map(len, self._taken_back(lines, later).values())) >= _nearly_all(lines):
                return self._patches[later]
        return None

    def _reverter(self, lines: PatchLines, after: int) -> ForkPatch | None:
        """Follow some lines through the later patches, each of which may undo or redo some."""
        lines = {file: own for file, own in lines.items() if own.size}
        edits = [(i, file) for file in lines for i in self._edits_of.get(file, ()) if i > after]
        if not edits:
            return None
        source = self._patches[0].patch.source
        load_lines(self._scratch, [self._changes[index][file] for index, file in edits], source)
        gone, last = {file: frozenset[int]() for file in lines}, None
        for index in sorted({index for index, _ in edits}):
            for file, later in self._lines(index, lines).items():
                own = lines[file]
                # To remove the same lines, and add others, is the fork's own way and no redoing.
                if gone[file] and (own.added & later.added or not own.added):
                    gone[file] -= own.added & later.added | own.removed & later.removed
            for file, undone in self._taken_back(lines, index).items():
                gone[file] |= undone
                last = self._patches[index]
        return last if sum(map(len, gone.values())) >= _nearly_all(lines) else None

    def _taken_back(self, lines: PatchLines, index: int) -> dict[str, frozenset[int]]:
        """Those of some lines that one patch reverts. A line that it moves is not among them."""
        later = self._lines(index, lines)
        touched = [file for file in later if lines[file].undone_in(later[file])]
        if not touched:
            return {}
        is_revert = says_revert(self._patches[index].commit.message)
        found = {file: taken_back(lines[file], later[file], is_revert) for file in touched}
        if sum(map(len, found.values())) >= _nearly_all(lines):
            for other in self._lines(index, self._changes[index].keys() - lines.keys()).values():
                found = {f: undone - (lines[f].added & other.added) for f, undone in found.items()}
        return {file: undone for file, undone in found.items() if undone}

    def _lines(self, index: int, files: Iterable[str]) -> PatchLines:
        """One patch's lines in those of these files that it edits."""
        changes = {
            file: self._changes[index][file] for file in files if file in self._changes[index]
        }
        lines = lines_of(self._scratch, list(changes.values()), self._patches[index].patch.source)
        return {file: lines[change.path] for file, change in changes.items()}


def _size(lines: PatchLines) -> int:
    return sum(own.size for own in lines.values())


def _nearly_all(lines: PatchLines) -> float:
    return NEARLY_ALL * max(1, _size(lines))
