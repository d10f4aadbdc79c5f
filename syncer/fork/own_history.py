"""The fork's own commits that edit upstream's source, read as they are needed."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from syncer.fork.base import Base
from syncer.fork.session import Session
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId, Patch

_BATCH = 200


@dataclass(frozen=True, eq=False)
class ForkPatch:
    """A commit of the fork, and what it does to the vendored tree."""

    commit: Commit
    patch: Patch
    follows_base: bool
    """Whether it came after the last sync, which therefore cannot have dropped it."""


class OwnHistory:
    """The history of one commit of the fork. Every list here has the newest first."""

    def __init__(self, session: Session, base: Base, tip: ObjectId) -> None:
        self._session, self._base, self._tip = session, base, tip
        self._source = session.vendored_tree(tip).source
        self._patches: dict[ObjectId, ForkPatch] = {}
        # Nearly every answer needs this slow walk, which can run beside the caller's first merges.
        own_commits = session.fork.layout.own_commits
        self._listing = ThreadPoolExecutor(1).submit(own_commits, session, base, tip)

    @cached_property
    def commits(self) -> list[Commit]:
        """Those that can be patches. A sync is none, whatever its message lists."""
        return [commit for commit in self._listing.result() if not self._is_merge_or_sync(commit)]

    @cached_property
    def merges_and_syncs(self) -> list[Commit]:
        return [c for c in self._listing.result() if c.parents and self._is_merge_or_sync(c)]

    @cached_property
    def position(self) -> dict[ObjectId, int]:
        """Each commit's place, which is higher for an older one."""
        return {commit.id: index for index, commit in enumerate(self._listing.result())}

    @cached_property
    def since_base(self) -> list[ForkPatch]:
        """The patches that came after the last sync."""
        commits = [c for c in self.commits if self.position[c.id] < self._base_position]
        self._load(commits, f"own-diffs-{self._base.commit}")
        return [self._patches[commit.id] for commit in commits]

    def commit(self, commit: ObjectId) -> Commit:
        return self._listing.result()[self.position[commit]]

    def patch(self, commit: Commit) -> ForkPatch:
        """One of `commits`, with its diff."""
        if commit.id not in self._patches and not (self.since_base and commit.id in self._patches):
            index = self.commits.index(commit)
            self._load([c for c in self.commits[index:][:_BATCH] if c.id not in self._patches])
        return self._patches[commit.id]

    def diffs(self, commits: Sequence[Commit], purpose: str | None = None) -> list[Patch]:
        """What each commit does to the vendored tree of its first parent."""
        pairs = []
        for commit in commits:
            before, after = self._tree_of(commit.parents[0]), self._tree_of(commit.id)
            # The first import is no patch, even if it has no trailers.
            pairs.append((after if before == EMPTY_TREE else before, after))
        memo = self._session.upstream.mirror.path / purpose if purpose else None
        return self._session.scratch.diffs(pairs, self._source, memo) if pairs else []

    def _load(self, commits: Sequence[Commit], purpose: str | None = None) -> None:
        for commit, patch in zip(commits, self.diffs(commits, purpose), strict=True):
            follows_base = self.position[commit.id] < self._base_position
            self._patches[commit.id] = ForkPatch(commit, patch, follows_base)

    def _tree_of(self, commit: ObjectId) -> ObjectId:
        prefix = self._session.fork.prefix
        if not prefix and commit in self.position:
            return self.commit(commit).tree
        return self._session.scratch.tree_of(commit, prefix)

    def _is_merge_or_sync(self, commit: Commit) -> bool:
        return len(commit.parents) != 1 or bool(self._session.fork.layout.synced_to(commit))

    @cached_property
    def _base_position(self) -> int:
        arrival, history = self._base.arrival, self._listing.result()
        if found := next((c for c in history if arrival in (c.id, *c.parents[1:])), None):
            return self.position[found.id]
        if self._base.found_by != "subtree trailers":
            return len(history)
        # A sync that left the vendored tree as it was is not in that tree's history.
        later = self._session.fork.repo.commit_ids("--ancestry-path", f"{arrival}..{self._tip}")
        return 1 + max((self.position.get(commit, -1) for commit in later), default=-1)
