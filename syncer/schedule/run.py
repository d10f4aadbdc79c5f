"""`run`: the whole job, with no state but what git and GitHub hold."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from syncer.errors import InterruptError, SyncerError, UsageError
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
from syncer.schedule.desired import DesiredBranch, DesiredChange, DesiredState, scheduled_prefix
from syncer.schedule.kinds import kind_of
from syncer.schedule.kinds.protocol import ReadyCommits, RemoteTarget
from syncer.schedule.notices import Notices
from syncer.schedule.observed import Listing, ObservedState
from syncer.schedule.outcome import Blocker, BranchOutcome, BrokenBuildError, ScheduledRun
from syncer.schedule.reconcile import Reconciler
from syncer.validate.results import Verdict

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
        listing: Listing | None = None

        def serve(one: Fork) -> ScheduledRun:
            nonlocal listing
            tip = tip_of(one)
            # A person's clone may be behind, so advice starts from the remote's branch.
            one = one.on(
                None, f"{remote.name}/{one.target}" if remote and remote.is_reachable else None
            )
            state, wants = retry_rate_limit(lambda: _state(session.for_target(one), tip, words))
            target = RemoteTarget(state)
            if not (github and remote):
                return _report(target, wants, mode)
            listing = listing or Listing(github, remote, list(map(scheduled_prefix, forks)))
            schedule = _Schedule(github.for_target(one), remote, listing, target, mode, not words)
            outcomes = schedule.run(list(wants), may_tidy=not wants.is_partial)
            return ScheduledRun(mode, outcomes, wants.skipped, target=schedule.target_outcome)

        return _for_each(forks, serve, mode)


def _fetch_targets(
    fork: Fork, globs: Sequence[str], remote: Remote | None
) -> tuple[list[Fork], Callable[[Fork], ObjectId]]:
    """The targets, and a way to the tip of each as the remote has it."""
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
    """The targets' runs as one. An error on one of several does not hold back the others."""
    whole = ScheduledRun(mode, [], [])
    for fork in forks:
        try:
            done = serve(fork)
        except SyncerError as error:
            if len(forks) == 1 or isinstance(error, InterruptError):
                raise
            done = ScheduledRun(mode, [BranchOutcome(fork.target, [], "error", error=error)], [])
        for outcome in done.everything:
            outcome.target = fork.target
        whole.outcomes.extend(done.everything if whole.target else done.outcomes)
        whole.skipped.extend(one for one in done.skipped if one not in whole.skipped)
        whole = replace(whole, target=whole.target or done.target)
    return whole


def _report(target: RemoteTarget, wants: DesiredState, mode: str) -> ScheduledRun:
    """What would be picked, as far as git alone can tell."""
    outcomes = [BranchOutcome(desired.branch, desired.refs) for desired in wants]
    for outcome, desired in zip(outcomes, wants, strict=True):
        with _catching_errors(outcome):
            _plan(target, outcome, desired)
    return ScheduledRun(mode, [o for o in outcomes if o.state != "done"], wants.skipped)


def _github(fork: Fork, mode: str) -> ForkOnGitHub | None:
    """The fork on GitHub. A report does without it if it must."""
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


def _plan(
    target: RemoteTarget, outcome: BranchOutcome, desired: DesiredBranch
) -> ReadyCommits | None:
    work = kind_of(target, desired.branch).start(desired)
    if isinstance(work, Blocker):
        outcome.state, outcome.blocker = "attention", work
        return None
    outcome.state, outcome.detail = ("ready", work.summary) if work else ("done", "")
    return work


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


class _Schedule:
    def __init__(
        self,
        github: ForkOnGitHub,
        remote: Remote,
        listing: Listing,
        target: RemoteTarget,
        mode: str,
        is_whole: bool,
    ) -> None:
        self._github, self._remote, self._target = github, remote, target
        self._mode, self._is_whole = mode, is_whole
        self._writer, self._cap = BodyWriter(github.fork), github.fork.config.schedule.max_open
        # A project that wants a person to open its PRs wants no issue or comment from a tool.
        may_tell = mode in ("draft", "pr")
        self._notices = Notices(github, lambda: listing.notices) if may_tell else None
        self._listing, self._observed = listing, ObservedState(github, remote, target, listing)
        self._outcomes: list[BranchOutcome] = []
        self._not_regenerated = 0
        self.target_outcome: BranchOutcome | None = None

    def run(self, wanted: Sequence[DesiredBranch], may_tidy: bool) -> list[BranchOutcome]:
        observed, wants = self._observed, {desired.branch: desired for desired in wanted}
        live = [name for name in observed.live if self._is_whole or name in wants]
        # The branches that are out come first, since they decide how much room there is.
        for name in live:
            with self._recording(name, wants.get(name)) as outcome:
                self._carry_on(outcome, wants.get(name))
        busy = {outcome.branch for outcome in self._outcomes}
        new = [desired for desired in wanted if desired.branch not in busy]
        for index, desired in enumerate(new):
            if desired.branch not in self._listing.ended and self._has_room():
                self._listing.look_up(other.branch for other in new[index : index + _LOOK_AHEAD])
            with self._recording(desired.branch, desired) as outcome:
                self._begin(outcome, desired)
        self._report_broken_build()
        if self._notices and self._is_whole and may_tidy:
            told = filter(None, (*self._outcomes, self.target_outcome))
            self._notices.close_others({outcome.branch for outcome in told})
        return self._outcomes

    def _report_broken_build(self) -> None:
        """Tell of it once, under the target's name, however many branches it keeps back."""
        broken = next((o.broken_build for o in self._outcomes if o.broken_build), None)
        if broken:
            fork = self._github.fork
            name = fork.target
            summary = f"No branch can be validated: {broken.detail}"
            validate = advised(fork, "validate", fork.onto or name, "--local")
            command = f"{advised(fork, 'doctor')} && {validate}"
            blocker = Blocker("failed", summary, command, "the build", failures=(broken,))
            self.target_outcome = BranchOutcome(name, [], "attention", blocker=blocker)
            with _catching_errors(self.target_outcome):
                self._tell(self.target_outcome, None)

    @contextmanager
    def _recording(self, branch: str, desired: DesiredBranch | None) -> Iterator[BranchOutcome]:
        outcome = BranchOutcome(branch, desired.refs if desired else [])
        if pull := self._observed.open.get(branch):
            outcome.pr, outcome.url = pull.number, pull.url
        with _catching_errors(outcome):
            yield outcome
        if outcome.state != "done":
            self._outcomes.append(outcome)

    def _carry_on(self, outcome: BranchOutcome, desired: DesiredBranch | None) -> None:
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
            outcome.state, outcome.commit = "open" if outcome.pr else "pushed", commit_range.tip
        else:
            reconciler = self._reconciler(outcome)
            self._finish(
                reconciler, reconciler.update(commit_range, desired and self._unclaimed(desired))
            )

    def _begin(self, outcome: BranchOutcome, whole: DesiredBranch) -> None:
        observed, desired = self._observed, self._unclaimed(whole)
        if other := observed.for_others.get(whole.branch):
            summary = (
                f"Its name is taken by PR {other.number}, which goes into {other.target}. "
                "To serve both branches, list one in the other's config, under fork.branches"
            )
            command = advised(self._github.fork, "status", *whole.refs)
            outcome.state = "attention"
            outcome.blocker = Blocker("refused", summary, command, other.number)
        elif not desired.parts:
            place = observed.holder(whole.branch, whole.parts[0].commits)
            outcome.state, outcome.detail = "elsewhere", f"{place} has it"
        elif closed := observed.closed_for(desired):
            outcome.state, outcome.detail = "closed", f"a person closed PR {closed.number}"
        elif not self._has_room():
            outcome.state, outcome.detail = "queued", f"schedule.max_open is {self._cap}"
        elif observed.holds_a_persons_work(desired.branch):
            summary = "Its branch is in the way: its PR was closed, and it holds a person's work"
            command = shlex.join(["git", "push", self._remote.name, "--delete", desired.branch])
            outcome.state = "attention"
            outcome.blocker = Blocker("refused", summary, command, observed.tips[desired.branch])
            self._tell(outcome, None)
        elif not (work := _plan(self._target, outcome, desired)):
            self._tell(outcome, None)
        elif work.builds and self._not_regenerated >= self._cap:
            outcome.state = "queued"
            outcome.detail = f"{self._cap} others could not be regenerated, and wait for a person"
        elif self._mode != "report":
            made, outcome.detail = work.write(), ""
            if isinstance(made, Blocker):
                outcome.state, outcome.blocker = "attention", made
                self._not_regenerated += 1
                self._tell(outcome, None)
            else:
                log.info("Made %s", desired.branch)
                self._finish(
                    replace(self._reconciler(outcome), may_open=True), observed.commit_range(made)
                )

    def _unclaimed(self, desired: DesiredBranch) -> DesiredBranch:
        """Without the changes that are on their way in another branch."""
        parts = [
            part
            for part in desired.parts
            if not self._observed.holder(desired.branch, part.commits)
        ]
        return replace(desired, parts=parts)

    def _finish(self, reconciler: Reconciler, commit_range: CommitRange) -> None:
        self._observed.note(reconciler.outcome.branch, commit_range)
        reconciler.finish(commit_range)
        self._tell(reconciler.outcome, reconciler.pull)

    def _tell(self, outcome: BranchOutcome, pull: Pull | None) -> None:
        if self._notices:
            self._notices.settle(outcome, pull)

    def _reconciler(self, outcome: BranchOutcome) -> Reconciler:
        observed, name = self._observed, outcome.branch
        pulls = len(observed.open.keys() | {o.branch for o in self._outcomes if o.pr})
        helpers = (self._github, self._remote, kind_of(self._target, name), self._writer)
        place = (observed.tips.get(name), observed.open.get(name))
        return Reconciler(*helpers, self._mode, outcome, *place, may_open=pulls < self._cap)

    def _has_room(self) -> bool:
        """Whether another branch may start. Failed ones cost a build, so they count apart."""
        places = {
            outcome.branch
            for outcome in self._outcomes
            if outcome.pr
            or outcome.state in ("ready", "pushed")
            or (outcome.error and outcome.commit)
        }
        costly = (o for o in self._outcomes if o.broken_build or "pushed" in o.writes)
        failed = [outcome for outcome in costly if outcome.branch not in places]
        is_full = max(len(places | self._observed.open.keys()), len(failed)) >= self._cap
        return not (is_full and self._is_whole)
