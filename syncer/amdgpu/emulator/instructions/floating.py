"""Floating point, on the vector ALU and on the scalar one, and the packed instructions.

A `Formula` hands these functions doubles, which hold their results exactly or nearly so, and then
rounds once. A packed instruction does one operation on both halves of its operands.
"""

import re
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from syncer.amdgpu.assembly import parse_register
from syncer.amdgpu.code_object import FloatMode
from syncer.amdgpu.emulator.instructions.formula import (
    Formula,
    Function,
    Row,
    flushed,
    formulas,
    into_exec,
    median,
    output_modifiers,
    rounded,
    same,
    saturated,
    shift_left,
    shift_right,
    wide,
    widened,
)
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import (
    Decoder,
    Statement,
    scalar_reader,
    with_signs,
    without_signs,
    writer,
)
from syncer.amdgpu.emulator.waves import Step

Modes = Mapping[int, FloatMode]

_TOWARDS_ZERO = 3
_RELATIONS: dict[str, Function] = {
    "lt": np.less,
    "eq": np.equal,
    "le": np.less_equal,
    "gt": np.greater,
    "lg": lambda a, b: (a < b) | (a > b),
    "ge": np.greater_equal,
    "o": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
}
_ROUNDINGS: dict[str, Function] = {
    "rndne": np.rint,
    "trunc": np.trunc,
    "floor": np.floor,
    "ceil": np.ceil,
}
# `max` and `min` pass over a NaN, and `maximum` and `minimum` hand it on.
_EXTREMES: dict[tuple[str, str, str], tuple[Function, Function]] = {
    ("min", "max", ""): (np.fmin, np.fmax),
    ("min", "max", "_num"): (np.fmin, np.fmax),
    ("minimum", "maximum", ""): (np.minimum, np.maximum),
}


def _fused(a: Array, b: Array, addend: Array) -> Array:
    total: Array = a * b + addend
    return total


def _unfused(a: Array, b: Array, addend: Array) -> Array:
    """v_mad_f32, which rounds its product, and flushes denormals whatever the mode."""
    a, b, addend = (flushed(value.astype("<f4")) for value in (a, b, addend))
    return flushed(flushed(a * b) + addend)


def _then(first: Function, second: Function) -> Function:
    return lambda a, b, c: second(first(a, b), c)


def _negated(relation: Function) -> Function:
    return lambda a, b: ~relation(a, b)


def _to_integer(kind: str) -> Function:
    return lambda value: saturated(np.trunc(value), kind)


def _byte(number: int) -> Function:
    return lambda word: word >> 8 * number & 0xFF


def _halves(mode: FloatMode, low: Array, high: Array) -> Array:
    low, high = (rounded(value, 2, mode).view("<u2").astype("<u4") for value in (low, high))
    both: Array = high << 16 | low
    return both


def _bfloat(value: Array) -> Array:
    bits = value.astype("<f4").view("<u4")
    nearest_even = (wide(bits) + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.asarray(np.where(np.isnan(value), bits >> 16 | 0x40, nearest_even))


def _half_of(word: Array, is_high: bool, modes: Modes) -> Array:
    return widened((word >> 16 * is_high).astype("<u2").view("<f2"), modes[2])


def _dot_of_halves(a: Array, b: Array, addend: Array, modes: Modes) -> Array:
    return sum((_half_of(a, h, modes) * _half_of(b, h, modes) for h in (False, True)), addend)


def _dot_of_bfloats(a: Array, b: Array, addend: Array) -> Array:
    pairs = ((a << 16, b << 16), (a >> 16 << 16, b >> 16 << 16))
    return sum((x.view("<f4").astype("<f8") * y.view("<f4") for x, y in pairs), addend)


def _of_both_widths(f: str) -> Iterator[Row]:
    unary, binary, ternary = (f"{f} = {f'{f} ' * count}" for count in (1, 2, 3))
    yield f"v_add_{f} s_add_{f}", binary, np.add
    yield f"v_sub_{f} s_sub_{f}", binary, np.subtract
    yield f"v_subrev_{f}", binary, lambda a, b: b - a
    yield f"v_mul_{f} s_mul_{f}", binary, np.multiply
    # In fmaak and fmamk one of the three is a literal, which the text has in its place.
    yield f"v_fma_{f} v_fmaak_{f} v_fmamk_{f} s_fmaak_{f} s_fmamk_{f}", ternary, _fused
    yield f"v_fmac_{f} s_fmac_{f}", f"{binary} old:{f}", _fused
    yield f"v_rcp_{f}", unary, np.reciprocal
    yield f"v_med3_{f} v_med3_num_{f}", ternary, median
    for name, function in _ROUNDINGS.items():
        yield f"v_{name}_{f} s_{name}_{f}", unary, function
    for (low, high, num), (least, most) in _EXTREMES.items():
        for name, function, other, opposite in ((low, least, high, most), (high, most, low, least)):
            yield f"v_{name}{num}_{f} s_{name}{num}_{f}", binary, function
            yield f"v_{name}3{num}_{f}", ternary, _then(function, function)
            yield f"v_{name}{other}{num}_{f}", ternary, _then(function, opposite)
    for kind in (f"u{f[1:]}", f"i{f[1:]}"):
        yield f"v_cvt_{f}_{kind} s_cvt_{f}_{kind}", f"{f} = {kind}", same
        yield f"v_cvt_{kind}_{f} s_cvt_{kind}_{f}", f"{kind} = {f}", _to_integer(kind)


FORMULAS = formulas(
    [
        *_of_both_widths("f32"),
        *_of_both_widths("f16"),
        ("v_rcp_iflag_f32", "f32 = f32", np.reciprocal),
        ("v_mad_f32 v_madak_f32 v_madmk_f32", "f32 = f32 f32 f32", _unfused),
        ("v_mac_f32", "f32 = f32 f32 old:f32", _unfused),
        ("v_ldexp_f32", "f32 = f32 i32", np.ldexp),
        ("v_cvt_f16_f32 s_cvt_f16_f32", "f16 = f32", same),
        ("v_cvt_f32_f16 s_cvt_f32_f16", "f32 = f16", same),
        ("s_cvt_hi_f32_f16", "f32 = u32 modes", lambda word, modes: _half_of(word, True, modes)),
        *((f"v_cvt_f32_ubyte{number}", "f32 = u32", _byte(number)) for number in range(4)),
        ("v_cvt_pk_f16_f32", "u32 = f32 f32 modes", lambda a, b, modes: _halves(modes[2], a, b)),
        (
            "v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32 s_cvt_pk_rtz_f16_f32",
            "u32 = f32 f32 modes",
            lambda a, b, modes: _halves(modes[2]._replace(rounding=_TOWARDS_ZERO), a, b),
        ),
        ("v_cvt_pk_bf16_f32", "u32 = f32 f32", lambda a, b: _bfloat(a) | _bfloat(b) << 16),
        ("v_pack_b32_f16", "u32 = f16 f16 modes", lambda a, b, modes: _halves(modes[2], a, b)),
        ("v_dot2_f32_f16", "f32 = u32 u32 f32 modes", _dot_of_halves),
        ("v_dot2c_f32_f16 v_dot2acc_f32_f16", "f32 = u32 u32 old:f32 modes", _dot_of_halves),
        ("v_dot2_f32_bf16", "f32 = u32 u32 f32", _dot_of_bfloats),
        ("v_dot2c_f32_bf16 v_dot2acc_f32_bf16", "f32 = u32 u32 old:f32", _dot_of_bfloats),
    ]
)


def _comparisons() -> Iterator[tuple[str, Decoder]]:
    for name, relation in _RELATIONS.items():
        opposite = "u" if name == "o" else f"n{name}"
        for own, function in ((name, relation), (opposite, _negated(relation))):
            for kind in ("f16", "f32"):
                yield f"v_cmp_{own}_{kind}", Formula(f"mask = {kind} {kind}", function)
                yield f"v_cmpx_{own}_{kind}", partial(into_exec, kind, function)
                yield f"s_cmp_{own}_{kind}", Formula(f"scc = {kind} {kind}", function)


def _scalar_reciprocal(statement: Statement) -> Step:
    """A vector instruction of gfx12 that reads and writes SGPRs."""
    result, source = statement.expect(2)
    write, read = writer(statement, result, "f32", "s"), scalar_reader(statement, source)
    return lambda waves: write(waves, 1 / read(waves).view("<f4"))


def _mixed(result: str, half: str, statement: Statement) -> Step:
    """v_fma_mix. op_sel_hi makes a source an f16, and op_sel then takes it from the high half."""
    halves, highs = statement.take_bits("op_sel_hi", 3), statement.take_bits("op_sel", 3)
    destination, *sources = statement.expect(4)
    texts, negated, absolute = zip(*map(without_signs, sources), strict=True)
    texts = tuple(_as_half(t) if is_half else t for t, is_half in zip(texts, halves, strict=True))
    statement.operands = [destination + half, *texts]

    def compute(modes: Modes, *words: Array) -> Array:
        values = (
            _half_of(word, is_high, modes) if is_half else widened(word.view("<f4"), modes[4])
            for word, is_half, is_high in zip(words, halves, highs, strict=True)
        )
        return _fused(*map(with_signs, values, negated, absolute))

    return Formula(f"{result} = modes u32 u32 u32", compute)(statement)


def _as_half(operand: str) -> str:
    """An operand, with a float constant written as its bits in f16."""
    is_float = re.fullmatch(r"-?\d+\.\d+", operand)
    return str(np.float16(operand).view("<u2")) if is_float else operand


def _packed(kind: str, count: int, function: Function, statement: Statement) -> Step:
    """op_sel picks each source's half for the low result, and op_sel_hi for the high one."""
    size, is_float = int(kind[1:]) // 8, kind.startswith("f")
    half, raw, whole = f"<{kind[0]}{size}", f"<u{size}", f"u{16 * size}"
    choices = statement.take_bits("op_sel", count), statement.take_bits("op_sel_hi", count, True)
    signs = [statement.take_bits(name, count) for name in ("neg_lo", "neg_hi") if is_float]
    modify = output_modifiers(statement) if is_float else same
    for place, text in enumerate(statement.expect(count + 1)[1:]):
        if parse_register(text):
            continue
        # GPUs differ in what the high half of such a constant is.
        if (choices[0][place] or choices[1][place]) and text != "0" and ("." in text or size == 4):
            raise statement.unsupported(f"the operand {text}")
        if "." in text:
            bits = np.array(text, f"<f{size if is_float else 4}").view(raw if is_float else "<u4")
            statement.operands[place + 1] = str(bits)

    def result(modes: Modes, sources: tuple[Array, ...], which: int) -> Array:
        chosen = zip(sources, choices[which], strict=True)
        parts = [
            (source >> 8 * size * is_high).astype(raw).view(half) for source, is_high in chosen
        ]
        if is_float:
            signed = zip(parts, signs[which], strict=True)
            parts = [widened(with_signs(part, sign, False), modes[size]) for part, sign in signed]
        value: Array = modify(function(*parts))
        value = rounded(value, size, modes[size]) if is_float else value.astype(half)
        return value.view(raw).astype(sources[0].dtype)

    def compute(modes: Modes, *sources: Array) -> Array:
        both: Array = result(modes, sources, 1) << 8 * size | result(modes, sources, 0)
        return both

    return Formula(f"{whole} = modes {f'{whole} ' * count}", compute)(statement)


def _packed_move(statement: Statement) -> Step:
    """v_pk_mov_b32 takes one word of each source, and op_sel says which."""
    first, second = (32 * bit for bit in statement.take_bits("op_sel", 2))
    move = Formula("u64 = u64 u64", lambda a, b: a >> first & 0xFFFFFFFF | b >> second << 32)
    return move(statement)


def _packed_accumulate(statement: Statement) -> Step:
    statement.operands.append(statement.expect(3)[0])
    return _packed("f16", 3, _fused, statement)


# The operation, its types, and its number of sources.
_PACKED: tuple[tuple[str, str, int, Function], ...] = (
    ("add", "u16 i16 f16 f32", 2, np.add),
    ("sub", "u16 i16", 2, np.subtract),
    ("mul_lo", "u16", 2, np.multiply),
    ("mul", "f16 f32", 2, np.multiply),
    ("mad", "u16 i16", 3, _fused),
    ("fma", "f16 f32", 3, _fused),
    ("min min_num", "u16 i16 f16", 2, np.fmin),
    ("max max_num", "u16 i16 f16", 2, np.fmax),
    ("minimum", "f16", 2, np.minimum),
    ("maximum", "f16", 2, np.maximum),
    ("minimum3", "f16", 3, _then(np.minimum, np.minimum)),
    ("maximum3", "f16", 3, _then(np.maximum, np.maximum)),
    ("lshlrev", "b16", 2, lambda n, value: shift_left(value, n)),
    ("lshrrev", "b16", 2, lambda n, value: shift_right(value, n)),
    ("ashrrev", "i16", 2, lambda n, value: shift_right(value, n)),
)
TABLE: dict[str, Decoder] = {
    **FORMULAS,
    **dict(_comparisons()),
    **{
        f"v_pk_{name}_{kind}": partial(_packed, kind.replace("b", "u"), count, function)
        for names, kinds, count, function in _PACKED
        for name in names.split()
        for kind in kinds.split()
    },
    "v_pk_mov_b32": _packed_move,
    "v_pk_fmac_f16": _packed_accumulate,
    "v_s_rcp_f32": _scalar_reciprocal,
    "v_fma_mix_f32": partial(_mixed, "f32", ""),
    "v_fma_mixlo_f16": partial(_mixed, "f16", ""),
    "v_fma_mixhi_f16": partial(_mixed, "f16", ".h"),
}
