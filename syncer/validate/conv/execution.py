"""Taking a compiled kernel to the highest level that is within reach."""

import threading
import time

from syncer.validate.conv.compiler import Compiled, Compiler, KernelError
from syncer.validate.conv.emulation import emulate
from syncer.validate.conv.emulator.errors import UnsupportedError
from syncer.validate.conv.hip import NoRuntimeError, run_on_gpu
from syncer.validate.conv.kernel import Kernel
from syncer.validate.conv.limits import too_large_to_check, too_large_to_emulate
from syncer.validate.conv.sample import Sample
from syncer.validate.machines import BrokenError
from syncer.validate.results import Level

# Emulations in two threads fight over the GIL and both crawl, and large references fill the memory.
# One runs at a time, while the other threads wait for their compilers.
_NUMPY = threading.Lock()


def execute(kernel: Kernel, compiled: Compiled, compiler: Compiler) -> tuple[Level, str | None]:
    """The level reached, and what kept it from the next. Raises KernelError for a failure."""
    obstacle = too_large_to_emulate(kernel) or _emulate(kernel, compiled.assembly, compiler)
    obstacle = obstacle or compiler.mismatch(kernel, compiled)
    level = Level.COMPILED if obstacle else Level.EMULATED
    if not compiler.machines.has(kernel.gpu):
        return level, obstacle
    if not (second := too_large_to_check(kernel) or _launch(kernel, compiled.code, compiler)):
        return Level.GPU, None
    return level, "; ".join(filter(None, (obstacle, second)))


def _emulate(kernel: Kernel, assembly: str, compiler: Compiler) -> str | None:
    def watch() -> None:
        compiler.machines.processes.sleep(0)  # raises once the run is stopped
        # An endless loop is told by counting, so this is only a slow machine.
        if time.monotonic() > deadline:
            raise BrokenError("the emulator ran past the time limit. Raise validate.timeout")

    with _NUMPY:
        deadline = time.monotonic() + compiler.limit
        try:
            wrong = emulate(kernel, assembly, Sample(kernel.gemm), watch)
        except UnsupportedError as unknown:
            return f"the emulator does not know {str(unknown)[:200]}"
    if wrong:
        raise KernelError(wrong, level=Level.EMULATED)
    return None


def _launch(kernel: Kernel, code: bytes, compiler: Compiler) -> str | None:
    with _NUMPY:
        compiler.machines.processes.sleep(0)
        sample = Sample(kernel.gemm, is_signed=not kernel.needs_positive_inputs)
    try:
        run_on_gpu(kernel, code, sample, compiler)
    except NoRuntimeError as missing:
        return f"{missing}, and then pass --fresh"
    return None
