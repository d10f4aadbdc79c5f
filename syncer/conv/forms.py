"""Which kernels a case stands for, and why it may have none."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from syncer.conv.cases.case import ConvCase, Form, Operation
from syncer.conv.cases.flags import unknown_among
from syncer.conv.kernel import Kernel
from syncer.conv.matrix_cores import matrix_core
from syncer.conv.tensors import ELEMENTS, tensors
from syncer.conv.tiled import TiledKernel
from syncer.conv.untiled import UntiledKernel
from syncer.errors import UsageError

# Indices have 32 bits, with room for the work-items that are past a matrix's edge.
_LARGEST = 1 << 30
_LONGEST_GRID_SIDE = 65535
_MOST_LDS = 64 << 10


def variants(case: ConvCase, gpu: str) -> list[ConvCase]:
    """The case in each form that the GPU can have. With none, it stays, to be not applicable."""
    forms = case.forms or tuple(Form)
    able = [form for form in forms if form is not Form.MATRIX or matrix_core(gpu, case.type)]
    # Tuning that is known does not change the convolution. Any other may, so it stays in the name.
    plain = replace(case, target=None, tuning=unknown_among(case.tuning))
    return [_as_written(replace(plain, forms=(form,)), gpu) for form in able or forms]


def _as_written(case: ConvCase, gpu: str) -> ConvCase:
    """The case without `--lds direct` if no load can be direct, so that no result claims one."""
    if (
        case.options.lds != "direct"
        or objection(case, gpu)
        or TiledKernel(case, gpu).has_direct_loads
    ):
        return case
    return replace(case, options=replace(case.options, lds=None))


def objection(case: ConvCase, gpu: str) -> str | None:
    """Why the case has no kernel in its form."""
    if case.tuning:
        return f"the built-in kernels do not know {case.tuning[0]}"
    if case.type not in ELEMENTS:
        return f"the built-in kernels are for {', '.join(ELEMENTS)}, and not {case.type}"
    if case.is_8_bit and case.operation is not Operation.FORWARD:
        return f"{case.type} is forward only"
    spans = (
        max(a.size + a.before + a.after + a.stride, a.dilation) for a in (case.height, case.width)
    )
    if max(*spans, *(tensor.size for tensor in tensors(case))) > _LARGEST:
        return "the built-in kernels take tensors of up to 1 GiB, and padded sides of up to 2^30"
    if case.forms == (Form.MATRIX,) and not matrix_core(gpu, case.type):
        return f"{gpu} has no matrix instruction for {case.type} that syncer knows"
    if (side := case.options.tile_size) and not matrix_core(gpu, case.type, side):
        return f"{gpu} has no {side}x{side} matrix instruction for {case.type} that syncer knows"
    if case.forms == (Form.TILED,) and (size := TiledKernel(case, gpu).lds_bytes) > _MOST_LDS:
        return f"its blocks take {size:,} bytes of LDS, and the limit is {_MOST_LDS:,}"
    if case.options.shapes and max(kernel_of(case, gpu).grid[1:]) > _LONGEST_GRID_SIDE:
        return f"with --shapes runtime, its grid has over {_LONGEST_GRID_SIDE:,} rows or groups"
    return None


def kernel_of(case: ConvCase, gpu: str) -> Kernel:
    """The kernel of a case that has one form, and no objection."""
    return (TiledKernel if case.forms == (Form.TILED,) else UntiledKernel)(case, gpu)


def only_kernel(cases: Sequence[ConvCase], gpus: Sequence[str]) -> Kernel:
    """The one kernel that some cases and GPUs stand for. Raises UsageError if there is not one."""
    return kernel_of(*only_variant(cases, gpus, variants, objection))


def only_variant(
    cases: Sequence[ConvCase],
    gpus: Sequence[str],
    variants: Callable[[ConvCase, str], list[ConvCase]],
    objection: Callable[[ConvCase, str], str | None],
) -> tuple[ConvCase, str]:
    """The one case and GPU that a user has named, by a validator's rules. Raises UsageError."""
    (case, gpu), *others = [(v, gpu) for c in cases for gpu in gpus for v in variants(c, gpu)]
    if others:
        raise UsageError(
            f"That stands for {len(others) + 1} kernels. Name one GPU, and one case in full, "
            f"such as: {case}"
        )
    if why := objection(case, gpu):
        raise UsageError(f"There is no such kernel: {why}. Choose another case.")
    return case, gpu
