"""Patches, line by line. Unlike a merge, this is not put off by an edit to a neighbouring line."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from syncer.git.command import lines
from syncer.git.objects import Entry, ObjectId, Patch, Source, blobs_of
from syncer.git.scratch import ScratchRepository

NEARLY_ALL = 0.8

_WORD = re.compile(rb"\w")
_PAIR_OR_HUNK = re.compile(
    rb"^(\w{40} \w{40})$|^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE
)


class ChangedLines(NamedTuple):
    """What a patch does, without the lines that it only moves and those that hold no word."""

    removed: Counter[tuple[str, bytes]]
    added: Counter[tuple[str, bytes]]

    def share_in(self, other: "ChangedLines") -> float:
        shared = (self.removed & other.removed).total() + (self.added & other.added).total()
        return shared / max(1, self.removed.total() + self.added.total())


class Hunk(NamedTuple):
    """Half-open ranges of lines, counted from 0."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def changed_lines(
    scratch: ScratchRepository, patch: Patch, within: Collection[str]
) -> ChangedLines:
    changes = [change for change in patch.changes if change.path in within]
    scratch.need(blobs_of([side for _, *sides in changes for side in sides]), patch.source)
    result = ChangedLines(Counter(), Counter())
    for path, old, new in changes:
        before, after = _lines_of(scratch, old), _lines_of(scratch, new)
        for side, rows in zip(result, (before - after, after - before), strict=True):
            side.update({(path, row): count for row, count in rows.items() if _WORD.search(row)})
    return result


def share_repeated(scratch: ScratchRepository, patch: Patch, later: Patch) -> float:
    """How much of `patch` a later one does too, from 0 to 1. Reverse it to ask what is undone."""
    if patch.paths.isdisjoint(later.paths):
        return 0
    if set(patch.changes) <= set(later.changes):
        return 1
    whole = changed_lines(scratch, patch, patch.paths)
    return whole.share_in(changed_lines(scratch, later, patch.paths))


def undoes(scratch: ScratchRepository, later: Patch, patch: Patch, message: str) -> bool:
    """Whether `later`, which has that message, takes a patch back rather than rewrites it."""
    if share_repeated(scratch, patch.reversed(), later) < NEARLY_ALL:
        return False
    # Old lines that come back are proof. That new lines go away is also true of a rewrite.
    return (
        bool(changed_lines(scratch, patch, patch.paths).removed)
        or not changed_lines(scratch, later, patch.paths).added
        or "revert" in message.lower()
    )


def hunks(scratch: ScratchRepository, patches: Sequence[Patch], path: str) -> list[list[Hunk]]:
    """Where each patch changes one file, whose versions must have been fetched."""
    request = lines(f"{patch.before} {patch.after}" for patch in patches)
    options = ("-r", "-p", "-U0", "--histogram", "--no-renames", "--stdin")
    found: list[list[Hunk]] = []
    for pair, *numbers in _PAIR_OR_HUNK.findall(
        scratch.git.run("diff-tree", *options, "--", path, stdin=request)
    ):
        if pair:
            found.append([])
        else:
            found[-1].append(Hunk(*_span(*numbers[:2]), *_span(*numbers[2:])))
    return found


def has_own_edits(scratch: ScratchRepository, commit: ObjectId, source: Source) -> bool:
    """Whether a merge commit holds lines that neither of its parents has."""
    combined = ("diff-tree", "-r", "--no-renames", "--no-commit-id")
    rows = scratch.git.run(*combined, "-c", "--raw", "-z", commit).split(b"\0")[:-1:2]
    blobs = {ObjectId(word.decode()) for row in rows for word in row.split() if len(word) == 40}
    if not blobs or b"160000" in b" ".join(rows).replace(b":", b" ").split():
        return bool(blobs)
    scratch.need(blobs - {"0" * 40}, source)
    return b"\n@@@" in scratch.git.run(*combined, "--cc", "-U0", commit)


def _lines_of(scratch: ScratchRepository, entry: Entry | None) -> Counter[bytes]:
    if entry is None:
        return Counter()
    return Counter(
        (scratch.read(entry.id) if blobs_of([entry]) else entry.id.encode()).splitlines()
    )


def _span(start: bytes, length: bytes) -> tuple[int, int]:
    size = int(length or 1)
    first = int(start) - 1 if size else int(start)
    return first, first + size
