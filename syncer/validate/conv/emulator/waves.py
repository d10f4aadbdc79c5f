"""The registers of all of a launch's waves, which execute together."""

from collections.abc import Callable

import numpy as np

from syncer.validate.conv.emulator.memory import Array, Memory

SGPRS = 106
VCC, TTMP, M0, NULL, EXEC, SCC = 106, 108, 124, 125, 126, 128
"""The rows of the scalar file that follow the SGPRs."""


class Waves:
    """A vector register has the shape (waves, lanes), and a scalar one (waves, 1).

    Everything starts as noise, so that code which reads what it never wrote goes wrong.
    """

    def __init__(
        self,
        count: int,
        width: int,
        vgprs: int,
        agprs: int,
        scratch_bytes: int,
        memory: Memory,
        seed: int,
    ) -> None:
        source = np.random.SFC64(seed)

        def noise(rows: int, lanes: int) -> Array:
            words = rows * count * lanes
            return source.random_raw(words // 2 + 1).view("<u4")[:words].reshape(rows, count, lanes)

        self.count, self.width, self.memory = count, width, memory
        self.files = {"s": noise(SCC + 1, 1), "v": noise(vgprs, width), "a": noise(agprs, width)}
        self.files["s"][NULL] = 0
        self.files["s"][SCC] &= 1
        self.scratch_bytes, self.scratch = scratch_bytes, noise(-(-scratch_bytes // 4), width)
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


Step = Callable[[Waves], None]
"""A decoded instruction."""
