"""Scheduled branches of picks: of wanted changes, of upstream's reverts, and of proven cures."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from syncer.fork import trailers
from syncer.fork.advice import advised, handing_back
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short, under
from syncer.git.trials import Effect
from syncer.git.writer import lines_to_compare, with_trailers
from syncer.phrases import count, listing
from syncer.pick.merging import ConflictTools, SeriesMerger
from syncer.pick.operations import plan_on, plan_remaining_picks, plan_series
from syncer.pick.plan import PickPlan
from syncer.pick.selection import select
from syncer.review.commit_range import BranchCommit, CommitRange
from syncer.review.rules import check
from syncer.schedule import regenerating
from syncer.schedule.desired import DesiredBranch, DesiredChange
from syncer.schedule.kinds.protocol import (
    BranchKind,
    ReadyCommits,
    Work,
    has_landed,
    with_force_advice,
)
from syncer.schedule.outcome import Blocker
from syncer.sequencer.message import describe, pick_message
from syncer.sequencer.run import commit_clean_steps
from syncer.sequencer.steps import Action, Pick, PickOptions, Plan, Step
from syncer.upstream.refs import Ref, parse_refs
from syncer.validate.series_build import SeriesBuilder

# A longer search can take minutes on a fork that is far behind, and nobody would take its result.
_PREREQUISITES_IN_A_NOTICE = 15


class PickBranch(BranchKind):
    """A branch of picks. It grows by further picks, and is made afresh only if it must be."""

    catch_up = "rebase"

    def start(self, desired: DesiredBranch) -> Work:
        return self._plan(self.state, desired, self.onto)

    def sketch(self, desired: DesiredBranch) -> Work:
        # These two decide whether a conflict stays, so they need the whole plan.
        fork = self.state.session.fork
        settings = fork.config.schedule
        is_whole = settings.with_deps or (settings.resolve and fork.config.pick.resolver)
        return self._plan(self.state, desired, self.onto, plan_on if is_whole else _bare_plan)

    def likely_conflict(self, desired: DesiredBranch) -> Blocker | None:
        if not desired.may_conflict:
            return None
        command = self._command(desired, self.onto)
        afterwards = handing_back(self.state.session.fork, desired.branch)
        return Blocker("conflict", self._conflicts, command, desired.refs, afterwards=afterwards)

    @property
    def _options(self) -> PickOptions:
        settings = self.state.session.fork.config.schedule
        return PickOptions(
            settings.exclude,
            with_deps=settings.with_deps,
            with_fixes=settings.with_fixes,
            resolve=settings.resolve,
            reuse="merged",
            search_bound=None if settings.with_deps else _PREREQUISITES_IN_A_NOTICE,
        )

    @property
    def _conflicts(self) -> str:
        return f"It conflicts with {self.state.session.fork.target}"

    def update(self, desired: DesiredBranch, commit_range: CommitRange, conflicts: bool) -> Work:
        landed = [source for source in commit_range.sources if has_landed(self.state, source)]
        if not conflicts and landed == commit_range.sources:
            return self._plan(ForkState(self.state.session, commit_range.tip), desired, ())
        # What the branch holds stays in it, whether or not the config still lists it.
        kept = [source for source in landed if source not in desired.commits]
        # A prerequisite or a follow-up that the plan will find again is not asked for by name.
        settings = self.state.session.fork.config.schedule
        is_sought = {"prerequisite": settings.with_deps, "follow-up": settings.with_fixes}
        todos = map(self._todo, commit_range.picks)
        found_again = {
            t.commit
            for t in todos
            if t.purpose and is_sought[t.purpose.role] and t.purpose.commit in landed
        }
        kept = [source for source in kept if source not in found_again]
        if not (desired.parts or kept):
            return None
        parts = [*desired.parts, DesiredChange(kept, ())]
        return with_force_advice(self.start(replace(desired, parts=parts)))

    def with_build_needs(self, commit_range: CommitRange) -> ObjectId | None:
        session = self.state.session
        config = session.fork.config
        settings = config.schedule
        if not (settings.with_deps and config.build and self.is_bot_authored(commit_range)):
            return None
        series = [self._todo(one) for one in commit_range.commits]
        # Made afresh, every commit builds. Regenerated tests would conflict again, so they stay.
        for start, todos in ((commit_range.start, series), (commit_range.tip, [])):
            state, builder = ForkState(session, start), SeriesBuilder(session.fork)
            plan = plan_series(state, todos, self.branch, self._options, builder)
            if plan.build and plan.build.result.status != "not-run":
                return commit_clean_steps(session, plan)[1] if plan.build.taken else None
        return None

    def _todo(self, one: BranchCommit) -> Pick:
        """The step that made one of the branch's picks."""
        message, repo = one.commit.message, self.state.session.fork.config.upstream.repo
        pr, head = next(iter(trailers.pulls(message, repo)), None), trailers.head(message)
        return Pick(one.sources[0], pr, head=head, purpose=trailers.purpose(message))

    def is_spent(self, commit_range: CommitRange) -> bool:
        has_own_edits = any(one.own for one in commit_range.commits)
        return not has_own_edits and self.effect(commit_range) is Effect.NONE

    def lacks(self, desired: DesiredBranch, commit_range: CommitRange) -> bool:
        heads = {trailers.head(one.commit.message) for one in commit_range.commits}
        has_commits = set(desired.commits) <= set(commit_range.sources)
        return not (has_commits and set(desired.pinned_heads) <= heads)

    def effect(self, commit_range: CommitRange) -> Effect:
        return self.state.effect([commit_range.vendored_patch])

    def is_bot_authored(self, commit_range: CommitRange) -> bool:
        session = self.state.session
        repo, config = session.fork.repo, session.fork.config
        if repo.committers(f"{commit_range.start}..{commit_range.tip}") - {repo.identity().email}:
            return False
        if any(
            len(one.sources) != 1 or len(one.commit.parents) != 1 for one in commit_range.commits
        ):
            return False
        if any(not f.is_warning and f.rule != "reverted" for f in check(session, commit_range)):
            return False
        for one in commit_range.commits:
            message, [source] = one.commit.message, one.sources
            todo = self._todo(one)
            excluded = describe("excluded", config.schedule.exclude)
            verbs = ("regenerated ",) if config.schedule.regenerate else ()
            settled = ("resolved ", "edited ") if trailers.is_settled_by_syncer(message) else ()
            differences = trailers.differences(message)
            own = [d for d in differences if d in excluded or d.startswith((*verbs, *settled))]
            again = pick_message(session.patches.commit(source).message, todo, config, own)
            again = with_trailers(again, trailers.credits(message))
            if lines_to_compare(message) != lines_to_compare(again):
                return False
        return True

    def _command(self, desired: DesiredBranch, place: Sequence[str]) -> str:
        """Return the `pick` with which a person does what the run would do."""
        fork = self.state.session.fork
        settings = fork.config.schedule
        flags = {
            "--with-deps": settings.with_deps,
            "--with-fixes": settings.with_fixes,
            "--resolve": settings.resolve,
            "--allow-open": bool(desired.pinned_heads),
        }
        argv = [*desired.refs, *(flag for flag, is_set in flags.items() if is_set)]
        argv += (word for glob in settings.exclude for word in ("--exclude", glob))
        return advised(fork, "pick", *argv, *place, "--branch", desired.branch)

    def _plan(
        self,
        state: ForkState,
        desired: DesiredBranch,
        place: Sequence[str],
        planner: Callable[[ForkState, Sequence[Ref], str, PickOptions], PickPlan] = plan_on,
    ) -> Work:
        """Plan the picks on one commit. `place` has the arguments that start a person there."""
        fork = state.session.fork
        options = replace(self._options, allow_open=bool(desired.pinned_heads))
        refs = parse_refs(desired.refs, fork.config.upstream.repo)
        plan, command = planner(state, refs, desired.branch, options), self._command(desired, place)
        for pick in (step.todo for step in plan.steps if isinstance(step.todo, Pick)):
            if pick.unmerged and not self._is_pinned(state, pick, desired):
                summary = f"{pick.unmerged}, and its head is not pinned"
                return Blocker("refused", summary, command, desired.refs)
        session = state.session
        stop = plan.first(Action.REFUSE) or plan.first(Action.CONFLICT)
        if stop and (why := regenerating.obstacle(session, stop, plan.start)) is not None:
            blocker = self._blocker(desired, command, plan, stop, why)
            can_ask = options.resolve and fork.config.pick.resolver and stop.conflicts
            if planner is not plan_on or not can_ask:
                return blocker

            # The resolver may cost money or minutes, so a run that only reports does not start it.
            def write_with_resolver() -> ObjectId | Blocker:
                work = self._plan(state, desired, place, partial(plan_on, may_ask=True)) or blocker
                return work.write() if isinstance(work, ReadyCommits) else work

            summary = f"{short(stop.todo.commit)} conflicts, and pick.resolver would be tried"
            return ReadyCommits(summary, write_with_resolver, builds=True)
        picks = sum(step.action in (Action.PICK, Action.CONFLICT) for step in plan.steps)

        def replan(tip: ObjectId, rest: Sequence[Step]) -> Plan:
            todos = [step.todo for step in rest]
            return plan_remaining_picks(session, desired.branch, tip, todos, options)

        def write() -> ObjectId | Blocker:
            tip = regenerating.commit_all(session, plan, replan)
            return tip if isinstance(tip, str) else self._blocker(desired, command, plan, *tip)

        summary = f"{count(picks, 'commit')} would be picked"
        summary += ", with tests regenerated" if stop else ""
        return ReadyCommits(summary, write, builds=stop is not None) if picks else None

    def _blocker(
        self, desired: DesiredBranch, command: str, plan: PickPlan, stop: Step, why: str
    ) -> Blocker:
        """Hand a step to a person. `why` says why its tests were not regenerated."""
        commit = stop.todo.commit
        summary = f"{short(commit)} {stop.original.subject}: {stop.reason}"
        if stop.action is Action.REFUSE:
            return Blocker("refused", summary, command, (desired.refs, commit))
        needs, prefix = plan.needs, self.state.session.fork.prefix
        if causes := dict.fromkeys(cause.description for cause in stop.causes):
            summary += f". Why: {listing(causes, 3)}"
        if needs and needs.prerequisites and not needs.taken:
            summary += f". Its prerequisites bring {needs.size}"
        summary += f". It was not regenerated: {why}" if why else ""
        files = tuple(under(prefix, conflict.path) for conflict in stop.conflicts)
        earlier = needs.prerequisites if needs and not needs.taken else ()
        afterwards = handing_back(self.state.session.fork, desired.branch)
        # A sketch must give the same identity, so that leaves out the prerequisites.
        identity = (desired.refs, commit, files, ())
        blocker = Blocker("conflict", summary, command, identity, files, earlier)
        return replace(blocker, afterwards=afterwards, brief=self._conflicts)

    def _is_pinned(self, state: ForkState, todo: Pick, desired: DesiredBranch) -> bool:
        """Whether an open PR's commits end at the pinned head. It may move between requests."""
        pull = state.github and todo.pr and state.github.pull_request(todo.pr)
        if not (state.github and pull and todo.head in desired.pinned_heads):
            return False
        return state.github.commits_of(pull)[-1].id == todo.head


def _bare_plan(
    state: ForkState, refs: Sequence[Ref], branch: str, options: PickOptions
) -> PickPlan:
    """Decide each step of a pick, with no advice on what would get it past a conflict."""
    merger = SeriesMerger(state, options, ConflictTools(state, options))
    steps = merger.steps(select(state, refs, options)[0])
    return PickPlan(branch, state.tip, state.tip, False, options, tuple(steps))


class CureBranch(PickBranch):
    """A branch of cures, as a search planned it. Made afresh later, it no longer claims to cure."""

    def start(self, desired: DesiredBranch) -> Work:
        if not (plan := desired.plan):
            return super().start(desired)
        summary = f"{count(len(plan.steps), 'commit')} would be picked"
        return ReadyCommits(summary, lambda: commit_clean_steps(self.state.session, plan)[1])

    def _todo(self, one: BranchCommit) -> Pick:
        return replace(super()._todo(one), cures=tuple(trailers.cures(one.commit.message)))
