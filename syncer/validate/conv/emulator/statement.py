"""One instruction's text, taken apart. Whatever its decoder does not claim is unsupported."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from syncer.validate.conv.emulator.errors import UnsupportedError
from syncer.validate.conv.emulator.targets import Target
from syncer.validate.conv.emulator.waves import EXEC, M0, SGPRS, TTMP, VCC, Step

_ENCODING = re.compile(r"_(e32|e64|sdwa)$")
_COMMA = re.compile(r",(?![^\[]*\])")
_REGISTER = re.compile(r"([sva]|ttmp)(?:(\d+)|\[(\d+):(\d+)\])")
_FILE_SIZES = {"s": SGPRS, "ttmp": 16, "v": 256, "a": 256}


@dataclass(frozen=True, slots=True)
class Register:
    file: str
    first: int
    count: int = 1

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + self.count)


_NAMED = {
    "m0": Register("s", M0),
    **{
        f"{name}{suffix}": Register("s", row + offset, count)
        for name, row in (("vcc", VCC), ("exec", EXEC))
        for suffix, offset, count in (("", 0, 2), ("_lo", 0, 1), ("_hi", 1, 1))
    },
}


class Statement:
    def __init__(self, text: str, target: Target) -> None:
        self.target = target
        self.name, _, rest = text.partition(" ")
        self.mnemonic = _ENCODING.sub("", self.name)
        self.operands = [word.strip() for word in _COMMA.split(rest)] if rest else []
        self.modifiers: dict[str, str] = {}
        self.registers: list[Register] = []
        """Those that its decoder has asked for."""
        if self.operands:
            self.operands[-1], *modifiers = self.operands[-1].split(" ")
            self.modifiers = {
                name: value for name, _, value in (m.partition(":") for m in modifiers)
            }

    def unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{self.name} with {what}")

    def expect(self, count: int) -> list[str]:
        if len(self.operands) != count:
            raise self.unsupported(f"{len(self.operands)} operands")
        return self.operands

    def register(self, text: str, files: str, count: int) -> Register:
        found = parse_register(text)
        if not found or found.file not in files or found.count != count:
            raise self.unsupported(f"the operand {text}")
        self.registers.append(found)
        return found

    def integer(self, text: str) -> int:
        try:
            return int(text, 0)
        except ValueError:
            raise self.unsupported(f"the operand {text}") from None

    def take(self, modifier: str, default: str) -> str:
        return self.modifiers.pop(modifier, default)

    def take_bits(self, modifier: str, count: int, default: bool = False) -> list[bool]:
        """A list such as op_sel:[0,1]."""
        if (text := self.modifiers.pop(modifier, None)) is None:
            return [default] * count
        if not re.fullmatch(rf"\[[01](,[01]){{{count - 1}}}\]", text):
            raise self.unsupported(f"{modifier}:{text}")
        return [digit == "1" for digit in text[1::2]]

    def finish(self) -> None:
        for name in self.modifiers:
            raise self.unsupported(f"the modifier {name}")


Decoder = Callable[[Statement], Step]


@cache
def parse_register(text: str) -> Register | None:
    if not (found := _REGISTER.fullmatch(text)):
        return _NAMED.get(text)
    file, first, last = found[1], int(found[2] or found[3]), int(found[2] or found[4])
    if not first <= last < _FILE_SIZES[file]:
        return None
    file, base = ("s", TTMP) if file == "ttmp" else (file, 0)
    return Register(file, base + first, last - first + 1)
