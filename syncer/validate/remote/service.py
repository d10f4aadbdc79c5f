"""What GitHub Actions and Jenkins each have to do, for their runs to be followed alike."""

from dataclasses import dataclass
from typing import Protocol

from syncer.validate.results import Result


class WaitingError(Exception):
    """The run cannot start until a person has done something, such as opening a PR."""


class LostError(Exception):
    """The run was cancelled before it began, or the server has forgotten it."""


@dataclass(frozen=True)
class RunState:
    url: str
    """It changes when a queued build starts."""
    ending: str | None
    """None while it runs. It changes if the run is repeated in place."""


class Service(Protocol):
    def new_ticket(self) -> str:
        """Check that a run can start, and return what `find` needs. Raises WaitingError."""

    def start(self, ticket: str) -> str | None:
        """Trigger a run, exactly once. Its URL, if the server tells that."""

    def find(self, ticket: str, since: float) -> str | None:
        """The URL of the run that this ticket started, if it started one."""

    def look(self, url: str) -> RunState:
        """Raises LostError."""

    def collect(self, url: str) -> list[Result]:
        """The results of a run that has ended."""
