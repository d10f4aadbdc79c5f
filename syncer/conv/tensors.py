"""A case's tensors: their element types, and how they lie in memory."""

import math
from dataclasses import dataclass

from syncer.conv.cases.case import ConvCase, Operation, Step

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
    """The sizes, in the order of `DIMENSIONS`."""
    order: str
    """The dimensions as they lie in memory, outermost first."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.count * self.element.size

    @property
    def strides(self) -> tuple[int, ...]:
        sizes = dict(zip(DIMENSIONS, self.shape, strict=True))
        inner = (self.order.partition(letter)[2] for letter in DIMENSIONS)
        return tuple(math.prod(sizes[letter] for letter in letters) for letters in inner)


def tensors(case: ConvCase) -> tuple[Tensor, Tensor, Tensor]:
    """The two tensors that the case multiplies, and the tensor that it writes."""
    element, g, h, w = ELEMENTS[case.type], case.groups, case.height, case.width

    def tensor(name: str, shape: tuple[int, ...], layout: str, grouped: str) -> Tensor:
        order = layout if "G" in layout else layout.replace(grouped, f"G{grouped}")
        return Tensor(name, _output_element(case) if name == "output" else element, shape, order)

    filters = tensor("filter", (case.k // g, g, case.c // g, h.taps, w.taps), case.layouts[0], "N")
    inputs = tensor("input", (case.n, g, case.c // g, h.size, w.size), case.layouts[1], "C")
    outputs = tensor("output", (case.n, g, case.k // g, h.output, w.output), case.layouts[2], "C")
    return {
        Operation.FORWARD: (filters, inputs, outputs),
        Operation.BACKWARD_DATA: (filters, outputs, inputs),
        Operation.BACKWARD_WEIGHT: (outputs, inputs, filters),
    }[case.operation]


def epilogue_tensors(case: ConvCase) -> tuple[Tensor, ...]:
    """The tensors `bias` and `scale`, if the epilogue has them. Each has a number a channel."""
    element, shape = ELEMENTS[case.type], (1, case.groups, case.k // case.groups, 1, 1)
    elements = {Step.BIAS: I32 if element is I8 else element, Step.SCALE: F32}
    return tuple(
        Tensor(step.value, kind, shape, DIMENSIONS)
        for step, kind in elements.items()
        if step in case.epilogue
    )


def steps_of(case: ConvCase) -> int:
    """The number of products in each sum, counting those with the padding."""
    h, w = case.height, case.width
    if case.operation is Operation.BACKWARD_WEIGHT:
        return case.n * h.output * w.output
    channels = case.c if case.operation is Operation.FORWARD else case.k
    return channels // case.groups * h.taps * w.taps


def _output_element(case: ConvCase) -> Element:
    if Step.REQUANTIZE in case.epilogue:
        return I8
    if case.type == "i8":
        return F32 if Step.SCALE in case.epilogue else I32
    return ELEMENTS[case.type]
