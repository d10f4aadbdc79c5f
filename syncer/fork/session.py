"""The caches and the scratch repository that a command works in."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import platformdirs

from syncer.cache import Cache
from syncer.errors import ExternalError, ServerError, SyncerError
from syncer.fork.fork import Fork
from syncer.git.merge import FORK, UPSTREAM, Merger
from syncer.git.mirror import FetchError, Mirror, is_local
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import CommitWriter
from syncer.github.client import GitHub
from syncer.patches.commits import Patches
from syncer.upstream.chains import Chains
from syncer.upstream.citations import Citations
from syncer.upstream.history import Graph, History
from syncer.upstream.releases import Releases


@dataclass(frozen=True)
class Session:
    """The fork, upstream's history and a scratch repository, open for one command."""

    fork: Fork
    scratch: ScratchRepository
    upstream: History
    base_mirror: Mirror
    """The same as upstream's, unless [base] names another repository."""
    releases: Releases
    """Those of the repository that the base moves along."""
    seeks_releases: bool
    """Whether to ask if commits that look like the fork's own are a release branch's."""
    asked_pulls: dict[int, list[ObjectId]] = field(default_factory=dict)
    """The commits of the landed PRs that only GitHub could find."""
    _chains: dict[tuple[Graph, int], Chains] = field(default_factory=dict)
    _messages: dict[ObjectId, str] = field(default_factory=dict)
    _mirror_with: dict[ObjectId, Mirror] = field(default_factory=dict)

    def for_target(self, fork: Fork) -> "Session":
        """The session for another target, with all that has been read of upstream."""
        if fork is self.fork:
            return self
        other = replace(self, fork=fork)
        vars(other).update(patches=self.patches, github=self.github, base_history=self.base_history)
        return other

    @cached_property
    def github(self) -> GitHub | None:
        """Upstream on GitHub, unless the command is offline."""
        config = self.fork.config.upstream
        return None if self.fork.repo.offline else GitHub(config.repo, cache_directory())

    @cached_property
    def patches(self) -> Patches:
        return Patches(self.scratch, self.upstream.mirror)

    @property
    def chains(self) -> Chains:
        """The chains of upstream's history, as far as that has been fetched."""
        key = self.upstream.graph, len(self.asked_pulls)
        if key not in self._chains:
            citations = Citations(self.upstream, self.fork.config.upstream.repo, self.asked_pulls)
            self._chains.clear()
            self._chains[key] = Chains(self.upstream, citations, self.patches, self.fork.tests)
        return self._chains[key]

    @cached_property
    def _base_chains(self) -> Chains:
        citations = Citations(self.base_history, self.fork.base_repo, {})
        patches = Patches(self.scratch, self.base_mirror)
        return Chains(self.base_history, citations, patches, self.fork.tests)

    def chains_with(self, commit: ObjectId) -> Chains:
        """The chains of upstream's history if the commit is there, or else of the base's branch."""
        return self.chains if commit in self.upstream.graph else self._base_chains

    def upstream_message(self, commit: ObjectId) -> str:
        """The message of a commit of upstream's or the base's. Empty if it cannot be had."""
        if commit not in self._messages:
            self._messages[commit] = ""
            with suppress(FetchError):
                if self.scratch.missing([commit]):
                    self.mirror_with(commit)
                self._messages[commit] = self.scratch.commit(commit).message
        return self._messages[commit]

    @cached_property
    def for_bump(self) -> "Session":
        """The session with the fork as `bump` sees it."""
        fork = self.fork.layout.for_bump()
        return self if fork is self.fork else replace(self, fork=fork)

    @cached_property
    def whole(self) -> "Session":
        """The session in which merges, conflicts and new commits span the whole repository."""
        config = self.fork.config
        table = config.fork.model_copy(update={"layout": "plain", "prefix": ""})
        fork = replace(self.fork, config=config.model_copy(update={"fork": table}))
        return replace(self, fork=fork)

    @cached_property
    def base_history(self) -> History:
        """The branch that the base moves along. A pin moves along upstream's."""
        _, url, branch = self.fork.layout.base_origin()
        if (url, branch) == (self.fork.upstream_url, self.fork.config.upstream.branch):
            return self.upstream
        return self.releases.history(branch)

    @property
    def trunk(self) -> History:
        """The branch that the release branches leave."""
        is_upstreams = self.releases.mirror is self.upstream.mirror
        if is_upstreams and self.base_history.branch in self.releases:
            return self.upstream
        return self.base_history

    def vendored_tree(self, commit: ObjectId) -> TreeBuilder:
        """Upstream's source as one of the fork's commits holds or pins it."""
        return self.fork.layout.vendored_tree(self, commit)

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

    def merger(self, commit: ObjectId, labels: tuple[str, str] = (FORK, UPSTREAM)) -> Merger:
        """A merger of vendored trees, which follows the attributes of one of the fork's commits."""
        return self._merger(commit, self.fork.prefix, labels)

    def whole_merger(self, commit: ObjectId) -> Merger:
        """A merger of the fork's whole trees."""
        return self._merger(commit, "", (FORK, UPSTREAM))

    def _merger(self, commit: ObjectId, prefix: str, labels: tuple[str, str]) -> Merger:
        repo = self.fork.repo
        outer = TreeBuilder(self.scratch, self.scratch.tree_of(commit), repo)
        return Merger(self.scratch, prefix, outer, repo.common_dir / "info/attributes", labels)

    @property
    def writer(self) -> CommitWriter:
        return self.writer_in(self.fork.repo)

    def writer_in(self, repo: Repository) -> CommitWriter:
        return CommitWriter(repo, self.scratch, self.fork.prefix, self.fork.signs_off)

    @property
    def whole_writer(self) -> CommitWriter:
        """A writer of paths that start at the fork's root."""
        return CommitWriter(self.fork.repo, self.scratch, "", self.fork.signs_off)


def cache_directory() -> Path:
    return platformdirs.user_cache_path("syncer").absolute()


def open_mirror(repo: Repository, url: str, cache: Cache | None = None) -> Mirror:
    return Mirror(cache_directory() / "repositories", url, repo.offline, cache)


@contextmanager
def open_session(fork: Fork, is_quick: bool = False) -> Iterator[Session]:
    """Open the caches. `is_quick` spares a request where the answers are true without it.

    A release branch's commits may then pass for the fork's own, and its backports for picks.
    """
    repo, config = fork.repo, fork.config
    repo.check_supported()
    mirrors = {fork.upstream_url: open_mirror(repo, fork.upstream_url)}
    cache = mirrors[fork.upstream_url].cache
    if fork.base_url not in mirrors:
        mirrors[fork.base_url] = open_mirror(repo, fork.base_url, cache)
    upstream = History(mirrors[fork.upstream_url], f"refs/heads/{fork.config.upstream.branch}")
    lenders = [repo.common_dir / "objects", *(mirror.objects for mirror in mirrors.values())]
    with tempfile.TemporaryDirectory(prefix="syncer-") as directory:
        scratch = ScratchRepository(Path(directory), lenders, repo.merge_settings, cache)
        source = mirrors[fork.layout.base_origin().url]
        releases = Releases(source, config.upstream.releases)
        expects_releases = bool(config.fork.branches) or (config.base.branch or "") in releases
        seeks_releases = expects_releases or not is_quick
        try:
            yield Session(fork, scratch, upstream, mirrors[fork.base_url], releases, seeks_releases)
        except Exception as error:
            if _may_come_from_damage(error):
                for mirror in mirrors.values():
                    mirror.check()
            raise
        finally:
            scratch.close()


def _may_come_from_damage(error: Exception) -> bool:
    if isinstance(error, SyncerError):
        return isinstance(error, ExternalError) and not isinstance(error, ServerError)
    return True
