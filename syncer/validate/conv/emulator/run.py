"""Executing a launch, with all of its waves in one array."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from syncer.validate.conv.emulator.errors import FaultError
from syncer.validate.conv.emulator.memory import Buffer
from syncer.validate.conv.emulator.program import DecodedBlock, Program
from syncer.validate.conv.emulator.waves import Waves

# A kernel of one loop runs each instruction once a trip at most. This allows four times that.
_SLACK = 4


@dataclass(frozen=True)
class Launch:
    buffers: Sequence[Buffer]
    workgroups: int
    workgroup_size: int
    """Whole waves."""
    trips: int
    """Of the kernel's loop, which tells an endless one."""
    seed: int = 0
    """Of the noise in registers and scratch memory."""


def execute(program: Program, launch: Launch, watch: Callable[[], object] | None = None) -> None:
    """Raises FaultError or UnsupportedError. `watch` is called before each block, and may raise.

    Each turn runs the earliest block that any wave is at, for all the waves that are at it. So
    waves that part at a branch meet again.
    """
    waves = program.descriptor.start(
        launch.buffers, launch.workgroups, launch.workgroup_size, launch.seed
    )
    order = program.order()
    ranks, ended = {number: rank for rank, number in enumerate(order)}, len(order)
    places, spent = np.zeros(waves.count, int), np.zeros(waves.count, int)
    budget = _SLACK * program.length * (launch.trips + 1)
    with np.errstate(all="ignore"):
        while (rank := places.min()) != ended:
            if (number := order[rank]) == len(program.blocks):
                raise FaultError("the code runs on past its last instruction")
            block, here = program.blocks[number], places == rank
            waves.activate(here)
            if watch:
                watch()
            _run_block(block, waves)
            places[here] = ranks[number + 1] if block.exit.may_fall_through else ended
            spent += here * len(block.lines)
            if block.exit.label:
                if spent.max() > budget:
                    raise FaultError(f"the loop through {block.lines[-1]} does not end")
                places[here & block.exit.taken(waves)] = ranks[program.labels[block.exit.label]]


def _run_block(block: DecodedBlock, waves: Waves) -> None:
    for line, step in zip(block.lines, block.steps, strict=False):
        try:
            step(waves)
        except FaultError as error:
            raise FaultError(f"{line} {error}") from None
