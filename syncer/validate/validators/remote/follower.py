"""Starting a remote run at most once, and following it, from any machine and after any kill."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from syncer.errors import ServerError
from syncer.validate.results import Result, Status
from syncer.validate.store.cache import CacheEntry, Journal
from syncer.validate.store.records import RunRecord
from syncer.validate.validator import Job
from syncer.validate.validators.remote.run_statuses import RunStatuses
from syncer.validate.validators.remote.service import LostError, Service, WaitingError

log = logging.getLogger(__name__)

# A trigger whose run has not appeared by then never reached the server.
CLAIM_SECONDS = 300

Judge = Callable[[RunRecord, list[Result]], RunRecord]
"""Gives a run's record its verdict."""


class Follower:
    """Takes one remote run from its claim to its results, a step at a time."""

    def __init__(
        self,
        job: Job,
        service: Service,
        statuses: RunStatuses,
        journal: Journal,
        judge: Judge,
        fresh: bool,
    ) -> None:
        self._job, self._service, self._statuses = job, service, statuses
        self._journal, self._judge = journal, judge
        self._fresh = fresh
        self._record: RunRecord | None = None
        self._ticket: str | None = None
        self._has_triggered = False
        self._trigger_error: ServerError | None = None

    def step(self) -> list[Result]:
        """Do what can be done now. After a ServerError, it is safe to call again."""
        try:
            if self._record is None or self._record.url is None:
                self._record = self._locate()
            record = self._record
            return self._observe(record, record.url) if record.url else self._unlocated(record)
        except WaitingError as reason:
            return [self._job.result(Status.NOT_RUN, detail=str(reason), pending="waiting")]
        except LostError as reason:
            assert self._record
            # Servers discard old runs, which takes nothing from a verdict that was recorded.
            if self._record.state == "pending":
                self._statuses.write(replace(self._record, phase="lost", words=str(reason)))
            elif collected := self._collected(self._record.url):
                return collected
            detail = f"{reason}. --fresh starts another"
            return [self._job.result(Status.ERROR, detail=detail, url=self._record.url)]

    def _collected(self, url: str | None) -> list[Result]:
        """The results that were last collected from a run."""
        entries = reversed(self._journal.read().values())
        return next((list(entry.results) for entry in entries if entry.results[0].url == url), [])

    def _locate(self) -> RunRecord:
        record = self._statuses.read()
        if record and record.state == "pending" and not record.url:
            record = replace(record, url=self._service.find(record.ticket, record.claimed_at))
        if not self._has_triggered and self._needs_another(record):
            self._ticket = self._service.new_ticket()
            attempt = record.attempt + 1 if record else 1
            claim = self._statuses.write(RunRecord(attempt, self._ticket))
            record = self._statuses.read()
            if record is None or record.attempt < claim.attempt:
                raise ServerError("GitHub does not show the status that it was just sent.")
        assert record
        self._fresh = False
        if record.ticket == self._ticket and record.phase == "claimed" and not self._has_triggered:
            return self._trigger(record)
        return record

    def _needs_another(self, record: RunRecord | None) -> bool:
        if record is None:
            return True
        if record.state == "pending":
            if record.url:
                # It may have ended since anybody looked.
                return self._fresh and self._has_ended(record.url)
            return record.phase == "claimed" and _is_stale(record) and record.ticket != self._ticket
        return self._fresh or record.phase == "refused"

    def _has_ended(self, url: str) -> bool:
        try:
            return self._service.look(url).ending is not None
        except LostError:
            return True

    def _trigger(self, claim: RunRecord) -> RunRecord:
        self._has_triggered = True
        try:
            url = self._service.start(claim.ticket)
        except ServerError as error:
            self._trigger_error = error
            if error.is_refusal:
                self._statuses.write(replace(claim, phase="refused", words=f"Not started: {error}"))
            raise
        self._record = _started(replace(claim, url=url))
        log.info("Started %s%s", self._job.validator, f": {url}" if url else "")
        return self._statuses.write(self._record)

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
            return [self._job.result(Status.NOT_RUN, detail=detail, pending="starting")]
        if _is_stale(record):
            raise LostError("It was accepted, but its run cannot be found")
        return [self._job.result(Status.NOT_RUN, detail="it has been started", pending="running")]

    def _observe(self, record: RunRecord, url: str) -> list[Result]:
        seen = self._service.look(url)
        self._record = record = replace(record, url=seen.url)
        if seen.ending is None:
            self._statuses.write(_started(record))
            detail = "it is running"
            return [
                self._job.result(Status.NOT_RUN, detail=detail, url=seen.url, pending="running")
            ]
        key = f"{seen.url} {seen.ending}"
        if entry := self._journal.read().get(key):
            results = list(entry.results)
        else:
            results = [replace(result, url=seen.url) for result in self._service.collect(seen.url)]
            self._journal.write(key, CacheEntry(tuple(results)))
        # This comes first, because nobody looks at a run again once its verdict is recorded.
        self._service.clean_up(seen.url)
        self._statuses.write(self._judge(_started(record), results))
        return results


def _started(record: RunRecord) -> RunRecord:
    return replace(record, phase="started", words="Started", level=None, passed_on=())


def _is_stale(record: RunRecord) -> bool:
    return time.time() - record.claimed_at > CLAIM_SECONDS
