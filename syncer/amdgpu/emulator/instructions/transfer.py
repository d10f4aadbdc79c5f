"""Loads and stores: scalar, global, scratch, through a buffer descriptor, and in LDS.

Every kind of memory names its sizes in much the same way, so a `Shape` describes the size, and each
kind adds only how it finds an address.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_

import numpy as np

from syncer.amdgpu.assembly import M0, Register, parse_register
from syncer.amdgpu.counters import Counter, returns
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import Decoder, Read, Statement, reader, scalar_reader
from syncer.amdgpu.emulator.waves import Step, Waves, offset_through, scratch_places
from syncer.amdgpu.errors import FaultError, UnsupportedError

_CACHE_HINTS = ("glc", "slc", "dlc", "sc0", "sc1", "nt", "th", "scope")


@dataclass(frozen=True)
class Shape:
    """How the bytes of a load or a store lie in registers."""

    size: int
    """The bytes of memory for each register."""
    registers: int = 1
    is_signed: bool = False
    half: int | None = None
    """The lowest bit of the only half of the register that is used."""

    def widen(self, loaded: Array, old: Array) -> Array:
        """A register after a load."""
        word = (loaded.view(f"<i{self.size}") if self.is_signed else loaded).astype("<u4")
        if self.half is None:
            return word
        merged: Array = (word & 0xFFFF) << self.half | old & 0xFFFF << 16 - self.half
        return merged

    def narrow(self, register: Array) -> Array:
        """What a store takes from a register."""
        return (register >> (self.half or 0)).astype(f"<u{self.size}")

    def data(self, statement: Statement, text: str, is_load: bool) -> Register:
        if is_load and self.half is not None and statement.target.generation == 9:
            raise statement.unsupported("SRAM ECC, on which its other half depends")
        return statement.register(text, "va", self.registers)


# The name up to gfx10, the name since, and LDS's where that is a third.
_WORDS = {"dword b32": Shape(4), **{f"dwordx{n} b{32 * n}": Shape(4, n) for n in (2, 3, 4)}}
_LOADS = {
    **_WORDS,
    "ubyte u8": Shape(1),
    "sbyte i8": Shape(1, is_signed=True),
    "ushort u16": Shape(2),
    "sshort i16": Shape(2, is_signed=True),
    "ubyte_d16 d16_u8 u8_d16": Shape(1, half=0),
    "ubyte_d16_hi d16_hi_u8 u8_d16_hi": Shape(1, half=16),
    "sbyte_d16 d16_i8 i8_d16": Shape(1, is_signed=True, half=0),
    "sbyte_d16_hi d16_hi_i8 i8_d16_hi": Shape(1, is_signed=True, half=16),
    "short_d16 d16_b16 u16_d16": Shape(2, half=0),
    "short_d16_hi d16_hi_b16 u16_d16_hi": Shape(2, half=16),
}
_STORES = {
    **_WORDS,
    "byte b8": Shape(1),
    "byte_d16_hi d16_hi_b8 b8_d16_hi": Shape(1, half=16),
    "short b16": Shape(2),
    "short_d16_hi d16_hi_b16 b16_d16_hi": Shape(2, half=16),
}


def _transfers(loading: str, storing: str) -> Iterator[tuple[str, Shape, bool]]:
    """Each mnemonic that starts with these words, its shape, and whether it loads."""
    for verb, shapes in ((loading, _LOADS), (storing, _STORES)):
        for names, shape in shapes.items():
            yield from ((f"{verb}_{name}", shape, verb == loading) for name in names.split())


def take_offset(statement: Statement) -> int:
    """Read a memory instruction's offset, and pass over its cache hints."""
    for hint in _CACHE_HINTS:
        statement.take(hint, "")
    # The widest field has 24 bits. That of a buffer or LDS instruction has no sign.
    is_signed = not statement.name.startswith(("buffer_", "ds_"))
    return statement.take_number("offset", range(-(1 << 23) if is_signed else 0, 1 << 24))


_SCALAR_LOADS = {
    **_WORDS,
    **{f"dwordx{count} b{32 * count}": Shape(4, count) for count in (8, 16)},
    **{f"{kind}{8 * size}": Shape(size, is_signed=kind == "i") for kind in "ui" for size in (1, 2)},
}
_ATOMIC_SUMS = {"add": "<u4", "add_u32": "<u4", "add_f32": "<f4"}


def _move_word(
    waves: Waves, shape: Shape, is_load: bool, register: Array, lanes: Array, addresses: Array
) -> None:
    """Load or store one register of some lanes, in global memory."""
    if is_load:
        register[lanes] = shape.widen(waves.memory.load(addresses, shape.size), register[lanes])
    else:
        waves.memory.store(addresses, shape.size, shape.narrow(register[lanes]))


def _scratch_transfer(shape: Shape, is_load: bool, data: Register, offsets: Read) -> Step:
    def step(waves: Waves) -> None:
        if not (lanes := waves.lanes).any():
            return
        start = offsets(waves)
        # A lane's words are not neighbours in memory, so an unaligned access goes byte by byte.
        size = 1 if (start % shape.size * lanes).any() else shape.size
        memory = waves.scratch.view(f"<u{size}")
        for i, register in enumerate(waves.files[data.file][data.rows]):
            parts = {
                8 * byte: scratch_places(waves, start + 4 * i + byte, size)
                for byte in range(0, shape.size, size)
            }
            if is_load:
                loaded = (memory[at].astype(f"<u{shape.size}") << bit for bit, at in parts.items())
                waves.set_lanes(register, shape.widen(reduce(or_, loaded), register))
            else:
                for bit, at in parts.items():
                    memory[at] = np.where(lanes, shape.narrow(register) >> bit, memory[at])

    return step


def _split(statement: Statement, shape: Shape, is_load: bool) -> tuple[Register, str, str]:
    """The registers that are loaded or stored, and the vector and scalar parts of the address."""
    first, second, scalar = statement.expect(3)
    data, vector = (first, second) if is_load else (second, first)
    return shape.data(statement, data, is_load), vector, scalar


def _global_address(statement: Statement, vector: str, scalar: str) -> Read:
    """A function that gives the address of each enabled lane."""
    offset = np.uint64(take_offset(statement) % (1 << 64))
    if scalar == "off":
        statement.register(vector, "v", 2)
        whole = reader(statement, vector, "u64")
        return lambda waves: whole(waves)[waves.lanes] + offset
    statement.register(vector, "v", 1)
    base, index = reader(statement, scalar, "u64"), reader(statement, vector, "u32")
    return lambda waves: (base(waves) + index(waves))[waves.lanes] + offset


def _global(shape: Shape, is_load: bool, statement: Statement) -> Step:
    data, vector, scalar = _split(statement, shape, is_load)
    address = _global_address(statement, vector, scalar)

    def step(waves: Waves) -> None:
        addresses = address(waves)
        for i, register in enumerate(waves.files[data.file][data.rows]):
            _move_word(waves, shape, is_load, register, waves.lanes, addresses + 4 * i)

    return step


def _scratch(shape: Shape, is_load: bool, statement: Statement) -> Step:
    data, vector, scalar = _split(statement, shape, is_load)
    if not statement.target.has_architected_scratch:
        raise statement.unsupported("a scratch address that the kernel must set up")
    offset = np.full((1, 1), take_offset(statement))
    parts = [reader(statement, vector, "u32")] if vector != "off" else []
    parts += [scalar_reader(statement, scalar)] if scalar != "off" else []
    return _scratch_transfer(
        shape, is_load, data, lambda waves: sum((p(waves).view("<i4") for p in parts), offset)
    )


def _scalar_load(shape: Shape, statement: Statement) -> Step:
    destination, pointer, distance = statement.expect(3)
    first = statement.register(destination, "s", shape.registers).first
    base, offset = reader(statement, pointer, "u64"), take_offset(statement)
    index = reader(statement, distance, "u32" if parse_register(distance) else "u64")

    def step(waves: Waves) -> None:
        addresses = (base(waves) + index(waves) + offset % (1 << 64))[waves.active]
        addresses -= addresses % shape.size  # the lowest bits are ignored
        for i in range(shape.registers):
            word = np.zeros((waves.count, 1), "<u4")
            loaded = waves.memory.load(addresses + 4 * i, shape.size)
            word[waves.active] = shape.widen(loaded, word)
            waves.set_scalar(first + i, word)

    return step


def _flat(shape: Shape, is_load: bool, statement: Statement) -> Step:
    """A flat address is taken to be global, since no kernel here can make one of another kind."""
    statement.operands.append("off")
    return _global(shape, is_load, statement)


def _global_atomic(dtype: str, statement: Statement) -> Step:
    vector, text, scalar = _without_result(statement, 3)
    address, data = _global_address(statement, vector, scalar), reader(statement, text, "u32")
    return lambda waves: waves.memory.add_to(address(waves), data(waves)[waves.lanes].view(dtype))


def _without_result(atomic: Statement, operands: int) -> list[str]:
    """An atomic's operands. What it returns would depend on the order of the waves."""
    if returns(atomic.syntax):
        raise atomic.unsupported("a result")
    return atomic.expect(operands)


def _global_direct_load(shape: Shape, statement: Statement) -> Step:
    offset = int(statement.modifiers.get("offset", "0"), 0)
    address = _global_address(statement, *statement.expect(2))

    def words(waves: Waves) -> list[tuple[Array, Array]]:
        return [(waves.lanes, address(waves) + 4 * i) for i in range(shape.registers)]

    return _into_lds(shape, offset, words)


def _into_lds(
    shape: Shape, offset: int, words: Callable[[Waves], list[tuple[Array, Array]]]
) -> Step:
    """A direct load. The lanes' data lie one after the other in LDS, from M0 on."""
    size = 4 * shape.registers

    def step(waves: Waves) -> None:
        loaded = np.zeros((waves.count, waves.width, shape.registers), "<u4")
        for i, (lanes, addresses) in enumerate(words(waves)):
            loaded[lanes, i] = waves.memory.load(addresses, 4)
        start = waves.files["s"][M0].astype(int) + offset + np.arange(waves.width) * size
        access = waves.lds_access(start, size, Counter.LOAD, is_write=True)
        waves.lds.write(access, loaded[waves.lanes].view(np.uint8))

    return step


_SWIZZLE, _ADD_LANE = 1 << 31, 1 << 23
# The data format in the last word, by generation. 0 makes the buffer invalid.
_FORMAT = {9: 0xF << 15, 10: 0x7F << 12, 11: 0x3F << 12, 12: 0x3F << 12}
_CHECK_ONLY_EMPTY, _CHECK_RAW = 2, 3


class _BufferAddress:
    """Where an access through a buffer descriptor goes: to a raw buffer, or to old GPUs' scratch.

    Each word is checked against the buffer's size, without the scalar offset. Out of range, a load
    gives 0 and a store does nothing.
    """

    def __init__(self, statement: Statement, vector: str, descriptor: str, scalar: str) -> None:
        if statement.take_switch("offen") == (vector == "off"):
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
    if is_load and statement.take_switch("lds"):
        return _direct_load(shape, statement)
    text, *operands = statement.expect(4)
    data, address = shape.data(statement, text, is_load), _BufferAddress(statement, *operands)
    in_scratch = _scratch_transfer(shape, is_load, data, address.in_scratch)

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
            _move_word(waves, shape, is_load, register, lanes, addresses)

    return step


def _direct_load(shape: Shape, statement: Statement) -> Step:
    if shape.size != 4 or shape.registers not in (1, 4):
        raise statement.unsupported("this size of direct load")
    address = _BufferAddress(statement, *statement.expect(3))
    return _into_lds(shape, address.offset, lambda waves: address.words(waves, shape))


def _buffer_atomic(dtype: str, statement: Statement) -> Step:
    text, *operands = _without_result(statement, 4)
    data, address = reader(statement, text, "u32"), _BufferAddress(statement, *operands)

    def step(waves: Waves) -> None:
        [(lanes, addresses)] = address.words(waves, Shape(4))
        waves.memory.add_to(addresses, data(waves)[lanes].view(dtype))

    return step


def _lds_transfer(
    statement: Statement,
    shape: Shape,
    is_load: bool,
    address: str,
    parts: Sequence[tuple[Register, int]],
) -> Step:
    """A load or a store in LDS. Each part is some registers, and their offset from the address."""
    statement.register(address, "v", 1)
    base, size = reader(statement, address, "u32"), shape.size * shape.registers

    def step(waves: Waves) -> None:
        lanes, start = waves.lanes, base(waves).copy()
        for data, offset in parts:
            registers = waves.files[data.file][data.rows]
            access = waves.lds_access(start + offset, size, Counter.LDS, is_write=not is_load)
            if is_load:
                loaded = waves.lds.read(access).view(f"<u{shape.size}").T
                registers[:, lanes] = shape.widen(loaded, registers[:, lanes])
            else:
                stored = np.ascontiguousarray(shape.narrow(registers[:, lanes]).T)
                waves.lds.write(access, stored.view(np.uint8))

    return step


def _one_address(shape: Shape, is_load: bool, statement: Statement) -> Step:
    first, second = statement.expect(2)
    data, address = (first, second) if is_load else (second, first)
    part = shape.data(statement, data, is_load), take_offset(statement)
    return _lds_transfer(statement, shape, is_load, address, [part])


def _two_addresses(count: int, stride: int, is_load: bool, statement: Statement) -> Step:
    """An access to two places in LDS. Its offsets count in elements of `count * stride` words."""
    if is_load:
        text, address = statement.expect(2)
        both = statement.register(text, "va", 2 * count)
        data = [Register(both.file, both.first + i * count, count) for i in (0, 1)]
    else:
        address, *texts = statement.expect(3)
        data = [statement.register(text, "va", count) for text in texts]
    steps = (statement.take_number(f"offset{i}", range(256)) for i in (0, 1))
    parts = [(part, step * stride * count * 4) for part, step in zip(data, steps, strict=True)]
    return _lds_transfer(statement, Shape(4, count), is_load, address, parts)


def _transposing_load(size: int, statement: Statement) -> Step:
    """Each 16 lanes load a block of 16 columns, row by row, and then each lane gets one column."""
    rows = statement.register(statement.expect(2)[0], "va", 2)
    load = _one_address(Shape(4, 2), True, statement)

    def step(waves: Waves) -> None:
        if (waves.active & ~waves.lanes).any():
            raise FaultError("runs with some lanes disabled, which leaves its result undefined")
        load(waves)
        registers = waves.files[rows.file][rows.rows]
        elements = np.ascontiguousarray(registers.transpose(1, 2, 0)).view(f"<u{size}")
        columns = np.ascontiguousarray(elements.reshape(-1, 8 // size, 16).swapaxes(1, 2))
        words = columns.view("<u4").reshape(waves.count, waves.width, 2).transpose(2, 0, 1)
        np.copyto(registers, words, where=waves.active)

    return step


def _lds_rows() -> Iterator[tuple[str, Decoder]]:
    # The names up to gfx10, and since.
    for loading, storing, two, wide in (
        ("ds_read", "ds_write", "2", "2st64"),
        ("ds_load", "ds_store", "_2addr", "_2addr_stride64"),
    ):
        for name, shape, is_load in _transfers(loading, storing):
            yield name, partial(_one_address, shape, is_load)
        for verb in (loading, storing):
            for infix, stride in ((two, 1), (wide, 64)):
                for count in (1, 2):
                    decoder = partial(_two_addresses, count, stride, verb == loading)
                    yield f"{verb}{infix}_b{32 * count}", decoder


_KINDS = {"global": _global, "flat": _flat, "scratch": _scratch, "buffer": _buffer}
TABLE: dict[str, Decoder] = {
    **{
        name: partial(decoder, shape, is_load)
        for kind, decoder in _KINDS.items()
        for name, shape, is_load in _transfers(f"{kind}_load", f"{kind}_store")
    },
    **{
        f"s_load_{name}": partial(_scalar_load, shape)
        for names, shape in _SCALAR_LOADS.items()
        for name in names.split()
    },
    **dict(_lds_rows()),
    **{f"global_atomic_{name}": partial(_global_atomic, t) for name, t in _ATOMIC_SUMS.items()},
    **{f"buffer_atomic_{name}": partial(_buffer_atomic, t) for name, t in _ATOMIC_SUMS.items()},
    "global_load_lds_dword": partial(_global_direct_load, Shape(4)),
    "global_load_lds_dwordx4": partial(_global_direct_load, Shape(4, 4)),
    "ds_read_b64_tr_b16": partial(_transposing_load, 2),
    "ds_read_b64_tr_b8": partial(_transposing_load, 1),
}
