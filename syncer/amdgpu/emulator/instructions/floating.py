"""Floating point, on the vector ALU and on gfx12's scalar one. It rounds to nearest even."""

import numpy as np

from syncer.amdgpu.emulator.instructions.formula import Formula, formulas, same, wide
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import scalar_reader, writer
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step


def fused(a: Array, b: Array, addend: Array) -> Array:
    total: Array = a.astype("<f8") * b + addend
    return total


def _half(value: Array) -> Array:
    bits: Array = value.astype("<f2").view("<u2").astype("<u4")
    return bits


def _unsigned(value: Array) -> Array:
    """It saturates, and a NaN gives 0."""
    clipped: Array = np.nan_to_num(value.astype("<f8")).clip(0, 0xFFFFFFFF)
    return clipped


def _scalar_reciprocal(statement: Statement) -> Step:
    """A vector instruction of gfx12 that reads and writes SGPRs."""
    result, source = statement.expect(2)
    write, read = writer(statement, result, "f32", "s"), scalar_reader(statement, source)
    return lambda waves: write(waves, 1 / read(waves).view("<f4"))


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
        return fused(*map(source, words, halves, highs))

    return Formula(f"{result} = u32 u32 u32", compute)(statement)


FORMULAS = formulas(
    [
        ("v_add_f32 s_add_f32", "f32 = f32 f32", np.add),
        ("v_mul_f32 s_mul_f32", "f32 = f32 f32", np.multiply),
        ("v_max_f32 v_max_num_f32", "f32 = f32 f32", np.fmax),
        ("v_rcp_f32 v_rcp_iflag_f32", "f32 = f32", np.reciprocal),
        ("v_cvt_f32_u32 s_cvt_f32_u32", "f32 = u32", same),
        ("v_cvt_u32_f32 s_cvt_u32_f32", "u32 = f32", _unsigned),
        ("v_cvt_pk_f16_f32", "u32 = f32 f32", lambda low, high: _half(low) | _half(high) << 16),
        ("v_fma_f32", "f32 = f32 f32 f32", fused),
        ("v_fmac_f32 s_fmac_f32", "f32 = f32 f32 old:f32", fused),
        ("v_cvt_f16_f32", "f16 = f32", lambda a: a.astype("<f2")),
        ("s_cvt_f16_f32", "u32 = f32", _half),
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
    "v_s_rcp_f32": _scalar_reciprocal,
    "v_fma_mix_f32": lambda statement: _mixed("f32", statement),
    "v_fma_mixlo_f16": lambda statement: _mixed("f16", statement),
}
