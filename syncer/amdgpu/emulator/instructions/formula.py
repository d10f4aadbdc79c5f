"""Instructions whose results are a function of their sources, and the arithmetic they share."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np

from syncer.amdgpu.assembly import SCC
from syncer.amdgpu.code_object import FloatMode
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import Read, Statement, Write, reader, writer
from syncer.amdgpu.emulator.waves import Step, Waves

Function = Callable[..., Any]
Row = tuple[str, str, Function]
"""Mnemonics, a signature, and the function."""


class Formula:
    """The decoder of an instruction that computes its results from its sources.

    The signature lists the operands' types in order, as in `u32 mask = u32 u32`.

    Four kinds take no operand of their own: `scc`, `exec:TYPE`, `old:TYPE`, which is the
    destination's value, and `modes`, which is the wave's float modes. `simm16` and `uimm16` are the
    constants of the SOPK encoding. The function gets and gives floats as doubles, and the wave's
    mode decides how they are flushed and rounded.
    """

    def __init__(self, signature: str, function: Function) -> None:
        self._results, self._sources = (side.split() for side in signature.split("="))
        kinds = (*self._results, *self._sources)
        self._named = [kind for kind in kinds if kind not in ("scc", "modes") and ":" not in kind]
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
        if (lanes := statement.source_lanes) is not None:
            first = int(self._sources[0] == "modes")
            own, statement.source_lanes = reads[first], None
            reads[first] = lambda waves: np.where(lanes < 0, 0, own(waves)[:, lanes])
        return lambda waves: function(*[read(waves) for read in reads]), writes

    def _with_halves(self, statement: Statement) -> list[str]:
        """The operands, with `.h` on the 16-bit ones for which op_sel asks it."""
        words, text = statement.expect(len(self._named)), statement.modifiers.get("op_sel")
        if not text or not any(kind[1:] == "16" for kind in self._named):
            return words
        *sources, last = statement.take_bits("op_sel", text.count(",") + 1)
        if any(re.search(r"\.[lh]\b", word) for word in words):  # the operands say it already
            return words
        # The last bit is the result's.
        halves = zip(words, self._named, chain([last], sources, repeat(False)), strict=False)
        return [
            re.sub(r"\b[vs]\d+", r"\g<0>.h", word) if is_high and kind[1:] == "16" else word
            for word, kind, is_high in halves
        ]


def widened(value: Array, mode: FloatMode) -> Array:
    """A float source as a double. A denormal is 0 if the mode flushes sources."""
    return (value if mode.denormals & 1 else flushed(value)).astype("<f8")


def rounded(value: Array, size: int, mode: FloatMode) -> Array:
    """An exact result as a float of that many bytes, rounded and flushed as the mode says."""
    result = value.astype(f"<f{size}")
    if mode.rounding:
        direction = {1: np.inf, 2: -np.inf, 3: 0}[mode.rounding]
        sense = np.sign(direction) if direction else -np.sign(value * 1.0)
        has_overshot = np.sign(result.astype("<f8") - value) == -sense
        result = np.where(has_overshot, np.nextafter(result, result.dtype.type(direction)), result)
    if mode.saturates:
        largest = np.finfo(result.dtype).max
        result = np.where(np.isfinite(value), result.clip(-largest, largest), result)
    return result if mode.denormals & 2 else flushed(result)


def flushed(value: Array) -> Array:
    return np.where(abs(value) < np.finfo(value.dtype).smallest_normal, value * 0, value)


def output_modifiers(statement: Statement) -> Callable[[Array], Array]:
    """What the modifiers mul, div and clamp do to a float result."""
    factor: float = statement.take_number("mul", range(5)) or 1
    factor /= statement.take_number("div", range(3)) or 1
    if statement.take_switch("clamp"):
        return lambda value: np.nan_to_num(value * factor).clip(0, 1)
    return same if factor == 1 else lambda value: value * factor


def formulas(rows: Iterable[Row]) -> dict[str, Formula]:
    return {
        name: Formula(signature, function)
        for names, signature, function in rows
        for name in names.split()
    }


def same(value: Array) -> Array:
    return value


def wide(value: Array) -> Array:
    """An integer extended to 64 bits, with its sign if it has one."""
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
    """Shift right, bringing in copies of the sign bit if the value is signed."""
    return value >> _shift_count(value, count)


def bit_field(value: Array, offset: Array, width: Array) -> Array:
    """Some bits of a value, sign-extended if the value is signed."""
    spare = 64 - wide(width).clip(0, 8 * value.itemsize).astype(wide(value).dtype)
    field: Array = (wide(shift_right(value, offset)) << spare >> spare) * (width != 0)
    return field


def median(a: Array, b: Array, c: Array) -> Array:
    middle: Array = np.fmax(np.fmin(a, b), np.fmin(np.fmax(a, b), c))
    return middle


def saturated(value: Array, kind: str) -> Array:
    """The nearest number that an integer type such as `i16` holds. A NaN gives 0."""
    limits = np.iinfo(f"{kind[0]}{int(kind[1:]) // 8}")
    return np.asarray(np.nan_to_num(value.astype("<f8")).clip(limits.min, limits.max), "<i8")


def count_of_ones(value: Array) -> Array:
    return np.asarray(sum(value >> bit & 1 for bit in range(8 * value.itemsize)))


def into_exec(kind: str, relation: Function, statement: Statement) -> Step:
    """Decode a `v_cmpx` comparison. On gfx9 it writes a mask as well as EXEC."""
    if statement.target.generation > 9:
        return Formula(f"exec:mask = {kind} {kind}", relation)(statement)
    return Formula(f"mask exec:mask = {kind} {kind}", lambda a, b: (relation(a, b),) * 2)(statement)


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
    write = writer(statement, _exec(statement, kind) if implied else next(words), kind, files)
    if not kind.startswith("f"):
        return write
    size, modify = int(kind[1:]) // 8, output_modifiers(statement)
    return lambda waves, value: write(waves, rounded(modify(value), size, waves.float_modes[size]))


def _source(
    statement: Statement, kind: str, words: Iterator[str], place: int
) -> Callable[[Waves], Any]:
    if kind == "modes":
        return lambda waves: waves.float_modes
    read, (_, _, plain) = _raw_source(statement, kind, words, place), kind.rpartition(":")
    if not plain.startswith("f"):
        return read
    size = int(plain[1:]) // 8
    return lambda waves: widened(read(waves), waves.float_modes[size])


def _raw_source(statement: Statement, kind: str, words: Iterator[str], place: int) -> Read:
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
