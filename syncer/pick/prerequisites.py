"""The earlier upstream commits that a series needs in order to apply.

Line numbers nominate the commits that touched the same lines, and trial merges prove the set:
with it the series is clean, and without any one member it conflicts. These are needs of the text
only. `building` finds those of the compiler.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from glob import escape
from pathlib import Path

from syncer.fork.state import ForkState
from syncer.git.diffs import Hunk, hunks
from syncer.git.objects import ObjectId, blobs_of
from syncer.globs import Globs
from syncer.pick.merging import SeriesMerger
from syncer.pick.plan import Needs, Obstacle, Prerequisite
from syncer.progress import stage
from syncer.sequencer.steps import Action, Pick, PickOptions, Revert, Step, Todo

log = logging.getLogger(__name__)


@stage("Looking for prerequisites")
def find_prerequisites(state: ForkState, series: Sequence[Todo], options: PickOptions) -> Needs:
    log.info("Looking for the commits that would make this apply")
    return _Search(state, series, options).run()


def with_prerequisites(
    state: ForkState, series: Sequence[Todo], extra: Iterable[Todo]
) -> list[Todo]:
    """Merge commits into a series by upstream's order. An undo stays just before its PR."""
    position = state.session.upstream.graph.position
    ranks, rank = {}, len(position)
    for todo in reversed(series):
        rank = ranks[todo] = (
            rank if isinstance(todo, Revert) else position.get(todo.commit, len(position))
        )
    return sorted([*series, *extra], key=lambda t: ranks[t] if t in ranks else position[t.commit])


class _Search:
    def __init__(self, state: ForkState, series: Sequence[Todo], options: PickOptions) -> None:
        self._state = state
        self._session = state.session
        self._series = list(series)
        self._options = replace(options, allow_open=True)
        self._merger = SeriesMerger(state, self._options)
        self._bound = state.session.fork.config.pick.max_prerequisites
        self._tests = state.session.fork.tests
        self._needed_by: dict[ObjectId, ObjectId] = {}
        """For each candidate, the commit of the series on whose account it was taken."""
        self._edits: dict[str, list[ObjectId]] = {}
        self._hunks: dict[str, dict[ObjectId, list[Hunk]]] = {}

    def run(self) -> Needs:
        obstacles = []
        while step := self._conflict(self._needed_by):
            commit = step.todo.commit
            root = self._needed_by.get(commit, commit)
            more = self._unused(self._on_the_same_lines(step))
            patches = () if more else self._in_the_way(step)
            more = more or ([] if patches else self._unused(self._earlier_edits(step)))
            more = more or ([] if patches else self._unused(self._under_former_names(step)))
            bounded = len(self._needed_by) + len(more) > self._bound
            if more and not bounded:
                self._needed_by |= dict.fromkeys(more, root)
                continue
            paths = tuple(conflict.path for conflict in step.conflicts)
            obstacles.append(Obstacle(root, commit, paths, patches, bounded))
            # The rest of the series is searched as if this commit were skipped.
            self._series = [todo for todo in self._series if todo.commit != root]
            self._needed_by = {c: by for c, by in self._needed_by.items() if by != root}
        needed = self._pruned(list(self._needed_by))
        tests_only, test_files = self._needed_for_tests_alone(needed)
        found = []
        for commit in self._session.upstream.graph.ordered(needed):
            pr = self._state.chains.citations.pr(commit)
            subject = self._session.patches.commit(commit).subject
            found.append(
                Prerequisite(commit, pr, subject, self._needed_by[commit], commit in tests_only)
            )
        own_tests = self._wanted_among(test_files)
        return Needs(tuple(found), tuple(obstacles), test_files, self._bound, own_tests=own_tests)

    def _wanted_among(self, globs: Sequence[str]) -> tuple[str, ...]:
        """The files of the series' own commits that these globs match."""
        excluded, patch = Globs(globs), self._session.patches.patch
        picks = (todo.commit for todo in self._series if isinstance(todo, Pick))
        return tuple(sorted({p for commit in picks for p in patch(commit).paths if p in excluded}))

    def _trial(self, extra: Iterable[ObjectId], merger: SeriesMerger) -> Iterable[Step]:
        series = with_prerequisites(self._state, self._series, map(Pick, extra))
        return (step for step in merger.steps(series) if step.action is Action.CONFLICT)

    def _conflict(
        self, extra: Iterable[ObjectId], merger: SeriesMerger | None = None
    ) -> Step | None:
        return next(iter(self._trial(extra, merger or self._merger)), None)

    def _pruned(self, needed: list[ObjectId], merger: SeriesMerger | None = None) -> list[ObjectId]:
        """Drop commits until the series conflicts without any one of those that are left."""
        needed, size = self._session.upstream.graph.ordered(needed), None
        if not self._conflict([], merger):
            return []
        while size != len(needed):
            size = len(needed)
            for commit in needed[::-1]:
                rest = [other for other in needed if other != commit]
                if not self._conflict(rest, merger):
                    needed = rest
        return needed

    def _needed_for_tests_alone(
        self, needed: list[ObjectId]
    ) -> tuple[set[ObjectId], tuple[str, ...]]:
        """The commits that excluding some tests would spare, and those tests."""
        patches = map(self._session.patches.patch, needed)
        if not any(path in self._tests for patch in patches for path in patch.paths):
            return set(), ()
        globs = (*self._options.exclude, *self._session.fork.config.pick.tests)
        without_tests = SeriesMerger(self._state, replace(self._options, exclude=globs))
        if self._conflict(needed, without_tests):
            return set(), ()
        core, files = self._pruned(needed, without_tests), list[str]()
        while len(core) < len(needed):
            options = replace(self._options, exclude=(*self._options.exclude, *map(escape, files)))
            step = self._conflict(core, SeriesMerger(self._state, options))
            if step is None:
                return set(needed) - set(core), tuple(map(escape, files))
            more = [path for path in self._paths(step) if path in self._tests and path not in files]
            if not more:
                break
            files += more
        return set(), ()

    def _unused(self, commits: Iterable[ObjectId]) -> list[ObjectId]:
        used = {*self._needed_by, *(todo.commit for todo in self._series)}
        return [commit for commit in dict.fromkeys(commits) if commit not in used]

    def _paths(self, step: Step) -> list[str]:
        """The conflicted files, under upstream's names too if a rename is involved."""
        paths = {conflict.path for conflict in step.conflicts}
        todo = step.todo
        own = (
            frozenset()
            if isinstance(todo, Revert)
            else self._session.patches.patch(todo.commit).paths
        )
        in_place = paths <= own and not any("rename" in c.kind for c in step.conflicts)
        return sorted(paths if in_place else paths | own)

    def _earlier_edits(self, step: Step, paths: Sequence[str] = ()) -> list[ObjectId]:
        """The commits since the base, and before this one, that touch its conflicted files."""
        paths = paths or self._paths(step)
        upstream, patches = self._session.upstream, self._session.patches
        if unknown := [path for path in paths if path not in self._edits]:
            since = self._state.ancestry.last_merged
            commits = upstream.graph.ordered(
                upstream.mirror.edits_since(upstream.tip, since, unknown)
            )
            patches.load(commits)
            for path in unknown:
                self._edits[path] = [c for c in commits if path in patches.patch(c).paths]
        position = upstream.graph.position
        end = position.get(step.todo.commit, len(position))
        return [commit for path in paths for commit in self._edits[path] if position[commit] < end]

    def _under_former_names(self, step: Step) -> list[ObjectId]:
        """The edits to files that went just as a conflicted one appeared, and so on back."""
        names, waiting = set(self._paths(step)), self._paths(step)
        while waiting and len(names) < self._bound:
            path = waiting.pop()
            for patch in map(self._session.patches.patch, self._earlier_edits(step, [path])):
                if any(change.path == path and not change.old for change in patch.changes):
                    gone = {change.path for change in patch.changes if not change.new}
                    alike = {other for other in gone if Path(other).name == Path(path).name}
                    waiting += (alike or gone) - names
                    names |= alike or gone
        return self._earlier_edits(step, sorted(names))

    def _on_the_same_lines(self, step: Step) -> list[ObjectId]:
        """Trace the lines that a commit changes back through each conflicted file's history."""
        commit, found = step.todo.commit, []
        self._earlier_edits(step)
        for path in self._paths(step):
            earlier = self._earlier_edits(step, [path])[-self._bound :]
            if not earlier or commit not in self._edits[path]:
                continue
            known = self._hunks_of(path, [*earlier, commit])
            spans = [(hunk.old_start, hunk.old_end) for hunk in known[commit]]
            if not spans:  # a binary file, or a change of mode
                found.append(earlier[-1])
            for other in reversed(earlier):
                if any(_meets(hunk, span) for hunk in known[other] for span in spans):
                    found.append(other)
                spans = [_before(span, known[other]) for span in spans]
        return found

    def _hunks_of(self, path: str, commits: list[ObjectId]) -> dict[ObjectId, list[Hunk]]:
        known, scratch = self._hunks.setdefault(path, {}), self._session.scratch
        if unknown := [commit for commit in commits if commit not in known]:
            patches = [self._session.patches.patch(commit) for commit in unknown]
            sides = [side for p in patches for c in p.changes if c.path == path for side in c[1:]]
            scratch.need(blobs_of(sides), self._session.upstream.mirror)
            known |= zip(unknown, hunks(scratch, patches, path), strict=True)
        return known

    def _in_the_way(self, step: Step) -> tuple[ObjectId, ...]:
        """The fork's own patches without which the conflicted files would merge."""
        paths, merger = {conflict.path for conflict in step.conflicts}, self._state.merger
        suspects = [
            one for one in self._state.stack.patches if not paths.isdisjoint(one.patch.paths)
        ]
        if isinstance(step.todo, Revert):
            return tuple(p.commit.id for p in suspects if p.commit.id != step.todo.undoes)
        wanted = self._session.patches.patch(step.todo.commit)
        for group in (*([suspect] for suspect in reversed(suspects)), suspects[::-1]):
            tree = self._merger.tree.copy()
            for patch in group:
                if not (undo := merger.merge(patch.patch.reversed(), tree)).conflicts:
                    tree.apply(undo.edits)
            still = {conflict.path for conflict in merger.merge(wanted, tree).conflicts}
            if group and not still >= paths:
                return tuple(patch.commit.id for patch in group)
        return ()


def _meets(hunk: Hunk, span: tuple[int, int]) -> bool:
    """git's merge conflicts over neighbouring lines too."""
    return hunk.new_start <= span[1] and span[0] <= hunk.new_end


def _before(span: tuple[int, int], edits: Sequence[Hunk]) -> tuple[int, int]:
    """Where a span of lines was before these edits, widened by those that it overlaps."""
    start, end = span
    for hunk in edits:
        if hunk.new_start <= span[0]:
            inside = span[0] <= hunk.new_end
            start = hunk.old_start if inside else span[0] - hunk.new_end + hunk.old_end
        if hunk.new_start <= span[1]:
            end = max(0, span[1] - hunk.new_end) + hunk.old_end
    return start, end
