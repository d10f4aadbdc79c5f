"""Pairs the files that a patch deletes with those that it adds, from their cached lines."""

from syncer.git.lines import lines_of
from syncer.git.objects import FileChange, Patch
from syncer.git.scratch import ScratchRepository

# git's own defaults: the similarity, and the number of files on each side that it compares.
_SIMILARITY, _RENAME_LIMIT = 0.5, 1000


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
