"""The one store of derived answers: what syncer has worked out from git objects, and could again.

Each answer lies under the whole of its question, in a file that is named for the code that gave it.
So nothing is ever invalidated, and a warm answer equals a cold one. Unused answers are dropped.
Three entries are notes, which get rewritten: a remote's refs as last seen, for `--offline`, and two
that only save work, namely what conflicted in the last bump and the id of `find-fix`'s last draft.
"""

import hashlib
import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

from syncer.files import keep_newest

log = logging.getLogger(__name__)

T = TypeVar("T")

KEPT_DAYS = 30

# Two releases of syncer may take turns with one cache directory.
_KEPT_FILES = 2
# Under SQLite's limit on the parameters of one statement.
_BATCH = 900
_PASSING_FAULTS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL)
# Each row has a checksum, so no write need wait for the disk.
_SCHEMA = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS answers (question PRIMARY KEY, day, crc, answer);
    CREATE INDEX IF NOT EXISTS by_day ON answers (day);
"""


class Cache:
    """Answers by question. New ones are written at `close`, and a damaged file only costs time."""

    def __init__(self, directory: Path | None = None) -> None:
        """Without a directory, answers last only as long as this object."""
        self._path = directory and directory / f"answers-{_code_digest()}.sqlite"
        self._today = int(time.time()) // 86_400
        self._known: dict[str, bytes | None] = {}
        self._unsaved: dict[str, bytes] = {}
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def get(self, question: str) -> bytes | None:
        """The answer to a question, or None if there is none yet."""
        if question not in self._known:
            self.load([question])
        return self._known[question]

    def put(self, question: str, answer: bytes) -> None:
        self._known[question] = self._unsaved[question] = answer

    def recall(self, question: str, work_out: Callable[[], bytes]) -> bytes:
        """The answer to a question, which is worked out and kept if there is none yet."""
        if (answer := self.get(question)) is None:
            self.put(question, answer := work_out())
        return answer

    def recall_all(
        self, questions: Mapping[T, str], work_out: Callable[[Sequence[T]], Iterable[bytes]]
    ) -> dict[T, bytes]:
        """The answer for each item. `work_out` gets all the items that have none, in one call."""
        self.load(questions.values())
        if unknown := [item for item, asked in questions.items() if self._known[asked] is None]:
            for item, answer in zip(unknown, work_out(unknown), strict=True):
                self.put(questions[item], answer)
        return {item: self._known[asked] or b"" for item, asked in questions.items()}

    def load(self, questions: Iterable[str]) -> None:
        """Read many answers at once, for `get` to find."""
        unread = sorted({question for question in questions if question not in self._known})
        self._known |= dict.fromkeys(unread)
        if not (unread and self._path and (self._connection or self._path.exists())):
            return
        with self._database(self._path) as database:
            for start in range(0, len(unread), _BATCH):
                batch = unread[start : start + _BATCH]
                query = f"SELECT * FROM answers WHERE question IN ({','.join('?' * len(batch))})"
                for question, day, crc, answer in database.execute(query, batch):
                    # SQLite notices damage to its own structure, but not to what a row holds.
                    types = type(question), type(day), type(answer)
                    if types != (str, int, bytes) or crc != _checksum(question, answer):
                        raise sqlite3.DatabaseError("a row is damaged")
                    self._known[question] = answer
                    if self._today - day > KEPT_DAYS // 2:
                        self._unsaved[question] = answer  # it is still in use

    def close(self) -> None:
        """Write the new answers to the file that is there by now, and drop the old ones."""
        self._disconnect()
        if self._unsaved and self._path and self._path.parent.exists():
            rows = [(q, self._today, _checksum(q, a), a) for q, a in self._unsaved.copy().items()]
            with self._database(self._path) as database, database:
                database.executescript(_SCHEMA)
                database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", rows)
                database.execute("DELETE FROM answers WHERE day < ?", [self._today - KEPT_DAYS])
            self._disconnect()
            keep_newest(self._path.parent.glob("answers-*.sqlite"), _KEPT_FILES)

    @contextmanager
    def _database(self, path: Path) -> Iterator[sqlite3.Connection]:
        """Open the file or keep it open, and delete it if it turns out to be damaged."""
        try:
            with self._lock:
                if not self._connection:
                    self._connection = sqlite3.connect(path, check_same_thread=False)
                yield self._connection
        # SQLite's message may quote the damaged bytes.
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            log.debug("%s: %s", path, error)
            self._disconnect()
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _PASSING_FAULTS:
                path.unlink(missing_ok=True)

    def _disconnect(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None


@cache
def _code_digest() -> str:
    """A name for the code of the packages that keep answers here."""
    packages = (".", "git", "patches", "upstream", "fork", "fork/layout", "bump")
    files = sorted(f for name in packages for f in (Path(__file__).parent / name).glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _checksum(question: str, answer: bytes) -> int:
    return zlib.crc32(answer, zlib.crc32(question.encode()))
