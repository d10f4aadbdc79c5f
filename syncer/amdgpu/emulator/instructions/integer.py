"""The vector ALU's moves, integer and bit operations, and any that the scalar ALU does alike."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from syncer.amdgpu.emulator.instructions.formula import (
    Formula,
    Function,
    Row,
    add_with_carry,
    bit_field,
    count_of_ones,
    formulas,
    into_exec,
    median,
    same,
    saturated,
    shift_left,
    shift_right,
    subtract_with_borrow,
    wide,
)
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step

_ONES = np.uint64(0xFF)


def _low_24(value: Array) -> Array:
    return value << 8 >> 8


def _leading_zeros(value: Array) -> Array:
    """The zeros above a word's highest 1, or -1 if it has none."""
    return np.where(value == 0, -1, 32 - np.frexp(value)[1])


def _reversed_bits(value: Array) -> Array:
    result = value & 0
    for bit in range(32):
        result = result << 1 | value >> bit & 1
    return result


def _wide_multiply_add(a: Array, b: Array, addend: Array) -> tuple[Array, Array]:
    total = wide(a) * b + addend
    return total, total < addend


def _signed_multiply_add(a: Array, b: Array, addend: Array) -> tuple[Array, Array]:
    """The sum, and the sign of its exact value."""
    return wide(a) * b + addend, a.astype("<f8") * b + addend < 0


def _dot_product(bits: int) -> Function:
    """A function that multiplies two words part by part, and adds the products to a third."""
    shifts, down = range(0, 32, bits), 32 - bits
    return lambda a, b, c: sum(((a << up >> down) * (b << up >> down) for up in shifts), c)


def _permute(high: Array, low: Array, selectors: Array) -> Array:
    """v_perm_b32. Selectors 0 to 7 pick a byte, 8 to 11 a sign, 12 is 0x00, and more is 0xff."""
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
    """v_bitop3. Bit i of the table is the result where the three sources' bits spell i."""
    table = statement.take_number("bitop3", range(256))

    def look_up(a: Array, b: Array, c: Array) -> Array:
        result = a & 0
        for i in (i for i in range(8) if table >> i & 1):
            result = result | (a if i & 4 else ~a) & (b if i & 2 else ~b) & (c if i & 1 else ~c)
        return result

    return Formula(f"{kind} = {kind} {kind} {kind}", look_up)(statement)


def _clamping(kind: str, function: Function, statement: Statement) -> Step:
    """A sum or a difference, which with `clamp` stops at the ends of its type's range."""

    def clamped(a: Array, b: Array) -> Array:
        return saturated(function(a.astype("<i8"), b.astype("<i8")), kind)

    compute = clamped if statement.take_switch("clamp") else function
    return Formula(f"{kind} = {kind} {kind}", compute)(statement)


def _mixed_byte_products(statement: Statement) -> Step:
    """v_dot4_i32_iu8, in which neg_lo marks the sources whose bytes are signed."""
    a, b = ("i32" if is_signed else "u32" for is_signed in statement.take_bits("neg_lo", 3)[:2])
    return Formula(f"i32 = {a} {b} i32", _dot_product(8))(statement)


def _narrowed_pair(kind: str) -> Function:
    """A function that saturates two values to a type, and packs the second above the first."""
    bits = int(kind[1:])
    return lambda low, high: saturated(low, kind) & (1 << bits) - 1 | saturated(high, kind) << bits


def _shifted_pair(kind: str) -> Function:
    return lambda a, b, n: _narrowed_pair(kind)(shift_right(a, n), shift_right(b, n))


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
    yield f"v_xnor_{b}", binary, lambda a, b: ~(a ^ b)
    yield f"v_mul_lo_{u}", binary, np.multiply
    for kind in (u, f"i{bits}"):
        yield f"v_min_{kind}", f"{kind} = {kind} {kind}", np.minimum
        yield f"v_max_{kind}", f"{kind} = {kind} {kind}", np.maximum
        ternary = f"{kind} = {kind} {kind} {kind}"
        yield f"v_med3_{kind}", ternary, median
        yield f"v_min3_{kind}", ternary, lambda a, b, c: np.minimum(np.minimum(a, b), c)
        yield f"v_max3_{kind}", ternary, lambda a, b, c: np.maximum(np.maximum(a, b), c)
        yield f"v_minmax_{kind}", ternary, lambda a, b, c: np.maximum(np.minimum(a, b), c)
        yield f"v_maxmin_{kind}", ternary, lambda a, b, c: np.minimum(np.maximum(a, b), c)
    yield f"v_cndmask_{b}", f"{binary} mask", lambda a, b, chosen: np.where(chosen, b, a)


_TERNARY, _CARRYING = "u32 = u32 u32 u32", "u32 mask = u32 u32"

FORMULAS = formulas(
    [
        *(row for bits in (16, 32, 64) for row in _shifts_and_moves(bits)),
        *(row for bits in (16, 32) for row in _arithmetic(bits)),
        ("v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32", "u32 = u32", same),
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
        ("v_dot4_i32_i8", "i32 = i32 i32 i32", _dot_product(8)),
        ("v_dot4c_i32_i8", "i32 = i32 i32 old:i32", _dot_product(8)),
        ("v_cvt_u32_u16", "u32 = u16", same),
        ("v_cvt_i32_i16", "i32 = i16", same),
        ("v_dot4_u32_u8", _TERNARY, _dot_product(8)),
        ("v_dot2_i32_i16", "i32 = i32 i32 i32", _dot_product(16)),
        ("v_dot2c_i32_i16", "i32 = i32 i32 old:i32", _dot_product(16)),
        ("v_cvt_pk_i16_i32", "u32 = i32 i32", _narrowed_pair("i16")),
        ("v_cvt_pk_u16_u32", "u32 = u32 u32", _narrowed_pair("u16")),
        ("v_ashr_pk_i8_i32", "u16 = i32 i32 u32", _shifted_pair("i8")),
        ("v_ashr_pk_u8_i32", "u16 = i32 i32 u32", _shifted_pair("u8")),
        ("v_mul_hi_i32_i24", "i32 = i32 i32", lambda a, b: wide(_low_24(a)) * _low_24(b) >> 32),
        ("v_mad_u32_u16", "u32 = u16 u16 u32", lambda a, b, c: wide(a) * b + c),
        ("v_mad_i32_i16", "i32 = i16 i16 i32", lambda a, b, c: wide(a) * b + c),
        ("v_mad_i64_i32 v_mad_co_i64_i32", "i64 mask = i32 i32 i64", _signed_multiply_add),
        ("v_xor3_b32", _TERNARY, lambda a, b, c: a ^ b ^ c),
        ("v_sad_u32", _TERNARY, lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c),
        ("v_bfm_b32 s_bfm_b32", "u32 = u32 u32", lambda n, at: shift_left((1 << (n & 31)) - 1, at)),
        ("v_bcnt_u32_b32", "u32 = u32 u32", lambda a, b: count_of_ones(a) + b),
        ("v_ffbh_u32 v_clz_i32_u32 s_flbit_i32_b32 s_clz_i32_u32", "u32 = u32", _leading_zeros),
        ("v_alignbyte_b32", _TERNARY, lambda a, b, n: (wide(a) << 32 | b) >> (n & 3) * 8),
        ("v_mul_hi_i32 s_mul_hi_i32", "i32 = i32 i32", lambda a, b: wide(a) * b >> 32),
        ("v_mul_hi_u32 s_mul_hi_u32", "u32 = u32 u32", lambda a, b: wide(a) * b >> 32),
        ("v_mul_u32_u24", "u32 = u32 u32", lambda a, b: _low_24(a) * _low_24(b)),
        ("v_mul_i32_i24", "i32 = i32 i32", lambda a, b: _low_24(a) * _low_24(b)),
        ("v_mul_hi_u32_u24", "u32 = u32 u32", lambda a, b: wide(_low_24(a)) * _low_24(b) >> 32),
        ("v_mad_u32_u24", _TERNARY, lambda a, b, c: _low_24(a) * _low_24(b) + c),
        ("v_mad_i32_i24", "i32 = i32 i32 i32", lambda a, b, c: _low_24(a) * _low_24(b) + c),
        (
            "v_mad_u16 v_mad_legacy_u16 v_mad_i16 v_mad_legacy_i16",
            "u16 = u16 u16 u16",
            lambda a, b, c: a * b + c,
        ),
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
        ("v_bfrev_b32 s_brev_b32", "u32 = u32", _reversed_bits),
        ("v_perm_b32", _TERNARY, _permute),
    ]
)
_RELATIONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _integer_comparisons() -> Iterator[tuple[str, Decoder]]:
    for name, relation in _RELATIONS.items():
        for kind in ("u16", "i16", "u32", "i32", "u64", "i64"):
            yield f"v_cmp_{name}_{kind}", Formula(f"mask = {kind} {kind}", relation)
            yield f"v_cmpx_{name}_{kind}", partial(into_exec, kind, relation)
        scalar = name.replace("ne", "lg")
        for kind, constant in (("u32", "uimm16"), ("i32", "simm16")):
            yield f"s_cmp_{scalar}_{kind}", Formula(f"scc = {kind} {kind}", relation)
            yield f"s_cmpk_{scalar}_{kind}", Formula(f"scc = {kind} {constant}", relation)


_SATURATING: dict[str, Function] = {"add": np.add, "sub": np.subtract, "subrev": lambda a, b: b - a}
TABLE: dict[str, Decoder] = {
    **FORMULAS,
    **dict(_integer_comparisons()),
    "s_cmp_eq_u64": Formula("scc = u64 u64", np.equal),
    "s_cmp_lg_u64": Formula("scc = u64 u64", np.not_equal),
    **{
        f"v_{name}{infix}_{kind}": partial(_clamping, kind, function)
        for name, function in _SATURATING.items()
        for infix in ("", "_nc")
        for kind in ("u16", "i16", "u32", "i32")
    },
    "v_bitop3_b16": partial(_truth_table, "u16"),
    "v_bitop3_b32": partial(_truth_table, "u32"),
    "v_dot4_i32_iu8": _mixed_byte_products,
}
