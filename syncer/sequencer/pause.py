"""The record of a paused pick or bump. It lives in the fork's git directory, never in the cache."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from syncer.errors import UsageError
from syncer.files import write_atomically
from syncer.fork.advice import at_pause
from syncer.git.merge import Conflict
from syncer.git.objects import ObjectId
from syncer.git.repository import CONFLICT_WORKTREES, Repository
from syncer.phrases import listing
from syncer.sequencer.steps import Operation, Original, Proposal, Todo


@dataclass(frozen=True)
class Running:
    """The phase in which nothing waits for a person. It is found only after a kill."""

    kind: Literal["running"] = "running"


@dataclass(frozen=True)
class Refused:
    """The phase in which the first remaining step was refused."""

    kind: Literal["refused"] = "refused"


@dataclass(frozen=True)
class Conflicted:
    """The phase in which the first remaining step's conflict waits in the worktree.

    It holds all that it takes to commit a resolution, with no help from upstream or the cache.
    """

    original: Original
    excluded: tuple[str, ...]
    parent: ObjectId
    shown: ObjectId
    """The tree that the worktree was given, markers and all."""
    files: tuple[Conflict, ...]
    marked: tuple[str, ...]
    """The files that were given conflict markers."""
    known_markers: dict[str, dict[str, int]]
    """For each file, the marker-like lines that its two sides had anyway."""
    regenerated: tuple[str, ...] = ()
    to_regenerate: tuple[str, ...] = ()
    """The generated tests that wait for a person to resolve their written parts."""
    edited_first: tuple[str, ...] = ()
    """Those of the regenerated tests that a person had worked on."""
    proposals: dict[str, Proposal] = field(default_factory=dict)
    """The files that were given the rules' resolution in place of their markers."""
    kind: Literal["conflicted"] = "conflicted"


@dataclass(frozen=True)
class Resolved:
    """The phase in which the resolution is committed, and the branch may not have moved yet."""

    conflict: Conflicted
    commit: ObjectId
    kind: Literal["resolved"] = "resolved"


Phase = Running | Refused | Conflicted | Resolved


@dataclass(frozen=True)
class Pause:
    """A pick or a bump that has begun and not ended.

    It is stored as JSON, with these fields as keys. A new field needs a default, so that the
    pauses of earlier releases still open.
    """

    branch: str
    config: str
    """The config's path, which may be relative to the git directory."""
    worktree: str
    operation: Operation
    before: ObjectId | None
    """Where `abort` puts the branch. None deletes it."""
    tips: tuple[ObjectId, ...]
    """Everywhere that this has put the branch, which tells its moves from anyone else's."""
    remaining: tuple[Todo, ...]
    phase: Phase
    config_text: str | None = None
    """The config as it was, because a checkout of another branch may take the file away."""
    signoff: bool = False
    format: Literal[2] = 2

    @property
    def conflict(self) -> Conflicted | None:
        """The conflict that the worktree was given."""
        phase = self.phase.conflict if isinstance(self.phase, Resolved) else self.phase
        return phase if isinstance(phase, Conflicted) else None

    def moving(self, old: ObjectId | None, new: ObjectId) -> "Pause":
        """Note a move of the branch. `abort` never goes back past someone else's commits."""
        before = self.before if old is None or old in self.tips else old
        return replace(self, before=before, tips=(*self.tips, new))

    def command(self, verb: str) -> str:
        """`continue`, `skip` or `abort` for this pause, which may be one of several."""
        return at_pause(self.branch, verb)

    def past_the_stop(self) -> "Pause":
        """The pause without the step that it stopped at."""
        if isinstance(self.phase, Running):
            return self
        return replace(self, remaining=self.remaining[1:], phase=Running())


class Pauses:
    """The pauses of one repository, one for each branch."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo
        self._home = repo.common_dir / "syncer"
        self._worktrees = repo.common_dir / CONFLICT_WORKTREES
        self.mutex = self._home / "mutex"

    def all(self) -> list[Pause]:
        return [_load(path) for path in sorted(self._home.glob("paused/*.json"))]

    def of(self, branch: str) -> Pause | None:
        path = self._path(branch)
        return _load(path) if path.exists() else None

    def here(self) -> Pause | None:
        """The pause whose worktree the command is run in."""
        inside = self._repo.started_in
        if not inside.is_relative_to(self._worktrees):
            return None
        return next((p for p in self.all() if inside.is_relative_to(self.worktree_path(p))), None)

    def choose(self, branch: str | None) -> Pause:
        """Find the pause on a branch, or else the one of this worktree, or the only one."""
        if chosen := self.of(branch) if branch else self.here():
            return chosen
        pauses = self.all()
        names = listing([pause.branch for pause in pauses], most=20)
        if not pauses:
            raise UsageError("No pick is paused, and no bump. Start one with `syncer pick`.")
        if branch:
            raise UsageError(f"No pick is paused on {branch}. Paused: {names}.")
        if len(pauses) > 1:
            raise UsageError(f"Several picks are paused. Choose one with --branch: {names}.")
        return pauses[0]

    def save(self, pause: Pause) -> Pause:
        path = self._path(pause.branch)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(asdict(pause), indent=1).encode())
        return pause

    def drop(self, pause: Pause) -> None:
        self._path(pause.branch).unlink(missing_ok=True)

    def portable(self, config: Path) -> str:
        """A config's path, in a form that follows a move or a copy of the fork."""
        path, git_dir = config.parent.resolve() / config.name, self._repo.common_dir
        return os.path.relpath(path, git_dir) if path.is_relative_to(git_dir.parent) else str(path)

    def config_path(self, pause: Pause) -> Path:
        return Path(os.path.normpath(self._repo.common_dir / pause.config))

    def worktree_path(self, pause: Pause) -> Path:
        return self._worktrees / pause.worktree

    def resolver_path(self, branch: str) -> Path:
        """Where `pick.resolver` works on a branch's conflict. No pause's worktree has this name."""
        return self._worktrees / f"{self._path(branch).stem}.resolver"

    def free_worktree_name(self, branch: str) -> str:
        """Choose a name for a branch's worktree that no pause or leftover directory has."""
        taken = {pause.worktree for pause in self.all()}
        name = _slug(branch)
        while name in taken or (self._worktrees / name).exists():
            name += "+"
        return name

    def _path(self, branch: str) -> Path:
        digest = hashlib.sha256(branch.encode(errors="surrogateescape")).hexdigest()[:8]
        return self._home / "paused" / f"{_slug(branch)}-{digest}.json"


def _slug(branch: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", branch).strip("-")[:60] or "pick"


def _load(path: Path) -> Pause:
    try:
        record = json.loads(path.read_bytes())
        current = from_format_1(record) if record["format"] == 1 else record
        return TypeAdapter(Pause).validate_python(current)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(
            f"Cannot read the paused pick in {path}. If a newer syncer wrote it, use that one. "
            "Otherwise delete the file: the branch and the worktree stay as they are."
        ) from None


Record = dict[str, Any]


def from_format_1(old: Record) -> Record:
    """Convert the record of a pause from format 1 to format 2."""
    operation = {**old["bump"], "kind": "bump"} if old.get("bump") else old["options"]
    remaining = list(map(_todo, old["remaining"]))
    return {
        **old,
        "operation": operation,
        "remaining": remaining,
        "phase": _phase(old),
        "format": 2,
    }


def _todo(old: Record) -> Record:
    if reason := old.get("refusal") or old.get("skip"):
        return {**old, "kind": "omit", "reason": reason, "is_refused": bool(old.get("refusal"))}
    if old.get("replays"):
        return {**old, "kind": "replay"}
    return {**old, "kind": "revert" if old.get("undoes") else "pick"}


def _phase(old: Record) -> Record:
    if not (conflict := old.get("conflict")):
        return {"kind": "refused" if old["stopped_at"] else "running"}
    original = {**conflict["original"], "todo": _todo(conflict["original"]["target"])}
    conflicted = {**conflict, "original": original, "kind": "conflicted"}
    if commit := conflict.get("committed_as"):
        return {"kind": "resolved", "conflict": conflicted, "commit": commit}
    return conflicted
