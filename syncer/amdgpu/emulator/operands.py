"""An instruction's operands and modifiers, and the functions that read and write them.

An operand is read as a type: u32, i16, f32, u64 and so on, or a `mask` with a bit for each lane.
Whatever an instruction's decoder does not ask for is unsupported, so that no modifier is ignored.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from syncer.amdgpu.assembly import Register, parse_instruction, parse_register
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.targets import Target


class Statement:
    """One instruction being decoded. Each of its modifiers must be taken."""

    def __init__(self, text: str, target: Target) -> None:
        self.target = target
        self.syntax = parse_instruction(text)
        self.name, self.mnemonic, self.operands, modifiers = self.syntax
        self.modifiers = dict(modifiers)
        self.registers: list[Register] = []
        """The registers that its decoder has asked for."""
        self.source_lanes: Array | None = None
        """With DPP, the lane from which each lane reads its first source, or -1 to read 0."""

    def unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{self.name} with {what}")

    def expect(self, count: int) -> list[str]:
        if len(self.operands) != count:
            raise self.unsupported(f"{len(self.operands)} operands")
        return self.operands

    def register(self, text: str, files: str, count: int) -> Register:
        found = parse_register(text)
        if not found or found.file not in files or found.count != count:
            raise self.unsupported(f"the operand {text}")
        self.registers.append(found)
        return found

    def integer(self, text: str) -> int:
        try:
            return int(text, 0)
        except ValueError:
            raise self.unsupported(f"the operand {text}") from None

    def take(self, modifier: str, default: str) -> str:
        return self.modifiers.pop(modifier, default)

    def take_number(self, modifier: str, allowed: range) -> int:
        """A modifier such as offset:16, which must fit its field. It is 0 if it is left out."""
        text = self.take(modifier, "0")
        if (number := self.integer(text)) not in allowed:
            raise self.unsupported(f"{modifier}:{text}")
        return number

    def take_switch(self, modifier: str) -> bool:
        """Whether the instruction has a modifier without a value, such as clamp."""
        return self.modifiers.pop(modifier, None) is not None

    def take_bits(self, modifier: str, count: int, default: bool = False) -> list[bool]:
        """A list such as op_sel:[0,1]."""
        if (text := self.modifiers.pop(modifier, None)) is None:
            return [default] * count
        if not re.fullmatch(rf"\[[01](,[01]){{{count - 1}}}\]", text):
            raise self.unsupported(f"{modifier}:{text}")
        return [digit == "1" for digit in text[1::2]]

    def finish(self) -> None:
        for name in self.modifiers:
            raise self.unsupported(f"the modifier {name}")


Decoder = Callable[[Statement], Step]


Read = Callable[[Waves], Array]
Write = Callable[[Waves, Array], None]

_TYPES: dict[str, np.dtype[Any]] = {
    f"{kind}{bits}": np.dtype(f"<{kind}{bits // 8}") for kind in "uif" for bits in (16, 32, 64)
}
_FLOAT = re.compile(r"-?\d+\.\d+")
_NEGATED = re.compile(r"-([a-z|].*)|neg\((.*)\)")
_HALVES = {".l": 0, ".h": 16}
# SDWA's parts of a register: the lowest bit, and the number of bits.
_PARTS = {
    "DWORD": (0, 32),
    **{f"WORD_{i}": (16 * i, 16) for i in range(2)},
    **{f"BYTE_{i}": (8 * i, 8) for i in range(4)},
}


def reader(statement: Statement, text: str, kind: str, part: str | None = None) -> Read:
    """A function that reads an operand as a type. `part` is SDWA's choice of a byte or a half."""
    if kind == "mask":
        row = statement.register(text, "s", statement.target.wave // 32).first
        return lambda waves: waves.mask(row)
    dtype = _TYPES[kind]
    plain, is_negated, is_absolute = without_signs(text)
    if plain != text:
        unsigned = reader(statement, plain, kind, part)
        return lambda waves: with_signs(unsigned(waves), is_negated, is_absolute)
    if part:
        word = _part_reader(statement, text, part)
    elif not text[:1].isalpha() or text.startswith(("null", "lit(")):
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


def without_signs(text: str) -> tuple[str, bool, bool]:
    """An operand without its float modifiers, whether it is negated, and whether it is absolute."""
    negated = _NEGATED.fullmatch(text)
    text = (negated[1] or negated[2]) if negated else text
    is_absolute = len(text) > 2 and text[0] == text[-1] == "|"
    return text[1:-1] if is_absolute else text, bool(negated), is_absolute


def with_signs(value: Array, is_negated: bool, is_absolute: bool) -> Array:
    """A value with its sign bit cleared if it is absolute, and then flipped if it is negated."""
    bits, sign = value.view(f"<u{value.itemsize}"), 1 << 8 * value.itemsize - 1
    changed: Array = (bits & sign - 1 if is_absolute else bits) ^ sign * is_negated
    return changed.view(value.dtype)


def scalar_reader(statement: Statement, text: str) -> Read:
    """A word that all of a wave's lanes share."""
    if parse_register(text):
        statement.register(text, "s", 1)
    return reader(statement, text, "u32")


def writer(statement: Statement, text: str, kind: str, files: str) -> Write:
    """A function that converts a value to the type, so that an integer wraps, and writes it."""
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
    literal = re.fullmatch(r"lit\((.*)\)", text)
    number = 0 if text == "null" else statement.integer(literal[1] if literal else text)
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
    if statement.name.startswith("s_"):  # the scalar ALU clears the high half
        return 0, size, False
    # As in LLVM's zeroesHigh16BitsOfDest: gfx9 clears the high half, except with three sources.
    has_three = len(statement.operands) > 3 and "legacy" not in statement.name
    return half or 0, size, statement.target.generation > 9 or has_three
