"""Each of the three convolutions as a forward one, which is all that a front end need write.

    result[n, g, k, h, w] = the sum over c, y, x of filter[k, g, c, y, x] * image[n, g, c, H, W]
    H = (h * stride + y * dilation + start) / spread, and W likewise

Where H or W is not a whole number, or lies outside the image, the image holds 0. Backward data
slides the filter backwards over the output, which it spreads by the stride. Backward weight slides
the output over the input, so that the batch and the channels change places.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from syncer.conv.cases.case import Axis, ConvCase, Operation
from syncer.conv.tensors import DIMENSIONS, Tensor, epilogue_tensors, tensors

# The index that each dimension of the filter, the image and the result takes.
_INDICES = {
    Operation.FORWARD: ("kgcyx", "ngcHW", "ngkhw"),
    Operation.BACKWARD_DATA: ("cgkyx", "ngcHW", "ngkhw"),
    Operation.BACKWARD_WEIGHT: ("cgkyx", "cgnHW", "kgnhw"),
}


@dataclass(frozen=True)
class Operand:
    """A tensor in its role, with its dimensions named by the indices of the formula."""

    tensor: Tensor
    indices: str
    """The index that each dimension takes, in the order of `DIMENSIONS`."""

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.indices, self.tensor.shape, strict=True))

    @property
    def strides(self) -> dict[str, int]:
        """The elements in memory from one value of each index to the next."""
        return dict(zip(self.indices, self.tensor.strides, strict=True))

    @property
    def order(self) -> str:
        """The indices as they lie in memory, outermost first."""
        return "".join(self.indices[DIMENSIONS.index(letter)] for letter in self.tensor.order)


class Window(NamedTuple):
    """How the filter slides along the image's height or width."""

    indices: str
    """The indices of the result, the filter and the image: `hyH` or `wxW`."""
    stride: int
    dilation: int
    """It is negative in backward data."""
    start: int
    spread: int = 1


class Correlation:
    """A case's tensors in the roles of a forward convolution."""

    def __init__(self, case: ConvCase) -> None:
        self.case = case
        self.filter, self.image, self.result = map(Operand, tensors(case), _INDICES[case.operation])
        self.sizes = self.filter.sizes | self.image.sizes | self.result.sizes
        self.windows = self._window("hyH", case.height), self._window("wxW", case.width)
        self.extras = epilogue_tensors(case)
        """The bias and the scale, where the epilogue has them. They are indexed by g and k."""

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        """The tensors in the order in which every front end's kernel takes them."""
        return self.filter.tensor, self.image.tensor, *self.extras, self.result.tensor

    def count(self, indices: str) -> int:
        """The number of values that these indices take together."""
        return math.prod(self.sizes[index] for index in indices)

    def reach(self, window: Window, results: int | None = None) -> int:
        """The places of a padded image that so many neighbouring results read. Default: all."""
        result, tap = window.indices[0], window.indices[1]
        steps = (results or self.sizes[result]) - 1
        return steps * window.stride + (self.sizes[tap] - 1) * abs(window.dilation) + 1

    def first_place(self, window: Window) -> int:
        """The lowest value of `h * stride + y * dilation + start`, where a padded image begins."""
        return window.start + min(0, (self.sizes[window.indices[1]] - 1) * window.dilation)

    def _window(self, indices: str, axis: Axis) -> Window:
        match self.case.operation:
            case Operation.FORWARD:
                return Window(indices, axis.stride, axis.dilation, -axis.before)
            case Operation.BACKWARD_DATA:
                return Window(indices, 1, -axis.dilation, axis.before, axis.stride)
            case Operation.BACKWARD_WEIGHT:
                return Window(indices, axis.dilation, axis.stride, -axis.before)
