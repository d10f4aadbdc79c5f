"""A run on any CI service: how it is recorded, started at most once, and followed.

The record of a run is the statuses of one context on the commit, so it outlives any machine and any
kill. GitHub keeps every status in order, so when two machines claim the same attempt, both can see
which came first.

A new kind of service is a module here with a `Service`, a row in `SERVICES` in validator.py, and a
`RemoteTable` in the config.
"""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from syncer.config.validators import RemoteTable
from syncer.errors import ServerError
from syncer.github.commits import Commits, CommitStatus
from syncer.github.connection import Connection
from syncer.github.workflows import RecentRuns
from syncer.validate.results import Result, Status
from syncer.validate.store import statuses as codec
from syncer.validate.store.reuse import CacheEntry, Journal, run_digest
from syncer.validate.store.statuses import RunRecord
from syncer.validate.validator import Job, JobContext


class WaitingError(Exception):
    """The run cannot start until a person has done something, such as opening a PR."""


class LostError(Exception):
    """The run was cancelled before it began, or the server has forgotten it."""


@dataclass(frozen=True)
class RunRequest:
    """What a service is asked to run, and its way to the fork on GitHub."""

    job: Job
    context: JobContext
    gpus: Sequence[str]
    fork_branch: str
    connection: Connection
    commits: Commits
    recent: RecentRuns | None = None
    """A shared listing of runs, for a caller that looks at many in turn."""
    named: Sequence[str] = ()
    """The GPUs that --arch names."""


@dataclass(frozen=True)
class RunState:
    """Where a run is, and whether it has ended."""

    url: str
    """The run's address, which changes when a queued build starts."""
    ending: str | None
    """How the run ended, or None while it runs. It changes if the run is repeated in place."""


class Service(Protocol):
    """A CI service, made from its table and a `RunRequest`. That may raise UsageError."""

    def new_ticket(self) -> str:
        """Check that a run can start, and return what `find` needs. Raises WaitingError."""

    def start(self, ticket: str) -> str | None:
        """Trigger a run, exactly once, and return its URL if the server tells it."""

    def find(self, ticket: str, since: float) -> str | None:
        """The URL of the run that this ticket started, if it started one."""

    def look(self, url: str) -> RunState:
        """The state of a run now. Raises LostError."""

    def collect(self, url: str) -> list[Result]:
        """The results of a run that has ended."""

    def clean_up(self, url: str) -> None:
        """Undo what a run that has ended did to the service, or warn. It may be called again."""


def newest_record(
    statuses: Sequence[CommitStatus],
    name: str,
    table: RemoteTable,
    gpus: Sequence[str],
) -> RunRecord | None:
    """Return the record of a validator's last run. Of two claims to it, the first counts."""
    digested = run_digest(table, gpus)
    current: RunRecord | None = None
    for status in (status for status in statuses if status.context.lower() == name):
        found = codec.read_run(status, digested, gpus)
        if found is None:
            continue
        if current is None or found.attempt > current.attempt:
            current = found
        elif (found.attempt, found.ticket) == (current.attempt, current.ticket):
            # Two machines follow one run, and the slower may not have its URL yet.
            current = replace(found, url=found.url or current.url, claimed_at=current.claimed_at)
    return current


def narrowed_records(
    statuses: Sequence[CommitStatus], name: str, table: RemoteTable
) -> list[RunRecord | None]:
    """Return the records of a validator's runs that --arch narrowed to some of its GPUs."""
    start = f"{codec.context(name)}/"
    names = dict.fromkeys(s.context for s in statuses if s.context.startswith(start))
    gpus = {own: own.removeprefix(start).split(",") for own in names}
    return [newest_record(statuses, own, table, gpus[own]) for own in names]


class RunStatuses:
    """Reads and writes one run's record. `known` statuses spare the first request."""

    def __init__(
        self, run: RunRequest, name: str, table: RemoteTable, known: Sequence[CommitStatus] | None
    ) -> None:
        self._commits, self._commit, self._known = run.commits, run.context.commit, known
        self._context, self._table, self._gpus = name, table, run.gpus
        self._shown: CommitStatus | None = None

    def read(self) -> RunRecord | None:
        statuses = self._commits.statuses(self._commit) if self._known is None else self._known
        own = [status for status in statuses if status.context.lower() == self._context]
        self._known, self._shown = None, replace(own[-1], created=0) if own else None
        return newest_record(own, self._context, self._table, self._gpus)

    def write(self, record: RunRecord) -> RunRecord:
        """Post the record, unless GitHub shows it already."""
        description = codec.write_run(record, run_digest(self._table, self._gpus), self._gpus)
        status = CommitStatus(self._context, record.state, description, record.url)
        if status != self._shown:
            self._commits.post(self._commit, status)
            self._shown = status
        return record


log = logging.getLogger(__name__)

# A trigger whose run has not appeared by then never reached the server.
CLAIM_SECONDS = 300

Judge = Callable[[RunRecord, list[Result]], RunRecord]
"""Gives a run's record its verdict."""


@dataclass
class Follower:
    """Takes one remote run from its claim to its results, a step at a time."""

    job: Job
    service: Service
    statuses: RunStatuses
    journal: Journal
    judge: Judge
    fresh: bool
    _record: RunRecord | None = None
    _ticket: str | None = None
    _has_triggered: bool = False
    _trigger_error: ServerError | None = None

    def step(self) -> list[Result]:
        """Do what can be done now. After a ServerError, it is safe to call again."""
        try:
            if self._record is None or self._record.url is None:
                self._record = self._locate()
            record = self._record
            return self._observe(record, record.url) if record.url else self._unlocated(record)
        except WaitingError as reason:
            return [self.job.result(Status.NOT_RUN, detail=str(reason), pending="waiting")]
        except LostError as reason:
            assert self._record
            # Servers discard old runs, which takes nothing from a verdict that was recorded.
            if self._record.state == "pending":
                self.statuses.write(replace(self._record, phase="lost", words=str(reason)))
            elif collected := self._collected(self._record.url):
                return collected
            detail = f"{reason}. --fresh starts another"
            return [self.job.result(Status.ERROR, detail=detail, url=self._record.url)]

    def _collected(self, url: str | None) -> list[Result]:
        """The results that were last collected from a run."""
        entries = reversed(self.journal.read().values())
        return next((list(entry.results) for entry in entries if entry.results[0].url == url), [])

    def _locate(self) -> RunRecord:
        record = self.statuses.read()
        if record and record.state == "pending" and not record.url:
            record = replace(record, url=self.service.find(record.ticket, record.claimed_at))
        if not self._has_triggered and self._needs_another(record):
            self._ticket = self.service.new_ticket()
            attempt = record.attempt + 1 if record else 1
            claim = self.statuses.write(RunRecord(attempt, self._ticket))
            record = self.statuses.read()
            if record is None or record.attempt < claim.attempt:
                raise ServerError("GitHub does not show the status that it was just sent.")
        assert record
        self.fresh = False
        if record.ticket == self._ticket and record.phase == "claimed" and not self._has_triggered:
            return self._trigger(record)
        return record

    def _needs_another(self, record: RunRecord | None) -> bool:
        if record is None:
            return True
        if record.state == "pending":
            if record.url:
                # It may have ended since anybody looked.
                return self.fresh and self._has_ended(record.url)
            return record.phase == "claimed" and _is_stale(record) and record.ticket != self._ticket
        return self.fresh or record.phase == "refused"

    def _has_ended(self, url: str) -> bool:
        try:
            return self.service.look(url).ending is not None
        except LostError:
            return True

    def _trigger(self, claim: RunRecord) -> RunRecord:
        self._has_triggered = True
        try:
            url = self.service.start(claim.ticket)
        except ServerError as error:
            self._trigger_error = error
            if error.is_refusal:
                self.statuses.write(replace(claim, phase="refused", words=f"Not started: {error}"))
            raise
        self._record = _started(replace(claim, url=url))
        log.info("Started %s%s", self.job.validator, f": {url}" if url else "")
        return self.statuses.write(self._record)

    def _unlocated(self, record: RunRecord) -> list[Result]:
        if self._trigger_error:
            later = f"Run the command again: after {CLAIM_SECONDS // 60} minutes it starts another."
            advice = "" if self._trigger_error.is_refusal else f" No run has appeared. {later}"
            raise ServerError(f"{self._trigger_error}{advice}", self._trigger_error.answer)
        if record.state != "pending":
            raise LostError(record.words)
        if record.phase == "claimed":
            detail = (
                "another call is starting it. If no run appears, a call "
                f"{CLAIM_SECONDS // 60} minutes later starts one"
            )
            return [self.job.result(Status.NOT_RUN, detail=detail, pending="starting")]
        if _is_stale(record):
            raise LostError("It was accepted, but its run cannot be found")
        return [self.job.result(Status.NOT_RUN, detail="it has been started", pending="running")]

    def _observe(self, record: RunRecord, url: str) -> list[Result]:
        seen = self.service.look(url)
        self._record = record = replace(record, url=seen.url)
        if seen.ending is None:
            self.statuses.write(_started(record))
            detail = "it is running"
            return [self.job.result(Status.NOT_RUN, detail=detail, url=seen.url, pending="running")]
        key = f"{seen.url} {seen.ending}"
        if entry := self.journal.read().get(key):
            results = list(entry.results)
        else:
            results = [replace(result, url=seen.url) for result in self.service.collect(seen.url)]
            self.journal.write(key, CacheEntry(tuple(results)))
        # This comes first, because nobody looks at a run again once its verdict is recorded.
        self.service.clean_up(seen.url)
        self.statuses.write(self.judge(_started(record), results))
        return results


def _started(record: RunRecord) -> RunRecord:
    return replace(record, phase="started", words="Started", level=None, passed_on=())


def _is_stale(record: RunRecord) -> bool:
    return time.time() - record.claimed_at > CLAIM_SECONDS
