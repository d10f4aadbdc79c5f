"""The plain layout: the fork is a clone of upstream, and merges it."""

import logging
from collections.abc import Callable, Mapping
from functools import partial

from syncer.errors import UsageError
from syncer.fork import trailers
from syncer.fork.base import (
    ASSUMED_LAG,
    Base,
    ConfiguredRepository,
    Sources,
    along_releases,
    branch_holding,
    configured_base,
    without_earlier_bases,
)
from syncer.fork.layout.protocol import Layout, Sync, SyncCheck, stand_in_message
from syncer.git.command import FetchError
from syncer.git.objects import Commit, ObjectId, short
from syncer.git.repository import FIRST_DEEPENING
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit
from syncer.upstream.history import History

log = logging.getLogger(__name__)


class PlainLayout(Layout):
    """The base is the newest commit of the base's branch, or a release's, that the fork has."""

    merges_patches = True

    def __init__(self, fork: ConfiguredRepository) -> None:
        super().__init__(fork)
        self._fetched: set[ObjectId] = set()

    def find_base(self, session: Sources, tip: ObjectId) -> Base:
        return configured_base(session, tip) or self._merge_base(session, tip)

    def base_without_fetching(self, tip: ObjectId) -> tuple[ObjectId, str] | None:
        repo = self.fork.repo
        tracking = repo.resolve(f"refs/remotes/upstream/{self.fork.config.upstream.branch}")
        shared = tracking and repo.merge_base(tip, tracking)
        return (shared, "merge base") if shared else None

    def own_commits(self, session: Sources, base: Base, tip: ObjectId) -> list[Commit]:
        repo = self.fork.repo
        is_shared = base.found_by == "merge base" or repo.resolve(base.commit)
        ends = [tip, f"^{base.commit}"] if is_shared else [tip]
        return without_earlier_bases(partial(self._walk, session, *ends))

    def synced_to(self, commit: Commit) -> ObjectId | None:
        base = trailers.bumped_to(commit.message)
        return base if (base,) == commit.parents[1:] else None

    def may_move_base(self, session: Sources, start: ObjectId, tip: ObjectId) -> bool:
        return bool(self.fork.repo.commit_ids("--merges", "--max-count=1", f"{start}..{tip}"))

    def merged_bases(self, old: ObjectId, tip: ObjectId) -> list[ObjectId]:
        merges = self.fork.repo.commits("--merges", f"--grep=^{trailers.BASE}: ", tip, f"^{old}")
        return list(filter(None, map(self.synced_to, merges)))

    def fetch_for_sync(self, commit: ObjectId) -> None:
        # A merge needs upstream's commits whole, which the blobless cache cannot give.
        if commit not in self._fetched:
            log.info("Fetching the history of %s into the fork", short(commit))
            self.fork.repo.fetch_history(self.fork.base_url, commit)
            self._fetched.add(commit)

    def write_sync(self, session: Sources, sync: Sync) -> ObjectId:
        content = self._commit_on(session, sync.new, sync.tree, "\n")
        parents = [sync.parent, sync.new.commit]
        return session.writer.commit(content, parents, sync.message(()), self.fork.repo.identity())

    def write_stand_in(
        self, session: Sources, outer: ObjectId, base: Base, patched: Callable[[], TreeBuilder]
    ) -> ObjectId:
        return self._commit_on(session, base, patched(), stand_in_message(base))

    def check_sync(
        self, session: Sources, commit: Commit, syncs: Mapping[ObjectId, Commit]
    ) -> SyncCheck | None:
        if not (base := self.synced_to(commit)):
            return None
        # Upstream's commits are under no rule, so they must be shown to be upstream's.
        if self.find_base(session, commit.id).commit != base:
            return SyncCheck(f"it merges {short(base)}, which is not on the base's branch")
        return SyncCheck(merged_tree=session.scratch.tree_of(base))

    def _commit_on(self, session: Sources, base: Base, tree: TreeBuilder, message: str) -> ObjectId:
        self.fetch_for_sync(base.commit)
        edits = session.scratch.diff(base.tree, tree.write(), tree.source).edits
        commit = NewCommit(self.fork.repo.identity(), message, edits)
        return session.writer.write_unsigned(base.commit, [commit])[0]

    def _merge_base(self, session: Sources, tip: ObjectId) -> Base:
        repo, scratch = self.fork.repo, session.scratch
        shared = self._last_shared(session.base_history, tip)
        later = self._walk(session, tip, f"^{shared}")
        ours = {commit.id for commit in later}
        # A bump to another branch says so, but only upstream can show that the commit is its own.
        claimed = list(filter(None, map(self.synced_to, later)))
        if claimed and claimed[0] in ours:
            if branch := branch_holding(session, scratch.commit(claimed[0])):
                shared = self._last_shared(branch, tip)
                later = self._walk(session, tip, f"^{shared}")
            elif not session.releases.mirror.can_fetch:
                raise FetchError(
                    f"The cache does not show which branch the base {short(claimed[0])} is on. "
                    "Run the command once without --offline."
                )
        shared = along_releases(session, shared, later, session.seeks_releases)
        return Base.at(scratch.commit(shared), "merge base", repo)

    def _walk(self, session: Sources, *ends: str) -> list[Commit]:
        return self.fork.repo.cached_commits(session.scratch.cache, "--topo-order", *ends)

    def _last_shared(self, history: History, tip: ObjectId) -> ObjectId:
        """The newest commit of a branch that the fork descends from."""
        repo = self.fork.repo
        history.update()
        step = FIRST_DEEPENING
        while True:
            oldest = min((commit.committed for commit in history.cut), default=None)
            # Without a limit, each round would walk the whole of a fork that is as old as LLVM.
            limit = [f"--max-age={max(0, oldest - ASSUMED_LAG)}"] if oldest else []
            ours = repo.cached_ids(history.mirror.cache, *limit, tip)
            shared = next((c for c in reversed(history.graph.commits) if c.id in ours), None)
            if shared:
                return shared.id
            fork_is_cut_first = not ours.isdisjoint(repo.boundary())
            if not ((fork_is_cut_first and repo.deepen(step)) or history.deepen()):
                raise UsageError(
                    f"The fork shares no history with {history.branch} of {history.mirror.name}. "
                    'If upstream is vendored, set layout = "subtree" and its prefix. Otherwise '
                    "set [base] commit."
                )
            step *= 2
