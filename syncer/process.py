"""Running a program other than git: a compiler, or a script from the config."""

import logging
import os
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger(__name__)

TOKEN_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
LOG_BYTES = 8000


@dataclass(frozen=True)
class Exit:
    status: int | None
    """None when the time limit ended it, and negative for a signal."""
    log: str
    """The end of its output."""

    def __str__(self) -> str:
        if self.status is None:
            return "ran past its time limit"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"


class Processes:
    """Runs programs, from any thread. Leaving the `with` block ends those that still run."""

    def __init__(self) -> None:
        self._running: set[int] = set()
        self._closed = False
        self._lock = threading.Lock()

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
            for group in self._running:
                _kill(group)

    def run(self, argv: Sequence[str], cwd: Path | None = None, limit: float | None = None) -> Exit:
        """Run `argv` without our tokens. Raises OSError if it cannot be started."""
        log.debug("%s", shlex.join(argv))
        with tempfile.TemporaryFile() as output:
            with self._lock:
                if self._closed:
                    raise InterruptedError("the run was stopped")
                child = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env={k: v for k, v in os.environ.items() if k not in TOKEN_VARIABLES},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
                self._running.add(child.pid)
            try:
                status = child.wait(limit)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                with self._lock:
                    self._running.discard(child.pid)
                    _kill(child.pid)
                child.wait()
            output.seek(max(0, output.seek(0, os.SEEK_END) - LOG_BYTES))
            return Exit(status, output.read().decode(errors="replace").strip())


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
