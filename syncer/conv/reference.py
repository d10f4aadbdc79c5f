"""NumPy's answer for a convolution, the inputs that it is given, and the check of an output.

The inputs are whole numbers, so small that every partial sum is exact in any order. Within that
they are as large as can be, and never 0, so that each product shows in its sum. A kernel's output
must therefore equal the reference exactly, and there is no tolerance to tune.

The reference goes tap by tap, and shares no index arithmetic with the kernels. Its arrays have the
dimensions of `tensors.DIMENSIONS`, and hold doubles.
"""

import math
import zlib
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from syncer.conv.cases.case import CLAMP, LEAK, Axis, ConvCase, Operation, Step
from syncer.conv.launch import Plan
from syncer.conv.tensors import BF16, DIMENSIONS, F16, F32, I8, I32, Element, Tensor, steps_of

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.float64]

UNWRITTEN = 0x7F
"""The byte that fills the result at first. Only in i8 can a right answer be made of it."""

# The largest whole number that an input holds exactly, and the largest sum that is safe.
_BOUNDS = {F32: (1 << 24, 1 << 24), F16: (2048, 65504), BF16: (256, 1 << 24), I8: (127, 1 << 30)}
_STORED = {F32: "<f4", F16: "<f2", BF16: "<u2", I8: "i1", I32: "<i4"}
_SMALLEST_NORMAL = {F32: 2.0**-126, BF16: 2.0**-126, F16: 2.0**-14}
# A scale is one of 1/32 to 7/32. Its three bits, and those of a sum of this size, fit in an f32.
_LARGEST_SCALE, _SCALE_UNIT, _LARGEST_FUSED_SUM = 7, 1 / 32, 1 << 20
# With values of about this size, some are clamped and most are not.
_TYPICAL_CLAMPED = 64


class Mismatch(NamedTuple):
    """How an output differs from the reference."""

    wrong: int
    """The number of elements that differ."""
    description: str


class Sample:
    """Seeded inputs for a plan's case, and the result that they must give."""

    def __init__(self, plan: Plan, is_signed: bool = True) -> None:
        case, (left, right, *_) = plan.case, plan.inputs
        rng = np.random.default_rng(zlib.crc32(str(case.shape).encode()))
        largest = _largest_input(case, left.element, plan.needs_small_sums)
        bounds = {"bias": min(largest**2, 256), "scale": _LARGEST_SCALE}

        def draw(tensor: Tensor) -> Numbers:
            signs = rng.choice([-1.0 if is_signed else 1.0, 1.0], tensor.shape)
            most = bounds.get(tensor.name, largest)
            numbers: Numbers = rng.integers(1, most, tensor.shape, endpoint=True) * signs
            return numbers * _SCALE_UNIT if tensor.name == "scale" else numbers

        values = {tensor.name: draw(tensor) for tensor in plan.inputs}
        if plan.is_ieee and not case.epilogue and right.element in _SMALLEST_NORMAL:
            # A power of two keeps the sums exact, and this one makes the smaller inputs denormal.
            first_normal = max(2, 2 ** (largest.bit_length() - 1) // 2)
            values[right.name] *= _SMALLEST_NORMAL[right.element] / first_normal
        sums = convolve(case, values[left.name], values[right.name], plan.result.shape)
        self._plan = plan
        self.inputs = {tensor.name: _encode(values[tensor.name], tensor) for tensor in plan.inputs}
        self.expected = _encode(_apply_epilogue(case, sums, values), plan.result)

    def blank_buffers(self) -> dict[str, Bytes]:
        """The buffers that the kernels may write, by name, as they are before the first launch."""
        plan = self._plan
        sizes = {**plan.workspaces, plan.result.name: plan.result.size}
        filling = 0 if plan.starts_zeroed else UNWRITTEN
        return {name: np.full(size, filling, np.uint8) for name, size in sizes.items()}

    def mismatch(self, output: Bytes) -> Mismatch | None:
        """What is wrong with the bytes of a result, or None if they are right."""
        tensor = self._plan.result
        found, wanted = _decode(output, tensor.element), _decode(self.expected, tensor.element)
        if not (wrong := found != wanted).any():
            return None
        unwritten = (output.reshape(tensor.count, -1) == UNWRITTEN).all(axis=1)
        is_unwritten = tensor.element != I8 and unwritten.any()
        chosen, verb = (unwritten, "never written") if is_unwritten else (wrong, "wrong")
        first = int(chosen.argmax())
        places = zip(DIMENSIONS, tensor.strides, tensor.shape, strict=True)
        at = {letter: first // stride % size for letter, stride, size in places}
        where = f"{tensor.order} {[at[letter] for letter in tensor.order]}"
        values = "" if is_unwritten else f", is {found[first]:.10g} and not {wanted[first]:.10g}"
        return Mismatch(
            int(wrong.sum()),
            f"{int(chosen.sum())} of the {tensor.name}'s {tensor.count} elements are {verb}. "
            f"The first{', at' if values else ' is at'} {where}{values}",
        )


def _largest_input(case: ConvCase, element: Element, needs_small_sums: bool) -> int:
    steps, (exact, safe) = steps_of(case), _BOUNDS[element]
    if needs_small_sums and not element.is_integer:
        safe = exact
    largest = min(
        exact, math.isqrt(min(safe, _LARGEST_FUSED_SUM if case.epilogue else safe) // steps)
    )
    if {Step.CLAMP, Step.REQUANTIZE} & set(case.epilogue):
        # A sum of random signs is about sqrt(steps) * largest^2 / 3, and a scale about 1/8.
        typical = _TYPICAL_CLAMPED * (8 if Step.SCALE in case.epilogue else 1)
        largest = min(largest, int(math.sqrt(3 * typical / math.sqrt(steps))))
    return max(largest, 1)


def _apply_epilogue(case: ConvCase, values: Numbers, given: Mapping[str, Numbers]) -> Numbers:
    for step in case.epilogue:
        match step:
            case Step.BIAS:
                values = values + given["bias"]
            case Step.SCALE:
                values = values * given["scale"]
            case Step.RELU:
                values = np.maximum(values, 0)
            case Step.LEAKY:
                values = np.where(values < 0, values * LEAK, values)
            case Step.CLAMP:
                values = values.clip(*CLAMP)
            case Step.REQUANTIZE:
                values = np.rint(values).clip(-128, 127)
    return values


def convolve(case: ConvCase, left: Numbers, right: Numbers, shape: tuple[int, ...]) -> Numbers:
    """The sums of a convolution, before any epilogue, as an array of the given shape."""
    result = np.zeros(shape)
    for (y, h, oh), (x, w, ow) in product(_taps(case.height), _taps(case.width)):
        tap, inputs, outputs = (..., y, x), (..., h, w), (..., oh, ow)
        match case.operation:
            case Operation.FORWARD:
                result[outputs] += _contract("kgc,ngchw->ngkhw", left[tap], right[inputs])
            case Operation.BACKWARD_DATA:
                result[inputs] += _contract("kgc,ngkhw->ngchw", left[tap], right[outputs])
            case Operation.BACKWARD_WEIGHT:
                result[tap] = _contract("ngkhw,ngchw->kgc", left[outputs], right[inputs])
    return result


def _contract(pattern: str, left: Numbers, right: Numbers) -> Numbers:
    # Planning a matrix product pays only on large tensors.
    total: Numbers = np.einsum(pattern, left, right, optimize=right.size > 10_000)
    return total


def _taps(axis: Axis) -> Iterator[tuple[int, slice, slice]]:
    """Each tap, with the inputs that it meets and the outputs to which it adds them."""
    for tap in range(axis.taps):
        start = tap * axis.dilation - axis.before
        first = max(0, -(start // axis.stride))
        last = min(axis.output - 1, (axis.size - 1 - start) // axis.stride)
        if first <= last:
            met = slice(start + first * axis.stride, start + last * axis.stride + 1, axis.stride)
            yield tap, met, slice(first, last + 1)


def _encode(numbers: Numbers, tensor: Tensor) -> Bytes:
    """The numbers as bytes in the tensor's layout and type, rounded to nearest even."""
    flat = numbers.transpose([DIMENSIONS.index(letter) for letter in tensor.order]).ravel()
    if tensor.element == BF16:
        fraction, exponent = np.frexp(flat)
        rounded = np.ldexp(np.rint(fraction * 256), exponent - 8)
        flat = rounded.astype("<f4").view("<u4") >> 16
    with np.errstate(over="ignore"):
        return flat.astype(_STORED[tensor.element]).view(np.uint8)


def _decode(data: Bytes, element: Element) -> Numbers:
    stored = data.view(_STORED[element])
    if element == BF16:
        stored = (stored.astype("<u4") << 16).view("<f4")
    with np.errstate(invalid="ignore"):
        return stored.astype(float)
