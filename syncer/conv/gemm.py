"""A convolution as one matrix product for each group, and the IR that finds its elements.

    result[row, column] = the sum over step of left[row, step] * right[step, column]

None of these matrices exists in memory. Each index is split into the convolution's coordinates.
"""

import math
from collections.abc import Iterator

from syncer.conv.cases.case import Axis, ConvCase, Operation
from syncer.conv.tensors import Tensor, tensors

POINTER = "ptr addrspace(1)"

_OUT_OF_RANGE = -(1 << 31)
_INDICES = {
    Operation.FORWARD: {"row": "k", "column": "n oh ow", "step": "c y x"},
    Operation.BACKWARD_DATA: {"row": "c", "column": "n h w", "step": "k y x"},
    Operation.BACKWARD_WEIGHT: {"row": "k", "column": "c y x", "step": "n oh ow"},
}
_COORDINATES = {"filter": "k g c y x", "input": "n g c h w", "output": "n g k oh ow"}


class Gemm:
    """A case's three matrices, and how their indices map to its tensors."""

    def __init__(self, case: ConvCase, channels_last: bool = False) -> None:
        """With `channels_last`, an index runs through the channels of one tap before the next."""
        self.case = case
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
        self.rows, self.columns, self.steps = map(self._extent, ("row", "column", "step"))

    def legend(self) -> str:
        return ", ".join(
            f"{index} = ({', '.join(names)}) < {self._extent(index)}"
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
        return f"""\
define internal i32 @locate.{tensor.name}(i32 %g, i32 %{first}, i32 %{second}) alwaysinline {{
{self._locate(tensor, first, second)}
  %bytes = mul i32 %offset, {tensor.element.size}
  %found = select i1 %inside, i32 %bytes, i32 {_OUT_OF_RANGE}
  ret i32 %found
}}"""

    def loader(self, tensor: Tensor, index: str, branches: bool) -> str:
        """`@load.NAME`, which gives 0 in the padding and past the matrix's edge."""
        kind, zero = tensor.element.ir, "zeroinitializer"
        if branches:
            body = f"""\
  br i1 %inside, label %load, label %done
load:
  %at = getelementptr inbounds {kind}, {POINTER} %base, i32 %offset
  %loaded = load {kind}, {POINTER} %at
  br label %done
done:
  %value = phi {kind} [ %loaded, %load ], [ {zero}, %entry ]"""
        else:
            body = f"""\
  %safe = select i1 %inside, i32 %offset, i32 0
  %at = getelementptr inbounds {kind}, {POINTER} %base, i32 %safe
  %loaded = load {kind}, {POINTER} %at
  %value = select i1 %inside, {kind} %loaded, {kind} {zero}"""
        return f"""\
define internal {kind} @load.{tensor.name}({POINTER} %base, i32 %g, i32 %{index}, i32 %step) \
alwaysinline {{
entry:
{self._locate(tensor, index, "step")}
{body}
  ret {kind} %value
}}"""

    def storer(self) -> str:
        """`@store.NAME`, which ignores a sum that is past the matrix's edge."""
        kind, total = self.result.element.ir, self.result.element.sum.ir
        return f"""\
define internal void @store.{self.result.name}({POINTER} %base, i32 %g, i32 %row, i32 %column, \
{total} %sum) alwaysinline {{
entry:
{self._locate(self.result, "row", "column")}
  br i1 %inside, label %store, label %done
store:
  %value = {"bitcast" if kind == total else "fptrunc"} {total} %sum to {kind}
  %at = getelementptr inbounds {kind}, {POINTER} %base, i32 %offset
  store {kind} %value, {POINTER} %at
  br label %done
done:
  ret void
}}"""

    def _extent(self, index: str) -> int:
        return math.prod(self._sizes[name] for name in self._parts[index])

    def _locate(self, tensor: Tensor, *indices: str) -> str:
        """Defines %offset, and %inside if there is such an element."""
        lines: list[str] = []
        known = {"g"}
        tests = {f"{index}.ok": f"ult i32 %{index}, {self._extent(index)}" for index in indices}
        for index in indices:
            lines += split(index, {name: self._sizes[name] for name in self._parts[index]})
            known.update(self._parts[index])
        names = _COORDINATES[tensor.name].split()
        for axis, at, tap in ((self.case.height, "h", "y"), (self.case.width, "w", "x")):
            if missing := {at, f"o{at}"} & set(names) - known:
                more, checks = (_input_at if at in missing else _output_at)(axis, at, tap)
                lines += more
                tests |= checks
        lines += (f"%{name} = icmp {test}" for name, test in tests.items())
        lines += _fold("inside", "and i1", list(tests))
        strides = zip(names, tensor.strides, strict=True)
        lines += (f"%{name}.offset = mul i32 %{name}, {stride}" for name, stride in strides)
        lines += _fold("offset", "add i32", [f"{name}.offset" for name in names])
        return "\n".join(f"  {line}" for line in lines)


def split(index: str, sizes: dict[str, int]) -> Iterator[str]:
    """Defines the digits of an index, of which the first is the most significant."""
    outermost, *inner = sizes
    if not inner:
        yield f"%{outermost} = add i32 %{index}, 0"
    for name in reversed(inner):
        rest = outermost if name == inner[0] else f"above.{name}"
        yield f"%{name} = urem i32 %{index}, {sizes[name]}"
        yield f"%{rest} = udiv i32 %{index}, {sizes[name]}"
        index = rest


def _input_at(axis: Axis, at: str, tap: str) -> tuple[list[str], dict[str, str]]:
    lines = [
        f"; {at} = o{at} * stride + {tap} * dilation - padding. Below 0, it is large as unsigned.",
        f"%o{at}.strided = mul i32 %o{at}, {axis.stride}",
        f"%{tap}.dilated = mul i32 %{tap}, {axis.dilation}",
        f"%{at}.padded = add i32 %o{at}.strided, %{tap}.dilated",
        f"%{at} = sub i32 %{at}.padded, {axis.before}",
    ]
    return lines, {f"{at}.ok": f"ult i32 %{at}, {axis.size}"}


def _output_at(axis: Axis, at: str, tap: str) -> tuple[list[str], dict[str, str]]:
    lines = [
        f"; o{at} = ({at} + padding - {tap} * dilation) / stride, where that is a whole number.",
        f"%{at}.padded = add i32 %{at}, {axis.before}",
        f"%{tap}.dilated = mul i32 %{tap}, {axis.dilation}",
        f"%o{at}.strided = sub i32 %{at}.padded, %{tap}.dilated",
        f"%o{at} = udiv i32 %o{at}.strided, {axis.stride}",
        f"%o{at}.between = urem i32 %o{at}.strided, {axis.stride}",
    ]
    return lines, {
        f"o{at}.ok": f"ult i32 %o{at}.strided, {axis.output * axis.stride}",
        f"o{at}.whole": f"eq i32 %o{at}.between, 0",
    }


def _fold(name: str, operation: str, terms: list[str]) -> Iterator[str]:
    total = terms[0]
    for place, term in enumerate(terms[1:], 2):
        so_far = name if place == len(terms) else f"{name}.{place}"
        yield f"%{so_far} = {operation} %{total}, %{term}"
        total = so_far
