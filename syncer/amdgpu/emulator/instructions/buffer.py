"""Loads and stores through a buffer descriptor: raw buffers, direct loads to LDS, and old scratch.

Each word is checked against the buffer's size, without the scalar offset. Out of range, a load
gives 0 and a store does nothing.
"""

from functools import partial

import numpy as np

from syncer.amdgpu.counters import Counter
from syncer.amdgpu.emulator.instructions.shapes import Shape, take_offset, transfers
from syncer.amdgpu.emulator.instructions.transfer import move_word, scratch_transfer
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import reader, scalar_reader
from syncer.amdgpu.emulator.scratch import offset_through
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import FaultError, UnsupportedError
from syncer.amdgpu.registers import M0

_SWIZZLE, _ADD_LANE = 1 << 31, 1 << 23
# The data format in the last word, by generation. 0 makes the buffer invalid.
_FORMAT = {9: 0xF << 15, 10: 0x7F << 12, 11: 0x3F << 12, 12: 0x3F << 12}
_CHECK_ONLY_EMPTY, _CHECK_RAW = 2, 3


class _Address:
    def __init__(self, statement: Statement, vector: str, descriptor: str, scalar: str) -> None:
        if (statement.modifiers.pop("offen", None) is None) != (vector == "off"):
            raise statement.unsupported(f"the operand {vector}")
        self.offset, self._generation = take_offset(statement), statement.target.generation
        self._vector = reader(statement, "0" if vector == "off" else vector, "u32")
        self._rows = statement.register(descriptor, "s", 4).rows
        self._scalar = scalar_reader(statement, scalar)

    def is_scratch(self, waves: Waves) -> bool:
        return bool((waves.files["s"][self._rows][1] & _SWIZZLE)[waves.active].any())

    def in_scratch(self, waves: Waves) -> Array:
        start = offset_through(waves, waves.files["s"][self._rows], self._scalar(waves))
        offsets: Array = start + self._vector(waves).view("<i4") + self.offset
        return offsets

    def words(self, waves: Waves, shape: Shape) -> list[tuple[Array, Array]]:
        """For each word, the enabled lanes that are in range, and their addresses."""
        low, high, size, flags = waves.files["s"][self._rows].astype("<u8")
        check = flags >> 28 & 3 if self._generation > 9 else np.uint64(_CHECK_RAW)
        is_used = waves.lanes.any(axis=1, keepdims=True)
        if (is_used & (flags & _FORMAT[self._generation] == 0)).any():
            raise FaultError("goes through a buffer descriptor that has no format")
        if (is_used & ((flags & _ADD_LANE != 0) | (check < _CHECK_ONLY_EMPTY))).any():
            raise UnsupportedError("a buffer that is not raw")
        size = np.where((check == _CHECK_ONLY_EMPTY) & (size != 0), np.uint64(1 << 33), size)
        base = ((high & 0xFFFF) << 32 | low) + self._scalar(waves)
        start = (self._vector(waves) + np.uint32(self.offset)).astype("<u8")
        found = []
        for offsets in (start + 4 * i for i in range(shape.registers)):
            lanes = waves.lanes & (offsets + shape.size <= size)
            found.append((lanes, np.broadcast_to(base + offsets, lanes.shape)[lanes]))
        return found


def _buffer(shape: Shape, is_load: bool, statement: Statement) -> Step:
    if is_load and statement.modifiers.pop("lds", None) is not None:
        return _direct_load(shape, statement)
    text, *operands = statement.expect(4)
    data, address = shape.data(statement, text, is_load), _Address(statement, *operands)
    in_scratch = scratch_transfer(shape, is_load, data, address.in_scratch)

    def step(waves: Waves) -> None:
        if address.is_scratch(waves):
            in_scratch(waves)
            return
        registers = waves.files[data.file][data.rows]
        for register, (lanes, addresses) in zip(
            registers, address.words(waves, shape), strict=True
        ):
            if is_load:
                waves.set_lanes(register, shape.widen(np.zeros(1, f"<u{shape.size}"), register))
            move_word(waves, shape, is_load, register, lanes, addresses)

    return step


def _direct_load(shape: Shape, statement: Statement) -> Step:
    """The lanes' data lie one after the other in LDS, from M0 on."""
    if shape.size != 4 or shape.registers not in (1, 4):
        raise statement.unsupported("this size of direct load")
    address, size = _Address(statement, *statement.expect(3)), 4 * shape.registers

    def step(waves: Waves) -> None:
        loaded = np.zeros((waves.count, waves.width, shape.registers), "<u4")
        for i, (lanes, addresses) in enumerate(address.words(waves, shape)):
            loaded[lanes, i] = waves.memory.load(addresses, 4)
        start = waves.files["s"][M0] + address.offset + np.arange(waves.width) * size
        access = waves.lds_access(start, size, Counter.LOAD, is_write=True)
        waves.lds.write(access, loaded[waves.lanes].view(np.uint8))

    return step


TABLE: dict[str, Decoder] = {
    name: partial(_buffer, shape, is_load)
    for name, shape, is_load in transfers("buffer_load", "buffer_store")
}
