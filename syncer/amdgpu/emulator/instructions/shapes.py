"""The sizes of loads and stores, which every kind of memory names in much the same way."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.statement import Statement
from syncer.amdgpu.registers import Register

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


def transfers(loading: str, storing: str) -> Iterator[tuple[str, Shape, bool]]:
    """Each mnemonic that starts with these words, its shape, and whether it loads."""
    groups: Mapping[str, Mapping[str, Shape]] = {loading: _LOADS, storing: _STORES}
    for verb, shapes in groups.items():
        for names, shape in shapes.items():
            yield from ((f"{verb}_{name}", shape, verb == loading) for name in names.split())


def take_offset(statement: Statement) -> int:
    """Read a memory instruction's offset, and pass over its cache hints."""
    for hint in _CACHE_HINTS:
        statement.take(hint, "")
    # The widest field has 24 bits. That of a buffer or LDS instruction has no sign.
    is_signed = not statement.name.startswith(("buffer_", "ds_"))
    return statement.take_number("offset", range(-(1 << 23) if is_signed else 0, 1 << 24))
