"""A kernel's inputs, and the check of its output.

The inputs are whole numbers, so small that every partial sum is exact in any order. Within that
they are as large as can be, and never 0, so that each product shows in its sum.
"""

import math
import zlib

import numpy as np
from numpy.typing import NDArray

from syncer.conv.gemm import Gemm
from syncer.conv.reference import Numbers, convolve
from syncer.conv.tensors import BF16, DIMENSIONS, F16, F32, I8, I32, Element, Tensor

Bytes = NDArray[np.uint8]

UNWRITTEN = 0x7F
"""The byte that fills the output at first. No right answer is made of it, in any type."""

# The largest whole number that an input holds exactly, and the largest sum that is safe.
_BOUNDS = {F32: (1 << 24, 1 << 24), F16: (2048, 65504), BF16: (256, 1 << 24), I8: (127, 1 << 30)}
_STORED = {F32: "<f4", F16: "<f2", BF16: "<u2", I8: "i1", I32: "<i4"}


class Sample:
    """Seeded inputs for a case, chosen so that its sums are exact."""

    def __init__(self, gemm: Gemm, is_signed: bool = True) -> None:
        rng = np.random.default_rng(zlib.crc32(str(gemm.case.shape).encode()))
        exact, safe = _BOUNDS[gemm.left.element]
        largest = max(1, min(exact, math.isqrt(safe // gemm.steps)))

        def draw(tensor: Tensor) -> Numbers:
            signs = rng.choice([-1.0 if is_signed else 1.0, 1.0], tensor.shape)
            numbers: Numbers = rng.integers(1, largest, tensor.shape, endpoint=True) * signs
            return numbers

        left, right, self._result = draw(gemm.left), draw(gemm.right), gemm.result
        self.inputs = _encode(left, gemm.left), _encode(right, gemm.right)
        self.expected = _encode(convolve(gemm.case, left, right, gemm.result.shape), gemm.result)

    def blank_output(self) -> Bytes:
        return np.full(self._result.size, UNWRITTEN, np.uint8)

    def mismatch(self, output: Bytes) -> str | None:
        """What is wrong with an output, if anything."""
        tensor = self._result
        found, wanted = _decode(output, tensor.element), _decode(self.expected, tensor.element)
        if not (wrong := found != wanted).any():
            return None
        unwritten = (output.reshape(tensor.count, -1) == UNWRITTEN).all(axis=1)
        chosen, verb = (unwritten, "never written") if unwritten.any() else (wrong, "wrong")
        first = int(chosen.argmax())
        places = zip(DIMENSIONS, tensor.strides, tensor.shape, strict=True)
        at = {letter: first // stride % size for letter, stride, size in places}
        where = f"{tensor.order} {[at[letter] for letter in tensor.order]}"
        values = "" if unwritten.any() else f", is {found[first]:.10g} and not {wanted[first]:.10g}"
        return (
            f"{int(chosen.sum())} of the {tensor.name}'s {tensor.count} elements are {verb}. "
            f"The first{', at' if values else ' is at'} {where}{values}"
        )


def _encode(numbers: Numbers, tensor: Tensor) -> Bytes:
    """The numbers as bytes in the tensor's layout and type, rounded to nearest even."""
    flat = numbers.transpose([DIMENSIONS.index(letter) for letter in tensor.order]).ravel()
    if tensor.element is BF16:
        fraction, exponent = np.frexp(flat)
        rounded = np.ldexp(np.rint(fraction * 256), exponent - 8)
        flat = rounded.astype("<f4").view("<u4") >> 16
    with np.errstate(over="ignore"):
        return flat.astype(_STORED[tensor.element]).view(np.uint8)


def _decode(data: Bytes, element: Element) -> Numbers:
    stored = data.view(_STORED[element])
    with np.errstate(invalid="ignore"):
        return ((stored.astype("<u4") << 16).view("<f4") if element is BF16 else stored).astype(
            float
        )
