"""Seeded random convolutions, each in one form and for one GPU."""

import random
from collections.abc import Iterator, Sequence
from itertools import count

from syncer.validate.cases.case import Axis, ConvCase, Operation
from syncer.validate.cases.options import Form
from syncer.validate.conv.kernel import objection
from syncer.validate.conv.tensors import ELEMENTS


def random_cases(seed: int, gpus: Sequence[str]) -> Iterator[tuple[ConvCase, str]]:
    """The GPUs take turns."""
    dice = random.Random(seed)
    for turn in count():
        gpu = gpus[turn % len(gpus)]
        while objection(case := _case(dice), gpu):
            pass
        yield case, gpu


def _case(dice: random.Random) -> ConvCase:
    groups = dice.choice((1, 1, 2, 3, 4))
    filters, inputs, outputs = (dice.choice(("NCHW", "NHWC")) for _ in range(3))
    return ConvCase(
        dice.choice(list(Operation)),
        dice.choice(list(ELEMENTS)),
        (filters, inputs, outputs),
        n=dice.randint(1, 4),
        c=groups * dice.randint(1, 48 // groups),
        k=groups * dice.randint(1, 48 // groups),
        height=_axis(dice),
        width=_axis(dice),
        groups=groups,
        forms=(dice.choice(list(Form)),),
    )


def _axis(dice: random.Random) -> Axis:
    while True:
        before = dice.randint(0, 3)
        after = dice.choice((before, before, before, dice.randint(0, 3)))
        steps = (dice.choice((1, 1, 2, 3)) for _ in range(2))
        axis = Axis(dice.randint(1, 14), dice.randint(1, 4), before, after, *steps)
        if axis.output > 0:
            return axis
