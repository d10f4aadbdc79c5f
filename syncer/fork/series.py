"""The carried patches as a series that leads from the base to the fork's copy, exactly.

A commit's own diff may be years old and no longer apply to the base. Each patch here is the diff
between two steps of taking the patches off today's copy, so it applies as it stands.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId, Patch, blobs_of

UNEXPLAINED = "Keep the differences that no commit explains"


@dataclass(frozen=True, eq=False)
class Layer:
    commit: Commit
    patch: Patch


@dataclass(frozen=True)
class Series:
    unexplained: Patch
    """It comes first."""
    layers: tuple[Layer, ...]


def series_of(state: ForkState) -> Series:
    carried, tree = state.presence.inventory.carried, state.vendored_tree.copy()
    trees = [tree.write(), *(tree.apply(edits).write() for edits in carried.taken_off.values())]
    commits = [patch.commit for patch in reversed(carried.taken_off)]
    whole = _series(state, commits, trees[::-1])
    standing = {patch.commit.id for patch in carried.patches}
    cancelled = {layer for layer in whole.layers if layer.commit.id not in standing}
    # A revert that leaves something behind, or that another patch has built on, cancels nothing.
    while cancelled:
        series, troubled = _without(state, whole, cancelled)
        if not troubled:
            return series
        cancelled -= {c for c in cancelled if c.patch.paths & troubled} or set(cancelled)
    return whole


def identity(commit: Commit, tag: str) -> tuple[object, ...]:
    """What a patch has in common with its copy on a new base."""
    subject = commit.subject.removeprefix(tag).strip()
    return (subject,) if subject == UNEXPLAINED else (subject, commit.author)


def _series(state: ForkState, commits: Sequence[Commit], trees: Sequence[ObjectId]) -> Series:
    pairs = list(pairwise([state.base.tree, *trees]))
    scratch, source = state.session.scratch, state.vendored_tree.source
    unexplained, *patches = scratch.diffs(pairs, source)
    # The fork may never have had the base's own version of a file.
    scratch.need(blobs_of([old for _, old, _ in unexplained.changes]), state.base.source)
    return Series(unexplained, tuple(map(Layer, commits, patches)))


def _without(
    state: ForkState, whole: Series, left_out: Collection[Layer]
) -> tuple[Series, set[str]]:
    """The rest of the series, and the paths at which that does not give the fork's copy."""
    tree = state.base_tree.copy().apply(whole.unexplained.edits)
    rest = [layer for layer in whole.layers if layer not in left_out]
    trees, troubled = [tree.write()], set()
    for layer in rest:
        troubled |= state.merger.apply([layer.patch], tree)
        trees.append(tree.write())
    troubled |= state.session.scratch.diff(
        trees[-1], state.vendored_tree.write(), tree.source
    ).paths
    return _series(state, [layer.commit for layer in rest], trees), troubled
