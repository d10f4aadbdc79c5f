"""Hands a conflict to a person in a worktree, and takes their resolution back."""

import logging
import re
import shlex
from collections import Counter
from pathlib import Path

from syncer.errors import ConflictError, RefusedError
from syncer.fork.session import Session
from syncer.git.merge import Conflict
from syncer.git.objects import SUBMODULE_MODE, Entry, ObjectId, Patch, blobs_of, short, under
from syncer.git.worktree import DISCARDED, Worktree
from syncer.git.writer import NewCommit
from syncer.phrases import listing
from syncer.sequencer.pause import Conflicted
from syncer.sequencer.steps import Step

log = logging.getLogger(__name__)

PROBE = "SYNCER-PROBE"
"""Ends the lines that a test is given while it is regenerated. It counts as a conflict marker."""

# Besides the conflicts, this many of the commit's other files are checked out to read.
_OTHER_FILES = 100
_MARKER = re.compile(
    rb"^(?:<{7,}|>{7,}|\|{7,}|={7}(?=\r?$)|(?:<+|>+)(?= (?:fork|upstream)\b))"
    rb"(?: .*?)?(?=\r?$)|" + PROBE.encode(),
    re.MULTILINE,
)


class ConflictWorktree(Worktree):
    """The worktree of one pause. The methods here take upstream's paths, without the prefix."""

    def __init__(self, session: Session, path: Path) -> None:
        super().__init__(session.fork.repo, path)
        self.session = session
        # Keeps what the worktree was given safe from `git gc`.
        self._shown_ref = f"refs/syncer/paused/{path.name}"

    def place(self, path: str) -> str:
        """One of upstream's paths as the fork has it."""
        return under(self.session.fork.prefix, path)

    def file(self, path: str) -> Path:
        return self.path / self.place(path)

    def open(self, step: Step, parent: ObjectId) -> Conflicted:
        """Check out a step's conflict on top of `parent`."""
        session, scratch, repo = self.session, self.session.scratch, self.session.fork.repo
        conflicted = [conflict.path for conflict in step.conflicts]
        stages = blobs_of([entry for c in step.conflicts for entry in c.stages.values()])
        scratch.need(stages, repo)
        repo.copy_in(stages, scratch)
        draft = NewCommit(step.original.author, "A conflict, with its markers\n", step.edits)
        [content] = session.writer.write_unsigned(parent, [draft])
        repo.keep(self._shown_ref, content, "syncer pick")
        if self.exists:
            for file in self.in_the_way_of(content):
                aside = file.rename(file.with_name(f"{file.name}~{short(parent)}"))
                log.warning("A pick brings a file where you had one. Yours is now %s.", aside)
        else:
            self.create(parent)
        others = [path for path in step.edits if path not in conflicted][:_OTHER_FILES]
        self.show(
            parent,
            content,
            visible=map(self.place, [*conflicted, *others]),
            unmerged={self.place(c.path): c.stages for c in step.conflicts if c.stages},
        )
        known = {c.path: self._markers_that_belong(c) for c in step.conflicts}
        marked = [p for p in conflicted if self._markers_in(step.edits.get(p)) - known[p]]
        self.rerere()
        return Conflicted(
            step.original,
            step.excluded,
            parent,
            scratch.tree_of(content),
            step.conflicts,
            tuple(marked),
            {path: dict(lines) for path, lines in known.items() if lines},
        )

    def with_markers(self, conflict: Conflicted) -> list[str]:
        """The conflicted files that hold markers on disk now."""
        return [
            c.path
            for c in conflict.files
            if self.file(c.path).is_file()
            and _markers(self.file(c.path).read_bytes()) - _known(conflict, c.path)
        ]

    def unresolved(self, conflict: Conflicted) -> list[str]:
        """The files that still have markers, and those that never had any and are not staged."""
        unmerged, marked = self.unmerged(), self.with_markers(conflict)
        return [
            c.path
            for c in conflict.files
            if c.path in marked
            or (self.place(c.path) in unmerged and c.path not in conflict.marked)
        ]

    def take_resolution(self, conflict: Conflicted) -> Patch:
        """The resolved commit's changes to the fork's copy. Refuses unfinished work."""
        self._check_resolved(conflict)
        scratch, fork = self.session.scratch, self.session.fork
        edited, ours = self.unstaged(), {self.place(c.path) for c in conflict.files}
        added = {p for p in self.untracked(ignored_too=False) if _is_meant_for_pick(p, fork.prefix)}
        if stray := sorted((edited - ours) | added):
            raise ConflictError(
                f"In {self.path}, these are not staged: {listing(stray)}. `git add --sparse` "
                "those that belong in the pick, restore or move the rest, and continue again."
            )
        self.stage(edited | self.unmerged())
        tree = self.write_tree()
        by_hand = scratch.diff(conflict.shown, tree, fork.repo)
        outside = sorted(p for p in by_hand.paths if not p.startswith(f"{fork.prefix}/"))
        if fork.prefix and outside:
            raise RefusedError(
                f"A pick may not touch anything outside {fork.prefix}, but these are staged: "
                f"{listing(outside)}. Undo that in {self.path}, and commit it separately."
            )
        for place, old, new in by_hand.changes:
            if place not in ours and self._markers_in(new) - self._markers_in(old):
                raise ConflictError(f"Conflict markers are in {self.path / place}. Remove them.")
        self.rerere()
        before, after = (scratch.tree_of(side, fork.prefix) for side in (conflict.parent, tree))
        return scratch.diff(before, after, fork.repo)

    def preserve(self, conflict: Conflicted | None, reason: str) -> None:
        """Keep a copy of any work done here, before it is thrown away."""
        if not self.exists or not (conflict or self.unstaged()):
            return
        snapshot = self.snapshot(f"Unfinished work, before syncer {reason}")
        if not conflict or self.session.scratch.tree_of(snapshot) != conflict.shown:
            self.session.fork.repo.keep(DISCARDED, snapshot, f"syncer {reason}")
            log.info("Your edits are kept as commit %s (%s).", short(snapshot), DISCARDED)

    def close(self) -> None:
        """Remove the worktree, unless it holds files of the user's own."""
        self.session.fork.repo.forget(self._shown_ref)
        own = self.untracked(ignored_too=True) if self.exists else []
        if own := [path for path in own if "__pycache__" not in path]:
            log.warning(
                "%s holds files that are in no commit (%s), so it stays. "
                "`git worktree remove --force` deletes it.",
                self.path,
                listing(own, 3),
            )
        else:
            self.remove()

    def _check_resolved(self, conflict: Conflicted) -> None:
        if marked := self.with_markers(conflict):
            raise ConflictError(
                f"Conflict markers are still in {listing(map(self.place, marked))}. Resolve "
                f"them in {self.path}, then run `syncer continue` again."
            )
        undecided = self.unresolved(conflict)
        for file in conflict.files:
            if file.path in undecided and file.theirs and file.theirs.mode == SUBMODULE_MODE:
                entry = shlex.quote(f"{SUBMODULE_MODE},{file.theirs.id},{self.place(file.path)}")
                raise ConflictError(
                    f"The submodule {self.place(file.path)} is undecided. To take upstream's "
                    f"commit, run `git update-index --cacheinfo {entry}` in {self.path}."
                )
        if undecided:
            raise ConflictError(
                f"Still undecided: {listing(map(self.place, undecided))}. In {self.path}, "
                "`git add` each to keep it or `git rm` it, then run `syncer continue` again."
            )

    def _markers_that_belong(self, file: Conflict) -> Counter[str]:
        """The marker-like lines that a file holds on purpose, as a test of a diagnostic may."""
        base, ours, theirs = map(self._markers_in, (file.base, file.ours, file.theirs))
        return ours | theirs | (ours + theirs - base)

    def _markers_in(self, entry: Entry | None) -> Counter[str]:
        if entry is None or not entry.is_regular_file:
            return Counter()
        self.session.scratch.need([entry.id], self.session.fork.repo)
        return _markers(self.session.scratch.read(entry.id))


def _markers(content: bytes) -> Counter[str]:
    return Counter(line.decode(errors="replace") for line in _MARKER.findall(content))


def _known(conflict: Conflicted, path: str) -> Counter[str]:
    return Counter(conflict.known_markers.get(path, {}))


def _is_meant_for_pick(untracked: str, prefix: str) -> bool:
    """Whether an untracked path may belong in the commit. Build directories and backups do not."""
    return untracked.startswith(prefix) and not re.search(r"(/|\.orig|\.sw.|~\w*)$", untracked)
