"""A validator whose one job is a run on a CI service."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from syncer.config.validators import RemoteTable
from syncer.errors import ServerError, UsageError
from syncer.fork.fork import Fork
from syncer.github.commits import Commits, CommitStatus
from syncer.github.connection import Connection, token
from syncer.github.workflows import RecentRuns
from syncer.progress import stage
from syncer.validate.executor import Executor
from syncer.validate.inherited import KnownFailures
from syncer.validate.results import Level, Result, Status, ToolchainFacts, Validation, Verdict
from syncer.validate.store import statuses as codec
from syncer.validate.store.reuse import ResultCache, run_digest
from syncer.validate.store.statuses import RunRecord
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.remote.actions import ActionsService
from syncer.validate.validators.remote.jenkins import JenkinsService
from syncer.validate.validators.remote.runs import Follower, RunRequest, RunStatuses, Service

log = logging.getLogger(__name__)

SERVICES: dict[str, Callable[[Any, RunRequest], Service]] = {
    "actions": ActionsService,
    "jenkins": JenkinsService,
}
"""Each service, by the `kind` of the table that it takes."""

_QUICK_SECONDS, _QUICK_TRIES = 2, 5
# While waiting for days, a server that restarts must not end the wait.
_PATIENT_TRIES = 20


class RemoteValidator(Validator):
    """Starts or follows a run, waits for it if asked, and records its verdict."""

    is_remote = True

    def __init__(
        self,
        name: str,
        table: RemoteTable,
        fork: Fork,
        wait: bool,
        fresh: bool,
        known: Sequence[CommitStatus] | None = None,
        recent: RecentRuns | None = None,
        named: Sequence[str] = (),
    ) -> None:
        super().__init__(name)
        self._table, self._fork = table, fork
        self._wait, self._fresh, self._known = wait, fresh, known
        self._recent, self._named = recent, named
        self._gpus: list[str] = []

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        self._gpus = self._table.covered(gpus)
        return [Job(self.name, None, self.name)] if self._gpus else []

    def run(self, job: Job, context: JobContext) -> list[Result]:
        try:
            follower = self._follower(job, context)
        except UsageError as error:
            return [job.result(Status.NOT_RUN, detail=str(error))]
        with stage(f"Waiting for {self.name}"):
            return self._follow(follower, context)

    def _follow(self, follower: Follower, context: JobContext) -> list[Result]:
        failures, tries, url = 0, 0, None
        while True:
            tries += 1
            try:
                results, failures = follower.step(), 0
            except ServerError as error:
                failures += 1
                if error.is_refusal or failures >= (_PATIENT_TRIES if url else _QUICK_TRIES):
                    raise
                log.debug("%s", error)
            else:
                first = results[0]
                if first.pending in (None, "waiting"):
                    return results
                if not self._wait and (first.url or tries >= _QUICK_TRIES):
                    return results
                if first.url != url:
                    log.info("Waiting for %s. Ctrl-C leaves it running", url := first.url)
            is_early = not url and tries <= _QUICK_TRIES
            poll = self._table.poll
            context.executor.processes.sleep(min(poll, _QUICK_SECONDS) if is_early else poll)

    def _follower(self, job: Job, context: JobContext) -> Follower:
        fork, table = self._fork, self._table
        if not token():
            raise UsageError(
                "a remote run is recorded as a commit status. Set GITHUB_TOKEN, or pass --local"
            )
        connection = Connection(context.executor.processes.sleep)
        commits = Commits(connection, fork.github_repo)
        branch = fork.target
        request = RunRequest(
            job, context, self._gpus, branch, connection, commits, self._recent, self._named
        )
        service = SERVICES[table.kind](table, request)
        settings = run_digest(table, self._gpus)
        # A run on some GPUs has a status of its own, which cannot pass for that of the whole.
        is_whole = self._gpus == table.covered(fork.config.validation.gpus)
        status_context = codec.context(self.name, () if is_whole else self._gpus)
        statuses = RunStatuses(request, status_context, table, self._known)
        journal = ResultCache(fork.state_directory, context.tree).journal(
            context.commit, self.name, settings, table.model_dump(exclude={"poll"})
        )
        return Follower(job, service, statuses, journal, partial(self._judge, context), self._fresh)

    def _judge(self, context: JobContext, record: RunRecord, results: list[Result]) -> RunRecord:
        marked = tuple(KnownFailures(self._fork.config.known_failure).mark(results))
        covered = tuple(dict.fromkeys(result.arch for result in marked if result.arch))
        facts = ToolchainFacts()
        floor = Level(self._fork.config.validation.require)
        whole = Validation("", context.commit, context.tree, floor, covered, covered, facts, marked)
        verdict = whole.verdict
        if verdict is Verdict.PASSED:
            level = min(filter(None, whole.levels.values()), key=lambda x: x.rank, default=floor)
            words = f"Passed at level {level} on {', '.join(covered)}"
            return replace(record, phase="passed", words=words, level=level, passed_on=covered)
        if verdict is Verdict.INCOMPLETE:
            return replace(record, phase="error", words=whole.gaps[0])
        counts = Counter(result.status for result in marked)
        words = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        return replace(record, phase="failed", words=words)
