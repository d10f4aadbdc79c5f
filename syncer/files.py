"""File operations. Those that write stay safe when the process is killed."""

import fcntl
import hashlib
import json
import logging
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from syncer.errors import UsageError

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
    unfinished = path.with_name(f"{path.name}.{threading.get_native_id()}.new")
    unfinished.write_bytes(data)
    unfinished.replace(path)


def digest(facts: object) -> str:
    """A name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def stat_key(path: Path) -> tuple[object, ...]:
    """What changes when a file is written or replaced."""
    with suppress(OSError):
        found = path.stat()
        return str(path), found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return (str(path),)


def read_text(path: Path, mebibytes: int, if_missing: str) -> str:
    """A file that a person wrote."""
    try:
        with path.open("rb") as file:
            data = file.read((mebibytes << 20) + 1)
        if len(data) > mebibytes << 20:
            raise UsageError(
                f"{path} is larger than the limit of {mebibytes} MiB. Is it the right file?"
            )
        return data.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {if_missing}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def keep_newest(paths: Iterable[Path], most: int) -> None:
    for path in sorted(paths, key=lambda path: stat_key(path)[2:], reverse=True)[most:]:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def expand_home(path: str) -> str:
    """Expand a leading `~`. Unlike pathlib, this leaves an unknown user's as it is."""
    return os.path.expanduser(path)  # noqa: PTH111


def check_writable(places: Iterable[Path | None]) -> None:
    """Find a wrong path now, and not after hours of testing."""
    paths = [path for path in places if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("Each form of the report needs a file of its own.")
    for path in paths:
        is_new = not path.exists()
        with opened(path, "a"):
            pass
        if is_new:
            path.resolve().unlink()


@contextmanager
def opened(path: Path, mode: str) -> Iterator[IO[str]]:
    """Open a file that the user named for output, and say what is wrong if that fails."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8") as file:
            yield file
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
