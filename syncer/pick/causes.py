"""Says why a step conflicts, by blaming the lines of each hunk.

A hunk conflicts because the fork's lines differ from those that upstream's commit started from.
Either upstream changed them in a commit that the fork lacks, or the fork's side did. So the lines
are traced back through both histories. `git blame` will not do: it cannot name who deleted a line.
"""

import logging
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from syncer.fork.state import ForkState
from syncer.git.command import FetchError
from syncer.git.merge import Conflict
from syncer.git.mirror import Mirror
from syncer.git.objects import Commit, Entry, FileChange, ObjectId, Patch, Source
from syncer.patches.commits import Patches
from syncer.patches.compare import source_paths
from syncer.patches.lines import ChangedLines, Hunk, lines_of
from syncer.sequencer.steps import Action, Cause, CauseKind, LocalRevert, Pick, Revert, Step

log = logging.getLogger(__name__)

Span = tuple[int, int]
"""A half-open range of lines. An empty one is the gap before a line."""

_FILES_BLAMED = 30
_EDITS_BLAMED = 300
"""How many of upstream's edits to one file are traced."""


class Edit(NamedTuple):
    """One commit's edit to one file."""

    kind: CauseKind
    commit: ObjectId
    subject: str
    old: Entry | None
    new: Entry | None
    source: Source


class FileHistories:
    """Upstream's edits to single files since the fork's base, each read once."""

    def __init__(self, state: ForkState) -> None:
        self._state, self._session = state, state.session
        self._bound = state.session.fork.config.pick.max_prerequisites
        self._edits: dict[str, list[ObjectId]] = {}

    def earlier_edits(self, commit: ObjectId | None, paths: Sequence[str]) -> list[ObjectId]:
        """The commits after the base that edit these files, oldest first, up to before `commit`."""
        upstream, patches = self._session.upstream, self._session.patches
        if unknown := [path for path in paths if path not in self._edits]:
            since = self._state.ancestry.last_merged
            commits = upstream.graph.ordered(
                upstream.mirror.edits_since(upstream.tip, since, unknown)
            )
            patches.load(commits)
            for path in unknown:
                self._edits[path] = [c for c in commits if path in patches.patch(c).paths]
        rank = upstream.graph.rank
        return [other for p in paths for other in self._edits[p] if rank(other) < rank(commit)]

    def on_the_same_lines(self, commit: ObjectId, path: str) -> list[ObjectId]:
        """The earlier commits that edit or touch the lines that `commit` edits, newest first."""
        earlier = self.edits_before(commit, path, self._bound)
        if not earlier or commit not in self._edits[path]:
            return []
        edits = [*earlier, *_edits_of("missing", self._session.patches, [commit], {path})]
        *history, own = (lines.hunks for lines in self.lines(edits))
        spans = [(hunk.old_start, hunk.old_end) for hunk in own]
        if not spans:  # a change of mode
            return [earlier[-1].commit]
        found = []
        for edit, its_hunks in zip(earlier[::-1], history[::-1], strict=True):
            if any(_meets(hunk, span) for hunk in its_hunks for span in spans):
                found.append(edit.commit)
            spans = [_before(span, its_hunks) for span in spans]
        return found

    def edits_before(self, commit: ObjectId, path: str, most: int = 0) -> list[Edit]:
        """A file's `earlier_edits`, or only the last few if `most` is given."""
        commits = self.earlier_edits(commit, [path])[-most:]
        return _edits_of("missing", self._session.patches, commits, {path})

    def lines(self, edits: Sequence[Edit]) -> list[ChangedLines]:
        """What each edit does to its file."""
        scratch, found = self._session.scratch, dict[str, ChangedLines]()
        for source in {edit.source for edit in edits}:
            numbered = ((str(at), edit) for at, edit in enumerate(edits) if edit.source is source)
            found |= lines_of(scratch, [FileChange(at, e.old, e.new) for at, e in numbered], source)
        return [found[str(at)] for at in range(len(edits))]


class Blame:
    """Names the commits behind the conflicts of steps that start from one commit of the fork."""

    def __init__(self, state: ForkState) -> None:
        self._state, self._session = state, state.session
        self.histories = FileHistories(state)
        self._sources = cache(self._find_sources)

    def causes(self, step: Step, earlier: Sequence[Step]) -> tuple[Cause, ...]:
        """At least one cause for each hunk, source files first. `earlier` are the steps before."""
        is_test = self._session.fork.tests
        conflicts = sorted(step.conflicts, key=lambda c: c.path in is_test)[:_FILES_BLAMED]
        try:
            self.histories.earlier_edits(step.todo.commit, [self._path(step, c) for c in conflicts])
            found = [cause for c in conflicts for cause in self._of_file(step, c, earlier)]
        except FetchError as error:
            log.warning("Could not look for the cause of a conflict. %s", error)
            return ()
        return tuple(dict.fromkeys(found))

    def patches_in_the_way(self, step: Step, earlier: Sequence[Step]) -> tuple[ObjectId, ...]:
        """The fork's commits that wrote conflicting lines where no missing commit did."""
        causes = self.causes(step, earlier)
        explained = {(c.path, c.line) for c in causes if c.kind == "missing"}
        own = (c for c in causes if c.is_in_fork and (c.path, c.line) not in explained)
        return tuple(dict.fromkeys(cause.commit for cause in own if cause.commit))

    def _of_file(self, step: Step, conflict: Conflict, earlier: Sequence[Step]) -> Iterable[Cause]:
        commit, path = step.todo.commit, self._path(step, conflict)
        is_pick = isinstance(step.todo, Pick)
        upstreams = self.histories.edits_before(commit, path, _EDITS_BLAMED) if is_pick else []
        forks = self._fork_edits(step, {path, conflict.path}, earlier)
        taken = {other.todo.commit for other in earlier if other.action is Action.PICK}

        def causes(line: int | None, theirs: Iterable[Edit], ours: Iterable[Edit]) -> list[Cause]:
            missing = [e for e in theirs if e.commit not in taken and not self._is_held(e.commit)]
            # Lines that the fork took from an earlier upstream commit are only out of date.
            found = []
            for edit in ours:
                sources = (
                    self._sources(edit.commit, path) if edit.kind == "patch" else [edit.commit]
                )
                if not (missing and sources and all(self._is_before(s, commit) for s in sources)):
                    is_pick = edit.kind == "patch" and sources
                    found.append(edit._replace(kind="pick") if is_pick else edit)
            return [
                Cause(conflict.path, line, e.kind, e.commit, e.subject) for e in found + missing
            ]

        def whole_file(line: int | None) -> list[Cause]:
            """Where lines tell nothing: who added or removed the file, or else last edited it."""
            sides = (upstreams or self._moves(step, conflict), forks)
            births = ([e for e in side if not (e.old and e.new)][-1:] for side in sides)
            found = [] if conflict.base and conflict.ours else causes(line, *births)
            lacking = (e for e in reversed(sides[0]) if causes(line, [e], []))
            found = found or causes(line, filter(None, [next(lacking, None)]), forks[-1:])
            if not found and upstreams:
                # The fork has upstream's last edit, so its pick must have left this file out.
                picks = self._state.provenance.picks_of(upstreams[-1].commit)[:1]
                commits = (held.pick.commit for held in picks)
                found = [Cause(conflict.path, line, "pick", c.id, c.subject) for c in commits]
            return found or [Cause(conflict.path, line, "unexplained", None, "")]

        if not (differences := self._contested(conflict)):
            yield from whole_file(None)
            return
        upstream_lines, fork_lines = map(self.histories.lines, (upstreams, forks))
        for hunk in differences:
            theirs = _writers(upstreams, upstream_lines, (hunk.old_start, hunk.old_end))
            ours = _writers(forks, fork_lines, (hunk.new_start, hunk.new_end))
            line = hunk.new_start + 1
            yield from causes(line, theirs, ours) or whole_file(line)

    def _contested(self, conflict: Conflict) -> list[Hunk]:
        """Where the fork's file differs from the one that the step expects, at the step's edits."""
        if not (conflict.base and conflict.ours and conflict.theirs):
            return []
        sides = {"ours": conflict.ours, "theirs": conflict.theirs}
        changes = [FileChange(name, conflict.base, side) for name, side in sides.items()]
        lines = lines_of(self._session.scratch, changes, self._session.fork.repo)
        ours, theirs = lines["ours"], lines["theirs"]
        return [
            hunk
            for hunk in ours.hunks
            if any(
                hunk.old_start <= t.old_end and t.old_start <= hunk.old_end for t in theirs.hunks
            )
        ]

    def _path(self, step: Step, conflict: Conflict) -> str:
        """Upstream's name for a conflicted file, which either side may have renamed."""
        if isinstance(step.todo, Revert):
            return conflict.path
        patch = self._session.patches.patch(step.todo.commit)
        changes = (patch.reversed() if isinstance(step.todo, LocalRevert) else patch).changes
        if conflict.base:
            names = [path for path, old, _ in changes if old == conflict.base]
        else:
            names = [path for path, _, new in changes if new and new == conflict.theirs]
        return conflict.path if conflict.path in names or not names else names[0]

    def _moves(self, step: Step, conflict: Conflict) -> list[Edit]:
        """The missing commit that made the directory which the step adds a file to."""
        upstream, patches = self._session.upstream, self._session.patches
        directory = self._path(step, conflict).rpartition("/")[0]
        if not directory or self._state.vendored_tree.has_directory(directory):
            return []
        since = self._state.ancestry.last_merged
        first = upstream.mirror.edits_since(upstream.tip, since, [directory])[:1]
        return [
            Edit("missing", c, patches.commit(c).subject, None, None, upstream.mirror)
            for c in first
            if c != step.todo.commit
        ]

    def _fork_edits(self, step: Step, paths: set[str], earlier: Sequence[Step]) -> list[Edit]:
        """The edits that led to the fork's version of a file, oldest first."""
        state, edits = self._state, self._base_edits(step, paths)
        for carried in state.stack.patches:
            edits += _edits("patch", carried.commit, carried.patch, paths)
        if isinstance(step.todo, Revert):
            undone = step.todo.undoes
            edits = list(takewhile(lambda edit: edit.commit != undone, edits[::-1]))[::-1]
        for path in sorted(paths):
            old = state.vendored_tree.file(path)
            for other in earlier:
                if other.action is Action.PICK and path in other.edits:
                    new, source = other.edits[path], state.vendored_tree.source
                    edits.append(
                        Edit("step", other.todo.commit, other.original.subject, old, new, source)
                    )
                    old = new
        return edits

    def _base_edits(self, step: Step, paths: set[str]) -> list[Edit]:
        """The base's edits that the step's commit never saw: later ones, or a release branch's."""
        state, session, base = self._state, self._session, self._state.base
        since = state.ancestry.last_merged
        if isinstance(step.todo, LocalRevert) or state.ancestry.descends_from(
            session.patches.commit(step.todo.commit)
        ):
            since = step.todo.commit
        if since == base.commit:
            return []
        mirror = base.source if isinstance(base.source, Mirror) else session.base_mirror
        if mirror.missing([base.commit, since]):
            return []
        commits = mirror.touching([base.commit, f"^{since}"], sorted(paths), newest=_EDITS_BLAMED)
        return _edits_of("base", Patches(session.scratch, mirror), commits, paths)

    def _find_sources(self, commit: ObjectId, path: str) -> list[ObjectId]:
        """The upstream commits that one of the fork's patches brought to a file.

        Asking for all of a commit's sources would compare it with years of upstream's history.
        """
        provenance, patches = self._state.provenance, self._session.patches
        carried = self._state.history.patch(self._state.history.commit(commit))
        if named := provenance.trailer_sources(carried.commit):
            return named
        own_paths = source_paths(carried.patch, self._session.fork.tests)
        return [
            source
            for source in self.histories.earlier_edits(None, [path])
            if carried.commit in provenance.naming(source)
            or source_paths(patches.patch(source), self._session.fork.tests) == own_paths
            if any(held.pick.commit == carried.commit for held in provenance.picks_of(source))
        ]

    def _is_held(self, commit: ObjectId) -> bool:
        return self._state.contains.commit(commit).is_held

    def _is_before(self, source: ObjectId, commit: ObjectId) -> bool:
        rank = self._session.upstream.graph.rank
        return rank(source) < rank(commit)


def _edits(kind: CauseKind, commit: Commit, patch: Patch, paths: set[str]) -> list[Edit]:
    """A commit's edits to these files."""
    changes = () if paths.isdisjoint(patch.paths) else patch.changes
    return [
        Edit(kind, commit.id, commit.subject, old, new, patch.source)
        for path, old, new in changes
        if path in paths
    ]


def _edits_of(
    kind: CauseKind, patches: Patches, commits: Sequence[ObjectId], paths: set[str]
) -> list[Edit]:
    """The edits that some of a mirror's commits make to these files."""
    patches.load(commits)
    return [e for c in commits for e in _edits(kind, patches.commit(c), patches.patch(c), paths)]


def _writers(edits: Sequence[Edit], history: Sequence[ChangedLines], span: Span) -> list[Edit]:
    """The edits that last wrote a span's lines or deleted lines from it, newest first."""
    lines, gaps = set(range(*span)), set(range(span[0], span[1] + 1))
    found = []
    for edit, changed in zip(edits[::-1], history[::-1], strict=True):
        is_writer, its_hunks = False, changed.hunks
        for hunk in its_hunks:
            written = range(hunk.new_start, hunk.new_end)
            around = range(hunk.new_start, hunk.new_end + 1)
            shrinks = hunk.old_end - hunk.old_start > len(written)
            is_empty = span[0] == span[1] or not written
            if not lines.isdisjoint(written) or (
                shrinks and is_empty and not gaps.isdisjoint(around)
            ):
                is_writer = True
                gaps.difference_update(around)
        found += [edit] if is_writer else []
        if not (lines or gaps):
            break
        lines = set(changed.traced_back(lines))
        gaps = {_before((gap, gap), its_hunks)[0] for gap in gaps}
    return found


def _meets(hunk: Hunk, span: Span) -> bool:
    """Whether a hunk edits a span or its neighbouring lines, over which git conflicts too."""
    return hunk.new_start <= span[1] and span[0] <= hunk.new_end


def _before(span: Span, edits: Sequence[Hunk]) -> Span:
    """Where a span of lines was before these edits, widened by those that it overlaps."""
    start, end = span
    for hunk in edits:
        if hunk.new_start <= span[0]:
            inside = span[0] <= hunk.new_end
            start = hunk.old_start if inside else span[0] - hunk.new_end + hunk.old_end
        if hunk.new_start <= span[1]:
            end = max(0, span[1] - hunk.new_end) + hunk.old_end
    return start, end
