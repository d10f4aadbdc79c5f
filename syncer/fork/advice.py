"""The commands that syncer advises, written so that they work when pasted into a shell.

Each keeps the config, the target and the branch of the command that gives the advice.
"""

import shlex

from syncer.fork.fork import Fork
from syncer.fork.targets import namespace

_WRITERS = ("pick", "revert", "bump", "backport")
_READERS = ("status", "scan", "carried")
_WITHOUT_TARGET = ("untrack", "decline", "doctor")


def advised(fork: Fork, command: str, *words: str) -> str:
    """A command of syncer's. With a --branch or --onto among `words`, it goes there."""
    place = [] if {"--branch", "--onto"} & set(words) else _place(fork, command)
    arguments = [*words, *place]
    is_plain = command in _WITHOUT_TARGET or any(a.startswith(namespace(fork)) for a in arguments)
    target = ["--target", fork.other_target] if fork.other_target and not is_plain else []
    return shlex.join(["syncer", command, *arguments, *target, *config_flag(fork)])


def advised_git(fork: Fork, *words: str) -> str:
    """A command of git's that commits to the branch at hand, or else to the target."""
    repo = fork.repo
    branch = fork.existing_branch or fork.target
    if not (checkout := repo.checkout_of(branch)):
        return f"git switch {shlex.quote(branch)} && {shlex.join(['git', *words])}"
    elsewhere = [] if checkout == repo.root else ["-C", str(checkout)]
    return shlex.join(["git", *elsewhere, *words])


def at_pause(branch: str, *words: str) -> str:
    """A `continue`, `skip` or `abort` command for one branch, whose pause knows the rest."""
    return shlex.join(["syncer", *words, "--branch", branch])


def handing_back(fork: Fork, branch: str) -> str:
    """The commands that end a resolved conflict, and bring its branch to GitHub."""
    return f"{at_pause(branch, 'continue')} && {advised(fork, 'propose', branch)}"


def config_flag(fork: Fork) -> list[str]:
    """Name a config that would not be found. From the top, its path holds in another clone too."""
    if fork.has_usual_config:
        return []
    path, root = fork.config_path.parent.resolve() / fork.config_path.name, fork.repo.root
    is_near = fork.repo.started_in == root and path.is_relative_to(root)
    return ["--config", str(path.relative_to(root) if is_near else path)]


def _place(fork: Fork, command: str) -> list[str]:
    if command in _READERS:
        revision = fork.existing_branch or fork.onto
        return ["--branch", revision] if revision else []
    if command not in _WRITERS:
        return []
    onto = ["--onto", fork.onto] if fork.onto and not fork.existing_branch else []
    return [*onto, "--branch", fork.branch] if fork.branch else onto
