"""Moves between lanes, and between a scalar register and one lane, which EXEC does not mask."""

from functools import partial

import numpy as np

from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import Read, scalar_reader, writer
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import FaultError
from syncer.amdgpu.registers import M0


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


def _move_relative(statement: Statement) -> Step:
    """M0 is added to the source's register number."""
    destination, source = statement.expect(2)
    write, row = (
        writer(statement, destination, "u32", "v"),
        statement.register(source, "v", 1).first,
    )

    def step(waves: Waves) -> None:
        rows = (row + waves.files["s"][M0] * waves.active)[:, 0]
        if rows.max() >= len(waves.files["v"]):
            raise FaultError("reads a VGPR that the kernel descriptor does not allot")
        write(waves, waves.files["v"][rows, np.arange(waves.count)])

    return step


def _swap_bands(size: int, statement: Statement) -> Step:
    """The first register's odd bands of lanes change places with the second's even ones."""
    rows = [statement.register(text, "v", 1).first for text in statement.expect(2)]

    def step(waves: Waves) -> None:
        first, second = swapped = waves.files["v"][rows].reshape(2, waves.count, -1, 2, size)
        first[:, :, 1], second[:, :, 0] = second[:, :, 0].copy(), first[:, :, 1].copy()
        for row, value in zip(rows, swapped, strict=True):
            waves.set_lanes(waves.files["v"][row], value.reshape(waves.count, -1))

    return step


TABLE: dict[str, Decoder] = {
    "v_movrels_b32": _move_relative,
    "v_permlane16_swap_b32": partial(_swap_bands, 16),
    "v_permlane32_swap_b32": partial(_swap_bands, 32),
    "v_readlane_b32": _read_lane,
    "v_readfirstlane_b32": _read_first_lane,
    "v_writelane_b32": _write_lane,
}
