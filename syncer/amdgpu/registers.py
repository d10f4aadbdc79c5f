"""Registers, as operands name them."""

import re
from dataclasses import dataclass
from functools import lru_cache

SGPRS = 106
VCC, TTMP, M0, NULL, EXEC, SCC = 106, 108, 124, 125, 126, 128
"""The rows of the scalar file that follow the SGPRs."""

_REGISTER = re.compile(r"([sva]|ttmp)(?:(\d{1,3})|\[(\d{1,3}):(\d{1,3})\])", re.ASCII)
_FILE_SIZES = {"s": SGPRS, "ttmp": 16, "v": 256, "a": 256}


@dataclass(frozen=True, slots=True)
class Register:
    """Consecutive registers of the file `s`, `v` or `a`."""

    file: str
    first: int
    count: int = 1

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + self.count)

    def __str__(self) -> str:
        if name := next((name for name, register in _NAMED.items() if register == self), None):
            return name
        is_ttmp = self.file == "s" and self.first >= TTMP
        file, first = ("ttmp", self.first - TTMP) if is_ttmp else (self.file, self.first)
        return f"{file}{first}" if self.count == 1 else f"{file}[{first}:{first + self.count - 1}]"


_NAMED = {
    "m0": Register("s", M0),
    **{
        f"{name}{suffix}": Register("s", row + offset, count)
        for name, row in (("vcc", VCC), ("exec", EXEC))
        for suffix, offset, count in (("", 0, 2), ("_lo", 0, 1), ("_hi", 1, 1))
    },
}


@lru_cache(maxsize=1 << 14)
def parse_register(text: str) -> Register | None:
    if not (found := _REGISTER.fullmatch(text)):
        return _NAMED.get(text)
    file, first, last = found[1], int(found[2] or found[3]), int(found[2] or found[4])
    if not first <= last < _FILE_SIZES[file]:
        return None
    file, base = ("s", TTMP) if file == "ttmp" else (file, 0)
    return Register(file, base + first, last - first + 1)
