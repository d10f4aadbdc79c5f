"""Level `emulated`: a kernel's assembly, run on a sample and compared with the reference."""

from collections.abc import Callable, Sequence

from syncer.validate.conv.emulator.errors import FaultError
from syncer.validate.conv.emulator.memory import Buffer
from syncer.validate.conv.emulator.program import Program
from syncer.validate.conv.emulator.run import Launch, execute
from syncer.validate.conv.kernel import KERNEL, Kernel
from syncer.validate.conv.sample import Bytes, Sample


def emulate(
    kernel: Kernel, assembly: str, sample: Sample, watch: Callable[[], object] | None = None
) -> str | None:
    """What went wrong, if anything. Raises UnsupportedError if that cannot be told."""
    output = sample.blank_output()
    try:
        execute(
            Program(assembly, KERNEL, kernel.gpu), launch_of(kernel, sample.inputs, output), watch
        )
    except FaultError as fault:
        return str(fault)
    return sample.mismatch(output)


def launch_of(kernel: Kernel, inputs: Sequence[Bytes], output: Bytes) -> Launch:
    buffers = (
        Buffer(kernel.gemm.left.name, inputs[0]),
        Buffer(kernel.gemm.right.name, inputs[1]),
        Buffer(kernel.gemm.result.name, output, is_writable=True),
    )
    return Launch(buffers, kernel.workgroups, kernel.workgroup_size, kernel.trips)
