"""What a kernel is started with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from syncer.amdgpu.emulator.memory import Buffer

Extent = tuple[int, int, int]


@dataclass(frozen=True)
class Launch:
    """The arguments and the grid that a kernel is run with."""

    arguments: Sequence[Buffer | int]
    """A buffer is passed as its address, and a number in 32 bits."""
    grid: Extent
    """In workgroups."""
    workgroup: Extent
    """In work-items, which make whole waves."""
    trips: int
    """The most that the kernel's loops need, which tells an endless one."""
    dynamic_lds: int = 0
    """The bytes of LDS that follow those which the kernel declares."""
    seed: int = 0
    """Of the noise in registers, scratch memory and LDS."""

    @property
    def workgroups(self) -> int:
        return math.prod(self.grid)

    @property
    def workgroup_size(self) -> int:
        return math.prod(self.workgroup)
