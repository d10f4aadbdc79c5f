"""The tiled form: a workgroup's waves share blocks of both operands through LDS.

Each trip of the loop fills the blocks, meets at a barrier, starts the next loads, multiplies, and
meets again. Buffer loads give 0 for the padding and past the edges.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from syncer.conv.cases.case import ConvCase, Grid
from syncer.conv.epilogue import epilogue
from syncer.conv.gemm import BUFFER_MARGIN, Gemm, split
from syncer.conv.ir import (
    BUFFER,
    DIRECT_LOAD,
    LDS,
    POINTER,
    WIDEST,
    Dialect,
    Vector,
    descriptor_maker,
    function,
)
from syncer.conv.kernel import Kernel, ceiling
from syncer.conv.matrix_cores import matrix_core
from syncer.conv.tensors import Tensor

_BYTES_A_ROW = 64
# Without a matrix core, a wave's tile has a lane for each sum, and this many columns.
_PLAIN_COLUMNS = 8
_ONLY_VMCNT_0 = {False: 0x0F70, True: 0x3F70}
"""The operand of `s_waitcnt` for gfx9, and for gfx10."""


@dataclass(frozen=True)
class Staging:
    """The copy of one operand's block from global memory to LDS.

    The block is cut into chunks, which are vectors where the layout allows. In LDS, a line is a row
    of the left operand or a column of the right one. Its steps lie side by side, unless the case
    asks for the transposed layout.
    """

    gemm: Gemm
    tensor: Tensor
    index: str
    """`row` or `column`."""
    extent: int
    """The block's rows or columns."""
    steps: int
    workgroup_size: int
    direct_sizes: tuple[int, ...]
    """The bytes that a lane may load straight into LDS, the most first."""

    @cached_property
    def direct_size(self) -> int | None:
        """The bytes of one load straight into LDS. None if the block goes through registers."""
        run = self.gemm.run(self.tensor, "step") * self.tensor.element.size
        return next((size for size in self.direct_sizes if run % size == 0), None)

    @cached_property
    def chunk(self) -> Vector:
        element = self.tensor.element
        if self.direct_size:
            return Vector(element, self.direct_size // element.size)
        along, extent = (
            (self.index, self.extent) if self._runs_along_lines else ("step", self.steps)
        )
        longest = WIDEST // element.size
        return Vector(element, math.gcd(self.gemm.run(self.tensor, along), extent, longest))

    @property
    def turns(self) -> int:
        """The chunks that each work-item copies. In the last turn, some may be copied again."""
        return ceiling(self._chunks, self.workgroup_size)

    @cached_property
    def strides(self) -> dict[str, int]:
        """The elements in LDS from one `line` to the next, and from one `step` to the next."""
        size = self.tensor.element.size
        padding = 0 if self.direct_size else WIDEST // size  # a direct load can leave no gaps
        if self.gemm.case.options.lds != "transposed":
            return {"line": self.steps + padding, "step": 1}
        # Pairs of accesses are merged in one way at multiples of 256 bytes, and in others if not.
        aligned = ceiling(self.extent * size, 256) * 256 // size
        return {"line": 1, "step": aligned if self.index == "row" else self.extent + padding}

    @property
    def lds_bytes(self) -> int:
        elements = max(self.extent * self.strides["line"], self.steps * self.strides["step"])
        return elements * self.tensor.element.size

    def array(self, stage: int) -> str:
        return f"@{self.tensor.name}.block.{stage}"

    def fetch(self, result: str, step: str, turn: int) -> str:
        """The call that loads a chunk into registers."""
        callee = f"{self.chunk.ir} @fetch.{self.tensor.name}"
        return f"{result} = call {callee}({self._source(step, turn)}{self.gemm.far_arguments})"

    def put(self, value: str, stage: int, turn: int) -> str:
        arguments = f"{LDS} {self.array(stage)}, i32 %item, i32 {turn}, {self.chunk.ir} {value}"
        return f"call void @put.{self.tensor.name}({arguments})"

    def copy(self, step: str, stage: int, turn: int) -> str:
        """The call that loads a chunk straight into LDS."""
        arguments = f"{self._source(step, turn)}, {LDS} {self.array(stage)}, i32 %wave.first"
        return f"call void @copy.{self.tensor.name}({arguments}{self.gemm.far_arguments})"

    def definitions(self, stages: int) -> Iterator[str]:
        name, kind = self.tensor.name, self.tensor.element.ir
        elements = self.lds_bytes // self.tensor.element.size
        array = f"internal addrspace(3) global [{elements} x {kind}] poison"
        yield "\n".join(f"{self.array(stage)} = {array}, align 16" for stage in range(stages))
        yield self.gemm.locator(self.tensor, self.index, "step")
        source = f"{BUFFER} %buffer, i32 %g, i32 %first, i32 %first.step, i32 %item, i32 %turn"
        rest = self.gemm.far_context
        if self.direct_size:
            head = f"void @copy.{name}({source}, {LDS} %block, i32 %wave.first{rest})"
            yield function(head, [*self._locate(), *self._copy()])
            yield f"declare {DIRECT_LOAD}({BUFFER}, {LDS}, i32, i32, i32, i32, i32)"
            return
        loading = [*self._locate(), *self.chunk.load("value", "%offset", "%group.offset")]
        vector = self.chunk.ir
        yield function(
            f"{vector} @fetch.{name}({source}{rest})", [*loading, f"ret {vector} %value"]
        )
        head = f"void @put.{name}({LDS} %block, i32 %item, i32 %turn, {vector} %value)"
        yield function(head, [*self._place(), *self._put(), "ret void"])
        yield from self.chunk.declarations

    @property
    def _runs_along_lines(self) -> bool:
        """Whether memory runs along the rows or columns, and not along the steps."""
        return not self.direct_size and self.gemm.run(self.tensor, self.index) > 1

    @property
    def _chunks(self) -> int:
        return self.extent * self.steps // self.chunk.length

    def _source(self, step: str, turn: int) -> str:
        start = f"i32 %g, i32 %first.{self.index}, i32 {step}"
        return f"{BUFFER} %{self.tensor.name}.buffer, {start}, i32 %item, i32 {turn}"

    def _place(self) -> Iterator[str]:
        """Defines the chunk's %line and %step in the block."""
        inner, outer = ("line", "step") if self._runs_along_lines else ("step", "line")
        across = (self.extent if self._runs_along_lines else self.steps) // self.chunk.length
        yield f"%before = mul i32 %turn, {self.workgroup_size}"
        yield "%number = add i32 %before, %item"
        yield f"%chunk = urem i32 %number, {self._chunks}"
        yield f"%{outer} = udiv i32 %chunk, {across}"
        yield f"%within = urem i32 %chunk, {across}"
        yield f"%{inner} = mul i32 %within, {self.chunk.length}"

    def _locate(self) -> Iterator[str]:
        """Defines %offset in group 0, and the %group.offset that is the same in every lane."""
        yield from self._place()
        yield "%at.line = add i32 %first, %line"
        yield "%at.step = add i32 %first.step, %step"
        name, place = self.tensor.name, f"i32 0, i32 %at.line, i32 %at.step{self.gemm.far_context}"
        yield f"%offset = call i32 @locate.{name}({place})"
        yield f"%group.offset = mul i32 %g, {self.gemm.value(f'{name}.group.bytes')}"

    def _copy(self) -> Iterator[str]:
        yield "%wave.number = add i32 %before, %wave.first"
        yield f"%wave.chunk = urem i32 %wave.number, {self._chunks}"
        yield f"%to = getelementptr {self.chunk.ir}, {LDS} %block, i32 %wave.chunk"
        place = "i32 %offset, i32 %group.offset, i32 0, i32 0"
        yield f"call {DIRECT_LOAD}({BUFFER} %buffer, {LDS} %to, i32 {self.direct_size}, {place})"
        yield "ret void"

    def _put(self) -> Iterator[str]:
        kind, vector = self.tensor.element.ir, self.chunk.ir
        stride = self.strides["line" if self._runs_along_lines else "step"]
        yield f"%down = mul i32 %line, {self.strides['line']}"
        yield f"%across = mul i32 %step, {self.strides['step']}"
        yield "%place = add i32 %down, %across"
        yield f"%to = getelementptr inbounds {kind}, {LDS} %block, i32 %place"
        if stride == 1:
            yield f"store {vector} %value, {LDS} %to, align {self.chunk.size}"
            return
        # LLVM puts two stores in order when it merges them, so some come in reverse. Only one
        # operand's do, since swapping the same steps of both would leave every sum as it was.
        is_reversed = self.strides["line"] == 1 and self.index == "row"
        for i in sorted(range(self.chunk.length), reverse=is_reversed):
            yield f"%value.{i} = extractelement {vector} %value, i32 {i}"
            yield f"%to.{i} = getelementptr inbounds {kind}, {LDS} %to, i32 {i * stride}"
            yield f"store {kind} %value.{i}, {LDS} %to.{i}"

    def reader(self, fragment: Vector, operand: str) -> str:
        """`@read.NAME`, which gives a lane's elements for one multiplication, as the operand."""
        kind, stride = self.tensor.element.ir, self.strides["step"]
        lines = [
            f"%start = getelementptr inbounds {kind}, {LDS} %block, i32 %own",
            f"%at = getelementptr inbounds {kind}, {LDS} %start, i32 %further",
        ]
        if stride == 1:
            lines.append(f"%value = load {operand}, {LDS} %at, align {min(fragment.size, WIDEST)}")
        else:
            so_far = "poison"
            for i in range(fragment.length):
                lines += [
                    f"%at.{i} = getelementptr inbounds {kind}, {LDS} %at, i32 {i * stride}",
                    f"%value.{i} = load {kind}, {LDS} %at.{i}",
                    f"%all.{i} = insertelement {fragment.ir} {so_far}, {kind} %value.{i}, i32 {i}",
                ]
                so_far = f"%all.{i}"
            lines.append(f"%value = bitcast {fragment.ir} {so_far} to {operand}")
        head = f"{operand} @read.{self.tensor.name}({LDS} %block, i32 %own, i32 %further)"
        return function(head, [*lines, f"ret {operand} %value"])


class TiledKernel(Kernel):
    """A kernel in the tiled form."""

    def __init__(self, case: ConvCase, gpu: str) -> None:
        options = case.options
        sides = [options.tile_size] if options.tile_size else [32, 16]
        core = next(filter(None, (matrix_core(gpu, case.type, side) for side in sides)), None)
        gemm = Gemm(case, channels_last=case.layouts[1].endswith("C"))
        super().__init__(case, gpu, gemm, core)
        self._is_rdna = gpu.startswith("gfx1")
        self._wave = 32 if self._is_rdna else 64
        self._tile = (
            Grid(core.side, core.side)
            if core
            else Grid(self._wave // _PLAIN_COLUMNS, _PLAIN_COLUMNS)
        )
        self._waves, self._tiles = options.waves or Grid(2, 2), options.tiles or Grid(2, 2)
        self._stages, self.vgprs = options.stages or 1, options.vgprs
        self._steps = _BYTES_A_ROW // gemm.left.element.size
        waves = math.prod(self._waves)
        self.workgroup = (self._wave, waves, 1) if options.shapes else (self._wave * waves, 1, 1)
        rows, columns = map(math.prod, zip(self._waves, self._tiles, self._tile, strict=True))
        direct = _direct_sizes(gpu) if options.lds == "direct" else ()
        self._stagings = [
            Staging(gemm, tensor, index, extent, self._steps, self.workgroup_size, direct)
            for tensor, index, extent in ((gemm.left, "row", rows), (gemm.right, "column", columns))
        ]
        self._blocks = {
            "g": case.groups,
            "block.row": ceiling(gemm.rows, rows),
            "block.column": ceiling(gemm.columns, columns),
        }
        groups, down, across = self._blocks.values()
        self.grid = (across, down, groups) if options.shapes else (groups * down * across, 1, 1)
        self.trips = ceiling(gemm.steps, self._steps * self._stages)
        # Elements from LDS count too, since they take the emulator as long.
        reads = (
            sum(self._tiles) * self._steps // (core.depth if core else 1) * self._fragment.length
        )
        self.loads = self.trips * self._stages * (reads + sum(s.turns for s in self._stagings))
        self.has_direct_loads = any(staging.direct_size for staging in self._stagings)
        self.lds_bytes = self._stages * sum(staging.lds_bytes for staging in self._stagings)

    @property
    def _fragment(self) -> Vector:
        """What a lane reads from LDS for one multiplication."""
        return Vector(self.gemm.left.element, self._inputs)

    @property
    def _sums(self) -> list[tuple[int, int]]:
        return list(product(range(self._tiles.down), range(self._tiles.across)))

    def _chunks(self, is_direct: bool) -> Iterator[tuple[Staging, int, int, str]]:
        """Each chunk that a work-item copies in one trip: its stage, its turn, and a name."""
        for stage, staging in product(range(self._stages), self._stagings):
            if bool(staging.direct_size) == is_direct:
                for turn in range(staging.turns):
                    yield staging, stage, turn, f"%{staging.tensor.name}.chunk.{stage}.{turn}"

    def _body(self) -> Iterator[str]:
        total, last = self._sum, self._stages * self._steps
        fetched, copied = list(self._chunks(is_direct=False)), list(self._chunks(is_direct=True))
        yield from self._place()
        for staging, stage, turn, name in fetched:
            yield staging.fetch(f"{name}.first", str(stage * self._steps), turn)
        yield from (
            "br label %loop",
            "loop:",
            "%step = phi i32 [ 0, %entry ], [ %step.next, %loop ]",
        )
        for i, j in self._sums:
            start, end = f"%sum.{i}.{j}.0", f"%sum.{i}.{j}.{last}"
            yield f"{start} = phi {total} [ zeroinitializer, %entry ], [ {end}, %loop ]"
        for staging, _, _, name in fetched:
            sources = f"[ {name}.first, %entry ], [ {name}.next, %loop ]"
            yield f"{name} = phi {staging.chunk.ir} {sources}"
        yield f"%step.next = add i32 %step, {last}"
        for stage in range(self._stages):
            yield f"%step.{stage} = add i32 %step, {stage * self._steps}"
            yield f"%step.next.{stage} = add i32 %step.next, {stage * self._steps}"
        yield from (
            staging.copy(f"%step.{stage}", stage, turn) for staging, stage, turn, _ in copied
        )
        yield from (staging.put(name, stage, turn) for staging, stage, turn, name in fetched)
        # Before LLVM 22 no fence waits for direct loads. A lone wave leaves that to the compiler.
        if copied and self.workgroup_size > self._wave:
            yield f"call void @llvm.amdgcn.s.waitcnt(i32 {_ONLY_VMCNT_0[self._is_rdna]})"
        yield "call void @barrier()"
        for staging, stage, turn, name in fetched:
            yield staging.fetch(f"{name}.next", f"%step.next.{stage}", turn)
        yield from self._multiply()
        yield "call void @barrier()"
        yield f"%more = icmp ult i32 %step.next, {self.gemm.value('extent.step')}"
        yield from ("br i1 %more, label %loop, label %finish", "finish:")
        for i, j in self._sums:
            yield f"%top.{i}.{j} = add i32 %top, {i * self._tile.down}"
            yield f"%column.{i}.{j} = add i32 %column, {j * self._tile.across}"
            place = f"i32 %g, i32 %top.{i}.{j}, i32 %band, i32 %column.{i}.{j}"
            buffer = f"{BUFFER} %{self.gemm.result.name}.buffer"
            sums = f"{total} %sum.{i}.{j}.{last}"
            yield f"call void @scatter({buffer}, {place}, {sums}{self.gemm.context})"
        yield "ret void"

    def _place(self) -> Iterator[str]:
        """Defines the buffers, the workgroup's block, and the lane's place in it."""
        core, gemm = self.core, self.gemm
        if not self.case.options.shapes:
            yield "%workgroup = call i32 @llvm.amdgcn.workgroup.id.x()"
        yield from self._work_item()
        if self.gpu.startswith("gfx12"):
            yield "%wave = call i32 @llvm.amdgcn.wave.id()"
        else:
            yield f"%wave.own = udiv i32 %item, {self._wave}"
            yield "%wave = call i32 @llvm.amdgcn.readfirstlane.i32(i32 %wave.own)"
        yield f"%wave.first = mul i32 %wave, {self._wave}"
        yield f"%in.wave = urem i32 %item, {self._wave}"
        yield from split("in.wave", {"band": 0, "lane": self._tile.across})
        yield f"%band.step = mul i32 %band, {core.inputs if core and not core.is_mirrored else 0}"
        yield from split("wave", {"wave.row": self._waves.down, "wave.column": self._waves.across})
        is_flat, margin = not self.case.options.shapes, BUFFER_MARGIN * gemm.is_far
        yield from split("workgroup", self._blocks) if is_flat else self._block_by_axes()
        for name in (gemm.left.name, gemm.right.name, gemm.result.name):
            yield f"%{name}.start = getelementptr i8, {POINTER} %{name}, i32 {-margin}"
            yield f"%{name}.reach = add i32 {gemm.value(f'{name}.bytes')}, {margin}"
            base = f"{POINTER} %{name}.start, i32 %{name}.reach"
            yield f"%{name}.buffer = call {BUFFER} @buffer({base})"
        for staging, tiles, side in zip(self._stagings, self._tiles, self._tile, strict=True):
            index = staging.index
            yield f"%first.{index} = mul i32 %block.{index}, {staging.extent}"
            yield f"%wave.{index}.first = mul i32 %wave.{index}, {tiles * side}"
            own = "band" if index == "row" and not core else "lane"
            yield f"%own.{index} = add i32 %wave.{index}.first, %{own}"
            yield f"%own.{index}.start = mul i32 %own.{index}, {staging.strides['line']}"
            yield f"%own.{index}.step = mul i32 %band.step, {staging.strides['step']}"
            yield f"%own.{index}.place = add i32 %own.{index}.start, %own.{index}.step"
        yield "%top = add i32 %first.row, %wave.row.first"
        yield "%column = add i32 %first.column, %own.column"

    def _multiply(self) -> Iterator[str]:
        """The IR of one trip's products. `%sum.I.J.N` is a tile after its first N steps."""
        depth, operand, total = self.core.depth if self.core else 1, self._operand, self._sum
        for done in range(0, self._stages * self._steps, depth):
            stage, step = divmod(done, self._steps)
            for staging, tiles, side in zip(self._stagings, self._tiles, self._tile, strict=True):
                for i in range(tiles):
                    start = f"{LDS} {staging.array(stage)}, i32 %own.{staging.index}.place"
                    further = i * side * staging.strides["line"] + step * staging.strides["step"]
                    read = f"@read.{staging.tensor.name}({start}, i32 {further})"
                    yield f"%{staging.index}.{i}.at.{done} = call {operand} {read}"
            for i, j in self._sums:
                factors = f"{operand} %row.{i}.at.{done}, {operand} %column.{j}.at.{done}"
                call = f"call {total} @multiply.add({factors}, {total} %sum.{i}.{j}.{done})"
                yield f"%sum.{i}.{j}.{done + depth} = {call}"

    def _definitions(self, dialect: Dialect) -> Iterator[str]:
        for staging in self._stagings:
            yield from staging.definitions(self._stages)
            yield staging.reader(self._fragment, self._operand)
        yield from descriptor_maker(dialect, self._is_rdna)
        is_alone = self.workgroup_size == self._wave
        scope, barrier = ("wavefront", "wave.barrier") if is_alone else ("workgroup", "s.barrier")
        yield function(
            "void @barrier()",
            [
                f'fence syncscope("{scope}") release',
                f"call void @llvm.amdgcn.{barrier}()",
                f'fence syncscope("{scope}") acquire',
                "ret void",
            ],
        )
        yield from self._scatterer()
        yield (
            f"declare void @llvm.amdgcn.{barrier}()\n"
            "declare void @llvm.amdgcn.s.waitcnt(i32)\n"
            "declare i32 @llvm.amdgcn.wave.id()\n"
            "declare i32 @llvm.amdgcn.readfirstlane.i32(i32)"
        )

    def _scatterer(self) -> Iterator[str]:
        """`@scatter` stores a lane's part of a tile, as vectors where its rows are neighbours."""
        core, result = self.core, self.gemm.result
        rows, run = (core.rows, core.run) if core else ([0], 1)
        longest = WIDEST // result.element.size
        vector = Vector(result.element, math.gcd(self.gemm.run(result, "row"), run, longest))
        gemm, kind = self.gemm, self.gemm.left.element.sum.ir
        sums, part = f"<{len(rows)} x {kind}>", f"<{vector.length} x {kind}>"
        lines = [f"%down = mul i32 %band, {run}", "%row = add i32 %top, %down"]
        lines += [f"%all = bitcast {self._sum} %sums to {sums}"]
        for i in range(0, len(rows), vector.length):
            chosen = ", ".join(f"i32 {i + place}" for place in range(vector.length))
            own, row = f"{part} %part.{i}", f"i32 %g, i32 %row.{i}"
            cast = f"{'bitcast' if part == vector.ir else 'fptrunc'} {own} to {vector.ir}"
            fused = f"call {vector.ir} @epilogue({own}, {row}{gemm.context})"
            lines += [
                f"%row.{i} = add i32 %row, {rows[i]}",
                f"%offset.{i} = call i32 @locate.{result.name}({row}, i32 %column"
                f"{gemm.far_arguments})",
                f"%part.{i} = shufflevector {sums} %all, {sums} poison, "
                f"<{vector.length} x i32> <{chosen}>",
                f"%value.{i} = {fused if self.case.epilogue else cast}",
                *vector.store(f"value.{i}", f"%offset.{i}"),
            ]
        place = f"{BUFFER} %buffer, i32 %g, i32 %top, i32 %band, i32 %column"
        yield function(
            f"void @scatter({place}, {self._sum} %sums{gemm.context})", [*lines, "ret void"]
        )
        yield from epilogue(gemm, vector.length)
        yield self.gemm.locator(result, "row", "column")
        yield from vector.declarations


def _direct_sizes(gpu: str) -> tuple[int, ...]:
    if gpu == "gfx950":
        return 16, 4
    return (4,) if gpu.startswith(("gfx9", "gfx10")) else ()
