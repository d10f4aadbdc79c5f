"""What differs between GPUs, beyond the names of their instructions."""

from dataclasses import dataclass, replace

from syncer.amdgpu.errors import UnsupportedError

LEGACY_TRIPLE = "amdgcn-amd-amdhsa"


@dataclass(frozen=True)
class Target:
    """What differs between GPUs, as far as the checks and the emulator care."""

    generation: int
    cdna: int = 0
    """The version of CDNA, which decides the hazards. 0 is RDNA."""
    has_packed_ids: bool = True
    """v0 holds a work-item's x, y and z, in ten bits each."""
    has_architected_scratch: bool = True
    """The hardware finds a wave's scratch memory, where older GPUs need a buffer descriptor."""
    wave: int = 32
    """The lanes of a wave. On RDNA a kernel's descriptor may ask for 64."""
    has_trans_use_hazard: bool = False
    """LLVM's FeatureVALUTransUseHazard: the result of a transcendental is not interlocked."""
    has_mad_forwarding_bug: bool = False
    """LLVM's FeatureMADIntraFwdBug: a 64-bit multiply-add must not write one of its factors."""
    needs_16_first_sgprs: bool = False
    """LLVM's FeatureUserSGPRInit16Bug: a wave of 32 must start with at least 16 SGPRs set."""


_GFX110X = Target(11, has_trans_use_hazard=True, has_mad_forwarding_bug=True)
# The features are those of each processor in LLVM's AMDGPU.td.
_TARGETS = {
    "gfx908": Target(9, cdna=1, wave=64, has_packed_ids=False, has_architected_scratch=False),
    "gfx90a": Target(9, cdna=2, wave=64, has_architected_scratch=False),
    "gfx942": Target(9, cdna=3, wave=64),
    "gfx950": Target(9, cdna=4, wave=64),
    "gfx1030": Target(10, has_packed_ids=False, has_architected_scratch=False),
    "gfx1100": replace(_GFX110X, needs_16_first_sgprs=True),
    "gfx1101": _GFX110X,
    "gfx1102": replace(_GFX110X, needs_16_first_sgprs=True),
    "gfx1103": _GFX110X,
    "gfx1150": Target(11),
    "gfx1151": Target(11),
    "gfx1200": Target(12),
    "gfx1201": Target(12),
}


def target_of(gpu: str, wave: int | None = None) -> Target:
    """A GPU's row of the table, for waves of the given size. Raises UnsupportedError."""
    if gpu not in _TARGETS:
        raise UnsupportedError(gpu)
    return replace(_TARGETS[gpu], wave=wave) if wave else _TARGETS[gpu]


def triples_of(gpu: str) -> tuple[str, str]:
    """The triple that LLVM 24 deprecates, and its successor, such as amdgpu9.0a-amd-amdhsa."""
    version = gpu.removeprefix("gfx")
    return LEGACY_TRIPLE, f"amdgpu{version[:-2]}.{version[-2:]}-amd-amdhsa"
