"""All the static checks of one function."""

from dataclasses import dataclass

from syncer.amdgpu.assembly import Function
from syncer.amdgpu.checks.flow import Finding, Flow
from syncer.amdgpu.checks.hazard_rules import hazards_of
from syncer.amdgpu.checks.hazards import unmet_hazards
from syncer.amdgpu.checks.mfma_rules import mfma_hazards_of
from syncer.amdgpu.checks.waits import missing_waits
from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.targets import target_of


@dataclass(frozen=True)
class Checked:
    findings: list[Finding]
    """In the order of the assembly."""
    unknown: list[str]
    """What the checks do not know. No path was followed through it."""


def check(function: Function, gpu: str) -> Checked:
    try:
        target = target_of(gpu)
    except UnsupportedError as unknown:
        return Checked([], [str(unknown)])
    flow = Flow(function, target)
    hazards = (*hazards_of(target, function.may_replay), *mfma_hazards_of(target))
    findings = [*missing_waits(flow), *unmet_hazards(flow, hazards)]
    return Checked(sorted(findings, key=lambda f: (f.second, f.first)), list(flow.unknown))
