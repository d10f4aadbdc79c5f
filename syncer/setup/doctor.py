"""`doctor`: what is missing, and how to mend it."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from syncer.config.validators import JenkinsTable, RemoteTable
from syncer.errors import SyncerError
from syncer.fork.base import find_base, last_sync
from syncer.fork.fork import Fork
from syncer.fork.trailers import subtree_splits
from syncer.fork.workspace import cache_directory, open_workspace
from syncer.git.command import git_version
from syncer.git.objects import short
from syncer.git.repository import Repository
from syncer.github.client import GitHub
from syncer.github.connection import token
from syncer.phrases import listing
from syncer.pick.operations import open_fork
from syncer.pick.pause import Pauses
from syncer.validate.build import BuildSite
from syncer.validate.conv.trial import gpus_not_served
from syncer.validate.gpus import local_gpus
from syncer.validate.known import KnownFailures
from syncer.validate.run import Suite
from syncer.validate.selection import Request, choose_validators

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
        _check("validators", "warning", lambda: _validators(fork)),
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
    if (build := fork.config.build) and not fork.config.validation.toolchain:
        programs = dict.fromkeys(argv[0] for argv in build.commands if "/" not in argv[0])
        if missing := [program for program in programs if not shutil.which(program)]:
            return "warning", f"[build] needs {listing(missing)}. Install it, or correct [build]."
        return "ok", f"each commit is built in {BuildSite(fork).source}"
    suite = Suite(fork, Request(validators=["conv"]), "HEAD")
    assert suite.toolchain
    name = f"LLVM {suite.toolchain.version} ({suite.toolchain.path})"
    if gpus := gpus_not_served(suite.toolchain, suite.gpus, fork.config.validation.timeout):
        return (
            "warning",
            f"{name} does not compile for {listing(gpus)}. `syncer validate` shows why.",
        )
    return "ok", f"{name} compiles for every GPU"


def _validators(fork: Fork) -> Finding:
    """Making them reads their case files."""
    config = fork.config
    choose_validators(fork, Request())
    KnownFailures(config.known_failure)
    tables = [config.all_validators[name] for name in config.default_validators]
    needed = (
        ["GITHUB_TOKEN"] if not token() and any(isinstance(t, RemoteTable) for t in tables) else []
    )
    for table in (table for table in tables if isinstance(table, JenkinsTable)):
        variables = ("JENKINS_USER", "JENKINS_TOKEN", *(() if table.url else ("JENKINS_URL",)))
        needed += (name for name in variables if not os.environ.get(name))
    runnable = [gpu for gpu in config.validation.gpus if gpu in {*local_gpus(), *config.launcher}]
    within_reach = listing(runnable, 10) or "none"
    found = f"{listing(config.default_validators)}. GPUs within reach: {within_reach}"
    if needed and not fork.repo.offline:
        return "warning", f"{found}. Remote runs need {listing(dict.fromkeys(needed))}."
    return "ok", found


def _paused(repo: Repository) -> Finding:
    if branches := [pause.branch for pause in Pauses(repo).all()]:
        return "warning", f"{listing(branches)}. Run `syncer continue`, `skip` or `abort`."
    return "ok", "no pick or bump is paused"
