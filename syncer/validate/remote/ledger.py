"""The record of a remote run: the statuses of one context on the commit.

Each description ends in `[settings.attempt.ticket]`. GitHub keeps every status in order, so when
two machines claim the same attempt, both can see which came first.
"""

import re
from dataclasses import dataclass, replace

from syncer.github.commits import DESCRIPTION_LENGTH, Commits, CommitStatus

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


class Ledger:
    def __init__(self, commits: Commits, commit: str, context: str, settings: str) -> None:
        self._commits, self._commit = commits, commit
        self._context, self._settings = context, settings[:8]
        self._shown: CommitStatus | None = None

    def read(self) -> Record | None:
        """The newest word on the newest attempt, from whoever claimed that first."""
        current: Record | None = None
        for status in self._commits.statuses(self._commit):
            if status.context.lower() != self._context:
                continue
            self._shown = replace(status, created=0)
            mark = _MARK.fullmatch(status.description)
            if not mark or mark[2] != self._settings:
                continue
            found = Record(int(mark[3]), mark[4], status.state, mark[1], status.url, status.created)
            if current is None or found.attempt > current.attempt:
                current = found
            elif (found.attempt, found.ticket) == (current.attempt, current.ticket):
                # Two machines follow one run, and the slower may not have its URL yet.
                url = found.url or current.url
                current = replace(found, url=url, claimed_at=current.claimed_at)
        return current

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
