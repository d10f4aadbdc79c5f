"""The base, which is the upstream commit that the fork was last synced to, and where it is sought.

A layout works with a `ConfiguredRepository` and its `Sources`. `Fork` and `Session` add the layout
to those, so no layout imports them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from syncer.config.tables import Config
from syncer.errors import UsageError
from syncer.files import expand_home
from syncer.fork.trailers import PREVIOUS_BASE, bumped_from, bumped_to
from syncer.git.command import FetchError
from syncer.git.mirror import Mirror, is_local
from syncer.git.objects import Commit, ObjectId, Source, Summary, short
from syncer.git.repository import Repository
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import CommitWriter
from syncer.progress import stage
from syncer.upstream.history import DAY, History
from syncer.upstream.releases import Releases


@dataclass(frozen=True)
class ConfiguredRepository(ABC):
    """The maintainer's repository, with its config."""

    repo: Repository
    config: Config
    config_path: Path
    other_target: str | None = None
    """The branch that a command is for, if that is not `fork.branch`."""

    @property
    def target(self) -> str:
        """The branch that changes are meant for."""
        return self.other_target or self.config.fork.branch

    @property
    def signs_off(self) -> bool:
        return self.repo.signoff or self.config.fork.signoff

    @property
    def prefix(self) -> str:
        """The directory of the vendored tree. Empty unless the layout is `subtree`."""
        return self.config.fork.prefix

    @cached_property
    def upstream_url(self) -> str:
        return self.resolve_url(self.config.upstream.url, self.config.upstream.repo)

    @cached_property
    def base_url(self) -> str:
        """The repository that the base comes from."""
        base, upstream = self.config.base, self.config.upstream
        if not (base.url or base.repo) and (url := self.own_base_url()):
            return self.resolve_url(url)
        if not base.url and (base.repo or upstream.repo).lower() == upstream.repo.lower():
            return self.upstream_url
        return self.resolve_url(base.url, base.repo)

    def resolve_url(self, url: str | None, repo: str | None = None) -> str:
        """The address for a URL of the config's, or else for a repository on GitHub."""
        address = self.repo.expand_url(url or f"https://github.com/{repo}.git")
        if is_local(address) and not address.startswith("file://"):
            return str((self.config_path.parent / expand_home(address)).resolve())
        return address

    def for_bump(self) -> Self:
        """The fork as `bump` and the build see it: pinned by the file that says what to build."""
        table = self.config.fork
        if table.pin_build_file in ("", table.pin_file):
            return self
        table = table.model_copy(update={"pin_file": table.pin_build_file})
        return replace(self, config=self.config.model_copy(update={"fork": table}))

    @abstractmethod
    def own_base_url(self) -> str | None:
        """The base's repository, if the fork's own files name one that is not upstream."""


@dataclass(frozen=True)
class Sources(ABC):
    """The fork, upstream, the base's repository, and a scratch repository that sees them all."""

    fork: ConfiguredRepository
    scratch: ScratchRepository
    upstream: History
    base_mirror: Mirror
    """Upstream's mirror, unless [base] names another repository."""
    base_history: History
    """The branch that the base moves along. A pin moves along upstream's."""
    releases: Releases
    """The release branches of the repository that the base moves along."""
    seeks_releases: bool
    """Whether to ask if commits that look like the fork's own are a release branch's."""
    _mirror_with: dict[ObjectId, Mirror] = field(default_factory=dict)

    @abstractmethod
    def base_by_layout(self, tip: ObjectId) -> Base:
        """The base of one of the fork's commits, as the fork's layout finds it."""

    @property
    def trunk(self) -> History:
        """The branch that the release branches leave."""
        is_upstreams = self.releases.mirror is self.upstream.mirror
        if is_upstreams and self.base_history.branch in self.releases:
            return self.upstream
        return self.base_history

    def mirror_with(self, commit: ObjectId) -> Mirror:
        """Fetch a commit from the base's repository or from upstream, whichever is nearer."""
        if commit not in self._mirror_with:
            self._mirror_with[commit] = self._fetch_from_either(commit)
        return self._mirror_with[commit]

    def _fetch_from_either(self, commit: ObjectId) -> Mirror:
        first, second = self.base_mirror, self.upstream.mirror
        if first is not second:
            if is_local(second.name) or not second.missing([commit]):
                first, second = second, first
            with suppress(FetchError):
                first.fetch_commits([commit])
                return first
        second.fetch_commits([commit])
        return second

    @property
    def writer(self) -> CommitWriter:
        return self.writer_in(self.fork.repo)

    def writer_in(self, repo: Repository) -> CommitWriter:
        return CommitWriter(repo, self.scratch, self.fork.prefix, self.fork.signs_off)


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

    @classmethod
    def at(cls, commit: Commit, found_by: FoundBy, source: Source) -> Base:
        return cls(commit.id, found_by, commit.id, commit.tree, source, commit.committed)

    def tree_builder(self, scratch: ScratchRepository) -> TreeBuilder:
        return TreeBuilder(scratch, self.tree, self.source)


@stage("Finding the fork's base")
def find_base(session: Sources, tip: ObjectId) -> Base:
    """Find the base of one of the fork's commits, and fetch upstream's history since then."""
    base, upstream = session.base_by_layout(tip), session.upstream
    upstream.update(since=base.time)
    if upstream.mirror.can_fetch:
        upstream.reach(base.time)
        # Dates can be out of order. The search is bounded, as a base may lie on another branch.
        if base.is_fetched and session.base_mirror is upstream.mirror:
            while base.commit not in upstream.graph and upstream.look_before(base.time):
                pass
    return base


def new_base(session: Sources, commit: ObjectId) -> Base:
    """A commit that the fork may move to."""
    upstream = session.upstream
    mirror = upstream.mirror if commit in upstream.graph else session.mirror_with(commit)
    return Base.at(session.scratch.commit(commit), "a bump", mirror)


def fetched_base(session: Sources, commit: ObjectId, found_by: FoundBy) -> Base:
    """Fetch a base from its repository."""
    session.base_mirror.fetch_commits([commit])
    return Base.at(session.scratch.commit(commit), found_by, session.base_mirror)


def configured_base(session: Sources, tip: ObjectId) -> Base | None:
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


def fork_point(session: Sources, pinned: ObjectId, mirror: Mirror) -> Base:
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
    return Base.at(session.scratch.commit(shared or commit.id), "the pin", upstream.mirror)


def along_releases(
    session: Sources, shared: ObjectId, later: Sequence[Commit | Summary], may_ask: bool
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


def branch_holding(session: Sources, commit: Commit) -> History | None:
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
