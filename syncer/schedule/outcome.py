"""What a run did about one branch, and what it needs a person for."""

from dataclasses import dataclass, field
from typing import Literal

from syncer.errors import SyncerError
from syncer.git.objects import ObjectId
from syncer.pick.plan import Prerequisite
from syncer.schedule.wants import Aside
from syncer.validate.results import Result, Verdict

State = Literal[
    "ready", "pushed", "open", "queued", "closed", "elsewhere", "attention", "error", "done"
]
"""`done` is never shown: the fork has all of that branch."""


@dataclass(frozen=True)
class Trouble:
    kind: Literal["conflict", "failed", "reverted", "refused"]
    summary: str
    command: str
    """What a person runs to take it over."""
    identity: object
    """While this is the same, it is the same trouble, and nobody is told again."""
    files: tuple[str, ...] = ()
    prerequisites: tuple[Prerequisite, ...] = ()
    failures: tuple[Result, ...] = ()
    afterwards: str = ""
    """The command that hands it back."""


@dataclass
class Outcome:
    branch: str
    refs: list[str]
    state: State = "done"
    detail: str = ""
    commit: ObjectId | None = None
    pr: int | None = None
    url: str | None = None
    verdict: Verdict | None = None
    trouble: Trouble | None = None
    error: SyncerError | None = None
    writes: list[str] = field(default_factory=list)
    """What this run changed, in words."""


@dataclass(frozen=True)
class Run:
    mode: str | None
    outcomes: list[Outcome]
    asides: list[Aside]
    error: SyncerError | None = None
    """What stopped it before any branch."""
