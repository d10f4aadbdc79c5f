"""`plan`, `pick` and `revert`: from REFs to a plan, and from the plan to a branch."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from syncer.files import exclusive
from syncer.fork.advice import advised
from syncer.fork.bugs import bugs_repaired_by
from syncer.fork.fork import Fork
from syncer.fork.session import Session, open_session
from syncer.fork.state import ForkState
from syncer.fork.targets import branch_name
from syncer.git.branches import check_branch_name
from syncer.git.command import FetchError
from syncer.git.objects import ObjectId, short
from syncer.pick.merging import ConflictTools, SeriesMerger
from syncer.pick.plan import AbsentBug, Builder, Fix, Needs, PickPlan
from syncer.pick.prerequisites import find_prerequisites, pick_of, with_prerequisites
from syncer.pick.selection import select, select_reverts, with_fixes
from syncer.sequencer.pause import Pauses
from syncer.sequencer.run import Outcome, carry_out, in_the_way, still_paused
from syncer.sequencer.steps import Action, Pick, PickOptions, Plan, Revert, Step, Todo
from syncer.upstream.refs import Ref, parse_refs

log = logging.getLogger(__name__)

_LONGEST_NAME = 40


@dataclass(frozen=True)
class PickRequest:
    """The arguments of `plan`, `pick` and `revert`."""

    refs: Sequence[str]
    branch: str | None
    onto: str | None
    options: PickOptions
    builder: Builder | None = None
    """Given for --build."""


def plan(fork: Fork, request: PickRequest) -> Plan:
    """Predict a pick. No branch moves, and the user's resolver is not run."""
    with open_session(fork.for_bump(), is_quick=True) as session:
        return _plan_request(session, request, may_ask=False)


def pick(fork: Fork, request: PickRequest) -> Outcome:
    """Plan and carry out a pick. The same call again finds its pause, or completes a killed one."""
    pauses = Pauses(fork.repo)
    with (
        exclusive(pauses.mutex, "this fork"),
        open_session(fork.for_bump(), is_quick=True) as session,
    ):
        planned = _plan_request(session, request, may_ask=True)
        if pause := pauses.of(planned.branch):
            paused = pause.operation
            if paused.kind != "pick" or paused.is_revert != request.options.is_revert:
                raise in_the_way(session, pause)
            if outcome := still_paused(session, pause, planned):
                return outcome
        if planned.first(Action.REFUSE):
            return Outcome(planned)
        return carry_out(session, planned, pause)


def name_for(refs: Sequence[object], verb: str = "pick") -> str:
    """The end of a branch's name. It depends on the REFs, but not on their order or spelling."""
    names = sorted({re.sub(r"\W+", "-", str(ref).replace("..", "-to-")) for ref in refs})
    name = "-".join(names)
    if len(name) > _LONGEST_NAME:
        digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:8]
        name = f"{names[0][:_LONGEST_NAME]}-{digest}"
    return f"{verb}-{name}"


def _plan_request(session: Session, request: PickRequest, may_ask: bool) -> PickPlan:
    """Plan a request for its branch, from the branch's tip or from where it would start."""
    fork, options = session.fork, request.options
    refs = parse_refs(request.refs, fork.config.upstream.repo)
    name = name_for(refs, "revert" if options.is_revert else "pick")
    branch = branch_name(fork, name) if request.branch is None else request.branch
    start, exists = starting_point(fork, branch, request.onto)
    if fork.layout.prefers_bumps:
        bump = advised(fork, "bump", "--to-include", *map(str, refs[:20]))
        otherwise = "" if options.is_revert else f"`{bump}` moves the pin far enough. "
        fork.layout.refuse_unsafe_patch(start, otherwise)
    plan = plan_on(ForkState(session, start), refs, branch, options, request.builder, may_ask)
    return replace(plan, branch_exists=exists)


def starting_point(fork: Fork, branch: str, onto: str | None) -> tuple[ObjectId, bool]:
    """Where new commits for a branch go, and whether the branch exists."""
    check_branch_name(fork.repo, branch)
    tip = fork.repo.branch_tip(branch)
    pushed = None if tip or onto else fork.repo.remote_tip(branch)
    if tip and onto and not fork.repo.is_ancestor(fork.commit(onto), tip):
        log.warning("%s exists and does not hold %s. It is extended as it is.", branch, onto)
    return tip or pushed or fork.commit(onto or fork.target), bool(tip)


def plan_on(
    state: ForkState,
    refs: Sequence[Ref],
    branch: str,
    options: PickOptions,
    builder: Builder | None = None,
    may_ask: bool = False,
) -> PickPlan:
    """A plan that starts from one commit of the fork, whatever branches there are.

    With `may_ask`, --resolve runs the user's resolver. A mere prediction does without.
    """
    if options.is_revert:
        todos = select_reverts(state, refs, options.reason, branch)
        steps, _ = _Steps(state, branch, options, may_ask).of(todos, take_needs=False)
        return PickPlan(branch, state.tip, state.tip, False, options, steps)
    series, fixes = select(state, refs, options)
    plan = plan_series(state, series, branch, options, builder, fixes, may_ask)
    for glob in options.exclude:
        if not any(glob in step.excluded for step in plan.steps):
            log.warning("--exclude '%s' leaves nothing out of these commits.", glob)
    return replace(plan, absent_bugs=_absent_bugs(state, series, plan.needs))


def _absent_bugs(
    state: ForkState, series: Sequence[Todo], needs: Needs | None
) -> tuple[AbsentBug, ...]:
    """The wanted fixes whose prerequisites would bring in the very code that they repair."""
    needing = {needed.needed_by for needed in needs.prerequisites} if needs else set()
    wanted = {todo.commit for todo in series}
    return tuple(
        AbsentBug(commit, bug.evidence)
        for commit, bug in (bugs_repaired_by(state, sorted(needing)) if needing else {}).items()
        if not bug.is_in_fork and wanted.isdisjoint(bug.culprits)
    )


def plan_series(
    state: ForkState,
    series: Sequence[Todo],
    branch: str,
    options: PickOptions,
    builder: Builder | None = None,
    fixes: Sequence[Fix] = (),
    may_ask: bool = False,
) -> PickPlan:
    """Plan commits that are chosen already. With a `builder`, build them too."""
    decide = _Steps(state, branch, options, may_ask)

    def planned(suppliers: Sequence[Pick]) -> PickPlan:
        named = {todo.commit for todo in series}
        todos = with_prerequisites(state, series, (s for s in suppliers if s.commit not in named))
        steps, needs = decide.of(todos, options.with_deps)
        left_out = fixes
        # A prerequisite can have follow-ups, and those can have prerequisites.
        while suppliers or (needs and needs.taken):
            taken = [step.todo for step in steps if isinstance(step.todo, Pick)]
            wider, left_out = with_fixes(state, taken, options)
            if not (more := wider[len(taken) :]):
                break
            todos = with_prerequisites(state, todos, more)
            steps, needs = decide.of(todos, take_needs=True)
        return PickPlan(branch, state.tip, state.tip, False, options, steps, tuple(left_out), needs)

    plan = planned(())
    if builder:
        # Imported late, since a plain pick should not wait for its many patterns to compile.
        from syncer.pick.build import build_series

        plan = build_series(state, plan, builder, planned)
    _warn_of_reverted(state, plan.steps)
    return plan


def plan_remaining_picks(
    session: Session, branch: str, start: ObjectId, todos: Sequence[Todo], options: PickOptions
) -> PickPlan:
    """Plan what a pause left to do, even if the cache has been deleted since."""
    plan = PickPlan(branch, start, start, True, options, ())
    if not todos:
        return plan
    state = ForkState(session, start)
    session.upstream.mirror.fetch_commits(t.commit for t in todos if not isinstance(t, Revert))
    steps, needs = _Steps(state, branch, options, may_ask=True).of(todos, take_needs=False)
    return replace(plan, steps=steps, needs=needs)


class _Steps:
    """Decides the steps of a series, with all that may get them past a conflict."""

    def __init__(self, state: ForkState, branch: str, options: PickOptions, may_ask: bool) -> None:
        self._state, self._branch, self._options = state, branch, options
        self._may_ask = may_ask and options.resolve
        self._tools = ConflictTools(state, options)

    def of(self, series: Sequence[Todo], take_needs: bool) -> tuple[tuple[Step, ...], Needs | None]:
        """The steps, and what they need. Prerequisites are exact, so they come before a guess."""
        needs = None
        if take_needs:
            exact = self._merged(series, replace(self._options, resolve=False))
            if needs := self._needs(series, exact):
                series = with_prerequisites(self._state, series, map(pick_of, needs.prerequisites))
                needs = replace(needs, taken=True)
        steps = self._tools.explained(self._merged(series, self._options))
        settler = self._tools.settler
        while self._may_ask and settler.ask_resolver(self._branch, self._state.tip, steps):
            steps = self._tools.explained(self._merged(series, self._options))
        if not take_needs:
            try:
                needs = self._needs(series, steps)
            except FetchError as error:
                log.warning("Could not look for prerequisites. %s", error)
        elif needs:
            stopped = {step.todo.commit for step in steps if step.stops}
            needs = replace(
                needs, obstacles=tuple(o for o in needs.obstacles if o.commit in stopped)
            )
        return steps, needs

    def _merged(self, series: Sequence[Todo], options: PickOptions) -> tuple[Step, ...]:
        return tuple(SeriesMerger(self._state, options, self._tools).steps(series))

    def _needs(self, series: Sequence[Todo], steps: Sequence[Step]) -> Needs | None:
        actions = {step.action for step in steps}
        if Action.CONFLICT not in actions or Action.REFUSE in actions or self._options.is_revert:
            return None
        return find_prerequisites(self._state, series, self._options, self._tools)


def _warn_of_reverted(state: ForkState, steps: Sequence[Step]) -> None:
    added = [s.todo.commit for s in steps if s.purpose and s.purpose.role == "prerequisite"]
    if not added:
        return
    taken = {step.todo.commit for step in steps}
    chains = state.follow(added)
    for commit in added:
        for chain in chains.holding(commit):
            reverts = chain.after(commit) if commit in chain.versions else []
            if reverts and reverts[0] not in taken:
                revert = short(reverts[0])
                log.warning("Upstream reverted the prerequisite %s in %s.", short(commit), revert)
