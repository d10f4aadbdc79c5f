"""Moves between a scalar register and one lane, as SGPRs are spilled. EXEC does not mask them."""

import numpy as np

from syncer.validate.conv.emulator.memory import Array
from syncer.validate.conv.emulator.operands import Read, scalar_reader, writer
from syncer.validate.conv.emulator.statement import Decoder, Statement
from syncer.validate.conv.emulator.waves import Step, Waves


def _reading(statement: Statement, lane: Read) -> Step:
    write = writer(statement, statement.operands[0], "u32", "s")
    row = statement.register(statement.operands[1], "v", 1).first

    def step(waves: Waves) -> None:
        chosen = (lane(waves) % waves.width).astype(int)
        write(waves, np.take_along_axis(waves.files["v"][row], chosen, axis=1))

    return step


def _read_lane(statement: Statement) -> Step:
    return _reading(statement, scalar_reader(statement, statement.expect(3)[2]))


def _read_first_lane(statement: Statement) -> Step:
    def first(waves: Waves) -> Array:
        lane: Array = waves.lanes.argmax(axis=1, keepdims=True)
        return lane

    statement.expect(2)
    return _reading(statement, first)


def _write_lane(statement: Statement) -> Step:
    destination, *sources = statement.expect(3)
    row = statement.register(destination, "v", 1).first
    value, lane = (scalar_reader(statement, text) for text in sources)

    def step(waves: Waves) -> None:
        chosen = waves.active & (np.arange(waves.width) == lane(waves) % waves.width)
        np.copyto(waves.files["v"][row], value(waves), where=chosen)

    return step


TABLE: dict[str, Decoder] = {
    "v_readlane_b32": _read_lane,
    "v_readfirstlane_b32": _read_first_lane,
    "v_writelane_b32": _write_lane,
}
