"""File operations that stay safe when the process is killed."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)


@contextmanager
def exclusive(path: Path, subject: str) -> Iterator[None]:
    """Wait for other runs. The kernel frees the lock at exit, so it is never stale."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as mutex:
        try:
            fcntl.flock(mutex, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("Waiting for another syncer that is using %s", subject)
            fcntl.flock(mutex, fcntl.LOCK_EX)
        yield


def write_atomically(path: Path, text: str) -> None:
    unfinished = path.with_name(path.name + ".new")
    unfinished.write_text(text, encoding="utf-8")
    unfinished.replace(path)
