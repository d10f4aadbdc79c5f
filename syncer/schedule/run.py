"""`run`: the whole job, with no state but what git and GitHub hold."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from syncer.errors import SyncerError, UsageError
from syncer.files import exclusive
from syncer.fork import targets
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.fork.session import Session, open_session
from syncer.fork.state import ForkState
from syncer.git.branches import Remote
from syncer.git.objects import ObjectId
from syncer.github.connection import retry_rate_limit
from syncer.github.pulls import Pull
from syncer.review.body import BodyWriter
from syncer.review.commit_range import CommitRange
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.schedule.attention import FEW_CONFLICTS, Overview, attention_of, by_urgency
from syncer.schedule.desired import DesiredBranch, DesiredChange, DesiredState, scheduled_prefix
from syncer.schedule.judge import BranchJudge
from syncer.schedule.kinds import kind_of
from syncer.schedule.kinds.protocol import RemoteTarget
from syncer.schedule.notices import MOST_ISSUES, Notices
from syncer.schedule.observed import Listing, ObservedState
from syncer.schedule.outcome import Blocker, BranchOutcome, BrokenBuildError, ScheduledRun
from syncer.validate.results import Verdict

if TYPE_CHECKING:
    from syncer.schedule.reconcile import Reconciler

log = logging.getLogger(__name__)

_LOOK_AHEAD = 50


def run(fork: Fork, globs: Sequence[str], words: Sequence[str], mode: str | None) -> ScheduledRun:
    """Serve the targets that `globs` name. Without any, REFs are for `fork.branch` alone."""
    repo = fork.repo
    mode = mode or ("report" if repo.offline else fork.config.schedule.mode)
    github = _github(fork, mode)
    remote = Remote(repo) if github or repo.home_remote else None
    globs = globs or ([fork.target] if words else targets.configured_globs(fork))
    with (
        exclusive(fork.state_directory / "run-mutex", "the schedule"),
        open_session(fork) as session,
    ):
        forks, tip_of = _fetch_targets(fork, globs, remote)
        # It is asked for late, so that an error in it is each target's own.
        listing = cache(lambda: Listing(repo, github, list(map(scheduled_prefix, forks))))

        def serve(one: Fork) -> ScheduledRun:
            tip = tip_of(one)
            onto = f"{remote.name}/{one.target}" if remote and remote.is_reachable else None
            own = session.for_target(one.on(None, onto))
            state, wants = retry_rate_limit(lambda: _state(own, tip, words))
            return _serve(ObservedState(RemoteTarget(state, onto), listing()), wants, mode, words)

        return _for_each(forks, serve, mode)


def _serve(
    observed: ObservedState, wants: DesiredState, mode: str, words: Sequence[str]
) -> ScheduledRun:
    """Bring one target's scheduled branches as far as they can go, and list what then waits."""
    fork = observed.target.state.session.fork
    scheduler = Scheduler(observed, mode, not words, fork.config.schedule.max_open)
    wanted, skipped = list(wants), wants.skipped
    if fork.config.schedule.find_fixes and mode != "report" and not words:
        # Few runs need the code that searches.
        from syncer.schedule.cures import desired_cures

        cures, uncured = desired_cures(observed)
        wanted, skipped = [*wanted, *cures], [*skipped, *uncured]
    outcomes = scheduler.run(wanted, may_tidy=not wants.is_partial)
    done = ScheduledRun(mode, outcomes, skipped, target=scheduler.target_outcome)
    if words:
        return replace(done, attention=attention_of(done.everything, fork.target))
    overview = Overview(observed, done.everything)
    return replace(done, attention=overview.attention(wants, may_read_notices=mode == "report"))


def _fetch_targets(
    fork: Fork, globs: Sequence[str], remote: Remote | None
) -> tuple[list[Fork], Callable[[Fork], ObjectId]]:
    """Return the targets, and a function that gives the tip of each as the remote has it."""
    if not (remote and remote.is_reachable):
        return targets.expand(fork, globs), lambda one: one.commit(one.target)
    there = remote.tips(*globs) if globs[1:] or targets.is_glob(globs[0]) else {}
    forks = targets.expand(fork, globs, there)
    names = [one.target for one in forks if one.target in there]
    tips = remote.fetch_all(names) if names else {}
    return forks, lambda one: tips.get(one.target) or remote.fetch(one.target)


def _for_each(
    forks: Sequence[Fork], serve: Callable[[Fork], ScheduledRun], mode: str
) -> ScheduledRun:
    """Serve each target, and join the results. An error on one does not hold back the others."""
    whole = ScheduledRun(mode, [], [])
    for fork in forks:
        try:
            done = serve(fork)
        except SyncerError as error:
            if len(forks) == 1:
                raise
            done = ScheduledRun(mode, [BranchOutcome(fork.target, [], "error", error=error)], [])
        for outcome in done.everything:
            outcome.target = fork.target
        whole.outcomes.extend(done.everything if whole.target else done.outcomes)
        whole.skipped.extend(one for one in done.skipped if one not in whole.skipped)
        attention = by_urgency([*whole.attention, *done.attention])
        whole = replace(whole, target=whole.target or done.target, attention=attention)
    return whole


def _github(fork: Fork, mode: str) -> ForkOnGitHub | None:
    """Connect to the fork on GitHub. A report does without that if it must."""
    try:
        return ForkOnGitHub(fork, ", or pass --mode report")
    except UsageError:
        if mode != "report":
            raise
        return None


def _state(session: Session, tip: ObjectId, words: Sequence[str]) -> tuple[ForkState, DesiredState]:
    """Work out what is wanted. If GitHub does not answer, that is an error, and no empty list."""
    state = ForkState(session, tip)
    wants = DesiredState(state, words)
    if state.github and state.github.failure:
        failure, state.github.failure = state.github.failure, None
        raise failure
    return state, wants


@contextmanager
def _catching_errors(outcome: BranchOutcome) -> Iterator[None]:
    """Record an error in a branch's outcome, so that it does not hold back the others."""
    try:
        yield
    except SyncerError as error:
        outcome.state, outcome.error = "error", error
    except BrokenBuildError as error:
        outcome.state, outcome.broken_build = "error", error.result
        outcome.verdict = Verdict.INCOMPLETE
        outcome.detail = "it cannot be built here. Nothing was pushed, and the next run tries again"


class Scheduler:
    """Goes through one target's scheduled branches: first those that are out, then new ones."""

    def __init__(self, observed: ObservedState, mode: str, is_whole: bool, cap: int) -> None:
        """`is_whole` is false if REFs were named. Otherwise at most `cap` branches are out."""
        self._observed, self._listing, self._target = observed, observed.listing, observed.target
        self._fork, github = self._target.state.session.fork, observed.github
        self._mode, self._is_whole, self._cap = mode, is_whole, cap
        self._writer = BodyWriter(self._fork)
        # A project that wants a person to open its PRs wants no issue or comment from a tool.
        may_tell = mode in ("draft", "pr")
        listing = self._listing
        self._notices = Notices(github, lambda: listing.notices) if github and may_tell else None
        self._outcomes: list[BranchOutcome] = []
        self._begun: list[BranchOutcome] = []
        """The outcomes without those that are only queued, of which there may be thousands."""
        self._not_regenerated = self._handed_over = 0
        self._explains_all = True
        self.target_outcome: BranchOutcome | None = None

    def run(self, wanted: Sequence[DesiredBranch], may_tidy: bool = False) -> list[BranchOutcome]:
        """Return each branch's outcome. With `may_tidy`, close the notices about any other."""
        observed, wants = self._observed, {desired.branch: desired for desired in wanted}
        live = [name for name in observed.live if self._is_whole or name in wants]
        # The branches that are out come first, since they decide how much room there is.
        for name in live:
            with self._recording(name, wants.get(name)) as outcome:
                self._carry_on(outcome, wants.get(name))
        busy = {outcome.branch for outcome in self._outcomes}
        new = [desired for desired in wanted if desired.branch not in busy]
        # Looking into a conflict takes seconds. If there are many, only a new notice is worth it.
        self._explains_all = sum(desired.may_conflict for desired in new) <= FEW_CONFLICTS
        for index, desired in enumerate(new):
            if desired.branch not in self._listing.ended and not self._why_queued(desired):
                self._listing.look_up(other.branch for other in new[index : index + _LOOK_AHEAD])
            with self._recording(desired.branch, desired) as outcome:
                self._begin(outcome, desired)
        self._report_broken_build()
        if self._notices and self._is_whole and may_tidy:
            told = filter(None, (*self._outcomes, self.target_outcome))
            self._notices.close_others({outcome.branch for outcome in told})
        return self._outcomes

    def _report_broken_build(self) -> None:
        """Tell of a broken build once, under the target's name, however many branches wait."""
        broken = next((o.broken_build for o in self._outcomes if o.broken_build), None)
        if broken:
            fork = self._fork
            name = fork.target
            brief = "No branch can be validated"
            summary = f"{brief}: {broken.detail}"
            validate = advised(fork, "validate", fork.onto or name, "--local")
            command = f"{advised(fork, 'doctor')} && {validate}"
            blocker = Blocker(
                "failed", summary, command, "the build", failures=(broken,), brief=brief
            )
            self.target_outcome = BranchOutcome(name, [], "attention", blocker=blocker)
            with _catching_errors(self.target_outcome):
                self._tell(self.target_outcome, None)

    @contextmanager
    def _recording(self, branch: str, desired: DesiredBranch | None) -> Iterator[BranchOutcome]:
        outcome = BranchOutcome(branch, desired.refs if desired else [])
        outcome.subject = desired.subject if desired else ""
        if pull := self._observed.open.get(branch):
            outcome.pr, outcome.url = pull.number, pull.url
        with _catching_errors(outcome):
            yield outcome
        if outcome.state != "done":
            self._outcomes.append(outcome)
            if outcome.pr or outcome.state != "queued":
                self._begun.append(outcome)

    def _carry_on(self, outcome: BranchOutcome, desired: DesiredBranch | None) -> None:
        """Look after a branch that an earlier run, or a person, has pushed."""
        observed, kind = self._observed, kind_of(self._target, outcome.branch)
        commit_range = observed.commit_range(observed.tips[outcome.branch])
        held = DesiredBranch(outcome.branch, [DesiredChange((), kind.new_sources(commit_range))])
        if not commit_range.commits or kind.is_spent(commit_range):
            if outcome.pr:
                outcome.state, outcome.detail = "open", "the fork has all of it now: close the PR"
            elif commit_range.commits and not kind.is_bot_authored(commit_range):
                outcome.state, outcome.detail = "closed", "the fork has all of it now: delete it"
        elif not outcome.pr and held.commits and (closed := observed.closed_for(held)):
            outcome.state, outcome.detail = "closed", f"a person closed PR {closed.number}"
        elif self._mode == "report":
            evidence = observed.evidence(commit_range, is_pushed=True)
            is_known = observed.github or evidence.local
            wanted, pull = desired and self._unclaimed(desired), observed.open.get(outcome.branch)
            judge = BranchJudge(kind, outcome)
            judge.look(commit_range, wanted, evidence if is_known else None, pull)
        else:
            reconciler, wanted = self._reconciler(outcome), desired and self._unclaimed(desired)
            self._finish(reconciler, reconciler.update(commit_range, wanted))

    def _begin(self, outcome: BranchOutcome, whole: DesiredBranch) -> None:
        """Start a wanted branch, unless something stands in its place or it must wait."""
        observed, desired = self._observed, self._unclaimed(whole)
        if other := observed.for_others.get(whole.branch):
            summary = (
                f"Its name is taken by PR {other.number}, which goes into {other.target}. "
                "To serve both branches, list one in the other's config, under fork.branches"
            )
            command = advised(self._fork, "status", *whole.refs)
            outcome.state = "attention"
            outcome.blocker = Blocker("refused", summary, command, other.number)
        elif not desired.parts:
            place = observed.holder(whole.branch, whole.parts[0].commits)
            outcome.state, outcome.detail = "elsewhere", f"{place} has it"
        elif closed := observed.closed_for(desired):
            outcome.state, outcome.detail = "closed", f"a person closed PR {closed.number}"
        elif reason := self._why_queued(desired):
            outcome.state, outcome.detail = "queued", reason
        elif observed.holds_a_persons_work(desired.branch):
            summary = "Its branch is in the way: its PR was closed, and it holds a person's work"
            remote = Remote(self._fork.repo)
            command = shlex.join(["git", "push", remote.name, "--delete", desired.branch])
            tip = observed.tips[desired.branch]
            self._hand_over(outcome, Blocker("refused", summary, command, tip))
        else:
            self._make(outcome, desired)

    def _make(self, outcome: BranchOutcome, desired: DesiredBranch) -> None:
        """Plan a new branch and, unless this is a report, write it and take it to GitHub."""
        kind = kind_of(self._target, desired.branch)
        if self._explains_all or not desired.may_conflict:
            work = kind.start(desired)
        elif self._mode == "report":
            work = kind.glance(desired)
        else:
            work = kind.sketch(desired)
            if isinstance(work, Blocker) and self._notices and self._notices.is_news(outcome, work):
                work = kind.start(desired)
        if isinstance(work, Blocker):
            self._hand_over(outcome, work)
        elif work is None:
            self._tell(outcome, None)
        elif work.builds and self._not_regenerated >= self._cap:
            outcome.state = "queued"
            outcome.detail = f"{self._cap} others could not be regenerated, and wait for a person"
        elif self._mode == "report":
            outcome.state, outcome.detail = "ready", work.summary
        elif isinstance(made := work.write(), Blocker):
            self._not_regenerated += 1
            self._hand_over(outcome, made)
        else:
            log.info("Made %s", desired.branch)
            reconciler = replace(self._reconciler(outcome), may_open=True)
            self._finish(reconciler, self._observed.commit_range(made))

    def _hand_over(self, outcome: BranchOutcome, blocker: Blocker) -> None:
        """Leave a branch that could not be made to a person."""
        outcome.state, outcome.blocker = "attention", blocker
        self._handed_over += not (self._notices and self._notices.is_silenced(outcome.branch))
        self._tell(outcome, None)

    def _why_queued(self, desired: DesiredBranch) -> str | None:
        """Say why a branch is not even planned in this run, or return None if it is."""
        if not self._has_room():
            return f"schedule.max_open is {self._cap}"
        if desired.may_conflict and self._handed_over >= MOST_ISSUES:
            return f"it may conflict, and {MOST_ISSUES} others wait for a person already"
        return None

    def _unclaimed(self, desired: DesiredBranch) -> DesiredBranch:
        """Return a wanted branch without the changes that are on their way in another."""
        holder = self._observed.holder
        parts = [part for part in desired.parts if not holder(desired.branch, part.commits)]
        return replace(desired, parts=parts)

    def _finish(self, reconciler: "Reconciler", commit_range: CommitRange) -> None:
        self._observed.note(reconciler.outcome.branch, commit_range)
        reconciler.finish(commit_range)
        self._tell(reconciler.outcome, reconciler.pull)

    def _tell(self, outcome: BranchOutcome, pull: Pull | None) -> None:
        if self._notices:
            self._notices.settle(outcome, pull)

    def _reconciler(self, outcome: BranchOutcome) -> "Reconciler":
        # This loads every validator, which a report should not wait for.
        from syncer.schedule.reconcile import Reconciler

        observed, name = self._observed, outcome.branch
        pulls = len(observed.open.keys() | {o.branch for o in self._outcomes if o.pr})
        kind, may_open = kind_of(self._target, name), pulls < self._cap
        return Reconciler(observed, kind, self._writer, self._mode, outcome, may_open)

    def _has_room(self) -> bool:
        """Whether another branch may start. Failed ones cost a build, so they count apart."""
        places = {
            outcome.branch
            for outcome in self._begun
            if outcome.pr
            or outcome.state in ("ready", "pushed")
            or (outcome.error and outcome.commit)
        }
        costly = (o for o in self._begun if o.broken_build or "pushed" in o.writes)
        failed = [outcome for outcome in costly if outcome.branch not in places]
        is_full = max(len(places | self._observed.open.keys()), len(failed)) >= self._cap
        return not (is_full and self._is_whole)
