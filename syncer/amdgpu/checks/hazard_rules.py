"""The hazards of each GPU, apart from those of MFMAs.

Each group names the function of LLVM's GCNHazardRecognizer.cpp that it is taken from. CDNA's are
also in section 4.5, "Manually Inserted Wait States", of AMD's CDNA 4 ISA guide.
"""

import re
from collections.abc import Iterator

from syncer.amdgpu.checks.hazards import NEVER, Hazard, Registers
from syncer.amdgpu.checks.instruction import Instruction, Unit, data_operand
from syncer.amdgpu.checks.register_sets import (
    ALL_SGPRS,
    ALL_VGPRS,
    EXEC_SET,
    M0_SET,
    VCC_SET,
    VECTOR,
    RegisterSet,
)
from syncer.amdgpu.checks.waits import DEALLOC
from syncer.amdgpu.targets import Target

_TRANSCENDENTAL = re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_")
_WIDE_STORE = re.compile(r"\w+_store_(dwordx[34]|format_xyzw?)$")
# As a number, va_vdst is the top four of 16 bits.
_WAIT_FOR_VGPRS = re.compile(r"s_wait(cnt_depctr|_alu) (.*va_vdst\(0\).*|0|0x0?[0-9a-f]{1,3})")
_LANE_ACCESS = ("v_readlane", "v_readfirstlane", "v_writelane")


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
    """From checkSoftClauseHazards: XNACK replays consecutive loads, so they keep their inputs."""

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
    """From checkVALUHazards."""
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
        lambda i: i.writes if i.mnemonic.startswith("v_wmma") else 0,
        lambda i: sum(set(i.operands[1:3])) if i.mnemonic.startswith("v_wmma") else 0,
        1,
        counts=lambda i: int(i.unit is Unit.VALU),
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
    """Of a store of over 64 bits. A buffer store is spared if an SGPR holds its offset."""
    name, operands = instruction.mnemonic, instruction.operands
    if not _WIDE_STORE.match(name) or len(operands) < 2 or ("buffer_" in name and operands[-1]):
        return 0
    return operands[data_operand(name)]


def _trans_result(instruction: Instruction) -> RegisterSet:
    return instruction.writes if _TRANSCENDENTAL.match(instruction.mnemonic) else 0


def _shifted_result(instruction: Instruction) -> RegisterSet:
    """Of an instruction that selects a part of its destination, by SDWA or by op_sel."""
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
