"""The table of all instructions, which turns one's text into a function that executes it."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from syncer.amdgpu.assembly import Register
from syncer.amdgpu.counters import Counter, counters_raised, waited_for
from syncer.amdgpu.emulator.instructions import floating, integer, lanes, scalar, transfer
from syncer.amdgpu.emulator.instructions.formula import Formula
from syncer.amdgpu.emulator.operands import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.targets import Target

_FAMILIES = (scalar, integer, floating, lanes, transfer)
DECODERS: dict[str, Decoder] = {
    mnemonic: decoder for family in _FAMILIES for mnemonic, decoder in family.TABLE.items()
}
# The assembler has already refused any of these that VOPD cannot hold.
_DUAL = {**integer.FORMULAS, **floating.FORMULAS, "v_add_nc_u32": Formula("u32 = u32 u32", np.add)}
_INDEX_MODE = re.compile(r"s_set_gpr_idx_on (\w+), gpr_idx\((SRC0|DST)\)")


def decode(text: str, target: Target) -> tuple[Step, list[Register]]:
    """A function that executes an instruction, and the registers that the instruction names."""
    if text.startswith("."):
        raise UnsupportedError(f"the directive {text.split()[0]} among instructions")
    if (counts := waited_for(text)) is not None:
        return scalar.wait(counts), []
    statements = [Statement(half, target) for half in text.split(" :: ")]
    if len(statements) > 1:
        step = _dual(statements)
    elif decoder := DECODERS.get(statements[0].mnemonic):
        [only] = statements
        step = lanes.with_dpp(decoder, only) if only.name.endswith("_dpp") else decoder(only)
    else:
        raise UnsupportedError(f"the instruction {statements[0].name[:60]}")
    for statement in statements:
        statement.finish()
    for counter in counters_raised(statements[0].syntax, target):
        step = _counted(step, counter)
    return step, [register for statement in statements for register in statement.registers]


def without_index_mode(texts: Iterable[str]) -> Iterator[str]:
    """The instructions, with gfx9's indexing of VGPRs written as other GPUs' relative moves."""
    move = None
    for text in texts:
        if found := _INDEX_MODE.fullmatch(text):
            move = "v_movrels_b32" if found[2] == "SRC0" else "v_movreld_b32"
            yield f"s_mov_b32 m0, {found[1]}"
        elif text == "s_set_gpr_idx_off":
            move = None
            yield "s_nop 0"
        elif move and text.startswith("v_"):
            if not text.startswith("v_mov_b32"):
                raise UnsupportedError(f"{text.split()[0]} on an indexed VGPR")
            yield text.replace("v_mov_b32", move, 1)
        else:
            yield text


def _dual(statements: list[Statement]) -> Step:
    """VOPD: two vector instructions in one, which both read before either writes."""
    halves = []
    for statement in statements:
        if not (formula := _DUAL.get(statement.name.replace("v_dual_", "v_", 1))):
            raise UnsupportedError(f"the instruction {statement.name[:60]}")
        if statement.name == "v_dual_cndmask_b32":
            statement.operands.append("vcc_lo")
        halves.append(formula.bind(statement))

    def step(waves: Waves) -> None:
        for writes, value in [(writes, compute(waves).copy()) for compute, writes in halves]:
            writes[0](waves, value)

    return step


def _counted(operation: Step, counter: Counter) -> Step:
    def step(waves: Waves) -> None:
        waves.issued[counter] += waves.active[:, 0]
        operation(waves)

    return step
