"""The commits that a branch adds to the fork, and which side of the prefix each one edits."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from syncer.bump.audit import BumpAudit, audit_bump
from syncer.errors import UsageError
from syncer.fork import trailers
from syncer.fork.fork import Fork
from syncer.fork.session import Session
from syncer.git.objects import EMPTY_TREE, Commit, FileChange, ObjectId, Patch, short
from syncer.git.tree_builder import TreeBuilder

MAX_COMMITS = 10_000
_SHORT_LINE = 100


@dataclass(frozen=True)
class BranchCommit:
    """One commit of a branch."""

    commit: Commit
    patch: Patch
    """The commit's changes to the whole tree. Empty for a merge or a sync."""
    session: Session = field(compare=False)
    is_pinned: bool = False
    """Whether it is a commit of the LLVM fork that a pin points into."""

    @property
    def fork(self) -> Fork:
        return self.session.fork

    @property
    def sources(self) -> list[ObjectId]:
        """The upstream commits that its trailers name. A pinned fork's are of its own branches."""
        is_pickable = self.is_pinned or (self.fork.layout.commits_are_patches and not self.sync)
        message = self.commit.message if is_pickable else ""
        return trailers.own_picked_from(message, self.session.upstream_message)

    @property
    def sync(self) -> ObjectId | None:
        """The new base that the commit names, if it is a sync."""
        return None if self.is_pinned else self.fork.layout.synced_to(self.commit)

    @property
    def prefix(self) -> str:
        return self.fork.prefix

    @property
    def vendored(self) -> list[FileChange]:
        """The commit's changes to upstream's source. Without a prefix, only a pick has any."""
        if not self.prefix:
            return list(self.patch.changes) if self.sources or self.is_pinned else []
        return [c for c in self.patch.changes if c.path.startswith(f"{self.prefix}/")]

    @property
    def source_trees(self) -> tuple[TreeBuilder, TreeBuilder]:
        """The fork's copy of upstream's source, before and after the commit."""
        session, commit = self.session, self.commit
        source_tree = self.fork.layout.source_tree
        return source_tree(session, commit.parents[0]), source_tree(session, commit.id)

    @property
    def only_selects_source(self) -> bool:
        """Whether it edits nothing but the pin, or the files that are applied to the pin."""
        paths = () if self.is_pinned else self.patch.paths
        return bool(paths) and all(map(self.fork.layout.stands_for_source, paths))

    @property
    def own(self) -> list[FileChange]:
        """The commit's changes to the fork's own files."""
        vendored = set(self.vendored)
        return [change for change in self.patch.changes if change not in vendored]


@dataclass(frozen=True)
class CommitRange:
    """The commits that a branch adds to the fork."""

    start: ObjectId
    """The commit at which the branch leaves its target."""
    tip: ObjectId
    commits: tuple[BranchCommit, ...]
    """Oldest first."""
    session: Session = field(compare=False)

    @cached_property
    def audit(self) -> BumpAudit | None:
        """What the branch does to the base and to the patches, if it is a bump."""
        may_bump = self.commits and (
            self.has_sync or not self.session.fork.layout.history_tells_base
        )
        return audit_bump(self.session, self.start, self.tip) if may_bump else None

    @cached_property
    def patches(self) -> list[BranchCommit]:
        """The branch's commits, with each move of a pin replaced by the patches that it adds."""
        session, found = self.session.for_bump, []
        for one in self.commits:
            pinned = session.fork.layout.pinned_patches(session, one.commit)
            if not pinned or not one.only_selects_source:
                found.append(one)
            found += (_pinned(session, commit) for commit in pinned)
        return found

    @property
    def may_be_squashed(self) -> bool:
        """Whether the branch is one commit, of which a squash loses nothing."""
        return [len(one.commit.parents) for one in self.commits] == [1]

    @property
    def has_own_pin(self) -> bool:
        """Whether the branch pins commits that syncer made in this clone."""
        session, layout = self.session.for_bump, self.session.for_bump.fork.layout
        is_moved = layout.publishes_patches and layout.may_move_base(session, self.start, self.tip)
        return is_moved and bool(layout.patches_between(session, self.start, self.tip))

    def publish(self) -> list[str]:
        """Push the commits that the branch pins to the fork of LLVM, before its own push."""
        commits = [one.commit for one in self.commits]
        return self.session.fork.layout.publish(self.session, self.start, commits)

    @cached_property
    def whole_patch(self) -> Patch:
        """What the commits change together, in the whole tree."""
        scratch, only = self.session.scratch, self.commits[0].patch if self.commits else None
        before, after = scratch.tree_of(self.start), scratch.tree_of(self.tip)
        if only and (only.before, only.after) == (before, after):
            return only
        return scratch.diff(before, after, self.session.fork.repo)

    @cached_property
    def vendored_patch(self) -> Patch:
        """What the commits change together, in upstream's source."""
        before, after = (self.session.vendored_tree(c) for c in (self.start, self.tip))
        return self.session.scratch.diff(before.write(), after.write(), after.source)

    @property
    def has_sync(self) -> bool:
        return any(one.sync for one in self.commits)

    @property
    def picks(self) -> list[BranchCommit]:
        return [one for one in self.patches if one.sources]

    @property
    def sources(self) -> list[ObjectId]:
        return [source for one in self.patches for source in one.sources]


def range_between(session: Session, old: ObjectId, tip: ObjectId) -> CommitRange:
    """Return the commits that `tip` has and `old` lacks, deepening a shallow clone to find them."""
    repo, scratch = session.fork.repo, session.scratch

    def whole() -> tuple[ObjectId, list[Commit]] | None:
        # Most branches are a short line, which shows where it starts.
        line = repo.commits("--topo-order", f"--max-count={_SHORT_LINE}", tip, f"^{old}")
        cuts = set(repo.boundary())
        is_plain = all(len(commit.parents) == 1 and commit.id not in cuts for commit in line)
        if is_plain and 0 < len(line) < _SHORT_LINE:
            return line[-1].parents[0], line[::-1]
        start = repo.merge_base(old, tip)
        limit = f"--max-count={MAX_COMMITS + 1}"
        merged = session.fork.layout.merged_bases(old, tip) if start else []
        ends = [tip, *(f"^{end}" for end in (old, *merged))]
        commits = repo.commits("--topo-order", limit, *ends) if start else []
        if len(commits) > MAX_COMMITS:
            raise UsageError(f"That is more than the limit of {MAX_COMMITS:,} commits.")
        is_cut = not cuts.isdisjoint(commit.id for commit in commits)
        return (start, commits[::-1]) if start and not is_cut else None

    if not (found := repo.searching_deeper(whole)):
        raise UsageError(f"{short(tip)} shares no history with {short(old)}. Check their names.")
    start, commits = found
    pairs = [_trees(session, commit) for commit in commits]
    patches = scratch.diffs(pairs, repo) if pairs else []
    own = (
        BranchCommit(commit, patch, session) for commit, patch in zip(commits, patches, strict=True)
    )
    return CommitRange(start, tip, tuple(own), session)


def range_of(session: Session, text: str | None) -> CommitRange:
    """Return the commits of `A..B`, or those that a revision adds to the fork's branch."""
    fork = session.fork
    old, *new = re.split(r"\.\.\.?", text or "HEAD", maxsplit=1)
    if new:
        return range_between(session, fork.commit(old or "HEAD"), fork.commit(new[0] or "HEAD"))
    tip = fork.commit(old)
    return range_between(session, fork.target_tip(tip), tip)


def current_branch(fork: Fork, named: str | None) -> str:
    head = (fork.repo.symbolic_ref("HEAD") or "").removeprefix("refs/heads/")
    branch = named or head
    if not branch or branch in (fork.target, fork.config.fork.branch):
        raise UsageError(f"Name a branch of changes to {fork.target}.")
    if not fork.repo.has_branch(branch):
        raise UsageError(f"There is no branch '{branch}'. Check its name.")
    return branch


def _pinned(session: Session, commit: Commit) -> BranchCommit:
    scratch, source = session.scratch, session.fork.layout.source_tree(session, commit.id).source
    before = commit.tree if commit.parents[1:] else scratch.tree_of(commit.parents[0])
    return BranchCommit(commit, scratch.diff(before, commit.tree, source), session, is_pinned=True)


def _trees(session: Session, commit: Commit) -> tuple[ObjectId, ObjectId]:
    if len(commit.parents) > 1 or (session.fork.prefix and session.fork.layout.synced_to(commit)):
        return commit.tree, commit.tree
    return session.scratch.tree_of(commit.parents[0]) if commit.parents else EMPTY_TREE, commit.tree
