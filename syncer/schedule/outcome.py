"""What a run did about one branch, and what it needs a person for."""

from dataclasses import dataclass, field
from typing import Literal

from syncer.errors import SyncerError
from syncer.git.objects import ObjectId
from syncer.pick.plan import Prerequisite
from syncer.schedule.desired import SkippedChange
from syncer.validate.results import Result, Verdict

State = Literal[
    "ready", "pushed", "open", "queued", "closed", "elsewhere", "attention", "error", "done"
]
"""`done` is never shown: the fork has all of that branch."""


@dataclass(frozen=True)
class Blocker:
    """Why a scheduled branch needs a person, and the command that takes it over."""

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
class BranchOutcome:
    """What a run did about one branch."""

    branch: str
    refs: list[str]
    state: State = "done"
    detail: str = ""
    commit: ObjectId | None = None
    pr: int | None = None
    url: str | None = None
    verdict: Verdict | None = None
    blocker: Blocker | None = None
    error: SyncerError | None = None
    writes: list[str] = field(default_factory=list)
    """What this run changed, in words."""
    broken_build: Result | None = None
    """A build's error that is the machine's or the target's, and that kept the branch back."""
    target: str = ""


@dataclass(frozen=True)
class ScheduledRun:
    """The result of `run`."""

    mode: str | None
    outcomes: list[BranchOutcome]
    skipped: list[SkippedChange]
    error: SyncerError | None = None
    """What stopped it before any branch."""
    target: BranchOutcome | None = None
    """The trouble of the fork's own branch, if nothing could be built on it."""

    @property
    def everything(self) -> list[BranchOutcome]:
        return [*filter(None, [self.target]), *self.outcomes]


class BrokenBuildError(Exception):
    """Nothing can be built here, with or without the branch's commits."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.detail)
        self.result = result
