"""Each workgroup's LDS, which remembers who touched each byte since the last barrier.

So one order of the waves shows every race. As in the memory model of LLVM's AMDGPUUsage, a barrier
orders only the accesses that their wave has waited for.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from syncer.amdgpu.assembly import Line
from syncer.amdgpu.counters import Counter
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.errors import BoundsError, RaceError


@dataclass(frozen=True)
class Access:
    """One instruction's access. The arrays have a row for each lane that takes part."""

    line: Line | None
    is_write: bool
    counter: Counter
    """LOAD for a direct load, which even its own wave must wait for."""
    wave: Array
    ticket: Array
    """The access is over once that many of its wave's operations on the counter have finished."""
    offsets: Array
    """The place in LDS of each of the lane's bytes."""

    def only(self, lanes: Array) -> "Access":
        return replace(
            self, wave=self.wave[lanes], ticket=self.ticket[lanes], offsets=self.offsets[lanes]
        )


class Lds:
    """The workgroups' shared memory, which notices races between waves."""

    def __init__(self, contents: Array, waves_each: int, finished: Mapping[Counter, Array]) -> None:
        """`contents` has a row for each workgroup. `finished` counts each wave's operations."""
        self._size, self._bytes = contents.shape[1], contents.ravel()
        self._waves_each, self._finished = waves_each, finished
        # For each byte, a bit for each wave of its workgroup.
        self._readers, self._writers = np.zeros((2, self._bytes.size), np.uint32)
        self._accesses: list[Access] = []
        self._direct_loads: list[Access] = []

    def read(self, access: Access) -> Array:
        places, own = self._locate(access), self._bit(access)
        writers = self._writers[places]
        # Several waves may write the same value, and each may then read it.
        self._refuse(access, (writers != 0) & (writers & own == 0), self._accesses)
        self._record(access, places)
        values: Array = self._bytes[places]
        return values

    def write(self, access: Access, values: Array) -> None:
        places, own = self._locate(access), self._bit(access)
        others = (self._writers[places] | self._readers[places]) & ~own
        self._refuse(access, (others != 0) & (self._bytes[places] != values), self._accesses)
        self._record(access, places)
        self._bytes[places] = values
        if (self._bytes[places] != values).any():
            raise RaceError("writes different values to one byte of LDS")

    def pass_barrier(self) -> None:
        outstanding = self._outstanding(self._accesses)
        self._readers[:], self._writers[:], self._accesses = 0, 0, []
        for access in outstanding:
            self._mark(access, self._places(access))

    def _locate(self, access: Access) -> Array:
        if access.offsets.size and (last := int(access.offsets.max())) >= self._size:
            raise BoundsError(f"goes outside LDS, to byte {last} of {self._size}")
        places = self._places(access)
        self._direct_loads = self._outstanding(self._direct_loads)
        if self._direct_loads and access.counter is Counter.LDS:
            is_loading = np.zeros(self._bytes.size, bool)
            for load in self._direct_loads:
                is_loading[self._places(load)] = True
            self._refuse(access, is_loading[places], self._direct_loads)
        return places

    def _record(self, access: Access, places: Array) -> None:
        if access.counter is Counter.LOAD:
            self._direct_loads.append(access)
        if self._waves_each > 1:
            self._mark(access, places)

    def _mark(self, access: Access, places: Array) -> None:
        self._accesses.append(access)
        marks, place = self._writers if access.is_write else self._readers, self._place(access)
        for wave in np.unique(place):
            marks[places[place == wave]] |= np.uint32(1 << wave)

    def _outstanding(self, accesses: list[Access]) -> list[Access]:
        masks = ((a, a.ticket > self._finished[a.counter][a.wave]) for a in accesses)
        return [access.only(lanes) for access, lanes in masks if lanes.any()]

    def _refuse(self, access: Access, is_racing: Array, earlier: list[Access]) -> None:
        if not is_racing.any():
            return
        at = np.unravel_index(is_racing.argmax(), is_racing.shape)
        byte, wave = self._places(access)[at], access.wave[at[0]]
        start = f"{'writes' if access.is_write else 'reads'} byte {access.offsets[at]} of LDS"
        for other in reversed(earlier):
            waves = other.wave[(self._places(other) == byte).any(axis=1)]
            if earlier is self._direct_loads and waves.size:
                raise RaceError(f"{start}, which {other.line} may still be loading")
            if (waves != wave).any() and (other.is_write or access.is_write):
                raise RaceError(
                    f"{start}, which another wave {'writes' if other.is_write else 'reads'} by "
                    f"{other.line}, with no wait and barrier between the two"
                )

    def _places(self, access: Access) -> Array:
        places: Array = (access.wave // self._waves_each * self._size)[:, None] + access.offsets
        return places

    def _place(self, access: Access) -> Array:
        """The number of each lane's wave within its workgroup."""
        return access.wave % self._waves_each

    def _bit(self, access: Access) -> Array:
        return (1 << self._place(access)).astype(np.uint32)[:, None]
