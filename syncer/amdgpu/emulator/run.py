"""Executing a launch, with all of its waves in one array."""

from collections.abc import Callable

import numpy as np

from syncer.amdgpu.emulator.launch import Launch
from syncer.amdgpu.emulator.program import Block, Program
from syncer.amdgpu.emulator.waves import Waves
from syncer.amdgpu.errors import EndlessLoopError, FaultError

# A kernel of one loop runs each instruction once a trip at most. This allows four times that.
_SLACK = 4


def execute(program: Program, launch: Launch, watch: Callable[[], object] | None = None) -> None:
    """Raises FaultError or UnsupportedError. `watch` is called before each block, and may raise.

    Each turn runs the earliest block that any wave is at, for all the waves that are at it. So
    waves that part at a branch meet again. Those at a barrier go on once no other wave can run.
    """
    waves, order = program.descriptor.start(launch), program.order()
    ranks, ended = {number: rank for rank, number in enumerate(order)}, len(order)
    places, spent = np.zeros(waves.count, int), np.zeros(waves.count, int)
    is_held = np.zeros(waves.count, bool)
    budget = _SLACK * program.length * (launch.trips + 1)
    with np.errstate(all="ignore"):
        while places.min() != ended:
            if (rank := places.min(where=~is_held, initial=ended)) == ended:
                waves.lds.pass_barrier()
                is_held[:] = False
                continue
            if (number := order[rank]) == len(program.blocks):
                raise FaultError("the code runs on past its last instruction")
            block, here = program.blocks[number], (places == rank) & ~is_held
            waves.activate(here)
            if watch:
                watch()
            _run_block(block, waves)
            places[here] = ranks[number + 1] if block.exit.may_fall_through else ended
            spent += here * len(block.lines)
            if block.exit.is_barrier:
                is_held |= here
            elif block.exit.label:
                if spent.max() > budget:
                    raise EndlessLoopError(f"the loop through {block.lines[-1]} does not end")
                places[here & block.exit.taken(waves)] = ranks[program.labels[block.exit.label]]


def _run_block(block: Block, waves: Waves) -> None:
    for waves.line, step in zip(block.lines, [*block.steps, block.exit.step], strict=False):
        try:
            step(waves)
        except FaultError as error:
            raise type(error)(f"{waves.line} {error}") from None
