"""Sets of registers as bit masks, with a bit for each 16-bit half."""

import re
from functools import lru_cache

from syncer.amdgpu.registers import EXEC, M0, VCC, Register, parse_register

RegisterSet = int

_FILES = "vas"
_BITS_A_FILE = 512
# An operand may stand inside modifiers: -|v1.h|, sext(v1), neg(s2).
_OPERAND = re.compile(r"(?:[-|]|\w+\()*(\w+(?:\[\d+:\d+\])?)(\.[lh])?[|)]*")


def set_of(register: Register) -> RegisterSet:
    start = _FILES.index(register.file) * _BITS_A_FILE + 2 * register.first
    return (1 << 2 * register.count) - 1 << start


ALL_VGPRS, ALL_AGPRS, ALL_SGPRS = (set_of(Register(file, 0, 256)) for file in _FILES)
VECTOR = ALL_VGPRS | ALL_AGPRS
EXEC_SET, VCC_SET = set_of(Register("s", EXEC, 2)), set_of(Register("s", VCC, 2))
M0_SET = set_of(Register("s", M0))
LOW_HALVES = (VECTOR | ALL_SGPRS) // 3
HIGH_HALVES = LOW_HALVES << 1


@lru_cache(maxsize=1 << 14)
def named_by(operand: str) -> RegisterSet:
    """The registers in an operand. A constant has none."""
    found = _OPERAND.fullmatch(operand)
    if not found or not (register := parse_register(found[1])):
        return 0
    return set_of(register) & {None: -1, ".l": LOW_HALVES, ".h": HIGH_HALVES}[found[2]]


def whole(halves: RegisterSet) -> RegisterSet:
    """The 32-bit registers of which these are halves."""
    return ((halves | halves >> 1) & LOW_HALVES) * 3


def first_name(registers: RegisterSet) -> str:
    lowest = (registers & -registers).bit_length() - 1
    file, bit = divmod(lowest, _BITS_A_FILE)
    half = ".h" if bit % 2 else "" if registers >> lowest & 2 else ".l"
    return f"{Register(_FILES[file], bit // 2)}{half}"
