"""Global memory: a few buffers, and nothing between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syncer.amdgpu.errors import BoundsError, FaultError, UnsupportedError

Array = NDArray[Any]

# Buffer i lies around address (i + 1) << _SPACING, so that crossing it needs a carry.
_SPACING = 40


@dataclass(frozen=True)
class Buffer:
    """One named allocation in global memory."""

    name: str
    data: NDArray[np.uint8]
    is_writable: bool = False
    is_opaque: bool = False
    """A real launch fills it, and this one does not."""


class Memory:
    """Global memory, which refuses an access outside its buffers."""

    def __init__(self) -> None:
        self._buffers: list[tuple[int, Buffer]] = []

    def add(self, buffer: Buffer) -> int:
        """Map a buffer, unless it is mapped already, and return its base address."""
        for base, other in self._buffers:
            if other is buffer:
                return base
        base = (len(self._buffers) + 1 << _SPACING) - buffer.data.size // 32 * 16
        self._buffers.append((base, buffer))
        return base

    def load(self, addresses: Array, size: int) -> Array:
        """Read an unsigned number of 1, 2 or 4 bytes from each address."""
        values = np.empty(addresses.shape, f"<u{size}")
        for buffer, chosen, offsets in self._find(addresses, size, "reads"):
            values[chosen] = _at_every_byte(buffer, size)[offsets]
        return values

    def store(self, addresses: Array, size: int, values: Array) -> None:
        for buffer, chosen, offsets in self._find(addresses, size, "writes"):
            places, wanted = _at_every_byte(buffer, size), values[chosen].astype(f"<u{size}")
            places[offsets] = wanted
            if (places[offsets] != wanted).any():
                raise FaultError(f"writes different values to one place in the {buffer.name}")

    def add_to(self, addresses: Array, values: Array) -> None:
        """Add each value to the word at its address, as an atomic does."""
        for buffer, chosen, offsets in self._find(addresses, 4, "writes"):
            np.add.at(_at_every_byte(buffer, 4).view(values.dtype), offsets, values[chosen])

    def _find(self, addresses: Array, size: int, verb: str) -> Iterator[tuple[Buffer, Any, Array]]:
        """Each buffer that is touched, which of the addresses do so, and where."""
        if not addresses.size:
            return
        first, last = int(addresses.min()), int(addresses.max())
        if (number := _nearest(first)) != _nearest(last):
            numbers = _nearest(addresses)
            for chosen in (numbers == number for number in np.unique(numbers)):
                for buffer, _, offsets in self._find(addresses[chosen], size, verb):
                    yield buffer, chosen, offsets
            return
        if not 0 <= number < len(self._buffers):
            raise BoundsError(f"{verb} address {first:#x}, which is in no buffer")
        base, buffer = self._buffers[number]
        if first < base or last + size > base + buffer.data.size:
            stray = (first if first < base else last) - base
            raise BoundsError(
                f"{verb} outside the {buffer.name}, at byte {stray} of {buffer.data.size}"
            )
        if verb == "writes" and not buffer.is_writable:
            raise FaultError(f"writes to the {buffer.name}, which is only to be read")
        if buffer.is_opaque and verb == "reads":
            raise UnsupportedError(f"code that reads the {buffer.name}")
        yield buffer, ..., (addresses - np.uint64(base)).view(np.int64)


def _nearest(address: Any) -> Any:
    return ((address >> _SPACING - 1) + 1 >> 1) - 1


def _at_every_byte(buffer: Buffer, size: int) -> Array:
    return np.ndarray((buffer.data.size - size + 1,), f"<u{size}", buffer.data, strides=(1,))
