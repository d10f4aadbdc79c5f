"""A cache on disk of answers that can never change, each under the whole of its question."""

import hashlib
import logging
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

log = logging.getLogger(__name__)

# Under SQLite's limit on the parameters of one statement.
_BATCH = 900
_PASSING_FAULTS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL)


class Memo:
    """New answers are written at `close`. A file that cannot be used only costs time."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._known: dict[str, bytes | None] = {}
        self._new: dict[str, bytes] = {}
        self._connection: sqlite3.Connection | None = None

    def get(self, question: str) -> bytes | None:
        if question not in self._known:
            self.load([question])
        return self._known[question]

    def is_loaded(self, question: str) -> bool:
        """Whether an answer is in memory."""
        return self._known.get(question) is not None

    def put(self, question: str, answer: bytes) -> None:
        self._known[question] = self._new[question] = answer

    def load(self, questions: Iterable[str]) -> None:
        """Read many answers at once, for `get` to find."""
        unread = [question for question in set(questions) if question not in self._known]
        self._known |= dict.fromkeys(unread)
        if not (unread and self._path and self._path.exists()):
            return
        with self._database(self._path) as database:
            for start in range(0, len(unread), _BATCH):
                batch = unread[start : start + _BATCH]
                marks = ",".join("?" * len(batch))
                query = f"SELECT question, answer, crc FROM answers WHERE question IN ({marks})"
                for question, answer, crc in database.execute(query, batch):
                    # SQLite notices damage to its own structure, but not to what a row holds.
                    is_whole = isinstance(question, str) and isinstance(answer, bytes)
                    if not (is_whole and crc == _checksum(question, answer)):
                        raise sqlite3.DatabaseError("a row is damaged")
                    self._known[question] = answer

    def close(self) -> None:
        """Write the new answers, to the file that is there by now."""
        self._disconnect()
        if self._new and self._path and self._path.parent.exists():
            with self._database(self._path) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS answers (question PRIMARY KEY, answer, crc)"
                )
                rows = ((q, answer, _checksum(q, answer)) for q, answer in self._new.items())
                database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", rows)
            self._disconnect()

    @contextmanager
    def _database(self, path: Path) -> Iterator[sqlite3.Connection]:
        """Open the file or keep it open, and delete it if it turns out to be damaged."""
        self._connection = self._connection or sqlite3.connect(path, check_same_thread=False)
        try:
            yield self._connection
        # SQLite's message may quote the damaged bytes.
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            log.debug("%s: %s", path, error)
            self._disconnect()
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _PASSING_FAULTS:
                path.unlink(missing_ok=True)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


@cache
def source_digest() -> str:
    """Names this release's rules, for a question whose answer rests on many of them."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _checksum(question: str, answer: bytes) -> int:
    return zlib.crc32(answer, zlib.crc32(question.encode()))
