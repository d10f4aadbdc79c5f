"""How a compiled convolution is launched, and how large one may be to be executed.

A compiler hands over a code object and a `Plan`. Whatever runs and checks the object, in the
emulator or on a GPU, needs to know nothing else about that compiler.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from syncer.conv.cases.case import Axis, ConvCase
from syncer.conv.tensors import Tensor, epilogue_tensors, steps_of, tensors

Extent = tuple[int, int, int]

# A matrix instruction uses each element that it is given about this often.
_MATRIX_REUSE = 16


@dataclass(frozen=True)
class Pointer:
    """A kernel argument that is an address in a buffer."""

    buffer: str
    """A tensor (`filter`, `input`, `output`, `bias` or `scale`), or one of a plan's workspaces."""
    offset: int = 0


@dataclass(frozen=True)
class Scalar:
    """A kernel argument that is an integer. A null pointer is `Scalar(0, 8)`."""

    value: int
    size: int = 4

    def __bytes__(self) -> bytes:
        return (self.value % (1 << 8 * self.size)).to_bytes(self.size, "little")


@dataclass(frozen=True)
class Launch:
    """One start of one kernel."""

    symbol: str
    grid: Extent
    """The number of workgroups along each axis."""
    workgroup: Extent
    """The number of a workgroup's work-items along each axis."""
    arguments: tuple[Pointer | Scalar, ...]
    """Without the hidden arguments, which the runtime adds."""
    dynamic_lds: int = 0
    """The bytes of LDS that follow those which the kernel declares."""

    @property
    def work_items(self) -> int:
        return math.prod(self.grid) * math.prod(self.workgroup)


@dataclass(frozen=True)
class Plan:
    """The launches that compute one convolution, in order, and what they expect of memory."""

    case: ConvCase
    """What the kernels compute, in the layouts that they take."""
    launches: tuple[Launch, ...]
    workspaces: Mapping[str, int] = field(default_factory=dict)
    """The size in bytes of each further buffer that the kernels may read and write."""
    starts_zeroed: bool = False
    """The kernels add to the result and the workspaces, so those must hold zeros at first."""
    must_hold: str | None = None
    """The start of a mnemonic that must be in the code, such as that of a matrix instruction."""
    is_ieee: bool = False
    """The arithmetic must keep denormals, which matrix cores and many compilers do not promise."""
    needs_small_sums: bool = False
    """The kernels may round in any way, so the result's own type must hold each sum exactly."""
    trips: int | None = None
    """The most trips that a work-item's loops need, where the compiler knows."""
    loads: int | None = None
    """The elements that a work-item loads, where the compiler knows."""

    @property
    def symbols(self) -> list[str]:
        """The name of each kernel that is launched."""
        return list(dict.fromkeys(launch.symbol for launch in self.launches))

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The two tensors that are multiplied, and then those of the epilogue."""
        return *tensors(self.case)[:2], *epilogue_tensors(self.case)

    @property
    def result(self) -> Tensor:
        return tensors(self.case)[2]

    @property
    def products(self) -> int:
        return self.result.count * steps_of(self.case)

    def most_trips(self, launch: Launch) -> int:
        """A number of trips that no loop of a right kernel exceeds, which tells an endless one."""
        share = max(self.products, self.largest_tensor) * 64 // launch.work_items
        return self.trips or max(share, steps_of(self.case))

    @property
    def largest_tensor(self) -> int:
        return max(tensor.count for tensor in (*self.inputs, self.result))


def too_large_to_emulate(plan: Plan, uses_matrix_cores: bool = False) -> str | None:
    """The emulator's limit that a plan passes, if any, with a smaller case to try instead."""
    items = max(launch.work_items for launch in plan.launches)
    estimate = 2 * plan.products // (_MATRIX_REUSE if uses_matrix_cores else 1) // items
    loads = plan.loads or estimate
    passed = _first_passed(
        "the emulator's",
        ("loads in all", items * loads, 1 << 26),
        ("loads by one work-item", loads, 1 << 14),
        ("work-items", items, 1 << 17),
        ("elements in a tensor", plan.largest_tensor, 1 << 22),
    )
    if passed and (smaller := smaller_case(plan.case)) != plan.case:
        return f"{passed}. A smaller case of the same kind is --case '{smaller}'"
    return passed


def too_large_to_check(plan: Plan, has_positive_inputs: bool) -> str | None:
    """The limit that a plan passes on a GPU, if any: NumPy is slow, and long sums are inexact."""
    case = plan.case
    return _first_passed(
        "the reference's",
        ("elements in a tensor", plan.largest_tensor, 1 << 25),
        ("products in all", plan.products, 1 << 35),
        ("products in a sum", steps_of(case), 1 << 13 if has_positive_inputs else 1 << 22),
        ("taps in a filter", case.height.taps * case.width.taps, 1 << 16),
    )


def smaller_case(case: ConvCase) -> ConvCase:
    """The case with a smaller batch, image and numbers of channels, so that it can be emulated.

    Its type, layouts, filter, strides, padding and epilogue stay, and a depthwise case stays so.
    """
    while not _is_small(case) and (halved := next(_halvings(case), None)):
        case = halved
    return case


def _is_small(case: ConvCase) -> bool:
    left, right, result = tensors(case)
    sizes_fit = max(left.count, right.count, result.count) <= 1 << 15
    steps = steps_of(case)
    return sizes_fit and steps <= 600 and result.count * steps <= 1 << 21 and case.groups <= 16


def _halvings(case: ConvCase) -> Iterator[ConvCase]:
    """The case with one of its sizes halved, in the order that changes its kernel the least."""

    def halved(axis: Axis) -> Axis:
        return axis._replace(size=axis.size - axis.output // 2 * axis.stride)

    groups = case.groups
    each_in, each_out = case.c // groups, case.k // groups
    if case.n > 2:
        yield replace(case, n=2)
    for most_pixels, most_channels, most_groups in (
        (16, 128, 16),
        (8, 64, 8),
        (4, 16, 4),
        (2, 2, 2),
    ):
        for name, axis in (("height", case.height), ("width", case.width)):
            if axis.output > most_pixels and halved(axis).size > 0:
                yield replace(case, **{name: halved(axis)})  # type: ignore[arg-type]
        if groups > most_groups:
            fewer = groups // 2
            yield replace(case, groups=fewer, c=fewer * each_in, k=fewer * each_out)
        if each_in > most_channels:
            yield replace(case, c=each_in // 2 * groups)
        if each_out > most_channels:
            yield replace(case, k=each_out // 2 * groups)


def _first_passed(whose: str, *limits: tuple[str, int, int]) -> str | None:
    passed = (
        f"past {whose} limit of {most:,} {what}" for what, size, most in limits if size > most
    )
    return next(passed, None)
