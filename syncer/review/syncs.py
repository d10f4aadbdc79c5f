"""Whether a commit that says it moves the base holds just that."""

from typing import NamedTuple

from syncer.fork.base import find_base
from syncer.fork.pin import read_pin
from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.mirror import FetchError
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId, blobs_of, short
from syncer.phrases import listing


class Objection(NamedTuple):
    message: str
    is_resolution: bool = False
    """Whether it is only that a person resolved a conflict there."""


def check_copy(session: Session, commit: Commit, base: ObjectId) -> Objection | None:
    """git subtree's squash commit, or a sync of the single-parent shape."""
    scratch, prefix = session.scratch, session.fork.prefix
    try:
        session.base_mirror.fetch_commits([base])
    except FetchError:
        if not session.base_mirror.can_fetch:
            raise
        return Objection(f"it says that it syncs to {short(base)}, which cannot be fetched")
    # A squash commit's tree is upstream's own. The other shape has it under the prefix.
    copy = scratch.tree_of(commit.id, prefix)
    if (commit.tree if copy == EMPTY_TREE else copy) != scratch.tree_of(base):
        return Objection(f"it says that it syncs to {short(base)}, but holds other content")
    return _outside(session, commit) if copy != EMPTY_TREE and commit.parents else None


def check_subtree_merge(session: Session, commit: Commit, squash: Commit) -> Objection | None:
    return _outside(session, commit) or _beyond_the_merge(session, commit, squash.tree)


def check_plain_merge(session: Session, commit: Commit, base: ObjectId) -> Objection | None:
    """Upstream's commits are under no rule, so they must be shown to be upstream's."""
    if find_base(session, commit.id).commit != base:
        return Objection(f"it merges {short(base)}, which is not on the base's branch")
    return _beyond_the_merge(session, commit, session.scratch.tree_of(base))


def check_pin(session: Session, commit: Commit, claimed: ObjectId | None) -> Objection | None:
    """Any commit that edits a pin, and one that says it does."""
    fork, parent = session.fork, commit.parents[0]
    for view in (fork.as_bumped, fork):
        file = view.config.fork.pin_file
        if all(fork.repo.entry(side, file) for side in (parent, commit.id)):
            old, new = read_pin(view, parent), read_pin(view, commit.id)
            if old.commit != new.commit and old.checksums & new.checksums:
                return Objection(f"it moves the pin in {file}, and leaves the old checksums")
    if claimed and (pinned := read_pin(fork.as_bumped, commit.id).commit) != claimed:
        return Objection(f"it says that it pins {short(claimed)}, but pins {short(pinned)}")
    return None


def _outside(session: Session, commit: Commit) -> Objection | None:
    scratch, prefix = session.scratch, session.fork.prefix
    changed = scratch.diff(scratch.tree_of(commit.parents[0]), commit.tree, session.fork.repo).paths
    if outside := sorted(path for path in changed if not path.startswith(f"{prefix}/")):
        return Objection(f"it syncs {prefix}, and also edits {listing(outside, 3)}")
    return None


def _beyond_the_merge(session: Session, commit: Commit, base: ObjectId) -> Objection | None:
    """Each file must be the new base's, or what git merges, or that with some patches dropped."""
    scratch, copy = session.scratch, session.vendored_tree(commit.id)
    strange = set(scratch.diff(base, copy.write(), copy.source).paths)
    conflicted: set[str] = set()
    if strange and session.vendored_tree(commit.parents[0]).write() != EMPTY_TREE:
        before, after = (ForkState(session, side) for side in (commit.parents[0], commit.id))
        net = scratch.diff(before.base.tree, before.vendored_tree.write(), copy.source)
        scratch.need(blobs_of([old for _, old, _ in net.changes]), before.base.source)
        merged = after.base_tree.copy()
        conflicted = before.merger.apply([net], merged)
        strange = {p for p in strange if p in conflicted or merged.file(p) != copy.file(p)}
        strange = strange and strange & after.presence.inventory.carried.unexplained
    if own := sorted(strange - conflicted):
        return Objection(f"it merges a new base, with edits of its own to {listing(own, 3)}")
    if strange:
        message = f"its conflicts in {listing(sorted(strange), 3)} were resolved outside any patch"
        return Objection(message, is_resolution=True)
    return None
