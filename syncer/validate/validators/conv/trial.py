"""A quick look at a toolchain, which executes nothing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from syncer.conv.cases.line import parse_line
from syncer.conv.forms import kernel_of
from syncer.conv.ir import Dialect
from syncer.errors import UsageError
from syncer.process import Processes
from syncer.validate.executor import BrokenError, Executor
from syncer.validate.toolchain import LLC, Toolchain
from syncer.validate.validators.conv.code_object import BadObjectError, CodeObject
from syncer.validate.validators.conv.compiler import Compiler, KernelError

_LIMIT = 60
_CASE = "conv -F 1 -n 2 -c 3 -H 4 -W 4 -k 2 -y 1 -x 1 --form direct"


def gpus_not_served(toolchain: Toolchain, gpus: Sequence[str], limit: float) -> list[str]:
    """Those for which it does not compile a small kernel."""
    if LLC not in toolchain.tools:
        return list(gpus)
    with ThreadPoolExecutor() as threads, Processes() as processes:
        executor = Executor(processes, {}, limit)

        def fails(gpu: str) -> bool:
            compiler = Compiler(toolchain, executor, limit, gpu)
            kernel = kernel_of(parse_line(_CASE)[0], gpu)
            try:
                compiled = compiler.compile(kernel.source(compiler.dialect(with_buffers=False)))
                CodeObject(compiled.code).require_gpu(gpu)
            except (BrokenError, KernelError, BadObjectError):
                return True
            return False

        return [gpu for gpu, failed in zip(gpus, threads.map(fails, gpus), strict=True) if failed]


def dialect_of(toolchain: Toolchain, gpu: str) -> Dialect:
    if LLC not in toolchain.tools or not toolchain.version:
        raise UsageError(
            f"There is no working llc in {toolchain.root}. Name a toolchain that has one."
        )
    with Processes() as processes:
        compiler = Compiler(toolchain, Executor(processes, {}, _LIMIT), _LIMIT, gpu)
        try:
            compiler.require_usable()
            return compiler.dialect(with_buffers=True)
        except BrokenError as error:
            raise UsageError(f"--toolchain: {error}. Name another.") from None
