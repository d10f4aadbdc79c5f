"""One case, in one form and for one GPU: what its launch takes, and the frame of its IR."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from syncer.conv.cases.case import ConvCase
from syncer.conv.gemm import POINTER, Gemm
from syncer.conv.ir import Dialect, body_of, function
from syncer.conv.launch import Launch, Plan, Pointer
from syncer.conv.matrix_cores import MatrixCore

KERNEL = "conv"


class Kernel(ABC):
    """A kernel of the built-in suite. Each form fills in its body."""

    workgroups: int
    workgroup_size: int
    trips: int
    """Of its only loop."""
    loads: int
    """By each work-item."""
    vgprs: int | None
    """The register allocator's budget."""

    def __init__(self, case: ConvCase, gpu: str, gemm: Gemm, core: MatrixCore | None) -> None:
        [self.form] = case.forms
        self.case, self.gpu, self.gemm, self.core = case, gpu, gemm, core

    def plan(self, symbol: str = KERNEL) -> Plan:
        """How to launch the kernel, which has this name in its module."""
        gemm, grid, workgroup = self.gemm, (self.workgroups, 1, 1), (self.workgroup_size, 1, 1)
        pointers = tuple(Pointer(tensor.name) for tensor in (gemm.left, gemm.right, gemm.result))
        return Plan(
            self.case,
            (Launch(symbol, grid, workgroup, pointers),),
            must_hold=self.core.mnemonic if self.core else None,
            is_ieee=not self.core,
            trips=self.trips,
            loads=self.loads,
        )

    def source(self, dialect: Dialect) -> str:
        gemm, size = self.gemm, self.workgroup_size
        left, right, result = gemm.left.name, gemm.right.name, gemm.result.name
        pointers = ", ".join(f"{POINTER} noalias %{name}" for name in (left, right, result))
        budget = f' "amdgpu-num-vgpr"="{self.vgprs}"' if self.vgprs else ""
        definitions = "\n\n".join(dict.fromkeys([*self._definitions(dialect), *self._multiplier()]))
        return f"""\
; {self.case}
; For {self.gpu}, in {self.workgroups} workgroups of {size}. In each group g,
;   {result}[row, column] = the sum over step of {left}[row, step] * {right}[step, column]
;   {gemm.legend()}
target triple = "{dialect.triple}"

define amdgpu_kernel void @{KERNEL}({pointers}) #0 {{
{body_of(self._body())}
}}

{definitions}

declare i32 @llvm.amdgcn.workgroup.id.x()
declare i32 @llvm.amdgcn.workitem.id.x()

; With implicit arguments HIP would set up hostcalls, which not every machine allows.
attributes #0 = {{ "amdgpu-no-implicitarg-ptr"
                  "amdgpu-flat-work-group-size"="{size},{size}"{budget} }}
"""

    @abstractmethod
    def _body(self) -> Iterable[str]:
        """The kernel's labels and instructions."""

    @abstractmethod
    def _definitions(self, dialect: Dialect) -> Iterable[str]:
        """What the body uses, apart from `@multiply.add`."""

    @property
    def _sum(self) -> str:
        """The type of a lane's part of a tile of sums."""
        scalar = self.gemm.result.element.sum.ir
        return f"<{self.core.results} x {scalar}>" if self.core else scalar

    @property
    def _operand(self) -> str:
        return self.core.operand if self.core else self.gemm.left.element.ir

    def _multiplier(self) -> Iterator[str]:
        """`@multiply.add`, which is one matrix instruction or one product."""
        operand, total = self._operand, self._sum
        head = f"{total} @multiply.add({operand} %a, {operand} %b, {total} %sum)"
        if self.core:
            arguments = self.core.arguments(f"{operand} %a", f"{operand} %b", f"{total} %sum")
            callee, lines = f"{total} @llvm.amdgcn.{self.core.intrinsic}", []
        elif self.gemm.left.element.is_integer:
            lines = [f"%{name}.wide = sext {operand} %{name} to {total}" for name in "ab"]
            lines += ["%product = mul i32 %a.wide, %b.wide", "%new = add i32 %sum, %product"]
            yield function(head, [*lines, "ret i32 %new"])
            return
        else:
            widen = "bitcast" if operand == total else "fpext"
            lines = [f"%{name}.wide = {widen} {operand} %{name} to {total}" for name in "ab"]
            arguments = ["float %a.wide", "float %b.wide", "float %sum"]
            callee = "float @llvm.fma.f32"
        lines += [f"%new = call {callee}({', '.join(arguments)})", f"ret {total} %new"]
        yield function(head, lines)
        yield f"declare {callee}({', '.join(word.rpartition(' ')[0] for word in arguments)})"


def ceiling(number: int, divisor: int) -> int:
    return -(-number // divisor)
