"""Taking one branch as far as it can go now: pick, validate, push, propose, follow.

Each step first looks at what git and GitHub show, so any run completes one that was killed.
"""

from dataclasses import dataclass, replace

from syncer.config.validators import BUILD
from syncer.errors import ExternalError
from syncer.fork import trailers
from syncer.fork.advice import advised
from syncer.git.branches import Remote
from syncer.git.objects import ObjectId, short
from syncer.phrases import count, listing
from syncer.review.body import BodyWriter
from syncer.review.commit_range import CommitRange, range_between
from syncer.review.description import Describer, lacking_fixes, verdict_words
from syncer.review.evidence import ValidationEvidence
from syncer.review.marker import marker_in
from syncer.review.rules import check
from syncer.schedule.desired import DesiredBranch
from syncer.schedule.judge import BranchJudge
from syncer.schedule.kinds.protocol import BranchKind, superseded_by
from syncer.schedule.observed import ObservedState
from syncer.schedule.outcome import Blocker, BranchOutcome, BrokenBuildError
from syncer.validate.build import can_be_built
from syncer.validate.recall import Recall
from syncer.validate.results import Result, Status, Verdict
from syncer.validate.run import Suite
from syncer.validate.selection import ValidateRequest


@dataclass
class Reconciler:
    """Brings one branch, its statuses and its PR to what they should be."""

    observed: ObservedState
    kind: BranchKind
    writer: BodyWriter
    mode: str
    outcome: BranchOutcome
    may_open: bool = True

    def __post_init__(self) -> None:
        observed, branch = self.observed, self.outcome.branch
        assert observed.github, "only a report does without GitHub"
        self.github, self._judge = observed.github, BranchJudge(self.kind, self.outcome)
        self.pull = observed.open.get(branch)
        self._pushed = observed.tips.get(branch)

    def update(self, commit_range: CommitRange, desired: DesiredBranch | None) -> CommitRange:
        """Return the branch's commits, brought up to date if it conflicts or lacks something."""
        work = self._judge.plan_update(commit_range, desired)
        made = work and work.write()
        if isinstance(made, Blocker):
            self.outcome.blocker = made
        return self.observed.commit_range(made) if isinstance(made, str) else commit_range

    def finish(self, commit_range: CommitRange) -> None:
        """Take a branch whose commits are made to GitHub, and record how it then stands."""
        commit_range, evidence, failed_build = self._validate_locally(commit_range)
        # A conflict that a machine guessed at reaches a PR only once it has passed.
        guesses = self._unproposed_guesses(commit_range)
        if guesses and self.pull and not _has_passed(evidence):
            self.outcome.commit = self._pushed
            self._hold_back(guesses, evidence)
            return
        self._push(commit_range)
        evidence = self._post_statuses(evidence)
        is_sound = self._is_sound(evidence)
        wants_pull = is_sound and not self.pull and self.mode in ("draft", "pr") and self.may_open
        if wants_pull and not guesses:
            self._open_pull(commit_range, evidence)
        evidence, followed = self._follow_remote_runs(evidence, may_start=is_sound)
        evidence = self._post_statuses(evidence)
        if wants_pull and guesses and _has_passed(evidence):
            self._open_pull(commit_range, evidence)
        self._refresh_pull(commit_range, evidence)
        self._conclude(evidence, followed, failed_build)
        if wants_pull and not self.pull and self.outcome.verdict is not Verdict.PENDING:
            self._hold_back(guesses, evidence)

    def _validate_locally(
        self, commit_range: CommitRange, may_add: bool = True
    ) -> tuple[CommitRange, ValidationEvidence, Result | None]:
        """Run the local validators, unless the branch is blocked or has its results already.

        A branch that does not build may gain the commits that it needs, once. This returns the
        commits as they then are, their results, and any failed build whose cure is only a guess.
        """
        outcome, tip = self.outcome, commit_range.tip
        outcome.describe(commit_range)
        self._judge.check_picks(commit_range)
        evidence = self.observed.evidence(commit_range, is_pushed=tip == self._pushed)
        if outcome.blocker or not self._needs_local_run(evidence):
            return commit_range, evidence, None
        failed_build = None
        suite = Suite(self._judge.fork, ValidateRequest(local=True), tip)
        suite.compile_targets_kernels()
        for result in suite.validate().results:
            if result.validator == BUILD and result.status is Status.ERROR:
                outcome.commit = self._pushed
                raise BrokenBuildError(result)
            failed_build = result if result.remedy else failed_build
        if failed_build and may_add and (wider := self.kind.with_build_needs(commit_range)):
            return self._validate_locally(self.observed.commit_range(wider), may_add=False)
        recall = Recall(self.github.fork, evidence.commit, evidence.recall.changes)
        return commit_range, replace(evidence, recall=recall), failed_build

    def _unproposed_guesses(self, commit_range: CommitRange) -> list[ObjectId]:
        """List the upstream commits whose conflicts a machine guessed at, unless a PR has them."""
        if self.pull and commit_range.tip == self._pushed:
            return []
        picks = self.kind.new_picks(commit_range)
        guessed = (pick for pick in picks if trailers.holds_a_guess(pick.commit.message))
        return [source for pick in guessed for source in pick.sources]

    def _hold_back(self, guesses: list[ObjectId], evidence: ValidationEvidence) -> None:
        """Hand over a branch whose guessed resolutions have not passed validation."""
        outcome, fork, names = self.outcome, self._judge.fork, list(map(short, guesses))
        summary = (
            f"A machine resolved the conflicts of {listing(names)}, and that is "
            f"proposed only once it passes. {verdict_words(evidence)}"
        )
        words = ("pick", *names) if self.pull else ("validate", outcome.branch)
        command, afterwards = advised(fork, *words), advised(fork, "propose", outcome.branch)
        blocker = Blocker("conflict", summary, command, guesses, afterwards=afterwards)
        outcome.state, outcome.blocker = "attention", outcome.blocker or blocker

    def _is_sound(self, evidence: ValidationEvidence) -> bool:
        """Whether nothing that is known here speaks against a PR or a remote run."""
        records = evidence.local.values()
        return not self.outcome.blocker and all(r.status is Status.PASSED for r in records)

    def _conclude(
        self, evidence: ValidationEvidence, followed: list[Result], failed_build: Result | None
    ) -> None:
        """Record the verdict. A failed build names the commits that may cure it."""
        self._judge.conclude(evidence, self.pull, followed)
        if failed_build and (blocker := self.outcome.blocker):
            needs = "; and ".join(failed_build.likely_needs)
            summary = f"{blocker.summary} It likely needs {needs}"
            command = failed_build.remedy or blocker.command
            self.outcome.blocker = replace(blocker, summary=summary, command=command)

    def _push(self, commit_range: CommitRange) -> None:
        outcome = self.outcome
        if commit_range.tip != self._pushed:
            outcome.writes += (f"pushed {name} to the LLVM fork" for name in commit_range.publish())
            Remote(self.github.fork.repo).push(commit_range.tip, outcome.branch, self._pushed)
            outcome.writes.append("pushed")

    def _needs_local_run(self, evidence: ValidationEvidence) -> bool:
        config, validators = self.github.fork.config, evidence.recall.validators
        if not validators or any(r.status is Status.FAILED for r in evidence.local.values()):
            return False
        passed = {gpu for gpu, record in evidence.local.items() if record.status is Status.PASSED}
        if passed.issuperset(evidence.gpus):
            left = evidence.left_for_elsewhere
            return any(can_be_built(self._judge.fork, v) for v in validators if v.name in left)
        # Without a build, the tools would not be this tree's, and their results would not count.
        tools = any(validator.tool and not validator.own_build for validator in validators)
        return not config.validation.toolchain and (config.build is not None or not tools)

    def _post_statuses(self, evidence: ValidationEvidence) -> ValidationEvidence:
        if posted := self.github.publish(evidence):
            self.outcome.writes.append(f"posted {count(len(posted), 'GPU result')}")
        return replace(evidence, statuses=[*evidence.statuses, *posted])

    def _follow_remote_runs(
        self, evidence: ValidationEvidence, may_start: bool
    ) -> tuple[ValidationEvidence, list[Result]]:
        """Start the remote runs that may start, and look at those that may have changed."""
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
        begun = [result for result in results if result.validator in started]
        self.outcome.writes += (f"started {result.validator}" for result in begun if result.url)
        unset = (r for r in begun if r.status is Status.NOT_RUN and not (r.pending or r.url))
        if first := next(unset, None):
            self.outcome.error = ExternalError(f"{first.validator} cannot start: {first.detail}.")
        return evidence, results

    def _open_pull(self, commit_range: CommitRange, evidence: ValidationEvidence) -> None:
        title, body = self._texts(commit_range, evidence, self._digest(commit_range, evidence))
        pulls, target = self.github.pulls, self.github.fork.target
        source = pulls.source(self.outcome.branch)
        self.pull = pulls.create(source, target, title, body, self.mode == "draft")
        self.outcome.pr, self.outcome.url = self.pull.number, self.pull.url
        self.outcome.writes.append(f"opened PR {self.pull.number}")

    def _refresh_pull(self, commit_range: CommitRange, evidence: ValidationEvidence) -> None:
        if not (pull := self.pull):
            return
        digest, marker = self._digest(commit_range, evidence), marker_in(pull.body)
        if not (marker and marker.state == digest):
            # Someone may have edited it during a long build.
            self.pull = pull = self.github.pulls.get(pull.number) or pull
            title, body = self._texts(commit_range, evidence, digest)
            if (title, body) != (pull.title, pull.body):
                self.github.pulls.edit(pull.number, title, body)
                self.outcome.writes.append("refreshed the PR" if marker else "adopted the PR")
        # GitHub may take a moment to show a push in its PR.
        self.pull = replace(pull, head=commit_range.tip)

    def _digest(self, commit_range: CommitRange, evidence: ValidationEvidence) -> str:
        """Digest what the PR's body is made from, with upstream's later news of its picks."""
        state, sources = self.kind.state, self.kind.new_sources(commit_range)
        superseded = superseded_by(state, sources)
        return self.writer.state(evidence, superseded, *lacking_fixes(state, sources))

    def _texts(
        self, commit_range: CommitRange, evidence: ValidationEvidence, digest: str
    ) -> tuple[str, str]:
        """Write the PR's title and body."""
        state = self.kind.state
        session = state.session.for_target(self._judge.fork)
        commit_range = range_between(session, state.tip, commit_range.tip)
        description = Describer(state, commit_range, check(session, commit_range)).describe()
        return self.writer.write(description, commit_range, evidence, digest, self.pull)


def _has_passed(evidence: ValidationEvidence) -> bool:
    return evidence.validation.verdict is Verdict.PASSED
