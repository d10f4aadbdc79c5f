"""How many injected faults the emulator catches, in the default list's assembly.

    python -m benchmarks.faults [FAULTS [SEED]]

A fault that passes is not taken to be harmless. It runs again on other inputs, fractions and NaNs
among them, with other noise in the registers, and must give the unharmed code's output bit for bit.
"""

import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import islice

import numpy as np

from benchmarks.subjects import Subject, default_subjects
from syncer.amdgpu.assembly import Line
from syncer.amdgpu.emulator.instructions.scalar import HINTS
from syncer.amdgpu.errors import FaultError, UnsupportedError
from syncer.amdgpu.targets import LEGACY_TRIPLE
from syncer.conv.reference import Bytes

CAUGHT, NO_EFFECT, MISSED, NOT_RUN = OUTCOMES = ("caught", "no effect", "missed", "not executed")
FAULTS, SEED, TRIALS = 900, 1, 12

_REGISTER = re.compile(r"\b([vsa])(?:\d+\b|\[(\d+):(\d+)\])")
_IMMEDIATE = re.compile(r"(?:(?<=, )|(?<=offset:))(?:0x[0-9a-f]+|-?\d+)(?![\w.])")


def _output(subject: Subject, assembly: str, trial: int) -> bytes:
    dice, gemm = np.random.default_rng(trial), subject.kernel.gemm

    def vary(data: Bytes) -> Bytes:
        words = dice.permutation(data.view(f"<u{gemm.left.element.size}"))
        noise = np.frombuffer(dice.bytes(data.size), words.dtype)
        if trial % 3 > 0:  # fractions
            words ^= noise >> (0 if words.itemsize == 1 else 9)
        if trial % 3 > 1:  # a few NaNs, and a few numbers of any size
            words = np.where(dice.random(words.size) < 0.005, ~(noise >> 10), words)
            words = np.where(dice.random(words.size) < 0.01, noise, words)
        return words.view(np.uint8)

    sample = copy(subject.sample)
    sample.inputs = sample.inputs | {
        t.name: vary(sample.inputs[t.name]) for t in (gemm.left, gemm.right)
    }
    return subject.output(subject.program(assembly), sample, trial + 1).tobytes()


@dataclass(frozen=True)
class Fault:
    kind: str
    subject: Subject
    line: Line
    text: str

    def outcome(self) -> str:
        subject = self.subject
        harmed = subject.with_line(self.line, self.text)
        try:
            if subject.is_wrong(harmed):
                return CAUGHT
        except UnsupportedError:
            return NOT_RUN
        try:
            is_same = all(
                _output(subject, harmed, trial) == _output(subject, subject.assembly, trial)
                for trial in range(TRIALS)
            )
        except (FaultError, UnsupportedError):
            return MISSED
        return NO_EFFECT if is_same else MISSED


def _swap_register(dice: random.Random, subject: Subject, text: str) -> str:
    """For another of the same kind that the kernel uses."""

    def kind(found: re.Match[str]) -> tuple[str, int]:
        return found[1], int(found[3] or 0) - int(found[2] or 0)

    if not (present := list(_REGISTER.finditer(text))):
        return text
    old = dice.choice(present)
    used = (found for line in subject.lines for found in _REGISTER.finditer(line.text))
    new = dice.choice(sorted({found[0] for found in used if kind(found) == kind(old)}))
    return text[: old.start()] + new + text[old.end() :]


def _change_immediate(dice: random.Random, _: Subject, text: str) -> str:
    """By one, or in a scratch offset by one word."""
    if not (present := list(_IMMEDIATE.finditer(text))):
        return text
    old = dice.choice(present)
    unit = 4 if text[: old.start()].endswith("offset:") else 1
    number = int(old[0], 0) + dice.choice((-unit, unit))
    new = hex(number) if old[0].startswith("0x") else str(number)
    return text[: old.start()] + new + text[old.end() :]


KINDS: dict[str, Callable[[random.Random, Subject, str], str]] = {
    "dropped instruction": lambda *_: "",
    "swapped register": _swap_register,
    "changed immediate": _change_immediate,
}


def inject(subjects: Sequence[Subject], seed: int) -> Iterator[Fault]:
    """The kinds take turns. Waits, barriers and hints are left to `timing_faults`."""
    dice = random.Random(seed)
    while True:
        for kind, change in KINDS.items():
            subject = dice.choice(subjects)
            while True:
                line = dice.choice(subject.lines)
                text = line.text if _is_timing(line) else change(dice, subject, line.text)
                if text != line.text and _assembles(text, subject.kernel.gpu):
                    break
            yield Fault(kind, subject, line, text)


def _is_timing(line: Line) -> bool:
    return line.text.startswith((*HINTS, "s_wait", "s_barrier"))


def _assembles(text: str, gpu: str) -> bool:
    argv = ["llvm-mc-22", f"-triple={LEGACY_TRIPLE}", f"-mcpu={gpu}"]
    return not text or not subprocess.run(argv, input=text.encode(), capture_output=True).returncode


def main() -> None:
    number, seed = [*map(int, sys.argv[1:]), *(FAULTS, SEED)[len(sys.argv) - 1 :]]
    subjects = default_subjects()
    tally: dict[str, Counter[str]] = {kind: Counter() for kind in (*KINDS, "all")}
    for fault in islice(inject(subjects, seed), number):
        outcome, kernel = fault.outcome(), fault.subject.kernel
        for row in (fault.kind, "all"):
            tally[row][outcome] += 1
        if outcome != CAUGHT:
            name = f"{kernel.gpu} {kernel.case.type} {kernel.form}"
            print(f"{outcome}: {name}: {fault.line} -> `{fault.text}`", file=sys.stderr)
    print(f"| injected fault | {' | '.join(OUTCOMES)} |\n" + "| --- " * 5 + "|")
    for kind, counts in tally.items():
        print(f"| {kind} | {' | '.join(str(counts[outcome]) for outcome in OUTCOMES)} |")


if __name__ == "__main__":
    main()
