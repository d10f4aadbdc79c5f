"""A plan: the frozen value that `plan` prints and `pick` carries out."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from syncer.git.merge import Conflict
from syncer.git.objects import Author, Edits, ObjectId, short
from syncer.upstream.resolve import Target

APPLIES_CLEANLY = "applies cleanly"


class Action(StrEnum):
    PICK = "pick"
    SKIP = "skip"
    CONFLICT = "conflict"
    REFUSE = "refuse"


@dataclass(frozen=True)
class Options:
    exclude: tuple[str, ...] = ()
    allow_open: bool = False
    allow_reverted: bool = False
    with_deps: bool = False
    with_fixes: bool = False


@dataclass(frozen=True)
class Original:
    """An upstream commit, with all that its pick takes from it but the content."""

    target: Target
    subject: str
    message: str
    author: Author


@dataclass(frozen=True)
class Step:
    original: Original
    action: Action
    reason: str = ""
    edits: Edits = field(default_factory=dict)
    conflicts: tuple[Conflict, ...] = ()
    excluded: tuple[str, ...] = ()
    """The globs that left something out."""
    fork_commit: ObjectId | None = None

    @property
    def stops(self) -> bool:
        return self.action in (Action.CONFLICT, Action.REFUSE)


@dataclass(frozen=True)
class Fix:
    """A later upstream commit that says it fixes or follows another."""

    commit: ObjectId
    pr: int | None
    subject: str
    follows: ObjectId
    partial_revert: bool

    @property
    def relation(self) -> str:
        return f"{'partly reverts' if self.partial_revert else 'follows up'} {short(self.follows)}"


@dataclass(frozen=True)
class Prerequisite:
    commit: ObjectId
    pr: int | None
    subject: str
    needed_by: ObjectId
    tests_only: bool


@dataclass(frozen=True)
class Obstacle:
    """Why no set of earlier commits was found for a commit of the series."""

    commit: ObjectId
    at: ObjectId
    """The commit that still conflicts: the same one, or one that it needs."""
    paths: tuple[str, ...]
    patches: tuple[ObjectId, ...]
    """The fork's own commits that are in the way."""
    bound_hit: bool


@dataclass(frozen=True)
class Needs:
    prerequisites: tuple[Prerequisite, ...]
    obstacles: tuple[Obstacle, ...]
    test_globs: tuple[str, ...]
    """Excluding these spares the prerequisites that are for tests only."""
    bound: int
    taken: bool = False


@dataclass(frozen=True)
class Bumping:
    """What it takes to work out a bump's patches again."""

    origin: ObjectId
    """The fork's commit before the bump."""
    sync: ObjectId
    base: ObjectId
    keep: tuple[ObjectId, ...] = ()
    drop: tuple[ObjectId, ...] = ()


@dataclass(frozen=True)
class Plan:
    branch: str
    start: ObjectId
    """The commit that the picks go on."""
    branch_exists: bool
    options: Options
    steps: tuple[Step, ...]
    fixes: tuple[Fix, ...] = ()
    """The follow-ups that the steps leave out."""
    needs: Needs | None = None
    """Only if the named commits conflict."""
    bump: Bumping | None = None
    origin: ObjectId | None = None
    """Where the branch is or starts, when `start` is a sync that is not on it yet."""

    def first(self, action: Action) -> Step | None:
        return next((step for step in self.steps if step.action is action), None)


@dataclass(frozen=True)
class Outcome:
    """What a command did. The steps that it committed have their `fork_commit`."""

    plan: Plan
    is_paused: bool = False
    worktree: Path | None = None
    """Where the conflict waits."""
    replayed: tuple[str, ...] = ()
    """The conflicted files that rerere has resolved."""
