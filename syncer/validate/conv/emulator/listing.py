"""Reading `llc`'s assembly into a kernel's basic blocks and its descriptor's settings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from syncer.validate.conv.emulator.errors import UnsupportedError

_SETTING = re.compile(r"^\s*\.amdhsa_(\w+)[ \t]+([^;\n]*)", re.MULTILINE)
_HARMLESS_DIRECTIVE = re.compile(r"\.(p2align|cfi_\w+|loc|file)\b")
_END = re.compile(r"\.section\b|\.Lfunc_end")
_LEAVES = ("s_branch", "s_cbranch_", "s_endpgm")


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    text: str

    def __str__(self) -> str:
        return f"`{self.text}` (line {self.number} of the assembly)"


@dataclass
class Block:
    """Only its last line can branch."""

    label: str | None
    lines: list[Line] = field(default_factory=list)


def read_blocks(assembly: str, kernel: str) -> list[Block]:
    blocks = [Block(None)]
    for line in _code(assembly, kernel):
        if line.text.endswith(":"):
            blocks.append(Block(line.text[:-1]))
        elif not line.text.startswith("."):
            blocks[-1].lines.append(line)
            if line.text.startswith(_LEAVES):
                blocks.append(Block(None))
        elif not _HARMLESS_DIRECTIVE.match(line.text):
            raise UnsupportedError(f"the directive {line.text.split()[0]} among instructions")
    return blocks


def read_settings(assembly: str, kernel: str) -> dict[str, str]:
    start = rf"\.amdhsa_kernel {re.escape(kernel)}\s"
    if not (found := re.search(rf"{start}(.*?)\.end_amdhsa_kernel", assembly, re.DOTALL)):
        raise UnsupportedError("assembly that has no .amdhsa_kernel")
    return {name: value.strip() for name, value in _SETTING.findall(found[1])}


def _code(assembly: str, kernel: str) -> Iterator[Line]:
    has_begun = False
    for number, raw in enumerate(assembly.split("\n"), 1):
        text = " ".join(raw.partition(";")[0].split())
        if not has_begun:
            has_begun = text == f"{kernel}:"
        elif _END.match(text):
            return
        elif text:
            yield Line(number, text)
    raise UnsupportedError("assembly in which the kernel's code is not marked out")
