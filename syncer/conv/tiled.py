"""The tiled form: a workgroup's waves share blocks of both operands through LDS.

Each trip of the loop fills the blocks, meets at a barrier, starts the next loads, multiplies, and
meets again. Buffer loads give 0 for the padding and past the edges.
"""

import math
from collections.abc import Iterator
from itertools import product

from syncer.conv.buffers import BUFFER, LDS, WIDEST, Vector, descriptor_maker
from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.options import Grid
from syncer.conv.gemm import POINTER, Gemm, split
from syncer.conv.ir import Dialect, function
from syncer.conv.kernel import Kernel, ceiling
from syncer.conv.matrix_cores import matrix_core
from syncer.conv.staging import Staging

_BYTES_A_ROW = 64
# Without a matrix core, a wave's tile has a lane for each sum, and this many columns.
_PLAIN_COLUMNS = 8
_ONLY_VMCNT_0 = {False: 0x0F70, True: 0x3F70}
"""The operand of `s_waitcnt` for gfx9, and for gfx10."""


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
        self.workgroup_size = math.prod(self._waves) * self._wave
        rows, columns = map(math.prod, zip(self._waves, self._tiles, self._tile, strict=True))
        direct = _direct_sizes(gpu) if options.lds else ()
        self._stagings = [
            Staging(gemm, tensor, index, extent, self._steps, self.workgroup_size, direct)
            for tensor, index, extent in ((gemm.left, "row", rows), (gemm.right, "column", columns))
        ]
        self._blocks = {
            "g": case.groups,
            "block.row": ceiling(gemm.rows, rows),
            "block.column": ceiling(gemm.columns, columns),
        }
        self.workgroups = math.prod(self._blocks.values())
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
        return Vector(self.gemm.left.element, self.core.inputs if self.core else 1)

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
        yield "entry:"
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
        yield f"%more = icmp ult i32 %step.next, {self.gemm.steps}"
        yield from ("br i1 %more, label %loop, label %finish", "finish:")
        for i, j in self._sums:
            yield f"%top.{i}.{j} = add i32 %top, {i * self._tile.down}"
            yield f"%column.{i}.{j} = add i32 %column, {j * self._tile.across}"
            place = f"i32 %g, i32 %top.{i}.{j}, i32 %band, i32 %column.{i}.{j}"
            buffer = f"{BUFFER} %{self.gemm.result.name}.buffer"
            yield f"call void @scatter({buffer}, {place}, {total} %sum.{i}.{j}.{last})"
        yield "ret void"

    def _place(self) -> Iterator[str]:
        """Defines the buffers, the workgroup's block, and the lane's place in it."""
        core, gemm = self.core, self.gemm
        yield "%workgroup = call i32 @llvm.amdgcn.workgroup.id.x()"
        yield "%item = call i32 @llvm.amdgcn.workitem.id.x()"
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
        yield from split("workgroup", self._blocks)
        for tensor in (gemm.left, gemm.right, gemm.result):
            base = f"{POINTER} %{tensor.name}, i32 {tensor.size}"
            yield f"%{tensor.name}.buffer = call {BUFFER} @buffer({base})"
        for staging, tiles, side in zip(self._stagings, self._tiles, self._tile, strict=True):
            index = staging.index
            yield f"%first.{index} = mul i32 %block.{index}, {staging.extent}"
            yield f"%wave.{index}.first = mul i32 %wave.{index}, {tiles * side}"
            own = "band" if index == "row" and not core else "lane"
            yield f"%own.{index} = add i32 %wave.{index}.first, %{own}"
            yield f"%own.{index}.start = mul i32 %own.{index}, {staging.pitch}"
            yield f"%own.{index}.place = add i32 %own.{index}.start, %band.step"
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
                    place = f"{start}, i32 {i * side * staging.pitch + step}"
                    yield f"%{staging.index}.{i}.at.{done} = call {operand} @fragment({place})"
            for i, j in self._sums:
                factors = f"{operand} %row.{i}.at.{done}, {operand} %column.{j}.at.{done}"
                call = f"call {total} @multiply.add({factors}, {total} %sum.{i}.{j}.{done})"
                yield f"%sum.{i}.{j}.{done + depth} = {call}"

    def _definitions(self, dialect: Dialect) -> Iterator[str]:
        for staging in self._stagings:
            yield from staging.definitions(self._stages)
        yield from descriptor_maker(dialect, self._is_rdna)
        kind, operand = self.gemm.left.element.ir, self._operand
        yield function(
            f"{operand} @fragment({LDS} %block, i32 %own, i32 %further)",
            [
                f"%start = getelementptr inbounds {kind}, {LDS} %block, i32 %own",
                f"%at = getelementptr inbounds {kind}, {LDS} %start, i32 %further",
                f"%value = load {operand}, {LDS} %at, align {min(self._fragment.size, WIDEST)}",
                f"ret {operand} %value",
            ],
        )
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
        kind = result.element.sum.ir
        sums, part = f"<{len(rows)} x {kind}>", f"<{vector.length} x {kind}>"
        lines = [f"%down = mul i32 %band, {run}", "%row = add i32 %top, %down"]
        lines += [f"%all = bitcast {self._sum} %sums to {sums}"]
        for i in range(0, len(rows), vector.length):
            chosen = ", ".join(f"i32 {i + place}" for place in range(vector.length))
            lines += [
                f"%row.{i} = add i32 %row, {rows[i]}",
                f"%offset.{i} = call i32 @locate.{result.name}(i32 %g, i32 %row.{i}, i32 %column)",
                f"%part.{i} = shufflevector {sums} %all, {sums} poison, "
                f"<{vector.length} x i32> <{chosen}>",
                f"%value.{i} = {'bitcast' if part == vector.ir else 'fptrunc'} {part} %part.{i} "
                f"to {vector.ir}",
                *vector.store(f"value.{i}", f"%offset.{i}"),
            ]
        place = f"{BUFFER} %buffer, i32 %g, i32 %top, i32 %band, i32 %column"
        yield function(f"void @scatter({place}, {self._sum} %sums)", [*lines, "ret void"])
        yield self.gemm.locator(result, "row", "column")
        yield from vector.declarations


def _direct_sizes(gpu: str) -> tuple[int, ...]:
    if gpu == "gfx950":
        return 16, 4
    return (4,) if gpu.startswith(("gfx9", "gfx10")) else ()
