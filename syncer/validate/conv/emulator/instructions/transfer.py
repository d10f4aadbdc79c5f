"""Loads and stores: scalar, global, and to scratch memory in both its forms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from syncer.validate.conv.emulator.memory import Array
from syncer.validate.conv.emulator.operands import Read, reader, scalar_reader
from syncer.validate.conv.emulator.scratch import common_offset, offset_through, scratch_word
from syncer.validate.conv.emulator.statement import Decoder, Register, Statement, parse_register
from syncer.validate.conv.emulator.waves import Step, Waves


@dataclass(frozen=True)
class _Shape:
    size: int
    """The bytes of memory for each register."""
    registers: int = 1
    is_signed: bool = False
    half: int | None = None
    """The lowest bit of the only half of the register that is used."""

    def widen(self, loaded: Array, old: Array) -> Array:
        word = (loaded.view(f"<i{self.size}") if self.is_signed else loaded).astype("<u4")
        if self.half is None:
            return word
        merged: Array = (word & 0xFFFF) << self.half | old & 0xFFFF << 16 - self.half
        return merged


# The name up to gfx10, and the name since.
_WORDS = {
    "dword b32": _Shape(4),
    **{f"dwordx{n} b{32 * n}": _Shape(4, n) for n in (2, 3, 4)},
}
_LOADS = {
    **_WORDS,
    "ubyte u8": _Shape(1),
    "sbyte i8": _Shape(1, is_signed=True),
    "ushort u16": _Shape(2),
    "sshort i16": _Shape(2, is_signed=True),
    "ubyte_d16 d16_u8": _Shape(1, half=0),
    "ubyte_d16_hi d16_hi_u8": _Shape(1, half=16),
    "sbyte_d16 d16_i8": _Shape(1, is_signed=True, half=0),
    "sbyte_d16_hi d16_hi_i8": _Shape(1, is_signed=True, half=16),
    "short_d16 d16_b16": _Shape(2, half=0),
    "short_d16_hi d16_hi_b16": _Shape(2, half=16),
}
_STORES = {**_WORDS, "short b16": _Shape(2), "short_d16_hi d16_hi_b16": _Shape(2, half=16)}
_SCALAR_LOADS = {
    "dword b32": _Shape(4),
    "b96": _Shape(4, 3),
    **{f"dwordx{n} b{32 * n}": _Shape(4, n) for n in (2, 4, 8)},
}
_CACHE_HINTS = ("glc", "slc", "dlc", "sc0", "sc1", "nt", "th", "scope")


def _offset(statement: Statement) -> int:
    for hint in _CACHE_HINTS:
        statement.take(hint, "")
    return statement.integer(statement.take("offset", "0"))


def _data(statement: Statement, shape: _Shape, is_load: bool) -> tuple[Register, list[str]]:
    """The registers that are loaded or stored, and the operands that give the address."""
    is_buffer = statement.name.startswith("buffer_")
    operands = list(statement.expect(4 if is_buffer else 3))
    if is_load and shape.half is not None and statement.target.generation == 9:
        raise statement.unsupported("SRAM ECC, on which its other half depends")
    text = operands.pop(0 if is_load or is_buffer else 1)
    return statement.register(text, "va", shape.registers), operands


def _global_address(statement: Statement, vector: str, scalar: str) -> Read:
    """Of each enabled lane."""
    offset = np.uint64(_offset(statement) % (1 << 64))
    if scalar == "off":
        statement.register(vector, "v", 2)
        whole = reader(statement, vector, "u64")
        return lambda waves: whole(waves)[waves.lanes] + offset
    statement.register(vector, "v", 1)
    base, index = reader(statement, scalar, "u64"), reader(statement, vector, "u32")
    return lambda waves: (base(waves) + index(waves))[waves.lanes] + offset


def _global(shape: _Shape, is_load: bool, statement: Statement) -> Step:
    data, operands = _data(statement, shape, is_load)
    address = _global_address(statement, *operands)

    def step(waves: Waves) -> None:
        addresses, lanes = address(waves), waves.lanes
        for i, register in enumerate(waves.files[data.file][data.rows]):
            if is_load:
                loaded = waves.memory.load(addresses + 4 * i, shape.size)
                register[lanes] = shape.widen(loaded, register[lanes])
            else:
                waves.memory.store(
                    addresses + 4 * i, shape.size, register[lanes] >> (shape.half or 0)
                )

    return step


def _scratch_address(statement: Statement, vector: str, *scalars: str) -> Callable[[Waves], int]:
    offset = _offset(statement)
    if vector != "off":
        raise statement.unsupported("an address for each lane")
    if len(scalars) == 2:
        rows, wave_offset = (
            statement.register(scalars[0], "s", 4).rows,
            scalar_reader(statement, scalars[1]),
        )
        return lambda w: offset + offset_through(w, w.files["s"][rows], wave_offset(w))
    if not statement.target.has_architected_scratch:
        raise statement.unsupported("a scratch address that the kernel must set up")
    if scalars[0] == "off":
        return lambda waves: offset
    base = scalar_reader(statement, scalars[0])
    return lambda waves: offset + common_offset(waves, base(waves).view("<i4"))


def _scratch(shape: _Shape, is_load: bool, statement: Statement) -> Step:
    data, operands = _data(statement, shape, is_load)
    address = _scratch_address(statement, *operands)

    def step(waves: Waves) -> None:
        if not waves.lanes.any():
            return
        offset, kind = address(waves), f"<u{shape.size}"
        for i, register in enumerate(waves.files[data.file][data.rows]):
            word = scratch_word(waves, offset + 4 * i, shape.size)
            place = word.view(kind)[:, offset % 4 // shape.size :: 4 // shape.size]
            if is_load:
                waves.set_lanes(register, shape.widen(place, register))
            else:
                waves.set_lanes(place, (register >> (shape.half or 0)).astype(kind))

    return step


def _scalar_load(shape: _Shape, statement: Statement) -> Step:
    destination, pointer, distance = statement.expect(3)
    first = statement.register(destination, "s", shape.registers).first
    base, offset = reader(statement, pointer, "u64"), _offset(statement)
    index = reader(statement, distance, "u32" if parse_register(distance) else "u64")

    def step(waves: Waves) -> None:
        # The two lowest bits of the address are ignored.
        addresses = (base(waves) + index(waves) + offset % (1 << 64))[waves.active] >> 2 << 2
        for i in range(shape.registers):
            word = np.zeros((waves.count, 1), "<u4")
            word[waves.active] = waves.memory.load(addresses + 4 * i, 4)
            waves.set_scalar(first + i, word)

    return step


def _rows() -> Iterator[tuple[str, str, Decoder]]:
    for prefix, decoder in (("global", _global), ("scratch", _scratch), ("buffer", _scratch)):
        for verb, shapes in (("load", _LOADS), ("store", _STORES)):
            for names, shape in shapes.items():
                yield f"{prefix}_{verb}", names, partial(decoder, shape, verb == "load")
    for names, shape in _SCALAR_LOADS.items():
        yield "s_load", names, partial(_scalar_load, shape)


TABLE = {f"{verb}_{name}": decoder for verb, names, decoder in _rows() for name in names.split()}
