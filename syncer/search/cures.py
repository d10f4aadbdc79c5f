"""The search for the fewest upstream changes that make failing cases pass.

Builds are the cost. Bisecting upstream rebuilds most of LLVM at each step, while a pick onto the
fork's warm build takes seconds. So the search goes from cheap to dear:

1. Upstream's changes are ranked without a build, and picked in growing groups. A group that cures
   the case is halved until only what is needed is left.
2. The fork is built without its own patches, in case one of them is the cause.
3. Upstream is bisected, with the fork's patches, and first around the changes that rank high. If
   the commit that this finds does not cure the fork by itself, the history before it is bisected
   again for what else it takes.
4. If that commit conflicts or does not compile, it is picked on a run of the commits before it.
"""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product

from syncer.bump.rebase import RebasePlanner
from syncer.errors import SyncerError
from syncer.fork.base import Base, new_base
from syncer.fork.state import ForkState
from syncer.fork.trailers import cure_name, picked_from
from syncer.git.objects import ObjectId, short
from syncer.git.tree_builder import TreeBuilder
from syncer.phrases import count
from syncer.pick.selection import missing_fixes
from syncer.progress import stage
from syncer.search.candidates import Candidates, Change
from syncer.search.crashes import crash_behind, try_new_tests
from syncer.search.findings import Cure, Finding, FixSearch
from syncer.search.ranking import Ranking, odds_by_rank
from syncer.search.stand_ins import patched_tree
from syncer.search.trials import BudgetSpentError, CaseTrials, Fate, Trial, turning_point
from syncer.upstream.citations import Mention
from syncer.validate.results import Key, Result

log = logging.getLogger(__name__)

# How many of the ranked commits have been tried after each group.
_GROUPS = (1, 4, 16, 64, 256)
# Seeking prerequisites is slow. This is how many are tried for the changes of the first groups.
# Those of later groups must apply alone.
_PREREQUISITES = {1: 30, 4: 30, 16: 10}
# So many groups that do not compile show that the fork is too far behind for blind picks.
_MOST_FAILED_BUILDS = 3
# How often a bisected commit is given what its errors call for, before it takes a run instead.
_ROUNDS_OF_SUPPLIERS = 3
# A run is cut down to the nearest sixteenth, which takes four builds.
_PARTS_OF_A_RUN = 16
# More picks than this are a job for `bump`.
_LONGEST_RUN = 1000
_RANKS_WITH_TESTS_TRIED = 500


class CureSearch:
    """One search for cures of the failures that some trials are about."""

    def __init__(self, state: ForkState, trials: CaseTrials, tip: ObjectId, at_once: int) -> None:
        self._state, self._trials, self._tip, self._at_once = state, trials, tip, at_once
        self._session, self._fork = state.session, state.session.fork
        self._candidates = Candidates(state)
        self._findings = {failure.key: Finding(failure) for failure in trials.failures}
        self._cure: list[Change] = []
        """The changes that cure the failures which have been dealt with so far."""
        self._tried: dict[object, Trial | None] = {}
        self._picked_in_vain: set[object] = set()
        self._rankings: dict[Key, list[ObjectId]] = {}
        self._tried_in_vain: dict[Key, list[Change]] = {}
        """For each failure, the changes that were built and left it as it was."""
        self._bisected: set[Change] = set()
        """The changes before which a failure is known to be there, on upstream."""

    def run(self) -> FixSearch:
        """Cure as many failures as the builds allow, first those for which picking is enough."""
        trials, findings = self._trials, list(self._findings.values())
        found = FixSearch(trials.start, 0, findings, tip=self._tip)
        ways = [self._by_picking] if self._fork.layout.takes_patches else []
        try:
            for way, finding in product([*ways, self._by_bisection], findings):
                if not finding.is_cured and (more := way(finding)):
                    self._cure += more
                    found = self._with_least_cure(found)
        except BudgetSpentError:
            found = replace(found, is_cut_short=True)
        return replace(found, builds=trials.builds)

    def _with_least_cure(self, found: FixSearch) -> FixSearch:
        """Take away each change that is not needed, and plan the branch of the rest."""
        while smaller := self._smaller_cure():
            self._cure = smaller
        changes, proof = self._session.upstream.graph.ordered(self._cure), self._trial(self._cure)
        assert proof, "it has been built"
        cures = self._cures(proof)
        plan = self._candidates.plan(changes, {cure.commit: cure.cases for cure in cures})
        assert plan
        fixes = missing_fixes(self._state, changes, [step.todo.commit for step in plan.steps])
        for key, finding in self._findings.items():
            finding.is_cured = key in proof.cured
        plan = replace(plan, fixes=tuple(fixes))
        return replace(found, cures=cures, plan=plan, proved_on=proof.commit)

    def _cures(self, proof: Trial) -> list[Cure]:
        """Each change with the cases that fail without it, but for those that only help a build."""
        changes, cures = self._session.upstream.graph.ordered(self._cure), []
        for change in changes:
            without = self._trial(_without(changes, change))
            if change == changes[-1] or not (without and without.failed_build):
                lost = sorted(proof.cured - (without.cured if without else set()), key=str)
                cases = tuple(cure_name(*key) for key in lost)
                run = self._candidates.runs.get(change, ())
                cures.append(Cure(**vars(self._named(change)), cases=cases, rests_on=len(run)))
        return cures

    def _named(self, commit: ObjectId) -> Mention:
        return self._state.chains.citations.mention(commit)

    # Trials of picks

    def _trial(self, changes: Sequence[Change]) -> Trial | None:
        """The trial of the fork with these changes picked. None if they conflict."""
        candidates = self._candidates
        picked = frozenset(pick.commit for c in changes for pick in candidates.picks(c) or ())
        key = picked, frozenset(changes)
        if key not in self._tried:
            plan = candidates.plan(changes)
            if len(changes) == 1:
                what = f"{short(changes[0])} {self._named(changes[0]).subject}"
            else:
                what = f"{count(len(changes), 'change')} together"
            self._tried[key] = (
                self._try(candidates.draft(plan), self._state.base, what) if plan else None
            )
        return self._tried[key]

    def _try(self, draft: ObjectId, base: Base, what: str) -> Trial:
        """The trial of a draft, or of an earlier search's draft of the same source.

        A pin names its draft by an id that is new each time, so it would find no stored result.
        """
        session, cache = self._session, self._session.scratch.cache
        if self._fork.layout.publishes_patches:
            source = session.vendored_tree(draft).write()
            question = f"draft {self._state.tip} {base.commit} {source}"
            earlier = self._fork.repo.resolve((cache.get(question) or draft.encode()).decode())
            with suppress(SyncerError):  # it has been pruned
                draft = earlier if earlier and session.vendored_tree(earlier) else draft
            cache.put(question, draft.encode())
        return self._trials.at(draft, what)

    def _cured_by(self, changes: Sequence[Change]) -> set[Key]:
        trial = self._trial(changes)
        return trial.cured if trial else set()

    def _is_gone(self, failure: Result, changes: Sequence[Change]) -> bool:
        trial = self._trial([*self._cure, *changes])
        return bool(trial and trial.is_gone(failure))

    def _build_with_suppliers(self, changes: Sequence[Change], most_tries: int) -> None:
        """Give changes that do not compile the earlier commits that the errors call for."""
        changes = [*self._cure, *changes]
        for _ in range(most_tries):
            trial = self._trial(changes)
            if not (trial and trial.failed_build):
                return
            if not self._candidates.supply(changes, trial.commit, trial.failed_build):
                return

    def _buildable(self, trusted: Sequence[Change], new: Sequence[Change]) -> list[Change]:
        """The new changes, less those that keep the whole group from applying or compiling."""
        kept = [*self._cure, *trusted]
        new = [change for change in self._candidates.compatible([*kept, *new]) if change in new]
        if len(new) == 1:
            self._build_with_suppliers([*trusted, *new], most_tries=1)
        while new and (trial := self._trial([*kept, *new])) and trial.failed_build:
            blamed = self._candidates.breaking([*kept, *new], trial.commit, trial.failed_build)
            rest = [change for change in new if change not in blamed]
            new = rest if rest != new else new[: len(new) // 2]
            if self._is_too_far_behind:
                return []
        return new

    @property
    def _is_too_far_behind(self) -> bool:
        failed = [trial for trial in self._tried.values() if trial and trial.failed_build]
        return len(failed) >= _MOST_FAILED_BUILDS

    def _by_picking(self, finding: Finding) -> list[Change]:
        """Try the likeliest changes in growing groups. Each holds the last, for joint cures."""
        failure, candidates = finding.failure, self._candidates
        # A sweep's failures mostly have one cause, and every trial has run them all.
        has_gone = any(trial.is_gone(failure) for trial in self._tried.values() if trial)
        if _kind(failure) in self._picked_in_vain and not has_gone:
            return []
        ranked, tried, seen = self._ranked(failure), list[Change](), set(self._cure)
        for start, end in zip((0, *_GROUPS), _GROUPS, strict=False):
            new = [c for c in candidates.changes(ranked[start:end]) if c not in seen]
            seen.update(new)
            if self._is_too_far_behind and start and not has_gone:
                break
            if end in _PREREQUISITES:
                candidates.seek_prerequisites(_PREREQUISITES[end])
            else:
                new = list(filter(candidates.applies_alone, new))
            new = self._buildable(tried, new)
            while new and self._is_gone(failure, [*tried, *new]):
                needed = self._fewest(failure, [], [*tried, *new], new)
                if self._is_cure(finding, needed):
                    return needed
                tried, new = ([c for c in group if c not in needed] for group in (tried, new))
            tried += new
        self._tried_in_vain[failure.key] = tried
        self._picked_in_vain.add(_kind(failure))
        return []

    def _fewest(
        self,
        failure: Result,
        kept: Sequence[Change],
        group: Sequence[Change],
        suspects: Sequence[Change],
    ) -> list[Change]:
        """The changes of a group that must join `kept` for a failure to go, as it does with all.

        One change is usually enough, so the `suspects` are first halved as if that were sure.
        """

        def is_gone(changes: Sequence[Change]) -> bool:
            return self._is_gone(failure, [*kept, *changes])

        while len(suspects) > 1:
            half = len(suspects) // 2
            if is_gone(suspects[:half]):
                group = suspects = suspects[:half]
            else:
                suspects = suspects[half:]
        if is_gone(suspects):
            return list(suspects)
        # Of the shortest start of the group that works, the last change is surely needed.
        [size] = turning_point(0, len(group), lambda size: is_gone(group[:size]))
        *earlier, last = group[:size]
        if is_gone([last]):
            return [last]
        return [*self._fewest(failure, [*kept, last], earlier, earlier), last]

    def _is_cure(self, finding: Finding, changes: Sequence[Change]) -> bool:
        """Whether changes with which a failure is gone cure it. If they hide it, that is noted."""
        if finding.failure.key in self._cured_by([*self._cure, *changes]):
            return True
        self._note_hiding(finding, changes)
        return False

    def _note_hiding(self, finding: Finding, commits: Sequence[ObjectId]) -> None:
        finding.hidden_by += (c for c in map(self._named, commits) if c not in finding.hidden_by)

    def _smaller_cure(self) -> list[Change] | None:
        """A cure of the same cases with fewer picks, if one step leads to any."""
        candidates, whole = self._candidates, self._cured_by(self._cure)
        for change in self._cure:
            others = _without(self._cure, change)
            if self._cured_by(others) >= whole:
                return others
            if change in candidates.runs:
                continue
            # What seemed a mere prerequisite may be the real cure, unless a bisection cleared it.
            needs = [] if change in self._bisected else candidates.prerequisites(change)
            earlier = [c for c in candidates.changes(needs) if c in needs and c not in others]
            if earlier and self._cured_by([*others, *earlier]) >= whole:
                lost = self._findings[min(whole - self._cured_by(others), key=str)].failure
                cure, self._cure = self._cure, others
                fewer = [*others, *self._fewest(lost, [], earlier, earlier)]
                self._cure = cure
                return fewer if self._cured_by(fewer) >= whole else [*others, *earlier]
            # A lone supplier is known to be needed, since the change did not compile without it.
            suppliers = candidates.suppliers.get(change, [])
            for supplier in suppliers if suppliers[1:] else ():
                candidates.suppliers[change] = [pick for pick in suppliers if pick != supplier]
                if self._cured_by(self._cure) >= whole:
                    return self._cure
                candidates.suppliers[change] = suppliers
        return None

    # Nominating

    @cached_property
    def _commits(self) -> list[ObjectId]:
        """Upstream's commits since the base, other than merges."""
        since = self._session.upstream.between(self._state.ancestry.last_merged, self._tip)
        return [commit.id for commit in since if len(commit.parents) == 1]

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(self._state, self._commits)

    @cached_property
    def _about_own_picks(self) -> set[ObjectId]:
        """The commits that follow up or revert what the fork has picked."""
        state, graph = self._state, self._session.upstream.graph
        messages = (patch.commit.message for patch in state.stack.patches)
        picked = [commit for text in messages for commit in picked_from(text) if commit in graph]
        return state.follow(picked).surroundings(picked)

    def _ranked(self, failure: Result) -> list[ObjectId]:
        """Upstream's commits, likeliest first. A test that crashes in the same way beats words."""
        if failure.key not in self._rankings:
            ranked = self._ranking.order(failure, self._about_own_picks)
            crash = crash_behind(failure)
            if crash and self._fork.config.build:
                best = ranked[:_RANKS_WITH_TESTS_TRIED]
                tests = try_new_tests(self._state, best, None, self._at_once)
                ranked.sort(key=lambda c: not (c in tests and crash.is_like(tests[c].crash)))
            self._rankings[failure.key] = ranked
        return self._rankings[failure.key]

    # Bisecting

    @cached_property
    def _patches(self) -> RebasePlanner:
        return RebasePlanner(self._state)

    def _stand_in(self, base: Base, tree: Callable[[], TreeBuilder], what: str) -> Trial:
        commit = self._fork.layout.write_stand_in(self._session, self._state.tip, base, tree)
        return self._try(commit, base, what)

    def _blame_own_patches(self, finding: Finding) -> None:
        """Find the patch with which a case starts to fail, if it passes without them all."""
        state, patches = self._state, self._patches.series

        def fails_with(number: int) -> bool | None:
            tree = state.base_tree.copy()
            state.merger.apply([state.stack.unexplained], tree)
            state.merger.apply((patch.patch for patch in patches[:number]), tree)
            what = f"the base with {number} of the fork's {len(patches)} patches"
            fate = self._stand_in(state.base, lambda: tree, what).fates[finding.failure.key]
            return {Fate.FAILS: True, Fate.CURED: False}.get(fate)

        if patches and fails_with(0) is False:
            numbers = turning_point(0, len(patches), fails_with, announce=True)
            finding.caused_by = [patches[number - 1].commit for number in numbers]

    def _on_upstream(self, commit: ObjectId, changes: Sequence[Change] = ()) -> Trial:
        """The trial of an upstream commit with the fork's patches, and with some later changes."""
        session, graph = self._session, self._session.upstream.graph
        base = new_base(session, commit)
        picks = {pick.commit for c in changes for pick in self._candidates.picks(c) or ()}
        later = graph.ordered(c for c in picks if graph.position[c] > graph.position[commit])

        def tree() -> TreeBuilder:
            patched = patched_tree(self._patches.rebase(base, hindsight=False), {})
            self._state.merger.apply(map(session.patches.patch, later), patched)
            return patched

        what = f"upstream at {short(commit)} {graph[commit].subject}"
        return self._stand_in(
            base, tree, what + (f", and {count(len(later), 'later commit')}" if later else "")
        )

    @stage("Bisecting upstream")
    def _by_bisection(self, finding: Finding) -> list[Change]:
        self._blame_own_patches(finding)
        failure, graph = finding.failure, self._session.upstream.graph
        line = self._mainline_to(self._tip)
        if not line:
            finding.fails_at_tip = True
            return []
        log.info(
            "No pick cures it. Bisecting upstream's %s takes about %s, and each may be long",
            count(len(line), "commit"),
            count(1 + (len(line) - 1).bit_length(), "build"),
        )
        is_gone_at_tip = self._on_upstream(line[-1]).is_gone(failure)
        finding.fails_at_tip = None if is_gone_at_tip is None else not is_gone_at_tip
        if finding.fails_at_tip:
            return []
        cleared = set(self._tried_in_vain.get(failure.key, ()))
        suspects = [c for c in self._rankings.get(failure.key, ()) if c not in cleared]
        low, odds = -1, odds_by_rank([graph.landing_of(c).id for c in suspects], line)
        while True:
            turn = turning_point(
                low,
                len(line) - 1,
                lambda i: self._on_upstream(line[i]).is_gone(failure),
                announce=True,
                odds=odds,
            )
            fate = self._on_upstream(line[turn[-1]]).fates[failure.key]
            commits = self._brought_by(line, turn)
            if fate is not Fate.CURED:
                self._note_hiding(finding, commits if fate is Fate.HIDDEN else ())
                return []
            if changes := self._candidates.changes(commits):
                return self._carried_over(finding, changes, line[: turn[0]])
            # Upstream took that cure back, so the one that lasts comes after the revert.
            last = graph.landing_of(self._state.chains.holding(commits[-1])[0].commits[-1]).id
            if last not in line[turn[-1] + 1 : -1]:
                finding.unpicked = list(map(self._named, commits))
                return []
            low = line.index(last)

    def _mainline_to(self, last: ObjectId) -> list[ObjectId]:
        """Upstream's first-parent commits since the base, oldest first."""
        graph = self._session.upstream.graph
        since = {c.id for c in graph.between(self._state.ancestry.last_merged, last)}
        return [commit.id for commit in graph.mainline if commit.id in since]

    def _brought_by(self, line: Sequence[ObjectId], turn: range) -> list[ObjectId]:
        """The commits at some places of upstream's mainline, with a merge's in place of it."""
        graph = self._session.upstream.graph
        brought = graph.between(graph[line[turn[0]]].parents[0], line[turn[-1]])
        return [commit.id for commit in brought if len(commit.parents) == 1]

    def _carried_over(
        self, finding: Finding, changes: list[Change], earlier: Sequence[ObjectId]
    ) -> list[Change]:
        """Make the changes that cure upstream cure the fork, with what they need of `earlier`."""
        failure = finding.failure
        finding.unpicked = list(map(self._named, changes))
        if not self._fork.layout.takes_patches:
            return []
        needed = self._with_needs(failure, changes, earlier) or self._with_run(failure, changes)
        if not needed:
            return []
        finding.unpicked = []
        self._bisected.update(changes)
        return needed if self._is_cure(finding, needed) else []

    def _with_needs(
        self, failure: Result, changes: list[Change], earlier: Sequence[ObjectId]
    ) -> list[Change]:
        """The changes, with those that they only work with. Empty if they cannot be built."""
        candidates, kept = self._candidates, list[Change]()
        candidates.seek_prerequisites(None)
        while True:
            usable = candidates.compatible([*self._cure, *kept, *changes])
            if not (new := [c for c in changes if c in usable and c not in (*self._cure, *kept)]):
                break
            self._build_with_suppliers([*kept, *new], _ROUNDS_OF_SUPPLIERS)
            if self._is_gone(failure, [*kept, *new]):
                return [*kept, *self._fewest(failure, kept, new, new)]
            kept += new
            trial = self._trial([*self._cure, *kept])
            if not (earlier and trial) or trial.failed_build:
                break

            def is_enough(index: int) -> bool:
                return bool(self._on_upstream(earlier[index], kept).is_gone(failure))  # noqa: B023

            turn = turning_point(-1, len(earlier) - 1, is_enough, announce=True)
            changes = candidates.changes(self._brought_by(earlier, turn))
            earlier = earlier[: turn[0]]
        return []

    def _with_run(self, failure: Result, changes: Sequence[Change]) -> list[Change]:
        """Rest the last of the changes that cure upstream on a run of the commits before it.

        The run is of those that edit its files, or else of those that these rest on too, or else
        of all. That is the tree which the bisection proved, unless the fork's patches conflict.
        A merge is taken whole, because its commits lack the resolution of their conflicts.
        """
        candidates, graph = self._candidates, self._session.upstream.graph
        change = graph.landing_of(graph.ordered(changes)[-1]).id
        whole = self._mainline_to(change)[:-1]
        near, wider = (candidates.sharing_files(changes, whole, s) for s in (False, True))
        held = dict(candidates.runs)

        def is_enough(run: Sequence[ObjectId]) -> bool:
            nonlocal held
            if len(run) <= _LONGEST_RUN and candidates.rest_on(change, run):
                log.info("Resting %s on %s", short(change), count(len(run), "earlier commit"))
                if self._is_gone(failure, [change]):
                    held = dict(candidates.runs)
                    return True
            candidates.runs = dict(held)
            return False

        if (run := next(filter(is_enough, (near, wider, whole)), None)) is None:
            return []
        # A start of upstream's history mostly compiles, so the cut is from the end.
        spared = set() if run is near else set(near)

        def is_enough_with(parts: int) -> bool:
            size = len(run) * parts // _PARTS_OF_A_RUN
            return is_enough([*run[:size], *(c for c in run[size:] if c in spared)])

        turning_point(0, _PARTS_OF_A_RUN, is_enough_with)
        return [change]


def _kind(failure: Result) -> object:
    """What is equal for failures that would rank upstream's changes in much the same order."""
    return failure.validator, failure.rules or re.sub(r"\d+", "", failure.detail)


def _without(changes: Sequence[Change], dropped: Change) -> list[Change]:
    return [change for change in changes if change != dropped]
