"""What is left of a patch once upstream's commits are taken out of it.

A trailer does not show that a commit is upstream's and nothing more: people squash their own fixes
into picks. Dropping those with the pick would lose work.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from syncer.fork.state import ForkState
from syncer.git.hunks import hunks
from syncer.git.lines import changed_lines
from syncer.git.merge import Series
from syncer.git.objects import Entry, FileChange, Patch, blobs_of
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder, part_of

_CONFLICT = re.compile(rb"^<+ fork\b.*?^>+ upstream\b[^\n]*\n", re.MULTILINE | re.DOTALL)
_WORD = re.compile(rb"\w")


class Remainder(NamedTuple):
    """The fork's own part of a patch."""

    patch: Patch
    tangled: frozenset[str] = frozenset()
    """The files in which upstream's edits could not be told from the rest, so both are left."""


def remainder(
    state: ForkState,
    patch: Patch,
    theirs: Sequence[Patch],
    is_all_it_names: bool,
    new_base: TreeBuilder | None,
    regenerated: Collection[str],
) -> Remainder:
    """Take `theirs` out of a patch. `new_base` is given if the remainder will meet them there."""
    scratch, merger = state.session.scratch, state.merger
    changes = _unlike(scratch, patch, theirs)
    if not changes:
        return Remainder(part_of(scratch, patch, ()))
    needed, before = pick_again(scratch, patch, theirs)
    after = TreeBuilder(scratch, patch.after, patch.source)
    picked, stuck = before.copy(), set[str]()
    for one in needed:
        merge = merger.merge(one, picked)
        picked.apply(merge.edits)
        stuck.update(conflict.path for conflict in merge.conflicts)
    sides: dict[str, tuple[Entry | None, Entry | None]] = {}
    to_undo = []
    for change in changes:
        path, old, new = change
        middle = picked.file(path)
        if middle == new or (
            path in regenerated and not _has_own_code(scratch, patch, theirs, path)
        ):
            continue
        is_touched = path in stuck or middle != old
        if is_touched and is_all_it_names and _adds_nothing(scratch, patch, theirs, change, middle):
            continue
        # Against a base that has their edits, git's own merge shows where the fork's disagree.
        # A file that the pick made, and that upstream has moved since, can only be followed.
        meets_theirs = is_all_it_names and new_base and (old or new_base.file(path))
        if not is_touched or meets_theirs:
            sides[path] = old, new
        elif path in stuck:
            to_undo.append(path)
        else:
            sides[path] = middle, new
    tangled: set[str] = set()
    if to_undo:
        tangled = merger.apply([one.reversed() for one in reversed(theirs)], after) & set(to_undo)
        sides |= {path: (before.file(path), after.file(path)) for path in to_undo}
    if not sides:
        return Remainder(part_of(scratch, patch, ()))
    # With the rest of the patch in place, git can follow a file that the patch renamed.
    whole = TreeBuilder(scratch, patch.after, patch.source)
    first, last = (
        whole.copy().apply({path: pair[side] for path, pair in sides.items()}) for side in (0, 1)
    )
    return Remainder(scratch.diff(first.write(), last.write(), patch.source), frozenset(tangled))


def pick_again(scratch: ScratchRepository, patch: Patch, theirs: Sequence[Patch]) -> Series:
    """Upstream's edits on the tree that a patch started from, in the files where they differ."""
    before = TreeBuilder(scratch, patch.before, patch.source)
    paths = {change.path for change in _unlike(scratch, patch, theirs)} if theirs else set()
    relevant = [tuple(change for change in one.changes if change.path in paths) for one in theirs]
    changes = [change for some in relevant for change in some]
    # The other files have a say only through a rename, which an edit in place rules out.
    if paths == {change.path for change in changes} and all(
        side and side.is_regular_file for p, *sides in changes for side in (*sides, before.file(p))
    ):
        theirs = [replace(one, changes=some) for one, some in zip(theirs, relevant, strict=True)]
    return Series(theirs, before)


def _unlike(scratch: ScratchRepository, patch: Patch, theirs: Sequence[Patch]) -> list[FileChange]:
    """A patch's changes, but for those that are line for line the one edit of `theirs` there."""

    def edit(one: Patch, change: FileChange) -> object:
        modes = [side and side.mode for side in change[1:]]
        return modes, changed_lines(scratch, one, [change.path])[change.path].patch_id

    edits = defaultdict(list)
    for one in theirs:
        for change in (change for change in one.changes if change.path in patch.paths):
            edits[change.path].append(edit(one, change))
    return [change for change in patch.changes if edits[change.path] != [edit(patch, change)]]


def _rows(
    scratch: ScratchRepository, patches: Sequence[Patch], path: str
) -> tuple[Counter[bytes], Counter[bytes]]:
    """The lines with a word in them that some patches remove from a file, and those they add."""
    removed, added = Counter[bytes](), Counter[bytes]()
    for patch in patches:
        for _, *sides in (change for change in patch.changes if change.path == path):
            scratch.need(blobs_of(sides), patch.source)
            texts = (b"".join(map(scratch.read, blobs_of([side]))) for side in sides)
            old, new = (Counter(text.splitlines()) for text in texts)
            for row in filter(_WORD.search, {row for row, _ in old.items() ^ new.items()}):
                (added if new[row] > old[row] else removed)[row] += abs(new[row] - old[row])
    return removed, added


def _has_own_code(
    scratch: ScratchRepository, patch: Patch, theirs: Sequence[Patch], path: str
) -> bool:
    """Whether a patch adds to a test any line, other than a check, that upstream's do not."""
    own = _rows(scratch, [patch], path)[1].keys() - _rows(scratch, theirs, path)[1].keys()
    return any(b"RUN:" in row or not row.lstrip().startswith((b";", b"#", b"//")) for row in own)


def _adds_nothing(
    scratch: ScratchRepository,
    patch: Patch,
    theirs: Sequence[Patch],
    change: FileChange,
    picked: Entry | None,
) -> bool:
    """Whether a file's edit is some of upstream's, or a resolution of it that goes no further."""
    path, old, new = change
    if any((path, new) in one.edits.items() for one in theirs):
        return True
    if not (new and picked and new.mode in (picked.mode, old and old.mode)):
        return False
    removed, added = _rows(scratch, [patch], path)
    their_removed, their_added = _rows(scratch, theirs, path)
    novel = added - their_added
    if (removed or added) and not (novel or removed - their_removed):
        own, *others = map(len, hunks(scratch, [patch, *theirs], path))
        return own <= sum(others)
    # Each line of the fork's own must stand in for one of upstream's, inside a conflict.
    is_adapted = novel.total() <= (their_added - added).total()
    return is_adapted and new.is_regular_file and _resolves(*map(scratch.read, (picked.id, new.id)))


def _resolves(marked: bytes, text: bytes) -> bool:
    first, *rest = _CONFLICT.split(marked)
    if not (rest and text.startswith(first) and text.endswith(rest[-1])):
        return False
    at = len(first)
    for part in rest:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return True
