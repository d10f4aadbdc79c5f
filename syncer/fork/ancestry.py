"""Whether an upstream commit reached the fork through its base."""

import logging
from enum import Enum, auto
from functools import cached_property

from syncer.fork.base import Base
from syncer.fork.workspace import Workspace
from syncer.git.draft import Draft
from syncer.git.merge import Merger
from syncer.git.mirror import FetchError
from syncer.git.objects import Commit, ObjectId, Patch, short
from syncer.upstream.history import DAY, Graph, History
from syncer.upstream.pulls import is_revert_or_reland

log = logging.getLogger(__name__)


class InBase(Enum):
    NEVER = auto()
    HELD = auto()
    REVERTED = auto()
    SUPERSEDED = auto()
    """Upstream has since removed what the commit added, without calling that a revert."""


class BaseAncestry:
    """Ancestry alone proves nothing: a base such as amd-staging reverts some of what it merges."""

    def __init__(self, space: Workspace, base: Base, merger: Merger) -> None:
        self._space = space
        self._base = base
        self._merger = merger
        self._graph: Graph | None = None
        self._ancestors: set[ObjectId] = set()
        self._unreachable = False

    def judge(self, commit: Commit, patch: Patch, pr: int | None) -> InBase:
        if not self._descends_from(commit):
            return InBase.NEVER
        base = self._base.draft(self._space.store)
        if self._merger.is_in(patch, base):
            return InBase.HELD
        if self._was_reverted(commit, patch, pr):
            return InBase.REVERTED
        if not self._merger.is_missing_from(patch, base):
            return InBase.HELD
        # It is gone without a word. Upstream's state at the last merge shows who removed it.
        upstream = self._space.upstream
        merged = next(c for c in reversed(upstream.graph.commits) if c.id in self._ancestors)
        then = Draft(self._space.store, self._space.store.tree_of(merged.id), upstream.mirror)
        return InBase.SUPERSEDED if self._merger.is_missing_from(patch, then) else InBase.REVERTED

    @cached_property
    def _history(self) -> History:
        if self._base.commit in self._space.upstream.graph:
            return self._space.upstream
        return History(self._space.base_mirror, self._base.commit)

    def _descends_from(self, commit: Commit) -> bool:
        upstream = self._space.upstream
        if self._unreachable or commit.id not in upstream.graph:
            return False
        if self._history is not upstream:
            if self._base.is_fetched and commit.committed > self._base.time + DAY:
                return False
            try:
                self._history.update(since=min(commit.committed, self._base.time) - 1)
                self._history.reach(commit.committed - 1)
            except FetchError as error:
                self._unreachable = True
                log.debug("%s", error)
                log.warning(
                    "The history of the base %s is not to be had from %s, so only content shows "
                    "what the base holds. `syncer doctor` says more.",
                    short(self._base.commit),
                    self._history.mirror.name,
                )
                return False
        elif commit.committed < self._base.time:
            upstream.reach(commit.committed)
        if self._graph is not self._history.graph:
            self._graph = self._history.graph
            self._ancestors = self._graph.ancestors(self._base.commit)
        return commit.id in self._ancestors

    def _was_reverted(self, commit: Commit, patch: Patch, pr: int | None) -> bool:
        """Messages nominate reverts and relands. The newest whose content is clear decides."""
        mirror = self._history.mirror
        title = commit.subject.removesuffix(f"(#{pr})").strip()
        phrases = filter(None, [commit.id[:7], title, pr and f"#{pr}"])
        for later in mirror.mentioning(self._base.commit, commit.id, map(str, phrases)):
            tree = Draft(self._space.store, later.tree, mirror)
            says_revert = "revert" in later.message.lower()
            if says_revert and self._merger.is_missing_from(patch, tree):
                return True
            may_reland = is_revert_or_reland(later.subject) or later.subject.startswith(title)
            if (says_revert or may_reland) and self._merger.is_in(patch, tree):
                return False
        return False
