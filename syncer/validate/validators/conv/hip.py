"""Level `gpu`: a kernel's object, run through HIP in a child process."""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from syncer.conv.kernel import Kernel
from syncer.conv.sample import UNWRITTEN, Sample
from syncer.process import Exit
from syncer.validate.executor import BrokenError, Call, check_machine
from syncer.validate.results import Level
from syncer.validate.validators.conv import hip_launch
from syncer.validate.validators.conv.compiler import Compiler, KernelError

# Around each buffer. A stray write shows in it, and a stray read gets a number that spoils a sum.
_MARGIN = bytes([UNWRITTEN]) * 4096
_MOST_CHATTER = 1 << 20


class NoRuntimeError(Exception):
    """This machine has the GPU, but nothing to run a kernel with."""


def run_on_gpu(
    kernel: Kernel, symbol: str, code: bytes, sample: Sample, compiler: Compiler
) -> None:
    """Launch a kernel, and check its output. Raises KernelError if that is wrong."""
    executor, printed = compiler.executor, bytearray()
    buffers = [_MARGIN + b.tobytes() + _MARGIN for b in (*sample.inputs, sample.blank_output())]
    job = {
        "kernel": symbol,
        "tools": str(compiler.toolchain.path.parent),
        "workgroups": kernel.workgroups,
        "workgroup_size": kernel.workgroup_size,
        "margin": len(_MARGIN),
        "sizes": [len(data) for data in (code, *buffers)],
    }
    size, is_here = len(buffers[-1]), executor.place(kernel.gpu) == "here"

    def take(chunk: bytes) -> None:
        printed.extend(chunk[: size + _MOST_CHATTER - len(printed)])

    script = Path(hip_launch.__file__).read_text("utf-8")
    argv = [sys.executable if is_here else "python3", "-I", "-S", "-c", script]
    with tempfile.TemporaryFile() as stdin:
        stdin.writelines([json.dumps(job).encode(), b"\n", code, *buffers])
        stdin.seek(0)
        ended = executor.run(Call(argv, Path("/"), compiler.limit, kernel.gpu, stdin, take))
    if ended.status == hip_launch.NO_RUNTIME and is_here:
        raise NoRuntimeError(_reason(ended))
    if hip_launch.LAUNCHING not in printed or ended.status == hip_launch.BROKEN:
        advice = ". Fix that, or set HIP_VISIBLE_DEVICES=-1 to do without the GPU"
        problem = f"the kernel could not be launched: {_reason(ended)}"
        raise BrokenError(problem + advice if is_here else problem, ended.log)
    if ended.status != 0:
        check_machine(ended.log)
        raise KernelError(_reason(ended), ended.log, Level.GPU)
    output = bytes(printed.partition(hip_launch.OUTPUT)[2][:size])
    if len(output) < size:
        raise BrokenError("the kernel's output did not come back whole", ended.log)
    if not output.startswith(_MARGIN) or not output.endswith(_MARGIN):
        raise KernelError(f"it writes outside the {kernel.gemm.result.name}", level=Level.GPU)
    if wrong := sample.mismatch(np.frombuffer(output[len(_MARGIN) : -len(_MARGIN)], np.uint8)):
        raise KernelError(wrong, level=Level.GPU)


def _reason(ended: Exit) -> str:
    said = re.search(r"^syncer: (.*)", ended.log, re.MULTILINE)
    return said[1] if said else f"the run {ended}"
