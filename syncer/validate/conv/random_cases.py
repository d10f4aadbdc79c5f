"""Seeded random convolutions, each in one form, with random tiles and budgets of registers."""

import random
from collections.abc import Iterator

from syncer.validate.cases.case import Axis, ConvCase, Operation
from syncer.validate.cases.options import Form, Grid, KernelOptions
from syncer.validate.conv.forms import objection, variants
from syncer.validate.conv.matrix_cores import matrix_core
from syncer.validate.conv.tensors import ELEMENTS

_FORMS = (Form.DIRECT, Form.MATRIX, *[Form.SPILL] * 3, *[Form.TILED] * 5)


def random_cases(seed: int, gpu: str) -> Iterator[ConvCase]:
    """Without end. Each has a kernel for the GPU."""
    dice = random.Random(f"{seed} {gpu}")
    while True:
        if not objection(case := _case(dice, gpu), gpu):
            yield from variants(case, gpu)


def _case(dice: random.Random, gpu: str) -> ConvCase:
    groups, form, type = dice.choice((1, 1, 2, 3, 4)), dice.choice(_FORMS), dice.choice([*ELEMENTS])
    filters, inputs, outputs = (dice.choice(("NCHW", "NHWC")) for _ in range(3))
    # Vector loads need one layout and whole vectors of channels.
    is_regular = form is Form.TILED and dice.random() < 0.6
    unit = dice.choice((2, 4, 8, 16)) if is_regular else 1
    return ConvCase(
        dice.choice(list(Operation)),
        type,
        ("NHWC", "NHWC", outputs) if is_regular else (filters, inputs, outputs),
        n=dice.randint(1, 4),
        c=groups * unit * dice.randint(1, max(1, 48 // groups // unit)),
        k=groups * unit * dice.randint(1, max(1, 96 // groups // unit)),
        height=_axis(dice),
        width=_axis(dice),
        groups=groups,
        forms=(form,),
        options=_options(dice, form, gpu, type),
    )


def _axis(dice: random.Random) -> Axis:
    while True:
        before = dice.randint(0, 3)
        after = dice.choice((before, before, before, dice.randint(0, 3)))
        steps = (dice.choice((1, 1, 2, 3)) for _ in range(2))
        axis = Axis(dice.randint(1, 12), dice.randint(1, 3), before, after, *steps)
        if axis.output > 0:
            return axis


def _options(dice: random.Random, form: Form, gpu: str, type: str) -> KernelOptions:
    def grid(*sides: int) -> Grid:
        return Grid(dice.choice(sides), dice.choice(sides))

    opt, core = dice.choice((None, None, "O3")), matrix_core(gpu, type)
    # With fewer, one matrix instruction and its addresses would not fit, which is no compiler bug.
    fewest = 48 if core and core.is_mirrored else 32
    if form is Form.SPILL:
        tiles = grid(1, 2, 3) if core and core.wave == 32 else grid(2, 3, 4, 5)
        return KernelOptions(tiles, dice.randrange(fewest, 72, 4), opt=opt)
    if form is not Form.TILED:
        return KernelOptions(opt=opt)
    stages = dice.choice((1, 1, 1, 2, 5))
    return KernelOptions(
        tiles=grid(1, 1, 2, 3) if stages == 1 else Grid(1, 1),
        vgprs=dice.choice((None, dice.randrange(fewest + 16, 132, 4))),
        waves=grid(1, 2, 2, 4),
        tile_size=dice.choice((None, 16)) if core else None,
        stages=stages,
        lds=dice.choice((None, "direct")),
        opt=opt,
    )
