"""A convolution as one matrix product for each group, and the IR that finds its elements.

    result[row, column] = the sum over step of left[row, step] * right[step, column]

None of these matrices exists in memory. Each index is split into the convolution's coordinates.

A kernel's helpers are all inlined. Each takes the kernel's `context` after its own parameters: the
sizes that are given at run time, and the tensors of the epilogue.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from syncer.conv.cases.case import ConvCase, Operation
from syncer.conv.ir import POINTER
from syncer.conv.tensors import DIMENSIONS, Tensor, epilogue_tensors, tensors

FAR = "FAR.OFFSET"
"""Stands in a call for a constant offset. The kernel gives each such call another."""
BUFFER_MARGIN = 1 << 25
"""With far offsets, a buffer descriptor starts this many bytes before its tensor."""

_OUT_OF_RANGE = -(1 << 31)
_INDICES = {
    Operation.FORWARD: {"row": "k", "column": "n oh ow", "step": "c y x"},
    Operation.BACKWARD_DATA: {"row": "c", "column": "n h w", "step": "k y x"},
    Operation.BACKWARD_WEIGHT: {"row": "k", "column": "c y x", "step": "n oh ow"},
}
_COORDINATES = {"filter": "k g c y x", "input": "n g c h w", "output": "n g k oh ow"}


# Sizes come in the narrow types that frameworks use where they fit, since each width is lowered
# in its own way. Dividing by one of 16 bits also takes another route than by one of 32.
_ARGUMENT_BITS = {"n": 64, "g": 16, "c": 16, "k": 16, "y": 8, "x": 16}


class Number(NamedTuple):
    """A kernel argument that is an integer."""

    name: str
    value: int
    bits: int


class Gemm:
    """A case's three matrices, and how their indices map to its tensors."""

    def __init__(self, case: ConvCase, channels_last: bool = False) -> None:
        """With `channels_last`, an index runs through the channels of one tap before the next."""
        self.case, self.is_far = case, bool(case.options.offsets)
        self.left, self.right, self.result = tensors(case)
        self._parts = {index: names.split() for index, names in _INDICES[case.operation].items()}
        for names in self._parts.values():
            if channels_last and names[1:] == ["y", "x"]:
                names.append(names.pop(0))
        self._sizes = {
            name: size
            for tensor in (self.left, self.right, self.result)
            for name, size in zip(_COORDINATES[tensor.name].split(), tensor.shape, strict=True)
        }
        self.rows, self.columns, self.steps = (
            math.prod(self._sizes[name] for name in self._parts[index])
            for index in ("row", "column", "step")
        )
        given = list(self._given())
        self._values = {number.name: number.value for number in given}
        # As in Triton, a size of 1 is a constant even where the others are not.
        self.numbers = [n for n in given if case.options.shapes and n.value != 1]
        """The kernel's integer arguments."""
        if self.is_far:
            self.numbers.append(Number("minus.one", -1, 32))
        self._variables = [number.name for number in self.numbers]
        self.prologue = [*map(_widened, self.numbers), *self._derive()]
        """The IR that defines the context from the kernel's arguments."""
        pointers = (f", {POINTER} %{tensor.name}" for tensor in epilogue_tensors(case))
        self.context = "".join([*(f", i32 %{name}" for name in self._variables), *pointers])
        """The last parameters of a helper, which are also the last arguments of a call to it."""
        self.far_context = self.context + ", i64 %far" * self.is_far
        """The context of a helper that touches memory, with the constant offset of its access."""
        self.far_arguments = self.context + f", i64 {FAR}" * self.is_far

    def value(self, name: str) -> str:
        """A size as an operand: a constant, or the variable that holds it at run time."""
        return f"%{name}" if name in self._variables else str(self._values[name])

    def legend(self) -> str:
        extents = {"row": self.rows, "column": self.columns, "step": self.steps}
        return ", ".join(
            f"{index} = ({', '.join(names)}) < {extents[index]}"
            for index, names in self._parts.items()
        )

    def run(self, tensor: Tensor, index: str) -> int:
        """How many consecutive values of an index are always neighbours in a tensor's memory."""
        strides = dict(zip(_COORDINATES[tensor.name].split(), tensor.strides, strict=True))
        length = 1
        for name in (name for name in reversed(self._parts[index]) if self._sizes[name] > 1):
            if strides.get(name) != length:
                break
            length *= self._sizes[name]
        return length

    def locator(self, tensor: Tensor, first: str, second: str) -> str:
        """`@locate.NAME`: an element's offset in bytes, or else one that no buffer reaches."""
        ending = "ret i32 %found"
        if self.is_far:  # a buffer's offsets have no sign
            ending = f"""\
%low = trunc i64 %far to i32
  %constant = and i32 %low, {BUFFER_MARGIN - 1}
  %back = mul i32 %constant, %minus.one
  %start = add i32 %back, {BUFFER_MARGIN}
  %variable = add i32 %found, %start
  %whole = add i32 %variable, %constant
  ret i32 %whole"""
        return f"""\
define internal i32 @locate.{tensor.name}(i32 %g, i32 %{first}, i32 %{second}{self.far_context}) \
alwaysinline {{
{self._locate(tensor, first, second)}
  %bytes = mul i32 %offset, {tensor.element.size}
  %found = select i1 %inside, i32 %bytes, i32 {_OUT_OF_RANGE}
  {ending}
}}"""

    def loader(self, tensor: Tensor, index: str, branches: bool) -> str:
        """`@load.NAME`, which gives 0 in the padding and past the matrix's edge."""
        kind, zero = tensor.element.ir, "zeroinitializer"
        # As in IREE and PyTorch, strides that are not known are multiplied out in 64 bits.
        width = "i64" if self.case.options.shapes and tensor is self.right else "i32"
        if branches:
            body = f"""\
  br i1 %inside, label %load, label %done
load:
  {self._address(tensor, f"{width} %offset")}
  %loaded = load {kind}, {POINTER} %at
  br label %done
done:
  %value = phi {kind} [ %loaded, %load ], [ {zero}, %entry ]"""
        else:
            body = f"""\
  %safe = select i1 %inside, {width} %offset, {width} 0
  {self._address(tensor, f"{width} %safe")}
  %loaded = load {kind}, {POINTER} %at
  %value = select i1 %inside, {kind} %loaded, {kind} {zero}"""
        return f"""\
define internal {kind} @load.{tensor.name}({POINTER} %base, i32 %g, i32 %{index}, i32 %step\
{self.far_context}) alwaysinline {{
entry:
{self._locate(tensor, index, "step", width=width)}
{body}
  ret {kind} %value
}}"""

    def storer(self) -> str:
        """`@store.NAME`, which ignores a sum that is past the matrix's edge."""
        kind, total = self.result.element.ir, self.left.element.sum.ir
        value = f"%value = {'bitcast' if kind == total else 'fptrunc'} {total} %sum to {kind}"
        if self.case.epilogue:
            value = f"""\
%sums = bitcast {total} %sum to <1 x {total}>
  %values = call <1 x {kind}> @epilogue(<1 x {total}> %sums, i32 %g, i32 %row{self.context})
  %value = extractelement <1 x {kind}> %values, i32 0"""
        return f"""\
define internal void @store.{self.result.name}({POINTER} %base, i32 %g, i32 %row, i32 %column, \
{total} %sum{self.far_context}) alwaysinline {{
entry:
{self._locate(self.result, "row", "column")}
  br i1 %inside, label %store, label %done
store:
  {value}
  {self._address(self.result, "i32 %offset")}
  store {kind} %value, {POINTER} %at
  br label %done
done:
  ret void
}}"""

    def _given(self) -> Iterator[Number]:
        """The numbers that describe the convolution, each in the type of its argument."""

        def number(name: str, value: int, bits: int) -> Number:
            return Number(name, value, bits if abs(value) < 1 << bits - 1 else 32)

        for name, size in self._sizes.items():
            yield number(f"size.{name}", size, _ARGUMENT_BITS.get(name, 32))
        for at, axis, bits in (("h", self.case.height, 8), ("w", self.case.width, 16)):
            yield number(f"stride.{at}", axis.stride, bits)
            yield number(f"dilation.{at}", axis.dilation, bits)
            # The padding comes as the first input's place, so that some arguments are negative.
            yield number(f"first.{at}", -axis.before, bits)

    def _derive(self) -> Iterator[str]:
        """Work out the extents and the tensors' strides, and give the IR for those that vary."""
        for index, names in self._parts.items():
            yield from self._product(f"extent.{index}", [f"size.{name}" for name in names])
        for at in "hw":
            yield from self._product(f"before.{at}", [f"first.{at}"], -1)
            yield from self._product(f"span.{at}", [f"size.o{at}", f"stride.{at}"])
        for tensor in (self.left, self.right, self.result):
            coordinates = dict(zip(DIMENSIONS, _COORDINATES[tensor.name].split(), strict=True))
            inner: list[str] = []
            for name in (coordinates[letter] for letter in reversed(tensor.order)):
                yield from self._product(f"{tensor.name}.pitch.{name}", inner)
                inner = [f"{tensor.name}.pitch.{name}", f"size.{name}"]
            yield from self._product(f"{tensor.name}.bytes", inner, tensor.element.size)
            group = [f"{tensor.name}.pitch.g"]
            yield from self._product(f"{tensor.name}.group.bytes", group, tensor.element.size)

    def _product(self, name: str, factors: list[str], scale: int = 1) -> Iterator[str]:
        self._values[name] = scale * math.prod(self._values[factor] for factor in factors)
        if any(factor in self._variables for factor in factors):
            yield from _fold(name, "mul i32", [*map(self.value, factors), str(scale)])
            self._variables.append(name)

    def _address(self, tensor: Tensor, offset: str) -> str:
        """The IR that defines %at. A far offset is added last, and taken off unseen by LLVM."""
        kind = tensor.element.ir
        if not self.is_far:
            return f"%at = getelementptr inbounds {kind}, {POINTER} %base, {offset}"
        width, name = offset.split()
        return f"""\
%sign = sext i32 %minus.one to i64
  %back = mul i64 %far, %sign
  %start = getelementptr i8, {POINTER} %base, i64 %back
  %bytes = mul {width} {name}, {tensor.element.size}
  %distance = {"zext" if width == "i32" else "bitcast"} {width} %bytes to i64
  %near = getelementptr i8, {POINTER} %start, i64 %distance
  %at = getelementptr i8, {POINTER} %near, i64 %far"""

    def _locate(self, tensor: Tensor, *indices: str, width: str = "i32") -> str:
        """The IR that defines %offset, and %inside if there is such an element."""
        lines: list[str] = []
        known = {"g"}
        tests = {f"{i}.ok": f"ult i32 %{i}, {self.value(f'extent.{i}')}" for i in indices}
        for index in indices:
            lines += self._split(index)
            known.update(self._parts[index])
        names = _COORDINATES[tensor.name].split()
        for at, tap in (("h", "y"), ("w", "x")):
            if missing := {at, f"o{at}"} & set(names) - known:
                more, checks = (self._input_at if at in missing else self._output_at)(at, tap)
                lines += more
                tests |= checks
        lines += (f"%{name} = icmp {test}" for name, test in tests.items())
        lines += _fold("inside", "and i1", [f"%{name}" for name in tests])
        for name in names:
            factors = f"%{name}", self.value(f"{tensor.name}.pitch.{name}")
            if width == "i64":
                lines += (f"%{name}.{i} = sext i32 {f} to i64" for i, f in enumerate(factors))
                factors = f"%{name}.0", f"%{name}.1"
            lines.append(f"%{name}.offset = mul {width} {', '.join(factors)}")
        lines += _fold("offset", f"add {width}", [f"%{name}.offset" for name in names])
        return "\n".join(f"  {line}" for line in lines)

    def _split(self, index: str) -> Iterator[str]:
        """The IR that defines an index's coordinates. Each index is divided in another way."""
        sizes = {name: self.value(f"size.{name}") for name in self._parts[index]}
        if self.case.options.shapes and index == "step" and self.steps < 1 << 15:
            yield "%step.low = and i32 %step, 32767"
            index = "step.low"
        yield from split(index, sizes, bool(self.case.options.shapes) and index == "column")

    def _input_at(self, at: str, tap: str) -> tuple[list[str], dict[str, str]]:
        lines = [
            f"; {at} = o{at} * stride + {tap} * dilation - padding. Below 0, it is out of range.",
            f"%o{at}.strided = mul i32 %o{at}, {self.value(f'stride.{at}')}",
            f"%{tap}.dilated = mul i32 %{tap}, {self.value(f'dilation.{at}')}",
            f"%{at}.padded = add i32 %o{at}.strided, %{tap}.dilated",
            f"%{at} = sub i32 %{at}.padded, {self.value(f'before.{at}')}",
        ]
        return lines, {f"{at}.ok": f"ult i32 %{at}, {self.value(f'size.{at}')}"}

    def _output_at(self, at: str, tap: str) -> tuple[list[str], dict[str, str]]:
        stride = self.value(f"stride.{at}")
        lines = [
            f"; o{at} = ({at} + padding - {tap} * dilation) / stride, if that is a whole number.",
            f"%{at}.padded = add i32 %{at}, {self.value(f'before.{at}')}",
            f"%{tap}.dilated = mul i32 %{tap}, {self.value(f'dilation.{at}')}",
            f"%o{at}.strided = sub i32 %{at}.padded, %{tap}.dilated",
            f"%o{at} = udiv i32 %o{at}.strided, {stride}",
            f"%o{at}.between = urem i32 %o{at}.strided, {stride}",
        ]
        return lines, {
            f"o{at}.ok": f"ult i32 %o{at}.strided, {self.value(f'span.{at}')}",
            f"o{at}.whole": f"eq i32 %o{at}.between, 0",
        }


def split(index: str, sizes: Mapping[str, int | str], is_signed: bool = False) -> Iterator[str]:
    """The IR that defines the digits of an index, of which the first is the most significant."""
    (outermost, *inner), sign = sizes, "s" if is_signed else "u"
    if not inner:
        yield f"%{outermost} = add i32 %{index}, 0"
    for name in reversed(inner):
        rest = outermost if name == inner[0] else f"above.{name}"
        yield f"%{name} = {sign}rem i32 %{index}, {sizes[name]}"
        yield f"%{rest} = {sign}div i32 %{index}, {sizes[name]}"
        index = rest


def _widened(number: Number) -> str:
    """The IR that makes an i32 of an argument."""
    narrow = "sext" if number.value <= 0 else "zext"
    cast = {32: "bitcast", 64: "trunc"}.get(number.bits, narrow)
    return f"%{number.name} = {cast} i{number.bits} %{number.name}.given to i32"


def _fold(name: str, operation: str, terms: list[str]) -> Iterator[str]:
    total = terms[0]
    for place, term in enumerate(terms[1:], 2):
        so_far = name if place == len(terms) else f"{name}.{place}"
        yield f"%{so_far} = {operation} {total}, {term}"
        total = f"%{so_far}"
