"""Compares patches line by line. Unlike a merge, this is not put off by a neighbouring edit.

Each file's changed lines are hashed once and cached, so a later comparison needs no blob.
"""

import hashlib
import os
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple
from zlib import crc32

from syncer.git.objects import Entry, FileChange, ObjectId, Patch, Source, blobs_of
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import tree_row

# Shares of a commit's lines or files.
NEARLY_ALL, HALF, SOME, A_FIFTH = 0.8, 0.5, 0.3, 0.2

_REMOVED, _ADDED = (re.compile(rb"\n%b([^\n\w]*\w[^\r\n]*)" % sign) for sign in (b"-", rb"\+"))
_FILE_HEADER = re.compile(rb"\ndiff --git a/(\d+) .*")
_HUNK_HEADER = re.compile(rb"\n@@ .*")
_FILES_AT_ONCE = 400
_ID_BYTES = 8


class ChangedLines(NamedTuple):
    """The hashes of a file's changed lines, without those that only move or that hold no word."""

    removed: frozenset[int]
    added: frozenset[int]
    deleted: frozenset[int]
    """Those of `removed` that no other line takes the place of."""
    patch_id: bytes
    """The same for exactly the same edits, wherever in a file they are made."""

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
        batches = [todo[at : at + _FILES_AT_ONCE] for at in range(0, len(todo), _FILES_AT_ONCE)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            records = chain.from_iterable(pool.map(partial(_records, scratch), batches))
            return map(dict(zip(todo, records, strict=True)).__getitem__, unknown)

    return scratch.cache.recall_all({change: _question(change) for change in changes}, work_out)


def in_any_file(lines: Iterable[ChangedLines]) -> ChangedLines:
    """Several files' lines as one, in which a line that moves between files is no change."""
    removed, added = set[int](), set[int]()
    for one in lines:
        removed |= one.removed
        added |= one.added
    return NO_LINES._replace(removed=frozenset(removed - added), added=frozenset(added - removed))


def share_repeated(scratch: ScratchRepository, patch: Patch, later: Patch) -> float:
    """How much of `patch` a later one does too, from 0 to 1."""
    if patch.changes and set(patch.changes) <= set(later.changes):
        return 1
    pairs, size = _side_by_side(scratch, patch, later)
    return sum(done.repeated_in(again) for done, again in pairs) / size


def share_undone(scratch: ScratchRepository, patch: Patch, later: Patch) -> float:
    """How much of `patch` a later one takes back, from 0 to 1."""
    if patch.changes and set(patch.reversed().changes) <= set(later.changes):
        return 1
    pairs, size = _side_by_side(scratch, patch, later)
    return sum(done.undone_in(undo) for done, undo in pairs) / size


def taken_back(done: ChangedLines, later: ChangedLines, says_revert: bool) -> frozenset[int]:
    """The lines of an edit that a later one reverts, as against those that it rewrites."""
    restored = done.removed & later.added
    # Old lines that come back are proof. That new lines go away is also true of a rewrite.
    return restored | done.added & (later.removed if restored or says_revert else later.deleted)


def reverts(scratch: ScratchRepository, later: Patch, patch: Patch, says_revert: bool) -> bool:
    """Whether `later` takes back nearly all of a patch."""
    if patch.changes and set(patch.reversed().changes) <= set(later.changes):
        return True
    pairs, size = _side_by_side(scratch, patch, later)
    return sum(len(taken_back(*pair, says_revert)) for pair in pairs) >= NEARLY_ALL * size


def _side_by_side(
    scratch: ScratchRepository, patch: Patch, other: Patch
) -> tuple[list[tuple[ChangedLines, ChangedLines]], int]:
    """Both patches' lines in each file that they share, and the size of the whole first patch."""
    if patch.paths.isdisjoint(other.paths):
        return [], 1
    if patch.source is other.source:
        shared = (change for change in other.changes if change.path in patch.paths)
        load_lines(scratch, [*patch.changes, *shared], patch.source)
    ours, theirs = changed_lines(scratch, patch), changed_lines(scratch, other, patch.paths)
    size = sum(lines.size for lines in ours.values())
    return [(ours[path], lines) for path, lines in theirs.items()], max(1, size)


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
    output = scratch.git.run("diff-tree", "-p", "-U0", "--text", "--no-renames", *trees)
    _, *parts = _FILE_HEADER.split(b"\n" + output.removesuffix(b"\n"))
    by_number = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
    return [_encode(by_number.get(number, b"")) for number in range(len(changes))]


def _encode(diff: bytes) -> bytes:
    _, *hunks = _HUNK_HEADER.split(diff)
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
    return (
        patch_id + array("I", [len(sets[0]), len(sets[1]), *sets[0], *sets[1], *sets[2]]).tobytes()
    )


@lru_cache(4096)
def _decode(record: bytes) -> ChangedLines:
    numbers = array("I", record[_ID_BYTES:])
    added_at = 2 + numbers[0]
    deleted_at = added_at + numbers[1]
    sets = numbers[2:added_at], numbers[added_at:deleted_at], numbers[deleted_at:]
    removed, added, deleted = map(frozenset, sets)
    return ChangedLines(removed, added, deleted, record[:_ID_BYTES])
