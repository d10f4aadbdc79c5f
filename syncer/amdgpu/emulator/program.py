"""A kernel, decoded in full before any of it runs."""

from dataclasses import dataclass, field
from functools import lru_cache

from syncer.amdgpu.assembly import Function, Line
from syncer.amdgpu.emulator.descriptor import Descriptor
from syncer.amdgpu.emulator.instructions.control import BlockExit, decode_exit
from syncer.amdgpu.emulator.instructions.table import decode
from syncer.amdgpu.emulator.waves import Step
from syncer.amdgpu.errors import FaultError, UnsupportedError
from syncer.amdgpu.registers import Register
from syncer.amdgpu.targets import target_of

# Unrolled code repeats itself, and so do a GPU's kernels.
_decode = lru_cache(maxsize=1 << 14)(decode)


@dataclass
class Block:
    """Only its last line can branch, or be a barrier."""

    lines: list[Line] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    """One for each line, except a last one that is the exit."""
    exit: BlockExit = field(default_factory=BlockExit)


class Program:
    """A decoded kernel, as basic blocks in the order that they run in."""

    def __init__(self, kernel: Function, gpu: str) -> None:
        target = target_of(gpu)
        self.descriptor = Descriptor(kernel.settings, target)
        self.length = len(kernel.lines)
        self.blocks = [Block()]
        block_at = dict.fromkeys(kernel.labels.values(), -1)
        used: list[tuple[Line, list[Register]]] = []
        for index, line in enumerate(kernel.lines):
            if index in block_at:
                block_at[index] = self._start_block()
            block = self.blocks[-1]
            block.lines.append(line)
            if way_out := decode_exit(line.text, target):
                if way_out.label and way_out.label not in kernel.labels:
                    raise UnsupportedError(f"a branch to {way_out.label}")
                block.exit = way_out
                self._start_block()
            else:
                step, registers = _decode(line.text, target)
                block.steps.append(step)
                used.append((line, registers))
        block_at[self.length] = self._start_block()
        self.labels = {label: block_at[index] for label, index in kernel.labels.items()}
        for line, registers in used:
            try:
                self.descriptor.check(registers)
            except FaultError as error:
                raise FaultError(f"{line} {error}") from None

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
