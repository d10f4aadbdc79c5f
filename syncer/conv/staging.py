"""How a workgroup of the tiled form copies a block of one operand into LDS.

The block is cut into chunks, which are vectors where the layout allows. In LDS, each row of the
left operand and each column of the right one has its steps side by side.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from syncer.conv.buffers import BUFFER, DIRECT_LOAD, LDS, WIDEST, Vector
from syncer.conv.gemm import Gemm
from syncer.conv.ir import function
from syncer.conv.kernel import ceiling
from syncer.conv.tensors import Tensor


@dataclass(frozen=True)
class Staging:
    """The copy of one operand's block from global memory to LDS."""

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
        along, extent = (self.index, self.extent) if self._is_transposed else ("step", self.steps)
        longest = WIDEST // element.size
        return Vector(element, math.gcd(self.gemm.run(self.tensor, along), extent, longest))

    @property
    def turns(self) -> int:
        """The chunks that each work-item copies. In the last turn, some may be copied again."""
        return ceiling(self._chunks, self.workgroup_size)

    @property
    def pitch(self) -> int:
        """The elements from one row to the next in LDS. A direct load can leave no gaps."""
        return self.steps + (0 if self.direct_size else WIDEST // self.tensor.element.size)

    @property
    def lds_bytes(self) -> int:
        return self.extent * self.pitch * self.tensor.element.size

    def array(self, stage: int) -> str:
        return f"@{self.tensor.name}.block.{stage}"

    def fetch(self, result: str, step: str, turn: int) -> str:
        """The call that loads a chunk into registers."""
        callee = f"{self.chunk.ir} @fetch.{self.tensor.name}"
        return f"{result} = call {callee}({self._source(step, turn)})"

    def put(self, value: str, stage: int, turn: int) -> str:
        arguments = f"{LDS} {self.array(stage)}, i32 %item, i32 {turn}, {self.chunk.ir} {value}"
        return f"call void @put.{self.tensor.name}({arguments})"

    def copy(self, step: str, stage: int, turn: int) -> str:
        """The call that loads a chunk straight into LDS."""
        arguments = f"{self._source(step, turn)}, {LDS} {self.array(stage)}, i32 %wave.first"
        return f"call void @copy.{self.tensor.name}({arguments})"

    def definitions(self, stages: int) -> Iterator[str]:
        name, kind = self.tensor.name, self.tensor.element.ir
        array = f"internal addrspace(3) global [{self.extent * self.pitch} x {kind}] poison"
        yield "\n".join(f"{self.array(stage)} = {array}, align 16" for stage in range(stages))
        yield self.gemm.locator(self.tensor, self.index, "step")
        source = f"{BUFFER} %buffer, i32 %g, i32 %first, i32 %first.step, i32 %item, i32 %turn"
        if self.direct_size:
            head = f"void @copy.{name}({source}, {LDS} %block, i32 %wave.first)"
            yield function(head, [*self._locate(), *self._copy()])
            yield f"declare {DIRECT_LOAD}({BUFFER}, {LDS}, i32, i32, i32, i32, i32)"
            return
        loading = [*self._locate(), *self.chunk.load("value", "%offset", "%group.offset")]
        vector = self.chunk.ir
        yield function(f"{vector} @fetch.{name}({source})", [*loading, f"ret {vector} %value"])
        head = f"void @put.{name}({LDS} %block, i32 %item, i32 %turn, {vector} %value)"
        yield function(head, [*self._place(), *self._put(), "ret void"])
        yield from self.chunk.declarations

    @property
    def _is_transposed(self) -> bool:
        """Whether memory runs along the rows or columns, which scatters a chunk over LDS."""
        return not self.direct_size and self.gemm.run(self.tensor, self.index) > 1

    @property
    def _chunks(self) -> int:
        return self.extent * self.steps // self.chunk.length

    def _source(self, step: str, turn: int) -> str:
        start = f"i32 %g, i32 %first.{self.index}, i32 {step}"
        return f"{BUFFER} %{self.tensor.name}.buffer, {start}, i32 %item, i32 {turn}"

    def _place(self) -> Iterator[str]:
        """Defines the chunk's %line and %step in the block."""
        inner, outer = ("line", "step") if self._is_transposed else ("step", "line")
        across = (self.extent if self._is_transposed else self.steps) // self.chunk.length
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
        yield f"%offset = call i32 @locate.{self.tensor.name}(i32 0, i32 %at.line, i32 %at.step)"
        yield f"%group.offset = mul i32 %g, {self.tensor.group_bytes}"

    def _copy(self) -> Iterator[str]:
        yield "%wave.number = add i32 %before, %wave.first"
        yield f"%wave.chunk = urem i32 %wave.number, {self._chunks}"
        yield f"%to = getelementptr {self.chunk.ir}, {LDS} %block, i32 %wave.chunk"
        place = "i32 %offset, i32 %group.offset, i32 0, i32 0"
        yield f"call {DIRECT_LOAD}({BUFFER} %buffer, {LDS} %to, i32 {self.direct_size}, {place})"
        yield "ret void"

    def _put(self) -> Iterator[str]:
        kind, vector = self.tensor.element.ir, self.chunk.ir
        yield f"%down = mul i32 %line, {self.pitch}"
        yield "%place = add i32 %down, %step"
        yield f"%to = getelementptr inbounds {kind}, {LDS} %block, i32 %place"
        if not self._is_transposed:
            yield f"store {vector} %value, {LDS} %to, align {self.chunk.size}"
            return
        for i in range(self.chunk.length):
            yield f"%value.{i} = extractelement {vector} %value, i32 {i}"
            yield f"%to.{i} = getelementptr inbounds {kind}, {LDS} %to, i32 {i * self.pitch}"
            yield f"store {kind} %value.{i}, {LDS} %to.{i}"
