"""A kernel, decoded in full before any of it runs."""

from dataclasses import dataclass
from functools import lru_cache

from syncer.validate.conv.emulator.descriptor import Descriptor
from syncer.validate.conv.emulator.errors import FaultError, UnsupportedError
from syncer.validate.conv.emulator.instructions.control import Exit, decode_exit
from syncer.validate.conv.emulator.instructions.table import decode
from syncer.validate.conv.emulator.listing import Line, read_blocks, read_settings
from syncer.validate.conv.emulator.statement import Register
from syncer.validate.conv.emulator.targets import target_of
from syncer.validate.conv.emulator.waves import Step

# Unrolled code repeats itself, and so do a GPU's kernels.
_decode = lru_cache(maxsize=4096)(decode)


@dataclass(frozen=True)
class DecodedBlock:
    lines: list[Line]
    steps: list[Step]
    """One for each line, except a last one that is the exit."""
    exit: Exit


class Program:
    def __init__(self, assembly: str, kernel: str, gpu: str) -> None:
        target = target_of(gpu)
        self.descriptor = Descriptor(read_settings(assembly, kernel), target)
        blocks = read_blocks(assembly, kernel)
        self.labels = {block.label: number for number, block in enumerate(blocks)}
        self.length = sum(len(block.lines) for block in blocks)
        self.blocks: list[DecodedBlock] = []
        used: list[tuple[Line, list[Register]]] = []
        for block in blocks:
            way_out = decode_exit(block.lines[-1].text, target) if block.lines else None
            if way_out and way_out.label and way_out.label not in self.labels:
                raise UnsupportedError(f"a branch to {way_out.label}")
            body = block.lines[:-1] if way_out else block.lines
            decoded = [_decode(line.text, target) for line in body]
            used += zip(body, (registers for _, registers in decoded), strict=True)
            steps = [step for step, _ in decoded]
            self.blocks.append(DecodedBlock(block.lines, steps, way_out or Exit()))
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

    def _successors(self, number: int) -> list[int]:
        """The block after the last one is no block, and a fault to reach."""
        if number == len(self.blocks):
            return []
        way_out = self.blocks[number].exit
        taken = [self.labels[way_out.label]] if way_out.label else []
        return taken + [number + 1] * way_out.may_fall_through
