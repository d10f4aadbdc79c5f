"""An instruction whose results are a function of its sources, as most are."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import Read, Write, reader, writer
from syncer.amdgpu.emulator.statement import Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.registers import SCC

Function = Callable[..., Any]
Row = tuple[str, str, Function]
"""Mnemonics, a signature, and the function."""


class Formula:
    """Its signature lists the operands' types in order, as in `u32 mask = u32 u32`.

    Three kinds take no operand of their own: `scc`, `exec:TYPE`, and `old:TYPE`, which is the
    destination's value. `simm16` and `uimm16` are the constants of the SOPK encoding.
    """

    def __init__(self, signature: str, function: Function) -> None:
        self._results, self._sources = (side.split() for side in signature.split("="))
        self._operands = sum(k != "scc" and ":" not in k for k in (*self._results, *self._sources))
        self._function = function

    def __call__(self, statement: Statement) -> Step:
        compute, writes = self.bind(statement)
        if len(writes) == 1:
            [write] = writes
            return lambda waves: write(waves, compute(waves))

        def step(waves: Waves) -> None:
            # A result may be a view of a register that another one overwrites.
            for write, value in zip(writes, [v.copy() for v in compute(waves)], strict=True):
                write(waves, value)

        return step

    def bind(self, statement: Statement) -> tuple[Callable[[Waves], Any], list[Write]]:
        words, function = iter(self._with_halves(statement)), self._function
        writes = [_result(statement, kind, words) for kind in self._results]
        reads = [_source(statement, kind, words, i) for i, kind in enumerate(self._sources)]
        return lambda waves: function(*[read(waves) for read in reads]), writes

    def _with_halves(self, statement: Statement) -> list[str]:
        """The operands, with `.h` where op_sel says so. Its last bit is the result's."""
        words, kinds = statement.expect(self._operands), (*self._results, *self._sources)
        if "op_sel" not in statement.modifiers or not all(kind[1:] == "16" for kind in kinds):
            return words
        *sources, result = statement.take_bits("op_sel", len(words))
        halves = zip(words, (result, *sources), strict=True)
        return [f"{word.removesuffix('.h')}.h" if is_high else word for word, is_high in halves]


def formulas(rows: Iterable[Row]) -> dict[str, Formula]:
    return {
        name: Formula(signature, function)
        for names, signature, function in rows
        for name in names.split()
    }


def same(value: Array) -> Array:
    return value


def wide(value: Array) -> Array:
    """With 64 bits, and the same signedness."""
    return value.astype(f"<{value.dtype.kind}8")


def add_with_carry(a: Array, b: Array, carry: Array | int = 0) -> tuple[Array, Array]:
    total = wide(a) + b + carry
    return total, total >> 32 != 0


def subtract_with_borrow(a: Array, b: Array, borrow: Array | int = 0) -> tuple[Array, Array]:
    difference = wide(a) - b - borrow
    return difference, difference >> 32 != 0


def shift_left(value: Array, count: Array) -> Array:
    return value << _shift_count(value, count)


def shift_right(value: Array, count: Array) -> Array:
    """Arithmetic for a signed value."""
    return value >> _shift_count(value, count)


def bit_field(value: Array, offset: Array, width: Array) -> Array:
    """Sign-extended for a signed value."""
    spare = 64 - wide(width).clip(0, 32).astype(wide(value).dtype)
    field: Array = (wide(shift_right(value, offset)) << spare >> spare) * (width != 0)
    return field


def reversed_bits(value: Array) -> Array:
    result = value & 0
    for bit in range(32):
        result = result << 1 | value >> bit & 1
    return result


def _shift_count(value: Array, count: Array) -> Array:
    return (count & value.itemsize * 8 - 1).astype(value.dtype, copy=False)


def _exec(statement: Statement, kind: str) -> str:
    bits = statement.target.wave if kind == "mask" else int(kind[1:])
    return "exec" if bits == 64 else "exec_lo"


def _result(statement: Statement, kind: str, words: Iterator[str]) -> Write:
    if kind == "scc":
        return lambda waves, value: waves.set_scalar(SCC, value != 0)
    implied, _, kind = kind.rpartition(":")
    files = "s" if statement.name.startswith("s_") else "va"
    return writer(statement, _exec(statement, kind) if implied else next(words), kind, files)


def _source(statement: Statement, kind: str, words: Iterator[str], place: int) -> Read:
    if kind == "scc":
        return lambda waves: waves.files["s"][SCC]
    if kind.endswith("imm16"):
        number = statement.integer(next(words)) & 0xFFFF
        if kind == "simm16":
            return reader(statement, str((number ^ 0x8000) - 0x8000), "i32")
        return reader(statement, str(number), "u32")
    implied, _, kind = kind.rpartition(":")
    if implied:
        text = statement.operands[0] if implied == "old" else _exec(statement, kind)
        return reader(statement, text, kind)
    has_parts = statement.name.endswith("_sdwa") and kind != "mask"
    part = statement.take(f"src{place}_sel", "DWORD") if has_parts else None
    return reader(statement, next(words), kind, part)
