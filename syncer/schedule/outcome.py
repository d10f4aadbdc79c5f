"""What a run did about each branch, and what it needs a person for."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from syncer.errors import SyncerError
from syncer.fork import trailers
from syncer.git.objects import ObjectId
from syncer.pick.plan import Prerequisite
from syncer.review.commit_range import CommitRange
from syncer.schedule.desired import SkippedChange, and_more
from syncer.validate.results import Result, Verdict

State = Literal[
    "ready", "pushed", "open", "queued", "closed", "elsewhere", "attention", "error", "done"
]
"""`done` is never shown: the fork has all of that branch."""

AttentionKind = Literal[
    "paused", "conflict", "failed", "refused", "incomplete", "ready", "reverted", "fix"
]
"""The most urgent comes first."""


@dataclass(frozen=True)
class Attention:
    """One thing that waits for a person, and the one command to run about it."""

    kind: AttentionKind
    branch: str
    summary: str
    next: str
    target: str
    url: str | None = None


class NextStep(NamedTuple):
    """What a branch needs from a person."""

    kind: AttentionKind
    words: str
    command: str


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
    brief: str = ""
    """The summary for a list, where it should not depend on how closely the branch was tried."""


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
    subject: str = ""
    picks: tuple[ObjectId, ...] = ()
    """The upstream commits that the branch holds."""
    next_step: NextStep | None = None
    """What a person does next, if nothing blocks the branch."""

    @property
    def waits_for(self) -> NextStep | None:
        """What the branch needs from a person, whether or not that is trouble."""
        if not (blocker := self.blocker):
            return self.next_step
        is_unjudged = blocker.kind == "failed" and self.verdict not in (None, Verdict.FAILED)
        kind: AttentionKind = "incomplete" if is_unjudged else blocker.kind
        return NextStep(kind, blocker.brief or blocker.summary, blocker.command)

    def describe(self, commit_range: CommitRange) -> None:
        """Note which commits the branch holds, and name it after those that were asked for."""
        self.commit, self.picks = commit_range.tip, tuple(commit_range.sources)
        commits = [one for one in commit_range.commits if one.sync] or commit_range.patches
        wanted = [one for one in commits if not trailers.purpose(one.commit.message)] or commits
        tag = commit_range.session.fork.config.fork.subject_prefix
        self.subject = and_more([one.commit.subject.removeprefix(tag).strip() for one in wanted])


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
    attention: list[Attention] = field(default_factory=list)

    @property
    def everything(self) -> list[BranchOutcome]:
        return [*filter(None, [self.target]), *self.outcomes]


class BrokenBuildError(Exception):
    """Nothing can be built here, with or without the branch's commits."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.detail)
        self.result = result
