"""Level `gpu`: running a code object through HIP, in a child process."""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from syncer.conv.launch import Launch, Plan, Scalar
from syncer.conv.reference import UNWRITTEN, Sample
from syncer.process import Exit
from syncer.validate.executor import BrokenError, Call, check_machine
from syncer.validate.results import Level
from syncer.validate.validator import JobContext
from syncer.validate.validators.conv import hip_launch
from syncer.validate.validators.conv.outcome import WRONG_OUTPUT, KernelError, TooSlowError

# Around each buffer. A stray write shows in it, and a stray read gets a number that spoils a sum.
_MARGIN = bytes([UNWRITTEN]) * 4096
_MOST_CHATTER = 1 << 20


class NoRuntimeError(Exception):
    """This machine has the GPU, but nothing to run a kernel with."""


def run_on_gpu(
    code: bytes, plan: Plan, sample: Sample, gpu: str, context: JobContext, limit: float
) -> None:
    """Launch a plan's kernels, and check their result. Raises KernelError if that is wrong."""
    executor, printed = context.executor, bytearray()
    contents = {**sample.inputs, **sample.blank_buffers()}
    buffers = [_MARGIN + data.tobytes() + _MARGIN for data in contents.values()]
    job = {
        "tools": str(context.toolchain.path.parent) if context.toolchain else "",
        "launches": [_described(launch, list(contents)) for launch in plan.launches],
        "sizes": [len(data) for data in (code, *buffers)],
    }
    size, is_here = len(buffers[-1]), executor.place(gpu) == "here"

    def take(chunk: bytes) -> None:
        printed.extend(chunk[: size + _MOST_CHATTER - len(printed)])

    script = Path(hip_launch.__file__).read_text("utf-8")
    argv = [sys.executable if is_here else "python3", "-I", "-S", "-c", script]
    with tempfile.TemporaryFile() as stdin:
        stdin.writelines([json.dumps(job).encode(), b"\n", code, *buffers])
        stdin.seek(0)
        ended = executor.run(Call(argv, Path("/"), limit, gpu, stdin, take))
    if ended.status == hip_launch.NO_RUNTIME and is_here:
        raise NoRuntimeError(_reason(ended))
    if hip_launch.LAUNCHING not in printed or ended.status == hip_launch.BROKEN:
        advice = ". Fix that, or set HIP_VISIBLE_DEVICES=-1 to do without the GPU"
        problem = f"the kernel could not be launched: {_reason(ended)}"
        raise BrokenError(problem + advice if is_here else problem, ended.log)
    if ended.status != 0:
        check_machine(ended.log)
        error = TooSlowError if ended.status is None else KernelError
        raise error(_reason(ended), ended.log, Level.GPU)
    output = bytes(printed.partition(hip_launch.OUTPUT)[2][:size])
    if len(output) < size:
        raise BrokenError("the kernel's output did not come back whole", ended.log)
    if not output.startswith(_MARGIN) or not output.endswith(_MARGIN):
        raise KernelError(f"it writes outside the {plan.result.name}", level=Level.GPU)
    if wrong := sample.mismatch(np.frombuffer(output[len(_MARGIN) : -len(_MARGIN)], np.uint8)):
        raise KernelError(wrong.description, level=Level.GPU, counts={WRONG_OUTPUT: wrong.wrong})


def _described(launch: Launch, buffers: list[str]) -> dict[str, object]:
    """A launch as `hip_launch` reads it."""
    arguments = [
        bytes(given).hex()
        if isinstance(given, Scalar)
        else [buffers.index(given.buffer), len(_MARGIN) + given.offset]
        for given in launch.arguments
    ]
    shape = [*launch.grid, *launch.workgroup, launch.dynamic_lds]
    return {"symbol": launch.symbol, "shape": shape, "arguments": arguments}


def _reason(ended: Exit) -> str:
    said = re.search(r"^syncer: (.*)", ended.log, re.MULTILINE)
    return said[1] if said else f"the run {ended}"
