"""What is left of a patch once upstream's commits are taken out of it.

A trailer does not show that a commit is upstream's and nothing more: people squash their own fixes
into picks. Dropping those with the pick would lose work.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from syncer.fork.state import ForkState
from syncer.git.lines import ChangedLines, changed_lines, hunks
from syncer.git.objects import Entry, FileChange, Patch
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder

_CONFLICT = re.compile(rb"^<+ fork\b.*?^>+ upstream\b[^\n]*\n", re.MULTILINE | re.DOTALL)


class Remainder(NamedTuple):
    patch: Patch
    tangled: frozenset[str] = frozenset()
    """The files in which upstream's edits could not be told from the rest, so both are left."""


def remainder(
    state: ForkState,
    patch: Patch,
    theirs: Sequence[Patch],
    is_all_it_names: bool,
    stays_in_base: bool,
    regenerated: Collection[str],
) -> Remainder:
    """`stays_in_base` says that the remainder will meet `theirs` again in the new base."""
    scratch, merger = state.session.scratch, state.merger
    before, after = (
        TreeBuilder(scratch, tree, patch.source) for tree in (patch.before, patch.after)
    )
    picked, stuck = before.copy(), set[str]()
    for one in theirs:
        merge = merger.merge(one, picked)
        picked.apply(merge.edits)
        stuck.update(conflict.path for conflict in merge.conflicts)
    sides: dict[str, tuple[Entry | None, Entry | None]] = {}
    to_undo = []
    for change in patch.changes:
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
        if not is_touched or (is_all_it_names and stays_in_base):
            sides[path] = old, new
        elif path in stuck:
            to_undo.append(path)
        else:
            sides[path] = middle, new
    tangled: set[str] = set()
    if to_undo:
        tangled = merger.apply([one.reversed() for one in reversed(theirs)], after) & set(to_undo)
        sides |= {path: (before.file(path), after.file(path)) for path in to_undo}
    first, last = (
        before.copy().apply({path: pair[side] for path, pair in sides.items()}) for side in (0, 1)
    )
    return Remainder(scratch.diff(first.write(), last.write(), patch.source), frozenset(tangled))


def _has_own_code(
    scratch: ScratchRepository, patch: Patch, theirs: Sequence[Patch], path: str
) -> bool:
    """Whether a patch adds to a test any line, other than a check, that upstream's do not."""
    upstreams = {row for one in theirs for _, row in changed_lines(scratch, one, [path]).added}
    own = (row for _, row in changed_lines(scratch, patch, [path]).added if row not in upstreams)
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
    ours = changed_lines(scratch, patch, [path])
    each = [changed_lines(scratch, one, [path]) for one in theirs]
    whole = ChangedLines(*(sum((lines[side] for lines in each), Counter()) for side in (0, 1)))
    novel = ours.added - whole.added
    if any(ours) and not (novel or ours.removed - whole.removed):
        own, *others = map(len, hunks(scratch, [patch, *theirs], path))
        return own <= sum(others)
    # Each line of the fork's own must stand in for one of upstream's, inside a conflict.
    is_adapted = novel.total() <= (whole.added - ours.added).total()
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
