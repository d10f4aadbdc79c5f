"""Where a lane's scratch memory is, which holds what was spilled."""

import numpy as np

from syncer.validate.conv.emulator.errors import FaultError, UnsupportedError
from syncer.validate.conv.emulator.memory import Array
from syncer.validate.conv.emulator.waves import Waves

# So near to a multiple of 2^32 that adding any wave's offset carries.
_BASE = 0x7F_FFFF_FF00
_SWIZZLED, _RECORDS, _FORMAT = 1 << 63, 0xFFFFFFFF, 0x00E80000


def buffer_descriptor() -> Array:
    """For the whole launch. The kernel must add its wave's offset."""
    return np.array([_BASE | _SWIZZLED, _RECORDS | _FORMAT << 32], "<u8").view("<u4")


def wave_offsets(waves: Waves) -> Array:
    size = len(waves.scratch) * 4 * waves.width
    return np.arange(waves.count, dtype="<u8") * np.uint64(size) + np.uint64(1024)


def offset_through(waves: Waves, descriptor: Array, wave_offset: Array) -> int:
    """The place in a lane's memory that a buffer descriptor and a scalar offset point to."""
    base = descriptor[1].astype("<u8") << 32 | descriptor[0]
    own = wave_offsets(waves)[:, None] + np.uint64(_BASE | _SWIZZLED)
    offset = (base + wave_offset - own).view("<i8")
    is_right = (descriptor[2] == _RECORDS) & (descriptor[3] == _FORMAT) & (offset >= 0)
    is_right &= offset <= waves.scratch_bytes * waves.width
    is_right &= offset % (4 * waves.width) == 0
    if (waves.lanes.any(axis=1, keepdims=True) & ~is_right).any():
        raise FaultError("goes through a buffer descriptor that is not for its wave's scratch")
    return common_offset(waves, offset) // waves.width


def common_offset(waves: Waves, offsets: Array) -> int:
    used = np.broadcast_to(offsets, (waves.count, 1))[waves.lanes.any(axis=1), 0]
    if (used != used[0]).any():
        raise UnsupportedError("an offset into scratch memory that differs between waves")
    return int(used[0])


def scratch_word(waves: Waves, offset: int, size: int) -> Array:
    """The word, in every lane, that holds these bytes."""
    if not 0 <= offset <= waves.scratch_bytes - size:
        raise FaultError(f"goes outside scratch memory, to byte {offset} of {waves.scratch_bytes}")
    if offset % size:
        raise UnsupportedError("an unaligned access to scratch memory")
    word: Array = waves.scratch[offset // 4]
    return word
