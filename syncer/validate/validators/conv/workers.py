"""Where an inspection runs: in this process if that is free, or else in one of its own."""

import sys
import tempfile
import threading
from pathlib import Path

from syncer.validate.executor import BrokenError, Call, Executor, headline
from syncer.validate.results import Level
from syncer.validate.validators.conv import inspection
from syncer.validate.validators.conv.compiler import KernelError
from syncer.validate.validators.conv.inspection import INSPECTIONS, TASK, Inspection, Task, inspect

NUMPY = threading.Lock()
"""Held for long work in this process, where two threads would fight over the GIL and both crawl."""

# About what a worker takes to start, so waiting this long for the lock loses nothing.
_START_SECONDS = 0.3
# Each worker has one core's share of the machine.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


def run_inspection(task: Task, executor: Executor) -> dict[str, Inspection]:
    if not NUMPY.acquire(timeout=_START_SECONDS):
        return _in_a_worker(task, executor)
    try:
        return inspect(task, lambda: executor.processes.sleep(0))  # raises once the run is stopped
    finally:
        NUMPY.release()


def _in_a_worker(task: Task, executor: Executor) -> dict[str, Inspection]:
    argv, printed = [sys.executable, "-P", "-m", inspection.__name__], bytearray()
    limit = task.limit * (len(task.cases or ()) + 1) + 60
    with tempfile.TemporaryFile() as stdin:
        stdin.write(TASK.dump_json(task))
        stdin.seek(0)
        call = Call(argv, Path.cwd(), limit, stdin=stdin, stdout=printed.extend, env=_ONE_THREAD)
        ended = executor.run(call)
    if ended.status != 0:
        raise BrokenError(headline("the emulator's process", ended), ended.log)
    return INSPECTIONS.validate_json(printed)


def failure_in(found: Inspection) -> KernelError | None:
    if found.findings:
        log = "\n".join(filter(None, (*found.findings, found.fault)))
        others = f", and it also breaks {', '.join(found.rules[1:])}" if found.rules[1:] else ""
        return KernelError(found.findings[0] + others, log, Level.COMPILED, found.rules)
    return KernelError(found.fault, "", Level.EMULATED, found.rules) if found.fault else None


def unchecked_in(found: Inspection) -> str | None:
    if not found.unknown:
        return None
    return f"the checks of waits and hazards do not know {found.unknown[0]}"
