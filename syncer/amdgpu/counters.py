"""The counters of outstanding memory operations: who raises them, and who waits for them.

The sources are section 4.4, "Data Dependency Resolution", of AMD's CDNA 4 ISA guide, and LLVM's
SIInsertWaitcnts.cpp.
"""

import re
from enum import StrEnum

from syncer.amdgpu.assembly import Syntax
from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.targets import Target


class Counter(StrEnum):
    """A counter of memory operations, which finish in order unless they are scalar loads."""

    LOAD = "load"
    STORE = "store"
    LDS = "lds"
    SCALAR = "scalar"

    def name_on(self, target: Target) -> str:
        old, new = _NAMES[self]
        return new if target.generation >= 12 else old


# Up to gfx11, and since.
_NAMES = {
    Counter.LOAD: ("vmcnt", "loadcnt"),
    Counter.STORE: ("vscnt", "storecnt"),
    Counter.LDS: ("lgkmcnt", "dscnt"),
    Counter.SCALAR: ("lgkmcnt", "kmcnt"),
}
_OTHER_COUNTERS = ("expcnt", "samplecnt", "bvhcnt")
_ALU_WAITS = ("s_waitcnt_depctr", "s_wait_alu")
_FIELD = r"([a-z]+)\((\d{1,2})\)"
_ONE_OR_TWO = re.compile(r"s_wait(?:cnt)?_([a-z]+)(_dscnt)? (?:null, )?(0x[0-9a-f]{1,4}|\d{1,4})")
_VECTOR_MEMORY = ("global_", "buffer_", "tbuffer_", "scratch_", "flat_")
_SCALAR_MEMORY = ("s_load", "s_buffer_load", "s_scratch_load", "s_mem", "s_sendmsg_rtn")


def waited_for(text: str) -> dict[Counter, int] | None:
    """How many operations of each counter a wait leaves outstanding. None if this is no wait."""
    if not text.startswith("s_wait") or text.startswith(_ALU_WAITS):
        return None
    if text in ("s_waitcnt 0", "s_wait_idle"):
        return dict.fromkeys(Counter, 0)
    if re.fullmatch(rf"s_waitcnt([ &,]+{_FIELD})+", text):
        fields = {name: int(count) for name, count in re.findall(_FIELD, text)}
    elif found := _ONE_OR_TWO.fullmatch(text):
        number = int(found[3], 16 if "x" in found[3] else 10)
        fields = {found[1]: number >> 8, "dscnt": number & 0xFF} if found[2] else {found[1]: number}
    else:
        raise UnsupportedError(f"the wait {text[:60]}")
    if fields.keys() - {*_OTHER_COUNTERS, *(name for names in _NAMES.values() for name in names)}:
        raise UnsupportedError(f"the wait {text[:60]}")
    return {c: fields[name] for c, names in _NAMES.items() for name in names if name in fields}


def counters_raised(syntax: Syntax, target: Target) -> tuple[Counter, ...]:
    name = syntax.name
    if name.startswith(_SCALAR_MEMORY):
        return (Counter.SCALAR,)
    if name.startswith("ds_"):
        return (Counter.LDS,)
    if not name.startswith(_VECTOR_MEMORY):
        return ()
    is_store = "_store" in name or "_wb" in name or ("_atomic" in name and not returns(syntax))
    vector = Counter.STORE if is_store and target.generation > 9 else Counter.LOAD
    # A flat address may be in LDS.
    return (vector, Counter.LDS) if name.startswith("flat_") else (vector,)


def returns(atomic: Syntax) -> bool:
    """Whether a vector atomic puts the old value in a register."""
    modifiers = atomic.modifiers
    return "glc" in modifiers or "sc0" in modifiers or "RETURN" in modifiers.get("th", "")


def is_direct_to_lds(syntax: Syntax) -> bool:
    return "_load" in syntax.name and ("lds" in syntax.modifiers or "_load_lds" in syntax.name)
