"""The commits that a branch adds to the fork, and which side of the prefix each one edits."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from syncer.bump.crossing import Crossing, crossing_of
from syncer.errors import UsageError
from syncer.fork import trailers
from syncer.fork.base import searching_deeper
from syncer.fork.fork import Fork
from syncer.fork.workspace import Workspace
from syncer.git.objects import EMPTY_TREE, Commit, FileChange, ObjectId, Patch, short

MAX_COMMITS = 10_000


@dataclass(frozen=True)
class Member:
    """One commit of a branch."""

    commit: Commit
    patch: Patch
    """Of the whole tree. Empty for a merge or a sync."""
    prefix: str
    is_pinned: bool = False
    """A pinned fork's cherry-picks are from its own branches."""

    @property
    def sources(self) -> list[ObjectId]:
        return [] if self.sync or self.is_pinned else trailers.picked_from(self.commit.message)

    @property
    def sync(self) -> ObjectId | None:
        """The upstream commit that it says it brings the copy to."""
        if self.prefix:
            return trailers.subtree_splits(self.commit.message).get(self.prefix)
        base = trailers.bumped_to(self.commit.message)
        return base if self.is_pinned or (base,) == self.commit.parents[1:] else None

    @property
    def vendored(self) -> list[FileChange]:
        """In the plain layout, the whole fork is the copy, and so a pick is what counts."""
        if not self.prefix:
            return list(self.patch.changes) if self.sources else []
        return [c for c in self.patch.changes if c.path.startswith(f"{self.prefix}/")]

    def is_tagged(self, tag: str) -> bool:
        return trailers.has_tag(self.commit.subject, tag)

    @property
    def own(self) -> list[FileChange]:
        vendored = set(self.vendored)
        return [change for change in self.patch.changes if change not in vendored]


@dataclass(frozen=True)
class Span:
    start: ObjectId
    """Where it leaves the fork's branch."""
    tip: ObjectId
    members: tuple[Member, ...]
    """Oldest first."""
    space: Workspace = field(compare=False)

    @cached_property
    def crossing(self) -> Crossing | None:
        """Its bump, if it has one."""
        may_bump = self.members and (self.has_sync or self.space.fork.is_pinned)
        return crossing_of(self.space, self.start, self.tip) if may_bump else None

    @property
    def has_sync(self) -> bool:
        return any(member.sync for member in self.members)

    @property
    def picks(self) -> list[Member]:
        return [member for member in self.members if member.sources]

    @property
    def sources(self) -> list[ObjectId]:
        return [source for member in self.members for source in member.sources]


def span_between(space: Workspace, old: ObjectId, tip: ObjectId) -> Span:
    repo, store, prefix = space.fork.repo, space.store, space.fork.prefix

    def whole() -> tuple[ObjectId, list[Commit]] | None:
        start = repo.merge_base(old, tip)
        limit = f"--max-count={MAX_COMMITS + 1}"
        ends = [tip, f"^{old}", *_merged_bases(space.fork, old, tip)] if start else []
        commits = repo.commits("--topo-order", limit, *ends) if start else []
        if len(commits) > MAX_COMMITS:
            raise UsageError(f"That is more than the limit of {MAX_COMMITS:,} commits.")
        is_cut = not set(repo.boundary()).isdisjoint(commit.id for commit in commits)
        return (start, commits[::-1]) if start and not is_cut else None

    if not (found := searching_deeper(repo, whole)):
        raise UsageError(f"{short(tip)} shares no history with {short(old)}. Check their names.")
    start, commits = found
    pairs = [_trees(space, commit) for commit in commits]
    patches = store.diffs(pairs, repo) if pairs else []
    members = (
        Member(commit, patch, prefix, space.fork.is_pinned)
        for commit, patch in zip(commits, patches, strict=True)
    )
    return Span(start, tip, tuple(members), space)


def _merged_bases(fork: Fork, old: ObjectId, tip: ObjectId) -> list[str]:
    """Upstream's commits that a bump of a plain fork merges are not the branch's own."""
    if fork.config.fork.layout != "plain":
        return []
    merges = fork.repo.commits("--merges", f"--grep=^{trailers.BASE}: ", tip, f"^{old}")
    return [f"^{m.parents[1]}" for m in merges if (trailers.bumped_to(m.message),) == m.parents[1:]]


def span_of(space: Workspace, text: str | None) -> Span:
    """`A..B`, or what a revision adds to the fork's branch."""
    fork = space.fork
    old, *new = re.split(r"\.\.\.?", text or "HEAD", maxsplit=1)
    if new:
        return span_between(space, fork.commit(old or "HEAD"), fork.commit(new[0] or "HEAD"))
    tip = fork.commit(old)
    return span_between(space, fork.target_tip(tip), tip)


def current_branch(fork: Fork, named: str | None) -> str:
    head = (fork.repo.symbolic_ref("HEAD") or "").removeprefix("refs/heads/")
    branch = named or head
    if not branch or branch == fork.config.fork.branch:
        raise UsageError(f"Name a branch of changes to {fork.config.fork.branch}.")
    repo = fork.repo
    if not (repo.branch_tip(branch) or repo.resolve(f"refs/remotes/{repo.home_remote}/{branch}")):
        raise UsageError(f"There is no branch '{branch}'. Check its name.")
    return branch


def _trees(space: Workspace, commit: Commit) -> tuple[ObjectId, ObjectId]:
    if len(commit.parents) > 1 or space.fork.prefix in trailers.subtree_splits(commit.message):
        return commit.tree, commit.tree
    return space.store.tree_of(commit.parents[0]) if commit.parents else EMPTY_TREE, commit.tree
