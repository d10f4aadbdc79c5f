"""Making and updating a scheduled branch's commits. No local branch or worktree is involved."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from syncer.fork import trailers
from syncer.fork.survey import Survey
from syncer.git.objects import ObjectId, short, under
from syncer.phrases import count, listing
from syncer.pick.message import describe, pick_message
from syncer.pick.plan import Action, Options, Plan, Step
from syncer.pick.planning import plan_on, plan_rest
from syncer.review.rules import check
from syncer.review.span import Member, Span
from syncer.schedule import regenerating
from syncer.schedule.outcome import Trouble
from syncer.schedule.wants import Part, Want
from syncer.upstream.refs import parse_refs
from syncer.upstream.resolve import Target


@dataclass(frozen=True)
class Work:
    """Commits that are ready to be made."""

    summary: str
    write: Callable[[], ObjectId | Trouble]
    """It may have to regenerate tests, and find that they need a person after all."""
    builds: bool = False
    """Whether writing takes a build, to regenerate tests."""


@dataclass(frozen=True)
class Picker:
    survey: Survey
    """Of the fork's branch, as its remote has it."""
    remote: str | None
    catch_up: ClassVar[str] = "rebase"
    """How a person brings such a branch up to date."""

    @property
    def onto(self) -> tuple[str, ...]:
        branch = self.survey.space.fork.config.fork.branch
        return ("--onto", f"{self.remote}/{branch}") if self.remote else ()

    def start(self, want: Want) -> Work | Trouble | None:
        """None if there is nothing to do."""
        return self._plan(self.survey, want, self.onto)

    def again(self, want: Want, span: Span, conflicts: bool) -> Work | Trouble | None:
        """It is picked afresh only if it no longer merges, or holds code that had not landed."""
        landed = [source for source in span.sources if self.has_landed(source)]
        if not conflicts and landed == span.sources:
            return self._plan(Survey(self.survey.space, span.tip), want, ())
        # What the branch holds stays in it, whether or not the config still lists it.
        kept = [source for source in landed if source not in want.commits]
        if not (want.parts or kept):
            return None
        return forced(self.start(replace(want, parts=[*want.parts, Part(kept, ())])))

    def repeats(self, want: Want, span: Span) -> bool:
        """Whether a closed PR's branch has the content that is wanted now."""
        return not self.lacks(want, span)

    def is_spent(self, span: Span) -> bool:
        return not any(member.own for member in span.members) and self.effect(span) is False

    def new_picks(self, span: Span) -> list[Member]:
        return span.picks

    def new_sources(self, span: Span) -> list[ObjectId]:
        return [source for member in self.new_picks(span) for source in member.sources]

    def lacks(self, want: Want, span: Span) -> bool:
        heads = {trailers.head(member.commit.message) for member in span.members}
        return not (set(want.commits) <= set(span.sources) and set(want.pinned_heads) <= heads)

    def effect(self, span: Span) -> bool | None:
        """Whether merging the branch changes the fork's copy. None if that conflicts."""
        space = self.survey.space
        before, after = (space.store.tree_of(c, space.fork.prefix) for c in (span.start, span.tip))
        return self.survey.net_effect([space.store.diff(before, after, space.fork.repo)])

    def made(self, span: Span) -> bool:
        """Whether a run made every commit, so that picking again would lose nobody's work."""
        space = self.survey.space
        repo, config = space.fork.repo, space.fork.config
        if repo.committers(f"{span.start}..{span.tip}") - {repo.identity().email}:
            return False
        if any(
            len(member.sources) != 1 or len(member.commit.parents) != 1 for member in span.members
        ):
            return False
        if any(not f.is_warning and f.rule != "reverted" for f in check(space, span)):
            return False
        for member in span.members:
            message, [source] = member.commit.message, member.sources
            pr = next(iter(trailers.pulls(message, config.upstream.repo)), None)
            target = Target(source, pr, head=trailers.head(message))
            excluded = describe("excluded", config.schedule.exclude)
            own = [
                line
                for line in trailers.differences(message)
                if line in excluded
                or (config.schedule.regenerate and line.startswith("regenerated "))
            ]
            if message != pick_message(space.patches.commit(source).message, target, config, own):
                return False
        return True

    def superseded(self, sources: Sequence[ObjectId]) -> list[ObjectId]:
        """The last commits of the chains that have moved on from these picks."""
        landed = [source for source in sources if source in self.survey.space.upstream.graph]
        chains = self.survey.follow(landed, "check") if landed else None
        lasts = (chain.commits[-1] for s in landed if chains for chain in chains.holding(s))
        return [last for last in dict.fromkeys(lasts) if last not in sources]

    def unpinned(self, span: Span) -> list[ObjectId]:
        """The picks of code that has not landed upstream, at a head that no person has pinned."""
        pins = {entry.head for entry in self.survey.space.fork.config.track} - {None}
        found: list[ObjectId] = []
        for member in self.new_picks(span):
            if trailers.head(member.commit.message) not in pins:
                found += (member.commit.id for s in member.sources if not self.has_landed(s))
        return found

    def has_landed(self, source: ObjectId) -> bool:
        if source not in self.survey.space.upstream.graph:
            # That fetches older history if the commit may lie there.
            self.survey.resolver.is_on_branch(source)
        return source in self.survey.space.upstream.graph

    def _plan(self, survey: Survey, want: Want, place: Sequence[str]) -> Work | Trouble | None:
        fork = survey.space.fork
        settings = fork.config.schedule
        flags = {
            "--with-deps": settings.with_deps,
            "--with-fixes": settings.with_fixes,
            "--allow-open": bool(want.pinned_heads),
        }
        options = Options(
            settings.exclude, flags["--allow-open"], False, settings.with_deps, settings.with_fixes
        )
        plan = plan_on(
            survey, parse_refs(want.refs, fork.config.upstream.repo), want.branch, options
        )
        argv = ["syncer", "pick", *want.refs, *(flag for flag, is_set in flags.items() if is_set)]
        argv += (word for glob in settings.exclude for word in ("--exclude", glob))
        command = shlex.join([*argv, *place, "--branch", want.branch])
        for step in plan.steps:
            target = step.original.target
            if target.unmerged and not self._is_pinned(survey, target, want):
                return Trouble(
                    "refused", f"{target.unmerged}, and its head is not pinned", command, want.refs
                )
        space = survey.space
        stop = plan.first(Action.REFUSE) or plan.first(Action.CONFLICT)
        if stop and (why := regenerating.obstacle(space, stop, plan.start)) is not None:
            return self._trouble(want, command, plan, stop, why)
        picks = sum(step.action in (Action.PICK, Action.CONFLICT) for step in plan.steps)

        def replan(tip: ObjectId, rest: Sequence[Step]) -> Plan:
            return plan_rest(space, want.branch, tip, [s.original.target for s in rest], options)

        def write() -> ObjectId | Trouble:
            tip = regenerating.commit_all(space, plan, replan)
            return tip if isinstance(tip, str) else self._trouble(want, command, plan, *tip)

        summary = f"{count(picks, 'commit')} would be picked"
        summary += ", with tests regenerated" if stop else ""
        return Work(summary, write, builds=stop is not None) if picks else None

    def _trouble(self, want: Want, command: str, plan: Plan, stop: Step, why: str) -> Trouble:
        """`why` says what kept its tests from being regenerated, if that was tried."""
        commit = stop.original.target.commit
        summary = f"{short(commit)} {stop.original.subject}: {stop.reason}"
        if stop.action is Action.REFUSE:
            return Trouble("refused", summary, command, (want.refs, commit))
        needs, prefix = plan.needs, self.survey.space.fork.prefix
        if needs and needs.obstacles and (patches := needs.obstacles[0].patches):
            summary += f". The fork's own {listing(map(short, patches))} is in the way"
        summary += f". It was not regenerated: {why}" if why else ""
        files = tuple(under(prefix, conflict.path) for conflict in stop.conflicts)
        earlier = needs.prerequisites if needs and not needs.taken else ()
        afterwards = f"syncer continue && syncer propose {want.branch}"
        identity = (want.refs, commit, files, [p.commit for p in earlier])
        return Trouble(
            "conflict", summary, command, identity, files, earlier, afterwards=afterwards
        )

    def _is_pinned(self, survey: Survey, target: Target, want: Want) -> bool:
        """The head and the commits come from two requests, between which the PR may have moved."""
        pull = survey.github and target.pr and survey.github.pull_request(target.pr)
        if not (survey.github and pull and target.head in want.pinned_heads):
            return False
        return survey.github.commits_of(pull)[-1].id == target.head


def forced(work: Work | Trouble | None) -> Work | Trouble | None:
    """A person who takes over a fresh start replaces the branch that is out."""
    if isinstance(work, Trouble):
        return _with_force(work)
    if work is None:
        return None

    def write() -> ObjectId | Trouble:
        tip = work.write()
        return _with_force(tip) if isinstance(tip, Trouble) else tip

    return replace(work, write=write)


def _with_force(trouble: Trouble) -> Trouble:
    return replace(trouble, afterwards=trouble.afterwards and f"{trouble.afterwards} --force")
