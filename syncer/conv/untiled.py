"""The forms `direct`, `matrix` and `spill`, which load from global memory into registers."""

from collections.abc import Iterator
from itertools import product

from syncer.conv.cases.case import ConvCase, Form, Grid
from syncer.conv.epilogue import epilogue
from syncer.conv.gemm import Gemm, split
from syncer.conv.ir import POINTER, Dialect, function
from syncer.conv.kernel import Kernel, ceiling
from syncer.conv.matrix_cores import MatrixCore, matrix_core
from syncer.conv.tensors import Tensor

_DIRECT_WORKGROUP = 64


class UntiledKernel(Kernel):
    """A kernel in which each worker sums a block of tiles.

    On a matrix core a worker is a wave, and a tile is 16x16. Otherwise a worker is a work-item, and
    a tile is one element. The block is one tile, except in the form that is to spill.
    """

    def __init__(self, case: ConvCase, gpu: str) -> None:
        core = None if case.forms == (Form.DIRECT,) else matrix_core(gpu, case.type)
        super().__init__(case, gpu, Gemm(case), core)
        self._tile, self._depth = (core.side, core.depth) if core else (1, self._inputs)
        tiles, vgprs = _pressure(core) if self.form is Form.SPILL else (Grid(1, 1), None)
        self._down, self._across = case.options.tiles or tiles
        self.vgprs = case.options.vgprs or vgprs
        self._blocks = {
            "g": case.groups,
            "block.row": ceiling(self.gemm.rows, self._down * self._tile),
            "block.column": ceiling(self.gemm.columns, self._across * self._tile),
        }
        self._workers = case.groups * self._blocks["block.row"] * self._blocks["block.column"]
        self.workgroup = core.wave if core else _DIRECT_WORKGROUP, 1, 1
        groups, rows, columns = self._blocks.values()
        across, *others = (columns, rows, groups) if case.options.shapes else (self._workers, 1, 1)
        self.grid = across if core else ceiling(across, _DIRECT_WORKGROUP), others[0], others[1]
        self.trips = ceiling(self.gemm.steps, self._depth)
        self.loads = self.trips * (self._down + self._across) * self._inputs

    def _definitions(self, dialect: Dialect) -> Iterator[str]:
        gemm, branches = self.gemm, self.form is Form.DIRECT and self._inputs == 1
        yield gemm.loader(gemm.left, "row", branches)
        yield gemm.loader(gemm.right, "column", branches)
        yield gemm.storer()
        yield from epilogue(gemm, 1)
        if self._gathers:
            yield self._gatherer(gemm.left, "row")
            yield self._gatherer(gemm.right, "column")
        if self.core:
            yield self._scatterer(self.core)

    @property
    def _gathers(self) -> bool:
        return bool(self.core) or self._inputs > 1

    def _body(self) -> Iterator[str]:
        gemm, core, total = self.gemm, self.core, self._sum
        tiles = list(product(range(self._down), range(self._across)))
        operand = self._operand
        load, rest = ("gather", gemm.context) if self._gathers else ("load", gemm.far_arguments)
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
                    f"%{tensor.name}, i32 %g, i32 %{index}.{i}{own}, i32 %step{own}{rest})"
                )
        for i, j in tiles:
            yield (
                f"%new.{i}.{j} = call {total} @multiply.add({operand} %{gemm.left.name}.{i}, "
                f"{operand} %{gemm.right.name}.{j}, {total} %sum.{i}.{j})"
            )
        yield f"%step.next = add i32 %step, {self._depth}"
        yield f"%more = icmp ult i32 %step.next, {gemm.value('extent.step')}"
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
            rest = gemm.context if core else gemm.far_arguments
            yield f"call void @{store}.{name}({arguments}{rest})"
        yield from ("br label %exit", "exit:", "ret void")

    def _place(self) -> Iterator[str]:
        """Defines %g, and the first row and column of each tile."""
        core, is_flat = self.core, not self.case.options.shapes
        if is_flat:
            yield "%workgroup = call i32 @llvm.amdgcn.workgroup.id.x()"
        else:
            yield from self._block_by_axes("block.column" if core else "workgroup")
        yield from self._work_item()
        if core:
            yield f"%lane = urem i32 %item, {core.side}"
            yield f"%band = udiv i32 %item, {core.side}"
            yield f"%band.step = mul i32 %band, {0 if core.is_mirrored else core.inputs}"
            yield "br label %start"
        elif is_flat:
            yield f"%first = mul i32 %workgroup, {self.workgroup_size}"
            yield "%worker = add i32 %first, %item"
            yield f"%has.work = icmp ult i32 %worker, {self._workers}"
            yield "br i1 %has.work, label %start, label %exit"
        else:
            # A wave then has one row, so it can read the left operand with scalar loads.
            yield "%packet = call ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()"
            yield "%packet.size = getelementptr inbounds i8, ptr addrspace(4) %packet, i64 4"
            yield "%items.given = load i16, ptr addrspace(4) %packet.size, align 4"
            yield "%items = zext i16 %items.given to i32"
            yield "%first = mul i32 %workgroup, %items"
            yield "%block.column = add i32 %first, %item"
            yield f"%has.work = icmp slt i32 %block.column, {self.gemm.value('extent.column')}"
            yield "br i1 %has.work, label %start, label %exit"
        yield "start:"
        if is_flat:
            yield from split("workgroup" if core else "worker", self._blocks)
        for index, count in (("row", self._down), ("column", self._across)):
            yield f"%{index}.0 = mul i32 %block.{index}, {count * self._tile}"
            for i in range(count):
                if i:
                    yield f"%{index}.{i} = add i32 %{index}.0, {i * self._tile}"
                if core:
                    yield f"%{index}.{i}.own = add i32 %{index}.{i}, %lane"
        yield "br label %loop"

    def _gatherer(self, tensor: Tensor, index: str) -> str:
        """`@gather.NAME` loads a lane's part of an operand: some steps of one row or column."""
        gemm, kind, operand, so_far = self.gemm, tensor.element.ir, self._operand, "poison"
        vector, place = f"<{self._inputs} x {kind}>", f"{POINTER} %base, i32 %g, i32 %{index}"
        lines = []
        for i in range(self._inputs):
            lines += [
                f"%step.{i} = add i32 %step, {i}",
                f"%value.{i} = call {kind} @load.{tensor.name}({place}, "
                f"i32 %step.{i}{gemm.far_arguments})",
                f"%values.{i} = insertelement {vector} {so_far}, {kind} %value.{i}, i32 {i}",
            ]
            so_far = f"%values.{i}"
        lines += [f"%packed = bitcast {vector} {so_far} to {operand}", f"ret {operand} %packed"]
        return function(f"{operand} @gather.{tensor.name}({place}, i32 %step{gemm.context})", lines)

    def _scatterer(self, core: MatrixCore) -> str:
        """`@scatter.NAME` stores a lane's part of a tile of sums: some rows of one column."""
        gemm, name, kind = self.gemm, self.gemm.result.name, self.gemm.left.element.sum.ir
        lines = [f"%down = mul i32 %band, {core.run}", "%row = add i32 %top, %down"]
        for i, row in enumerate(core.rows):
            lines += [
                f"%row.{i} = add i32 %row, {row}",
                f"%sum.{i} = extractelement {self._sum} %sums, i32 {i}",
                f"call void @store.{name}({POINTER} %base, i32 %g, i32 %row.{i}, i32 %column, "
                f"{kind} %sum.{i}{gemm.far_arguments})",
            ]
        place = f"{POINTER} %base, i32 %g, i32 %top, i32 %band, i32 %column"
        head = f"void @scatter.{name}({place}, {self._sum} %sums{gemm.context})"
        return function(head, [*lines, "ret void"])


def _pressure(core: MatrixCore | None) -> tuple[Grid, int]:
    """A block's tiles, and a budget of VGPRs that its sums do not fit."""
    if not core:
        return Grid(6, 5), 32
    return (Grid(3, 3), 24) if core.wave == 64 else (Grid(2, 2), 48 if core.is_mirrored else 32)
