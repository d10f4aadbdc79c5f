"""The scalar unit: arithmetic with one value for each wave, branches, barriers and waits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from syncer.amdgpu.assembly import EXEC, SCC, VCC
from syncer.amdgpu.counters import Counter
from syncer.amdgpu.emulator.instructions.formula import (
    Function,
    Row,
    add_with_carry,
    bit_field,
    count_of_ones,
    formulas,
    same,
    shift_left,
    shift_right,
    subtract_with_borrow,
    wide,
)
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import FaultError
from syncer.amdgpu.targets import Target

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
    """The function, with SCC as a second result that tells whether the first is not zero."""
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
    yield f"s_cmov_{b}", f"{u} = scc {u} old:{u}", np.where
    yield f"s_bcnt1_i32_{b}", f"u32 scc = {u}", _tested(count_of_ones)
    yield f"s_not_{b}", f"{u} scc = {u}", _tested(np.invert)
    yield f"s_lshl_{b}", f"{u} scc = {u} u32", _tested(shift_left)
    yield f"s_lshr_{b}", f"{u} scc = {u} u32", _tested(shift_right)
    yield f"s_ashr_i{bits}", f"i{bits} scc = i{bits} u32", _tested(shift_right)
    for kind in (u, f"i{bits}"):
        yield f"s_bfe_{kind}", f"{kind} scc = {kind} u32", _tested(_bit_field)
    for names, function in _LOGIC.items():
        for name in names.split():
            yield f"s_{name}_{b}", f"{u} scc = {u} {u}", _tested(function)
            yield (
                f"s_{name}_saveexec_{b}",
                f"{u} exec:{u} scc = {u} exec:{u}",
                _saving_exec(function),
            )


_ARITHMETIC = formulas(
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
        ("s_sub_nc_u64", "u64 = u64 u64", np.subtract),
        ("s_mul_u64", "u64 = u64 u64", np.multiply),
        ("s_absdiff_i32", "i32 scc = i32 i32", _tested(lambda a, b: abs(a - b))),
        ("s_pack_lh_b32_b16", "u32 = u32 u32", lambda low, high: low & 0xFFFF | high >> 16 << 16),
        ("s_pack_hl_b32_b16", "u32 = u32 u32", lambda low, high: low >> 16 | high << 16),
        ("s_pack_hh_b32_b16", "u32 = u32 u32", lambda low, high: low >> 16 | high >> 16 << 16),
        *((f"s_lshl{n}_add_u32", "u32 scc = u32 u32", _shifted_sum(n)) for n in (1, 2, 3, 4)),
        *(
            (f"s_{name}_{kind}", f"{kind} scc = {kind} {kind}", function)
            for name, function in _EXTREMES.items()
            for kind in ("u32", "i32")
        ),
        ("s_abs_i32", "i32 scc = i32", _tested(np.abs)),
        ("s_mul_i32", "i32 = i32 i32", np.multiply),
        ("s_mulk_i32", "i32 = old:i32 simm16", np.multiply),
        ("s_sext_i32_i8", "i32 = i32", lambda a: a.astype("i1")),
        ("s_sext_i32_i16", "i32 = i16", same),
        ("s_pack_ll_b32_b16", "u32 = u32 u32", lambda low, high: low & 0xFFFF | high << 16),
        ("s_bitset0_b32", "u32 = old:u32 u32", lambda a, bit: a & ~(1 << (bit & 31))),
        ("s_bitset1_b32", "u32 = old:u32 u32", lambda a, bit: a | 1 << (bit & 31)),
        ("s_bitcmp0_b32", "scc = u32 u32", lambda a, bit: ~shift_right(a, bit) & 1),
        ("s_bitcmp1_b32", "scc = u32 u32", lambda a, bit: shift_right(a, bit) & 1),
    ]
)


@dataclass(frozen=True)
class BlockExit:
    """How a block ends. A wave that neither branches nor falls through has finished."""

    label: str | None = None
    taken: Callable[[Waves], Array] = lambda waves: np.ones(waves.count, bool)
    may_fall_through: bool = True
    is_barrier: bool = False
    step: Step = lambda waves: None


def _is_set(row: int, waves: Waves) -> Array:
    words = 1 if row == SCC else waves.width // 32
    found: Array = np.any(waves.files["s"][row : row + words, :, 0], axis=0)
    return found


_CONDITIONS = {
    f"s_cbranch_{name}{suffix}": (row, wanted)
    for name, row, suffixes in (
        ("scc", SCC, "01"),
        ("vcc", VCC, ("z", "nz")),
        ("exec", EXEC, ("z", "nz")),
    )
    for suffix, wanted in zip(suffixes, (False, True), strict=True)
}


def decode_exit(text: str, target: Target) -> BlockExit | None:
    if not text.startswith(("s_endpgm", "s_b", "s_cbranch")):
        return None
    statement = Statement(text, target)
    if statement.name == "s_endpgm":
        way_out = BlockExit(may_fall_through=False)
    elif statement.name == "s_barrier":
        way_out = BlockExit(is_barrier=True)
    elif statement.name == "s_barrier_wait":
        way_out = BlockExit(is_barrier=True, step=_barrier_half(statement))
    elif statement.name == "s_branch":
        way_out = BlockExit(statement.expect(1)[0], may_fall_through=False)
    elif statement.name in _CONDITIONS:
        row, wanted = _CONDITIONS[statement.name]
        way_out = BlockExit(statement.expect(1)[0], lambda waves: _is_set(row, waves) == wanted)
    else:
        return None
    statement.finish()
    return way_out


def _nothing(statement: Statement) -> Step:
    statement.modifiers.clear()
    return lambda waves: None


def _message(statement: Statement) -> Step:
    if statement.operands != ["sendmsg(MSG_DEALLOC_VGPRS)"]:
        raise statement.unsupported("this message")

    def release(waves: Waves) -> None:
        np.invert(waves.files["v"], out=waves.files["v"], where=waves.active)

    return release


def _barrier_half(statement: Statement) -> Step:
    """gfx12's signal and wait must take turns."""
    if statement.operands not in (["-1"], ["0xffff"]):
        raise statement.unsupported("a barrier that is not the workgroup's")
    is_signal = statement.name == "s_barrier_signal"

    def step(waves: Waves) -> None:
        here = waves.active[:, 0]
        if (waves.has_signalled[here] == is_signal).any():
            raise FaultError(f"comes {'twice in a row' if is_signal else 'without its signal'}")
        waves.has_signalled[here] = is_signal

    return step


def wait(counts: Mapping[Counter, int]) -> Step:
    """A wait, which matters only to LDS: in the emulator a register has its value at once."""

    def step(waves: Waves) -> None:
        for counter, left in counts.items():
            finished = waves.finished[counter]
            covered = waves.issued[counter] - left
            np.maximum(finished, covered, out=finished, where=waves.active[:, 0])

    return step


# These concern only time and caches.
HINTS = (
    *("s_nop", "v_nop", "s_clause", "s_delay_alu", "s_setprio", "s_waitcnt_depctr", "s_wait_alu"),
    *("s_inst_prefetch", "s_set_inst_prefetch_distance"),
    *("buffer_gl0_inv", "buffer_gl1_inv", "buffer_wbinvl1_vol", "global_inv", "global_wb"),
    *("buffer_inv", "buffer_wbl2", "s_sleep"),
)
TABLE: dict[str, Decoder] = {
    **_ARITHMETIC,
    **dict.fromkeys(HINTS, _nothing),
    "s_sendmsg": _message,
    "s_barrier_signal": _barrier_half,
}
