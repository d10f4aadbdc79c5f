"""Reading `llc`'s assembly into functions, and an instruction's text into its parts."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

_FUNCTION = re.compile(r"\.type (.+),@function")
_END = re.compile(r"\.section\b|\.Lfunc_end")
_HARMLESS_DIRECTIVE = re.compile(r"\.(p2align|cfi_\w+|loc|file)\b")
_XNACK_OFF = re.compile(r"\.amdgcn_target .*:xnack-")
_WITH_QUOTES = re.compile(r'(?:[^;"]|"[^"]*")*')
_ENCODING = re.compile(r"(_e32|_e64)?(_sdwa|_dpp)?$")
_COMMA = re.compile(r",(?![^\[(]*[\])])")


class Line(NamedTuple):
    """One line of a function's assembly, with its number in the file."""

    number: int
    text: str
    is_inline: bool = False
    """It comes from inline assembly, which the compiler does not look into."""

    def __str__(self) -> str:
        return f"`{self.text[:120]}` (line {self.number} of the assembly)"


@dataclass
class Function:
    """A kernel or function, as its assembly gives it."""

    name: str
    may_replay: bool = True
    """XNACK is not known to be off, so a memory instruction may be issued again."""
    lines: list[Line] = field(default_factory=list)
    """Its instructions, and any directive that puts data among them."""
    labels: dict[str, int] = field(default_factory=dict)
    """The index in `lines` of what follows each label."""
    settings: dict[str, str] = field(default_factory=dict)
    """A kernel's `.amdhsa_` directives, without that prefix."""


def read_functions(assembly: str) -> dict[str, Function]:
    functions: dict[str, Function] = {}
    current = described = None
    may_replay, is_inline = not _XNACK_OFF.search(assembly), False
    for number, raw in enumerate(assembly.split("\n"), 1):
        code, _, comment = raw.partition(";")
        if code.count('"') % 2 and (quoted := _WITH_QUOTES.match(raw)):
            code, comment = quoted[0], ""
        if comment.startswith(";#ASM"):
            is_inline = comment.startswith(";#ASMSTART")
        if not (text := " ".join(code.split())):
            continue
        if found := _FUNCTION.fullmatch(text):
            current = functions[found[1]] = Function(found[1], may_replay)
        elif text.startswith(".amdhsa_"):
            name, _, value = text.removeprefix(".amdhsa_").partition(" ")
            if name == "kernel":
                described = functions.get(value)
            elif described:
                described.settings[name] = value
        elif text == ".end_amdhsa_kernel":
            described = None
        elif not current or (_END.match(text) and not is_inline):
            current = None
        elif text.endswith(":"):
            current.labels[text[:-1]] = len(current.lines)
        elif not _HARMLESS_DIRECTIVE.match(text):
            current.lines.append(Line(number, text, is_inline))
    return functions


class Syntax(NamedTuple):
    """An instruction's text, split into its name, operands and modifiers."""

    name: str
    mnemonic: str
    """The name without the suffix of its encoding."""
    operands: list[str]
    modifiers: dict[str, str]


def parse_instruction(text: str) -> Syntax:
    name, _, rest = text.partition(" ")
    operands = [word.strip() for word in _COMMA.split(rest)] if rest else []
    modifiers: dict[str, str] = {}
    if operands:
        operands[-1], *words = operands[-1].split(" ")
        modifiers = {key: value for key, _, value in (word.partition(":") for word in words)}
    return Syntax(name, _ENCODING.sub("", name, count=1), operands, modifiers)
