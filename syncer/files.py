"""File operations that stay safe when the process is killed."""

import fcntl
import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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


def write_atomically(path: Path, data: bytes) -> None:
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.new")
    unfinished.write_bytes(data)
    unfinished.replace(path)


def remembered(path: Path, question: bytes, answer: Callable[[], bytes]) -> bytes:
    """Keep the last answer in a file, for a question whose answer can never change."""
    key = hashlib.sha256(question).digest()
    with suppress(FileNotFoundError):
        if (kept := path.read_bytes()).startswith(key):
            return kept.removeprefix(key)
    result = answer()
    write_atomically(path, key + result)
    return result


def expand_home(path: str) -> str:
    """Unlike pathlib's, this leaves the `~` of an unknown user as it is."""
    return os.path.expanduser(path)  # noqa: PTH111
