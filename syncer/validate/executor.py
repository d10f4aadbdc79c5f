"""Running a program where a GPU is: here, or through a launcher on another machine."""

import os
import re
import shlex
import signal
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from syncer.phrases import listing
from syncer.process import Environment, Exit, Processes, Reader

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
"""Where the kernel's driver describes the machine's AMD GPUs."""
BROKEN_MACHINE = (
    r"hipError(?:NoDevice|InvalidDevice|InsufficientDriver|NotInitialized|NoBinaryForGpu)\b"
    r"|no ROCm-capable device|error while loading shared libraries|No space left on device"
)

# Run on the far machine. Values arrive as arguments, so the shell never reads them as code. It
# keeps the time limit there, ends the program when the connection goes, and tells its status
# apart from the launcher's own. The pulse gets KILL: a shell that has only just forked loses a
# signal that its parent traps, and the pulse would then hold the connection open.
_SUPERVISOR = """cd "$1" || exit; limit=$2; shift 2; exec 3<&0
timeout -k 5 "$limit" "$@" <&3 & job=$!
trap 'kill $job' TERM HUP INT
(trap '' PIPE; while sleep 1 2>&-; do printf '\\0' >&2 || { kill $job; exit; }; done) >&- &
pulse=$!; wait $job; status=$?; kill -9 $pulse; echo "syncer-status $status" >&2"""
_STATUS = re.compile(r"syncer-status (\d{1,3})\s*")
_PROBE = 'cat; cat "$1"/*/properties 2>/dev/null; true'
_GREETING = b"syncer-probe\n"
_SELECTORS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_TIMED_OUT, _CANNOT_START, _SIGNALLED = 124, (126, 127), 128


class BrokenError(Exception):
    """The machine or its set-up is at fault, and not the code under test."""

    def __init__(self, detail: str, log: str = "") -> None:
        super().__init__(detail)
        self.log = log


@dataclass(frozen=True)
class Call:
    """A program to run, with its limits and its streams."""

    argv: Sequence[str]
    cwd: Path
    limit: float
    gpu: str | None = None
    """Run it where this GPU is."""
    stdin: bytes = b""
    stdout: Reader | None = None
    watch: Reader | None = None
    env: Environment | None = None
    """Changes to the environment. They do not reach a program behind a launcher."""


class Executor:
    """Runs programs here, or through the launcher of their GPU."""

    def __init__(
        self, processes: Processes, launchers: Mapping[str, Sequence[str]], queue_limit: float
    ) -> None:
        self.processes = processes
        self._launchers, self._queue_limit = launchers, queue_limit
        self._here = local_gpus()
        self._probed: dict[str, BrokenError | None] = {}
        self._probing = {gpu: threading.Lock() for gpu in launchers}

    def has(self, gpu: str | None) -> bool:
        """Whether a GPU is on this machine, or has a launcher."""
        return gpu in self._launchers or gpu in self._here

    def place(self, gpu: str | None) -> str:
        """Where a GPU's cases run: `here`, its launcher's command, or empty for nowhere."""
        return shlex.join(self._launchers.get(gpu or "", ["here"])) if self.has(gpu) else ""

    def show(self, argv: Sequence[str], gpu: str | None) -> str:
        """The command as a person would type it."""
        if gpu and gpu in self._launchers:
            return shlex.join(self._launched(gpu, argv))
        settings = [f"{name}={value}" for name, value in self._here.get(gpu or "", {}).items()]
        return shlex.join([*settings, *argv])

    def run(self, call: Call) -> Exit:
        """Run a program to its end. Raises BrokenError unless the outcome is its own doing."""
        program = Path(call.argv[0]).name
        if call.gpu in self._launchers:
            ended = self._launch(call, str(call.gpu))
        else:
            env = {**(call.env or {}), **self._here.get(call.gpu or "", {})}
            ended = self._start(replace(call, env=env))
        if ended.status in _CANNOT_START:
            raise BrokenError(f"{program} cannot be started", ended.log)
        if ended.status == -signal.SIGKILL:
            raise BrokenError(f"{program} was killed, perhaps for lack of memory", ended.log)
        return ended

    def _launch(self, call: Call, gpu: str) -> Exit:
        with self._probing[gpu]:
            if gpu not in self._probed:
                self._probed[gpu] = self._probe(gpu, call.cwd)
        if broken := self._probed[gpu]:
            raise BrokenError(str(broken), broken.log)
        argv = ["sh", "-c", _SUPERVISOR, "syncer", str(call.cwd), str(call.limit), *call.argv]
        limit = call.limit + self._queue_limit
        ended = self._start(replace(call, argv=self._launched(gpu, argv), limit=limit))
        log, statuses = _STATUS.sub("", ended.log.replace("\0", "")), _STATUS.findall(ended.log)
        if not statuses or ended.status != 0:
            raise BrokenError(f"the launcher for {gpu} {ended} before the case ended", log)
        status = int(statuses[-1])
        if status in (_SIGNALLED + signal.SIGTERM, _SIGNALLED + signal.SIGHUP):
            raise BrokenError(f"the launcher's job for {gpu} was cancelled", log)
        if _SIGNALLED < status < _SIGNALLED + signal.NSIG:
            return Exit(_SIGNALLED - status, log)
        return Exit(None if status == _TIMED_OUT else status, log.strip())

    def _probe(self, gpu: str, cwd: Path) -> BrokenError | None:
        """Try a launcher, once, so that a dead one does not cost a time limit for each case."""
        answer = bytearray()

        def take(chunk: bytes) -> None:
            answer.extend(chunk[: (1 << 20) - len(answer)])

        argv = self._launched(gpu, ["sh", "-c", _PROBE, "syncer", str(TOPOLOGY)])
        try:
            ended = self._start(Call(argv, cwd, self._queue_limit, stdin=_GREETING, stdout=take))
        except BrokenError as error:
            return error
        found = _gpus_in(answer.decode(errors="replace"))
        if ended.status != 0:
            return BrokenError(f"the launcher for {gpu} {ended}", ended.log)
        if _GREETING not in answer:
            return BrokenError(f"the launcher for {gpu} drops standard input. docker needs -i")
        if found and gpu not in found:
            return BrokenError(f"the launcher for {gpu} leads to {listing(dict.fromkeys(found))}")
        return None

    def _launched(self, gpu: str, argv: Sequence[str]) -> list[str]:
        launcher = self._launchers[gpu]
        # ssh joins its arguments, and hands them to a shell.
        is_ssh = any(Path(word).name == "ssh" for word in launcher)
        return [*launcher, *([shlex.join(argv)] if is_ssh else argv)]

    def _start(self, call: Call) -> Exit:
        try:
            with tempfile.TemporaryFile() if call.stdin else nullcontext() as stdin:
                if stdin:
                    stdin.write(call.stdin)
                    stdin.seek(0)
                return self.processes.run(
                    call.argv,
                    call.cwd,
                    call.limit,
                    env=call.env,
                    stdin=stdin,
                    stdout=call.stdout,
                    watch=call.watch,
                )
        except OSError as error:
            name = Path(call.argv[0]).name
            raise BrokenError(f"{name} cannot be started: {error.strerror}") from None


def machine_fault(log: str) -> str | None:
    """What a log shows to be wrong with the machine, if anything."""
    sign = re.search(BROKEN_MACHINE, log)
    return f"the machine is broken: {sign[0]}" if sign else None


def check_machine(log: str) -> None:
    """Raise BrokenError if a log shows that the machine is at fault."""
    if fault := machine_fault(log):
        raise BrokenError(fault, log)


def headline(program: str, ended: Exit) -> str:
    """How a program failed, with the line of its log that most likely says why."""
    cause = re.search(
        r"^(?:LLVM ERROR|\w+Error: |.{0,200}?(?:Assertion|error:|FAILED:)).*", ended.log, re.M
    )
    return f"{program} {ended}: {cause[0].strip()[:200]}" if cause else f"{program} {ended}"


def _gpus_in(properties: str) -> list[str]:
    """The GPUs in the nodes' `properties` files. A CPU's version is 0."""
    versions = map(int, re.findall(r"^gfx_target_version (\d{1,9})$", properties, re.MULTILINE))
    return [f"gfx{v // 10000}{v // 100 % 100:x}{v % 100:x}" for v in versions if v]


def local_gpus() -> dict[str, dict[str, str]]:
    """Each kind of GPU here, with the variables that make it the runtime's first device."""
    found: list[str] = []
    for file in sorted(TOPOLOGY.glob("[0-9]*/properties"), key=lambda f: int(f.parent.name)):
        # A container lists the host's GPUs, and may read only those that it was given.
        with suppress(OSError):
            found += _gpus_in(file.read_text())
    if chosen := next((name for name in _SELECTORS if name in os.environ), None):
        first = os.environ[chosen].split(",")[0].strip()
        if len(set(found)) == 1:
            return {found[0]: {}} if first not in ("", "-1") else {}
        return {found[int(first)]: {}} if first.isdigit() and int(first) < len(found) else {}
    if len(set(found)) == 1:
        return {found[0]: {}}
    return {gpu: {_SELECTORS[0]: str(found.index(gpu))} for gpu in found}
