"""Checking compiled kernels' assembly, and emulating it against the reference.

This is the part that Python's lock holds to one core, so it also runs as a program: `workers.py`
starts it with a `Task` as JSON on standard input, and reads the `Inspection`s back.
"""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from syncer.amdgpu.assembly import Function, read_functions
from syncer.amdgpu.checks.run import check
from syncer.amdgpu.emulator.launch import Launch
from syncer.amdgpu.emulator.memory import Buffer
from syncer.amdgpu.emulator.program import Program
from syncer.amdgpu.emulator.run import execute
from syncer.amdgpu.errors import FaultError, UnsupportedError
from syncer.conv.cases.line import parse_line
from syncer.conv.forms import kernel_of
from syncer.conv.kernel import Kernel
from syncer.conv.limits import too_large_to_emulate
from syncer.conv.sample import Bytes, Sample

_MOST_FINDINGS = 20


@dataclass(frozen=True)
class Task:
    """A module's assembly to inspect, in a form that can go to a worker process."""

    gpu: str
    assembly: str
    cases: Mapping[str, str] | None
    """Of each built-in kernel, by its symbol. With None, all functions are only checked."""
    limit: float
    """The seconds that one emulation may take."""


@dataclass
class Inspection:
    """What was found in one function."""

    rules: list[str] = field(default_factory=list)
    """Those that it breaks."""
    findings: list[str] = field(default_factory=list)
    """The first few of the static checks."""
    unknown: list[str] = field(default_factory=list)
    """To the static checks."""
    shares_lds: bool = False
    fault: str | None = None
    """What went wrong in the emulator."""
    obstacle: str | None = None
    """Why it was not emulated."""
    is_overdue: bool = False


TASK, INSPECTIONS = TypeAdapter(Task), TypeAdapter(dict[str, Inspection])


class WrongOutputError(FaultError):
    """A kernel ran to its end, and its output differs from the reference."""

    rule = "wrong-output"


class _OverdueError(Exception):
    """An emulation ran past its time limit."""


def inspect(task: Task, watch: Callable[[], object] = lambda: None) -> dict[str, Inspection]:
    """Check and emulate each function, by its symbol. `watch` is called often, and may raise."""
    inspections = {}
    for symbol, function in read_functions(task.assembly).items():
        if task.cases is None:
            inspections[symbol] = _check(function, task.gpu)
        elif symbol in task.cases and function.settings:
            inspections[symbol] = inspection = _check(function, task.gpu)
            kernel = kernel_of(parse_line(task.cases[symbol])[0], task.gpu)
            _add_emulation(inspection, kernel, function, time.monotonic() + task.limit, watch)
        watch()
    return inspections


def emulate(
    kernel: Kernel, function: Function, sample: Sample, watch: Callable[[], object] | None = None
) -> None:
    """Run a kernel on a sample, and check its output.

    Raises FaultError if it goes wrong, and UnsupportedError if that cannot be told.
    """
    output = sample.blank_output()
    execute(Program(function, kernel.gpu), launch_of(kernel, sample.inputs, output), watch)
    if wrong := sample.mismatch(output):
        raise WrongOutputError(wrong)


def launch_of(kernel: Kernel, inputs: Sequence[Bytes], output: Bytes) -> Launch:
    buffers = (
        Buffer(kernel.gemm.left.name, inputs[0]),
        Buffer(kernel.gemm.right.name, inputs[1]),
        Buffer(kernel.gemm.result.name, output, is_writable=True),
    )
    return Launch(buffers, (kernel.workgroups, 1, 1), (kernel.workgroup_size, 1, 1), kernel.trips)


def _check(function: Function, gpu: str) -> Inspection:
    checked = check(function, gpu)
    rules = list(dict.fromkeys(finding.rule for finding in checked.findings))
    findings = list(map(str, checked.findings[:_MOST_FINDINGS]))
    return Inspection(rules, findings, checked.unknown, checked.shares_lds)


def _add_emulation(
    inspection: Inspection,
    kernel: Kernel,
    function: Function,
    deadline: float,
    watch: Callable[[], object],
) -> None:
    """Emulate a kernel, even one with a finding: an inherited one must hide no wrong answer."""

    def watch_the_time() -> None:
        watch()
        if time.monotonic() > deadline:
            raise _OverdueError

    inspection.obstacle = too_large_to_emulate(kernel)
    try:
        if not inspection.obstacle:
            emulate(kernel, function, Sample(kernel.gemm), watch_the_time)
    except UnsupportedError as unknown:
        inspection.obstacle = f"the emulator does not know {str(unknown)[:200]}"
    except FaultError as fault:
        inspection.fault = str(fault)
        inspection.rules.append(fault.rule)
    except _OverdueError:
        inspection.is_overdue = True


if __name__ == "__main__":
    found = inspect(TASK.validate_json(sys.stdin.buffer.read()))
    sys.stdout.buffer.write(INSPECTIONS.dump_json(found))
