"""The scalar ALU: one value for each wave, and the condition code SCC."""

from collections.abc import Iterator

import numpy as np

from syncer.amdgpu.emulator.instructions.formula import (
    Function,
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

# Later GPUs have other names for some.
_LOGIC: dict[str, Function] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "andn2 and_not1": lambda a, b: a & ~b,
    "orn2 or_not1": lambda a, b: a | ~b,
}
_EXTREMES: dict[str, Function] = {
    "min": lambda a, b: (np.minimum(a, b), a < b),
    "max": lambda a, b: (np.maximum(a, b), a >= b),
}


def _tested(function: Function) -> Function:
    """SCC tells whether the result is not zero."""
    return lambda *sources: (function(*sources),) * 2


def _saving_exec(function: Function) -> Function:
    return lambda source, old: (old, *_tested(function)(source, old))


def _overflowing(total: Array) -> tuple[Array, Array]:
    return total, total != total.astype("<i4")


def _shifted_sum(count: int) -> Function:
    return lambda a, b: add_with_carry(wide(a) << count, b)


def _bit_field(value: Array, field: Array) -> Array:
    return bit_field(value, field, field >> 16 & 0x7F)


def _of_both_widths(bits: int) -> Iterator[Row]:
    b, u = f"b{bits}", f"u{bits}"
    yield f"s_mov_{b}", f"{u} = {u}", same
    yield f"s_cselect_{b}", f"{u} = scc {u} {u}", np.where
    yield f"s_not_{b}", f"{u} scc = {u}", _tested(np.invert)
    yield f"s_lshl_{b}", f"{u} scc = {u} u32", _tested(shift_left)
    yield f"s_lshr_{b}", f"{u} scc = {u} u32", _tested(shift_right)
    yield f"s_ashr_i{bits}", f"i{bits} scc = i{bits} u32", _tested(shift_right)
    for names, function in _LOGIC.items():
        for name in names.split():
            yield f"s_{name}_{b}", f"{u} scc = {u} {u}", _tested(function)
            yield (
                f"s_{name}_saveexec_{b}",
                f"{u} exec:{u} scc = {u} exec:{u}",
                _saving_exec(function),
            )


TABLE = formulas(
    [
        *_of_both_widths(32),
        *_of_both_widths(64),
        ("s_movk_i32", "i32 = simm16", same),
        ("s_add_u32 s_add_co_u32", "u32 scc = u32 u32", add_with_carry),
        ("s_addc_u32 s_add_co_ci_u32", "u32 scc = u32 u32 scc", add_with_carry),
        ("s_sub_u32 s_sub_co_u32", "u32 scc = u32 u32", subtract_with_borrow),
        ("s_subb_u32 s_sub_co_ci_u32", "u32 scc = u32 u32 scc", subtract_with_borrow),
        ("s_add_i32 s_add_co_i32", "i32 scc = i32 i32", lambda a, b: _overflowing(wide(a) + b)),
        ("s_sub_i32 s_sub_co_i32", "i32 scc = i32 i32", lambda a, b: _overflowing(wide(a) - b)),
        (
            "s_addk_i32 s_addk_co_i32",
            "i32 scc = old:i32 simm16",
            lambda a, b: _overflowing(wide(a) + b),
        ),
        ("s_add_nc_u64", "u64 = u64 u64", np.add),
        *((f"s_lshl{n}_add_u32", "u32 scc = u32 u32", _shifted_sum(n)) for n in (1, 2, 3, 4)),
        *(
            (f"s_{name}_{kind}", f"{kind} scc = {kind} {kind}", function)
            for name, function in _EXTREMES.items()
            for kind in ("u32", "i32")
        ),
        ("s_abs_i32", "i32 scc = i32", _tested(np.abs)),
        ("s_mul_hi_i32", "i32 = i32 i32", lambda a, b: wide(a) * b >> 32),
        ("s_mul_i32", "i32 = i32 i32", np.multiply),
        ("s_mulk_i32", "i32 = old:i32 simm16", np.multiply),
        ("s_mul_hi_u32", "u32 = u32 u32", lambda a, b: wide(a) * b >> 32),
        ("s_bfe_u32", "u32 scc = u32 u32", _tested(_bit_field)),
        ("s_bfe_i32", "i32 scc = i32 u32", _tested(_bit_field)),
        ("s_sext_i32_i8", "i32 = i32", lambda a: a.astype("i1")),
        ("s_sext_i32_i16", "i32 = i16", same),
        ("s_pack_ll_b32_b16", "u32 = u32 u32", lambda low, high: low & 0xFFFF | high << 16),
        ("s_brev_b32", "u32 = u32", reversed_bits),
        ("s_bitset0_b32", "u32 = old:u32 u32", lambda a, bit: a & ~(1 << (bit & 31))),
        ("s_bitset1_b32", "u32 = old:u32 u32", lambda a, bit: a | 1 << (bit & 31)),
        ("s_bitcmp0_b32", "scc = u32 u32", lambda a, bit: ~shift_right(a, bit) & 1),
        ("s_bitcmp1_b32", "scc = u32 u32", lambda a, bit: shift_right(a, bit) & 1),
    ]
)
