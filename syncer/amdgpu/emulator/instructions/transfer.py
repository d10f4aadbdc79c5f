"""Loads and stores by address: scalar, global, and to scratch memory."""

from collections.abc import Callable
from functools import partial

import numpy as np

from syncer.amdgpu.emulator.instructions.shapes import Shape, take_offset, transfers
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import Read, reader, scalar_reader
from syncer.amdgpu.emulator.scratch import scratch_places
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.registers import Register, parse_register

_SCALAR_LOADS = {
    "dword b32": 1,
    "b96": 3,
    **{f"dwordx{count} b{32 * count}": count for count in (2, 4, 8, 16)},
}


def move_word(
    waves: Waves, shape: Shape, is_load: bool, register: Array, lanes: Array, addresses: Array
) -> None:
    """Between some lanes of a register and global memory."""
    if is_load:
        register[lanes] = shape.widen(waves.memory.load(addresses, shape.size), register[lanes])
    else:
        waves.memory.store(addresses, shape.size, shape.narrow(register[lanes]))


def scratch_transfer(shape: Shape, is_load: bool, data: Register, offsets: Read) -> Step:
    def step(waves: Waves) -> None:
        if not (lanes := waves.lanes).any():
            return
        start, memory = offsets(waves), waves.scratch.view(f"<u{shape.size}")
        for i, register in enumerate(waves.files[data.file][data.rows]):
            places = scratch_places(waves, start + 4 * i, shape.size)
            if is_load:
                waves.set_lanes(register, shape.widen(memory[places], register))
            else:
                memory[places] = np.where(lanes, shape.narrow(register), memory[places])

    return step


def _split(statement: Statement, shape: Shape, is_load: bool) -> tuple[Register, str, str]:
    """The registers that are loaded or stored, and the vector and scalar parts of the address."""
    first, second, scalar = statement.expect(3)
    data, vector = (first, second) if is_load else (second, first)
    return shape.data(statement, data, is_load), vector, scalar


def _global_address(statement: Statement, vector: str, scalar: str) -> Read:
    """Of each enabled lane."""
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
            move_word(waves, shape, is_load, register, waves.lanes, addresses + 4 * i)

    return step


def _scratch(shape: Shape, is_load: bool, statement: Statement) -> Step:
    data, vector, scalar = _split(statement, shape, is_load)
    if not statement.target.has_architected_scratch:
        raise statement.unsupported("a scratch address that the kernel must set up")
    offset = np.full((1, 1), take_offset(statement))
    parts = [reader(statement, vector, "u32")] if vector != "off" else []
    parts += [scalar_reader(statement, scalar)] if scalar != "off" else []
    return scratch_transfer(
        shape, is_load, data, lambda waves: sum((p(waves).view("<i4") for p in parts), offset)
    )


def _scalar_load(count: int, statement: Statement) -> Step:
    destination, pointer, distance = statement.expect(3)
    first = statement.register(destination, "s", count).first
    base, offset = reader(statement, pointer, "u64"), take_offset(statement)
    index = reader(statement, distance, "u32" if parse_register(distance) else "u64")

    def step(waves: Waves) -> None:
        # The two lowest bits of the address are ignored.
        addresses = (base(waves) + index(waves) + offset % (1 << 64))[waves.active] >> 2 << 2
        for i in range(count):
            word = np.zeros((waves.count, 1), "<u4")
            word[waves.active] = waves.memory.load(addresses + 4 * i, 4)
            waves.set_scalar(first + i, word)

    return step


_KINDS: dict[str, Callable[[Shape, bool, Statement], Step]] = {
    "global": _global,
    "scratch": _scratch,
}
TABLE: dict[str, Decoder] = {
    **{
        name: partial(decoder, shape, is_load)
        for kind, decoder in _KINDS.items()
        for name, shape, is_load in transfers(f"{kind}_load", f"{kind}_store")
    },
    **{
        f"s_load_{name}": partial(_scalar_load, count)
        for names, count in _SCALAR_LOADS.items()
        for name in names.split()
    },
}
