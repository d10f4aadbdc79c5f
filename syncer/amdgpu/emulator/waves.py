"""The registers and scratch memory of all of a dispatch's waves, which execute together."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from syncer.amdgpu.assembly import EXEC, NULL, SCC, Line
from syncer.amdgpu.code_object import FloatMode
from syncer.amdgpu.counters import Counter
from syncer.amdgpu.emulator.lds import Access, Lds
from syncer.amdgpu.emulator.memory import Array, Memory
from syncer.amdgpu.errors import BoundsError, FaultError


@dataclass(frozen=True)
class Allotment:
    """What each wave has, and its workgroup."""

    width: int
    vgprs: int
    agprs: int
    scratch_bytes: int = 0
    lds_bytes: int = 0
    waves_in_workgroup: int = 1


class Waves:
    """The state of all the waves of a dispatch.

    A vector register has the shape (waves, lanes), and a scalar one (waves, 1). Everything
    starts as noise, so that code which reads what it never wrote goes wrong.
    """

    def __init__(self, workgroups: int, given: Allotment, memory: Memory, seed: int) -> None:
        source = np.random.SFC64(seed)

        def noise(*shape: int) -> Array:
            words = math.prod(shape)
            return source.random_raw(words // 2 + 1).view("<u4")[:words].reshape(shape)

        self.count = count = workgroups * given.waves_in_workgroup
        self.width, self.memory = given.width, memory
        self.files = {
            "s": noise(SCC + 1, count, 1),
            "v": noise(given.vgprs, count, self.width),
            "a": noise(given.agprs, count, self.width),
        }
        self.files["s"][NULL] = 0
        self.files["s"][SCC] &= 1
        self.scratch_bytes = given.scratch_bytes
        self.scratch = noise(-(-given.scratch_bytes // 4), count, self.width)
        self.issued = {counter: np.zeros(count, int) for counter in Counter}
        self.finished = {counter: np.zeros(count, int) for counter in Counter}
        """The memory operations of each wave that a wait has covered."""
        contents = noise(workgroups, given.lds_bytes).astype(np.uint8)
        self.lds = Lds(contents, given.waves_in_workgroup, self.finished)
        self.has_signalled = np.zeros(count, bool)
        """gfx12 splits a barrier into a signal and a wait."""
        self.float_modes = dict.fromkeys((2, 4, 8), FloatMode())
        """The mode for floats of each size in bytes."""
        self.line: Line | None = None
        """The instruction that is being executed."""
        self.activate(np.ones(count, bool))

    def activate(self, waves: Array) -> None:
        """Choose the waves that execute the next instructions."""
        self.active = waves[:, None]
        self._all_active = bool(waves.all())
        self._lanes: Array | None = None
        self._all_lanes = False

    @property
    def lanes(self) -> Array:
        """The lanes that EXEC enables, in the active waves."""
        if self._lanes is None:
            self._lanes = self.mask(EXEC) & self.active
            self._all_lanes = bool(self._lanes.all())
        return self._lanes

    @contextmanager
    def only_lanes(self, chosen: Array) -> Iterator[None]:
        """Disable the other lanes for one instruction, without changing EXEC."""
        self._lanes, self._all_lanes = self.lanes & chosen, False
        yield
        self._lanes = None

    def mask(self, row: int) -> Array:
        """The scalar registers from this one, as a bit for each lane."""
        words = np.ascontiguousarray(self.files["s"][row : row + self.width // 32, :, 0].T)
        return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(bool)

    def set_mask(self, row: int, bits: Array) -> None:
        """Write a bit for each lane to scalar registers. A disabled lane's bit becomes 0."""
        words = np.packbits(bits & self.lanes, axis=1, bitorder="little").view("<u4")
        for i in range(self.width // 32):
            self.set_scalar(row + i, words[:, i : i + 1])

    def set_scalar(self, row: int, value: Array) -> None:
        if self._all_active:
            self.files["s"][row] = value
        else:
            np.copyto(self.files["s"][row], value, where=self.active)
        if row in (EXEC, EXEC + 1):
            self._lanes = None

    def set_lanes(self, place: Array, value: Array) -> None:
        """Write to the enabled lanes of a vector register, or of a word of scratch memory."""
        lanes = self.lanes
        if self._all_lanes:
            place[...] = value
        else:
            np.copyto(place, value, where=lanes)

    def lds_access(self, starts: Array, size: int, counter: Counter, is_write: bool) -> Access:
        """The current instruction's access to `size` bytes, for each enabled lane."""
        wave = np.nonzero(self.lanes)[0]
        offsets = starts[self.lanes].astype(int)[:, None] + np.arange(size)
        return Access(self.line, is_write, counter, wave, self.issued[counter][wave], offsets)


Step = Callable[[Waves], None]
"""A decoded instruction."""


# So near to a multiple of 2^32 that adding any wave's offset carries.
_SCRATCH_BASE = 0x7F_FFFF_FF00
_SWIZZLED, _RECORDS, _FORMAT = 1 << 63, 0xFFFFFFFF, 0x00E80000


def buffer_descriptor() -> Array:
    """The buffer descriptor of all the scratch memory. A kernel must add its wave's offset."""
    return np.array([_SCRATCH_BASE | _SWIZZLED, _RECORDS | _FORMAT << 32], "<u8").view("<u4")


def wave_offsets(waves: Waves) -> Array:
    size = len(waves.scratch) * 4 * waves.width
    return np.arange(waves.count, dtype="<u8") * np.uint64(size) + np.uint64(1024)


def offset_through(waves: Waves, descriptor: Array, wave_offset: Array) -> Array:
    """The place in a lane's memory that a buffer descriptor and a scalar offset point to."""
    base = descriptor[1].astype("<u8") << 32 | descriptor[0]
    own = wave_offsets(waves)[:, None] + np.uint64(_SCRATCH_BASE | _SWIZZLED)
    offset = (base + wave_offset - own).view("<i8")
    is_right = (descriptor[2] == _RECORDS) & (descriptor[3] == _FORMAT) & (offset >= 0)
    is_right &= offset <= waves.scratch_bytes * waves.width
    is_right &= offset % (4 * waves.width) == 0
    if (waves.lanes.any(axis=1, keepdims=True) & ~is_right).any():
        raise FaultError("goes through a buffer descriptor that is not for its wave's scratch")
    offsets: Array = offset // waves.width
    return offsets


def scratch_places(waves: Waves, offsets: Array, size: int) -> tuple[Any, ...]:
    """An index of each lane's bytes in scratch memory, once that is viewed in units of `size`."""
    used = (
        offsets if offsets.size == 1 else np.broadcast_to(offsets, waves.lanes.shape)[waves.lanes]
    )
    first, last = int(used.min()), int(used.max())
    if first < 0 or last > waves.scratch_bytes - size:
        stray = first if first < 0 else last
        raise BoundsError(f"goes outside scratch memory, to byte {stray} of {waves.scratch_bytes}")
    in_a_word = 4 // size
    if first == last:  # as in every spill
        return first // 4, slice(None), slice(first % 4 // size, None, in_a_word)
    word, byte = np.divmod(offsets * waves.lanes, 4)
    return word, np.arange(waves.count)[:, None], np.arange(waves.width) * in_a_word + byte // size
