"""Writing MLIR as text: values, index arithmetic and epilogues, for the `mlir` and `iree` sources.

What is written here must be read by every MLIR from 19 on.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count

from syncer.conv.cases.case import CLAMP, LEAK, Step
from syncer.conv.frontends.correlation import Correlation
from syncer.conv.tensors import BF16, F16, F32, I8, I32, Element

TYPES = {F32: "f32", F16: "f16", BF16: "bf16", I8: "i8", I32: "i32"}

Indices = Mapping[str, str]
"""For each index of a `Correlation`, an affine expression of SSA values, such as `%v3 + 1`."""


def shaped(kind: str, sizes: Iterable[int], element: Element, rest: str = "") -> str:
    """A type such as `tensor<2x3xf16>`. `rest` is a memref's layout or address space."""
    return f"{kind}<{'x'.join(map(str, sizes))}x{TYPES[element]}{rest and ', '}{rest}>"


def offset(strides: Mapping[str, int], at: Indices) -> str:
    """The affine expression for an element's offset in its tensor."""
    return " + ".join(f"({at[index]}) * {stride}" for index, stride in strides.items())


def generic_attributes(loops: str, operands: Iterable[Iterable[str]], summed: str = "") -> str:
    """The attributes of a `linalg.generic`, from its loops' letters and operands' subscripts."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(o)})>" for o in operands)
    kinds = ", ".join('"reduction"' if loop in summed else '"parallel"' for loop in loops)
    return f"{{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"


class Writer:
    """Collects operations, and names their results."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth, self._numbers = 0, count()

    def __str__(self) -> str:
        return "".join(self._lines)

    def line(self, text: str) -> None:
        self._lines.append(f"{'  ' * self._depth}{text}\n")

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def value(self, operation: str) -> str:
        """Write an operation, and return the name of its result."""
        self.line(f"{(name := self.name())} = {operation}")
        return name

    @contextmanager
    def region(self, opening: str, closing: str = "") -> Iterator[None]:
        self.line(f"{opening} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line(f"}}{closing}")

    def constant(self, number: float, element: Element) -> str:
        typed = int(number) if element.is_integer else float(number)
        return self.value(f"arith.constant {typed} : {TYPES[element]}")

    def index(self, *expressions: object) -> str:
        """The value of an affine expression, or the least of several."""
        text = ", ".join(map(str, expressions))
        operands = list(dict.fromkeys(re.findall(r"%\w+", text)))
        dimensions = ", ".join(f"d{place}" for place in range(len(operands)))
        body = re.sub(r"%\w+", lambda found: f"d{operands.index(found[0])}", text)
        operation = "affine.apply" if len(expressions) == 1 else "affine.min"
        mapping = f"affine_map<({dimensions}) -> ({body})>"
        return self.value(f"{operation} {mapping}({', '.join(operands)})")

    def digits(self, number: str, sizes: Mapping[str, int]) -> dict[str, str]:
        """Split a number into indices of these sizes, the first being the most significant."""
        found, unit = {}, math.prod(sizes.values())
        for place, (name, size) in enumerate(sizes.items()):
            unit //= size
            quotient = f"({number}) floordiv {unit}"
            found[name] = self.index(f"({quotient}) mod {size}" if place else quotient)
        return found

    def all_below(self, *pairs: tuple[str, int]) -> str:
        """Whether each expression is at least 0 and below its limit, as an `i1`."""
        tests = [
            self.value(f"arith.cmpi ult, {self.index(number)}, {self.index(limit)} : index")
            for number, limit in pairs
        ]
        while len(tests) > 1:
            tests.append(self.value(f"arith.andi {tests.pop()}, {tests.pop()} : i1"))
        return tests[0]

    def convert(self, value: str, old: Element, new: Element) -> str:
        if old == new:
            return value
        if old.is_integer != new.is_integer:
            operation = "sitofp" if old.is_integer else "fptosi"
        elif old.is_integer:
            operation = "extsi" if new.size > old.size else "trunci"
        else:
            operation = "extf" if new.size > old.size else "truncf"
        return self.value(f"arith.{operation} {value} : {TYPES[old]} to {TYPES[new]}")

    def arithmetic(self, operation: str, left: str, right: str, element: Element) -> str:
        """`add`, `mul`, `max` or `min` of two values of one type."""
        if element.is_integer:
            name = f"{operation}si" if operation in ("max", "min") else f"{operation}i"
        else:
            name = f"{operation}numf" if operation in ("max", "min") else f"{operation}f"
        return self.value(f"arith.{name} {left}, {right} : {TYPES[element]}")

    def clamp(self, value: str, limits: tuple[int, int], element: Element) -> str:
        low, high = (self.constant(limit, element) for limit in limits)
        return self.arithmetic("min", self.arithmetic("max", value, low, element), high, element)


def image_place(conv: Correlation, places: Indices) -> tuple[Indices, list[tuple[str, int]]]:
    """The image's H and W for places that are not yet divided by the spread.

    Also returns the conditions, for `Writer.all_below`, under which the image has that element.
    """
    at, conditions = {}, []
    for window in conv.windows:
        index = window.indices[2]
        at[index] = f"({places[index]}) floordiv {window.spread}"
        conditions.append((at[index], conv.sizes[index]))
        if window.spread > 1:
            conditions.append((f"({places[index]}) mod {window.spread}", 1))
    return at, conditions


def write_epilogue(out: Writer, conv: Correlation, total: str, extras: Mapping[str, str]) -> str:
    """Take a sum through the case's epilogue, and return it in the type of the result.

    `extras` has the values of `bias` and `scale` for the sum's channel, as they were loaded.
    """
    value, element = total, conv.filter.tensor.element.sum
    stored = {tensor.name: tensor.element for tensor in conv.extras}
    for step in conv.case.epilogue:
        match step:
            case Step.BIAS:
                bias = out.convert(extras["bias"], stored["bias"], element)
                value = out.arithmetic("add", value, bias, element)
            case Step.SCALE:
                value = out.arithmetic(
                    "mul", out.convert(value, element, F32), extras["scale"], F32
                )
                element = F32
            case Step.RELU:
                value = out.arithmetic("max", value, out.constant(0, element), element)
            case Step.LEAKY:
                negative = out.value(f"arith.cmpf olt, {value}, {out.constant(0, F32)} : f32")
                leaked = out.arithmetic("mul", value, out.constant(LEAK, F32), F32)
                value = out.value(f"arith.select {negative}, {leaked}, {value} : f32")
            case Step.CLAMP:
                value = out.clamp(value, CLAMP, element)
            case Step.REQUANTIZE:
                if not element.is_integer:
                    value = out.value(f"math.roundeven {value} : f32")
                value = out.clamp(value, (-128, 127), element)
    return out.convert(value, element, conv.result.tensor.element)
