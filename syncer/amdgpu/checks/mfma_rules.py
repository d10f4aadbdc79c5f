"""The hazards of MFMAs, of AGPRs and of dot products.

They are taken from the functions of LLVM's GCNHazardRecognizer.cpp that are named below, with
gfx950's extra wait state from llvm/llvm-project#117263 and #126132. gfx942's are also in section
7.5, "Dependency Resolution: Required Independent Instructions", of AMD's MI300 ISA guide.
"""

from collections.abc import Callable, Iterator

from syncer.amdgpu.checks.hazard_rules import always, sources_of, written_by
from syncer.amdgpu.checks.hazards import Hazard, Registers
from syncer.amdgpu.checks.instruction import Instruction, Unit
from syncer.amdgpu.checks.mfma import Mfma
from syncer.amdgpu.checks.register_sets import ALL_VGPRS, EXEC_SET, VECTOR, RegisterSet
from syncer.amdgpu.targets import Target

_READ, _WRITE = "v_accvgpr_read", "v_accvgpr_write"
_MOST_STATES = 20


def mfma_hazards_of(target: Target) -> Iterator[Hazard]:
    if target.cdna == 1:
        yield from _cdna_1()
    elif target.cdna:
        yield from _cdna_2_and_later(target.cdna)


def _cdna_1() -> Iterator[Hazard]:
    """From checkMAIHazards908 and checkMAILdStHazards."""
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
    """From checkMAIHazards90A and checkMAIVALUHazards."""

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
