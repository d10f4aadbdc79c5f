"""Finds the edits that hide in the merge of a new base."""

from typing import NamedTuple

from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId, blobs_of
from syncer.phrases import listing


class MergeEdits(NamedTuple):
    """What is wrong with a merge."""

    message: str
    is_resolution: bool = False
    """Whether it is only that a person resolved a conflict there."""


def edits_in_merge(session: Session, commit: Commit, base: ObjectId) -> MergeEdits | None:
    """Find the files that are not the base's, nor git's merge, nor that less some patches."""
    scratch, vendored = session.scratch, session.vendored_tree(commit.id)
    strange = set(scratch.diff(base, vendored.write(), vendored.source).paths)
    conflicted: set[str] = set()
    if strange and session.vendored_tree(commit.parents[0]).write() != EMPTY_TREE:
        before, after = (ForkState(session, side) for side in (commit.parents[0], commit.id))
        net = scratch.diff(before.base.tree, before.vendored_tree.write(), vendored.source)
        scratch.need(blobs_of([old for _, old, _ in net.changes]), before.base.source)
        merged = after.base_tree.copy()
        conflicted = before.merger.apply([net], merged)
        strange = {p for p in strange if p in conflicted or merged.file(p) != vendored.file(p)}
        strange = strange and strange & after.stack.unexplained.paths
    if own := sorted(strange - conflicted):
        return MergeEdits(f"it merges a new base, with edits of its own to {listing(own, 3)}")
    if strange:
        message = f"its conflicts in {listing(sorted(strange), 3)} were resolved outside any patch"
        return MergeEdits(message, is_resolution=True)
    return None
