"""The subtree layout: upstream lies under a prefix, as `git subtree` puts it there."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

from syncer.errors import UsageError
from syncer.fork import trailers
from syncer.fork.base import (
    ASSUMED_LAG,
    Base,
    Sources,
    branch_holding,
    configured_base,
    fetched_base,
)
from syncer.fork.layout.protocol import Layout, Sync, SyncCheck, stand_in_message
from syncer.git.command import FetchError
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId, short
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit
from syncer.phrases import listing

log = logging.getLogger(__name__)

_SYNC_GREP = ("--grep=git-subtree-split:", "--all-match")


class SubtreeLayout(Layout):
    """The base is named by git-subtree's trailers, or merged by a pull without --squash."""

    def find_base(self, session: Sources, tip: ObjectId) -> Base:
        fork = self.fork
        if not self._has_prefix(session, tip):
            raise UsageError(
                f"The fork has no directory {fork.prefix} at {short(tip)}. Correct fork.prefix in "
                f"{fork.config_path}."
            )
        if configured := configured_base(session, tip):
            return configured
        if not (sync := self._last_sync(tip)):
            raise UsageError(
                f"No commit has git-subtree's trailers for {fork.prefix}, so history cannot tell "
                f'the base. Add [base] with commit = "<the upstream SHA>" to {fork.config_path}.'
            )
        return self._pulled_base(session, sync, tip) or self._named_base(session, sync)

    def base_without_fetching(self, tip: ObjectId) -> tuple[ObjectId, str] | None:
        sync = self._last_sync(tip)
        base = sync and self.synced_to(sync)
        is_certain = sync and base and len(base) == 40 and base not in sync.parents
        if not (base and is_certain):
            return None
        return self.fork.repo.resolve(base) or base, "subtree trailers"

    def own_commits(self, session: Sources, base: Base, tip: ObjectId) -> list[Commit]:
        walk = ("--topo-order", "--remove-empty", tip, "--", self.fork.prefix)
        return self.fork.repo.cached_commits(session.scratch.cache, *walk)

    def synced_to(self, commit: Commit) -> ObjectId | None:
        return trailers.subtree_splits(commit.message).get(self.fork.prefix)

    def may_move_base(self, session: Sources, start: ObjectId, tip: ObjectId) -> bool:
        repo, commits = self.fork.repo, f"{start}..{tip}"
        return self._has_prefix(session, start) and (
            any(map(self.synced_to, repo.commits(*_SYNC_GREP, commits)))
            or bool(self._merged_without_prefix(session, commits))
        )

    def write_sync(self, session: Sources, sync: Sync) -> ObjectId:
        fork, writer, me = self.fork, session.writer, self.fork.repo.identity()
        tree = writer.replace_vendored_tree(sync.parent, sync.tree)
        marks = [f"git-subtree-dir: {fork.prefix}", f"git-subtree-split: {sync.new.commit}"]
        # The newest sync is found by its date, also by git subtree: a slow clock must not hide it.
        latest = session.scratch.commit(sync.parent).committed
        if fork.config.bump.shape == "single":
            return writer.commit(tree, [sync.parent], sync.message(marks), me, latest)
        # Unlike git subtree's, this lists no subjects: GitHub would take a #N for the fork's own.
        old, new = short(sync.old.commit), short(sync.new.commit)
        parents, subject = [], f"Squashed '{fork.prefix}/' content from commit {new}"
        if last := self._last_sync(sync.parent):
            # git subtree's own merges find their base through this parent.
            parents = [last.parents[1] if last.parents[1:] else last.id]
            subject = f"Squashed '{fork.prefix}/' changes from {old}..{new}"
        message = "\n".join([subject, "", *marks, ""])
        squash = writer.commit(sync.new.tree, parents, message, me, latest)
        return writer.commit(tree, [sync.parent, squash], sync.message(()), me, latest)

    def write_stand_in(
        self, session: Sources, outer: ObjectId, base: Base, patched: Callable[[], TreeBuilder]
    ) -> ObjectId:
        writer, me, message = session.writer, self.fork.repo.identity(), stand_in_message(base)
        bare = writer.replace_vendored_tree(outer, base.tree_builder(session.scratch))
        tree = patched()
        edits = session.scratch.diff(base.tree, tree.write(), tree.source).edits
        parent = writer.commit(bare, [], message, me)
        return writer.write_unsigned(parent, [NewCommit(me, message, edits)])[0]

    def check_sync(
        self, session: Sources, commit: Commit, syncs: Mapping[ObjectId, Commit]
    ) -> SyncCheck | None:
        if base := self.synced_to(commit):
            return SyncCheck(self._false_claim(session, commit, base))
        squash = syncs.get(commit.parents[-1]) if commit.parents[1:] else None
        # A merge of a branch that ends in a single-parent sync is a merge like any other.
        if squash and not self._has_prefix(session, squash.id):
            return SyncCheck(self._edits_outside(session, commit), squash.tree)
        return None

    def _last_sync(self, tip: ObjectId) -> Commit | None:
        """The newest commit with git-subtree's trailers for the prefix."""
        repo = self.fork.repo

        def syncs(*limits: str) -> list[Commit]:
            greps = ("--fixed-strings", f"--grep={self.fork.prefix}", *_SYNC_GREP)
            return list(filter(self.synced_to, repo.commits(*greps, *limits, tip)))

        # The first match ends the walk early, which matters in a history as long as LLVM's.
        if not (newest := repo.searching_deeper(lambda: syncs("--max-count=1") or syncs() or None)):
            return None
        # Dates order that walk, and they can tie.
        best, *rivals = syncs(f"--max-age={newest[0].committed}") or newest
        for rival in rivals:
            if repo.is_ancestor(best.id, rival.id):
                best = rival
        return best

    def _named_base(self, session: Sources, sync: Commit) -> Base:
        """The base that a sync's trailers name. If it cannot be had, the sync gives its content."""
        named = self.synced_to(sync) or sync.id
        try:
            commit = self._whole_id(session, named, sync.committed)
            return replace(fetched_base(session, commit, "subtree trailers"), arrival=sync.id)
        except FetchError as error:
            log.debug("%s", error)
        tree, time = self._upstream_tree(session, sync), sync.committed - ASSUMED_LAG
        return Base(
            named, "subtree trailers", sync.id, tree, self.fork.repo, time, is_fetched=False
        )

    def _pulled_base(self, session: Sources, sync: Commit, tip: ObjectId) -> Base | None:
        """The newest commit that a pull without --squash, which has no trailers, merged since."""
        if not sync.parents[1:] and not self.fork.repo.resolve(self.synced_to(sync) or sync.id):
            return None
        since = (f"--max-age={sync.committed}", f"{sync.id}..{tip}")
        if not (merged := self._merged_without_prefix(session, *since)):
            return None
        history, oldest = session.base_history, min(commit.committed for commit in merged)
        history.update(since=oldest - 1)
        history.try_to_reach(oldest - 1)
        newest = max(merged, key=lambda commit: commit.committed)
        history = branch_holding(session, newest) or history
        pulled = history.graph.ordered(commit.id for commit in merged if commit.id in history.graph)
        return fetched_base(session, pulled[-1], "merge base") if pulled else None

    def _merged_without_prefix(self, session: Sources, *revisions: str) -> list[Commit]:
        """The merged commits that have upstream's shape, and not the fork's."""
        merges = self.fork.repo.commits("--merges", *revisions)
        sides = (merge.parents[1] for merge in merges if self._has_prefix(session, merge.id))
        bare = [side for side in sides if not self._has_prefix(session, side)]
        commits = session.scratch.commits(bare).values()
        return [commit for commit in commits if not trailers.subtree_splits(commit.message)]

    def _whole_id(self, session: Sources, sha: ObjectId, time: int) -> ObjectId:
        """Complete a SHA that a person shortened, from the history before `time`."""
        history = session.base_history
        if len(sha) < 40:
            history.update(since=time - ASSUMED_LAG)
        while len(sha) < 40 and len(found := history.graph.starting_with(sha)) != 1:
            if found or not history.look_before(time):
                if not found and (tagged := session.releases.names.tagged(sha)):
                    return tagged
                raise FetchError(f"{sha} does not name one commit of {history.mirror.name}.")
        return sha if len(sha) == 40 else found[0]

    def _false_claim(self, session: Sources, sync: Commit, named: ObjectId) -> str | None:
        try:
            base = self._whole_id(session, named, sync.committed)
            session.base_mirror.fetch_commits([base])
        except FetchError:
            if not session.base_mirror.can_fetch:
                raise
            return f"it says that it syncs to {short(named)}, which cannot be fetched"
        if self._upstream_tree(session, sync) != session.scratch.tree_of(base):
            return f"it says that it syncs to {short(base)}, but holds other content"
        is_single = sync.parents and self._has_prefix(session, sync.id)
        return self._edits_outside(session, sync) if is_single else None

    def _edits_outside(self, session: Sources, sync: Commit) -> str | None:
        scratch, prefix = session.scratch, self.fork.prefix
        changed = scratch.diff(scratch.tree_of(sync.parents[0]), sync.tree, self.fork.repo).paths
        outside = sorted(path for path in changed if not path.startswith(f"{prefix}/"))
        return f"it syncs {prefix}, and also edits {listing(outside, 3)}" if outside else None

    def _upstream_tree(self, session: Sources, sync: Commit) -> ObjectId:
        """A squash commit's own tree, or the one under the prefix in a sync of another shape."""
        vendored = session.scratch.tree_of(sync.id, self.fork.prefix)
        return sync.tree if vendored == EMPTY_TREE else vendored

    def _has_prefix(self, session: Sources, commit: ObjectId) -> bool:
        return session.scratch.tree_of(commit, self.fork.prefix) != EMPTY_TREE
