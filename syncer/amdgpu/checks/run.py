"""All the static checks of one function."""

from dataclasses import dataclass

from syncer.amdgpu.assembly import Function
from syncer.amdgpu.checks.flow import Finding, Flow
from syncer.amdgpu.checks.hazards import hazards_of, overwritten_sources, unmet_hazards
from syncer.amdgpu.checks.instruction import M0_SET, Instruction, Unit
from syncer.amdgpu.checks.waits import missing_waits
from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.targets import target_of


@dataclass(frozen=True)
class Checked:
    """What the static checks found in some assembly, and what they did not know."""

    findings: list[Finding]
    """In the order of the instructions."""
    unknown: list[str]
    """What the checks do not know. No path was followed through it."""
    shares_lds: bool = False
    """The code has barriers or direct loads, so only the emulator can tell if LDS is in order."""


def check(function: Function, gpu: str) -> Checked:
    """Check a function's waits and hazards on all of its paths, without running it."""
    try:
        target = target_of(gpu, function.wave)
    except UnsupportedError as unknown:
        return Checked([], [str(unknown)])
    flow = Flow(function, target)
    hazards = hazards_of(target, function.may_replay)
    findings = [*missing_waits(flow), *unmet_hazards(flow, hazards), *overwritten_sources(flow)]
    findings.sort(key=lambda finding: (finding.second, finding.first))
    return Checked(findings, list(flow.unknown), any(map(_shares_lds, flow.instructions.values())))


def _shares_lds(instruction: Instruction) -> bool:
    is_direct_load = instruction.unit is Unit.VMEM and instruction.reads & M0_SET
    return bool(is_direct_load) or instruction.mnemonic.startswith("s_barrier")
