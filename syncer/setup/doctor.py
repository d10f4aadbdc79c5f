"""`doctor`: what is missing, and how to fix it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from syncer.config.validators import CompilerTable, LitTable
from syncer.errors import SyncerError
from syncer.fork.advice import at_pause
from syncer.fork.fork import Fork
from syncer.fork.session import cache_directory, open_session
from syncer.fork.state import ForkState, likelier_base
from syncer.git.command import git_version
from syncer.git.objects import short
from syncer.git.repository import Repository
from syncer.github.client import GitHub
from syncer.github.connection import token
from syncer.phrases import count, listing
from syncer.process import Processes
from syncer.sequencer.pause import Pauses
from syncer.setup.build_needs import missing_needs, missing_tools, unknown_gpus
from syncer.setup.workflows import scheduled, workflow_problems
from syncer.validate.branch import BranchChanges
from syncer.validate.build import Recipe, build_directory, compiler_cache
from syncer.validate.executor import Executor, local_gpus
from syncer.validate.inherited import KnownFailures
from syncer.validate.run import Suite
from syncer.validate.selection import ValidateRequest, make_validators
from syncer.validate.validators.conv.compiler import gpus_not_served

Health = Literal["ok", "warning", "problem"]
Diagnosis = tuple[Health, str]


@dataclass(frozen=True)
class Check:
    """What one check found."""

    name: str
    health: Health
    message: str


def run_checks(repo: Repository, open_fork: Callable[[], Fork]) -> list[Check]:
    """Run every check. A problem stops picking, and a warning only the part that it names."""
    checks = [
        *_check("git", "problem", lambda: _git(repo)),
        *_check("committer", "problem", lambda: ("ok", str(repo.identity()).rsplit(" ", 2)[0])),
    ]
    try:
        fork = open_fork()
    except SyncerError as error:
        return [*checks, Check("config", "problem", str(error))]
    checks.append(Check("config", "ok", str(fork.config_path)))
    looks: list[tuple[str, Health, Callable[[Fork], Diagnosis | None]]] = [
        ("base", "problem", _base),
        ("base branch", "warning", _base_branch),
        ("patches", "problem", _patches),
        ("github", "warning", _github),
        ("toolchain", "warning", _toolchain),
        *(
            (f"{name} build", "warning", partial(_own_build, Recipe(table.build, name)))
            for name, table in fork.config.default_tables.items()
            if isinstance(table, CompilerTable) and table.build
        ),
        ("validators", "warning", _validators),
        ("tests", "warning", _tests),
        ("regenerate", "warning", _regenerate),
        ("workflow", "warning", _workflow),
        ("paused", "problem", _paused),
    ]
    for name, if_it_fails, look in looks:
        checks += _check(name, if_it_fails, partial(look, fork))
    return checks


def _check(name: str, if_it_fails: Health, look: Callable[[], Diagnosis | None]) -> list[Check]:
    """Run one check. The list is empty if `look` finds that the fork does not need it."""
    try:
        diagnosis = look()
    except (SyncerError, OSError) as error:
        diagnosis = if_it_fails, str(error)
    return [Check(name, *diagnosis)] if diagnosis else []


def _git(repo: Repository) -> Diagnosis:
    repo.check_supported()
    return "ok", ".".join(map(str, git_version()))


def _base(fork: Fork) -> Diagnosis:
    tip = fork.commit(fork.target)
    with open_session(fork) as session:
        state = ForkState(session, tip)
        base, likelier = state.base, likelier_base(state) if state.base.is_fetched else None
        upstream, source = session.upstream.mirror.name, session.base_mirror.name
    found = f"{short(base.commit)}, from {base.found_by}"
    if not base.is_fetched:
        return "warning", (
            f"{found}, cannot be fetched from {source}. Until [base] names a repository that has "
            "it, only content shows what the base holds."
        )
    recorded = fork.layout.base_without_fetching(tip) if base.found_by == "config" else None
    if recorded and recorded[1] == "subtree trailers" and recorded[0] != base.commit:
        return (
            "warning",
            f"{found}, but the last sync took {short(recorded[0])}. Remove base.commit.",
        )
    if likelier:
        return "warning", (
            f"{found}, but the content is closer to the later {short(likelier)}. If a sync went "
            "unrecorded, put the commit that it took under [base] as `commit`."
        )
    return "ok", f"{found}. {upstream} is cached in {cache_directory()}"


def _patches(fork: Fork) -> Diagnosis | None:
    if not (directory := fork.config.fork.patches):
        return None
    tip, layout = fork.commit(fork.target), fork.layout
    with open_session(fork) as session:
        commits = layout.own_commits(session, layout.find_base(session, tip), tip)
        if edits := layout.left_to_edit(session, tip, tip):
            return "warning", f"the build does not apply what {directory} holds: {'; '.join(edits)}"
    if not (files := {layout.patch_file(commit.id) for commit in commits} - {None}):
        return "warning", f"{fork.target} has none in {directory}. Check fork.patches."
    return "ok", f"{count(len(files), 'file')} in {directory}, and each applies"


def _base_branch(fork: Fork) -> Diagnosis | None:
    written = fork.config.base.branch
    if not written and fork.base_url == fork.upstream_url:
        return None
    if not (written or fork.layout.history_tells_base):
        return "ok", "none is set, and a pin moves along upstream's branch"
    branch = written or fork.config.upstream.branch
    with open_session(fork) as session:
        mirror = session.base_mirror
        if not mirror.can_fetch:
            return "ok", "not asked, because of --offline"
        if not mirror.has_branch(branch):
            return "problem", f"{mirror.name} has no branch {branch}. Correct base.branch."
    return "ok", f"{branch} of {mirror.name}"


def _regenerate(fork: Fork) -> Diagnosis | None:
    if not fork.config.pick.regenerate:
        if not fork.config.schedule.regenerate:
            return None
        if fork.config.build:
            return "ok", "tests are regenerated with tools from [build]"
        return "warning", "schedule.regenerate needs tools to regenerate with. Add a [build]."
    with open_session(fork) as session:
        if missing := list(missing_tools(session)):
            return "warning", (
                f"pick.regenerate needs {listing(missing)}, which cannot be found or run. Build or "
                "install that, or correct the key."
            )
    return "ok", "what pick.regenerate names is there"


def _github(fork: Fork) -> Diagnosis:
    if fork.repo.offline:
        return "ok", "not asked, because of --offline"
    repo = fork.config.upstream.repo
    GitHub(repo, cache_directory()).default_branch()
    if token():
        return "ok", f"{repo} answers, with a token"
    return "ok", f"{repo} answers. Without GITHUB_TOKEN it allows 60 requests an hour"


def _toolchain(fork: Fork) -> Diagnosis:
    if (build := fork.config.build) and not fork.config.validation.toolchain:
        return _main_build(fork, Recipe(build))
    suite = Suite(fork, ValidateRequest(validators=["conv"]), "HEAD")
    assert suite.toolchain
    name = f"LLVM {suite.toolchain.version} ({suite.toolchain.path})"
    if gpus := gpus_not_served(suite.toolchain, suite.gpus, fork.config.validation.timeout):
        return (
            "warning",
            f"{name} does not compile for {listing(gpus)}. `syncer validate` shows why.",
        )
    return "ok", f"{name} compiles for every GPU"


def _main_build(fork: Fork, recipe: Recipe) -> Diagnosis:
    problems = [f"[build] {need}." for need in missing_needs(fork, recipe)]
    tip, gpus = fork.commit(fork.target), fork.config.validation.gpus
    if unknown := unknown_gpus(fork.repo, tip, fork.prefix, gpus):
        problems.append(f"The fork's LLVM has no {listing(unknown)}: correct validate.gpus.")
    if problems:
        return "warning", " ".join(problems)
    cache = compiler_cache()
    caching = f"with {cache}" if cache else "with no compiler cache. ccache would spare rebuilds"
    return "ok", f"each commit is built in {build_directory(fork)}, {caching}"


def _own_build(recipe: Recipe, fork: Fork) -> Diagnosis:
    if not (needs := missing_needs(fork, recipe)):
        return "ok", f"the tools of {recipe.validator} can be built here"
    return "warning", f"{recipe.validator} cannot run here: its build {'; '.join(needs)}."


def _tests(fork: Fork) -> Diagnosis:
    config = fork.config
    notes = []
    if not any(isinstance(table, LitTable) for table in config.default_tables.values()):
        name = "lit" if "lit" not in config.validator else "tests"
        names = json.dumps([*config.default_validators, name])
        table = "" if name == "lit" else ', with a table [validator.tests] of kind = "lit"'
        notes.append(
            "No `lit` validator runs a pick's own tests. "
            f"Under [validate], set validators = {names}{table}."
        )
    if config.pick.regenerate and config.build:
        notes.append("Remove pick.regenerate, and tests are regenerated with the pick's own tools.")
    if not notes:
        return "ok", "lit runs a branch's own tests, and LLVM's tests of what the fork ships"
    if not config.build:
        return "ok", f"{notes[0]} It needs a [build] too."
    return "warning", " ".join(notes)


def _validators(fork: Fork) -> Diagnosis:
    """Check the validators by listing their jobs, which reads their case files and paths."""
    config = fork.config
    tip = fork.commit(fork.target)
    made = make_validators(fork, ValidateRequest(), config.default_validators, tip, BranchChanges())
    for validator in made:
        validator.jobs(config.validation.gpus, Executor(Processes(), config.launcher, 0))
    KnownFailures(config.known_failure)
    remote = config.remote_tables.values()
    needed = ["GITHUB_TOKEN"] if remote and not token() else []
    needed += (name for table in remote for name in table.variables if not os.environ.get(name))
    runnable = [gpu for gpu in config.validation.gpus if gpu in {*local_gpus(), *config.launcher}]
    within_reach = listing(runnable, 10) or "none"
    found = f"{listing(config.default_validators)}. GPUs within reach: {within_reach}"
    if needed and not fork.repo.offline:
        return "warning", f"{found}. Remote runs need {listing(dict.fromkeys(needed))}."
    return "ok", found


def _workflow(fork: Fork) -> Diagnosis | None:
    if not (paths := scheduled(fork)):
        return None
    if problems := workflow_problems(fork):
        return "warning", " ".join(problems)
    return "ok", f"{listing(path.name for path in paths)} names the Action"


def _paused(fork: Fork) -> Diagnosis:
    if branches := [pause.branch for pause in Pauses(fork.repo).all()]:
        command = at_pause(branches[0], "continue")
        return "warning", f"{listing(branches)}. Run `{command}`, or likewise `skip` or `abort`."
    return "ok", "no pick or bump is paused"
