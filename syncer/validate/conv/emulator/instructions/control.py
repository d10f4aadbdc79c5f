"""Branches, and the instructions that only wait or give hints."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from syncer.validate.conv.emulator.memory import Array
from syncer.validate.conv.emulator.statement import Decoder, Statement
from syncer.validate.conv.emulator.targets import Target
from syncer.validate.conv.emulator.waves import EXEC, SCC, VCC, Step, Waves


@dataclass(frozen=True)
class Exit:
    """How a block ends. A wave that neither branches nor falls through has finished."""

    label: str | None = None
    taken: Callable[[Waves], Array] = lambda waves: np.ones(waves.count, bool)
    may_fall_through: bool = True


def _is_set(row: int, waves: Waves) -> Array:
    words = 1 if row == SCC else waves.width // 32
    found: Array = np.any(waves.files["s"][row : row + words, :, 0], axis=0)
    return found


_CONDITIONS = {
    f"s_cbranch_{name}{suffix}": (row, wanted)
    for name, row, suffixes in (
        ("scc", SCC, "01"),
        ("vcc", VCC, ("z", "nz")),
        ("exec", EXEC, ("z", "nz")),
    )
    for suffix, wanted in zip(suffixes, (False, True), strict=True)
}


def decode_exit(text: str, target: Target) -> Exit | None:
    statement = Statement(text, target)
    if statement.name == "s_endpgm":
        way_out = Exit(may_fall_through=False)
    elif statement.name == "s_branch":
        way_out = Exit(statement.expect(1)[0], may_fall_through=False)
    elif statement.name in _CONDITIONS:
        row, wanted = _CONDITIONS[statement.name]
        way_out = Exit(statement.expect(1)[0], lambda waves: _is_set(row, waves) == wanted)
    else:
        return None
    statement.finish()
    return way_out


def _nothing(statement: Statement) -> Step:
    statement.modifiers.clear()
    return lambda waves: None


def _message(statement: Statement) -> Step:
    if statement.operands != ["sendmsg(MSG_DEALLOC_VGPRS)"]:
        raise statement.unsupported("this message")

    def release(waves: Waves) -> None:
        np.invert(waves.files["v"], out=waves.files["v"], where=waves.active)

    return release


# Every instruction finishes at once here, so a missing wait or hazard goes unseen.
TIMING = (
    *("s_nop", "v_nop", "s_clause", "s_delay_alu", "s_setprio"),
    *("s_inst_prefetch", "s_set_inst_prefetch_distance"),
    *("s_waitcnt", "s_waitcnt_depctr", "s_waitcnt_vscnt"),
    *("s_wait_alu", "s_wait_loadcnt", "s_wait_storecnt", "s_wait_kmcnt"),
)
TABLE: dict[str, Decoder] = {**dict.fromkeys(TIMING, _nothing), "s_sendmsg": _message}
