"""Builds a planned series, and finds the upstream commits that it needs in order to compile."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from syncer.fork.state import ForkState
from syncer.fork.trailers import Purpose
from syncer.git.objects import ObjectId, short
from syncer.pick.diagnostics import Diagnostic, read_diagnostics
from syncer.pick.plan import Build, Builder, BuildSearch, PickPlan, Prerequisite
from syncer.pick.selection import up_to_date
from syncer.pick.suppliers import Guess, Suppliers
from syncer.sequencer.run import commit_draft
from syncer.sequencer.steps import Action, Pick, PickOptions

log = logging.getLogger(__name__)

_FILES_OF_A_BUILD = 5
_ERRORS_OF_A_FILE = 5
_LOG_BYTES = 1 << 23

Replan = Callable[[Sequence[Pick]], PickPlan]
"""Plans the series again, with these commits and their own prerequisites."""


def build_series(state: ForkState, plan: PickPlan, builder: Builder, replan: Replan) -> PickPlan:
    """Build a plan's steps, and with --with-deps add the commits that make them build."""
    if plan.stop:
        return replace(plan, build=BuildSearch(Build("not-run", "the series does not apply")))
    earlier = picks_between(state, builder.fork_point(plan.start), plan.start)
    if not (earlier or plan.first(Action.PICK)):
        return replace(plan, build=BuildSearch(Build("not-run", "there is nothing to pick")))
    bound = state.session.fork.config.pick.max_builds
    return _Search(state, plan, builder, replan, earlier, bound).run()


def picks_between(state: ForkState, start: ObjectId, tip: ObjectId) -> list[ObjectId]:
    """The upstream commits that a branch's commits hold."""
    commits = state.session.fork.layout.added_patches(state.session, start, tip)
    state.provenance.search(commits)
    found = [
        source
        for commit in commits
        for source in state.provenance.sources(commit) or state.provenance.trailer_sources(commit)
    ]
    state.session.upstream.mirror.fetch_commits(state.session.scratch.missing(found))
    return found


def likely_suppliers(
    state: ForkState, commit: ObjectId, picks: Sequence[ObjectId], build_log: Path
) -> list[Prerequisite]:
    """Guess, for each file that did not compile, the upstream commit that it needs."""
    guesses = _guesses(state, commit, picks, errors_in(build_log), set())
    return [_prerequisite(state, guess) for guess in guesses]


@dataclass
class _Search:
    """Adds guesses until the series builds, and then takes out those that may be of no use."""

    state: ForkState
    plan: PickPlan
    builder: Builder
    replan: Replan
    earlier: Sequence[ObjectId]
    bound: int
    _builds: int = 0
    _tried: list[Guess] = field(default_factory=list)

    def run(self) -> PickPlan:
        plan, state = self.plan, self.state
        commit, first = self._build(plan)
        if first.status != "failed":
            return replace(plan, build=BuildSearch(first, self._builds))
        if not (isinstance(plan.operation, PickOptions) and plan.operation.with_deps):
            likely = likely_suppliers(state, commit, self._picks(plan), Path(first.log))
            return replace(plan, build=BuildSearch(first, self._builds, likely=tuple(likely)))
        taken: dict[Guess, Diagnostic] = {}
        doubted: list[Guess] = []
        build = first
        while build.status == "failed" and self._builds < self.bound:
            errors = errors_in(Path(build.log))
            left = set(map(_identity, errors))
            doubted += (g for g, e in taken.items() if _identity(e) in left and g not in doubted)
            if not (wider := self._widened(plan, commit, errors, taken)):
                break
            plan, taken = wider
            commit, build = self._build(plan)
        if build.status != "built":
            return replace(self.plan, build=self._failure(first, build))
        needed = list(taken)
        for guess in doubted:
            if guess in needed and self._builds < self.bound:
                fewer = _without(needed, guess)
                if (smaller := self._with(fewer)) and self._build(smaller)[1].status == "built":
                    plan, needed = smaller, fewer
        suppliers = tuple(_prerequisite(state, guess) for guess in needed)
        return replace(plan, build=BuildSearch(build, self._builds, suppliers))

    def _widened(
        self,
        plan: PickPlan,
        commit: ObjectId,
        errors: Sequence[Diagnostic],
        taken: dict[Guess, Diagnostic],
    ) -> tuple[PickPlan, dict[Guess, Diagnostic]] | None:
        """The plan with the next guesses that apply. None when there are no more."""
        for _ in range(self.bound):
            used = {guess.commit for guess in self._tried}
            if not (more := _guesses(self.state, commit, self._picks(plan), errors, used)):
                break
            self._tried += more
            accepted, wider = dict(taken), None
            for guess, error in more.items():
                log.info("Trying %s, for %s", short(guess.commit), guess.name)
                trial = self._with([*accepted, guess])
                if trial and set(self._picks(trial)) != set(self._picks(wider or plan)):
                    accepted[guess], wider = error, trial
            if wider:
                return wider, accepted
        return None

    def _with(self, guesses: Iterable[Guess]) -> PickPlan | None:
        """The plan with these guesses, unless it would stop at a conflict."""
        picks = {pick.commit: pick for guess in guesses for pick in _picks_for(self.state, guess)}
        plan = self.replan(list(picks.values()))
        return None if plan.stop else plan

    def _picks(self, plan: PickPlan) -> list[ObjectId]:
        made = (step.todo for step in plan.steps if step.action is Action.PICK)
        return [*self.earlier, *(todo.commit for todo in made if isinstance(todo, Pick))]

    def _build(self, plan: PickPlan) -> tuple[ObjectId, Build]:
        """Build commits that no ref points at, so that a kill leaves the branch as it was."""
        tip = commit_draft(self.state.session, plan.start, plan.steps)
        self._builds += 1
        return tip, self.builder.build(tip, blame=self._builds == 1)

    def _failure(self, first: Build, last: Build) -> BuildSearch:
        tried = tuple(_prerequisite(self.state, guess) for guess in self._tried)
        return BuildSearch(
            last if last.status == "broken" else first,
            self._builds,
            tried=tried,
            last_error=last.detail if tried else "",
            bound_hit=self._builds >= self.bound,
        )


def errors_in(build_log: Path) -> list[Diagnostic]:
    """The errors at the end of a failed build's log."""
    with build_log.open("rb") as file:
        file.seek(max(0, build_log.stat().st_size - _LOG_BYTES))
        return read_diagnostics(file.read().decode(errors="replace"))


def _identity(error: Diagnostic) -> tuple[str, str]:
    """The parts of an error that stay the same when a further commit moves its line."""
    return error.name, error.path


def _guesses(
    state: ForkState,
    commit: ObjectId,
    picks: Sequence[ObjectId],
    errors: Sequence[Diagnostic],
    used: set[ObjectId],
) -> dict[Guess, Diagnostic]:
    """One guess for each file with errors. A file's later errors often follow from its first."""
    suppliers = Suppliers(state, state.session.vendored_tree(commit), picks)
    by_file: dict[str, dict[str, Diagnostic]] = {}
    for error in errors:
        by_file.setdefault(error.path or error.name, {}).setdefault(error.name, error)
    found: dict[ObjectId, tuple[Guess, Diagnostic]] = {}
    for own in islice(by_file.values(), _FILES_OF_A_BUILD):
        guesses = (
            (live, error)
            for error in islice(own.values(), _ERRORS_OF_A_FILE)
            for guess in suppliers.guesses(error)
            if (live := _live(state, guess)).commit not in used and live.commit not in picks
        )
        if best := next(guesses, None):
            found.setdefault(best[0].commit, best)
    return dict(found.values())


def _live(state: ForkState, guess: Guess) -> Guess:
    """Replace a supplier that upstream has reverted with its live version, if it has one."""
    chain = state.follow([guess.commit]).holding(guess.commit)[0]
    if guess.commit in chain.versions and chain.live:
        return guess._replace(commit=chain.live)
    return guess


def _picks_for(state: ForkState, guess: Guess) -> list[Pick]:
    chain = state.chains.holding(guess.commit)[0]
    alone = Pick(guess.commit, state.chains.citations.pr(guess.commit))
    purpose = Purpose("prerequisite", guess.needed_by, guess.name)
    note = f"{short(guess.needed_by)} needs it for {guess.name}"
    return [
        replace(pick, purpose=purpose, note="; ".join(filter(None, [note, pick.note])))
        for pick in (up_to_date(state, chain) if guess.commit == chain.live else [alone])
    ]


def _without(guesses: Sequence[Guess], dropped: Guess) -> list[Guess]:
    """Remove a guess from a list, with the guesses that were taken on its account."""
    gone = {dropped.commit}
    for guess in guesses:
        if guess.needed_by in gone:
            gone.add(guess.commit)
    return [guess for guess in guesses if guess.commit not in gone]


def _prerequisite(state: ForkState, guess: Guess) -> Prerequisite:
    commit = guess.commit
    pr, subject = state.chains.citations.pr(commit), state.session.patches.commit(commit).subject
    return Prerequisite(commit, pr, subject, guess.needed_by, tests_only=False, name=guess.name)
