"""How long each MFMA takes, on which its hazards depend. The source is LLVM's SISchedule.td."""

import re
from typing import NamedTuple

from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.targets import Target


class Mfma(NamedTuple):
    """The timing class of a matrix instruction."""

    passes: int
    is_xdl: bool
    """It runs on the matrix core. From CDNA 3 on, those with f32 inputs do not."""


_NAME = re.compile(r"v_mfma_[fi]32_(4|16|32)x\1x(\d+)(_\d+b)?_?(\w+)")
_PASSES_UP_TO_CDNA_2 = {"4": 2, "16": 8, "32": 16}


def mfma_of(mnemonic: str, target: Target) -> Mfma | None:
    """None if this is no MFMA. Raises UnsupportedError for f64, sparse and scaled ones."""
    if not mnemonic.startswith(("v_mfma", "v_smfmac")):
        return None
    found = _NAME.fullmatch(mnemonic)
    if not found or not target.cdna or found[4] == "f8f6f4":
        raise UnsupportedError(f"the instruction {mnemonic[:60]}")
    side, has_blocks, inputs = found[1], bool(found[3]), found[4]
    passes = _PASSES_UP_TO_CDNA_2[side]
    if target.cdna <= 2:
        return Mfma(passes, is_xdl=True)
    is_slow = side == "4" or has_blocks or inputs == "f32"
    return Mfma(passes if is_slow else passes // 2, is_xdl=inputs != "f32")
