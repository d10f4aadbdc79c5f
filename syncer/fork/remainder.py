"""What is left of a patch once upstream's commits are taken out of it.

A trailer does not show that a commit is upstream's and nothing more: people squash their own fixes
into picks. Dropping those with the pick would lose work.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from syncer.fork.survey import Survey
from syncer.git.draft import Draft
from syncer.git.lines import changed_lines, hunks
from syncer.git.objects import Entry, Patch


class Remainder(NamedTuple):
    patch: Patch
    tangled: frozenset[str] = frozenset()
    """The files in which upstream's edits could not be told from the rest, so both are left."""


def remainder(
    survey: Survey,
    patch: Patch,
    theirs: Sequence[Patch],
    is_all_it_names: bool,
    stays_in_base: bool,
    regenerated: Collection[str],
) -> Remainder:
    """`stays_in_base` says that the remainder will meet `theirs` again in the new base."""
    store, merger = survey.space.store, survey.merger
    before, after = (Draft(store, tree, patch.source) for tree in (patch.before, patch.after))
    with_them = before.copy()
    stuck = merger.apply(theirs, with_them)
    sides: dict[str, tuple[Entry | None, Entry | None]] = {}
    to_undo = []
    for path, old, new in patch.changes:
        middle = with_them.file(path)
        if path in regenerated or (path not in stuck and middle == new):
            continue
        is_touched = path in stuck or middle != old
        if is_touched and is_all_it_names and _adds_nothing(survey, patch, theirs, path, stuck):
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
    return Remainder(store.diff(first.write(), last.write(), patch.source), frozenset(tangled))


def _adds_nothing(
    survey: Survey, patch: Patch, theirs: Sequence[Patch], path: str, stuck: Collection[str]
) -> bool:
    """Whether a file's edit is some of upstream's, or a resolution of it that goes no further."""
    store = survey.space.store
    rest = changed_lines(store, patch, [path])
    for one in theirs:
        lines = changed_lines(store, one, [path])
        rest = rest._replace(removed=rest.removed - lines.removed, added=rest.added - lines.added)
    own, *others = map(len, hunks(store, [patch, *theirs], path))
    return own <= sum(others) and (path in stuck or not any(rest))
