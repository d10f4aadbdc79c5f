"""A quick look at a toolchain, which executes nothing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from syncer.process import Processes
from syncer.validate.cases.line import parse_line
from syncer.validate.conv.compiler import Compiler, KernelError
from syncer.validate.conv.kernel import Kernel
from syncer.validate.machines import BrokenError, Machines
from syncer.validate.toolchain import LLC, Toolchain

_CASE = "conv -F 1 -n 2 -c 3 -H 4 -W 4 -k 2 -y 1 -x 1 --form direct"


def gpus_not_served(toolchain: Toolchain, gpus: Sequence[str], limit: float) -> list[str]:
    """Those for which it does not compile a small kernel."""
    if LLC not in toolchain.tools:
        return list(gpus)
    with ThreadPoolExecutor() as threads, Processes() as processes:
        compiler = Compiler(toolchain, Machines(processes, {}, limit), limit)

        def fails(gpu: str) -> bool:
            try:
                compiler.compile(Kernel(parse_line(_CASE)[0], gpu))
            except (BrokenError, KernelError):
                return True
            return False

        return [gpu for gpu, failed in zip(gpus, threads.map(fails, gpus), strict=True) if failed]
