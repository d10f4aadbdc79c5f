"""One instruction's text, taken apart. Whatever its decoder does not claim is unsupported."""

import re
from collections.abc import Callable

from syncer.amdgpu.assembly import parse_instruction
from syncer.amdgpu.emulator.waves import Step
from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.registers import Register, parse_register
from syncer.amdgpu.targets import Target


class Statement:
    """One instruction being decoded. Each of its modifiers must be taken."""

    def __init__(self, text: str, target: Target) -> None:
        self.target = target
        self.syntax = parse_instruction(text)
        self.name, self.mnemonic, self.operands, modifiers = self.syntax
        self.modifiers = dict(modifiers)
        self.registers: list[Register] = []
        """Those that its decoder has asked for."""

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

    def take_number(self, modifier: str, allowed: range) -> int:
        """A modifier such as offset:16, which must fit its field. It is 0 if it is left out."""
        text = self.take(modifier, "0")
        if (number := self.integer(text)) not in allowed:
            raise self.unsupported(f"{modifier}:{text}")
        return number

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
