"""Decoding a kernel in full, and then executing all the waves of a dispatch in one array."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from syncer.amdgpu.assembly import SGPRS, VCC, Function, Line, Register
from syncer.amdgpu.emulator.instructions.scalar import BlockExit, decode_exit
from syncer.amdgpu.emulator.instructions.table import decode, without_index_mode
from syncer.amdgpu.emulator.launch import Dispatch, start
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import DescriptorError, EndlessLoopError, FaultError, UnsupportedError
from syncer.amdgpu.targets import target_of

# Unrolled code repeats itself, and so do a GPU's kernels.
_decode = lru_cache(maxsize=1 << 14)(decode)
# A kernel of one loop runs each instruction once a trip at most. This allows four times that.
_SLACK = 4


@dataclass
class Block:
    """A basic block: instructions of which only the last can branch, or be a barrier."""

    lines: list[Line] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    """One for each line, except a last one that is the exit."""
    exit: BlockExit = field(default_factory=BlockExit)


class Program:
    """A decoded kernel, as basic blocks in the order that they run in."""

    def __init__(self, kernel: Function, gpu: str) -> None:
        """Raises UnsupportedError for what the emulator does not know, and FaultError."""
        self.target = target = target_of(gpu, kernel.wave)
        if not kernel.kernel:
            raise UnsupportedError("a function that is no kernel")
        self.kernel = kernel.kernel
        self.length = len(kernel.lines)
        self.blocks = [Block()]
        block_at = dict.fromkeys(kernel.labels.values(), 0)
        used: list[tuple[Line, Register]] = []
        lines = kernel.lines[kernel.entry :]
        texts = without_index_mode(line.text for line in lines)
        for index, (line, text) in enumerate(zip(lines, texts, strict=True), kernel.entry):
            if index in block_at:
                block_at[index] = self._start_block()
            block = self.blocks[-1]
            block.lines.append(line)
            if way_out := decode_exit(text, target):
                if way_out.label and way_out.label not in kernel.labels:
                    raise FaultError(f"{line} goes to no instruction of the kernel")
                block.exit = way_out
                self._start_block()
            else:
                step, registers = _decode(text, target)
                block.steps.append(step)
                used += ((line, register) for register in registers)
        block_at[self.length] = self._start_block()
        self.labels = {label: block_at[index] for label, index in kernel.labels.items()}
        self._require_allotted(used)

    def order(self) -> list[int]:
        """The blocks in reverse postorder, where the sides of a branch come before their join."""
        finished, seen, path = [], {0}, [0]
        while path:
            unseen = (number for number in self._successors(path[-1]) if number not in seen)
            if (following := next(unseen, None)) is None:
                finished.append(path.pop())
            else:
                seen.add(following)
                path.append(following)
        return finished[::-1]

    def _require_allotted(self, used: list[tuple[Line, Register]]) -> None:
        """Raise DescriptorError if a line names a register that a wave is not given."""
        allotted = self.kernel.descriptor.registers(self.target)
        if self.target.cdna and any(r.file == "s" and r.first in (VCC, VCC + 1) for _, r in used):
            allotted["s"] -= 2  # VCC takes the last two SGPRs
        for line, register in used:
            file, last = register.file, register.first + register.count - 1
            if last >= allotted[file] and (file != "s" or last < SGPRS):
                raise DescriptorError(
                    f"{line} uses {file}{last}, which the kernel descriptor does not allot"
                )

    def _start_block(self) -> int:
        if self.blocks[-1].lines:
            self.blocks.append(Block())
        return len(self.blocks) - 1

    def _successors(self, number: int) -> list[int]:
        """The block after the last one is no block, and a fault to reach."""
        if number == len(self.blocks):
            return []
        way_out = self.blocks[number].exit
        taken = [self.labels[way_out.label]] if way_out.label else []
        return taken + ([number + 1] if way_out.may_fall_through else [])


def execute(
    program: Program, dispatch: Dispatch, watch: Callable[[], object] | None = None
) -> None:
    """Run a kernel to its end. Raises FaultError or UnsupportedError.

    `watch` is called before each block, and may raise.
    Each turn runs the earliest block that any wave is at, for all the waves that are at it. So
    waves that part at a branch meet again. Those at a barrier go on once no other wave can run.
    """
    waves, order = start(program.kernel, program.target, dispatch), program.order()
    ranks, ended = {number: rank for rank, number in enumerate(order)}, len(order)
    places, spent = np.zeros(waves.count, int), np.zeros(waves.count, int)
    is_held = np.zeros(waves.count, bool)
    budget = _SLACK * program.length * (dispatch.trips + 1)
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
