"""The fork as a command finds it: a repository and its config."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from syncer.config.file import FILE_NAME, load_config
from syncer.config.tables import Config
from syncer.config.values import repo_name
from syncer.errors import UsageError
from syncer.files import expand_home
from syncer.git.mirror import is_local
from syncer.git.objects import ObjectId
from syncer.git.remote import Remote
from syncer.git.repository import Repository


@dataclass(frozen=True)
class Fork:
    repo: Repository
    config: Config
    config_path: Path

    @classmethod
    def open(cls, repo: Repository, config_path: Path | None = None) -> "Fork":
        path = config_path or _find_config(repo)
        return cls(repo, load_config(path), path.absolute())

    @property
    def prefix(self) -> str:
        """Where the copy of upstream lies. Empty in the plain layout."""
        return self.config.fork.prefix

    @property
    def is_pinned(self) -> bool:
        return self.config.fork.layout == "pin"

    @property
    def as_bumped(self) -> "Fork":
        """The fork as `bump` sees it: pinned by the file that says what to build, if it has one."""
        table = self.config.fork
        table = table.model_copy(update={"pin_file": table.pin_build_file or table.pin_file})
        return replace(self, config=self.config.model_copy(update={"fork": table}))

    @cached_property
    def upstream_url(self) -> str:
        return self._url(self.config.upstream.url, self.config.upstream.repo)

    @cached_property
    def base_url(self) -> str:
        """Where the fork's copy comes from."""
        base, upstream = self.config.base, self.config.upstream
        if self.is_pinned and not (base.url or base.repo) and (url := self._submodule_url()):
            return url
        if not base.url and (base.repo or upstream.repo).lower() == upstream.repo.lower():
            return self.upstream_url
        return self._url(base.url, base.repo)

    @property
    def base_repo(self) -> str:
        """The `owner/name` that a bump takes its commits from."""
        return (not self.is_pinned and self.config.base.repo) or self.config.upstream.repo

    @property
    def github_repo(self) -> str:
        """The fork's own `owner/name`."""
        with suppress(ValueError):
            return self.config.fork.repo or repo_name(
                self.repo.remotes.get(self.repo.home_remote or "", "")
            )
        raise UsageError(
            f"Cannot tell where the fork is on GitHub. Set fork.repo in {self.config_path}."
        )

    @property
    def state_directory(self) -> Path:
        return self.repo.common_dir / "syncer"

    def commit(self, revision: str) -> ObjectId:
        """A revision. A branch that was never checked out is taken from the fork's remote."""
        repo = self.repo
        found = (
            repo.branch_tip(revision)
            or repo.resolve(revision)
            or repo.resolve(f"refs/remotes/{repo.home_remote}/{revision}")
        )
        if found:
            return found
        if revision == self.config.fork.branch:
            raise UsageError(
                f"The fork has no branch {revision}. Fetch it, or correct fork.branch in "
                f"{self.config_path}."
            )
        raise UsageError(f"'{revision}' is not a branch or commit of the fork. Check its name.")

    def target_tip(self, commit: ObjectId) -> ObjectId:
        """The tip of the branch that `commit` is meant for: the newer of local and remote.

        If `commit` is the local tip, it is the remote's. A CI checkout may have neither.
        """
        repo, name = self.repo, self.config.fork.branch
        local = repo.branch_tip(name)
        remote = Remote(repo) if repo.home_remote else None
        pushed = remote and remote.known_tip(name)
        if remote and not (local or pushed) and remote.is_reachable:
            return remote.fetch(name)
        if pushed and (local in (None, commit) or not repo.is_ancestor(pushed, local or pushed)):
            return pushed
        return self.commit(name)

    def _submodule_url(self) -> str | None:
        """Unless that is upstream."""
        url = self.repo.submodules("HEAD").get(self.config.fork.pin_file)
        if url and url.startswith(("./", "../")):
            home = self.repo.remotes.get(self.repo.home_remote or "", str(self.repo.root))
            start, colon, path = home.rpartition(":")
            url = start + colon + posixpath.normpath(f"{path}/{url}")
        with suppress(ValueError):
            if url and repo_name(url).lower() == self.config.upstream.repo.lower():
                return None
        return self._url(url, None) if url else None

    def _url(self, url: str | None, repo: str | None) -> str:
        address = self.repo.expand_url(url or f"https://github.com/{repo}.git")
        if is_local(address) and not address.startswith("file://"):
            return str((self.config_path.parent / expand_home(address)).resolve())
        return address


def _find_config(repo: Repository) -> Path:
    if (repo.root / FILE_NAME).exists():
        return repo.root / FILE_NAME
    # A config that is not committed is missing from linked worktrees.
    if (shared := repo.checkouts()[0].path / FILE_NAME).exists():
        return shared
    raise UsageError(f"There is no {FILE_NAME} in {repo.root}. Run `syncer init` to write one.")
