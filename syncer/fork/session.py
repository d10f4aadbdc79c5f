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
from syncer.fork.base import Base, Sources
from syncer.fork.fork import Fork
from syncer.git.command import FetchError
from syncer.git.merge import FORK, UPSTREAM, Merger
from syncer.git.mirror import Mirror
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from syncer.github.client import GitHub
from syncer.patches.commits import Patches
from syncer.upstream.chains import Chains
from syncer.upstream.citations import Citations
from syncer.upstream.history import Graph, History
from syncer.upstream.releases import Releases


@dataclass(frozen=True)
class Session(Sources):
    """The fork, upstream's history and a scratch repository, open for one command."""

    fork: Fork
    asked_pulls: dict[int, list[ObjectId]] = field(default_factory=dict)
    """The commits of the landed PRs that only GitHub could find."""
    _chains: dict[tuple[Graph, int], Chains] = field(default_factory=dict)
    _messages: dict[ObjectId, str] = field(default_factory=dict)

    def for_target(self, fork: Fork) -> "Session":
        """The session for another target, with all that has been read of upstream."""
        if fork is self.fork:
            return self
        other = replace(self, fork=fork)
        vars(other).update(patches=self.patches, github=self.github)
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
        fork = self.fork.for_bump()
        return self if fork is self.fork else replace(self, fork=fork)

    @cached_property
    def whole(self) -> "Session":
        """The session in which merges, conflicts and new commits span the whole repository."""
        config = self.fork.config
        table = config.fork.model_copy(update={"layout": "plain", "prefix": ""})
        fork = replace(self.fork, config=config.model_copy(update={"fork": table}))
        return replace(self, fork=fork)

    def base_by_layout(self, tip: ObjectId) -> Base:
        return self.fork.layout.find_base(self, tip)

    def vendored_tree(self, commit: ObjectId) -> TreeBuilder:
        """Upstream's source as one of the fork's commits holds or pins it."""
        return self.fork.layout.vendored_tree(self, commit)

    def merger(self, commit: ObjectId, labels: tuple[str, str] = (FORK, UPSTREAM)) -> Merger:
        """A merger of vendored trees, which follows the attributes of one of the fork's commits."""
        repo = self.fork.repo
        outer = TreeBuilder(self.scratch, self.scratch.tree_of(commit), repo)
        attributes = repo.common_dir / "info/attributes"
        return Merger(self.scratch, self.fork.prefix, outer, attributes, labels)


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
    base_mirror = mirrors[fork.base_url]
    upstream = History(mirrors[fork.upstream_url], f"refs/heads/{config.upstream.branch}")
    lenders = [repo.common_dir / "objects", *(mirror.objects for mirror in mirrors.values())]
    with tempfile.TemporaryDirectory(prefix="syncer-") as directory:
        scratch = ScratchRepository(Path(directory), lenders, repo.merge_settings, cache)
        _, url, branch = fork.layout.base_origin()
        releases = Releases(mirrors[url], config.upstream.releases)
        is_upstreams = (url, branch) == (fork.upstream_url, config.upstream.branch)
        base_history = upstream if is_upstreams else releases.history(branch)
        expects_releases = bool(config.fork.branches) or (config.base.branch or "") in releases
        seeks = expects_releases or not is_quick
        try:
            yield Session(fork, scratch, upstream, base_mirror, base_history, releases, seeks)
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
