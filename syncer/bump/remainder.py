"""What is left of a patch once upstream's commits are taken out of it.

A trailer does not show that a commit is upstream's and nothing more: people squash their own fixes
into picks. Dropping those with the pick would lose work.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple
from zlib import crc32

from syncer.files import digest
from syncer.fork.state import ForkState
from syncer.git.merge import Series
from syncer.git.objects import Entry, FileChange, Patch, blobs_of, entry_from_json
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.patches.lines import changed_lines, counted_rows

_CONFLICT = re.compile(rb"^<+ fork\b.*?^>+ upstream\b[^\n]*\n", re.MULTILINE | re.DOTALL)


class Remainder(NamedTuple):
    """The fork's own part of a patch."""

    patch: Patch
    tangled: frozenset[str] = frozenset()
    """The files in which upstream's edits could not be told from the rest, so both are left."""


class Subtraction(NamedTuple):
    """A patch, and the upstream commits to take out of it."""

    patch: Patch
    theirs: Sequence[Patch]
    is_all_it_names: bool
    new_base: TreeBuilder | None
    """Given if the remainder will meet `theirs` there."""
    regenerated: Collection[str]

    @property
    def files_left_to_merge(self) -> list[str]:
        """The files in which git's own merge with the new base will show the fork's own edits."""
        if not (self.is_all_it_names and (base := self.new_base)):
            return []
        # A file that the pick made, and that upstream has moved since, can only be followed.
        return [path for path, old, _ in self.patch.changes if old or base.file(path)]


def remainders(state: ForkState, subtractions: Sequence[Subtraction]) -> list[Remainder]:
    """What is left after each subtraction. Those that are not cached are worked out in a batch."""
    scratch = state.session.scratch
    questions = [_question(one, state.merger.settings) for one in subtractions]
    scratch.cache.load(questions)
    found = [_recall(scratch, *asked) for asked in zip(subtractions, questions, strict=True)]
    unknown = [at for at, known in enumerate(found) if not known]
    # The same merges would take a process each in `_subtract`.
    series = scratch.fetching_together(unknown, lambda at: _pick_again(scratch, subtractions[at]))
    state.merger.prepare(list(series.values()))
    made = scratch.fetching_together(unknown, lambda at: _subtract(state, subtractions[at]))
    for at, (changes, tangled) in made.items():
        scratch.cache.put(questions[at], json.dumps([changes, sorted(tangled)]).encode())
    patches = enumerate(one.patch for one in subtractions)
    return [_as_remainder(scratch, patch, *(found[at] or made[at])) for at, patch in patches]


def _as_remainder(
    scratch: ScratchRepository, patch: Patch, changes: list[FileChange], tangled: frozenset[str]
) -> Remainder:
    if set(changes) == set(patch.changes):
        return Remainder(patch, tangled)
    # With the rest of the patch in place, git can follow a file that the patch renamed.
    first = TreeBuilder.after(scratch, patch).apply({path: old for path, old, _ in changes})
    return Remainder(first.patch_to({path: new for path, _, new in changes}), tangled)


def _question(subtraction: Subtraction, settings: str) -> str:
    patch, theirs, is_all_it_names, _, regenerated = subtraction
    options = [is_all_it_names, subtraction.files_left_to_merge, sorted(regenerated), settings]
    return f"remainder {digest([[one.trees() for one in (patch, *theirs)], options])}"


def _recall(
    scratch: ScratchRepository, subtraction: Subtraction, question: str
) -> tuple[list[FileChange], frozenset[str]] | None:
    """The cached result of `_subtract`, if the files that its merges made are still kept."""
    if not (answer := scratch.cache.get(question)):
        return None
    rows, tangled = json.loads(answer)
    changes = [FileChange(path, *map(entry_from_json, sides)) for path, *sides in rows]
    needed = blobs_of([side for _, *sides in changes for side in sides])
    return None if scratch.missing(needed) else (changes, frozenset(tangled))


def _subtract(
    state: ForkState, subtraction: Subtraction
) -> tuple[list[FileChange], frozenset[str]]:
    """The edits that are left, and the tangled files among them."""
    scratch, merger = state.session.scratch, state.merger
    patch, theirs, is_all_it_names, _, regenerated = subtraction
    if not (changes := _unlike(scratch, patch, theirs)):
        return [], frozenset()
    needed, before = _pick_again(scratch, subtraction)
    picked, stuck = before.copy(), set[str]()
    for one in needed:
        merge = merger.merge(one, picked)
        picked.apply(merge.edits)
        stuck.update(conflict.path for conflict in merge.conflicts)
    left, to_undo, files_left_to_merge = [], set[str](), subtraction.files_left_to_merge
    for change in changes:
        path, old, new = change
        middle = picked.file(path)
        if middle == new:
            continue
        if path in regenerated and not _has_own_code(scratch, patch, theirs, path):
            continue
        is_touched = path in stuck or middle != old
        if is_touched and is_all_it_names and _adds_nothing(scratch, patch, theirs, change, middle):
            continue
        if not is_touched or path in files_left_to_merge:
            left.append(change)
        elif path in stuck:
            to_undo.add(path)
        else:
            left.append(FileChange(path, middle, new))
    if not to_undo:
        return left, frozenset()
    after = TreeBuilder.after(scratch, patch)
    undoing = _bearing_on(scratch, to_undo, [one.reversed() for one in reversed(theirs)], after)
    tangled = merger.apply(undoing, after) & to_undo
    undone = (FileChange(path, before.file(path), after.file(path)) for path in to_undo)
    return [*left, *undone], frozenset(tangled)


def _pick_again(scratch: ScratchRepository, subtraction: Subtraction) -> Series:
    """Upstream's edits on the tree that a patch started from, in the files where they differ."""
    patch, theirs = subtraction.patch, subtraction.theirs
    before = TreeBuilder.before(scratch, patch)
    paths = {change.path for change in _unlike(scratch, patch, theirs)}
    return Series(_bearing_on(scratch, paths, theirs, before), before)


def _bearing_on(
    scratch: ScratchRepository, paths: set[str], patches: Sequence[Patch], onto: TreeBuilder
) -> list[Patch]:
    """Trim patches to the files that can affect their result at the given paths."""
    changes = [change for patch in patches for change in patch.changes]
    edited = {change.path for change in changes}

    def may_move(change: FileChange) -> bool:
        path, old, new = change
        return not all(side and side.is_regular_file for side in (old, new, onto.file(path)))

    # One file has a say in another only through a rename, which an edit in place rules out.
    if not paths <= edited or any(may_move(c) for c in changes if c.path in paths):
        paths = paths | {change.path for change in changes if may_move(change)}
    return [part_of(scratch, patch, paths) for patch in patches if paths & patch.paths]


def _unlike(scratch: ScratchRepository, patch: Patch, theirs: Sequence[Patch]) -> list[FileChange]:
    """A patch's changes, but for those that are line for line the one edit of `theirs` there."""
    if set(patch.changes) <= {change for one in theirs for change in one.changes}:
        return []

    def edit(one: Patch, change: FileChange) -> object:
        modes = [side and side.mode for side in change[1:]]
        return modes, changed_lines(scratch, one, [change.path])[change.path].patch_id

    edits = defaultdict(list)
    for one in theirs:
        for change in (change for change in one.changes if change.path in patch.paths):
            edits[change.path].append(edit(one, change))
    return [change for change in patch.changes if edits[change.path] != [edit(patch, change)]]


def _has_own_code(
    scratch: ScratchRepository, patch: Patch, theirs: Sequence[Patch], path: str
) -> bool:
    """Whether a patch adds to a test any line, other than a check, that upstream's do not."""
    ours, upstreams = (counted_rows(scratch, some, path)[1] for some in ([patch], theirs))
    scratch.need(blobs_of([patch.edits[path]]), patch.source)
    hashes, rows = ours.keys() - upstreams.keys(), scratch.content(patch.edits[path]).splitlines()
    own = (row for row in rows if crc32(row) in hashes)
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
    removed, added = counted_rows(scratch, [patch], path)
    their_removed, their_added = counted_rows(scratch, theirs, path)
    novel = added - their_added
    if (removed or added) and not (novel or removed - their_removed):
        edits = (changed_lines(scratch, one, [path]).values() for one in (patch, *theirs))
        own, *others = (sum(len(lines.hunks) for lines in files) for files in edits)
        return own <= sum(others)
    # Each line of the fork's own must stand in for one of upstream's, inside a conflict.
    is_adapted = novel.total() <= (their_added - added).total()
    return is_adapted and new.is_regular_file and _resolves(*map(scratch.read, (picked.id, new.id)))


def _resolves(marked: bytes, text: bytes) -> bool:
    """Whether a text differs from a file with conflict markers only inside the conflicts."""
    first, *rest = _CONFLICT.split(marked)
    if not (rest and text.startswith(first) and text.endswith(rest[-1])):
        return False
    at = len(first)
    for part in rest:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return True
