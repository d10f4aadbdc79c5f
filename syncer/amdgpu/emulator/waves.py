"""The registers of all of a launch's waves, which execute together."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from syncer.amdgpu.assembly import Line
from syncer.amdgpu.code_object import FloatMode
from syncer.amdgpu.counters import Counter
from syncer.amdgpu.emulator.lds import Access, Lds
from syncer.amdgpu.emulator.memory import Array, Memory
from syncer.amdgpu.registers import EXEC, NULL, SCC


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
    """A vector register has the shape (waves, lanes), and a scalar one (waves, 1).

    Everything starts as noise, so that code which reads what it never wrote goes wrong.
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
        """For floats of each size in bytes."""
        self.line: Line | None = None
        """The one that is being executed."""
        self.activate(np.ones(count, bool))

    def activate(self, waves: Array) -> None:
        """Choose the waves that execute the next instructions."""
        self.active = waves[:, None]
        self._all_active = bool(waves.all())
        self._lanes: Array | None = None
        self._all_lanes = False

    @property
    def lanes(self) -> Array:
        """Those that EXEC enables, in the active waves."""
        if self._lanes is None:
            self._lanes = self.mask(EXEC) & self.active
            self._all_lanes = bool(self._lanes.all())
        return self._lanes

    def mask(self, row: int) -> Array:
        """The scalar registers from this one, as a bit for each lane."""
        words = np.ascontiguousarray(self.files["s"][row : row + self.width // 32, :, 0].T)
        return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(bool)

    def set_mask(self, row: int, bits: Array) -> None:
        """A disabled lane's bit becomes 0."""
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
