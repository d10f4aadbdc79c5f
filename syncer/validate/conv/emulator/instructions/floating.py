"""Floating point, on the vector ALU and on gfx12's scalar one. It rounds to nearest even."""

import numpy as np

from syncer.validate.conv.emulator.instructions.formula import Formula, formulas, wide
from syncer.validate.conv.emulator.memory import Array
from syncer.validate.conv.emulator.statement import Decoder, Statement
from syncer.validate.conv.emulator.waves import Step


def _fused(a: Array, b: Array, addend: Array) -> Array:
    total: Array = a.astype("<f8") * b + addend
    return total


def _bfloat(value: Array) -> Array:
    bits = value.view("<u4")
    rounded = (wide(bits) + 0x7FFF + (bits >> 16 & 1)) >> 16
    result: Array = np.where(np.isnan(value), bits >> 16 | 0x40, rounded)
    return result


def _mixed(result: str, statement: Statement) -> Step:
    """op_sel_hi makes a source an f16, and op_sel then takes it from the high half."""
    halves, highs = statement.take_bits("op_sel_hi", 3), statement.take_bits("op_sel", 3)
    for text, is_half in zip(statement.operands[1:], halves, strict=False):
        if is_half and "." in text:
            raise statement.unsupported(f"the 16-bit operand {text}")

    def source(word: Array, is_half: bool, is_high: bool) -> Array:
        return (word >> 16 * is_high).astype("<u2").view("<f2") if is_half else word.view("<f4")

    def compute(*words: Array) -> Array:
        return _fused(*map(source, words, halves, highs))

    return Formula(f"{result} = u32 u32 u32", compute)(statement)


FORMULAS = formulas(
    [
        ("v_add_f32 s_add_f32", "f32 = f32 f32", np.add),
        ("v_mul_f32 s_mul_f32", "f32 = f32 f32", np.multiply),
        ("v_fma_f32", "f32 = f32 f32 f32", _fused),
        ("v_fmac_f32 s_fmac_f32", "f32 = f32 f32 old:f32", _fused),
        ("v_cvt_f16_f32", "f16 = f32", lambda a: a.astype("<f2")),
        ("s_cvt_f16_f32", "u32 = f32", lambda a: a.astype("<f2").view("<u2")),
        ("v_cvt_f32_f16 s_cvt_f32_f16", "f32 = f16", lambda a: a.astype("<f4")),
        (
            "v_cvt_pk_bf16_f32",
            "u32 = f32 f32",
            lambda low, high: _bfloat(low) | _bfloat(high) << 16,
        ),
    ]
)
TABLE: dict[str, Decoder] = {
    **FORMULAS,
    "v_fma_mix_f32": lambda statement: _mixed("f32", statement),
    "v_fma_mixlo_f16": lambda statement: _mixed("f16", statement),
}
