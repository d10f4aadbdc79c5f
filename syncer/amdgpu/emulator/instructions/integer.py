"""The vector ALU's moves, integer arithmetic and bit operations."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from syncer.amdgpu.emulator.instructions.formula import (
    Formula,
    Row,
    add_with_carry,
    bit_field,
    formulas,
    reversed_bits,
    same,
    shift_left,
    shift_right,
    subtract_with_borrow,
    wide,
)
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step

_ONES = np.uint64(0xFF)


def _low_24(value: Array) -> Array:
    return value << 8 >> 8


def _wide_multiply_add(a: Array, b: Array, addend: Array) -> tuple[Array, Array]:
    total = wide(a) * b + addend
    return total, total < addend


def _byte_products(a: Array, b: Array, addend: Array) -> Array:
    return sum(((a << shift >> 24) * (b << shift >> 24) for shift in (0, 8, 16, 24)), addend)


def _permute(high: Array, low: Array, selectors: Array) -> Array:
    """0 to 7 pick a byte, 8 to 11 spread the sign of a half, 12 is 0x00, and more is 0xff."""
    source, result = wide(high) << 32 | low, np.zeros((1, 1), "<u8")
    for place in (0, 8, 16, 24):
        selector = selectors >> place & 0xFF
        byte = source >> (selector & 7) * 8 & 0xFF
        if (selector > 7).any():
            sign = (source >> (selector & 3) * 16 + 15 & 1) * 0xFF
            byte = np.where(
                selector < 8, byte, np.where(selector < 12, sign, (selector > 12) * _ONES)
            )
        result = result | byte << place
    return result


def _truth_table(kind: str, statement: Statement) -> Step:
    """Bit i of the table is the result where the three sources' bits spell i."""
    table = statement.take_number("bitop3", range(256))

    def look_up(a: Array, b: Array, c: Array) -> Array:
        result = a & 0
        for i in (i for i in range(8) if table >> i & 1):
            result = result | (a if i & 4 else ~a) & (b if i & 2 else ~b) & (c if i & 1 else ~c)
        return result

    return Formula(f"{kind} = {kind} {kind} {kind}", look_up)(statement)


def _clamping(name: str, statement: Statement) -> Step:
    """With `clamp`, an unsigned difference stops at 0."""
    if statement.modifiers.pop("clamp", None) is None:
        return FORMULAS[name](statement)
    kind = name.rpartition("_")[2]
    return Formula(f"{kind} = {kind} {kind}", lambda a, b: np.maximum(a, b) - b)(statement)


def _shifts_and_moves(bits: int) -> Iterator[Row]:
    u, i = f"u{bits}", f"i{bits}"
    count = "u16" if bits == 16 else "u32"
    yield f"v_mov_b{bits}", f"{u} = {u}", same
    yield f"v_lshlrev_b{bits}", f"{u} = {count} {u}", lambda n, value: shift_left(value, n)
    yield f"v_lshrrev_b{bits}", f"{u} = {count} {u}", lambda n, value: shift_right(value, n)
    yield f"v_ashrrev_{i}", f"{i} = {count} {i}", lambda n, value: shift_right(value, n)


def _arithmetic(bits: int) -> Iterator[Row]:
    b, u = f"b{bits}", f"u{bits}"
    binary = f"{u} = {u} {u}"
    yield f"v_not_{b}", f"{u} = {u}", np.invert
    yield f"v_and_{b}", binary, np.bitwise_and
    yield f"v_or_{b}", binary, np.bitwise_or
    yield f"v_xor_{b}", binary, np.bitwise_xor
    yield f"v_add_{u} v_add_nc_{u}", binary, np.add
    yield f"v_sub_{u} v_sub_nc_{u}", binary, np.subtract
    yield f"v_subrev_{u}", binary, lambda a, b: b - a
    yield f"v_mul_lo_{u}", binary, np.multiply
    for kind in (u, f"i{bits}"):
        yield f"v_min_{kind}", f"{kind} = {kind} {kind}", np.minimum
        yield f"v_max_{kind}", f"{kind} = {kind} {kind}", np.maximum
    yield f"v_cndmask_{b}", f"{binary} mask", lambda a, b, chosen: np.where(chosen, b, a)


_TERNARY, _CARRYING = "u32 = u32 u32 u32", "u32 mask = u32 u32"

FORMULAS = formulas(
    [
        *(row for bits in (16, 32, 64) for row in _shifts_and_moves(bits)),
        *(row for bits in (16, 32) for row in _arithmetic(bits)),
        ("v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32", "u32 = u32", same),
        ("v_subrev_nc_u32", "u32 = u32 u32", lambda a, b: b - a),
        ("v_add_co_u32", _CARRYING, add_with_carry),
        ("v_addc_co_u32 v_add_co_ci_u32", f"{_CARRYING} mask", add_with_carry),
        ("v_sub_co_u32", _CARRYING, subtract_with_borrow),
        ("v_subb_co_u32 v_sub_co_ci_u32", f"{_CARRYING} mask", subtract_with_borrow),
        ("v_subrev_co_u32", _CARRYING, lambda a, b: subtract_with_borrow(b, a)),
        (
            "v_subbrev_co_u32 v_subrev_co_ci_u32",
            f"{_CARRYING} mask",
            lambda a, b, borrow: subtract_with_borrow(b, a, borrow),
        ),
        ("v_dot4_i32_i8", "i32 = i32 i32 i32", _byte_products),
        ("v_dot4c_i32_i8", "i32 = i32 i32 old:i32", _byte_products),
        ("v_cvt_u32_u16", "u32 = u16", same),
        ("v_cvt_i32_i16", "i32 = i16", same),
        ("v_pack_b32_f16", "u32 = u16 u16", lambda low, high: high.astype("<u4") << 16 | low),
        ("v_mul_hi_i32", "i32 = i32 i32", lambda a, b: wide(a) * b >> 32),
        ("v_mul_hi_u32", "u32 = u32 u32", lambda a, b: wide(a) * b >> 32),
        ("v_mul_u32_u24", "u32 = u32 u32", lambda a, b: _low_24(a) * _low_24(b)),
        ("v_mul_i32_i24", "i32 = i32 i32", lambda a, b: _low_24(a) * _low_24(b)),
        ("v_mul_hi_u32_u24", "u32 = u32 u32", lambda a, b: wide(_low_24(a)) * _low_24(b) >> 32),
        ("v_mad_u32_u24", _TERNARY, lambda a, b, c: _low_24(a) * _low_24(b) + c),
        ("v_mad_i32_i24", "i32 = i32 i32 i32", lambda a, b, c: _low_24(a) * _low_24(b) + c),
        ("v_mad_u16 v_mad_legacy_u16", "u16 = u16 u16 u16", lambda a, b, c: a * b + c),
        ("v_mad_u64_u32 v_mad_co_u64_u32", "u64 mask = u32 u32 u64", _wide_multiply_add),
        ("v_add3_u32", _TERNARY, lambda a, b, c: a + b + c),
        ("v_xad_u32", _TERNARY, lambda a, b, c: (a ^ b) + c),
        ("v_or3_b32", _TERNARY, lambda a, b, c: a | b | c),
        ("v_and_or_b32", _TERNARY, lambda a, b, c: a & b | c),
        ("v_bfi_b32", _TERNARY, lambda chosen, a, b: chosen & a | ~chosen & b),
        ("v_add_lshl_u32", _TERNARY, lambda a, b, n: shift_left(a + b, n)),
        ("v_lshl_add_u32", _TERNARY, lambda a, n, c: shift_left(a, n) + c),
        ("v_lshl_add_u64", "u64 = u64 u32 u64", lambda a, n, c: shift_left(a, n & 7) + c),
        ("v_lshl_or_b32", _TERNARY, lambda a, n, c: shift_left(a, n) | c),
        ("v_alignbit_b32", _TERNARY, lambda high, low, n: (wide(high) << 32 | low) >> (n & 31)),
        ("v_bfe_u32", _TERNARY, lambda a, offset, width: bit_field(a, offset, width & 31)),
        ("v_bfe_i32", "i32 = i32 u32 u32", lambda a, at, width: bit_field(a, at, width & 31)),
        ("v_bfrev_b32", "u32 = u32", reversed_bits),
        ("v_perm_b32", _TERNARY, _permute),
    ]
)
TABLE: dict[str, Decoder] = {
    **FORMULAS,
    **{
        name: partial(_clamping, name)
        for name in ("v_sub_u16", "v_sub_nc_u16", "v_sub_u32", "v_sub_nc_u32")
    },
    "v_bitop3_b16": partial(_truth_table, "u16"),
    "v_bitop3_b32": partial(_truth_table, "u32"),
}
