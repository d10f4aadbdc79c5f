"""Which kernels a case stands for, and which version of the suite this is."""

from collections.abc import Sequence
from dataclasses import replace

from syncer.errors import UsageError
from syncer.validate.cases.case import ConvCase
from syncer.validate.cases.options import Form
from syncer.validate.conv.kernel import Kernel, objection
from syncer.validate.conv.matrix_cores import matrix_core

VERSION = 1
"""Raise it when a kernel, the emulator or a check changes what a pass means.

No result or commit status of another version counts.
"""


def variants(case: ConvCase, gpu: str) -> list[ConvCase]:
    """One for each form that the GPU can have. With none, one stays to be called not applicable."""
    forms = case.forms or tuple(Form)[:3]
    able = [form for form in forms if form is not Form.MATRIX or matrix_core(gpu, case.type)]
    return [replace(case.shape, forms=(form,)) for form in able or forms]


def only_kernel(cases: Sequence[ConvCase], gpus: Sequence[str]) -> Kernel:
    (case, gpu), *others = [(v, gpu) for c in cases for gpu in gpus for v in variants(c, gpu)]
    if others:
        raise UsageError(
            f"That stands for {len(others) + 1} kernels. Name one GPU, and one case in full, "
            f"such as: {case}"
        )
    if why := objection(case, gpu):
        raise UsageError(f"There is no such kernel: {why}. Choose another case.")
    return Kernel(case, gpu)
