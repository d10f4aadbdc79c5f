"""Running a program other than git, and reading output of any length in bounded memory."""

import logging
import math
import os
import re
import selectors
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from syncer.credentials import CredentialFilter, without_secrets

log = logging.getLogger(__name__)

# Set by the Action, whose Python starts only with this directory first in LD_LIBRARY_PATH.
_PYTHON_LIBRARIES = "SYNCER_PYTHON_LIB"

_HEAD_BYTES, _TAIL_BYTES = 1000, 3000
_LONGEST_LINE, _OVERLAP, _MOST_MATCHES = 1 << 16, 4000, 1000
# Time for ninja, srun or docker to end what they started, before they are killed.
_GRACE_SECONDS = 2.0
_TICK_SECONDS = 0.05

Reader = Callable[[bytes], object]
Environment = Mapping[str, str | None]
"""Changes to a program's environment. None removes a variable."""


class StoppedError(Exception):
    """The whole run is being ended, so this program's fate says nothing about it."""


@dataclass(frozen=True)
class Exit:
    """How a program ended."""

    status: int | None
    """None when the time limit ended it, and negative for a signal."""
    log: str

    def __str__(self) -> str:
        if self.status is None:
            return "ran past its time limit"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"


class Excerpt:
    """The end of a stream, and its start: LLVM's message comes before a long stack trace."""

    def __init__(self, start: bytes = b"") -> None:
        self._head = self._tail = b""
        self._size = 0
        self.feed(start)

    def feed(self, chunk: bytes) -> None:
        room = _HEAD_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-_TAIL_BYTES:]
        self._size += len(chunk)

    def __str__(self) -> str:
        dropped = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{dropped} bytes left out]\n".encode() if dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace").strip()


class LineSplitter:
    """Passes a stream to `take` as whole lines, several at a time. An overlong line is cut."""

    def __init__(self, take: Callable[[str], object]) -> None:
        self._take = take
        self._rest = b""

    def feed(self, chunk: bytes) -> None:
        whole, newline, self._rest = (self._rest + chunk).rpartition(b"\n")
        if newline:
            self._take((whole + newline).decode(errors="replace").replace("\r\n", "\n"))
        if len(self._rest) > _LONGEST_LINE:
            self.close()

    def close(self) -> None:
        rest, self._rest = self._rest, b""
        if rest:
            self.feed(rest + b"\n")


class Finder(LineSplitter):
    """Collects a pattern's matches, or its first group's. A match may span a few lines."""

    def __init__(self, pattern: str) -> None:
        super().__init__(self._search)
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._before = ""
        self._found: set[str] = set()

    def matches(self) -> set[str]:
        self.close()
        return self._found

    def _search(self, lines: str) -> None:
        text = self._before + lines
        for match in self._pattern.finditer(text):
            if len(self._found) < _MOST_MATCHES:
                self._found.add((match[1] if self._pattern.groups else match[0]) or "")
        self._before = text if len(text) <= _OVERLAP else text[-_OVERLAP:].partition("\n")[2]


@dataclass
class _Group:
    """When a running program and its children are asked to end, and when they are killed."""

    deadline: float
    kill_at: float = math.inf

    @property
    def was_ended(self) -> bool:
        return self.kill_at != math.inf


class Processes:
    """Runs programs, from any thread. Leaving the `with` block ends those that still run."""

    def __init__(self) -> None:
        self._env = without_secrets(os.environ)
        self._running: dict[int, _Group] = {}
        self._session_log: IO[bytes] | None = None
        self._closed = threading.Event()
        self._lock = threading.Lock()
        # With one thread for all time limits, the others can block instead of polling.
        self._watchdog = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "Processes":
        self._watchdog.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        try:
            self._watchdog.join()
        finally:  # a second Ctrl-C does not wait
            with self._lock:
                for leader in self._running:
                    _signal_session(leader, signal.SIGKILL)

    @contextmanager
    def logging_sessions(self, path: Path) -> Iterator[None]:
        """List in a file the session of each program that starts. A normal end removes it."""
        with path.open("wb", buffering=0) as self._session_log:
            try:
                yield
            finally:
                with self._lock:
                    self._session_log = None
        path.unlink()

    def _log_own_session(self) -> None:
        """Runs in the child, so that no program starts unlisted, whenever we are killed."""
        if self._session_log:
            os.write(self._session_log.fileno(), b"%d\n" % os.getpid())

    def sleep(self, seconds: float) -> None:
        """Wait, and raise StoppedError as soon as the run is being ended."""
        if self._closed.wait(seconds):
            raise StoppedError

    def run(
        self,
        argv: Sequence[str],
        cwd: Path | None = None,
        limit: float | None = None,
        *,
        env: Environment | None = None,
        stdin: IO[bytes] | None = None,
        stdout: Reader | None = None,
        watch: Reader | None = None,
    ) -> Exit:
        """Run `argv` without our tokens. Raises OSError if it cannot be started.

        The log is both streams, or with `stdout` the error stream alone. `watch` sees all of it.
        Neither holds a credential.
        """
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s", shlex.join(argv))
        excerpt, group = Excerpt(), _Group(time.monotonic() + (limit or math.inf))

        def take_log(chunk: bytes) -> None:
            excerpt.feed(chunk)
            if watch:
                watch(chunk)

        logged = CredentialFilter(take_log)
        with self._lock:
            if self._closed.is_set():
                raise StoppedError
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=self._environment(argv[0], env or {}),
                stdin=stdin or subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
                start_new_session=True,
                # It takes no lock, so it is safe beside threads.
                preexec_fn=self._log_own_session if self._session_log else None,
            )
            self._running[child.pid] = group
        try:
            with child:
                readers = {child.stdout: stdout or logged.feed, child.stderr: logged.feed}
                _follow(child, group, readers)
            logged.flush()
        finally:
            with self._lock:
                (_signal_session if group.was_ended else _signal)(child.pid, signal.SIGKILL)
                del self._running[child.pid]
        if self._closed.is_set():
            raise StoppedError
        return Exit(None if group.was_ended else child.returncode, str(excerpt))

    def _environment(self, program: str, changes: Environment) -> dict[str, str]:
        env: dict[str, str | None] = {**self._env}
        if (ours := env.pop(_PYTHON_LIBRARIES, None)) and program != sys.executable:
            libraries = self._env.get("LD_LIBRARY_PATH", "")
            env["LD_LIBRARY_PATH"] = libraries.removeprefix(ours).removeprefix(":") or None
        return {name: value for name, value in {**env, **changes}.items() if value is not None}

    def _watch(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            self._end_groups(due=time.monotonic())
        while self._end_groups(due=math.inf):
            time.sleep(_TICK_SECONDS / 10)

    def _end_groups(self, due: float) -> bool:
        """End the groups whose deadline is `due`. True while some group has still to be killed."""
        now = time.monotonic()
        with self._lock:
            for leader, group in self._running.items():
                if now > group.kill_at:
                    _signal_session(leader, signal.SIGKILL)
                elif group.deadline <= due and not group.was_ended:
                    group.kill_at = now + _GRACE_SECONDS
                    _signal_session(leader, signal.SIGTERM)
            return any(now <= group.kill_at for group in self._running.values())


def end_leftovers(session_log: Path, directory: Path) -> None:
    """Kill the logged sessions that still work in `directory`, and wait until they are gone.

    A session's number may have been reused since, which is why its directory must fit too.
    """
    import psutil

    sessions = {int(word) for word in session_log.read_bytes().split() if word.isdigit()}
    working: set[int] = set()
    while True:
        alive = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                session = os.getsid(process.pid)
                if session in sessions and process.status() != psutil.STATUS_ZOMBIE:
                    if Path(process.cwd()).is_relative_to(directory):
                        working.add(session)
                    alive.append((session, process))
        leftovers = [process for session, process in alive if session in working]
        if not leftovers:
            return
        for process in leftovers:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(_TICK_SECONDS)


def _follow(
    child: "subprocess.Popen[bytes]", group: _Group, readers: Mapping[IO[bytes] | None, Reader]
) -> None:
    try:
        _drain(child, group, readers)
        child.wait()
    except BaseException:
        group.deadline = 0
        child.wait()
        raise


def _drain(
    child: "subprocess.Popen[bytes]", group: _Group, readers: Mapping[IO[bytes] | None, Reader]
) -> None:
    """Read to the end, but do not wait for a daemon that the program left holding its pipes."""
    give_up = math.inf
    with selectors.PollSelector() as selector:
        for pipe, reader in readers.items():
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, reader)
        while selector.get_map():
            ready = selector.select(_TICK_SECONDS)
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    key.data(chunk)
                else:
                    selector.unregister(key.fileobj)
            now = time.monotonic()
            if give_up == math.inf:
                if child.poll() is not None:
                    give_up = now + _GRACE_SECONDS
            elif now > give_up or not (ready or group.was_ended):
                return


def _signal_session(leader: int, number: int) -> None:
    """Signal a whole session: ninja and `timeout` put their children in groups of their own."""
    _signal(leader, number)
    # Only Linux lists those groups.
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            pid = int(process.name)
            if os.getsid(pid) == leader and os.getpgid(pid) != leader:
                os.kill(pid, number)


def _signal(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)
