"""What differs between GPUs, beyond the names of their instructions."""

from dataclasses import dataclass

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

    @property
    def wave(self) -> int:
        return 64 if self.generation == 9 else 32


_TARGETS = {
    "gfx908": Target(9, cdna=1, has_packed_ids=False, has_architected_scratch=False),
    "gfx90a": Target(9, cdna=2, has_architected_scratch=False),
    "gfx942": Target(9, cdna=3),
    "gfx950": Target(9, cdna=4),
    "gfx1030": Target(10, has_packed_ids=False, has_architected_scratch=False),
    "gfx1100": Target(11),
    "gfx1201": Target(12),
}


def target_of(gpu: str) -> Target:
    if gpu not in _TARGETS:
        raise UnsupportedError(gpu)
    return _TARGETS[gpu]


def triples_of(gpu: str) -> tuple[str, str]:
    """The triple that LLVM 24 deprecates, and its successor, such as amdgpu9.0a-amd-amdhsa."""
    version = gpu.removeprefix("gfx")
    return LEGACY_TRIPLE, f"amdgpu{version[:-2]}.{version[-2:]}-amd-amdhsa"
