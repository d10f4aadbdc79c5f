"""Seeded random convolutions, each in one form, with random tiles, epilogues and budgets."""

import random
from collections.abc import Iterator
from dataclasses import replace

from syncer.conv.cases.case import Axis, ConvCase, Form, Grid, KernelOptions, Operation, Step
from syncer.conv.forms import objection, variants
from syncer.conv.matrix_cores import matrix_core
from syncer.conv.tensors import ELEMENTS

_FORMS = (Form.DIRECT, Form.MATRIX, *[Form.SPILL] * 3, *[Form.TILED] * 5)


def random_cases(seed: int, gpu: str) -> Iterator[ConvCase]:
    """An endless series of cases, each of which has a kernel for the GPU."""
    rng = random.Random(f"{seed} {gpu}")
    while True:
        if not objection(case := _case(rng, gpu), gpu):
            yield from variants(case, gpu)


def _case(rng: random.Random, gpu: str) -> ConvCase:
    groups, form, type = rng.choice((1, 1, 2, 3, 4)), rng.choice(_FORMS), rng.choice([*ELEMENTS])
    filters, inputs, outputs = (rng.choice(("NCHW", "NHWC")) for _ in range(3))
    # Vector loads need one layout and whole vectors of channels.
    is_regular = form is Form.TILED and rng.random() < 0.6
    unit = rng.choice((2, 4, 8, 16)) if is_regular else 1
    operation = rng.choice(list(Operation))
    case = ConvCase(
        operation,
        type,
        ("NHWC", "NHWC", outputs) if is_regular else (filters, inputs, outputs),
        n=rng.randint(1, 4),
        c=groups * unit * rng.randint(1, max(1, 48 // groups // unit)),
        k=groups * unit * rng.randint(1, max(1, 96 // groups // unit)),
        height=_axis(rng),
        width=_axis(rng),
        groups=groups,
        forms=(form,),
        options=replace(
            _options(rng, form, gpu, type),
            shapes=rng.choice((None, None, "runtime")),
            offsets=rng.choice((None, None, None, "far")),
        ),
        epilogue=_epilogue(rng, type) if operation is Operation.FORWARD else (),
    )
    if form is Form.DIRECT and rng.random() < 0.4:  # depthwise
        groups = rng.randint(2, 24)
        return replace(case, groups=groups, c=groups, k=groups * rng.choice((1, 1, 2)))
    return case


def _epilogue(rng: random.Random, type: str) -> tuple[Step, ...]:
    steps = [step for step in Step if rng.random() < 0.35]
    can_leak = type != "i8" or Step.SCALE in steps
    return tuple(step for step in steps if can_leak or step is not Step.LEAKY)


def _axis(rng: random.Random) -> Axis:
    while True:
        before = rng.randint(0, 3)
        after = rng.choice((before, before, before, rng.randint(0, 3)))
        steps = (rng.choice((1, 1, 2, 3)) for _ in range(2))
        axis = Axis(rng.randint(1, 12), rng.randint(1, 3), before, after, *steps)
        if axis.output > 0:
            return axis


def _options(rng: random.Random, form: Form, gpu: str, type: str) -> KernelOptions:
    def grid(*sides: int) -> Grid:
        return Grid(rng.choice(sides), rng.choice(sides))

    opt, core = rng.choice((None, None, "O3")), matrix_core(gpu, type)
    # With fewer, one matrix instruction and its addresses would not fit, which is no compiler bug.
    fewest = 48 if core and core.is_mirrored else 32
    if form is Form.SPILL:
        tiles = grid(1, 2, 3) if core and core.wave == 32 else grid(2, 3, 4, 5)
        return KernelOptions(tiles, rng.randrange(fewest, 72, 4), opt=opt)
    if form is Form.DIRECT:
        return KernelOptions(unroll=rng.choice((None, 2, 4, 8)), opt=opt)
    if form is not Form.TILED:
        return KernelOptions(opt=opt)
    stages = rng.choice((1, 1, 1, 2, 5))
    return KernelOptions(
        tiles=grid(1, 1, 2, 3) if stages == 1 else Grid(1, 1),
        vgprs=rng.choice((None, rng.randrange(fewest + 16, 132, 4))),
        waves=grid(1, 2, 2, 4),
        tile_size=rng.choice((None, 16)) if core else None,
        stages=stages,
        lds=rng.choice((None, "direct", "transposed")),
        opt=opt,
    )
