"""A function's control flow, and the walk along all paths from one instruction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from syncer.amdgpu.assembly import Function, Line
from syncer.amdgpu.checks.instruction import Instruction, decode
from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.targets import Target


@dataclass(frozen=True)
class Finding:
    """Two instructions that break a rule."""

    rule: str
    first: Line
    second: Line
    register: str | None
    problem: str
    """What the second does, with `{register}` and `{first}` to fill in."""

    def __str__(self) -> str:
        problem = self.problem.format(register=self.register, first=self.first)
        return f"{self.second} {problem} [{self.rule}]"


class Flow:
    """The paths through a function. They end at an unknown instruction, which causes no finding."""

    def __init__(self, function: Function, target: Target) -> None:
        self.function, self.target, self.lines = function, target, function.lines
        self.unknown: dict[str, Line] = {}
        """What is not known, and where it first stands."""
        self.instructions: dict[int, Instruction] = {}
        """The known instructions, by their index in `lines`."""
        self._successors: dict[int, tuple[int, ...]] = {}
        for index, line in enumerate(self.lines):
            try:
                instruction = decode(line.text, target)
                if line.is_inline and instruction.reads | instruction.writes:
                    raise UnsupportedError("inline assembly")
                self._successors[index] = self._find_successors(index, instruction)
                self.instructions[index] = instruction
            except UnsupportedError as unknown:
                self.unknown.setdefault(str(unknown), line)

    def walk(
        self, start: int, advance: Callable[[Instruction, int], int | None]
    ) -> Iterator[tuple[int, Instruction, int]]:
        """Each instruction that can follow `start`, with its index and a count from 0 so far.

        `advance` gives the count after an instruction, or None to end the path. The count never
        falls, and a lower one is the worse case, so only that makes an instruction come again.
        """
        lowest: dict[int, int] = {}
        pending = [(index, 0) for index in self._successors[start]]
        while pending:
            index, count = pending.pop()
            instruction = self.instructions.get(index)
            if instruction and count < lowest.get(index, count + 1):
                lowest[index] = count
                yield index, instruction, count
                if (after := advance(instruction, count)) is not None:
                    pending += [(following, after) for following in self._successors[index]]

    def _find_successors(self, index: int, instruction: Instruction) -> tuple[int, ...]:
        name = instruction.mnemonic
        if name.startswith("s_endpgm"):
            return ()
        if name.startswith(("s_branch", "s_cbranch")):
            taken = self._index_of(instruction.text.partition(" ")[2])
            return (taken,) if name == "s_branch" else (taken, index + 1)
        if name == "s_setpc_b64":
            label = self.function.far_branches.get(index)
            return (self._index_of(label),) if label else ()
        return (index + 1,)

    def _index_of(self, label: str) -> int:
        if label not in self.function.labels:
            raise UnsupportedError(f"a branch to {label[:60]}")
        return self.function.labels[label]
