"""One case, in one form and for one GPU, as LLVM IR."""

from collections.abc import Iterator
from itertools import product

from syncer.validate.cases.case import ConvCase, Operation
from syncer.validate.cases.options import Form
from syncer.validate.conv.gemm import POINTER, Gemm, split
from syncer.validate.conv.matrix_cores import TILE, MatrixCore, matrix_core
from syncer.validate.conv.tensors import ELEMENTS, Tensor, tensors
from syncer.validate.toolchain import TRIPLE

KERNEL = "conv"

# Indices have 32 bits, with room for the work-items that are past a matrix's edge.
_LARGEST = 1 << 30
_DIRECT_WORKGROUP = 64


def objection(case: ConvCase, gpu: str) -> str | None:
    """Why the case has no kernel in its form."""
    if case.type not in ELEMENTS:
        return f"the built-in kernels are for {', '.join(ELEMENTS)}, and not {case.type}"
    if case.is_8_bit and case.operation is not Operation.FORWARD:
        return f"{case.type} is forward only"
    spans = (
        max(a.size + a.before + a.after + a.stride, a.dilation) for a in (case.height, case.width)
    )
    if max(*spans, *(tensor.size for tensor in tensors(case))) > _LARGEST:
        return "the built-in kernels take tensors of up to 1 GiB, and padded sides of up to 2^30"
    if case.forms == (Form.MATRIX,) and not matrix_core(gpu, case.type):
        return f"{gpu} has no matrix instruction for {case.type} that syncer knows"
    return None


class Kernel:
    """Each worker sums a block of tiles.

    On a matrix core a worker is a wave, and a tile is 16x16. Otherwise a worker is a work-item, and
    a tile is one element. The block is one tile, except in the form that is to spill.
    """

    def __init__(self, case: ConvCase, gpu: str) -> None:
        [self.form] = case.forms
        self.case, self.gpu, self.gemm = case, gpu, Gemm(case)
        self.core = core = None if self.form is Form.DIRECT else matrix_core(gpu, case.type)
        self._tile, self._depth = (TILE, core.depth) if core else (1, 1)
        self._down, self._across, self._registers = (
            _pressure(core) if self.form is Form.SPILL else (1, 1, 0)
        )
        self._blocks = {
            "g": case.groups,
            "block.row": _ceiling(self.gemm.rows, self._down * self._tile),
            "block.column": _ceiling(self.gemm.columns, self._across * self._tile),
        }
        self._workers = case.groups * self._blocks["block.row"] * self._blocks["block.column"]
        self.workgroup_size = core.wave if core else _DIRECT_WORKGROUP
        self.workgroups = self._workers if core else _ceiling(self._workers, _DIRECT_WORKGROUP)
        self.trips = _ceiling(self.gemm.steps, self._depth)
        """Of its only loop."""
        self.loads = self.trips * (self._down + self._across) * (core.inputs if core else 1)
        """By each work-item."""

    @property
    def needs_positive_inputs(self) -> bool:
        """On real gfx11, a float WMMA is inexact for negative terms: ROCm/rocm-systems#12056."""
        return bool(self.core and self.core.is_mirrored and not self.gemm.left.element.is_integer)

    def source(self) -> str:
        gemm, size, branches = self.gemm, self.workgroup_size, self.form is Form.DIRECT
        left, right, result = gemm.left.name, gemm.right.name, gemm.result.name
        helpers = [
            gemm.loader(gemm.left, "row", branches),
            gemm.loader(gemm.right, "column", branches),
            gemm.storer(),
            *(self._matrix_helpers(self.core) if self.core else [self._scalar_multiplier()]),
        ]
        body = "\n".join(line if line.endswith(":") else f"  {line}" for line in self._body())
        pointers = ", ".join(f"{POINTER} noalias %{name}" for name in (left, right, result))
        budget = f' "amdgpu-num-vgpr"="{self._registers}"' if self._registers else ""
        functions = "\n\n".join(helpers)
        return f"""\
; {self.case}
; For {self.gpu}, in {self.workgroups} workgroups of {size}. In each group g,
;   {result}[row, column] = the sum over step of {left}[row, step] * {right}[step, column]
;   {gemm.legend()}
target triple = "{TRIPLE}"

define amdgpu_kernel void @{KERNEL}({pointers}) #0 {{
{body}
}}

{functions}

declare i32 @llvm.amdgcn.workgroup.id.x()
declare i32 @llvm.amdgcn.workitem.id.x()

; With implicit arguments HIP would set up hostcalls, which not every machine allows.
attributes #0 = {{ "amdgpu-no-implicitarg-ptr"
                  "amdgpu-flat-work-group-size"="{size},{size}"{budget} }}
"""

    @property
    def _sum(self) -> str:
        scalar = self.gemm.result.element.sum.ir
        return f"<{self.core.results} x {scalar}>" if self.core else scalar

    def _body(self) -> Iterator[str]:
        gemm, core, total = self.gemm, self.core, self._sum
        tiles = list(product(range(self._down), range(self._across)))
        operand, load = (core.operand, "gather") if core else (gemm.left.element.ir, "load")
        yield "entry:"
        yield from self._place()
        yield "loop:"
        yield "%step = phi i32 [ 0, %start ], [ %step.next, %loop ]"
        for i, j in tiles:
            yield f"%sum.{i}.{j} = phi {total} [ zeroinitializer, %start ], [ %new.{i}.{j}, %loop ]"
        if core:
            yield "%step.own = add i32 %step, %band.step"
        for tensor, index, count in (
            (gemm.left, "row", self._down),
            (gemm.right, "column", self._across),
        ):
            own = ".own" if core else ""
            for i in range(count):
                yield (
                    f"%{tensor.name}.{i} = call {operand} @{load}.{tensor.name}({POINTER} "
                    f"%{tensor.name}, i32 %g, i32 %{index}.{i}{own}, i32 %step{own})"
                )
        for i, j in tiles:
            yield (
                f"%new.{i}.{j} = call {total} @multiply.add({operand} %{gemm.left.name}.{i}, "
                f"{operand} %{gemm.right.name}.{j}, {total} %sum.{i}.{j})"
            )
        yield f"%step.next = add i32 %step, {self._depth}"
        yield f"%more = icmp ult i32 %step.next, {gemm.steps}"
        yield "br i1 %more, label %loop, label %finish"
        yield "finish:"
        name = gemm.result.name
        for i, j in tiles:
            store, place = (
                ("scatter", f"i32 %row.{i}, i32 %band, i32 %column.{j}.own")
                if core
                else ("store", f"i32 %row.{i}, i32 %column.{j}")
            )
            arguments = f"{POINTER} %{name}, i32 %g, {place}, {total} %new.{i}.{j}"
            yield f"call void @{store}.{name}({arguments})"
        yield from ("br label %exit", "exit:", "ret void")

    def _place(self) -> Iterator[str]:
        """Defines %g, and the first row and column of each tile."""
        yield "%workgroup = call i32 @llvm.amdgcn.workgroup.id.x()"
        yield "%item = call i32 @llvm.amdgcn.workitem.id.x()"
        if core := self.core:
            yield f"%lane = urem i32 %item, {TILE}"
            yield f"%band = udiv i32 %item, {TILE}"
            yield f"%band.step = mul i32 %band, {0 if core.is_mirrored else core.inputs}"
            yield "br label %start"
        else:
            yield f"%first = mul i32 %workgroup, {self.workgroup_size}"
            yield "%worker = add i32 %first, %item"
            yield f"%has.work = icmp ult i32 %worker, {self._workers}"
            yield "br i1 %has.work, label %start, label %exit"
        yield "start:"
        yield from split("workgroup" if core else "worker", self._blocks)
        for index, count in (("row", self._down), ("column", self._across)):
            yield f"%{index}.0 = mul i32 %block.{index}, {count * self._tile}"
            for i in range(count):
                if i:
                    yield f"%{index}.{i} = add i32 %{index}.0, {i * self._tile}"
                if core:
                    yield f"%{index}.{i}.own = add i32 %{index}.{i}, %lane"
        yield "br label %loop"

    def _scalar_multiplier(self) -> str:
        element, total = self.gemm.left.element, self._sum
        widen = "sext" if element.is_integer else "bitcast" if element.ir == total else "fpext"
        lines = [f"%{name}.wide = {widen} {element.ir} %{name} to {total}" for name in "ab"]
        if element.is_integer:
            lines += ["%product = mul i32 %a.wide, %b.wide", "%new = add i32 %sum, %product"]
            return self._multiplier(element.ir, lines)
        lines += ["%new = call float @llvm.fma.f32(float %a.wide, float %b.wide, float %sum)"]
        declaration = "declare float @llvm.fma.f32(float, float, float)"
        return f"{self._multiplier(element.ir, lines)}\n\n{declaration}"

    def _multiplier(self, operand: str, lines: list[str]) -> str:
        head = f"{self._sum} @multiply.add({operand} %a, {operand} %b, {self._sum} %sum)"
        return _function(head, [*lines, f"ret {self._sum} %new"])

    def _matrix_helpers(self, core: MatrixCore) -> Iterator[str]:
        yield _gatherer(core, self.gemm.left, "row")
        yield _gatherer(core, self.gemm.right, "column")
        yield _scatterer(core, self.gemm.result)
        arguments = core.arguments(f"{core.operand} %a", f"{core.operand} %b", f"{self._sum} %sum")
        callee = f"{self._sum} @llvm.amdgcn.{core.intrinsic}"
        yield self._multiplier(core.operand, [f"%new = call {callee}({', '.join(arguments)})"])
        yield f"declare {callee}({', '.join(word.rpartition(' ')[0] for word in arguments)})"


def _pressure(core: MatrixCore | None) -> tuple[int, int, int]:
    """A block's tiles down and across, and a budget of VGPRs that its sums do not fit."""
    if not core:
        return 6, 5, 32
    return (3, 3, 24) if core.wave == 64 else (2, 2, 48 if core.is_mirrored else 32)


def _gatherer(core: MatrixCore, tensor: Tensor, index: str) -> str:
    """A lane's part of an operand: consecutive steps of one row or column."""
    kind, so_far, lines = tensor.element.ir, "poison", []
    vector = f"<{core.inputs} x {kind}>"
    for i in range(core.inputs):
        lines += [
            f"%step.{i} = add i32 %step, {i}",
            f"%value.{i} = call {kind} @load.{tensor.name}({POINTER} %base, i32 %g, i32 %{index}, "
            f"i32 %step.{i})",
            f"%values.{i} = insertelement {vector} {so_far}, {kind} %value.{i}, i32 {i}",
        ]
        so_far = f"%values.{i}"
    lines += [
        f"%packed = bitcast {vector} {so_far} to {core.operand}",
        f"ret {core.operand} %packed",
    ]
    parameters = f"{POINTER} %base, i32 %g, i32 %{index}, i32 %step"
    return _function(f"{core.operand} @gather.{tensor.name}({parameters})", lines)


def _scatterer(core: MatrixCore, tensor: Tensor) -> str:
    """A lane's part of a tile of sums: some rows of one column."""
    kind = tensor.element.sum.ir
    vector = f"<{core.results} x {kind}>"
    between_bands, between_rows = (1, 2) if core.is_mirrored else (core.results, 1)
    lines = [f"%down = mul i32 %band, {between_bands}", "%row = add i32 %top, %down"]
    for i in range(core.results):
        lines += [
            f"%row.{i} = add i32 %row, {i * between_rows}",
            f"%sum.{i} = extractelement {vector} %sums, i32 {i}",
            f"call void @store.{tensor.name}({POINTER} %base, i32 %g, i32 %row.{i}, i32 %column, "
            f"{kind} %sum.{i})",
        ]
    parameters = f"{POINTER} %base, i32 %g, i32 %top, i32 %band, i32 %column, {vector} %sums"
    return _function(f"void @scatter.{tensor.name}({parameters})", [*lines, "ret void"])


def _function(head: str, lines: list[str]) -> str:
    body = "".join(f"  {line}\n" for line in lines)
    return f"define internal {head} alwaysinline {{\n{body}}}"


def _ceiling(number: int, divisor: int) -> int:
    return -(-number // divisor)
