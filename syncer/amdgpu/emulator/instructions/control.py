"""Branches, barriers, waits and hints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from syncer.amdgpu.counters import Counter
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import FaultError
from syncer.amdgpu.registers import EXEC, SCC, VCC
from syncer.amdgpu.targets import Target


@dataclass(frozen=True)
class BlockExit:
    """How a block ends. A wave that neither branches nor falls through has finished."""

    label: str | None = None
    taken: Callable[[Waves], Array] = lambda waves: np.ones(waves.count, bool)
    may_fall_through: bool = True
    is_barrier: bool = False
    step: Step = lambda waves: None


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


def decode_exit(text: str, target: Target) -> BlockExit | None:
    if not text.startswith(("s_endpgm", "s_b", "s_cbranch")):
        return None
    statement = Statement(text, target)
    if statement.name == "s_endpgm":
        way_out = BlockExit(may_fall_through=False)
    elif statement.name == "s_barrier":
        way_out = BlockExit(is_barrier=True)
    elif statement.name == "s_barrier_wait":
        way_out = BlockExit(is_barrier=True, step=_barrier_half(statement))
    elif statement.name == "s_branch":
        way_out = BlockExit(statement.expect(1)[0], may_fall_through=False)
    elif statement.name in _CONDITIONS:
        row, wanted = _CONDITIONS[statement.name]
        way_out = BlockExit(statement.expect(1)[0], lambda waves: _is_set(row, waves) == wanted)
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


def _barrier_half(statement: Statement) -> Step:
    """gfx12's signal and wait must take turns."""
    if statement.operands != ["-1"]:
        raise statement.unsupported("a barrier that is not the workgroup's")
    is_signal = statement.name == "s_barrier_signal"

    def step(waves: Waves) -> None:
        here = waves.active[:, 0]
        if (waves.has_signalled[here] == is_signal).any():
            raise FaultError(f"comes {'twice in a row' if is_signal else 'without its signal'}")
        waves.has_signalled[here] = is_signal

    return step


def wait(counts: Mapping[Counter, int]) -> Step:
    """Registers have their values at once here. Only LDS asks what has been waited for."""

    def step(waves: Waves) -> None:
        for counter, left in counts.items():
            finished = waves.finished[counter]
            covered = waves.issued[counter] - left
            np.maximum(finished, covered, out=finished, where=waves.active[:, 0])

    return step


# These concern only time and caches.
HINTS = (
    *("s_nop", "v_nop", "s_clause", "s_delay_alu", "s_setprio", "s_waitcnt_depctr", "s_wait_alu"),
    *("s_inst_prefetch", "s_set_inst_prefetch_distance"),
    *("buffer_gl0_inv", "buffer_gl1_inv", "buffer_wbinvl1_vol", "global_inv", "global_wb"),
)
TABLE: dict[str, Decoder] = {
    **dict.fromkeys(HINTS, _nothing),
    "s_sendmsg": _message,
    "s_barrier_signal": _barrier_half,
}
