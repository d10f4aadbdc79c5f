"""The `v_pk_` instructions, which do one operation on both halves of their operands."""

from functools import partial

import numpy as np

from syncer.amdgpu.emulator.instructions.floating import fused
from syncer.amdgpu.emulator.instructions.formula import Formula, Function, shift_left, shift_right
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step
from syncer.amdgpu.registers import parse_register


def _packed(kind: str, count: int, function: Function, statement: Statement) -> Step:
    """op_sel picks each source's half for the low result, and op_sel_hi for the high one."""
    bits = int(kind[1:])
    half, raw, whole = f"<{kind[0]}{bits // 8}", f"<u{bits // 8}", f"u{2 * bits}"
    choices = statement.take_bits("op_sel", count), statement.take_bits("op_sel_hi", count, True)
    for place, text in enumerate(statement.operands[1 : 1 + count]):
        is_split = choices[0][place] or choices[1][place]
        if not parse_register(text) and ("." in text or (is_split and bits == 32 and text != "0")):
            raise statement.unsupported(f"the operand {text}")

    def result(sources: tuple[Array, ...], highs: list[bool]) -> Array:
        halves = (s >> bits * is_high for s, is_high in zip(sources, highs, strict=True))
        value: Array = function(*(part.astype(raw).view(half) for part in halves))
        return value.astype(half).view(raw).astype(sources[0].dtype)

    def compute(*sources: Array) -> Array:
        both: Array = result(sources, choices[1]) << bits | result(sources, choices[0])
        return both

    return Formula(f"{whole} = {f'{whole} ' * count}", compute)(statement)


def _move(statement: Statement) -> Step:
    """One word of each source. op_sel says which."""
    first, second = (32 * bit for bit in statement.take_bits("op_sel", 2))
    move = Formula("u64 = u64 u64", lambda a, b: a >> first & 0xFFFFFFFF | b >> second << 32)
    return move(statement)


_ROWS: tuple[tuple[str, str, int, Function], ...] = (
    ("add_u16", "u16", 2, np.add),
    ("sub_i16", "i16", 2, np.subtract),
    ("mul_lo_u16", "u16", 2, np.multiply),
    ("mad_u16", "u16", 3, lambda a, b, c: a * b + c),
    ("lshlrev_b16", "u16", 2, lambda n, value: shift_left(value, n)),
    ("lshrrev_b16", "u16", 2, lambda n, value: shift_right(value, n)),
    ("ashrrev_i16", "i16", 2, lambda n, value: shift_right(value, n)),
    ("add_f32", "f32", 2, np.add),
    ("mul_f32", "f32", 2, np.multiply),
    ("fma_f32", "f32", 3, fused),
)
TABLE: dict[str, Decoder] = {
    **{f"v_pk_{name}": partial(_packed, kind, n, function) for name, kind, n, function in _ROWS},
    "v_pk_mov_b32": _move,
}
