"""Where a lane's scratch memory is, which holds what was spilled."""

from typing import Any

import numpy as np

from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.waves import Waves
from syncer.amdgpu.errors import BoundsError, FaultError, UnsupportedError

# So near to a multiple of 2^32 that adding any wave's offset carries.
_BASE = 0x7F_FFFF_FF00
_SWIZZLED, _RECORDS, _FORMAT = 1 << 63, 0xFFFFFFFF, 0x00E80000


def buffer_descriptor() -> Array:
    """For the whole launch. The kernel must add its wave's offset."""
    return np.array([_BASE | _SWIZZLED, _RECORDS | _FORMAT << 32], "<u8").view("<u4")


def wave_offsets(waves: Waves) -> Array:
    size = len(waves.scratch) * 4 * waves.width
    return np.arange(waves.count, dtype="<u8") * np.uint64(size) + np.uint64(1024)


def offset_through(waves: Waves, descriptor: Array, wave_offset: Array) -> Array:
    """The place in a lane's memory that a buffer descriptor and a scalar offset point to."""
    base = descriptor[1].astype("<u8") << 32 | descriptor[0]
    own = wave_offsets(waves)[:, None] + np.uint64(_BASE | _SWIZZLED)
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
    if (used % size).any():
        raise UnsupportedError("an unaligned access to scratch memory")
    in_a_word = 4 // size
    if first == last:  # as in every spill
        return first // 4, slice(None), slice(first % 4 // size, None, in_a_word)
    word, byte = np.divmod(offsets * waves.lanes, 4)
    return word, np.arange(waves.count)[:, None], np.arange(waves.width) * in_a_word + byte // size
