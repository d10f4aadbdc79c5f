"""The record of a paused pick. It lives in the fork's git directory, never in the cache."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from syncer.errors import UsageError
from syncer.files import write_atomically
from syncer.git.merge import Conflict
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.phrases import listing
from syncer.pick.plan import Bumping, Options, Original
from syncer.upstream.resolve import Target


@dataclass(frozen=True)
class OpenConflict:
    """All that is needed to commit a resolution, with no help from upstream or the cache."""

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
    committed_as: ObjectId | None = None
    to_regenerate: tuple[str, ...] = ()
    """The generated tests that wait for a person to resolve their written parts."""
    edited_first: tuple[str, ...] = ()
    """Those of the regenerated tests that a person had worked on."""


@dataclass(frozen=True)
class Pause:
    branch: str
    config: str
    worktree: str
    options: Options
    before: ObjectId | None
    """Where `abort` puts the branch. None deletes it."""
    tips: tuple[ObjectId, ...]
    """Everywhere this pick has put the branch, which tells its moves from anyone else's."""
    remaining: tuple[Target, ...]
    stopped_at: ObjectId | None
    conflict: OpenConflict | None = None
    """None after a refusal, or when a run was killed before the worktree was ready."""
    bump: Bumping | None = None
    format: Literal[1] = 1

    def moving(self, old: ObjectId | None, new: ObjectId) -> "Pause":
        """Note a move of the branch. `abort` never goes back past someone else's commits."""
        before = self.before if old is None or old in self.tips else old
        return replace(self, before=before, tips=(*self.tips, new))

    def past_the_stop(self) -> "Pause":
        remaining = tuple(target for target in self.remaining if target.commit != self.stopped_at)
        return replace(self, remaining=remaining, stopped_at=None, conflict=None)


class Pauses:
    def __init__(self, repo: Repository) -> None:
        self._repo = repo
        self._home = repo.common_dir / "syncer"
        self.mutex = self._home / "mutex"

    def all(self) -> list[Pause]:
        return [_load(path) for path in sorted(self._home.glob("paused/*.json"))]

    def of(self, branch: str) -> Pause | None:
        path = self._path(branch)
        return _load(path) if path.exists() else None

    def here(self) -> Pause | None:
        """The pause whose worktree the command is run in."""
        if self._repo.root.parent != self._home / "worktrees":
            return None
        return next((pause for pause in self.all() if pause.worktree == self._repo.root.name), None)

    def choose(self, branch: str | None) -> Pause:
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

    def worktree_path(self, pause: Pause) -> Path:
        return self._home / "worktrees" / pause.worktree

    def free_worktree_name(self, branch: str) -> str:
        """A finished pick's worktree is left in place when it holds the user's own files."""
        taken = {pause.worktree for pause in self.all()}
        name = _slug(branch)
        while name in taken or (self._home / "worktrees" / name).exists():
            name += "+"
        return name

    def _path(self, branch: str) -> Path:
        digest = hashlib.sha256(branch.encode(errors="surrogateescape")).hexdigest()[:8]
        return self._home / "paused" / f"{_slug(branch)}-{digest}.json"


def _slug(branch: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", branch).strip("-")[:60] or "pick"


def _load(path: Path) -> Pause:
    try:
        return TypeAdapter(Pause).validate_python(json.loads(path.read_bytes()))
    except (ValidationError, ValueError):
        raise UsageError(
            f"Cannot read the paused pick in {path}. If a newer syncer wrote it, use that one. "
            "Otherwise delete the file: the branch and the worktree stay as they are."
        ) from None
