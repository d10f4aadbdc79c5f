"""Turning any set of upstream's changes into picks on the fork, which a search can build.

A trial is built from the very picks that the branch would get, so what is proved is what is kept.
"""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from glob import escape
from pathlib import Path

from syncer.fork.state import ForkState
from syncer.fork.trailers import Purpose
from syncer.git.objects import Entry, ObjectId, short
from syncer.pick.build import errors_in, likely_suppliers
from syncer.pick.merging import ConflictTools, SeriesMerger
from syncer.pick.plan import PickPlan
from syncer.pick.prerequisites import find_prerequisites, pick_of
from syncer.pick.selection import in_order, up_to_date
from syncer.sequencer.run import commit_draft
from syncer.sequencer.steps import Pick, PickOptions, Step

# A resolution on a branch that nobody has merged may itself be the leftover of a search.
_OPTIONS = PickOptions(reuse="merged")

_LONG_SERIES = 16

Change = ObjectId
"""A change is known by the last commit of its chain: its live version, or else its revert."""


class Candidates:
    """The changes that the fork could take, each with what it needs in order to apply and build."""

    def __init__(self, state: ForkState) -> None:
        self._state, self._fork = state, state.session.fork
        self._tools = ConflictTools(state, _OPTIONS)
        self._sources_only = replace(_OPTIONS, exclude=self._fork.config.pick.tests)
        self._series: dict[tuple[Change, ...], list[Pick] | None] = {}
        self.suppliers: dict[Change, list[Pick]] = {}
        """The commits that a change was given because it did not compile without them."""
        self.runs: dict[Change, list[Pick]] = {}
        """The earlier commits that a change takes wholesale, in place of any prerequisites."""

    def changes(self, commits: Sequence[ObjectId]) -> list[Change]:
        """The changes that some commits belong to, in their order, if the fork could use them.

        It has no use for one that it holds, nor for a reverted one unless it holds that.
        """
        state = self._state
        chains = state.follow(commits)
        found = []
        for chain in dict.fromkeys(chain for commit in commits for chain in chains.holding(commit)):
            status = state.contains.chain(chain)
            if status.outdated or (chain.live and not status.is_held):
                found.append(chain.commits[-1])
        return list(dict.fromkeys(found))

    def applies_alone(self, change: Change) -> bool:
        return self._applies(self._own_picks(change))

    def picks(self, change: Change) -> list[Pick] | None:
        """A change's picks with their prerequisites. None if it conflicts even with those."""
        if change in self.runs:
            return [*self.runs[change], *self._own_picks(change)]
        suppliers = self.suppliers.get(change, [])
        key = (change, *(pick.commit for pick in suppliers))
        if key not in self._series:
            picks = [*suppliers, *self._own_picks(change)]
            if not self._applies(picks):
                with _without_notices("syncer.pick"):
                    needs = find_prerequisites(
                        self._state, in_order(self._state, picks), self._sources_only, self._tools
                    )
                picks = [*picks, *map(pick_of, needs.prerequisites)]
            self._series[key] = picks if self._applies(picks) else None
        return self._series[key]

    def rest_on(self, change: Change, commits: Sequence[ObjectId]) -> bool:
        """Give a change those of some earlier commits that apply. False if it then conflicts.

        A commit is left out with its revert, so that nothing is kept that upstream had taken back.
        """
        chains, own = self._state.follow(commits), self._own_picks(change)
        note, purpose = f"{short(change)} may need it", Purpose("prerequisite", change)
        run = [
            Pick(commit, chains.citations.pr(commit), note=note, purpose=purpose)
            for commit in commits
            if all(commit != pick.commit for pick in own)
        ]
        position = self._state.session.upstream.graph.position
        while True:
            steps = self._steps([*run, *own], self._sources_only)
            kept = {step.todo.commit for step in steps if not step.stops}
            if any(pick.commit not in kept for pick in own):
                return False
            undone = {
                pick.commit
                for pick in run
                for chain in chains.holding(pick.commit)
                for later in chain.after(pick.commit)
                if pick.commit in kept and later not in kept and position[later] < position[change]
            }
            run = [pick for pick in run if pick.commit in kept and pick.commit not in undone]
            if not undone:
                self.runs[change] = run
                return True

    def sharing_files(
        self, changes: Collection[Change], commits: Sequence[ObjectId], spreads: bool
    ) -> list[ObjectId]:
        """Whichever of some earlier commits edit the source files of these changes.

        If it `spreads`, the files of each such commit count too, for the commits before that.
        """
        paths = self._state.session.patches.paths_of([*commits, *changes])
        files = {path for change in changes for path in self._fork.tests.others(paths[change])}
        found = []
        for commit in reversed(commits):
            if not files.isdisjoint(paths[commit]):
                found.append(commit)
                files.update(self._fork.tests.others(paths[commit]) if spreads else ())
        return found[::-1]

    def seek_prerequisites(self, most: int | None) -> None:
        """Limit the prerequisites that are tried for a change. None is the config's limit."""
        self._sources_only = replace(self._sources_only, search_bound=most)
        if most is None:
            self._series = {key: picks for key, picks in self._series.items() if picks}

    def prerequisites(self, change: Change) -> list[ObjectId]:
        return [pick.commit for pick in self.picks(change) or () if pick.purpose]

    def compatible(self, changes: Sequence[Change]) -> list[Change]:
        """The changes, less those that conflict with the fork or with the others."""
        changes = [change for change in changes if self.picks(change)]
        while stops := [s for s in self._steps(self._all(changes), self._sources_only) if s.stops]:
            stuck = {self._holders(changes, step.todo.commit)[-1] for step in stops}
            changes = [change for change in changes if change not in stuck]
        return changes

    def plan(
        self, changes: Sequence[Change], cures: Mapping[Change, tuple[str, ...]] | None = None
    ) -> PickPlan | None:
        """The picks of some changes, or None if their source conflicts.

        A test that conflicts is left out, since more prerequisites would change what is proved.
        `cures` gives the cases of each change that is a cure. The others are then prerequisites.
        """
        if not all(map(self.picks, changes)):
            return None
        picks = self._all(changes)
        if cures:
            note = f"{short(changes[-1])} does not build without it"
            purpose = Purpose("prerequisite", changes[-1])
            picks = [
                replace(pick, note=note, purpose=purpose)
                if pick.commit in {*changes} - {*cures}
                else replace(pick, cures=cures.get(pick.commit, ()))
                for pick in picks
            ]
        left_out: list[str] = []
        while True:
            options = replace(_OPTIONS, exclude=tuple(map(escape, left_out)))
            steps = self._steps(picks, options)
            if not (stops := [step for step in steps if step.stops]):
                return PickPlan("", self._state.tip, self._state.tip, False, options, steps)
            paths = {conflict.path for conflict in stops[0].conflicts} - set(left_out)
            if not paths or self._fork.tests.others(paths):
                return None
            # Later conflicts may only follow from the first, but a long series is slow to merge.
            if len(picks) > _LONG_SERIES:
                paths |= {c.path for s in stops for c in s.conflicts if c.path in self._fork.tests}
            left_out += sorted(paths)

    def draft(self, plan: PickPlan) -> ObjectId:
        """Commit a plan where no ref points at it, so that a kill leaves every branch as it was."""
        return commit_draft(self._state.session, plan.start, plan.steps)

    def supply(self, changes: Sequence[Change], built: ObjectId, build_log: Path) -> bool:
        """Give changes that did not compile the commits that they likely need. False if none is."""
        picked, is_supplied = [pick.commit for pick in self._all(changes)], False
        for found in likely_suppliers(self._state, built, picked, build_log):
            change = (self._holders(changes, found.needed_by) or changes)[0]
            pick = pick_of(found)
            self.suppliers.setdefault(change, []).append(pick)
            if self.picks(change):
                is_supplied = True
            else:
                self.suppliers[change].remove(pick)
        return is_supplied

    def breaking(self, changes: Sequence[Change], built: ObjectId, build_log: Path) -> list[Change]:
        """The changes that a failed build's errors point to, as far as the log tells."""
        session, found = self._state.session, set[ObjectId]()
        patches = {pick.commit: session.patches.patch(pick.commit) for pick in self._all(changes)}
        tree = session.vendored_tree(built)
        for error in errors_in(build_log):
            edits = [
                (commit, change)
                for commit, patch in patches.items()
                for change in patch.changes
                if f"/{error.path}".endswith(f"/{change.path}")
            ]
            file = tree.file(edits[0][1].path) if edits else None
            rows = session.scratch.read(file.id).splitlines() if file else []
            line = b"".join(rows[error.line - 1 : error.line])

            def has_line(entry: Entry | None, line: bytes = line) -> bool:
                return entry is not None and line in session.scratch.read(entry.id).splitlines()

            adding = [c for c, edit in edits if has_line(edit.new) and not has_line(edit.old)]
            found.update(adding or (commit for commit, _ in edits))
        holders = {change for commit in found for change in self._holders(changes, commit)}
        return [change for change in changes if change in holders]

    def _own_picks(self, change: Change) -> list[Pick]:
        chains = self._state.chains.holding(change)
        return list({p.commit: p for c in chains for p in up_to_date(self._state, c)}.values())

    def _all(self, changes: Sequence[Change]) -> list[Pick]:
        """Every pick of these changes, once. One that is wanted for itself is no prerequisite."""
        picks = [pick for change in changes for pick in self.picks(change) or ()]
        wanted_last = sorted(picks, key=lambda pick: pick.purpose is None)
        return list({pick.commit: pick for pick in wanted_last}.values())

    def _holders(self, changes: Sequence[Change], commit: ObjectId) -> list[Change]:
        return [c for c in changes if any(pick.commit == commit for pick in self.picks(c) or ())]

    def _applies(self, picks: Sequence[Pick]) -> bool:
        return not any(step.stops for step in self._steps(picks, self._sources_only))

    def _steps(self, picks: Sequence[Pick], options: PickOptions) -> tuple[Step, ...]:
        merger = SeriesMerger(self._state, options, self._tools)
        return tuple(merger.steps(in_order(self._state, picks)))


@contextmanager
def _without_notices(package: str) -> Iterator[None]:
    """Keep quiet what a package says about picks that are only being tried."""
    logger = logging.getLogger(package)
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(logging.NOTSET)
