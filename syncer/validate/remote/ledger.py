"""The record of a remote run: the statuses of one context on the commit.

Each description ends in `[settings.attempt.ticket]`. GitHub keeps every status in order, so when
two machines claim the same attempt, both can see which came first.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from syncer.config.validators import ActionsTable, JenkinsTable
from syncer.files import digest
from syncer.github.commits import DESCRIPTION_LENGTH, Commits, CommitStatus
from syncer.validate.results import Level

CLAIMED, STARTED = "Starting", "Started"

_MARK = re.compile(r"(.*) \[([0-9a-f]{8})\.([0-9]{1,6})\.([\w-]{1,40})\]", re.ASCII)


@dataclass(frozen=True)
class Record:
    attempt: int
    ticket: str
    state: str = "pending"
    words: str = CLAIMED
    url: str | None = None
    claimed_at: float = 0

    @property
    def is_claim(self) -> bool:
        """Nobody knows yet whether its trigger reached the server."""
        return self.state == "pending" and self.words == CLAIMED


def covered(table: ActionsTable | JenkinsTable, gpus: Sequence[str]) -> list[str]:
    """With `evidence`, a Jenkins job may show more GPUs than those that it must cover."""
    own = gpus if isinstance(table, JenkinsTable) and table.evidence else table.gpus or gpus
    return sorted(set(gpus) & set(own))


def settings(table: ActionsTable | JenkinsTable, gpus: Sequence[str]) -> str:
    """A digest of whatever makes one run no substitute for another."""
    if isinstance(table, ActionsTable):
        return digest([table.workflow, table.shards, table.inputs, gpus])[:8]
    return digest([table.job, table.multibranch, table.parameters, table.disable, gpus])[:8]


def context(name: str, narrowed_to: Sequence[str] = ()) -> str:
    return f"syncer/{name}/{','.join(narrowed_to)}".removesuffix("/")


def passing_words(level: Level, gpus: Sequence[str]) -> str:
    return f"Passed at level {level} on {', '.join(gpus)}"


def passes_in(words: str) -> tuple[Level | None, list[str]]:
    found = re.fullmatch(r"Passed at level (compiled|emulated|gpu) on (.*)", words)
    return (Level(found[1]), re.findall(r"gfx\w+", found[2])) if found else (None, [])


def newest_record(statuses: Sequence[CommitStatus], name: str, digested: str) -> Record | None:
    """The newest word on the newest attempt, from whoever claimed that first."""
    current: Record | None = None
    for status in statuses:
        mark = _MARK.fullmatch(status.description)
        if status.context.lower() != name or not mark or mark[2] != digested:
            continue
        found = Record(int(mark[3]), mark[4], status.state, mark[1], status.url, status.created)
        if current is None or found.attempt > current.attempt:
            current = found
        elif (found.attempt, found.ticket) == (current.attempt, current.ticket):
            # Two machines follow one run, and the slower may not have its URL yet.
            current = replace(found, url=found.url or current.url, claimed_at=current.claimed_at)
    return current


def narrowed_records(
    statuses: Sequence[CommitStatus], name: str, table: ActionsTable | JenkinsTable
) -> list[Record | None]:
    """A validator's runs on some of its GPUs."""
    start = f"{context(name)}/"
    names = dict.fromkeys(s.context for s in statuses if s.context.startswith(start))
    gpus = {own: own.removeprefix(start).split(",") for own in names}
    return [newest_record(statuses, own, settings(table, gpus[own])) for own in names]


class Ledger:
    """`known` are statuses that were just read, which spare the first request."""

    def __init__(
        self,
        commits: Commits,
        commit: str,
        name: str,
        digested: str,
        known: Sequence[CommitStatus] | None,
    ) -> None:
        self._commits, self._commit, self._known = commits, commit, known
        self._context, self._settings = name, digested
        self._shown: CommitStatus | None = None

    def read(self) -> Record | None:
        statuses = self._commits.statuses(self._commit) if self._known is None else self._known
        own = [status for status in statuses if status.context.lower() == self._context]
        self._known, self._shown = None, replace(own[-1], created=0) if own else None
        return newest_record(own, self._context, self._settings)

    def write(self, record: Record) -> Record:
        """Nothing is sent if GitHub shows this already."""
        mark = f" [{self._settings}.{record.attempt}.{record.ticket}]"
        words = " ".join(record.words.encode("ascii", "replace").decode().split())
        description = words[: DESCRIPTION_LENGTH - len(mark)] + mark
        status = CommitStatus(self._context, record.state, description, record.url)
        if status != self._shown:
            self._commits.post(self._commit, status)
            self._shown = status
        return record
