"""The earlier upstream commits that a series needs in order to apply.

Line numbers nominate the commits that touched the same lines, and trial merges prove the set:
with it the series is clean, and without any one member it conflicts. These are needs of the text
only. `build` finds those of the compiler.
"""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from glob import escape
from pathlib import Path

from syncer.fork.state import ForkState
from syncer.fork.trailers import Purpose
from syncer.git.command import lines
from syncer.git.objects import ObjectId, short
from syncer.globs import Globs
from syncer.patches.commits import Patches
from syncer.pick.merging import ConflictTools, SeriesMerger
from syncer.pick.plan import Needs, Obstacle, Prerequisite
from syncer.progress import stage
from syncer.sequencer.steps import Action, Pick, PickOptions, Revert, Step, Todo

log = logging.getLogger(__name__)


@stage("Looking for prerequisites")
def find_prerequisites(
    state: ForkState, series: Sequence[Todo], options: PickOptions, tools: ConflictTools
) -> Needs:
    """Search for the earlier commits that make a series apply with no guess at a conflict."""
    log.info("Looking for the commits that would make this apply")
    return _Search(state, series, options, tools).run()


def pick_of(needed: Prerequisite) -> Pick:
    """The step that takes a prerequisite."""
    what = "tests" if needed.tests_only else needed.name
    note = f"{short(needed.needed_by)} needs it" + (f" for {what}" if what else "")
    purpose = Purpose("prerequisite", needed.needed_by, needed.name or "")
    return Pick(needed.commit, needed.pr, note=note, purpose=purpose)


def with_prerequisites(
    state: ForkState, series: Sequence[Todo], extra: Iterable[Todo]
) -> list[Todo]:
    """Merge commits into a series by upstream's order. An undo stays just before its PR."""
    graph = state.session.upstream.graph
    ranks, rank = {}, graph.rank(None)
    for todo in reversed(series):
        rank = ranks[todo] = rank if isinstance(todo, Revert) else graph.rank(todo.commit)
    return sorted([*series, *extra], key=lambda t: ranks.get(t, graph.rank(t.commit)))


class _Search:
    """Adds candidates until the series applies, and then takes out those that are of no use."""

    def __init__(
        self, state: ForkState, series: Sequence[Todo], options: PickOptions, tools: ConflictTools
    ) -> None:
        self._state, self._session, self._tools = state, state.session, tools
        self._series = list(series)
        self._options = replace(options, allow_open=True, resolve=False)
        self._merger = SeriesMerger(state, self._options, tools)
        self._histories = tools.blame.histories
        self._bound = options.search_bound or state.session.fork.config.pick.max_prerequisites
        self._tests = state.session.fork.tests
        self._needed_by: dict[ObjectId, ObjectId] = {}
        """For each candidate, the commit of the series on whose account it was taken."""
        self._given_up: dict[ObjectId, Obstacle] = {}
        """The candidates that cannot be made to apply. The series may well do without them."""

    def run(self) -> Needs:
        obstacles = self._gather_candidates()
        needed = self._pruned(self._needed_by, self._merger)
        tests_only, test_files = self._needed_for_tests_alone(needed)
        patches, citations = self._session.patches, self._state.chains.citations
        wanted = {self._needed_by[commit] for commit in needed}
        sizes = _line_counts(patches, [*needed, *wanted])
        found = (
            Prerequisite(
                commit,
                citations.pr(commit),
                patches.commit(commit).subject,
                self._needed_by[commit],
                commit in tests_only,
                lines=sizes[commit],
            )
            for commit in needed
        )
        return Needs(
            tuple(found),
            tuple(obstacles),
            test_files,
            self._bound,
            own_tests=self._wanted_among(test_files),
            files=len({path for commit in needed for path in patches.patch(commit).paths}),
            wanted_lines=sum(sizes[commit] for commit in wanted),
        )

    def _gather_candidates(self) -> list[Obstacle]:
        """Add candidates until all applies. Returns why some commits of the series never do."""
        obstacles: list[Obstacle] = []
        while True:
            steps = list(self._trial(self._needed_by, self._merger))
            stops = {s.todo.commit: at for at, s in enumerate(steps) if s.action is Action.CONFLICT}
            if not (wanted := next((c for c in stops if c not in self._needed_by), None)):
                # The series applies although these are skipped.
                for commit in stops:
                    del self._needed_by[commit]
                return obstacles
            commit, is_essential = self._waited_for(wanted, steps, stops)
            if not (obstacle := self._widen(steps[stops[commit]], steps[: stops[commit]])):
                continue
            if not is_essential:
                del self._needed_by[commit]
                self._given_up[commit] = obstacle
                continue
            obstacles.append(replace(obstacle, commit=wanted))
            # The rest of the series is searched as if this commit were skipped.
            self._series = [todo for todo in self._series if todo.commit != wanted]
            self._needed_by = {c: by for c, by in self._needed_by.items() if by != wanted}

    def _waited_for(
        self, commit: ObjectId, steps: Sequence[Step], stops: Mapping[ObjectId, int]
    ) -> tuple[ObjectId, bool]:
        """Follow a conflict back through the candidates that it waits for, and that conflict too.

        Returns the last of them, and whether blame shows that the first cannot do without it.
        No work is spent on any other candidate's conflict.
        """
        is_essential = True
        while True:
            step, earlier = steps[stops[commit]], steps[: stops[commit]]
            stuck = {s.todo.commit for s in earlier if s.stops} & self._needed_by.keys()
            causes = self._tools.blame.causes(step, earlier) if stuck else ()
            blamed = [c.commit for c in causes if c.commit and c.commit in stuck]
            related = (*self._on_the_same_lines(step), *self._earlier_edits(step))
            if not (waits_for := blamed or [other for other in related if other in stuck]):
                return commit, is_essential
            commit, is_essential = waits_for[0], is_essential and bool(blamed)

    def _widen(self, step: Step, earlier: Sequence[Step]) -> Obstacle | None:
        """Add the next candidates for a step that conflicts, or say why there are none."""
        commit = step.todo.commit
        root = self._needed_by.get(commit, commit)
        same_lines = self._on_the_same_lines(step)
        more, patches = self._unused(same_lines), tuple[ObjectId, ...]()
        if not more:
            if blocked := next(filter(None, map(self._given_up.get, same_lines)), None):
                return replace(blocked, commit=root)
            patches = self._tools.blame.patches_in_the_way(step, earlier)
        if not (more or patches):
            more = self._unused(self._earlier_edits(step))
            more = more or self._unused(self._under_former_names(step))
        is_bounded = len(self._needed_by) + len(self._given_up) + len(more) > self._bound
        if more and not is_bounded:
            self._needed_by |= dict.fromkeys(more, root)
            return None
        paths = tuple(conflict.path for conflict in step.conflicts)
        causes = self._tools.blame.causes(step, earlier) if patches else ()
        in_the_way = tuple(cause for cause in causes if cause.commit in patches)
        return Obstacle(root, commit, paths, patches, is_bounded, in_the_way)

    def _wanted_among(self, globs: Sequence[str]) -> tuple[str, ...]:
        """The files of the series' own commits that these globs match."""
        excluded, patch = Globs(globs), self._session.patches.patch
        picks = (todo.commit for todo in self._series if isinstance(todo, Pick))
        return tuple(sorted({p for commit in picks for p in patch(commit).paths if p in excluded}))

    def _trial(self, extra: Collection[ObjectId], merger: SeriesMerger) -> Iterable[Step]:
        series = with_prerequisites(self._state, self._series, map(Pick, extra))
        return merger.steps(series, unadapted=set(extra))

    def _conflict(self, extra: Collection[ObjectId], merger: SeriesMerger) -> Step | None:
        """The first step that conflicts when these candidates are added to the series."""
        steps = self._trial(extra, merger)
        return next((step for step in steps if step.action is Action.CONFLICT), None)

    def _pruned(self, candidates: Collection[ObjectId], merger: SeriesMerger) -> list[ObjectId]:
        """The candidates without any one of which the series conflicts, in upstream's order."""
        needed, size = self._session.upstream.graph.ordered(candidates), None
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
        """Find the prerequisites that only tests need, and globs that exclude those tests."""
        patches = map(self._session.patches.patch, needed)
        if not any(path in self._tests for patch in patches for path in patch.paths):
            return set(), ()
        globs = (*self._options.exclude, *self._session.fork.config.pick.tests)
        without_tests = SeriesMerger(
            self._state, replace(self._options, exclude=globs), self._tools
        )
        if self._conflict(needed, without_tests):
            return set(), ()
        core, files = self._pruned(needed, without_tests), list[str]()
        while len(core) < len(needed):
            options = replace(self._options, exclude=(*self._options.exclude, *map(escape, files)))
            step = self._conflict(core, SeriesMerger(self._state, options, self._tools))
            if step is None:
                return set(needed) - set(core), tuple(map(escape, files))
            more = [path for path in self._paths(step) if path in self._tests and path not in files]
            if not more:
                break
            files += more
        return set(), ()

    def _unused(self, commits: Iterable[ObjectId]) -> list[ObjectId]:
        used = {*self._needed_by, *self._given_up, *(todo.commit for todo in self._series)}
        return [commit for commit in dict.fromkeys(commits) if commit not in used]

    def _paths(self, step: Step) -> list[str]:
        """The conflicted files, under upstream's names too if a rename is involved."""
        paths = {conflict.path for conflict in step.conflicts}
        if isinstance(step.todo, Revert):
            return sorted(paths)
        own = self._session.patches.patch(step.todo.commit).paths
        in_place = paths <= own and not any("rename" in c.kind for c in step.conflicts)
        return sorted(paths if in_place else paths | own)

    def _earlier_edits(self, step: Step, paths: Sequence[str] = ()) -> list[ObjectId]:
        """The commits between the base and a step's commit that edit its conflicted files."""
        return self._histories.earlier_edits(step.todo.commit, paths or self._paths(step))

    def _under_former_names(self, step: Step) -> list[ObjectId]:
        """The earlier commits that edit a step's conflicted files under their former names."""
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
        self._earlier_edits(step)  # reads all the files' histories in one batch
        trace = self._histories.on_the_same_lines
        return [found for path in self._paths(step) for found in trace(step.todo.commit, path)]


def _line_counts(upstream: Patches, commits: Sequence[ObjectId]) -> dict[ObjectId, int]:
    """How many lines each commit adds and removes, as `git show --stat` counts them."""
    if not commits:
        return {}
    scratch, patches = upstream.scratch, list(map(upstream.patch, commits))
    scratch.need({blob for patch in patches for blob in patch.blobs}, patches[0].source)
    request = lines(f"{patch.before} {patch.after}" for patch in patches)
    output = scratch.git.run("diff-tree", "-r", "-M", "--numstat", "--stdin", stdin=request)
    _, *stats = re.split(rb"(?m)^\w{40} \w{40}$", output)
    rows = (re.findall(rb"(?m)^(\d+)\t(\d+)\t", stat) for stat in stats)
    counts = (sum(int(added) + int(removed) for added, removed in row) for row in rows)
    return dict(zip(commits, counts, strict=True))
