"""Whether enough wait states lie between two instructions that the hardware does not interlock."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from syncer.amdgpu.checks.flow import Finding, Flow
from syncer.amdgpu.checks.instruction import Instruction
from syncer.amdgpu.checks.register_sets import RegisterSet, first_name
from syncer.phrases import count

NEVER = 99
"""More wait states than any hazard needs."""

Registers = Callable[[Instruction], RegisterSet]


def _wait_states(instruction: Instruction) -> int:
    return instruction.wait_states


@dataclass(frozen=True)
class Hazard:
    """It arises where the registers that `first` and `second` pick from two instructions meet."""

    rule: str
    first: Registers
    second: Registers
    states: int
    """The wait states that must lie between the two, or the most that `states_for` gives."""
    states_for: Callable[[Instruction, Instruction], int] | None = None
    counts: Callable[[Instruction], int] = _wait_states
    """The wait states that an instruction between the two is worth."""


def unmet_hazards(flow: Flow, hazards: Iterable[Hazard]) -> Iterator[Finding]:
    """At most one for each hazard and first instruction."""
    for hazard in hazards:
        firsts, seconds = (
            {index: found for index, i in flow.instructions.items() if (found := pick(i))}
            for pick in (hazard.first, hazard.second)
        )
        for start in firsts if seconds else ():
            if finding := next(_too_soon(flow, hazard, start, firsts[start], seconds), None):
                yield finding


def _too_soon(
    flow: Flow, hazard: Hazard, start: int, registers: RegisterSet, seconds: dict[int, RegisterSet]
) -> Iterator[Finding]:
    first = flow.instructions[start]

    def advance(instruction: Instruction, passed: int) -> int | None:
        # The next such instruction on the same registers takes the hazard over.
        is_replaced = not registers & ~hazard.first(instruction)
        passed += hazard.counts(instruction)
        return None if passed >= hazard.states or is_replaced else passed

    for index, second, passed in flow.walk(start, advance):
        if shared := seconds.get(index, 0) & registers:
            needed = hazard.states_for(first, second) if hazard.states_for else hazard.states
            if passed < needed:
                gap = count(passed, "wait state")
                problem = f"comes {gap} after {{first}}, and {{register}} needs {needed}"
                lines = flow.lines[start], flow.lines[index]
                yield Finding(hazard.rule, *lines, first_name(shared), problem)
