"""The fork on GitHub, as `propose`, `land` and `run` use it."""

import logging
import time
from collections.abc import Sequence
from copy import copy

from syncer.errors import UsageError
from syncer.fork.fork import Fork
from syncer.git.objects import Commit
from syncer.github.commits import Commits, CommitStatus
from syncer.github.connection import Connection, token
from syncer.github.pulls import Issues, Merges, Pulls
from syncer.github.workflows import RecentRuns
from syncer.process import Processes
from syncer.review.evidence import ValidationEvidence
from syncer.validate.branch import BranchChanges
from syncer.validate.executor import Executor
from syncer.validate.results import Result
from syncer.validate.store.statuses import is_claim
from syncer.validate.validator import JobContext

log = logging.getLogger(__name__)

_FRESH_SECONDS = 60


class ForkOnGitHub:
    """The fork's commits, PRs and issues on GitHub. It needs a token."""

    def __init__(self, fork: Fork, otherwise: str = "", waits: bool = True) -> None:
        """Connect, and with `waits` sit out rate limits. `otherwise` is advice for an error."""
        if fork.repo.offline:
            raise UsageError(f"This needs GitHub. Drop --offline{otherwise}.")
        if not token():
            raise UsageError(
                f"This writes to GitHub. Set GITHUB_TOKEN or run `gh auth login`{otherwise}.",
            )
        self.fork, written = fork, fork.github_repo
        self._connection = connection = Connection() if waits else Connection(None)
        # A PR's source is named by its owner, so following redirects is not enough.
        self.repo = connection.call(lambda: connection.full_name(written))
        if self.repo.lower() != written.lower():
            place = "fork.repo" if fork.config.fork.repo else "the remote's URL"
            log.warning("%s is now called %s. Update %s.", written, self.repo, place)
        self.commits = Commits(connection, self.repo)
        self.pulls = Pulls(connection, self.repo)
        self.merges = Merges(connection, self.repo)
        self.issues = Issues(connection, self.repo)
        self._expected: dict[str, list[CommitStatus]] = {}
        self._expected_until = 0.0
        self._recent: RecentRuns | None = None

    def for_target(self, fork: Fork) -> "ForkOnGitHub":
        other = copy(self)
        other.fork = fork
        return other

    def full_name(self, repo: str) -> str:
        """What a repository is called now, as far as the token can see."""
        if repo.lower() in (self.repo.lower(), self.fork.github_repo.lower()):
            return self.repo
        return self._connection.find(lambda: self._connection.full_name(repo)) or repo

    def expect(self, commits: Sequence[str]) -> None:
        """Ask about many commits at once. The answer is good for a moment only."""
        self._expected = self.commits.latest_statuses(commits)
        self._expected_until = time.monotonic() + _FRESH_SECONDS
        self._recent = RecentRuns(_FRESH_SECONDS) if commits[1:] else None

    def evidence(self, commit: Commit, changes: BranchChanges | None = None) -> ValidationEvidence:
        """Return a pushed commit's validation, from its statuses and this machine's results."""
        from syncer.validate.recall import Recall  # it loads every validator

        statuses = self._expected.pop(commit.id, None)
        # Whose claim on a remote run came first shows only in the whole history.
        is_contested = any(map(is_claim, statuses or ()))
        if statuses is None or is_contested or time.monotonic() > self._expected_until:
            statuses = self.commits.statuses(commit.id)
        return ValidationEvidence(self.fork, Recall(self.fork, commit, changes), commit, statuses)

    def follow(
        self, evidence: ValidationEvidence, names: Sequence[str]
    ) -> tuple[ValidationEvidence, list[Result]]:
        """Start these remote runs or look at them, without waiting."""
        # This loads `requests`, which a `status` without a token does not need.
        from syncer.validate.validators.remote.validator import RemoteValidator

        commit, results, is_stale = evidence.commit, [], False
        with Processes() as processes:
            context = JobContext(commit.id, commit.tree, Executor(processes, {}, 0))
            for name in names:
                table = evidence.remote_tables[name]
                validator = RemoteValidator(
                    name, table, self.fork, False, False, evidence.statuses, self._recent
                )
                [job] = validator.jobs(evidence.gpus, context.executor)
                results += (found := validator.run(job, context))
                before = evidence.run_of(name)
                is_as_before = (
                    before and found[0].pending == "running" and found[0].url == before.url
                )
                is_stale |= not is_as_before and found[0].pending != "waiting"
        return self.evidence(commit) if is_stale else evidence, results

    def collect(self, evidence: ValidationEvidence) -> ValidationEvidence:
        """Bring up to date the remote runs that are known to be going."""
        runs = {name: evidence.run_of(name) for name in evidence.remote_tables}
        going = [name for name, run in runs.items() if run and run.state == "pending" and run.url]
        return self.follow(evidence, going)[0] if going else evidence

    def publish(self, evidence: ValidationEvidence) -> list[CommitStatus]:
        """Post each GPU's status, and return those that were new."""
        new = list(evidence.new_statuses())
        for status in new:
            self.commits.post(evidence.commit.id, status)
        return new
