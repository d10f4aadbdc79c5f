"""The kinds of step, and a plan: the frozen value that `plan` prints and `pick` carries out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal

from syncer.fork.trailers import ADAPTED_FROM, RESOLVED_BY, Purpose
from syncer.git.merge import Conflict
from syncer.git.objects import Author, Edits, Entry, ObjectId, short
from syncer.upstream.resolve import ResolvedCommit

APPLIES_CLEANLY = "applies cleanly"


@dataclass(frozen=True)
class Pick(ResolvedCommit):
    """Apply an upstream commit."""

    note: str = ""
    """Why it is picked, if it was not named."""
    instead_of: ObjectId | None = None
    """The named commit whose live version it leads to."""
    purpose: Purpose | None = None
    cures: tuple[str, ...] = ()
    """The cases that `find-fix` has shown to fail without it."""
    kind: Literal["pick"] = "pick"


@dataclass(frozen=True)
class Omit:
    """Leave an upstream commit out, for a reason that is known before any merge."""

    commit: ObjectId
    pr: int | None
    reason: str
    is_refused: bool = False
    instead_of: ObjectId | None = None
    kind: Literal["omit"] = "omit"


@dataclass(frozen=True)
class Revert:
    """Revert `undoes`, the fork's pick of an upstream commit."""

    commit: ObjectId
    pr: int | None
    undoes: ObjectId
    note: str = ""
    kind: Literal["revert"] = "revert"


@dataclass(frozen=True)
class LocalRevert:
    """Undo an upstream commit that the base has."""

    commit: ObjectId
    pr: int | None
    reason: str = ""
    """The user's words, for the message."""
    note: str = ""
    kind: Literal["local-revert"] = "local-revert"


@dataclass(frozen=True)
class Replay:
    """Apply one of the fork's own commits again, on a new base or another target."""

    commit: ObjectId
    pr: int | None = None
    kind: Literal["replay"] = "replay"


Todo = Pick | Omit | Revert | LocalRevert | Replay


@dataclass(frozen=True)
class Original:
    """A thing to do, with the subject, message and author that its new commit inherits."""

    todo: Todo
    subject: str
    message: str
    author: Author


class Action(StrEnum):
    """How a step turns out."""

    PICK = "pick"
    SKIP = "skip"
    CONFLICT = "conflict"
    REFUSE = "refuse"


@dataclass(frozen=True)
class Proposal:
    """What the rules make of one conflicted file."""

    entry: Entry
    rules: tuple[str, ...]


@dataclass(frozen=True)
class AdaptedFrom:
    """The commit of another branch whose version of a change is taken."""

    commit: ObjectId
    branch: str


@dataclass(frozen=True)
class Settlement:
    """How a step's conflicts were resolved, as its commit's trailers record that."""

    resolved: tuple[str, ...]
    """The paths that were in conflict."""
    edited: tuple[str, ...] = ()
    """The other paths that the resolution changes."""
    by: tuple[str, ...] = ()
    """The rules and the resolver that had a part in it."""
    adapted_from: AdaptedFrom | None = None

    @property
    def credits(self) -> list[str]:
        """The trailers that say whose resolution it is."""
        source = self.adapted_from
        lines = [f"{ADAPTED_FROM}: {source.commit} on {source.branch}"] if source else []
        return lines + [f"{RESOLVED_BY}: {resolver}" for resolver in self.by]

    @property
    def description(self) -> str:
        if source := self.adapted_from:
            return f"conflicts settled as in {short(source.commit)}, on {source.branch}"
        return f"conflicts settled by {' and '.join(self.by)}"


CauseKind = Literal["missing", "patch", "pick", "base", "step", "unexplained"]

_CAUSES: dict[CauseKind, str] = {
    "missing": "the fork lacks upstream's",
    "patch": "the fork's own patch",
    "pick": "the fork's pick",
    "base": "the base has",
    "step": "an earlier step takes",
    "unexplained": "the fork's copy differs from upstream's, and no commit was found to say why",
}


@dataclass(frozen=True)
class Cause:
    """A commit behind one hunk of a conflict."""

    path: str
    line: int | None
    """Where the hunk is in the fork's file. None for a conflict over the whole file."""
    kind: CauseKind
    commit: ObjectId | None
    subject: str

    @property
    def is_in_fork(self) -> bool:
        """Whether the commit is one of the fork's patches."""
        return self.kind in ("patch", "pick")

    @property
    def description(self) -> str:
        words = _CAUSES[self.kind]
        return f"{words} {short(self.commit)} {self.subject}" if self.commit else words


@dataclass(frozen=True)
class Step:
    """One thing to do, and what comes of doing it."""

    original: Original
    action: Action
    reason: str = ""
    edits: Edits = field(default_factory=dict)
    conflicts: tuple[Conflict, ...] = ()
    excluded: tuple[str, ...] = ()
    """The globs that left something out."""
    fork_commit: ObjectId | None = None
    settlement: Settlement | None = None
    """How it comes to apply, if git alone leaves it in conflict."""
    proposals: Mapping[str, Proposal] = field(default_factory=dict)
    """For the conflicted paths that the rules can settle."""
    causes: tuple[Cause, ...] = ()

    @property
    def todo(self) -> Todo:
        return self.original.todo

    @property
    def purpose(self) -> Purpose | None:
        return self.todo.purpose if isinstance(self.todo, Pick) else None

    @property
    def stops(self) -> bool:
        return self.action in (Action.CONFLICT, Action.REFUSE)

    def settled(self, edits: Edits, settlement: Settlement) -> "Step":
        """This conflicting step, with the edits that settle it."""
        action, reason = Action.PICK, settlement.description
        if not edits:
            action, reason = Action.SKIP, f"{reason}, and then it changes nothing"
        return replace(
            self, action=action, reason=reason, edits=edits, conflicts=(), settlement=settlement
        )


@dataclass(frozen=True)
class PickOptions:
    """The flags of a pick, which also hold for what is left after a pause."""

    exclude: tuple[str, ...] = ()
    allow_open: bool = False
    allow_reverted: bool = False
    with_deps: bool = False
    with_fixes: bool = False
    is_revert: bool = False
    """Whether the command is `revert`."""
    reason: str = ""
    resolve: bool = False
    """Whether to commit what the rules or the resolver propose for a conflict."""
    reuse: Literal["any", "merged", "none"] = "any"
    """Which adaptations to take. `merged` leaves out those still on a branch of picks."""
    search_bound: int | None = None
    """The most prerequisites to try, in place of the config's bound."""
    targets: tuple[str, ...] = ()
    """All the targets of one `pick` for several. A resolution on one goes on to the others."""
    kind: Literal["pick"] = "pick"


@dataclass(frozen=True)
class BumpOptions:
    """The facts from which a paused bump's remaining patches are worked out again."""

    origin: ObjectId
    """The fork's commit before the bump."""
    sync: ObjectId
    base: ObjectId
    keep: tuple[ObjectId, ...] = ()
    drop: tuple[ObjectId, ...] = ()
    replays: tuple[ObjectId, ...] = ()
    """The patches that are to follow the sync."""
    kind: Literal["bump"] = "bump"


@dataclass(frozen=True)
class BackportOptions:
    """The settings of a backport, which also hold after a pause."""

    is_whole: bool
    """Whether its paths start at the root, because it edits more than upstream's source."""
    resolve: bool = False
    """Whether to commit what the rules or the resolver propose for a conflict."""
    kind: Literal["backport"] = "backport"


Operation = PickOptions | BumpOptions | BackportOptions


@dataclass(frozen=True)
class Plan:
    """The steps of a pick or a bump, and where they go."""

    branch: str
    origin: ObjectId
    """Where the branch is, or starts if it is new."""
    start: ObjectId
    """The commit that the steps go on: the origin, or a bump's sync."""
    branch_exists: bool
    operation: Operation
    steps: tuple[Step, ...]

    @property
    def stop(self) -> Step | None:
        """The first step that conflicts or is refused."""
        return next((step for step in self.steps if step.stops), None)

    def first(self, action: Action) -> Step | None:
        return next((step for step in self.steps if step.action is action), None)
