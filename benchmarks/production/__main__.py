"""IREE's and Triton's own convolutions, through the static checks and the emulator.

    python -m benchmarks.production

It needs the wheels `iree-base-compiler` and `triton`, which syncer does not depend on.
"""

from collections import Counter

import numpy as np

from benchmarks.production import from_iree, from_triton
from benchmarks.production.kernel import ProductionKernel
from syncer.amdgpu.assembly import read_functions
from syncer.amdgpu.checks.run import check
from syncer.amdgpu.emulator.launch import Launch
from syncer.amdgpu.emulator.memory import Buffer
from syncer.amdgpu.emulator.program import Program
from syncer.amdgpu.emulator.run import execute
from syncer.amdgpu.errors import FaultError, UnsupportedError

RIGHT = "right, with no finding"
_MOST_TRIPS = 1000


def outcome(kernel: ProductionKernel) -> str:
    function = read_functions(kernel.assembly)[kernel.symbol]
    checked = check(function, kernel.gpu)
    if checked.findings:
        return f"a finding: {checked.findings[0]}"
    arguments = [
        given
        if isinstance(given, int)
        else Buffer(f"argument {i}", given.ravel().copy().view(np.uint8), i == kernel.output)
        for i, given in enumerate(kernel.arguments)
    ]
    launch = Launch(arguments, kernel.grid, kernel.workgroup, _MOST_TRIPS, kernel.dynamic_lds)
    try:
        execute(Program(function, kernel.gpu), launch)
    except FaultError as fault:
        return f"a fault: {fault}"
    except UnsupportedError as unknown:
        return f"not executed: {unknown}"
    output = arguments[kernel.output]
    if isinstance(output, int) or output.data.tobytes() != kernel.expected.tobytes():
        return "a wrong output"
    return f"right, but the checks do not know {checked.unknown[0]}" if checked.unknown else RIGHT


def main() -> None:
    for compiler in (from_iree, from_triton):
        outcomes: Counter[str] = Counter()
        for kernel in compiler.kernels():
            found = outcome(kernel)
            outcomes[found if found == RIGHT else f"{kernel.name} on {kernel.gpu}: {found}"] += 1
        print(compiler.version())
        for found, number in outcomes.most_common():
            print(f"  {number} {found}")


if __name__ == "__main__":
    main()
