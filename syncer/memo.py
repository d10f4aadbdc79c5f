"""A cache on disk of answers that can never change, each under the whole of its question."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

log = logging.getLogger(__name__)

# Under SQLite's limit on the parameters of one statement.
_BATCH = 900


class Memo:
    """New answers are written at `close`. A file that cannot be used only costs time."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._known: dict[str, bytes | None] = {}
        self._new: dict[str, bytes] = {}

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
                query = f"SELECT * FROM memo WHERE question IN ({','.join('?' * len(batch))})"
                self._known.update(database.execute(query, batch))

    def close(self) -> None:
        if self._new and self._path and self._path.parent.exists():
            with self._database(self._path) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS memo (question PRIMARY KEY, answer)")
                database.executemany("INSERT OR REPLACE INTO memo VALUES (?, ?)", self._new.items())

    @contextmanager
    def _database(self, path: Path) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(path)) as database:
            try:
                yield database
            except sqlite3.DatabaseError as error:
                log.debug("%s: %s", path, error)
                # Its subclasses mean a busy or a full file, and the class itself a damaged one.
                if type(error) is sqlite3.DatabaseError:
                    path.unlink(missing_ok=True)
