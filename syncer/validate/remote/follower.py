"""Starting a remote run at most once, and following it, from any machine and after any kill."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from syncer.errors import ServerError
from syncer.validate.journal import Journal
from syncer.validate.remote.ledger import STARTED, Ledger, Record
from syncer.validate.remote.service import LostError, Service, WaitingError
from syncer.validate.results import Result, Status
from syncer.validate.validator import Job

log = logging.getLogger(__name__)

# A trigger whose run has not appeared by then never reached the server.
CLAIM_SECONDS = 300

_NEVER_APPEARED = "It was accepted, but its run cannot be found"

Judge = Callable[[list[Result]], tuple[str, str]]


class Follower:
    def __init__(
        self,
        job: Job,
        service: Service,
        ledger: Ledger,
        journal: Journal,
        judge: Judge,
        fresh: bool,
    ) -> None:
        self._job, self._service, self._ledger = job, service, ledger
        self._journal, self._judge = journal, judge
        self._fresh = fresh
        self._record: Record | None = None
        self._ticket: str | None = None
        self._has_triggered = False
        self._doubt: ServerError | None = None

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
                self._ledger.write(replace(self._record, state="error", words=str(reason)))
            elif kept := [r for r in self._journal.read().values() if r[0].url == self._record.url]:
                return kept[-1]
            detail = f"{reason}. --fresh starts another"
            return [self._job.result(Status.ERROR, detail=detail, url=self._record.url)]

    def _locate(self) -> Record:
        record = self._ledger.read()
        if record and record.state == "pending" and not record.url:
            record = replace(record, url=self._service.find(record.ticket, record.claimed_at))
        if not self._has_triggered and self._needs_another(record):
            self._ticket = self._service.new_ticket()
            claim = self._ledger.write(Record(record.attempt + 1 if record else 1, self._ticket))
            record = self._ledger.read()
            if record is None or record.attempt < claim.attempt:
                raise ServerError("GitHub does not show the status that it was just sent.")
        assert record
        self._fresh = False
        if record.ticket == self._ticket and record.is_claim and not self._has_triggered:
            return self._trigger(record)
        return record

    def _needs_another(self, record: Record | None) -> bool:
        if record is None:
            return True
        if record.state == "pending":
            if record.url:
                # It may have ended since anybody looked.
                return self._fresh and self._has_ended(record.url)
            return record.is_claim and _is_stale(record) and record.ticket != self._ticket
        was_refused = not record.url and record.words != _NEVER_APPEARED
        return self._fresh or was_refused

    def _has_ended(self, url: str) -> bool:
        try:
            return self._service.look(url).ending is not None
        except LostError:
            return True

    def _trigger(self, claim: Record) -> Record:
        self._has_triggered = True
        try:
            url = self._service.start(claim.ticket)
        except ServerError as error:
            self._doubt = error
            if error.is_refusal:
                self._ledger.write(replace(claim, state="error", words=f"Not started: {error}"))
            raise
        self._record = replace(claim, words=STARTED, url=url)
        log.info("Started %s%s", self._job.validator, f": {url}" if url else "")
        return self._ledger.write(self._record)

    def _unlocated(self, record: Record) -> list[Result]:
        if self._doubt:
            later = f"Run the command again: after {CLAIM_SECONDS // 60} minutes it starts another."
            advice = "" if self._doubt.is_refusal else f" No run has appeared. {later}"
            raise ServerError(f"{self._doubt}{advice}", self._doubt.answer)
        if record.state != "pending":
            raise LostError(record.words)
        if record.is_claim:
            detail = (
                "another call is starting it. If no run appears, a call "
                f"{CLAIM_SECONDS // 60} minutes later starts one"
            )
            return [self._job.result(Status.NOT_RUN, detail=detail, pending="starting")]
        if _is_stale(record):
            raise LostError(_NEVER_APPEARED)
        return [self._job.result(Status.NOT_RUN, detail="it has been started", pending="running")]

    def _observe(self, record: Record, url: str) -> list[Result]:
        seen = self._service.look(url)
        self._record = record = replace(record, url=seen.url)
        if seen.ending is None:
            self._ledger.write(replace(record, state="pending", words=STARTED))
            detail = "it is running"
            return [
                self._job.result(Status.NOT_RUN, detail=detail, url=seen.url, pending="running")
            ]
        key = f"{seen.url} {seen.ending}"
        if not (results := self._journal.read().get(key)):
            results = [replace(result, url=seen.url) for result in self._service.collect(seen.url)]
            self._journal.write(key, results)
        state, words = self._judge(results)
        self._ledger.write(replace(record, state=state, words=words))
        return results


def _is_stale(record: Record) -> bool:
    return time.time() - record.claimed_at > CLAIM_SECONDS
