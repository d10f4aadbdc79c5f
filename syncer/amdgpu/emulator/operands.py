"""Reading and writing an operand as a type: u32, i16, f32, u64 and so on, or a lane `mask`."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.statement import Statement
from syncer.amdgpu.emulator.waves import Waves
from syncer.amdgpu.registers import Register, parse_register

Read = Callable[[Waves], Array]
Write = Callable[[Waves, Array], None]

_TYPES: dict[str, np.dtype[Any]] = {
    f"{kind}{bits}": np.dtype(f"<{kind}{bits // 8}") for kind in "uif" for bits in (16, 32, 64)
}
_FLOAT = re.compile(r"-?\d+\.\d+")
_HALVES = {".l": 0, ".h": 16}
# SDWA's parts of a register: the lowest bit, and the number of bits.
_PARTS = {
    "DWORD": (0, 32),
    **{f"WORD_{i}": (16 * i, 16) for i in range(2)},
    **{f"BYTE_{i}": (8 * i, 8) for i in range(4)},
}


def reader(statement: Statement, text: str, kind: str, part: str | None = None) -> Read:
    if kind == "mask":
        row = statement.register(text, "s", statement.target.wave // 32).first
        return lambda waves: waves.mask(row)
    dtype = _TYPES[kind]
    if part:
        word = _part_reader(statement, text, part)
    elif not text[:1].isalpha() or text == "null":
        value = _constant(statement, text, dtype)
        return lambda _: value
    elif dtype.itemsize == 8:
        pair = statement.register(text, _files(statement), 2)
        return lambda waves: _joined(waves.files[pair.file][pair.rows]).view(dtype)
    elif dtype.itemsize == 2 and text[-2:] in _HALVES:
        word = _part_reader(statement, text[:-2], f"WORD_{_HALVES[text[-2:]] // 16}")
    else:
        single = statement.register(text, _files(statement), 1)
        file, row = single.file, single.first
        if dtype.itemsize == 4:
            return lambda waves: waves.files[file][row].view(dtype)
        return lambda waves: waves.files[file][row].astype("<u2").view(dtype)
    return lambda waves: word(waves).astype(f"<u{dtype.itemsize}", copy=False).view(dtype)


def scalar_reader(statement: Statement, text: str) -> Read:
    """A word that all of a wave's lanes share."""
    if parse_register(text):
        statement.register(text, "s", 1)
    return reader(statement, text, "u32")


def writer(statement: Statement, text: str, kind: str, files: str) -> Write:
    """The value is converted to the type, so an integer wraps and a float is rounded."""
    if text == "null":
        return lambda waves, value: None
    if kind == "mask":
        row = statement.register(text, "s", statement.target.wave // 32).first
        return lambda waves, value: waves.set_mask(row, value)
    dtype = _TYPES[kind]
    half = _HALVES.get(text[-2:]) if dtype.itemsize == 2 else None
    register = statement.register(
        text if half is None else text[:-2], files, -(-dtype.itemsize // 4)
    )
    put, bits = _word_writer(register), f"<u{dtype.itemsize}"
    if dtype.itemsize == 8:

        def write_pair(waves: Waves, value: Array) -> None:
            value = value.astype(dtype, copy=False).view(bits)
            put(waves, 0, value.astype("<u4"))
            put(waves, 1, (value >> 32).astype("<u4"))

        return write_pair
    shift, size, preserves = _destination(statement, dtype.itemsize * 8, half)
    if size == 32:
        return lambda waves, value: put(waves, 0, value.astype(dtype, copy=False).view(bits))
    field = np.uint32((1 << size) - 1 << shift)

    def write_part(waves: Waves, value: Array) -> None:
        word = value.astype(dtype, copy=False).view(bits).astype("<u4") << shift & field
        if preserves:
            word = word | waves.files[register.file][register.first] & ~field
        put(waves, 0, word)

    return write_part


def _files(statement: Statement) -> str:
    return "s" if statement.name.startswith("s_") else "sva"


def _joined(pair: Array) -> Array:
    joined: Array = pair[1].astype("<u8") << 32 | pair[0]
    return joined


def _constant(statement: Statement, text: str, dtype: np.dtype[Any]) -> Array:
    """An integer gives the operand's bits. So does a float, such as 1.0, at the operand's size."""
    size = dtype.itemsize
    if _FLOAT.fullmatch(text) and (size > 2 or dtype.kind == "f"):
        return np.full((1, 1), float(text), f"<f{size}").view(dtype)
    number = 0 if text == "null" else statement.integer(text)
    return np.full((1, 1), number % (1 << 8 * size), f"<u{size}").view(dtype)


def _part_reader(statement: Statement, text: str, part: str) -> Read:
    if part not in _PARTS:
        raise statement.unsupported(f"the part {part}")
    shift, size = _PARTS[part]
    signed = re.fullmatch(r"sext\((.*)\)", text)
    whole = reader(statement, signed[1] if signed else text, "i32" if signed else "u32")
    return lambda waves: whole(waves) << 32 - size - shift >> 32 - size


def _word_writer(register: Register) -> Callable[[Waves, int, Array], None]:
    file, first = register.file, register.first
    if file == "s":
        return lambda waves, i, word: waves.set_scalar(first + i, word)
    return lambda waves, i, word: waves.set_lanes(waves.files[file][first + i], word)


def _destination(statement: Statement, size: int, half: int | None) -> tuple[int, int, bool]:
    """The lowest bit and the number of bits that are written, and whether the rest is preserved."""
    if statement.name.endswith("_sdwa"):
        part, rest = statement.take("dst_sel", "DWORD"), statement.take("dst_unused", "")
        if part not in _PARTS or rest not in ("UNUSED_PAD", "UNUSED_PRESERVE"):
            raise statement.unsupported(f"dst_sel:{part} dst_unused:{rest}")
        shift, most = _PARTS[part]
        return shift, min(size, most), rest == "UNUSED_PRESERVE"
    # As in LLVM's zeroesHigh16BitsOfDest: gfx9 clears the high half, except with three sources.
    has_three = len(statement.operands) > 3 and "legacy" not in statement.name
    return half or 0, size, statement.target.generation > 9 or has_three
