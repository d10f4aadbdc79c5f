"""Hands a conflict to a person in a worktree, and takes their resolution back."""

import logging
import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from syncer.errors import ConflictError, RefusedError
from syncer.fork.advice import at_pause
from syncer.fork.session import Session
from syncer.git.merge import Conflict
from syncer.git.objects import SUBMODULE_MODE, Entry, ObjectId, Patch, blobs_of, short, under
from syncer.git.pinned_clone import MADE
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
_MADE = f"--glob={MADE}*"
_MARKER = re.compile(
    rb"^(?:<{7,}|>{7,}|\|{7,}|={7}(?=\r?$)|(?:<+|>+)(?= (?:fork|upstream|backport)\b))"
    rb"(?: .*?)?(?=\r?$)|" + PROBE.encode(),
    re.MULTILINE,
)


class ConflictWorktree(Worktree):
    """The worktree of one pause. The methods here take upstream's paths, without the prefix.

    With a pin, it is a worktree of the LLVM fork's clone, and its HEAD is the pinned commit.
    """

    def __init__(self, session: Session, path: Path, branch: str, tips: Sequence[ObjectId]) -> None:
        """Refer to a worktree. `tips` are the commits that the pause has made or started from."""
        layout = session.fork.layout
        super().__init__(layout.source_repository(session), path)
        self.session, self.branch = session, branch
        self._tips = tips
        # Keeps what the worktree was given safe from `git gc`.
        self._shown_ref = f"refs/syncer/paused/{path.name}"

    def place(self, path: str) -> str:
        """Turn one of upstream's paths into the fork's, by adding the prefix."""
        return under(self.session.fork.prefix, path)

    def file(self, path: str) -> Path:
        return self.path / self.place(path)

    def open(self, step: Step, parent: ObjectId) -> Conflicted:
        """Check out a step's conflict on top of `parent`."""
        session, scratch, layout = self.session, self.session.scratch, self.session.fork.layout
        repo, head = layout.source_repository(session, parent), self._source(parent)
        conflicted = [conflict.path for conflict in step.conflicts]
        stages = blobs_of([entry for c in step.conflicts for entry in c.stages.values()])
        scratch.need(stages, repo)
        repo.copy_in(stages, scratch)
        draft = NewCommit(step.original.author, "A conflict, with its markers\n", step.edits)
        [content] = session.writer_in(repo).write_unsigned(head, [draft])
        if self.exists:
            self._keep_commits("pick")
            for path in self.in_the_way_of(content):
                aside = _move_aside(self.path / path, short(parent))
                log.warning("A pick brings a file where you had one. Yours is now %s.", aside)
        else:
            self._make_room()
            self.create(head)
        proposed = content
        if edits := {path: proposal.entry for path, proposal in step.proposals.items()}:
            draft = NewCommit(step.original.author, "A conflict, with proposals\n", edits)
            [proposed] = session.writer_in(repo).write_unsigned(content, [draft])
        repo.keep(self._shown_ref, proposed, "syncer pick")
        others = [path for path in step.edits if path not in conflicted][:_OTHER_FILES]
        self.show(
            head,
            content,
            visible=map(self.place, [*conflicted, *others]),
            unmerged={self.place(c.path): c.stages for c in step.conflicts if c.stages},
        )
        known = {c.path: self._markers_that_belong(c) for c in step.conflicts}
        marked = [p for p in conflicted if self._markers_in(step.edits.get(p)) - known[p]]
        self.rerere()
        conflict = Conflicted(
            step.original,
            step.excluded,
            parent,
            scratch.tree_of(content),
            step.conflicts,
            tuple(marked),
            {path: dict(lines) for path, lines in known.items() if lines},
        )
        # A resolution that rerere has replayed is a person's, and so better than a proposal.
        proposals = {p: step.proposals[p] for p in self.with_markers(conflict) if p in edits}
        self.propose(proposed, map(self.place, proposals), conflict.shown)
        return replace(conflict, proposals=proposals)

    def is_untouched(self, conflict: Conflicted) -> bool:
        """Whether the conflict is just as it was shown, so that nobody's work is here."""
        return (
            self.head == self._parent(conflict)
            and not self._last_own_commit(conflict)
            and not self.untracked(ignored_too=True)
            and not self._snapshot_of_edits("A look for edits")
        )

    def is_wiped(self, conflict: Conflicted) -> bool:
        """Whether a checkout or a reset has taken the conflict away, and left no work behind."""
        parent = self._parent(conflict)
        has_moved = self.head != parent or any(m.commit != parent for m in self.reflog())
        return (
            has_moved
            and self.head is not None
            and not self._last_own_commit(conflict)
            and not self.has_edits()
        )

    def check_head(self, conflict: Conflicted) -> None:
        """Refuse a worktree that has left the conflict, as its files are then no resolution."""
        head, own = self.head, self._last_own_commit(conflict)
        parent = self._parent(conflict)
        has_left_own = own and head == parent and not self.has_edits()
        if head and self._leads_on(conflict, head) and not has_left_own:
            return
        self._keep_commits("continue")
        back = f"git -C {shlex.quote(str(self.path))} checkout {short(own or parent)}"
        raise RefusedError(
            f"HEAD has moved in the conflict's worktree, so its files are not a resolution. "
            f"Go back with `{back}` and continue again, or leave the commit out with "
            f"`{at_pause(self.branch, 'skip')}`."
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
        """Return what the resolved commit changes. Raises if the resolution is unfinished."""
        self.check_head(conflict)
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
        if self.unstage_line_ends(c for c in by_hand.changes if c.path not in ours):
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
        sides = (self._parent(conflict), tree)
        before, after = (scratch.tree_of(side, fork.prefix) for side in sides)
        return scratch.diff(before, after, fork.repo)

    def edited_besides(self, conflict: Conflicted, resolution: Patch) -> list[str]:
        """The files that a resolution changed although they did not conflict."""
        scratch, fork = self.session.scratch, self.session.fork
        shown = scratch.tree_of(conflict.shown, fork.prefix)
        touched = scratch.diff(shown, resolution.after, fork.repo).paths
        return sorted(touched - {file.path for file in conflict.files})

    def preserve(self, reason: str) -> None:
        """Keep a copy of any work done here, before it is thrown away."""
        if not self.exists:
            return
        self._keep_commits(reason)
        if snapshot := self._snapshot_of_edits(f"Unfinished work, before syncer {reason}"):
            self._repo.keep(DISCARDED, snapshot, f"syncer {reason}")
            log.info("Your edits are kept as commit %s (%s).", short(snapshot), self._discarded)

    def discard(self) -> None:
        """Remove the worktree with all that it holds, as is safe if no person was given it."""
        self._repo.forget(self._shown_ref)
        self.remove()

    def close(self) -> None:
        """Remove the worktree, unless it holds files of the user's own."""
        own = []
        if self.exists:
            self._keep_commits("continue")
            own = [path for path in self.untracked(ignored_too=True) if "__pycache__" not in path]
        self._repo.forget(self._shown_ref)
        if own:
            self.unlock()
            log.warning(
                "%s holds files that are in no commit (%s), so it stays. "
                "`git worktree remove --force` deletes it.",
                self.path,
                listing(own, 3),
            )
        else:
            self._make_room()
            self.remove()

    @property
    def _discarded(self) -> str:
        is_forks = self._repo is self.session.fork.repo
        return DISCARDED if is_forks else f"{DISCARDED} in {self._repo.root}"

    def _snapshot_of_edits(self, message: str) -> ObjectId | None:
        """A commit of the tracked files, unless they are as syncer or a commit left them."""
        repo, scratch = self._repo, self.session.scratch
        snapshot = self.snapshot(message)
        parents = scratch.commit(snapshot).parents
        # Of a pin's tips, the clone has only those that something was committed on.
        tips = self.session.fork.layout.local_sources(self.session, self._tips)
        tips -= set(scratch.missing(tips))
        shown = map(repo.resolve, (self._shown_ref, f"{self._shown_ref}^"))
        known = filter(None, (self.head, *shown, *tips))
        states = (snapshot, *(parent for parent in parents if parent != self.head))
        is_new = set(map(scratch.tree_of, states)) - set(map(scratch.tree_of, known))
        return snapshot if is_new else None

    def _parent(self, conflict: Conflicted) -> ObjectId:
        return self._source(conflict.parent)

    def _source(self, commit: ObjectId) -> ObjectId:
        """The commit that holds upstream's source. A pin may give it by a tag's id."""
        return self.session.fork.layout.source_of(self.session, commit)

    def _make_room(self) -> None:
        """Move the files of a worktree that git has forgotten, as any of them may be work."""
        if self.is_forgotten:
            aside = _move_aside(self.path, "pruned")
            log.warning("git has forgotten the conflict's worktree. Its files are in %s.", aside)

    def _keep_commits(self, reason: str) -> None:
        for commit in self.keep_commits(f"syncer {reason}"):
            log.info("Your commit %s is kept (%s).", short(commit), self._discarded)

    def _last_own_commit(self, conflict: Conflicted) -> ObjectId | None:
        """The commit made here on top of the conflict that HEAD was last at."""
        visited = dict.fromkeys(filter(None, (self.head, *(m.commit for m in self.reflog()))))
        return next(
            (c for c in visited if c != self._parent(conflict) and self._leads_on(conflict, c)),
            None,
        )

    def _leads_on(self, conflict: Conflicted, commit: ObjectId) -> bool:
        """Whether a commit is the conflict's parent, or adds only what was committed here to it."""
        repo, parent = self._repo, self._parent(conflict)
        if commit == parent:
            return True
        if not repo.is_ancestor(parent, commit):
            return False
        span = f"{parent}..{commit}"
        made_here = {entry.commit for entry in self.reflog() if entry.action.startswith("commit")}
        in_no_branch = repo.commit_ids(span, "--not", "--branches", "--remotes", "--tags", _MADE)
        return made_here.union(in_no_branch).issuperset(repo.commit_ids(span))

    def _check_resolved(self, conflict: Conflicted) -> None:
        again = at_pause(self.branch, "continue")
        if marked := self.with_markers(conflict):
            raise ConflictError(
                f"Conflict markers are still in {listing(map(self.place, marked))}. Resolve "
                f"them in {self.path}, then run `{again}` again."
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
                f"`git add` each to keep it or `git rm` it, then run `{again}` again."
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


def _move_aside(path: Path, suffix: str) -> Path:
    aside = path.with_name(f"{path.name}~{suffix}")
    while os.path.lexists(aside):
        aside = aside.with_name(f"{aside.name}_")
    return path.rename(aside)


def _markers(content: bytes) -> Counter[str]:
    return Counter(line.decode(errors="replace") for line in _MARKER.findall(content))


def _known(conflict: Conflicted, path: str) -> Counter[str]:
    return Counter(conflict.known_markers.get(path, {}))


def _is_meant_for_pick(untracked: str, prefix: str) -> bool:
    """Whether an untracked path may belong in the commit. Build directories and backups do not."""
    return untracked.startswith(prefix) and not re.search(r"(/|\.p?orig|\.sw.|~\w*)$", untracked)
