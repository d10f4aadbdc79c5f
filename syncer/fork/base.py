"""The base: the upstream commit that the fork was last synced to. Its layout finds it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from syncer.errors import UsageError
from syncer.fork.trailers import PREVIOUS_BASE, bumped_from, bumped_to
from syncer.git.mirror import FetchError, Mirror
from syncer.git.objects import Commit, ObjectId, Source, Summary, short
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
    return Base(found.id, "a bump", found.id, found.tree, mirror, found.committed)


def fetched_base(
    session: Session, commit: ObjectId, found_by: FoundBy, arrival: ObjectId | None = None
) -> Base:
    """Fetch a base from its repository."""
    session.base_mirror.fetch_commits([commit])
    found = session.scratch.commit(commit)
    mirror = session.base_mirror
    return Base(found.id, found_by, arrival or found.id, found.tree, mirror, found.committed)


def configured_base(session: Session, tip: ObjectId) -> Base | None:
    """The base that the config names, unless a bump has moved on from it."""
    if not session.fork.config.base.commit:
        return None
    commit = ObjectId(session.fork.config.base.commit)
    try:
        base = fetched_base(session, commit, "config")
    except FetchError as error:
        raise FetchError(f"Cannot get base.commit {short(commit)}. Check it. {error}") from None
    search = ("--max-count=1", f"--max-age={base.time}", f"--grep=^{PREVIOUS_BASE}: {base.commit}")
    return None if session.fork.repo.commit_ids(*search, tip) else base


def fork_point(session: Session, pinned: ObjectId, mirror: Mirror) -> Base:
    """The commit itself if it is on upstream's branch or a release branch, or where it left."""
    upstream, commit = session.upstream, session.scratch.commit(pinned)
    upstream.update(since=commit.committed)
    shared: ObjectId | None = commit.id
    if commit.id not in upstream.graph:
        own = History(mirror, commit.id)
        own.update()
        if not (shared := upstream.last_shared(own)):
            raise UsageError(
                f"The pinned commit {short(pinned)} shares no history with "
                f"{upstream.mirror.name}. Check fork.pin_file and [upstream]."
            )
        # Without a repository of its own, a pin that is off the branch is likely on a release.
        may_ask = session.seeks_releases or session.base_mirror is upstream.mirror
        shared = along_releases(session, shared, own.graph.between(shared, commit.id), may_ask)
    found = session.scratch.commit(shared or commit.id)
    return Base(found.id, "the pin", found.id, found.tree, upstream.mirror, found.committed)


def along_releases(
    session: Session, shared: ObjectId, later: Sequence[Summary], may_ask: bool
) -> ObjectId:
    """Follow a fork's `later` commits on from `shared`, for as long as they are a release's."""
    ours = {commit.id for commit in later}
    while True:
        children = (commit for commit in later if shared in commit.parents)
        branches = [one for child in children for one in session.releases.holding(child, may_ask)]
        common = ([c.id for c in branch.graph.commits if c.id in ours] for branch in branches)
        if not (longest := max(common, key=len, default=None)):
            return shared
        shared = longest[-1]
        ours.difference_update(longest)


def branch_holding(session: Session, commit: Commit) -> History | None:
    """The branch that a base lies on: the configured one, or else the trunk or a release branch."""
    for history in dict.fromkeys([session.base_history, session.trunk]):
        if history.holds(commit):
            return history
    # Of several, the one named as the target is, or else the one that the others are named after.
    return min(
        session.releases.holding(commit),
        key=lambda one: (one.branch != session.fork.target, len(one.branch), one.branch),
        default=None,
    )


def without_earlier_bases(list_commits: Callable[..., list[Commit]]) -> list[Commit]:
    """List a fork's commits, less those of the release branches that its bumps have left.

    `list_commits` takes the further revisions to exclude.
    """
    commits = list_commits()
    bumps = (commit for commit in commits if commit.parents[1:] == (bumped_to(commit.message),))
    left = {bumped_from(bump.message) for bump in bumps} & {commit.id for commit in commits}
    return list_commits(*(f"^{base}" for base in left)) if left else commits
