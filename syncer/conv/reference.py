"""The three convolutions in NumPy, tap by tap. It shares no index arithmetic with the kernels.

Tensors have the dimensions of `tensors.DIMENSIONS`. Doubles hold every sum exactly.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from syncer.conv.cases.case import Axis, ConvCase, Operation

Numbers = NDArray[np.float64]


def convolve(case: ConvCase, left: Numbers, right: Numbers, shape: tuple[int, ...]) -> Numbers:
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
