"""A case's three tensors: their element types, and how they lie in memory."""

import math
from dataclasses import dataclass

from syncer.conv.cases.case import ConvCase, Operation

DIMENSIONS = "NGCHW"
"""A filter's N is its k, and an output's C is its k. Both count within one group."""


@dataclass(frozen=True)
class Element:
    """A tensor's element type."""

    ir: str
    size: int

    @property
    def is_integer(self) -> bool:
        return self.ir.startswith("i")

    @property
    def sum(self) -> "Element":
        """The type in which its products are added up."""
        return I32 if self.is_integer else F32


F32, F16, BF16 = Element("float", 4), Element("half", 2), Element("bfloat", 2)
I8, I32 = Element("i8", 1), Element("i32", 4)
ELEMENTS = {"f32": F32, "f16": F16, "bf16": BF16, "i8": I8}


@dataclass(frozen=True)
class Tensor:
    """One tensor's type, shape and layout."""

    name: str
    element: Element
    shape: tuple[int, ...]
    """In the order of `DIMENSIONS`."""
    order: str
    """The dimensions as they lie in memory, outermost first."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.count * self.element.size

    @property
    def group_bytes(self) -> int:
        """The bytes from an element of one group to the same element of the next."""
        return self.strides[DIMENSIONS.index("G")] * self.element.size

    @property
    def strides(self) -> tuple[int, ...]:
        sizes = dict(zip(DIMENSIONS, self.shape, strict=True))
        inner = (self.order.partition(letter)[2] for letter in DIMENSIONS)
        return tuple(math.prod(sizes[letter] for letter in letters) for letters in inner)


def tensors(case: ConvCase) -> tuple[Tensor, Tensor, Tensor]:
    """The two that the operation reads, and the one that it writes."""
    element, g, h, w = ELEMENTS[case.type], case.groups, case.height, case.width

    def tensor(name: str, shape: tuple[int, ...], layout: str, grouped: str) -> Tensor:
        order = layout if "G" in layout else layout.replace(grouped, f"G{grouped}")
        return Tensor(name, I32 if element is I8 and name == "output" else element, shape, order)

    filters = tensor("filter", (case.k // g, g, case.c // g, h.taps, w.taps), case.layouts[0], "N")
    inputs = tensor("input", (case.n, g, case.c // g, h.size, w.size), case.layouts[1], "C")
    outputs = tensor("output", (case.n, g, case.k // g, h.output, w.output), case.layouts[2], "C")
    return {
        Operation.FORWARD: (filters, inputs, outputs),
        Operation.BACKWARD_DATA: (filters, outputs, inputs),
        Operation.BACKWARD_WEIGHT: (outputs, inputs, filters),
    }[case.operation]
