"""The lines that patches change, and where in their files those lines are.

Unlike a merge, a comparison of lines is not put off by a neighbouring edit. Each file's changed
lines are hashed once and cached, so a later comparison needs no blob.
"""

import hashlib
import os
import re
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise
from typing import NamedTuple
from zlib import crc32

from syncer.git.command import for_each_core
from syncer.git.objects import Entry, FileChange, ObjectId, Patch, Source, blobs_of
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder, tree_row

# Shares of a commit's lines or files.
NEARLY_ALL, HALF, SOME, A_FIFTH = 0.8, 0.5, 0.3, 0.2

_REMOVED, _ADDED = (re.compile(rb"\n%b([^\n\w]*\w[^\r\n]*)" % sign) for sign in (b"-", rb"\+"))
_FILE_HEADER = re.compile(rb"\ndiff --git a/(\d+) .*")
_HUNK_HEADER = re.compile(rb"\n@@ -(\d+),?(\d*) \+(\d+),?(\d*) .*")
_WORD = re.compile(rb"\w")
_FILES_AT_ONCE = 400
_ID_BYTES = 8
# git's own defaults: the similarity, and the number of files on each side that it compares.
_SIMILARITY, _RENAME_LIMIT = 0.5, 1000


class Hunk(NamedTuple):
    """The old and the new lines of one edit, as half-open ranges that count from 0."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int

    @classmethod
    def from_header(cls, *numbers: bytes) -> "Hunk":
        """The hunk with these four numbers in its `@@` line. A length of 1 may be empty."""
        bounds = []
        for start, length in (numbers[:2], numbers[2:]):
            size = int(length or 1)
            first = int(start) - 1 if size else int(start)
            bounds += [first, first + size]
        return cls(*bounds)


class LineCount(NamedTuple):
    """How many lines were found, out of how many were looked for."""

    found: int
    size: int

    @property
    def share(self) -> float:
        return self.found / max(1, self.size)


class ChangedLines(NamedTuple):
    """The hashes of a file's changed lines, without those that only move or that hold no word."""

    removed: frozenset[int]
    added: frozenset[int]
    deleted: frozenset[int]
    """The removed lines that no other line takes the place of."""
    patch_id: bytes
    """A hash of the edits, which does not depend on where in the file they are made."""
    bounds: Sequence[int] = ()
    """The numbers of all `hunks`, in a row."""

    @property
    def hunks(self) -> list[Hunk]:
        return [Hunk(*self.bounds[at : at + 4]) for at in range(0, len(self.bounds), 4)]

    def traced_back(self, numbers: Iterable[int]) -> list[int]:
        """The old numbers of these lines of the new file, but for those that this edit wrote."""
        hunks, found = [Hunk(0, 0, 0, 0), *self.hunks], []
        for number in numbers:
            above = hunks[bisect_right(hunks, number, key=lambda hunk: hunk.new_start) - 1]
            if number >= above.new_end:
                found.append(number - above.new_end + above.old_end)
        return found

    @property
    def size(self) -> int:
        return len(self.removed) + len(self.added)

    def repeated_in(self, other: "ChangedLines") -> int:
        return len(self.removed & other.removed) + len(self.added & other.added)

    def undone_in(self, other: "ChangedLines") -> int:
        return len(self.removed & other.added) + len(self.added & other.removed)


NO_LINES = ChangedLines(frozenset(), frozenset(), frozenset(), b"")

PatchLines = Mapping[str, ChangedLines]
"""By path."""


def changed_lines(
    scratch: ScratchRepository, patch: Patch, within: Collection[str] | None = None
) -> PatchLines:
    """The lines that a patch changes, in all its files or in some."""
    changes = [change for change in patch.changes if within is None or change.path in within]
    return lines_of(scratch, changes, patch.source)


def lines_of(
    scratch: ScratchRepository, changes: Sequence[FileChange], source: Source
) -> PatchLines:
    """The changed lines of these files, by path."""
    records = load_lines(scratch, changes, source)
    return {change.path: _decode(records[change]) for change in changes}


def load_lines(
    scratch: ScratchRepository, changes: Iterable[FileChange], source: Source
) -> dict[FileChange, bytes]:
    """Get ready to compare these changes, with one fetch and few processes."""

    def work_out(unknown: Sequence[FileChange]) -> Iterable[bytes]:
        scratch.need(blobs_of([side for _, *sides in unknown for side in sides]), source)
        # Versions of a file are stored as deltas of each other, so git reads them faster together.
        todo = sorted(unknown, key=lambda change: change.path)
        batches = [
            run[at : at + _FILES_AT_ONCE]
            for run in for_each_core(todo)
            for at in range(0, len(run), _FILES_AT_ONCE)
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            records = chain.from_iterable(pool.map(partial(_records, scratch), batches))
            return map(dict(zip(todo, records, strict=True)).__getitem__, unknown)

    return scratch.cache.recall_all({change: _question(change) for change in changes}, work_out)


def size_of(scratch: ScratchRepository, patch: Patch) -> int:
    """How many lines a patch adds and removes."""
    return sum(lines.size for lines in changed_lines(scratch, patch).values())


def in_any_file(lines: Iterable[ChangedLines]) -> ChangedLines:
    """Several files' lines as one, in which a line that moves between files is no change."""
    removed, added = set[int](), set[int]()
    for one in lines:
        removed |= one.removed
        added |= one.added
    return NO_LINES._replace(removed=frozenset(removed - added), added=frozenset(added - removed))


def with_renames(scratch: ScratchRepository, patch: Patch) -> dict[str, FileChange]:
    """A patch's changes by each file's old path. A rename is one change, under its new path."""
    changes = {change.path: change for change in patch.changes}
    deleted = [change for change in patch.changes if not change.new]
    added = [change for change in patch.changes if not change.old]

    def pair(gone: FileChange, new: FileChange) -> None:
        changes[gone.path] = changes.pop(new.path)._replace(old=gone.old)

    by_entry = {change.old: change for change in deleted}
    for new in added:
        if gone := by_entry.pop(new.new, None):
            pair(gone, new)
    deleted, added = list(by_entry.values()), [new for new in added if new.path in changes]
    if not 0 < len(deleted) * len(added) <= _RENAME_LIMIT**2:
        return changes
    lines = lines_of(scratch, [*deleted, *added], patch.source)
    for gone in deleted:
        old = lines[gone.path].removed
        rivals = ((new, lines[new.path].added) for new in added if new.path in changes)
        alike = {new: len(old & rows) / max(len(old), len(rows), 1) for new, rows in rivals}
        if max(alike.values(), default=0) >= _SIMILARITY:
            pair(gone, max(alike, key=alike.__getitem__))
    return changes


def lines_left(
    scratch: ScratchRepository, patch: Patch, tree: TreeBuilder, paths: Collection[str]
) -> LineCount:
    """How many of a patch's changed lines in these files are still so in another tree.

    An added line is left while the file has it, and a removed line while the file lacks it.
    """
    changes = [change for change in patch.changes if change.path in paths]
    now = {change: tree.file(change.path) for change in changes}
    if all(now[change] == change.new for change in changes):
        return LineCount(1, 1)  # whatever the true number, which would cost blobs

    def work_out(unknown: Sequence[FileChange]) -> Iterable[bytes]:
        current = blobs_of([now[change] for change in unknown])
        sides = blobs_of([side for _, *sides in unknown for side in sides])
        scratch.need(sides | current if tree.source is patch.source else sides, patch.source)
        scratch.need(current, tree.source)
        for change in unknown:
            there, left, size = _hashed_rows(scratch, now[change]), 0, 0
            for row, old, new in _changed_rows(scratch, change, patch.source):
                size += abs(new - old)
                left += min(abs(new - old), max(0, (there[row] - old) * (1 if new > old else -1)))
            yield b"%d %d" % (0 if change.new and not now[change] else left, size)

    questions = {c: f"left {entry and entry.id} {_question(c)}" for c, entry in now.items()}
    counts = [answer.split() for answer in scratch.cache.recall_all(questions, work_out).values()]
    return LineCount(sum(int(left) for left, _ in counts), sum(int(size) for _, size in counts))


def blame(
    scratch: ScratchRepository, fix: Patch, change: Patch, paths: Collection[str]
) -> LineCount:
    """How many of the lines that a fix edits in these files were written by an earlier change.

    The versions of a file are compared directly, so no commit in between is read.
    """
    edited = _edited_lines(scratch, fix, paths)
    written = {one.path: one for one in change.changes if one.path in edited}
    since = [FileChange(p, written[p].new, old) for p, old, _ in fix.changes if p in written]
    lines = lines_of(scratch, since, fix.source), changed_lines(scratch, change, written)
    found = 0
    for path in written:
        after_change = lines[0][path].traced_back(edited[path])
        found += len(after_change) - len(lines[1][path].traced_back(after_change))
    return LineCount(found, sum(map(len, edited.values())))


def edited_lines_in(
    scratch: ScratchRepository, fixes: Mapping[Patch, Collection[str]], tree: TreeBuilder
) -> dict[Patch, LineCount]:
    """For each fix, how many of the lines that it edits in the given files a tree has too."""
    changes = {fix: [c for c in fix.changes if c.old and c.path in fixes[fix]] for fix in fixes}
    drift = {fix: [FileChange(p, tree.file(p), old) for p, old, _ in changes[fix]] for fix in fixes}
    scratch.need(blobs_of([change.old for change in chain(*drift.values())]), tree.source)
    for source in {fix.source for fix in fixes}:
        load_lines(scratch, chain(*changes.values(), *drift.values()), source)
    counts = {}
    for fix, paths in fixes.items():
        edited = _edited_lines(scratch, fix, paths)
        lines = lines_of(scratch, drift[fix], fix.source)
        found = sum(len(lines[path].traced_back(numbers)) for path, numbers in edited.items())
        counts[fix] = LineCount(found, sum(map(len, edited.values())))
    return counts


def _edited_lines(
    scratch: ScratchRepository, patch: Patch, paths: Collection[str]
) -> dict[str, list[int]]:
    """The numbers of the old lines that a patch replaces, and of those that it inserts between."""
    in_place = [change for change in patch.changes if change.old and change.path in paths]
    return {
        path: [
            number
            for start, end, _, _ in lines.hunks
            for number in (range(start, end) or range(max(0, start - 1), start + 1))
        ]
        for path, lines in lines_of(scratch, in_place, patch.source).items()
    }


def counted_rows(
    scratch: ScratchRepository, patches: Sequence[Patch], path: str
) -> tuple[Counter[int], Counter[int]]:
    """The CRCs of the lines that some patches remove from a file, and of those that they add."""
    removed, added = Counter[int](), Counter[int]()
    for patch in (patch for patch in patches if path in patch.paths):
        [change] = (change for change in patch.changes if change.path == path)
        for row, old, new in _changed_rows(scratch, change, patch.source, indented=True):
            (added if new > old else removed)[row] += abs(new - old)
    return removed, added


def _changed_rows(
    scratch: ScratchRepository, change: FileChange, source: Source, indented: bool = False
) -> Iterable[tuple[int, ...]]:
    """Each line with a word that a change adds or removes: its hash, its old and its new count.

    This is cached, because every later version of the file is held against it.
    """

    def work_out() -> bytes:
        scratch.need(blobs_of(change[1:]), source)
        old, new = (_rows(scratch, side, indented) for side in change[1:])
        rows = filter(_WORD.search, {row for row, _ in old.items() ^ new.items()})
        return array("I", [n for row in rows for n in (crc32(row), old[row], new[row])]).tobytes()

    numbers = array("I", scratch.cache.recall(f"rows {indented} {_question(change)}", work_out))
    return zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True)


@lru_cache(128)
def _hashed_rows(scratch: ScratchRepository, entry: Entry | None) -> Counter[int]:
    return Counter(map(crc32, map(bytes.strip, scratch.content(entry).splitlines())))


@lru_cache(32)
def _rows(scratch: ScratchRepository, entry: Entry | None, indented: bool) -> Counter[bytes]:
    """How often a file has each line, with its indentation or whatever that is."""
    rows = scratch.content(entry).splitlines()
    return Counter(rows if indented else map(bytes.strip, rows))


def _question(change: FileChange) -> str:
    _, old, new = change
    return f"lines {old.id if old else ''} {new.id if new else ''}"


def _records(scratch: ScratchRepository, changes: Sequence[FileChange]) -> list[bytes]:
    """Each change's lines, from one process. The files are put into two trees under numbers."""

    def as_file(entry: Entry) -> Entry:
        is_blob = blobs_of([entry])
        return Entry("100644", entry.id if is_blob else scratch.write("blob", entry.id.encode()))

    def tree(entries: Iterable[Entry | None]) -> ObjectId:
        rows = (tree_row(b"%04d" % n, as_file(e)) for n, e in enumerate(entries) if e)
        return scratch.write("tree", b"".join(rows))

    trees = tree(change.old for change in changes), tree(change.new for change in changes)
    options = ("-p", "-U0", "--text", "--no-renames")
    output = scratch.git_reading(*trees).run("diff-tree", *options, *trees)
    _, *parts = _FILE_HEADER.split(b"\n" + output.removesuffix(b"\n"))
    by_number = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
    return [_encode(by_number.get(number, b"")) for number in range(len(changes))]


def _encode(diff: bytes) -> bytes:
    _, *parts = _HUNK_HEADER.split(diff)
    hunks = parts[4::5]
    bounds = [n for at in range(0, len(parts), 5) for n in Hunk.from_header(*parts[at : at + 4])]
    old, new, only_old = [], [], []
    for hunk in hunks:
        rows, replacement = _REMOVED.findall(hunk), _ADDED.findall(hunk)
        old += rows
        new += replacement
        only_old += [] if replacement else rows
    removed, added = Counter(old), Counter(new)
    for row in removed.keys() & added.keys():
        moved = min(removed[row], added[row])
        removed[row] -= moved
        added[row] -= moved
    # Each copy of a line gets a hash of its own, so that sets can count them.
    sets = [
        [crc32(row, n) for row, copies in rows.items() for n in range(copies)]
        for rows in (removed, added, Counter(only_old) & removed)
    ]
    patch_id = hashlib.blake2b(b"\n@@".join(hunks), digest_size=_ID_BYTES).digest()
    return patch_id + array("I", chain(map(len, sets), *sets, bounds)).tobytes()


@lru_cache(4096)
def _decode(record: bytes) -> ChangedLines:
    numbers = array("I", record[_ID_BYTES:])
    starts = list(accumulate(numbers[:3], initial=3))
    removed, added, deleted = (frozenset(numbers[start:end]) for start, end in pairwise(starts))
    return ChangedLines(removed, added, deleted, record[:_ID_BYTES], numbers[starts[-1] :])
