"""The static checks and the emulation of a code object's kernels.

Python's lock holds this work to one core. So it is done in this process only while no other thread
is at it, and otherwise in a worker process, which is handed the `Task` and returns its findings.
"""

import pickle
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from syncer.amdgpu.assembly import Function, read_assembly, read_disassembly
from syncer.amdgpu.checks.run import check
from syncer.amdgpu.code_object import CodeObject
from syncer.amdgpu.emulator.launch import Address, Dispatch
from syncer.amdgpu.emulator.memory import Buffer
from syncer.amdgpu.emulator.program import Program, execute
from syncer.amdgpu.errors import FaultError, UnsupportedError
from syncer.conv.launch import Plan, Scalar, too_large_to_emulate
from syncer.conv.reference import Bytes, Sample
from syncer.validate.executor import BrokenError, Call, Executor, headline
from syncer.validate.results import Level
from syncer.validate.validators.conv.decoding import Disassembly
from syncer.validate.validators.conv.outcome import WRONG_OUTPUT, KernelError

NUMPY = threading.Lock()
"""Held for long work in this process, where two threads would fight over the GIL and both crawl."""

_MOST_FINDINGS = 20
# About what a worker takes to start, so waiting this long for the lock loses nothing.
_START_SECONDS = 0.3
# Each worker has one core's share of the machine.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}

Watch = Callable[[], object]


@dataclass(frozen=True)
class Task:
    """Code objects to inspect, in a form that can go to a worker process."""

    gpu: str
    listings: Mapping[bytes, Disassembly | str]
    """For the bytes of each code object, its disassembly or else the compiler's assembly."""
    subjects: Sequence[Plan | str]
    """A plan is checked and emulated. A function that is given by its name is only checked."""
    limit: float
    """The seconds that one emulation may take."""


@dataclass
class Inspection:
    """What was found in one subject of a task."""

    counts: Counter[str] = field(default_factory=Counter)
    """The number of findings or of wrong outputs, for each rule that is broken."""
    findings: list[str] = field(default_factory=list)
    """The first few findings that were made without running the code."""
    unknown: list[str] = field(default_factory=list)
    """What the static checks do not know."""
    shares_lds: bool = False
    fault: str | None = None
    """What went wrong in the emulator."""
    obstacle: str | None = None
    """Why the subject was not emulated."""
    is_overdue: bool = False

    def add(self, rule: str, finding: str) -> None:
        self.counts[rule] += 1
        if len(self.findings) < _MOST_FINDINGS:
            self.findings.append(finding)

    @property
    def failure(self) -> KernelError | None:
        if self.findings:
            log, (_, *rest) = "\n".join(filter(None, (*self.findings, self.fault))), self.counts
            others = f", and it also breaks {', '.join(rest)}" if rest else ""
            return KernelError(self.findings[0] + others, log, Level.COMPILED, self.counts)
        return KernelError(self.fault, "", Level.EMULATED, self.counts) if self.fault else None

    @property
    def unchecked(self) -> str | None:
        if not self.unknown:
            return None
        return f"the checks of waits and hazards do not know {self.unknown[0]}"


class _OverdueError(Exception):
    """An emulation ran past its time limit."""


def run_inspection(task: Task, executor: Executor) -> list[Inspection]:
    """Inspect each subject of a task, in this process or in a worker."""
    if not NUMPY.acquire(timeout=_START_SECONDS):
        return _in_a_worker(task, executor)
    try:
        return inspect(task, lambda: executor.processes.sleep(0))  # raises once the run is stopped
    finally:
        NUMPY.release()


def _in_a_worker(task: Task, executor: Executor) -> list[Inspection]:
    argv = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    limit, printed = task.limit * (len(task.subjects) + 1) + 60, bytearray()
    stdin, stdout = pickle.dumps(task), printed.extend
    ended = executor.run(Call(argv, Path.cwd(), limit, stdin=stdin, stdout=stdout, env=_ONE_THREAD))
    if ended.status != 0:
        raise BrokenError(headline("the emulator's process", ended), ended.log)
    inspections: list[Inspection] = pickle.loads(printed)
    return inspections


def serve() -> None:
    """The worker process, which reads a task from standard input and writes its inspections."""
    pickle.dump(inspect(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


def inspect(task: Task, watch: Watch = lambda: None) -> list[Inspection]:
    """Inspect each subject of a task in this process. `watch` is called often, and may raise."""
    functions: dict[str, Function] = {}
    faults: dict[str, tuple[str, str]] = {}
    for code, listing in task.listings.items():
        if isinstance(listing, Disassembly):
            functions |= read_disassembly(listing.text, CodeObject(code))
            faults |= listing.faults
        else:
            functions |= read_assembly(listing, CodeObject(code))
    inspections = []
    for subject in task.subjects:
        inspections.append(inspection := Inspection())
        names = [subject] if isinstance(subject, str) else subject.symbols
        if any(name not in functions for name in names):
            inspection.add("missing-code", "the compiler's assembly does not hold the kernel")
            continue
        for name in names:
            _check(inspection, functions[name], faults, task.gpu)
        if isinstance(subject, Plan):
            _run(inspection, subject, {name: functions[name] for name in names}, task, watch)
        watch()
    return inspections


def _check(
    inspection: Inspection, function: Function, faults: Mapping[str, tuple[str, str]], gpu: str
) -> None:
    for line in (line for line in function.lines if line.text in faults):
        rule, problem = faults[line.text]
        inspection.add(rule, f"{line} {problem} [{rule}]")
    checked = check(function, gpu)
    for finding in checked.findings:
        inspection.add(finding.rule, str(finding))
    inspection.unknown += checked.unknown
    inspection.shares_lds |= checked.shares_lds


def _run(
    inspection: Inspection, plan: Plan, functions: Mapping[str, Function], task: Task, watch: Watch
) -> None:
    """Emulate a plan, even one with a finding: an inherited one must hide no wrong answer."""
    deadline = time.monotonic() + task.limit

    def watch_the_time() -> None:
        watch()
        if time.monotonic() > deadline:
            raise _OverdueError

    def holds(*starts: str) -> bool:
        return any(line.text.startswith(starts) for f in functions.values() for line in f.lines)

    if plan.must_hold and not holds(plan.must_hold):
        inspection.add("missing-code", f"the code has no instruction {plan.must_hold}")
    inspection.obstacle = too_large_to_emulate(plan, holds("v_mfma", "v_wmma"))
    if inspection.obstacle:
        return
    try:
        programs = {name: Program(function, task.gpu) for name, function in functions.items()}
        sample = Sample(plan)
        if wrong := sample.mismatch(emulate(plan, programs, sample, watch_the_time)):
            inspection.counts[WRONG_OUTPUT], inspection.fault = wrong
    except UnsupportedError as unknown:
        inspection.obstacle = f"the emulator does not know {str(unknown)[:200]}"
    except FaultError as fault:
        inspection.counts[fault.rule], inspection.fault = 1, str(fault)
    except _OverdueError:
        inspection.is_overdue = True


def emulate(
    plan: Plan,
    programs: Mapping[str, Program],
    sample: Sample,
    watch: Watch | None = None,
    seed: int = 0,
) -> Bytes:
    """Run a plan's launches on a sample, and return the bytes of the result.

    Raises FaultError if a kernel goes wrong, and UnsupportedError if that cannot be told.
    """
    buffers = {name: Buffer(name, data) for name, data in sample.inputs.items()}
    for name, data in sample.blank_buffers().items():
        buffers[name] = Buffer(name, data, is_writable=True)
    for launch in plan.launches:
        arguments = [
            bytes(given)
            if isinstance(given, Scalar)
            else Address(buffers[given.buffer], given.offset)
            for given in launch.arguments
        ]
        shape = launch.grid, launch.workgroup, plan.most_trips(launch), launch.dynamic_lds
        execute(programs[launch.symbol], Dispatch(arguments, *shape, seed), watch)
    return buffers[plan.result.name].data
