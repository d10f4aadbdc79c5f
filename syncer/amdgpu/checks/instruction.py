"""What the static checks need of an instruction: its unit, and the registers it reads and writes.

That follows from its family and the order of its operands, so most opcodes need no entry here. A
set of registers is a bit mask, with a bit for each 16-bit half.
"""

import re
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

from syncer.amdgpu.assembly import (
    EXEC,
    M0,
    VCC,
    Register,
    Syntax,
    parse_instruction,
    parse_register,
)
from syncer.amdgpu.counters import Counter, counters_raised, is_direct_to_lds, returns, waited_for
from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.targets import Target

RegisterSet = int

_FILES = "vas"
_BITS_A_FILE = 512
# An operand may stand inside modifiers: -|v1.h|, sext(v1), neg(s2).
_OPERAND = re.compile(r"(?:[-|]|\w+\()*(\w+(?:\[\d+:\d+\])?)(\.[lh])?[|)]*")


def set_of(register: Register) -> RegisterSet:
    start = _FILES.index(register.file) * _BITS_A_FILE + 2 * register.first
    return (1 << 2 * register.count) - 1 << start


ALL_VGPRS, ALL_AGPRS, ALL_SGPRS = (set_of(Register(file, 0, 256)) for file in _FILES)
VECTOR = ALL_VGPRS | ALL_AGPRS
EXEC_SET, VCC_SET = set_of(Register("s", EXEC, 2)), set_of(Register("s", VCC, 2))
M0_SET = set_of(Register("s", M0))
LOW_HALVES = (VECTOR | ALL_SGPRS) // 3
HIGH_HALVES = LOW_HALVES << 1


@lru_cache(maxsize=1 << 14)
def named_by(operand: str) -> RegisterSet:
    """The registers in an operand. A constant has none."""
    found = _OPERAND.fullmatch(operand)
    if not found or not (register := parse_register(found[1])):
        return 0
    return set_of(register) & {None: -1, ".l": LOW_HALVES, ".h": HIGH_HALVES}[found[2]]


def whole(halves: RegisterSet) -> RegisterSet:
    """The 32-bit registers of which these are halves."""
    return ((halves | halves >> 1) & LOW_HALVES) * 3


def first_name(registers: RegisterSet) -> str:
    lowest = (registers & -registers).bit_length() - 1
    file, bit = divmod(lowest, _BITS_A_FILE)
    half = ".h" if bit % 2 else "" if registers >> lowest & 2 else ".l"
    return f"{Register(_FILES[file], bit // 2)}{half}"


class Mfma(NamedTuple):
    """How long a matrix instruction takes, by LLVM's SISchedule.td. Its hazards depend on that."""

    passes: int
    is_xdl: bool
    """It runs on the matrix core. From CDNA 3 on, those with f32 inputs do not."""


_MFMA_NAME = re.compile(r"v_mfma_[fi]32_(4|16|32)x\1x(\d+)(_\d+b)?_?(\w+)")
_PASSES_UP_TO_CDNA_2 = {"4": 2, "16": 8, "32": 16}


def mfma_of(mnemonic: str, target: Target) -> Mfma | None:
    """An MFMA's timing, or None for any other instruction.

    Raises UnsupportedError for f64, sparse and scaled MFMAs.
    """
    if not mnemonic.startswith(("v_mfma", "v_smfmac")):
        return None
    found = _MFMA_NAME.fullmatch(mnemonic)
    if not found or not target.cdna or found[4] == "f8f6f4":
        raise UnsupportedError(f"the instruction {mnemonic[:60]}")
    side, has_blocks, inputs = found[1], bool(found[3]), found[4]
    passes = _PASSES_UP_TO_CDNA_2[side]
    if target.cdna <= 2:
        return Mfma(passes, is_xdl=True)
    is_slow = side == "4" or has_blocks or inputs == "f32"
    return Mfma(passes if is_slow else passes // 2, is_xdl=inputs != "f32")


class Unit(Enum):
    """The part of the GPU that executes an instruction."""

    SALU = auto()
    SMEM = auto()
    VALU = auto()
    VMEM = auto()
    LDS = auto()


@dataclass(frozen=True, slots=True)
class Instruction:
    """What the static checks know of one instruction."""

    text: str
    mnemonic: str
    unit: Unit
    operands: tuple[RegisterSet, ...]
    reads: RegisterSet
    """The registers that it reads, without EXEC unless that is an operand."""
    writes: RegisterSet
    modifiers: dict[str, str] = field(default_factory=dict)
    raises: tuple[Counter, ...] = ()
    waits: dict[Counter, int] | None = None
    mfma: Mfma | None = None
    wait_states: int = 1
    """The wait states that pass while the instruction issues."""


# These address registers or memory in ways that their operands do not show, or leave the function.
# A move to or from an indexed VGPR is known, and is checked as if its index were 0.
_UNKNOWN = re.compile(
    r"s_movrel|s_set_gpr_idx_(idx|mode)|s_swappc|s_call|s_rfe|s_cbranch_(?!scc|vcc|exec)|s_(buffer_)?atomic"
    r"|s_(buffer_|scratch_)?store|v_interp|v_swaprel|ds_(gws|ordered|param|direct|bvh)"
)
_NO_RESULT = re.compile(r"s_(cmp|bitcmp|set|barrier|sleep|prefetch|wait|sendmsg(?!_rtn))")
_TWO_RESULTS = re.compile(
    r"v_(add|sub)\w*_co_|v_mad_(co_)?[iu]64_[iu]32|v_div_scale|v_swap_|v_permlane\d+_swap"
)
_READS_ITS_RESULT = re.compile(r"v_(dual_|pk_)?f?mac_|v_dot\dc|v_writelane|v_s[mw]\w*mac|\w+_swap")
_READS_VCC = re.compile(r"v_div_fmas|v_dual_cndmask|s_cbranch_vcc")
_LDS_RETURNS = re.compile(r"ds_(read|load|b?permute|swizzle|consume|append)|\w+_rtn")
_NARROW_STORE = re.compile(r"(store|write)_(byte|short|b8|b16)$")


@lru_cache(maxsize=1 << 15)
def decode(text: str, target: Target) -> Instruction:
    """Describe an instruction, or both halves of a VOPD pair. Raises UnsupportedError."""
    first, *others = (_decode_one(half, target) for half in text.split(" :: "))
    for other in others:
        reads, writes = first.reads | other.reads, first.writes | other.writes
        first = replace(first, text=text, reads=reads, writes=writes)
    return first


def _decode_one(text: str, target: Target) -> Instruction:
    syntax = parse_instruction(text)
    name, raises = syntax.mnemonic, counters_raised(syntax, target)
    if _UNKNOWN.match(name) or not (raises or name.startswith(("s_", "v_"))):
        raise UnsupportedError(f"the instruction {syntax.name[:60]}")
    unit = _unit(name, raises)
    operands = tuple(map(named_by, syntax.operands))
    if unit in (Unit.VMEM, Unit.LDS):
        reads, writes = _of_memory(syntax, operands)
    else:
        reads, writes = _of_alu(name, operands, target)
    return Instruction(
        text,
        name,
        unit,
        operands,
        reads,
        writes,
        syntax.modifiers,
        raises,
        waits=waited_for(text),
        mfma=mfma_of(name, target),
        wait_states=_nop_length(syntax) if name == "s_nop" else 1,
    )


def _unit(name: str, raises: tuple[Counter, ...]) -> Unit:
    if not raises:
        return Unit.SALU if name.startswith("s_") else Unit.VALU
    return {Counter.SCALAR: Unit.SMEM, Counter.LDS: Unit.LDS}.get(raises[0], Unit.VMEM)


def _of_alu(
    name: str, operands: tuple[RegisterSet, ...], target: Target
) -> tuple[RegisterSet, RegisterSet]:
    is_cmpx = name.startswith("v_cmpx")
    if _NO_RESULT.match(name) or (is_cmpx and target.generation > 9):
        results = 0
    else:
        results = 2 if _TWO_RESULTS.match(name) else 1
    reads, writes = _union(operands[results:]), _union(operands[:results])
    if _READS_ITS_RESULT.match(name):
        reads |= writes
    if _READS_VCC.match(name):
        reads |= VCC_SET if target.wave == 64 else named_by("vcc_lo")
    return reads, writes | EXEC_SET if is_cmpx or "exec_b" in name else writes


def _of_memory(
    syntax: Syntax, operands: tuple[RegisterSet, ...]
) -> tuple[RegisterSet, RegisterSet]:
    name = syntax.mnemonic
    if is_direct_to_lds(syntax):
        return _union(operands) | M0_SET, 0
    half = HIGH_HALVES if "d16_hi" in name else -1
    if name.startswith("ds_"):
        has_result = bool(_LDS_RETURNS.match(name))
    else:
        has_result = "_load" in name or ("_atomic" in name and returns(syntax))
    if has_result and operands:
        if "d16" in name and "d16_hi" not in name and "format" not in name:
            half = LOW_HALVES
        is_also_data = name.startswith("buffer_atomic")
        return _union(operands[0 if is_also_data else 1 :]), operands[0] & half
    if _NARROW_STORE.search(name):
        half = LOW_HALVES
    data = data_operand(name)
    return _union((*operands[:data], *operands[data + 1 :])) | _union(operands[data:][:1]) & half, 0


def data_operand(store: str) -> int:
    """The place among a store's operands of what it stores."""
    return 0 if "buffer_" in store else 1


def _union(sets: tuple[RegisterSet, ...]) -> RegisterSet:
    return reduce(or_, sets, 0)


def _nop_length(syntax: Syntax) -> int:
    try:
        return int(syntax.operands[0], 0) + 1
    except (IndexError, ValueError):
        raise UnsupportedError("an s_nop without a number") from None
