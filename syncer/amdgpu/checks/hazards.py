"""Whether enough wait states lie between two instructions that the hardware does not interlock.

Each group of rules names the function of LLVM's GCNHazardRecognizer.cpp that it is taken from.
gfx950's extra wait state after an MFMA is from llvm/llvm-project#117263 and #126132. CDNA's rules
are also in section 4.5 of AMD's CDNA 4 ISA guide, and in section 7.5 of the MI300 ISA guide.

A wait state is one instruction, and `s_nop N` is N + 1. Where the guides and LLVM disagree, the
rules follow LLVM. The guides need no wait before a carry-in, and do need one between an f32 MFMA
and another kind that takes part of its result as C.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from syncer.amdgpu.checks.flow import Finding, Flow
from syncer.amdgpu.checks.instruction import (
    ALL_SGPRS,
    ALL_VGPRS,
    EXEC_SET,
    M0_SET,
    VCC_SET,
    VECTOR,
    Instruction,
    Mfma,
    RegisterSet,
    Unit,
    data_operand,
    first_name,
)
from syncer.amdgpu.checks.waits import DEALLOC
from syncer.amdgpu.targets import Target
from syncer.phrases import count

NEVER = 99
"""More wait states than any hazard needs."""

Registers = Callable[[Instruction], RegisterSet]


@dataclass(frozen=True)
class Hazard:
    """A rule for two instructions, which applies if `first` and `second` pick a common register."""

    rule: str
    first: Registers
    second: Registers
    states: int
    """The wait states that must lie between the two, or the most that `states_for` gives."""
    states_for: Callable[[Instruction, Instruction], int] | None = None
    counts: Callable[[Instruction], int] = lambda instruction: instruction.wait_states
    """The wait states that an instruction between the two is worth."""


def unmet_hazards(flow: Flow, hazards: Iterable[Hazard]) -> Iterator[Finding]:
    """The hazards that a function does not meet: at most one a rule and first instruction."""
    for hazard in hazards:
        firsts, seconds = (
            {index: found for index, i in flow.instructions.items() if (found := pick(i))}
            for pick in (hazard.first, hazard.second)
        )
        for start in firsts if seconds else ():
            if finding := next(_too_soon(flow, hazard, start, firsts[start], seconds), None):
                yield finding


def overwritten_sources(flow: Flow) -> Iterator[Finding]:
    """The instructions whose result overlaps a source that they read after they begin to write.

    LLVM marks these results `@earlyclobber`, in VOP3Instructions.td and VOP3PInstructions.td.
    """
    for index, instruction in flow.instructions.items():
        name, sources = instruction.mnemonic, 0
        if name.startswith("v_wmma"):
            sources = _sources_ab(instruction)
        elif flow.target.has_mad_forwarding_bug and name in ("v_mad_u64_u32", "v_mad_i64_i32"):
            # Half of the addend may be undefined, and LLVM then lets the result lie on it.
            sources = sum(set(instruction.operands[2:4]))
        if shared := sources & instruction.writes & VECTOR:
            line, problem = flow.lines[index], "writes {register}, which it may still have to read"
            yield Finding("result-overlaps-source", line, line, first_name(shared), problem)


def _too_soon(
    flow: Flow, hazard: Hazard, start: int, registers: RegisterSet, seconds: dict[int, RegisterSet]
) -> Iterator[Finding]:
    first = flow.instructions[start]

    def advance(instruction: Instruction, passed: int) -> int | None:
        # The next such instruction on the same registers takes the hazard over.
        is_replaced = not registers & ~hazard.first(instruction)
        passed += hazard.counts(instruction)
        return None if passed >= hazard.states or is_replaced else passed

    for index, second, passed in flow.walk(start, advance):
        if shared := seconds.get(index, 0) & registers:
            needed = hazard.states_for(first, second) if hazard.states_for else hazard.states
            if passed < needed and shared != registers:
                # Look again at these registers alone, which an instruction between may take over.
                yield from _too_soon(flow, hazard, start, shared, {index: shared})
            elif passed < needed:
                gap = count(passed, "wait state")
                problem = f"comes {gap} after {{first}}, and {{register}} needs {needed}"
                lines = flow.lines[start], flow.lines[index]
                yield Finding(hazard.rule, *lines, first_name(shared), problem)


_TRANSCENDENTAL = re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_")
_WIDE_STORE = re.compile(r"\w+_store_(dwordx[34]|format_xyzw?)$")
# As a number, va_vdst is the top four of 16 bits.
_WAIT_FOR_VGPRS = re.compile(r"s_wait(cnt_depctr|_alu) (.*va_vdst\(0\).*|0|0x0?[0-9a-f]{1,3})")
_LANE_ACCESS = ("v_readlane", "v_readfirstlane", "v_writelane")
_READ, _WRITE = "v_accvgpr_read", "v_accvgpr_write"
_MOST_STATES = 20


def written_by(unit: Unit, among: RegisterSet) -> Registers:
    return lambda i: i.writes & among if i.unit is unit else 0


def read_by(unit: Unit, among: RegisterSet) -> Registers:
    return lambda i: i.reads & among if i.unit is unit else 0


def sources_of(*mnemonics: str) -> Registers:
    return lambda i: i.reads & VECTOR if i.mnemonic.startswith(mnemonics) else 0


def always(registers: RegisterSet, *mnemonics: str) -> Registers:
    """Registers that these instructions depend on without naming them."""
    return lambda i: registers if i.mnemonic.startswith(mnemonics) else 0


def hazards_of(target: Target, may_replay: bool) -> Iterator[Hazard]:
    """All the rules for a GPU. `may_replay` is whether XNACK may be on."""
    if target.cdna:
        yield from _cdna(target)
    if target.cdna and may_replay:
        yield from (*_clauses(Unit.SMEM), *_clauses(Unit.VMEM))
    if target.cdna >= 3:
        yield from _cdna_3()
    if target.cdna >= 4:
        swaps = "v_permlane"
        yield Hazard("valu-to-permlane", written_by(Unit.VALU, VECTOR), sources_of(swaps), 2)
        yield Hazard(
            "valu-to-permlane", written_by(Unit.VALU, EXEC_SET), always(EXEC_SET, swaps), 4
        )
    if target.generation >= 11:
        yield from _rdna_3_and_later(target)
    if target.cdna:
        yield from _cdna_1() if target.cdna == 1 else _cdna_2_and_later(target.cdna)


def _cdna(target: Target) -> Iterator[Hazard]:
    valu_sgpr = written_by(Unit.VALU, ALL_SGPRS)
    # checkVMEMHazards
    yield Hazard(
        "valu-sgpr-to-vmem",
        valu_sgpr,
        lambda i: i.reads | EXEC_SET if i.unit is Unit.VMEM else 0,
        5,
    )
    # checkDPPHazards
    yield Hazard("valu-to-dpp", written_by(Unit.VALU, ALL_VGPRS), _read_by_dpp, 2)
    yield Hazard("valu-exec-to-dpp", valu_sgpr, lambda i: _read_by_dpp(i) and EXEC_SET, 5)
    # checkDivFMasHazards
    yield Hazard("valu-vcc-to-div-fmas", valu_sgpr, always(VCC_SET, "v_div_fmas"), 4)
    # checkRWLaneHazards
    yield Hazard("valu-sgpr-to-lane-select", valu_sgpr, _lane_select, 4)
    # checkReadM0Hazards
    yield Hazard("m0-to-direct-load", written_by(Unit.SALU, M0_SET), read_by(Unit.VMEM, M0_SET), 1)
    # createsVALUHazard
    states = 2 if target.cdna >= 3 else 1
    yield Hazard("wide-store-data", _wide_store_data, written_by(Unit.VALU, VECTOR), states)


def _clauses(unit: Unit) -> Iterator[Hazard]:
    """The rules of checkSoftClauseHazards: XNACK replays loads, so their inputs must stay."""

    def inputs(i: Instruction) -> RegisterSet:
        return i.reads if i.unit is unit and i.writes else 0

    def own_inputs(i: Instruction) -> RegisterSet:
        return inputs(i) & i.writes

    def any_load(i: Instruction) -> RegisterSet:
        return VECTOR | ALL_SGPRS if inputs(i) else 0

    # LLVM looks back over five instructions. Any other instruction ends the clause.
    results = written_by(unit, VECTOR | ALL_SGPRS)
    yield Hazard(
        "xnack-clause", inputs, results, 4, counts=lambda i: 1 if i.unit is unit else NEVER
    )
    yield Hazard("xnack-clause", own_inputs, any_load, 1)
    yield Hazard("xnack-clause", any_load, own_inputs, 1)


def _cdna_3() -> Iterator[Hazard]:
    """The rules that checkVALUHazards adds for gfx942 and later."""
    valu_sgpr, valu_reads = written_by(Unit.VALU, ALL_SGPRS), read_by(Unit.VALU, VECTOR)
    yield Hazard(
        "trans-to-valu", _trans_result, lambda i: 0 if _trans_result(i) else valu_reads(i), 1
    )
    yield Hazard("part-of-vgpr-to-valu", _shifted_result, valu_reads, 1)
    yield Hazard("valu-sgpr-to-valu", valu_sgpr, read_by(Unit.VALU, ALL_SGPRS), 2)
    yield Hazard("valu-exec-to-lane-access", valu_sgpr, always(EXEC_SET, *_LANE_ACCESS), 4)
    yield Hazard(
        "valu-to-readlane",
        written_by(Unit.VALU, ALL_VGPRS),
        sources_of("v_readlane", "v_readfirstlane"),
        1,
    )


def _rdna_3_and_later(target: Target) -> Iterator[Hazard]:
    # fixWMMAHazards: any VALU instruction will do between the two.
    yield Hazard(
        "wmma-to-wmma",
        _results_of("v_wmma"),
        lambda i: sum(set(i.operands[1:3])) if i.mnemonic.startswith("v_wmma") else 0,
        1,
        counts=lambda i: int(i.unit is Unit.VALU),
    )
    # fixVcmpxPermlaneHazards: any VALU instruction but v_nop will do.
    yield Hazard(
        "cmpx-to-permlane",
        always(EXEC_SET, "v_cmpx"),
        always(EXEC_SET, "v_permlane"),
        1,
        counts=lambda i: int(i.unit is Unit.VALU and i.mnemonic != "v_nop"),
    )
    # requiresNopBeforeDeallocVGPRs, in SIInsertWaitcnts.cpp
    yield Hazard(
        "nop-before-dealloc",
        lambda i: 0 if i.mnemonic == "s_nop" else (i.reads | i.writes) & VECTOR or ALL_VGPRS,
        lambda i: ALL_VGPRS if i.text == DEALLOC else 0,
        1,
    )
    if target.has_trans_use_hazard:
        # fixVALUTransUseHazard
        reads = read_by(Unit.VALU, ALL_VGPRS)
        yield Hazard("trans-to-valu", _trans_result, reads, 6, counts=_towards_trans_result)


def _read_by_dpp(instruction: Instruction) -> RegisterSet:
    return instruction.reads & ALL_VGPRS if "_dpp " in instruction.text else 0


def _lane_select(instruction: Instruction) -> RegisterSet:
    has_select = instruction.mnemonic.startswith(("v_readlane", "v_writelane"))
    return instruction.operands[-1] if has_select and instruction.operands else 0


def _wide_store_data(instruction: Instruction) -> RegisterSet:
    """The data of a store of over 64 bits, unless it is to a buffer with an offset in an SGPR."""
    name, operands = instruction.mnemonic, instruction.operands
    if not _WIDE_STORE.match(name) or len(operands) < 2 or ("buffer_" in name and operands[-1]):
        return 0
    return operands[data_operand(name)]


def _trans_result(instruction: Instruction) -> RegisterSet:
    return instruction.writes if _TRANSCENDENTAL.match(instruction.mnemonic) else 0


def _shifted_result(instruction: Instruction) -> RegisterSet:
    """The result of an instruction that selects a part of its destination, by SDWA or op_sel."""
    modifiers = instruction.modifiers
    selects = modifiers.get("op_sel", "")
    has_high_result = selects.count(",") == len(instruction.operands) - 1 and selects.endswith("1]")
    is_shifted = modifiers.get("dst_sel", "DWORD") != "DWORD" or has_high_result
    return instruction.writes & VECTOR if is_shifted else 0


def _towards_trans_result(instruction: Instruction) -> int:
    """Six VALU instructions clear the hazard, or two transcendental ones, or a wait."""
    if instruction.unit is Unit.VALU:
        return 3 if _trans_result(instruction) else 1
    is_wait = _WAIT_FOR_VGPRS.fullmatch(instruction.text)
    return NEVER if is_wait or instruction.unit in (Unit.VMEM, Unit.LDS) else 0


def _cdna_1() -> Iterator[Hazard]:
    """gfx908's rules for MFMAs and AGPRs, from checkMAIHazards908 and checkMAILdStHazards."""
    agpr_written, agpr_read = _results_of(_WRITE), sources_of(_READ)
    yield Hazard("valu-exec-to-mfma", _valu(EXEC_SET), always(EXEC_SET, "v_mfma", _WRITE), 4)
    yield Hazard("valu-to-mfma", _valu(ALL_VGPRS), sources_of("v_mfma", _WRITE), 2)
    yield Hazard("mfma-to-src-ab", _result, _src_ab, 4, _unless_same(4, slice(1, 3)))
    yield Hazard("mfma-to-src-c", _result, _src_c, 2, _unless_same(2, slice(3, 4)))
    yield _by_passes("mfma-to-read", _result, agpr_read, lambda mfma: mfma.passes + 2)
    yield _by_passes("mfma-to-write", _result, agpr_written, lambda mfma: mfma.passes - 1)
    yield _by_passes("src-c-to-write", _src_c, agpr_written, lambda mfma: mfma.passes - 3)
    yield Hazard("agpr-write-to-src-c", agpr_written, _src_c, 1)
    yield Hazard("agpr-write-to-read", agpr_written, lambda i: _src_ab(i) | agpr_read(i), 3)
    yield Hazard(
        "agpr-read-to-memory",
        _results_of(_READ),
        lambda i: i.reads if i.unit in (Unit.VMEM, Unit.LDS) else 0,
        2,
    )


def _cdna_2_and_later(cdna: int) -> Iterator[Hazard]:
    """The rules for MFMAs since gfx90a, from checkMAIHazards90A and checkMAIVALUHazards."""

    def to_result(mfma: Mfma) -> int:
        return mfma.passes + 2 + mfma.is_xdl + (cdna >= 4 and mfma.is_xdl and mfma.passes > 2)

    def to_src_c(first: Instruction, second: Instruction) -> int:
        assert first.mfma
        assert second.mfma
        passes = first.mfma.passes
        if first.writes == _src_c(second):  # the result is forwarded
            return 2 if cdna >= 3 and passes == 2 else 0
        if cdna == 2:
            return passes
        if not first.mfma.is_xdl:
            return 0 if second.mfma.is_xdl else passes
        return passes + 1 + (cdna >= 4 and (passes > 2 or second.mfma.is_xdl))

    def reads(i: Instruction) -> RegisterSet:
        return 0 if i.mfma else i.reads & VECTOR

    def writes(i: Instruction) -> RegisterSet:
        return 0 if i.mfma else i.writes & VECTOR

    def dot_to_other(first: Instruction, second: Instruction) -> int:
        is_chained = first.mnemonic == second.mnemonic and not first.writes & _sources_ab(second)
        return 0 if is_chained else 3

    yield Hazard("valu-exec-to-mfma", _valu(EXEC_SET), always(EXEC_SET, "v_mfma"), 4)
    yield Hazard("valu-to-mfma", _valu(VECTOR, "v_dot"), sources_of("v_mfma"), 2)
    yield _by_passes("mfma-to-src-ab", _result, _src_ab, to_result)
    yield Hazard("mfma-to-src-c", _result, _src_c, _MOST_STATES, to_src_c)
    yield _by_passes("mfma-to-read", _result, reads, to_result)
    yield _by_passes("mfma-to-write", _result, writes, to_result)
    yield _by_passes("src-c-to-write", _src_c, writes, lambda m: m.passes - 1 if m.is_xdl else 0)
    yield Hazard(
        "dot-to-use", _results_of("v_dot"), lambda i: reads(i) | writes(i), 3, dot_to_other
    )


def _by_passes(
    rule: str, first: Registers, second: Registers, states: Callable[[Mfma], int]
) -> Hazard:
    return Hazard(rule, first, second, _MOST_STATES, lambda i, _: states(i.mfma) if i.mfma else 0)


def _unless_same(states: int, places: slice) -> Callable[[Instruction, Instruction], int]:
    """gfx908 forwards a result to an operand that names exactly its registers."""
    return lambda first, second: 0 if first.writes in second.operands[places] else states


def _valu(among: RegisterSet, *spared: str) -> Registers:
    written = written_by(Unit.VALU, among)
    return lambda i: 0 if i.mfma or i.mnemonic.startswith(spared) else written(i)


def _results_of(*mnemonics: str) -> Registers:
    return lambda i: i.writes if i.mnemonic.startswith(mnemonics) else 0


def _result(instruction: Instruction) -> RegisterSet:
    return instruction.writes if instruction.mfma else 0


def _sources_ab(instruction: Instruction) -> RegisterSet:
    a, b, *_ = (*instruction.operands[1:], 0, 0)
    return a | b


def _src_ab(instruction: Instruction) -> RegisterSet:
    return _sources_ab(instruction) if instruction.mfma else 0


def _src_c(instruction: Instruction) -> RegisterSet:
    return sum(instruction.operands[3:4]) if instruction.mfma else 0
