"""Finds a patch that takes back a whole move of the base, whatever its message says."""

from functools import cache

from syncer.bump.moves import moves_between
from syncer.fork.state import ForkState
from syncer.git.lines import NEARLY_ALL, reverts
from syncer.git.objects import Commit, Patch
from syncer.git.tree_builder import part_of
from syncer.upstream import messages, wording

# How many of the fork's latest merges and syncs are looked at.
_RECENT = 50


class RecentSyncs:
    """The latest commits that may have moved the base of one commit of the fork."""

    def __init__(self, state: ForkState) -> None:
        self._state, self._session = state, state.session
        is_vendored = state.session.fork.layout.is_vendored
        self._syncs = state.history.merges_and_syncs[:_RECENT] if is_vendored else []
        self._tree = cache(state.session.vendored_tree)
        self._brought = cache(self._find_brought)

    def is_reverted_by(self, commit: Commit) -> bool:
        """Whether a commit undoes nearly all that one of them brought from upstream."""
        history, scratch = self._state.history, self._session.scratch
        patch, is_revert = history.patch(commit).patch, wording.says_revert(commit.message)
        for sync in self._syncs:
            if history.position[sync.id] < history.position[commit.id]:
                continue
            before, after = self._tree(sync.parents[0]), self._tree(sync.id)
            restored = [p for p, _, new in patch.changes if new == before.file(p) != after.file(p)]
            if not (restored or is_revert) or not (brought := self._brought(sync)):
                continue
            nearly_all = NEARLY_ALL * len(brought.paths)
            if len(brought.paths & patch.paths) >= nearly_all and (
                len(brought.paths.intersection(restored)) >= nearly_all
                or reverts(scratch, patch, brought, is_revert)
            ):
                return not self._reverts_upstreams(commit)
        return False

    def _find_brought(self, sync: Commit) -> Patch | None:
        """Upstream's changes in a sync, in the files that it edits. None if it moves no base."""
        session, scratch = self._session, self._session.scratch
        if not (moves := moves_between(session, sync.parents[0], sync.id)):
            return None
        [edits] = self._state.history.diffs([sync])
        if scratch.missing(ends := [moves[0].old, moves[-1].new]):
            return edits if edits.changes else None
        old, new = map(scratch.tree_of, ends)
        theirs, before = scratch.diff(old, new, session.base_mirror), self._tree(sync.parents[0])
        # A patch that renames or deletes a file does so again after each sync, and reverts none.
        lacked = {path for path, was, _ in theirs.changes if was and not before.file(path)}
        brought = part_of(scratch, theirs, edits.paths - lacked)
        return brought if brought.changes else None

    def _reverts_upstreams(self, commit: Commit) -> bool:
        """Whether it says that it reverts an upstream commit, which a sync may bring alone."""
        pointers = messages.read(commit.message, self._session.fork.config.upstream.repo).pointers
        citations = self._state.chains.citations
        by_sha = any(verb == "reverts" and citations.with_sha(target) for verb, target in pointers)
        return by_sha or bool(citations.titled(wording.title_of(commit.subject)))
