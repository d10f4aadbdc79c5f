"""Taking one branch as far as it can go now: pick, validate, push, propose, follow.

Each step first looks at what git and GitHub show, so any run completes one that was killed.
"""

import logging
import shlex
from dataclasses import dataclass, replace
from functools import cached_property

from syncer.config.validators import BUILD
from syncer.errors import ExternalError
from syncer.fork import trailers
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.git.branches import Remote
from syncer.git.objects import ObjectId, short
from syncer.git.trials import Effect
from syncer.github.pulls import Pull
from syncer.phrases import count, listing
from syncer.review.body import BodyWriter
from syncer.review.commit_range import CommitRange, range_between
from syncer.review.description import Describer, verdict_words
from syncer.review.evidence import ValidationEvidence
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.review.marker import marker_in
from syncer.review.rules import check
from syncer.schedule.desired import DesiredBranch
from syncer.schedule.kinds.protocol import BranchKind, ReadyCommits
from syncer.schedule.outcome import Blocker, BranchOutcome, BrokenBuildError
from syncer.schedule.sources import superseded_by, unpinned_picks
from syncer.validate.branch import BranchChanges, changes_of_patch
from syncer.validate.build import can_be_built
from syncer.validate.recall import Recall
from syncer.validate.results import Result, Status, Verdict
from syncer.validate.run import Suite
from syncer.validate.selection import ValidateRequest

log = logging.getLogger(__name__)


@dataclass
class Reconciler:
    """Brings one branch, its statuses and its PR to what they should be."""

    github: ForkOnGitHub
    remote: Remote
    kind: BranchKind
    writer: BodyWriter
    mode: str
    outcome: BranchOutcome
    pushed: ObjectId | None
    """The branch's tip on the remote."""
    pull: Pull | None
    may_open: bool = True

    def update(self, commit_range: CommitRange, desired: DesiredBranch | None) -> CommitRange:
        """The branch with what is new."""
        kind, outcome = self.kind, self.outcome
        conflicts = kind.effect(commit_range) is Effect.CONFLICT
        is_behind = desired is not None and kind.lacks(desired, commit_range)
        if not (conflicts or is_behind):
            return commit_range
        if not kind.is_bot_authored(commit_range):
            if conflicts:
                target = f"{self.remote.name}/{self.github.fork.target}"
                summary = f"It conflicts with {target} now, and holds a person's work"
                switch = shlex.join(["git", "switch", outcome.branch])
                command = f"{switch} && {shlex.join(['git', kind.catch_up, target])}"
                outcome.blocker = Blocker("conflict", summary, command, commit_range.tip)
            else:
                outcome.detail = "a person has pushed to it, so nothing is added"
            return commit_range
        work = kind.update(desired or DesiredBranch(outcome.branch), commit_range, conflicts)
        made = work.write() if isinstance(work, ReadyCommits) else work
        if isinstance(made, str):
            return self._commit_range(made)
        outcome.blocker = made
        return commit_range

    def finish(self, commit_range: CommitRange, may_add: bool = True) -> None:
        github, outcome, commit = self.github, self.outcome, commit_range.commits[-1].commit
        outcome.commit = commit_range.tip
        superseded = superseded_by(self.kind.state, self.kind.new_sources(commit_range))
        outcome.blocker = outcome.blocker or self._objection(commit_range, superseded)
        changes = self._changes(commit_range)
        if commit_range.tip == self.pushed:
            evidence = github.evidence(commit, changes)
        else:
            evidence = ValidationEvidence(
                github.fork, Recall(github.fork, commit, changes), commit, ()
            )
        unbuilt = None
        if not outcome.blocker and self._needs_local_run(evidence):
            suite = Suite(self._fork, ValidateRequest(local=True), commit_range.tip)
            suite.compile_targets_kernels()
            for result in suite.validate().results:
                if result.validator == BUILD and result.status is Status.ERROR:
                    outcome.commit = self.pushed
                    raise BrokenBuildError(result)
                if result.remedy:
                    if may_add and (tip := self.kind.with_build_needs(commit_range)):
                        return self.finish(self._commit_range(tip), may_add=False)
                    unbuilt = result
            evidence = replace(evidence, recall=Recall(github.fork, commit, changes))
        guesses = self._unproposed_guesses(commit_range)
        if guesses and self.pull and evidence.validation.verdict is not Verdict.PASSED:
            # A push would put them into the open PR.
            outcome.commit, outcome.state = self.pushed, "attention"
            outcome.blocker = outcome.blocker or self._held_back(guesses, evidence)
            return None
        if commit_range.tip != self.pushed:
            outcome.writes += (f"pushed {name} to the LLVM fork" for name in commit_range.publish())
            self.remote.push(commit_range.tip, outcome.branch, self.pushed)
            outcome.writes.append("pushed")
        evidence = self._publish(evidence)
        is_sound = not outcome.blocker and all(
            r.status is Status.PASSED for r in evidence.local.values()
        )
        is_due = is_sound and not self.pull and self.mode in ("draft", "pr") and self.may_open
        if is_due and not guesses:
            self._open(commit_range, evidence, superseded)
        evidence, followed = self._follow(evidence, may_start=is_sound)
        evidence = self._publish(evidence)
        if is_due and guesses and evidence.validation.verdict is Verdict.PASSED:
            self._open(commit_range, evidence, superseded)
        if self.pull:
            self._refresh(self.pull, commit_range, evidence, superseded)
        outcome.verdict = evidence.validation.verdict
        outcome.blocker = outcome.blocker or self._failure(evidence, followed)
        if is_due and guesses and not self.pull and outcome.verdict is not Verdict.PENDING:
            outcome.blocker = outcome.blocker or self._held_back(guesses, evidence)
        if unbuilt and outcome.blocker:
            outcome.blocker = _with_likely_needs(outcome.blocker, unbuilt)
        outcome.state = "attention" if outcome.blocker else "open" if self.pull else "pushed"
        waits = (f" {r.validator} is {r.detail}." for r in followed if r.pending == "waiting")
        absent = [f" Run `{self._advised('validate')}` there."] * bool(evidence.left_for_elsewhere)
        by_hand = (
            f" `{self._advised('validate')}` starts {name}."
            for name, table in evidence.remote_tables.items()
            if not (table.unattended or evidence.run_of(name))
        )
        words = [verdict_words(evidence), *waits, *absent, *by_hand]
        outcome.detail = outcome.detail or "".join(words)
        return None

    @cached_property
    def _fork(self) -> Fork:
        """The fork, with its advice aimed at this branch."""
        return self.github.fork.on(self.outcome.branch)

    def _advised(self, command: str, *words: str) -> str:
        return advised(self._fork, command, self.outcome.branch, *words)

    def _commit_range(self, tip: ObjectId) -> CommitRange:
        return range_between(self.kind.state.session, self.kind.state.tip, tip)

    def _changes(self, commit_range: CommitRange) -> BranchChanges:
        session = self.kind.state.session
        start = session.scratch.commit(commit_range.start)
        return changes_of_patch(session, start, commit_range.tip, commit_range.whole_patch)

    def _objection(self, commit_range: CommitRange, superseded: list[ObjectId]) -> Blocker | None:
        """Why the branch must go to no GPU as it is."""
        if unpinned := unpinned_picks(self.kind.state, self.kind.new_picks(commit_range)):
            summary = (
                f"{listing(map(short, unpinned))} has not landed upstream, so a run does not test "
                "it. Pin its head with `syncer track PR --head SHA`, or validate it yourself"
            )
            return Blocker("refused", summary, self._advised("validate"), unpinned)
        if superseded:
            names = " ".join(map(short, superseded))
            summary = f"Upstream has reverted or replaced what it picks, in {names}"
            return Blocker(
                "reverted",
                summary,
                advised(self._fork, "pick", *map(short, superseded)),
                superseded,
            )
        return None

    def _unproposed_guesses(self, commit_range: CommitRange) -> list[ObjectId]:
        """The upstream commits whose conflicts a machine guessed at, unless a PR shows them."""
        if self.pull and commit_range.tip == self.pushed:
            return []
        picks = self.kind.new_picks(commit_range)
        return [
            s for one in picks if trailers.holds_a_guess(one.commit.message) for s in one.sources
        ]

    def _held_back(self, guesses: list[ObjectId], evidence: ValidationEvidence) -> Blocker:
        """The trouble of a branch whose guessed resolutions have not passed validation."""
        summary = (
            f"A machine resolved the conflicts of {listing(map(short, guesses))}, and that is "
            f"proposed only once it passes. {verdict_words(evidence)}"
        )
        command = self._advised("validate")
        if self.pull:
            command = advised(self._fork, "pick", *map(short, guesses))
        return Blocker("conflict", summary, command, guesses, afterwards=self._advised("propose"))

    def _needs_local_run(self, evidence: ValidationEvidence) -> bool:
        config, validators = self.github.fork.config, evidence.recall.validators
        if not validators or any(r.status is Status.FAILED for r in evidence.local.values()):
            return False
        if all(
            gpu in evidence.local and evidence.local[gpu].status is Status.PASSED
            for gpu in evidence.gpus
        ):
            left = evidence.left_for_elsewhere
            return any(can_be_built(self._fork, v) for v in validators if v.name in left)
        # Without a build, the tools would not be this tree's, and their results would not count.
        tools = any(validator.tool and not validator.own_build for validator in validators)
        return not config.validation.toolchain and (config.build is not None or not tools)

    def _publish(self, evidence: ValidationEvidence) -> ValidationEvidence:
        if posted := self.github.publish(evidence):
            self.outcome.writes.append(f"posted {count(len(posted), 'GPU result')}")
        return replace(evidence, statuses=[*evidence.statuses, *posted])

    def _follow(
        self, evidence: ValidationEvidence, may_start: bool
    ) -> tuple[ValidationEvidence, list[Result]]:
        names, started = [], set()
        for name, table in evidence.remote_tables.items():
            run = evidence.run_of(name)
            can_start = table.unattended and (self.pull or not table.needs_pull)
            may_change = ("pending", "failure", "error") if table.reruns_in_place else ("pending",)
            if run and run.state in may_change and run.url:
                names.append(name)
            elif may_start and can_start and (run is None or not run.url):
                names.append(name)
                started.add(name)
        if not names:
            return evidence, []
        evidence, results = self.github.follow(evidence, names)
        self.outcome.writes += (
            f"started {r.validator}" for r in results if r.validator in started and r.url
        )
        if unset := [
            r
            for r in results
            if r.status is Status.NOT_RUN and r.validator in started and not (r.pending or r.url)
        ]:
            self.outcome.error = ExternalError(
                f"{unset[0].validator} cannot start: {unset[0].detail}."
            )
        return evidence, results

    def _failure(self, evidence: ValidationEvidence, followed: list[Result]) -> Blocker | None:
        validation = evidence.validation
        is_broken = any(result.status is Status.ERROR for result in validation.results)
        if validation.verdict is not Verdict.FAILED and not is_broken:
            return None
        bad = [
            r for r in (*evidence.here, *followed) if r.is_new_failure or r.status is Status.ERROR
        ]
        failures = tuple(
            {r.key: r for r in sorted(bad, key=lambda r: not r.is_new_failure)}.values()
        )
        command = self._advised("validate", "--fresh")
        identity = (evidence.commit.id, validation.verdict)
        afterwards = self._advised("propose")
        return Blocker(
            "failed", verdict_words(evidence), command, identity, (), (), failures, afterwards
        )

    def _texts(
        self, commit_range: CommitRange, evidence: ValidationEvidence, fingerprint: str
    ) -> tuple[str, str]:
        state = self.kind.state
        session = state.session.for_target(self._fork)
        commit_range = range_between(session, state.tip, commit_range.tip)
        description = Describer(state, commit_range, check(session, commit_range)).describe()
        return self.writer.write(description, commit_range, evidence, fingerprint, self.pull)

    def _open(
        self, commit_range: CommitRange, evidence: ValidationEvidence, superseded: list[ObjectId]
    ) -> None:
        title, body = self._texts(commit_range, evidence, self.writer.state(evidence, superseded))
        pulls, target = self.github.pulls, self.github.fork.target
        self.pull = pulls.create(
            pulls.source(self.outcome.branch), target, title, body, self.mode == "draft"
        )
        self.outcome.pr, self.outcome.url = self.pull.number, self.pull.url
        self.outcome.writes.append(f"opened PR {self.pull.number}")

    def _refresh(
        self,
        pull: Pull,
        commit_range: CommitRange,
        evidence: ValidationEvidence,
        superseded: list[ObjectId],
    ) -> None:
        state, marker = self.writer.state(evidence, superseded), marker_in(pull.body)
        if marker and marker.state == state:
            return
        # Someone may have edited it during a long build.
        self.pull = pull = self.github.pulls.get(pull.number) or pull
        title, body = self._texts(commit_range, evidence, state)
        if (title, body) != (pull.title, pull.body):
            self.github.pulls.edit(pull.number, title, body)
            self.outcome.writes.append("refreshed the PR" if marker else "adopted the PR")


def _with_likely_needs(blocker: Blocker, build: Result) -> Blocker:
    """A failure's blocker, with the commits that may make the branch build."""
    summary = f"{blocker.summary} It likely needs {'; and '.join(build.likely_needs)}"
    return replace(blocker, summary=summary, command=build.remedy or blocker.command)
