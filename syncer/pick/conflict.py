"""Handing a conflict to a person in a worktree, and taking their resolution back."""

import logging
import re
import shlex
from collections import Counter
from pathlib import Path

from syncer.errors import ConflictError, RefusedError
from syncer.fork.workspace import Workspace
from syncer.git.merge import Conflict
from syncer.git.objects import SUBMODULE_MODE, Entry, ObjectId, Patch, blobs_of, short, under
from syncer.git.worktree import DISCARDED, Worktree
from syncer.git.writer import NewCommit
from syncer.phrases import listing
from syncer.pick.pause import OpenConflict
from syncer.pick.plan import Step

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


class Desk:
    """The worktree of one paused pick. Its methods take upstream's paths, without the prefix."""

    def __init__(self, space: Workspace, path: Path) -> None:
        self.space = space
        self.worktree = Worktree(space.fork.repo, path)
        # Keeps what the worktree was given safe from `git gc`.
        self._shown_ref = f"refs/syncer/paused/{path.name}"

    def place(self, path: str) -> str:
        return under(self.space.fork.prefix, path)

    def file(self, path: str) -> Path:
        return self.worktree.path / self.place(path)

    def open(self, step: Step, parent: ObjectId) -> OpenConflict:
        space, store, repo = self.space, self.space.store, self.space.fork.repo
        conflicted = [conflict.path for conflict in step.conflicts]
        stages = blobs_of([entry for c in step.conflicts for entry in c.stages.values()])
        store.need(stages, repo)
        repo.copy_in(stages, store)
        draft = NewCommit(step.original.author, "A conflict, with its markers\n", step.edits)
        [content] = space.writer.write_unsigned(parent, [draft])
        repo.keep(self._shown_ref, content, "syncer pick")
        if self.worktree.exists:
            for file in self.worktree.in_the_way_of(content):
                aside = file.rename(file.with_name(f"{file.name}~{short(parent)}"))
                log.warning("A pick brings a file where you had one. Yours is now %s.", aside)
        else:
            self.worktree.create(parent)
        others = [path for path in step.edits if path not in conflicted][:_OTHER_FILES]
        self.worktree.show(
            parent,
            content,
            visible=map(self.place, [*conflicted, *others]),
            unmerged={self.place(c.path): c.stages for c in step.conflicts if c.stages},
        )
        known = {c.path: self._markers_that_belong(c) for c in step.conflicts}
        marked = [p for p in conflicted if self._markers_in(step.edits.get(p)) - known[p]]
        self.worktree.rerere()
        return OpenConflict(
            step.original,
            step.excluded,
            parent,
            store.tree_of(content),
            step.conflicts,
            tuple(marked),
            {path: dict(lines) for path, lines in known.items() if lines},
        )

    def with_markers(self, conflict: OpenConflict) -> list[str]:
        """The conflicted files that hold markers on disk now."""
        return [
            c.path
            for c in conflict.files
            if self.file(c.path).is_file()
            and _markers(self.file(c.path).read_bytes()) - _known(conflict, c.path)
        ]

    def unresolved(self, conflict: OpenConflict) -> list[str]:
        """Taking the markers out resolves a file. Where there were none, `git add` must."""
        unmerged, marked = self.worktree.unmerged(), self.with_markers(conflict)
        return [
            c.path
            for c in conflict.files
            if c.path in marked
            or (self.place(c.path) in unmerged and c.path not in conflict.marked)
        ]

    def take_resolution(self, conflict: OpenConflict) -> Patch:
        """The resolved commit's changes to the fork's copy. Refuses unfinished work."""
        self._check_resolved(conflict)
        worktree, store, fork = self.worktree, self.space.store, self.space.fork
        edited, ours = worktree.unstaged(), {self.place(c.path) for c in conflict.files}
        added = {
            p for p in worktree.untracked(ignored_too=False) if _is_meant_for_pick(p, fork.prefix)
        }
        if stray := sorted((edited - ours) | added):
            raise ConflictError(
                f"In {worktree.path}, these are not staged: {listing(stray)}. `git add --sparse` "
                "those that belong in the pick, restore or move the rest, and continue again."
            )
        worktree.stage(edited | worktree.unmerged())
        tree = worktree.write_tree()
        by_hand = store.diff(conflict.shown, tree, fork.repo)
        outside = sorted(p for p in by_hand.paths if not p.startswith(f"{fork.prefix}/"))
        if fork.prefix and outside:
            raise RefusedError(
                f"A pick may not touch anything outside {fork.prefix}, but these are staged: "
                f"{listing(outside)}. Undo that in {worktree.path}, and commit it separately."
            )
        for place, old, new in by_hand.changes:
            if place not in ours and self._markers_in(new) - self._markers_in(old):
                raise ConflictError(
                    f"Conflict markers are in {worktree.path / place}. Remove them."
                )
        worktree.rerere()
        before, after = (store.tree_of(side, fork.prefix) for side in (conflict.parent, tree))
        return store.diff(before, after, fork.repo)

    def preserve(self, conflict: OpenConflict | None, reason: str) -> None:
        """Keep a copy of any work done here, before it is thrown away."""
        if not self.worktree.exists or not (conflict or self.worktree.unstaged()):
            return
        snapshot = self.worktree.snapshot(f"Unfinished work, before syncer {reason}")
        if not conflict or self.space.store.tree_of(snapshot) != conflict.shown:
            self.space.fork.repo.keep(DISCARDED, snapshot, f"syncer {reason}")
            log.info("Your edits are kept as commit %s (%s).", short(snapshot), DISCARDED)

    def close(self) -> None:
        self.space.fork.repo.forget(self._shown_ref)
        worktree = self.worktree
        own = worktree.untracked(ignored_too=True) if worktree.exists else []
        if own := [path for path in own if "__pycache__" not in path]:
            log.warning(
                "%s holds files that are in no commit (%s), so it stays. "
                "`git worktree remove --force` deletes it.",
                worktree.path,
                listing(own, 3),
            )
        else:
            worktree.remove()

    def _check_resolved(self, conflict: OpenConflict) -> None:
        if marked := self.with_markers(conflict):
            raise ConflictError(
                f"Conflict markers are still in {listing(map(self.place, marked))}. Resolve "
                f"them in {self.worktree.path}, then run `syncer continue` again."
            )
        undecided = self.unresolved(conflict)
        for file in conflict.files:
            if file.path in undecided and file.theirs and file.theirs.mode == SUBMODULE_MODE:
                entry = shlex.quote(f"{SUBMODULE_MODE},{file.theirs.id},{self.place(file.path)}")
                raise ConflictError(
                    f"The submodule {self.place(file.path)} is undecided. To take upstream's "
                    f"commit, run `git update-index --cacheinfo {entry}` in {self.worktree.path}."
                )
        if undecided:
            raise ConflictError(
                f"Still undecided: {listing(map(self.place, undecided))}. In {self.worktree.path}, "
                "`git add` each to keep it or `git rm` it, then run `syncer continue` again."
            )

    def _markers_that_belong(self, file: Conflict) -> Counter[str]:
        """Some files, such as tests of a diagnostic, hold marker-like lines on purpose."""
        base, ours, theirs = map(self._markers_in, (file.base, file.ours, file.theirs))
        return ours | theirs | (ours + theirs - base)

    def _markers_in(self, entry: Entry | None) -> Counter[str]:
        if entry is None or not entry.is_regular_file:
            return Counter()
        self.space.store.need([entry.id], self.space.fork.repo)
        return _markers(self.space.store.read(entry.id))


def _markers(content: bytes) -> Counter[str]:
    return Counter(line.decode(errors="replace") for line in _MARKER.findall(content))


def _known(conflict: OpenConflict, path: str) -> Counter[str]:
    return Counter(conflict.known_markers.get(path, {}))


def _is_meant_for_pick(untracked: str, prefix: str) -> bool:
    """A new file beside tracked ones may be, unlike a build directory or an editor's backup."""
    return untracked.startswith(prefix) and not re.search(r"(/|\.orig|\.sw.|~\w*)$", untracked)
