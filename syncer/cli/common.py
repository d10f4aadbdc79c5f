"""The options that every command takes, and the way in which every command ends."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from syncer.cli.progress import showing_progress
from syncer.cli.terminal import show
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
        return (self.directory or Path()).absolute()

    @property
    def config_path(self) -> Path | None:
        return self.cwd / self.config if self.config else None

    def repository(self) -> "Repository":
        from syncer.git.repository import Repository

        return Repository(self.cwd, self.offline)

    def fork(self) -> "Fork":
        from syncer.sequencer.paused import open_fork

        return open_fork(self.repository(), self.config_path)


def with_common_options(command: Callable[..., Page]) -> Callable[..., None]:
    """Give Typer the command's own options and `Common`'s, and print the page that it returns."""
    shared = inspect.signature(Common).parameters

    def run(**arguments: Any) -> None:
        common = Common(**{name: arguments.pop(name) for name in shared})
        with showing_progress(common.verbose):
            page = command(common, **arguments)
        raise typer.Exit(show(page, common.as_json))

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared.values()]
    run.__doc__ = command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
