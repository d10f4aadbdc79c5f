"""The IR of a fused epilogue, which turns some neighbouring sums into the values to store."""

from collections.abc import Iterator

from syncer.conv.cases.case import CLAMP, LEAK, Step
from syncer.conv.gemm import Gemm
from syncer.conv.ir import POINTER, WIDEST, Vector, function
from syncer.conv.tensors import F16, F32, I32, Element, epilogue_tensors

_SUFFIXES = {F32: "f32", F16: "f16", I32: "i32"}


def epilogue(gemm: Gemm, length: int) -> Iterator[str]:
    """`@epilogue`, for the sums of that many rows of one column, and what it calls."""
    if not gemm.case.epilogue:
        return
    writer = _Writer(gemm, length)
    for step in gemm.case.epilogue:
        writer.apply(step)
    writer.convert(gemm.result.element)
    sums = Vector(gemm.left.element.sum, length).ir
    head = f"{writer.vector} @epilogue({sums} %value.0, i32 %g, i32 %row{gemm.context})"
    yield function(head, [*writer.lines, f"ret {writer.vector} {writer.value}"])
    yield from writer.declarations


class _Writer:
    """Writes the steps one after the other, each on the value that the last one gave."""

    def __init__(self, gemm: Gemm, length: int) -> None:
        self._gemm, self._length, self._element = gemm, length, gemm.left.element.sum
        self._tensors = {tensor.name: tensor for tensor in epilogue_tensors(gemm.case)}
        self._count, rows = 0, gemm.value("extent.row")
        self.declarations: list[str] = []
        self.lines = [
            f"%first = mul i32 %g, {rows}",
            f"%inside = icmp ult i32 %row, {rows}",
            "%own = select i1 %inside, i32 %row, i32 0",
            "%channel = add i32 %first, %own",
        ]

    @property
    def value(self) -> str:
        return f"%value.{self._count}"

    @property
    def vector(self) -> str:
        return Vector(self._element, self._length).ir

    def apply(self, step: Step) -> None:
        # Frameworks run an f16 network's activations in f16, which the packed instructions serve.
        if step in (Step.RELU, Step.LEAKY, Step.CLAMP) and self._gemm.result.element == F16:
            self.convert(F16)
        is_integer = self._element.is_integer
        match step:
            case Step.BIAS:
                operation, bias = "add" if is_integer else "fadd", self._load(step)
                self._emit(f"{operation} {self.vector} {self.value}, {bias}")
            case Step.SCALE:
                self.convert(F32)
                self._emit(f"fmul {self.vector} {self.value}, {self._load(step)}")
            case Step.RELU:
                self._call("smax" if is_integer else "maximum", 0)
            case Step.LEAKY:
                typed = f"{self.vector} {self.value}"
                self.lines.append(f"%is.negative = fcmp olt {typed}, zeroinitializer")
                self.lines.append(f"%leaked = fmul {typed}, {self._splat(LEAK)}")
                choice = f"<{self._length} x i1> %is.negative"
                self._emit(f"select {choice}, {self.vector} %leaked, {typed}")
            case Step.CLAMP:
                self._clamp(*CLAMP)
            case Step.REQUANTIZE:
                if not is_integer:
                    self._call("roundeven")
                    self.convert(I32)
                self._clamp(-128, 127)

    def convert(self, element: Element) -> None:
        if element != self._element:
            cast, typed = _cast(self._element, element), f"{self.vector} {self.value}"
            self._element = element
            self._emit(f"{cast} {typed} to {self.vector}")

    def _emit(self, instruction: str) -> None:
        self._count += 1
        self.lines.append(f"{self.value} = {instruction}")

    def _load(self, name: str) -> str:
        """Load the rows' numbers from the bias or the scale, in the type of the value so far."""
        element = self._tensors[name].element
        stored = Vector(element, self._length)
        alignment, cast = min(stored.size, WIDEST), _cast(element, self._element)
        self.lines += [
            f"%{name}.at = getelementptr inbounds {element.ir}, {POINTER} %{name}, i32 %channel",
            f"%{name}.own = load {stored.ir}, {POINTER} %{name}.at, align {alignment}",
            f"%{name}.wide = {cast} {stored.ir} %{name}.own to {self.vector}",
        ]
        return f"%{name}.wide"

    def _clamp(self, low: int, high: int) -> None:
        self._call("smax" if self._element.is_integer else "maxnum", low)
        self._call("smin" if self._element.is_integer else "minnum", high)

    def _call(self, intrinsic: str, *constants: int) -> None:
        callee = f"{self.vector} @llvm.{intrinsic}.v{self._length}{_SUFFIXES[self._element]}"
        values = [self.value, *map(self._splat, constants)]
        self._emit(f"call {callee}({', '.join(f'{self.vector} {value}' for value in values)})")
        self.declarations.append(f"declare {callee}({', '.join(self.vector for _ in values)})")

    def _splat(self, number: float) -> str:
        return f"splat ({self._element.ir} {number if self._element.is_integer else float(number)})"


def _cast(source: Element, target: Element) -> str:
    if source == target:
        return "bitcast"
    if source.is_integer:
        return "trunc" if target.is_integer else "sitofp"
    return "fptosi" if target.is_integer else "fpext" if source.size < target.size else "fptrunc"
