"""Finding the base: the upstream commit that the fork's copy was last synced to."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from syncer.errors import UsageError
from syncer.fork.session import Session
from syncer.fork.trailers import PREVIOUS_BASE, subtree_splits
from syncer.git.mirror import FetchError, Mirror
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId, Source, short
from syncer.git.repository import Repository
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from syncer.upstream.history import DAY, History

log = logging.getLogger(__name__)

_FIRST_DEEPENING = 16
_SYNC_GREP = ("--grep=git-subtree-split:", "--all-match")
# How long before its sync a base is taken to lie, when the base commit itself cannot be had.
_ASSUMED_LAG = 30 * DAY

T = TypeVar("T")
FoundBy = Literal["subtree trailers", "merge base", "config", "the pin", "a bump"]


@dataclass(frozen=True)
class Base:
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


def find_base(session: Session, tip: ObjectId) -> Base:
    """Find the base of one of the fork's commits, and fetch upstream's history since then."""
    fork = session.fork
    if fork.prefix and session.scratch.tree_of(tip, fork.prefix) == EMPTY_TREE:
        raise UsageError(
            f"The fork has no directory {fork.prefix} at {short(tip)}. Correct fork.prefix in "
            f"{fork.config_path}."
        )
    if fork.is_pinned:
        base = pinned_base(session, *session.pinned_by(tip))
    elif configured := _configured_base(session, tip):
        base = configured
    elif fork.prefix:
        base = _subtree_base(session, tip)
    else:
        base = _merge_base(session, tip)
    session.upstream.update(since=base.time)
    if session.upstream.mirror.can_fetch:
        session.upstream.reach(base.time)
        # Dates can be out of order. The search is bounded, as a base may lie on another branch.
        if base.is_fetched and session.base_mirror is session.upstream.mirror:
            while base.commit not in session.upstream.graph and session.upstream.look_before(
                base.time
            ):
                pass
    return base


def last_sync(repo: Repository, tip: ObjectId, prefix: str) -> Commit | None:
    """The newest commit with git-subtree's trailers for `prefix`."""

    def syncs(*limits: str) -> list[Commit]:
        found = repo.commits("--fixed-strings", f"--grep={prefix}", *_SYNC_GREP, *limits, tip)
        return [commit for commit in found if prefix in subtree_splits(commit.message)]

    # The first match ends the walk early, which matters in a history as long as LLVM's.
    newest = syncs("--max-count=1") or syncs()
    if not newest:
        return None
    # Dates order that walk, and they can tie.
    rivals = syncs(f"--max-age={newest[0].committed}") or newest
    best = rivals[0]
    for rival in rivals[1:]:
        if repo.is_ancestor(best.id, rival.id):
            best = rival
    return best


def searching_deeper(repo: Repository, search: Callable[[], T | None]) -> T | None:
    """Repeat a search of the fork's history, deepening a shallow clone until it succeeds."""
    step = _FIRST_DEEPENING
    while (found := search()) is None and repo.deepen(step):
        step *= 2
    return found


def new_base(session: Session, commit: ObjectId) -> Base:
    """A commit that the fork may move to."""
    mirror = (
        session.upstream.mirror if commit in session.upstream.graph else session.mirror_with(commit)
    )
    found = session.scratch.commit(commit)
    return Base(commit, "a bump", commit, found.tree, mirror, found.committed)


def _configured_base(session: Session, tip: ObjectId) -> Base | None:
    """None also once a bump has moved on from it, since history then tells the base."""
    if not session.fork.config.base.commit:
        return None
    commit = ObjectId(session.fork.config.base.commit)
    try:
        base = _fetched_base(session, commit, "config", commit)
    except FetchError as error:
        raise FetchError(f"Cannot get base.commit {short(commit)}. Check it. {error}") from None
    search = ("--max-count=1", f"--max-age={base.time}", f"--grep=^{PREVIOUS_BASE}: {commit}")
    return None if session.fork.repo.commit_ids(*search, tip) else base


def pinned_base(session: Session, pinned: ObjectId, mirror: Mirror) -> Base:
    """The pinned commit, or where it left upstream if it is in a fork that carries picks."""
    upstream, own = session.upstream, History(mirror, pinned)
    time = session.scratch.commit(pinned).committed
    upstream.update(since=time)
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


def _subtree_base(session: Session, tip: ObjectId) -> Base:
    repo, prefix = session.fork.repo, session.fork.prefix
    sync = searching_deeper(repo, lambda: last_sync(repo, tip, prefix))
    if sync is None:
        raise UsageError(
            f"No commit has git-subtree's trailers for {prefix}, so history cannot tell the base. "
            f'Add [base] with commit = "<the upstream SHA>" to {session.fork.config_path}.'
        )
    commit = subtree_splits(sync.message)[prefix]
    try:
        return _fetched_base(session, commit, "subtree trailers", sync.id)
    except FetchError as error:
        log.debug("%s", error)
    # A squash commit's tree is upstream's own. The other shape has it under the prefix.
    copy = session.scratch.tree_of(sync.id, prefix)
    tree = sync.tree if copy == EMPTY_TREE else copy
    return Base(
        commit, "subtree trailers", sync.id, tree, repo, sync.committed - _ASSUMED_LAG, False
    )


def _fetched_base(
    session: Session,
    commit: ObjectId,
    found_by: FoundBy,
    arrival: ObjectId,
) -> Base:
    mirror = session.base_mirror
    mirror.fetch_commits([commit])
    found = session.scratch.commit(commit)
    return Base(commit, found_by, arrival, found.tree, mirror, found.committed)


def _merge_base(session: Session, tip: ObjectId) -> Base:
    repo, config = session.fork.repo, session.fork.config
    branch = config.base.branch or config.upstream.branch
    history = session.base_history
    history.update()
    step = _FIRST_DEEPENING
    while True:
        oldest = min((commit.committed for commit in history.cut), default=None)
        # Without a limit, each round would walk the whole of a fork that is as old as LLVM.
        limit = [f"--max-age={max(0, oldest - _ASSUMED_LAG)}"] if oldest else []
        ours = set(repo.commit_ids(*limit, tip))
        shared = next((c for c in reversed(history.graph.commits) if c.id in ours), None)
        if shared:
            tree = session.scratch.tree_of(shared.id)
            return Base(shared.id, "merge base", shared.id, tree, repo, shared.committed)
        fork_is_cut_first = not ours.isdisjoint(repo.boundary())
        if not ((fork_is_cut_first and repo.deepen(step)) or history.deepen()):
            raise UsageError(
                f"The fork shares no history with {branch} of {history.mirror.name}. If upstream "
                'is vendored, set layout = "subtree" and its prefix. Otherwise set [base] commit.'
            )
        step *= 2
