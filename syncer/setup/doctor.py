"""`doctor`: what is missing, and how to mend it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from syncer.errors import SyncerError
from syncer.fork.base import find_base, last_sync
from syncer.fork.fork import Fork
from syncer.fork.trailers import subtree_splits
from syncer.fork.workspace import cache_directory, open_workspace
from syncer.git.command import git_version
from syncer.git.objects import short
from syncer.git.repository import Repository
from syncer.github.client import GitHub, token
from syncer.phrases import listing
from syncer.pick.operations import open_fork
from syncer.pick.pause import Pauses
from syncer.validate.results import Level
from syncer.validate.run import validate

Health = Literal["ok", "warning", "problem"]
Finding = tuple[Health, str]


@dataclass(frozen=True)
class Check:
    name: str
    health: Health
    message: str


def examine(repo: Repository, config: Path | None) -> list[Check]:
    """A problem stops picking. A warning stops only the part that it names."""
    checks = [
        _check("git", "problem", lambda: _git(repo)),
        _check("committer", "problem", lambda: ("ok", str(repo.identity()).rsplit(" ", 2)[0])),
    ]
    try:
        fork = open_fork(repo, config)
    except SyncerError as error:
        return [*checks, Check("config", "problem", str(error))]
    return [
        *checks,
        Check("config", "ok", str(fork.config_path)),
        _check("base", "problem", lambda: _base(fork)),
        _check("github", "warning", lambda: _github(fork)),
        _check("toolchain", "warning", lambda: _toolchain(fork)),
        _check("paused", "problem", lambda: _paused(repo)),
    ]


def _check(name: str, if_it_fails: Health, look: Callable[[], Finding]) -> Check:
    try:
        return Check(name, *look())
    except (SyncerError, OSError) as error:
        return Check(name, if_it_fails, str(error))


def _git(repo: Repository) -> Finding:
    repo.check_supported()
    return "ok", ".".join(map(str, git_version()))


def _base(fork: Fork) -> Finding:
    tip = fork.commit(fork.config.fork.branch)
    with open_workspace(fork) as space:
        base = find_base(space, tip)
        upstream, source = space.upstream.mirror.name, space.base_mirror.name
    found = f"{short(base.commit)}, from {base.found_by}"
    if not base.is_fetched:
        return "warning", (
            f"{found}, cannot be fetched from {source}. Until [base] names a repository that has "
            "it, only content shows what the base holds."
        )
    if base.found_by == "config" and fork.prefix:
        sync = last_sync(fork.repo, tip, fork.prefix)
        if sync and (split := subtree_splits(sync.message)[fork.prefix]) != base.commit:
            return "warning", f"{found}, but the last sync took {short(split)}. Remove base.commit."
    return "ok", f"{found}. {upstream} is cached in {cache_directory()}"


def _github(fork: Fork) -> Finding:
    if fork.repo.offline:
        return "ok", "not asked, because of --offline"
    repo = fork.config.upstream.repo
    GitHub(repo, cache_directory()).default_branch()
    if token():
        return "ok", f"{repo} answers, with a token"
    return "ok", f"{repo} answers. Without GITHUB_TOKEN it allows 60 requests an hour"


def _toolchain(fork: Fork) -> Finding:
    trial = validate(fork, "HEAD", None, (), Level.COMPILED)
    name = f"LLVM {trial.toolchain.version} ({trial.toolchain.path})"
    if trial.shortfalls:
        gpus = listing(result.arch for result in trial.shortfalls)
        return "warning", f"{name} does not compile for {gpus}. `syncer validate` shows why."
    return "ok", f"{name} compiles for every GPU"


def _paused(repo: Repository) -> Finding:
    if branches := [pause.branch for pause in Pauses(repo).all()]:
        return "warning", f"{listing(branches)}. Run `syncer continue`, `skip` or `abort`."
    return "ok", "no pick is paused"
