"""The fork as a command finds it: a repository and its config."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from syncer.config.file import FILE_NAME, load_config, parse_config
from syncer.config.tables import Config, TrackTable, WatchTable
from syncer.config.values import repo_name
from syncer.errors import UsageError
from syncer.fork.base import ConfiguredRepository
from syncer.fork.layout import layout_for
from syncer.fork.layout.protocol import Layout
from syncer.git.branches import Remote, branch_tips
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.globs import Globs


@dataclass(frozen=True)
class Fork(ConfiguredRepository):
    """The maintainer's repository, with its config, its layout and what a command is aimed at."""

    branch: str | None = None
    """The branch of changes that a command looks at or writes. Only advice depends on it."""
    onto: str | None = None
    """The revision that a command looks at or starts from, if that is not the target."""
    # Advice rests on these two. They are settled early, so that a page can give it without git.
    existing_branch: str | None = None
    """`branch`, if that existed already when the fork was aimed at it."""
    has_usual_config: bool = True
    """Whether its config is the one that a command finds without --config."""

    @classmethod
    def open(cls, repo: Repository, config_path: Path | None = None) -> "Fork":
        path = config_path or _find_config(repo)
        return cls.with_config(repo, load_config(path), path.absolute())

    @classmethod
    def with_config(cls, repo: Repository, config: Config, path: Path) -> "Fork":
        """The fork with a config that has been read from `path`."""
        usual = _usual_config(repo)
        is_usual = bool(usual and usual.resolve() == path.resolve())
        return cls(repo, config, path, has_usual_config=is_usual)

    def for_target(self, target: str) -> "Fork":
        if target == self.target:
            return self
        return replace(self, other_target=None if target == self.config.fork.branch else target)

    def on(self, branch: str | None, onto: str | None = None) -> "Fork":
        """The fork, with its advice aimed at a branch of changes."""
        if (branch, onto) == (self.branch, self.onto):
            return self
        existing = branch if branch and self.repo.has_branch(branch) else None
        return replace(self, branch=branch, onto=onto, existing_branch=existing)

    @cached_property
    def tracked(self) -> list[TrackTable]:
        """The tracked changes that the target wants."""
        return [entry for entry in self.config.track if self._is_among(entry.branches)]

    @cached_property
    def watched(self) -> list[WatchTable]:
        """The watch rules of the target."""
        return [rule for rule in self.config.watch if self._is_among(rule.branches)]

    def _is_among(self, globs: Sequence[str]) -> bool:
        return any(fnmatchcase(self.target, glob) for glob in globs or [self.config.fork.branch])

    @cached_property
    def layout(self) -> Layout:
        return layout_for(self.config.fork)(self)

    @cached_property
    def tests(self) -> Globs:
        """The paths, with or without the prefix, that are upstream's tests."""
        return Globs(self.config.pick.tests, self.prefix)

    def own_base_url(self) -> str | None:
        return self.layout.own_base_url()

    @property
    def base_repo(self) -> str:
        """The `owner/name` that a bump takes its commits from."""
        return self.layout.base_origin().repo

    @property
    def github_repo(self) -> str:
        """The fork's own `owner/name`."""
        with suppress(ValueError):
            url = self.repo.remotes.get(self.repo.home_remote or "", "")
            return self.config.fork.repo or repo_name(url)
        raise UsageError(
            f"Cannot tell where the fork is on GitHub. Set fork.repo in {self.config_path}."
        )

    @property
    def state_directory(self) -> Path:
        return self.repo.common_dir / "syncer"

    def commit(self, revision: str) -> ObjectId:
        """Resolve a revision. A branch that was never checked out is taken from the remote."""
        repo = self.repo
        found = repo.branch_tip(revision) or repo.resolve(revision) or repo.remote_tip(revision)
        if found:
            return found
        if revision == self.config.fork.branch:
            raise UsageError(
                f"The fork has no branch {revision}. Fetch it, or correct fork.branch in "
                f"{self.config_path}."
            )
        if revision == self.target:
            raise UsageError(f"The fork has no branch {revision}. Fetch it, or check its name.")
        raise UsageError(f"'{revision}' is not a branch or commit of the fork. Check its name.")

    def target_tip(self, commit: ObjectId) -> ObjectId:
        """The tip of the branch that `commit` is meant for: the newer of local and remote.

        If `commit` is the local tip, it is the remote's. A CI checkout may have neither.
        """
        repo, name = self.repo, self.target
        local = repo.branch_tip(name)
        remote = Remote(repo) if repo.home_remote else None
        pushed = remote and remote.known_tip(name)
        if remote and not (local or pushed) and remote.is_reachable:
            return remote.fetch(name)
        if pushed and (local in (None, commit) or not repo.is_ancestor(pushed, local or pushed)):
            return pushed
        return self.commit(name)


def _usual_config(repo: Repository) -> Path | None:
    if (repo.root / FILE_NAME).exists():
        return repo.root / FILE_NAME
    # A config that is not committed is missing from linked worktrees.
    shared = repo.checkouts()[0].path / FILE_NAME
    return shared if shared.exists() else None


def _find_config(repo: Repository) -> Path:
    if path := _usual_config(repo):
        return path
    missing = f"There is no {FILE_NAME} in {repo.root}"
    local = branch_tips(repo, "refs/heads/")
    # A release branch may be older than the config.
    if home := next((name for name in local if _is_home(repo, name)), None):
        raise UsageError(
            f"{missing}, but {home} has one. Run `git switch {shlex.quote(home)}`: "
            "syncer needs no checkout of the branch that it works on."
        )
    raise UsageError(f"{missing}. Run `syncer init` to write one.")


def _is_home(repo: Repository, branch: str) -> bool:
    """Whether a local branch holds a config whose `fork.branch` it is."""
    found = repo.git.attempt("cat-file", "blob", f"refs/heads/{branch}:{FILE_NAME}")
    text = "" if found.status else found.stdout.decode("utf-8-sig", errors="replace")
    with suppress(UsageError):
        return bool(text and parse_config(text, Path(FILE_NAME)).fork.branch == branch)
    return False
