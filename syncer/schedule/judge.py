"""What a branch waits for. `run` and `status` judge a branch by these same rules.

Nothing here writes to git or to GitHub. The findings go into the branch's outcome.
"""

import shlex
from collections.abc import Sequence

from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.git.objects import short
from syncer.git.trials import Effect
from syncer.github.pulls import Pull
from syncer.phrases import listing
from syncer.review.commit_range import CommitRange
from syncer.review.description import verdict_words
from syncer.review.evidence import ValidationEvidence
from syncer.schedule.desired import DesiredBranch
from syncer.schedule.kinds.protocol import BranchKind, ReadyCommits, superseded_by, unpinned_picks
from syncer.schedule.outcome import Blocker, BranchOutcome, NextStep
from syncer.validate.results import Result, Status, Verdict


class BranchJudge:
    """Finds out what keeps one branch from landing."""

    def __init__(self, kind: BranchKind, outcome: BranchOutcome) -> None:
        self._kind, self._outcome = kind, outcome

    @property
    def fork(self) -> Fork:
        """The fork, with its advice aimed at this branch, which a run may have made by now."""
        return self._kind.state.session.fork.on(self._outcome.branch)

    def look(
        self,
        commit_range: CommitRange,
        desired: DesiredBranch | None,
        evidence: ValidationEvidence | None,
        pull: Pull | None,
    ) -> None:
        """Judge a branch as it is. `evidence` is None if only GitHub could tell its results."""
        outcome = self._outcome
        outcome.describe(commit_range)
        outcome.state = "open" if pull else "pushed"
        if work := self.plan_update(commit_range, desired):
            outcome.detail = f"it would be brought up to date: {work.summary}"
            return
        self.check_picks(commit_range)
        if evidence:
            self.conclude(evidence, pull)
        elif outcome.blocker:
            outcome.state = "attention"

    def plan_update(
        self, commit_range: CommitRange, desired: DesiredBranch | None
    ) -> ReadyCommits | None:
        """Plan the commits that a branch needs because it conflicts, or lacks something."""
        kind, outcome = self._kind, self._outcome
        conflicts = kind.effect(commit_range) is Effect.CONFLICT
        if not (conflicts or (desired and kind.lacks(desired, commit_range))):
            return None
        if kind.is_bot_authored(commit_range):
            work = kind.update(desired or DesiredBranch(outcome.branch), commit_range, conflicts)
            if isinstance(work, ReadyCommits):
                return work
            outcome.blocker = work
        elif conflicts:
            target = kind.start_point
            catch_up = ["git", "merge" if commit_range.has_sync else kind.catch_up, target]
            command = f"{shlex.join(['git', 'switch', outcome.branch])} && {shlex.join(catch_up)}"
            summary = f"It conflicts with {target} now, and holds a person's work"
            outcome.blocker = Blocker("conflict", summary, command, commit_range.tip)
        else:
            outcome.detail = "a person has pushed to it, so nothing is added"
        return None

    def check_picks(self, commit_range: CommitRange) -> None:
        """Block a branch whose picks have not landed upstream, or have been reverted there."""
        kind, outcome = self._kind, self._outcome
        if outcome.blocker:
            return
        superseded = superseded_by(kind.state, kind.new_sources(commit_range))
        picks = kind.new_picks(commit_range) if kind.is_scheduled else []
        if unpinned := unpinned_picks(kind.state, picks):
            summary = (
                f"{listing(map(short, unpinned))} has not landed upstream, so a run does not test "
                "it. Pin its head with `syncer track PR --head SHA`, or validate it yourself"
            )
            outcome.blocker = Blocker("refused", summary, self._advised("validate"), unpinned)
        elif names := list(map(short, superseded)):
            summary = f"Upstream has reverted or replaced what it picks, in {' '.join(names)}"
            command = advised(self.fork, "pick", *names)
            outcome.blocker = Blocker("reverted", summary, command, superseded)

    def conclude(
        self, evidence: ValidationEvidence, pull: Pull | None, followed: Sequence[Result] = ()
    ) -> None:
        """Record the branch's verdict and state. `followed` has the remote runs' own results."""
        outcome = self._outcome
        outcome.verdict = evidence.validation.verdict
        outcome.blocker = outcome.blocker or self._failure(evidence, followed)
        outcome.state = "attention" if outcome.blocker else "open" if pull else "pushed"
        outcome.next_step = None if outcome.blocker else self._next_step(evidence, pull)
        outcome.detail = outcome.detail or self._detail(evidence, followed)

    def _failure(self, evidence: ValidationEvidence, followed: Sequence[Result]) -> Blocker | None:
        validation = evidence.validation
        is_broken = any(result.status is Status.ERROR for result in validation.results)
        if validation.verdict is not Verdict.FAILED and not is_broken:
            return None
        results = (*evidence.here, *followed)
        bad = [r for r in results if r.is_new_failure or r.status is Status.ERROR]
        failures = {r.key: r for r in sorted(bad, key=lambda r: not r.is_new_failure)}
        return Blocker(
            "failed",
            verdict_words(evidence),
            self._advised("validate", "--fresh"),
            (evidence.commit.id, validation.verdict),
            failures=tuple(failures.values()),
            afterwards=self._advised("propose"),
        )

    def _next_step(self, evidence: ValidationEvidence, pull: Pull | None) -> NextStep | None:
        """What a person does next with a branch that has not failed. None if it is just to wait."""
        verdict = evidence.validation.verdict
        is_proposed = pull is not None and pull.head == evidence.commit.id
        validate, propose = self._advised("validate"), self._advised("propose")
        if verdict is Verdict.PASSED and pull and is_proposed:
            land = advised(self.fork, "land", str(pull.number))
            command = f"gh pr ready {shlex.quote(pull.url)} && {land}" if pull.is_draft else land
            return NextStep("ready", f"PR {pull.number} has passed validation", command)
        if verdict is Verdict.PASSED:
            return NextStep("ready", "It has passed validation", propose)
        runs = {name: evidence.run_of(name) for name in evidence.remote_tables}
        if evidence.recall.tables and not (evidence.local or any(runs.values())):
            return NextStep("incomplete", "It has not been validated", validate)
        unstarted = [name for name, run in runs.items() if run is None]
        if verdict is Verdict.PENDING and unstarted and not is_proposed:
            return NextStep("ready", f"It needs a PR, and then {listing(unstarted)}", propose)
        # The next run starts and collects what it may. Nobody does that for a person's branch.
        by_hand = [name for name in unstarted if not evidence.remote_tables[name].unattended]
        needs_nobody = self._kind.is_scheduled and not (by_hand or evidence.left_for_elsewhere)
        if verdict is Verdict.PENDING and needs_nobody:
            return None
        return NextStep("incomplete", verdict_words(evidence), validate)

    def _detail(self, evidence: ValidationEvidence, followed: Sequence[Result]) -> str:
        waits = (f"{r.validator} is {r.detail}." for r in followed if r.pending == "waiting")
        absent = [f"Run `{self._advised('validate')}` there."] * bool(evidence.left_for_elsewhere)
        by_hand = (
            f"`{self._advised('validate')}` starts {name}."
            for name, table in evidence.remote_tables.items()
            if not (table.unattended or evidence.run_of(name))
        )
        return " ".join([verdict_words(evidence), *waits, *absent, *by_hand])

    def _advised(self, command: str, *words: str) -> str:
        return advised(self.fork, command, self._outcome.branch, *words)
