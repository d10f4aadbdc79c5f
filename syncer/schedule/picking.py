"""Making and updating a scheduled branch's commits. No local branch or worktree is involved."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from syncer.fork import trailers
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short, under
from syncer.phrases import count, listing
from syncer.pick.plan import PickPlan
from syncer.pick.planning import plan_on, plan_remaining_picks
from syncer.review.commit_range import BranchCommit, CommitRange
from syncer.review.rules import check
from syncer.schedule import regenerating
from syncer.schedule.desired import DesiredBranch, DesiredChange
from syncer.schedule.outcome import Blocker
from syncer.sequencer.message import describe, pick_message
from syncer.sequencer.steps import Action, Pick, PickOptions, Plan, Step
from syncer.upstream.refs import parse_refs


@dataclass(frozen=True)
class ReadyCommits:
    """Commits that are ready to be made."""

    summary: str
    write: Callable[[], ObjectId | Blocker]
    """It may have to regenerate tests, and find that they need a person after all."""
    builds: bool = False
    """Whether writing takes a build, to regenerate tests."""


@dataclass(frozen=True)
class Picker:
    state: ForkState
    """Of the fork's branch, as its remote has it."""
    remote: str | None
    catch_up: ClassVar[str] = "rebase"
    """How a person brings such a branch up to date."""

    @property
    def onto(self) -> tuple[str, ...]:
        branch = self.state.session.fork.config.fork.branch
        return ("--onto", f"{self.remote}/{branch}") if self.remote else ()

    def start(self, desired: DesiredBranch) -> ReadyCommits | Blocker | None:
        """None if there is nothing to do."""
        return self._plan(self.state, desired, self.onto)

    def again(
        self, desired: DesiredBranch, commit_range: CommitRange, conflicts: bool
    ) -> ReadyCommits | Blocker | None:
        """It is picked afresh only if it no longer merges, or holds code that had not landed."""
        landed = [source for source in commit_range.sources if self.has_landed(source)]
        if not conflicts and landed == commit_range.sources:
            return self._plan(ForkState(self.state.session, commit_range.tip), desired, ())
        # What the branch holds stays in it, whether or not the config still lists it.
        kept = [source for source in landed if source not in desired.commits]
        if not (desired.parts or kept):
            return None
        return forced(self.start(replace(desired, parts=[*desired.parts, DesiredChange(kept, ())])))

    def repeats(self, desired: DesiredBranch, commit_range: CommitRange) -> bool:
        """Whether a closed PR's branch has the content that is wanted now."""
        return not self.lacks(desired, commit_range)

    def is_spent(self, commit_range: CommitRange) -> bool:
        return (
            not any(branch_commit.own for branch_commit in commit_range.commits)
            and self.effect(commit_range) is False
        )

    def new_picks(self, commit_range: CommitRange) -> list[BranchCommit]:
        return commit_range.picks

    def new_sources(self, commit_range: CommitRange) -> list[ObjectId]:
        return [
            source
            for branch_commit in self.new_picks(commit_range)
            for source in branch_commit.sources
        ]

    def lacks(self, desired: DesiredBranch, commit_range: CommitRange) -> bool:
        heads = {
            trailers.head(branch_commit.commit.message) for branch_commit in commit_range.commits
        }
        return not (
            set(desired.commits) <= set(commit_range.sources) and set(desired.pinned_heads) <= heads
        )

    def effect(self, commit_range: CommitRange) -> bool | None:
        """Whether merging the branch changes the fork's copy. None if that conflicts."""
        session = self.state.session
        before, after = (
            session.scratch.tree_of(c, session.fork.prefix)
            for c in (commit_range.start, commit_range.tip)
        )
        return self.state.net_effect([session.scratch.diff(before, after, session.fork.repo)])

    def made(self, commit_range: CommitRange) -> bool:
        """Whether a run made every commit, so that picking again would lose nobody's work."""
        session = self.state.session
        repo, config = session.fork.repo, session.fork.config
        if repo.committers(f"{commit_range.start}..{commit_range.tip}") - {repo.identity().email}:
            return False
        if any(
            len(branch_commit.sources) != 1 or len(branch_commit.commit.parents) != 1
            for branch_commit in commit_range.commits
        ):
            return False
        if any(not f.is_warning and f.rule != "reverted" for f in check(session, commit_range)):
            return False
        for branch_commit in commit_range.commits:
            message, [source] = branch_commit.commit.message, branch_commit.sources
            pr = next(iter(trailers.pulls(message, config.upstream.repo)), None)
            target = Pick(source, pr, head=trailers.head(message))
            excluded = describe("excluded", config.schedule.exclude)
            own = [
                line
                for line in trailers.differences(message)
                if line in excluded
                or (config.schedule.regenerate and line.startswith("regenerated "))
            ]
            if message != pick_message(session.patches.commit(source).message, target, config, own):
                return False
        return True

    def superseded(self, sources: Sequence[ObjectId]) -> list[ObjectId]:
        """The last commits of the chains that have moved on from these picks."""
        landed = [source for source in sources if source in self.state.session.upstream.graph]
        chains = self.state.follow(landed, "check") if landed else None
        lasts = (chain.commits[-1] for s in landed if chains for chain in chains.holding(s))
        return [last for last in dict.fromkeys(lasts) if last not in sources]

    def unpinned(self, commit_range: CommitRange) -> list[ObjectId]:
        """The picks of code that has not landed upstream, at a head that no person has pinned."""
        pins = {entry.head for entry in self.state.session.fork.config.track} - {None}
        found: list[ObjectId] = []
        for branch_commit in self.new_picks(commit_range):
            if trailers.head(branch_commit.commit.message) not in pins:
                found += (
                    branch_commit.commit.id for s in branch_commit.sources if not self.has_landed(s)
                )
        return found

    def has_landed(self, source: ObjectId) -> bool:
        if source not in self.state.session.upstream.graph:
            # That fetches older history if the commit may lie there.
            self.state.resolver.is_on_branch(source)
        return source in self.state.session.upstream.graph

    def _plan(
        self, state: ForkState, desired: DesiredBranch, place: Sequence[str]
    ) -> ReadyCommits | Blocker | None:
        fork = state.session.fork
        settings = fork.config.schedule
        flags = {
            "--with-deps": settings.with_deps,
            "--with-fixes": settings.with_fixes,
            "--allow-open": bool(desired.pinned_heads),
        }
        options = PickOptions(
            settings.exclude, flags["--allow-open"], False, settings.with_deps, settings.with_fixes
        )
        plan = plan_on(
            state, parse_refs(desired.refs, fork.config.upstream.repo), desired.branch, options
        )
        argv = [
            "syncer",
            "pick",
            *desired.refs,
            *(flag for flag, is_set in flags.items() if is_set),
        ]
        argv += (word for glob in settings.exclude for word in ("--exclude", glob))
        command = shlex.join([*argv, *place, "--branch", desired.branch])
        for step in plan.steps:
            target = step.todo
            if (
                isinstance(target, Pick)
                and target.unmerged
                and not self._is_pinned(state, target, desired)
            ):
                return Blocker(
                    "refused",
                    f"{target.unmerged}, and its head is not pinned",
                    command,
                    desired.refs,
                )
        session = state.session
        stop = plan.first(Action.REFUSE) or plan.first(Action.CONFLICT)
        if stop and (why := regenerating.obstacle(session, stop, plan.start)) is not None:
            return self._blocker(desired, command, plan, stop, why)
        picks = sum(step.action in (Action.PICK, Action.CONFLICT) for step in plan.steps)

        def replan(tip: ObjectId, rest: Sequence[Step]) -> Plan:
            return plan_remaining_picks(
                session, desired.branch, tip, [s.todo for s in rest], options
            )

        def write() -> ObjectId | Blocker:
            tip = regenerating.commit_all(session, plan, replan)
            return tip if isinstance(tip, str) else self._blocker(desired, command, plan, *tip)

        summary = f"{count(picks, 'commit')} would be picked"
        summary += ", with tests regenerated" if stop else ""
        return ReadyCommits(summary, write, builds=stop is not None) if picks else None

    def _blocker(
        self, desired: DesiredBranch, command: str, plan: PickPlan, stop: Step, why: str
    ) -> Blocker:
        """`why` says what kept its tests from being regenerated, if that was tried."""
        commit = stop.todo.commit
        summary = f"{short(commit)} {stop.original.subject}: {stop.reason}"
        if stop.action is Action.REFUSE:
            return Blocker("refused", summary, command, (desired.refs, commit))
        needs, prefix = plan.needs, self.state.session.fork.prefix
        if needs and needs.obstacles and (patches := needs.obstacles[0].patches):
            summary += f". The fork's own {listing(map(short, patches))} is in the way"
        summary += f". It was not regenerated: {why}" if why else ""
        files = tuple(under(prefix, conflict.path) for conflict in stop.conflicts)
        earlier = needs.prerequisites if needs and not needs.taken else ()
        afterwards = f"syncer continue && syncer propose {desired.branch}"
        identity = (desired.refs, commit, files, [p.commit for p in earlier])
        return Blocker(
            "conflict", summary, command, identity, files, earlier, afterwards=afterwards
        )

    def _is_pinned(self, state: ForkState, target: Pick, desired: DesiredBranch) -> bool:
        """The head and the commits come from two requests, between which the PR may have moved."""
        pull = state.github and target.pr and state.github.pull_request(target.pr)
        if not (state.github and pull and target.head in desired.pinned_heads):
            return False
        return state.github.commits_of(pull)[-1].id == target.head


def forced(work: ReadyCommits | Blocker | None) -> ReadyCommits | Blocker | None:
    """A person who takes over a fresh start replaces the branch that is out."""
    if isinstance(work, Blocker):
        return _with_force(work)
    if work is None:
        return None

    def write() -> ObjectId | Blocker:
        tip = work.write()
        return _with_force(tip) if isinstance(tip, Blocker) else tip

    return replace(work, write=write)


def _with_force(blocker: Blocker) -> Blocker:
    return replace(blocker, afterwards=blocker.afterwards and f"{blocker.afterwards} --force")
