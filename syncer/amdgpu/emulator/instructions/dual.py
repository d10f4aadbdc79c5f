"""VOPD: two vector instructions in one, which both read before either writes."""

from collections.abc import Sequence

from syncer.amdgpu.emulator.instructions import floating, integer
from syncer.amdgpu.emulator.statement import Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import UnsupportedError

_FORMULAS = {**integer.FORMULAS, **floating.FORMULAS}
_HALVES = {
    f"v_dual_{name}": _FORMULAS[f"v_{name}"]
    for name in (
        *("mov_b32", "cndmask_b32", "add_nc_u32", "lshlrev_b32", "and_b32"),
        *("fmac_f32", "add_f32", "mul_f32"),
    )
}


def decode(statements: Sequence[Statement]) -> Step:
    halves = []
    for statement in statements:
        if statement.name not in _HALVES:
            raise UnsupportedError(f"the instruction {statement.name[:60]}")
        if statement.name == "v_dual_cndmask_b32":
            statement.operands.append("vcc_lo")
        halves.append(_HALVES[statement.name].bind(statement))

    def step(waves: Waves) -> None:
        for write, value in [(write, compute(waves).copy()) for compute, [write] in halves]:
            write(waves, value)

    return step
