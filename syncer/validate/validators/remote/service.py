"""The protocol of a CI service, by which runs on any of them are started and followed alike.

A new kind is a module here with a `Service`, a row in `SERVICES` in validator.py, and a
`RemoteTable` in the config.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from syncer.github.commits import Commits
from syncer.github.connection import Connection
from syncer.github.workflows import RecentRuns
from syncer.validate.results import Result
from syncer.validate.validator import Job, JobContext


class WaitingError(Exception):
    """The run cannot start until a person has done something, such as opening a PR."""


class LostError(Exception):
    """The run was cancelled before it began, or the server has forgotten it."""


@dataclass(frozen=True)
class RunRequest:
    """What a service is asked to run, and its way to the fork on GitHub."""

    job: Job
    context: JobContext
    gpus: Sequence[str]
    fork_branch: str
    connection: Connection
    commits: Commits
    recent: RecentRuns | None = None
    """A shared listing of runs, for a caller that looks at many in turn."""


@dataclass(frozen=True)
class RunState:
    """Where a run is, and whether it has ended."""

    url: str
    """The run's address, which changes when a queued build starts."""
    ending: str | None
    """How the run ended, or None while it runs. It changes if the run is repeated in place."""


class Service(Protocol):
    """A CI service, made from its table and a `RunRequest`. That may raise UsageError."""

    def new_ticket(self) -> str:
        """Check that a run can start, and return what `find` needs. Raises WaitingError."""

    def start(self, ticket: str) -> str | None:
        """Trigger a run, exactly once, and return its URL if the server tells it."""

    def find(self, ticket: str, since: float) -> str | None:
        """The URL of the run that this ticket started, if it started one."""

    def look(self, url: str) -> RunState:
        """The state of a run now. Raises LostError."""

    def collect(self, url: str) -> list[Result]:
        """The results of a run that has ended."""

    def clean_up(self, url: str) -> None:
        """Undo what a run that has ended did to the service, or warn. It may be called again."""
