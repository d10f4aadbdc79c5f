"""How many faults in waits, `s_nop`s and barriers the checks and the emulator catch.

    python -m benchmarks.timing_faults [FAULTS_OF_EACH_KIND [SEED]]

Every `s_nop` and barrier is taken to matter. A wait matters if the kernel goes wrong when each load
delivers as late as the remaining waits allow.
"""

import random
import re
import sys
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.subjects import Subject, default_subjects
from syncer.amdgpu.assembly import Line, Register, parse_instruction, parse_register
from syncer.amdgpu.checks.run import check
from syncer.amdgpu.counters import Counter, counters_raised, is_direct_to_lds, waited_for
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.program import Program
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import FaultError, UnsupportedError
from syncer.amdgpu.targets import target_of

FAULTS, SEED = 200, 1

_COUNT = re.compile(r"(?<=cnt\()\d+|0x[0-9a-f]+")


def _loosened(dice: random.Random, text: str) -> str | None:
    if not waited_for(text):
        return None
    found = dice.choice(list(_COUNT.finditer(text)))
    step = dice.choice((1, 0x100)) if "cnt_dscnt" in text else 1
    number = int(found[0], 0) + step
    return (
        f"{text[: found.start()]}{hex(number) if 'x' in found[0] else number}{text[found.end() :]}"
    )


def _shortened(_: random.Random, text: str) -> str | None:
    if not text.startswith("s_nop"):
        return None
    return f"s_nop {length - 1}" if (length := int(text.split()[1])) else ""


KINDS: dict[str, Callable[[random.Random, str], str | None]] = {
    "a deleted wait": lambda _, text: "" if waited_for(text) else None,
    "a wait that allows one more": _loosened,
    "an s_nop that is one shorter": _shortened,
    "a deleted barrier": lambda _, text: "" if text.startswith("s_barrier") else None,
}
"""Each gives a line's new text, or None if the line is not of its kind."""


@dataclass(frozen=True)
class _Delivery:
    counter: Counter
    tickets: Array
    """For each wave that has yet to get it, its place among the counter's operations."""
    register: Register
    values: Array
    bits: Array


class LateLoads:
    """Makes a program's loads reach their registers only at the wait that covers them."""

    def __init__(self, program: Program, gpu: str) -> None:
        self._pending: list[_Delivery] = []
        for block in program.blocks:
            for index, (line, step) in enumerate(zip(block.lines, block.steps, strict=False)):
                syntax = parse_instruction(line.text)
                raised = counters_raised(syntax, target_of(gpu))
                if (counts := waited_for(line.text)) is not None:
                    block.steps[index] = self._wait(step, counts.get(Counter.SCALAR) == 0)
                elif (
                    raised and re.search("load|read", syntax.name) and not is_direct_to_lds(syntax)
                ):
                    half = 0xFFFF0000 if "d16_hi" in line.text else 0xFFFF
                    bits = half if "d16" in line.text else 0xFFFFFFFF
                    block.steps[index] = self._load(step, raised[0], syntax.operands[0], bits)

    def _load(self, load: Step, counter: Counter, operand: str, bits: int) -> Step:
        register = parse_register(operand)
        assert register

        def step(waves: Waves) -> None:
            place = waves.files[register.file][register.rows]
            old = place.copy()
            load(waves)
            lanes = waves.active if register.file == "s" else waves.lanes
            tickets = np.where(waves.active[:, 0], waves.issued[counter], 0)
            mask = lanes * np.uint32(bits)
            self._pending.append(_Delivery(counter, tickets, register, place.copy(), mask))
            place[...] = old

        return step

    def _wait(self, wait: Step, covers_scalars: bool) -> Step:
        def step(waves: Waves) -> None:
            wait(waves)
            for load in self._pending:
                is_due = (load.tickets > 0) & (load.tickets <= waves.finished[load.counter])
                if load.counter is Counter.SCALAR:  # these come in any order
                    is_due &= waves.active[:, 0] & covers_scalars
                bits = load.bits * is_due[:, None]
                place = waves.files[load.register.file][load.register.rows]
                place[...] = place & ~bits | load.values & bits
                load.tickets[is_due] = 0
            self._pending = [load for load in self._pending if load.tickets.any()]

        return step


def is_right_with_late_loads(subject: Subject, assembly: str) -> bool:
    program = subject.program(assembly)
    LateLoads(program, subject.kernel.gpu)
    try:
        return not subject.sample.mismatch(subject.output(program))
    except (FaultError, UnsupportedError):
        return False


def is_caught(subject: Subject, assembly: str) -> bool:
    findings = check(subject.function(assembly), subject.kernel.gpu).findings
    return bool(findings) or subject.is_wrong(assembly)


def inject(
    subjects: Sequence[Subject], kind: str, seed: int
) -> Iterator[tuple[Subject, Line, str]]:
    """A random kernel that has such a line, then a random such line, and its new text."""
    dice = random.Random(seed)
    while True:
        subject = dice.choice(subjects)
        changes = [(line, KINDS[kind](dice, line.text)) for line in subject.lines]
        if possible := [(subject, line, text) for line, text in changes if text is not None]:
            yield dice.choice(possible)


def main() -> None:
    number, seed = [*map(int, sys.argv[1:]), *(FAULTS, SEED)[len(sys.argv) - 1 :]]
    subjects = default_subjects()
    if wrong := [s for s in subjects if not is_right_with_late_loads(s, s.assembly)]:
        raise SystemExit(f"Late loads spoil unharmed code: {wrong[0].kernel.case}")
    print(
        "| fault | matter | of those, caught | others | of those, reported |\n" + "| --- " * 5 + "|"
    )
    for kind in KINDS:
        tally: Tally[tuple[bool, bool]] = Tally()
        for _, (subject, line, text) in zip(
            range(number), inject(subjects, kind, seed), strict=False
        ):
            harmed = subject.with_line(line, text)
            matters = "wait" not in kind or not is_right_with_late_loads(subject, harmed)
            caught = is_caught(subject, harmed)
            tally[matters, caught] += 1
            if matters and not caught:
                print(
                    f"missed: {subject.kernel.gpu} {subject.kernel.case}: {line}", file=sys.stderr
                )
        cells = (
            f"{tally[matters, True] + tally[matters, False]} | {tally[matters, True]}"
            for matters in (True, False)
        )
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
