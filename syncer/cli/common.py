"""The options that every command takes, and the way in which every command ends."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from syncer.cli.progress import showing_progress
from syncer.cli.terminal import show
from syncer.errors import UsageError
from syncer.report.page import Page

if TYPE_CHECKING:
    from syncer.fork.fork import Fork
    from syncer.git.repository import Repository


@dataclass(frozen=True)
class Common:
    """The options that every command takes."""

    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False
    offline: Annotated[bool, typer.Option("--offline", help="Touch no network.")] = False
    config: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="Read this, not syncer.toml.")
    ] = None
    directory: Annotated[
        Path | None, typer.Option("-C", metavar="DIR", help="Run as if started in DIR.")
    ] = None
    verbose: Annotated[
        bool, typer.Option("-v", "--verbose", help="Show each program that is run.")
    ] = False

    @property
    def cwd(self) -> Path:
        try:
            return (self.directory or Path()).absolute()
        except FileNotFoundError:
            raise UsageError("The current directory has been removed. Go to the fork.") from None

    @property
    def config_path(self) -> Path | None:
        return self.cwd / self.config if self.config else None

    def repository(self) -> "Repository":
        from syncer.git.repository import Repository

        return Repository(self.cwd, self.offline)

    def fork(self) -> "Fork":
        from syncer.sequencer.continuing import open_fork

        return open_fork(self.repository(), self.config_path)


@dataclass(frozen=True)
class Targeted(Common):
    """The options of a command that works for a branch of the fork."""

    targets: Annotated[
        list[str] | None,
        typer.Option("--target", metavar="BRANCH", help="The fork's branch that this is for."),
    ] = None

    def forks(self, revision: str | None = None, every: bool = False) -> "list[Fork]":
        """The fork for each --target, or else for a revision's target, or for `every` one."""
        from syncer.fork import targets

        fork = super().fork()
        if self.targets:
            named = targets.expand(fork, self.targets)
            return [targets.looking_at(one, revision) for one in named] if revision else named
        if revision:
            fork = fork.for_target(targets.target_of(fork, revision))
            return [targets.looking_at(fork, revision)]
        return targets.expand(fork, targets.configured_globs(fork)) if every else [fork]

    def fork(self, revision: str | None = None) -> "Fork":
        fork, *others = self.forks(revision)
        if others:
            raise UsageError("This command takes one --target. Run it once for each.")
        return fork


@dataclass(frozen=True)
class Committing(Common):
    """The options of a command that writes commits."""

    signoff: Annotated[
        bool, typer.Option("--signoff", help="Add your Signed-off-by line to each commit.")
    ] = False

    def repository(self) -> "Repository":
        repo = super().repository()
        repo.signoff = self.signoff
        return repo


@dataclass(frozen=True)
class CommittingToTarget(Committing, Targeted):
    """The options of a command that writes commits for a branch of the fork."""


def with_common_options(command: Callable[..., Page]) -> Callable[..., None]:
    """Give Typer the command's own options and `Common`'s, and print the page that it returns."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    def run(**arguments: Any) -> None:
        common = first.annotation(**{name: arguments.pop(name) for name in shared})
        with showing_progress(common.verbose):
            page = command(common, **arguments)
        raise typer.Exit(show(page, common.as_json))

    parameters = [*own, *shared.values()]
    run.__doc__ = command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
