"""The base: the upstream commit that the fork was last synced to. Its layout finds it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from syncer.errors import UsageError
from syncer.fork.trailers import PREVIOUS_BASE
from syncer.git.mirror import FetchError, Mirror
from syncer.git.objects import ObjectId, Source, short
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from syncer.progress import stage
from syncer.upstream.history import DAY, History

if TYPE_CHECKING:
    from syncer.fork.session import Session

ASSUMED_LAG = 30 * DAY
"""How long before its sync a base is taken to lie, when the base commit itself cannot be had."""

FoundBy = Literal["subtree trailers", "merge base", "config", "the pin", "a bump"]


@dataclass(frozen=True)
class Base:
    """A base, with its content."""

    commit: ObjectId
    found_by: FoundBy
    arrival: ObjectId
    """The commit through which the fork took the base: a sync commit, or the base itself."""
    tree: ObjectId
    source: Source
    time: int
    is_fetched: bool = True
    """False when its repository cannot be reached, so that only its content is known."""

    def tree_builder(self, scratch: ScratchRepository) -> TreeBuilder:
        return TreeBuilder(scratch, self.tree, self.source)


@stage("Finding the fork's base")
def find_base(session: Session, tip: ObjectId) -> Base:
    """Find the base of one of the fork's commits, and fetch upstream's history since then."""
    base, upstream = session.fork.layout.find_base(session, tip), session.upstream
    upstream.update(since=base.time)
    if upstream.mirror.can_fetch:
        upstream.reach(base.time)
        # Dates can be out of order. The search is bounded, as a base may lie on another branch.
        if base.is_fetched and session.base_mirror is upstream.mirror:
            while base.commit not in upstream.graph and upstream.look_before(base.time):
                pass
    return base


def new_base(session: Session, commit: ObjectId) -> Base:
    """A commit that the fork may move to."""
    upstream = session.upstream
    mirror = upstream.mirror if commit in upstream.graph else session.mirror_with(commit)
    found = session.scratch.commit(commit)
    return Base(commit, "a bump", commit, found.tree, mirror, found.committed)


def fetched_base(session: Session, commit: ObjectId, found_by: FoundBy, arrival: ObjectId) -> Base:
    """Fetch a base from its repository."""
    session.base_mirror.fetch_commits([commit])
    found = session.scratch.commit(commit)
    return Base(commit, found_by, arrival, found.tree, session.base_mirror, found.committed)


def configured_base(session: Session, tip: ObjectId) -> Base | None:
    """The base that the config names, unless a bump has moved on from it."""
    if not session.fork.config.base.commit:
        return None
    commit = ObjectId(session.fork.config.base.commit)
    try:
        base = fetched_base(session, commit, "config", commit)
    except FetchError as error:
        raise FetchError(f"Cannot get base.commit {short(commit)}. Check it. {error}") from None
    search = ("--max-count=1", f"--max-age={base.time}", f"--grep=^{PREVIOUS_BASE}: {commit}")
    return None if session.fork.repo.commit_ids(*search, tip) else base


def fork_point(session: Session, pinned: ObjectId, mirror: Mirror) -> Base:
    """The commit itself if it is on upstream's branch, or else where it left that."""
    upstream, own = session.upstream, History(mirror, pinned)
    upstream.update(since=session.scratch.commit(pinned).committed)
    shared = pinned if pinned in upstream.graph else None
    while shared is None:
        own.update()
        upstream.reload()
        shared = next((c.id for c in reversed(upstream.graph.commits) if c.id in own.graph), None)
        shallowest_first = sorted(
            (upstream, own), key=lambda side: -max((c.committed for c in side.cut), default=0)
        )
        if shared is None and not any(side.deepen() for side in shallowest_first):
            raise UsageError(
                f"The pinned commit {short(pinned)} shares no history with "
                f"{upstream.mirror.name}. Check fork.pin_file and [upstream]."
            )
    found = session.scratch.commit(shared)
    return Base(shared, "the pin", shared, found.tree, upstream.mirror, found.committed)
