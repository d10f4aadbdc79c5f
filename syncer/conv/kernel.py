"""What every built-in kernel shares: its launch, and the frame of its IR."""

import math
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import cycle, islice

from syncer.conv.cases.case import ConvCase
from syncer.conv.gemm import FAR, Gemm
from syncer.conv.ir import POINTER, Dialect, body_of, function
from syncer.conv.launch import Extent, Launch, Plan, Pointer, Scalar
from syncer.conv.matrix_cores import MatrixCore
from syncer.conv.tensors import epilogue_tensors

KERNEL = "conv"

# The last offset that fits, and the first that does not, for the immediate fields of 12, 13, 21
# and 24 bits, with and without a sign. A few lie well past every field, and one past 32 bits.
_FAR_OFFSETS = (
    *(4092, -4100, 1 << 23, 2048, -(1 << 23), 4096, (1 << 20) - 4, -2052, (1 << 32) + 8, 8188),
    *(-4096, (1 << 23) - 4, 2044, -(1 << 23) - 4, 1 << 20, -2048, (1 << 24) + 4100, -12292, 65540),
)
# With far offsets the stack has an array of this many words, which is past 13 bits of offset.
_FRAME_WORDS = 1060
_STACK = "ptr addrspace(5)"
_DECLARATIONS = """\
declare i32 @llvm.amdgcn.workgroup.id.x()
declare i32 @llvm.amdgcn.workgroup.id.y()
declare i32 @llvm.amdgcn.workgroup.id.z()
declare i32 @llvm.amdgcn.workitem.id.x()
declare i32 @llvm.amdgcn.workitem.id.y()
declare ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()"""
_GPUS_THAT_PRELOAD = ("gfx942", "gfx950")


class Kernel(ABC):
    """A kernel of the built-in suite. Each form fills in its body."""

    grid: Extent
    workgroup: Extent
    trips: int
    """The trips of the kernel's only loop."""
    loads: int
    """The elements that each work-item loads."""
    vgprs: int | None
    """The register allocator's budget."""

    def __init__(self, case: ConvCase, gpu: str, gemm: Gemm, core: MatrixCore | None) -> None:
        [self.form] = case.forms
        self.case, self.gpu, self.gemm, self.core = case, gpu, gemm, core
        self._tensors = gemm.left, gemm.right, gemm.result, *epilogue_tensors(case)
        self._inputs = core.inputs if core else case.options.unroll or 1
        """The elements of each operand that a lane hands to one `@multiply.add`."""

    @property
    def workgroups(self) -> int:
        return math.prod(self.grid)

    @property
    def workgroup_size(self) -> int:
        return math.prod(self.workgroup)

    def plan(self, symbol: str = KERNEL) -> Plan:
        """How to launch the kernel, which has this name in its module."""
        pointers = (Pointer(tensor.name) for tensor in self._tensors)
        scalars = (Scalar(number.value, number.bits // 8) for number in self.gemm.numbers)
        return Plan(
            self.case,
            (Launch(symbol, self.grid, self.workgroup, (*pointers, *scalars)),),
            must_hold=self.core.mnemonic if self.core else None,
            is_ieee=not self.core,
            trips=self.trips,
            loads=self.loads,
        )

    def source(self, dialect: Dialect) -> str:
        """The kernel as a module of LLVM IR."""
        gemm, size = self.gemm, self.workgroup_size
        left, right, result = gemm.left.name, gemm.right.name, gemm.result.name
        # Triton and IREE have their pointers preloaded into SGPRs where the GPU can do that.
        inreg = "inreg " * (bool(self.case.options.shapes) and self.gpu in _GPUS_THAT_PRELOAD)
        parameters = [f"{POINTER} {inreg}noalias %{tensor.name}" for tensor in self._tensors]
        parameters += (f"i{number.bits} %{number.name}.given" for number in gemm.numbers)
        given = "".join(f"\n;   {number.name} = {number.value}" for number in gemm.numbers)
        budget = f' "amdgpu-num-vgpr"="{self.vgprs}"' if self.vgprs else ""
        definitions = "\n\n".join(dict.fromkeys([*self._definitions(dialect), *self._multiplier()]))
        start = zlib.crc32(str(self.case).encode()) % len(_FAR_OFFSETS)
        offsets = islice(cycle(_FAR_OFFSETS), start, None)
        text = f"""\
; {self.case}
; For {self.gpu}, in {_sides(self.grid)} workgroups of {_sides(self.workgroup)}. In each group g,
;   {result}[row, column] = the sum over step of {left}[row, step] * {right}[step, column]
;   {gemm.legend()}{given}
target triple = "{dialect.triple}"

define amdgpu_kernel void @{KERNEL}({", ".join(parameters)}) #0 {{
{body_of(["entry:", *gemm.prologue, *self._body()])}
}}

{definitions}

{_DECLARATIONS}

; With implicit arguments HIP would set up hostcalls, which not every machine allows.
attributes #0 = {{ "amdgpu-no-implicitarg-ptr"
                  "amdgpu-flat-work-group-size"="{size},{size}"{budget} }}
"""
        return re.sub(re.escape(FAR), lambda _: str(next(offsets)), text)

    def _work_item(self) -> Iterator[str]:
        """The IR that defines %item, the number of the work-item in its workgroup."""
        yield "%item.x = call i32 @llvm.amdgcn.workitem.id.x()"
        name = "%item.x"
        if self.workgroup[1] > 1:
            yield "%item.y = call i32 @llvm.amdgcn.workitem.id.y()"
            yield f"%item.before = mul i32 %item.y, {self.workgroup[0]}"
            yield f"{(name := '%item.flat')} = add i32 %item.before, %item.x"
        if not self.gemm.is_far:
            yield f"%item = bitcast i32 {name} to i32"
            return
        # The number passes through the stack, by a constant and by a variable offset. The array
        # also moves any spills out of the immediate field's reach.
        yield f"%frame = alloca [{_FRAME_WORDS} x i32], addrspace(5)"
        yield f"%frame.last = getelementptr inbounds i32, {_STACK} %frame, i32 {_FRAME_WORDS - 1}"
        yield f"%frame.index = and i32 {name}, 15"
        yield f"%frame.own = getelementptr inbounds i32, {_STACK} %frame, i32 %frame.index"
        yield f"%frame.far = getelementptr inbounds i32, {_STACK} %frame.own, i32 1030"
        for place, loaded in (("last", "%item.stored"), ("far", "%item")):
            yield f"store volatile i32 {name}, {_STACK} %frame.{place}"
            yield f"{(name := loaded)} = load volatile i32, {_STACK} %frame.{place}"

    @staticmethod
    def _block_by_axes(column: str = "block.column") -> Iterator[str]:
        """The IR that defines a workgroup's block, in a grid with an axis for each part."""
        for name, axis in ((column, "x"), ("block.row", "y"), ("g", "z")):
            yield f"%{name} = call i32 @llvm.amdgcn.workgroup.id.{axis}()"

    @abstractmethod
    def _body(self) -> Iterable[str]:
        """The kernel's labels and instructions, from its first block's after the prologue."""

    @abstractmethod
    def _definitions(self, dialect: Dialect) -> Iterable[str]:
        """What the body uses, apart from `@multiply.add`."""

    @property
    def _sum(self) -> str:
        """The type of a lane's part of a tile of sums."""
        scalar = self.gemm.left.element.sum.ir
        return f"<{self.core.results} x {scalar}>" if self.core else scalar

    @property
    def _operand(self) -> str:
        """The type in which a lane hands its elements to `@multiply.add`."""
        kind = self.gemm.left.element.ir
        plain = f"<{self._inputs} x {kind}>" if self._inputs > 1 else kind
        return self.core.operand if self.core else plain

    def _multiplier(self) -> Iterator[str]:
        """`@multiply.add`, which is one matrix instruction, or one product for each element."""
        operand, total, element = self._operand, self._sum, self.gemm.left.element
        head = f"{total} @multiply.add({operand} %a, {operand} %b, {total} %sum.0)"
        if self.core:
            arguments = self.core.arguments(f"{operand} %a", f"{operand} %b", f"{total} %sum.0")
            callee = f"{total} @llvm.amdgcn.{self.core.intrinsic}"
            lines = [f"%new = call {callee}({', '.join(arguments)})", f"ret {total} %new"]
            yield function(head, lines)
            yield f"declare {callee}({', '.join(word.rpartition(' ')[0] for word in arguments)})"
            return
        widen = "sext" if element.is_integer else "bitcast" if element.ir == total else "fpext"
        lines = []
        for i in range(self._inputs):
            for name in "ab":
                own = f"%{name}.{i}" if self._inputs > 1 else f"%{name}"
                if self._inputs > 1:
                    lines.append(f"{own} = extractelement {operand} %{name}, i32 {i}")
                lines.append(f"%{name}.wide.{i} = {widen} {element.ir} {own} to {total}")
            if element.is_integer:
                lines.append(f"%product.{i} = mul i32 %a.wide.{i}, %b.wide.{i}")
                lines.append(f"%sum.{i + 1} = add i32 %sum.{i}, %product.{i}")
            else:
                terms = f"float %a.wide.{i}, float %b.wide.{i}, float %sum.{i}"
                lines.append(f"%sum.{i + 1} = call float @llvm.fma.f32({terms})")
        yield function(head, [*lines, f"ret {total} %sum.{self._inputs}"])
        yield "declare float @llvm.fma.f32(float, float, float)"


def _sides(extent: Extent) -> str:
    return "x".join(map(str, extent)).removesuffix("x1").removesuffix("x1")


def ceiling(number: int, divisor: int) -> int:
    return -(-number // divisor)
