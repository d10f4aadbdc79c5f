"""The fork's targets: which there are, and which one a branch is meant for."""

import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from syncer.errors import UsageError
from syncer.fork.fork import Fork

OURS = "syncer/"
_FOR_ANOTHER = re.compile(r"syncer/onto/(.+?)/(?:auto/)?[^/]+")
_KEY = "branch.{}.syncer-target"


def configured_globs(fork: Fork) -> list[str]:
    """The names and globs of the targets, with `fork.branch` first."""
    config = fork.config
    tracked = (glob for entry in config.track for glob in entry.branches)
    watched = (glob for rule in config.watch for glob in rule.branches)
    return list(dict.fromkeys([config.fork.branch, *config.fork.branches, *tracked, *watched]))


def is_configured(fork: Fork, branch: str) -> bool:
    return any(fnmatchcase(branch, glob) for glob in configured_globs(fork))


def is_glob(word: str) -> bool:
    return any(sign in word for sign in "*?[")


def expand(fork: Fork, globs: Sequence[str], branches: Iterable[str] | None = None) -> list[Fork]:
    """The fork for each name, and for each match of a glob among its own or the given branches."""
    if branches is None:
        branches = fork.repo.branch_names() if any(map(is_glob, globs)) else []
    known = sorted(name for name in branches if not name.startswith(OURS))
    names = (
        name
        for glob in globs
        for name in ([one for one in known if fnmatchcase(one, glob)] if is_glob(glob) else [glob])
    )
    if found := [fork.for_target(name) for name in dict.fromkeys(names)]:
        return found
    raise UsageError(f"No branch of the fork matches {globs[0]}. Fetch it, or check its name.")


def namespace(fork: Fork) -> str:
    """How the names start that syncer gives to the target's branches."""
    return f"{OURS}onto/{fork.target}/" if fork.other_target else OURS


def branch_name(fork: Fork, name: str) -> str:
    """The whole name of a branch for the target. Another config may have taken the usual one."""
    usual = namespace(fork) + name
    is_taken = recorded_target(fork, usual) not in (None, fork.target)
    return f"{OURS}onto/{fork.target}/{name}" if is_taken else usual


def record_target(fork: Fork, branch: str) -> None:
    """Let a new branch remember its target. git renames and deletes the record with it."""
    if branch != fork.target and fork.repo.settings.get(_KEY.format(branch)) != fork.target:
        fork.repo.configure(_KEY.format(branch), fork.target)


def recorded_target(fork: Fork, branch: str) -> str | None:
    """The target that syncer made a branch for. In another clone, only its name can tell."""
    repo = fork.repo
    noted = repo.settings.get(_KEY.format(branch))
    if noted and repo.branch_tip(branch):
        return noted if noted == fork.target or noted in repo.branch_names() else None
    named = _FOR_ANOTHER.fullmatch(branch)
    return named[1] if named else None


def target_of(fork: Fork, revision: str) -> str:
    """The target that a revision is, or was made for, or else adds the fewest commits to."""
    repo, branch = fork.repo, _branch_of(fork, revision)
    if target := recorded_target(fork, branch):
        return target
    globs = configured_globs(fork)
    if is_configured(fork, branch) and (branch in globs or branch in repo.branch_names()):
        return branch
    if branch == "HEAD" and (target := _target_of_workflow(fork)):
        return target
    if len(globs) == 1 or not (commit := _resolve(fork, revision)):
        return fork.target
    tips = {one.target: _resolve(fork, one.target) for one in expand(fork, globs)}
    added = {name: len(repo.commit_ids(commit, f"^{tip}")) for name, tip in tips.items() if tip}
    return min(added, key=added.__getitem__, default=fork.target)


def target_of_new_commits(fork: Fork, branch: str | None, onto: str | None, is_named: bool) -> str:
    """The target of a pick or bump. With `is_named`, a branch for another one is refused."""
    if not is_named:
        is_known = branch and (recorded_target(fork, branch) or _resolve(fork, branch))
        start = branch if is_known else onto
        return target_of(fork, start) if start else fork.target
    if branch and (other := recorded_target(fork, branch)) not in (None, fork.target):
        raise UsageError(f"{branch} is for {other}, not {fork.target}. Choose another --branch.")
    return fork.target


def looking_at(fork: Fork, revision: str) -> Fork:
    """The fork, with its advice aimed at the revision that a command looks at."""
    branch = _branch_of(fork, revision)
    if branch == fork.target:
        return fork
    return fork.on(branch) if fork.repo.has_branch(branch) else fork.on(None, revision)


def _branch_of(fork: Fork, revision: str) -> str:
    """The name of the branch that a revision is, without its remote. Any other stays as it is."""
    repo = fork.repo
    if revision == "HEAD":
        revision = repo.symbolic_ref("HEAD") or revision
    remote = re.escape(repo.home_remote or "")
    return re.sub(rf"^(refs/heads/|(refs/remotes/)?{remote}/)", "", revision)


def _target_of_workflow(fork: Fork) -> str | None:
    """The target that a GitHub workflow runs for. Its checkout has no branch to tell by."""
    name = os.environ.get("GITHUB_BASE_REF") or os.environ.get("GITHUB_REF_NAME")
    return name if name and is_configured(fork, name) else None


def _resolve(fork: Fork, revision: str) -> str | None:
    repo = fork.repo
    return repo.resolve(revision) or repo.remote_tip(revision)
