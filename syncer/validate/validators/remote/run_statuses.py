"""The record of a remote run: the statuses of one context on the commit.

GitHub keeps every status in order, so when two machines claim the same attempt, both can see which
came first.
"""

from collections.abc import Sequence
from dataclasses import replace

from syncer.config.validators import RemoteTable
from syncer.github.commits import Commits, CommitStatus
from syncer.validate.store import statuses as codec
from syncer.validate.store.records import RunRecord
from syncer.validate.store.reuse import run_digest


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
        self,
        commits: Commits,
        commit: str,
        name: str,
        table: RemoteTable,
        gpus: Sequence[str],
        known: Sequence[CommitStatus] | None,
    ) -> None:
        self._commits, self._commit, self._known = commits, commit, known
        self._context, self._table, self._gpus = name, table, gpus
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
