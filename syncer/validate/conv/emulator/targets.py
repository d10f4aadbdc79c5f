"""What differs between GPUs, beyond the names of their instructions."""

from dataclasses import dataclass

from syncer.validate.conv.emulator.errors import UnsupportedError


@dataclass(frozen=True)
class Target:
    generation: int
    has_packed_ids: bool = True
    """v0 holds a work-item's x, y and z, in ten bits each."""
    has_architected_scratch: bool = True
    """The hardware finds a wave's scratch memory, where older GPUs need a buffer descriptor."""

    @property
    def wave(self) -> int:
        return 64 if self.generation == 9 else 32


_TARGETS = {
    "gfx908": Target(9, has_packed_ids=False, has_architected_scratch=False),
    "gfx90a": Target(9, has_architected_scratch=False),
    "gfx942": Target(9),
    "gfx950": Target(9),
    "gfx1030": Target(10, has_packed_ids=False, has_architected_scratch=False),
    "gfx1100": Target(11),
    "gfx1201": Target(12),
}


def target_of(gpu: str) -> Target:
    if gpu not in _TARGETS:
        raise UnsupportedError(gpu)
    return _TARGETS[gpu]
