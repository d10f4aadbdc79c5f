"""The caches and the scratch repository that a command works in."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from syncer.fork.fork import Fork
from syncer.git.draft import Draft
from syncer.git.merge import Merger
from syncer.git.mirror import Mirror
from syncer.git.objects import ObjectId
from syncer.git.store import Store
from syncer.git.writer import CommitWriter
from syncer.upstream.history import History
from syncer.upstream.patches import Patches


@dataclass(frozen=True)
class Workspace:
    fork: Fork
    store: Store
    upstream: History
    base_mirror: Mirror
    """The same as upstream's, unless [base] names another repository."""

    @cached_property
    def patches(self) -> Patches:
        return Patches(self.store, self.upstream.mirror)

    def copy_in(self, commit: ObjectId) -> Draft:
        """The copy of upstream in one of the fork's commits."""
        return Draft(self.store, self.store.tree_of(commit, self.fork.prefix), self.fork.repo)

    def merger(self, commit: ObjectId) -> Merger:
        """A merger that follows the attributes of one of the fork's commits."""
        repo = self.fork.repo
        outer = Draft(self.store, self.store.tree_of(commit), repo)
        return Merger(self.store, self.fork.prefix, outer, repo.common_dir / "info/attributes")

    @property
    def writer(self) -> CommitWriter:
        return CommitWriter(self.fork.repo, self.store, self.fork.prefix)


def cache_directory() -> Path:
    return platformdirs.user_cache_path("syncer").absolute()


@contextmanager
def open_workspace(fork: Fork) -> Iterator[Workspace]:
    repo = fork.repo
    repo.check_supported()
    cache = cache_directory() / "repositories"
    mirrors = {url: Mirror(cache, url, repo.offline) for url in {fork.upstream_url, fork.base_url}}
    upstream = History(mirrors[fork.upstream_url], f"refs/heads/{fork.config.upstream.branch}")
    lenders = [repo.common_dir / "objects", *(mirror.objects for mirror in mirrors.values())]
    with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
        store = Store(Path(scratch), lenders, repo.merge_settings)
        try:
            yield Workspace(fork, store, upstream, mirrors[fork.base_url])
        finally:
            store.close()
