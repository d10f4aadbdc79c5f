"""Reading a code object's instructions as text, and splitting an instruction into its parts.

The text is `llvm-objdump`'s disassembly, since that is what a GPU would run. Where there is no
disassembler, the compiler's own assembly stands in. The descriptor always comes from the object.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from syncer.amdgpu.code_object import CodeObject, ObjectKernel

_FUNCTION = re.compile(r"\.type (.+),@function")
_END = re.compile(r"\.section\b|\.Lfunc_end")
# For Mesa, a kernel's settings stand between its label and its first instruction.
_MESA_HEADER = re.compile(
    r"\.amdgpu_hsa_kernel \S+|\.amd_kernel_code_t\n.*?\.end_amd_kernel_code_t", re.DOTALL
)
_HARMLESS_DIRECTIVE = re.compile(r"\.(p2align|cfi_\w+|loc|file)\b")
_WITH_QUOTES = re.compile(r'(?:[^;"]|"[^"]*")*')
_ENCODING = re.compile(r"(_e32|_e64)?(_sdwa|_dpp)?$")
_COMMA = re.compile(r",(?![^\[(]*[\])])")
_DISASSEMBLED = re.compile(
    r"^(?:Disassembly of section (.*):|\t(.*)// ([0-9A-F]{12}):.*?( ; (?:Error|Warning).*)?)$", re.M
)
_BRANCH = re.compile(r"(s_c?branch\w*) (-?\d+)")
# A branch past 128 kB is s_getpc, two additions of the distance, and s_setpc.
_FAR_BRANCH_LENGTH = 6
_FAR_LABEL = re.compile(r"\((\.LBB\w+)-\.Lpost_getpc\d+\)")
_FAR_DISTANCE = re.compile(r"s_add(?:_co)?_u32 (s\d+), \1, (0x[0-9a-f]+)")
# Firmware that preloads a kernel's arguments skips the code that would load them.
_PRELOAD_HEADER = 256


class Line(NamedTuple):
    """One instruction of a function, and where it stands."""

    number: int
    """The address in a disassembly, or else the number of the line in the assembly."""
    text: str
    is_inline: bool = False
    """The line comes from inline assembly, which the compiler does not look into."""
    is_disassembled: bool = False

    def __str__(self) -> str:
        if self.is_disassembled:
            return f"`{self.text[:120]}` (at {_label(self.number)})"
        return f"`{self.text[:120]}` (line {self.number} of the assembly)"


@dataclass
class Function:
    """The instructions of a kernel or of another function."""

    name: str
    may_replay: bool = True
    """XNACK is not known to be off, so a memory instruction may be issued again."""
    kernel: ObjectKernel | None = None
    lines: list[Line] = field(default_factory=list)
    """The instructions, and any directive that puts data among them."""
    labels: dict[str, int] = field(default_factory=dict)
    """The index in `lines` of what follows each label."""
    far_branches: dict[int, str] = field(default_factory=dict)
    """The label to which an `s_setpc_b64` goes, by its index in `lines`."""
    entry: int = 0
    """The index in `lines` at which a wave starts."""

    @property
    def wave(self) -> int | None:
        return self.kernel.descriptor.wave if self.kernel else None


def disassembled_lines(disassembly: str) -> Iterator[tuple[str, Line]]:
    """Each instruction that `llvm-objdump -d` printed, with the name of its section."""
    section = ""
    for name, text, address, complaint in _DISASSEMBLED.findall(disassembly):
        if name:
            section = name
        else:
            text = " ".join(text.split()) + complaint
            yield section, Line(int(address, 16), text, is_disassembled=True)


def read_disassembly(disassembly: str, code: CodeObject) -> dict[str, Function]:
    """The object's functions by name. A branch names its target's address, as its label."""
    sections: dict[str, list[Line]] = defaultdict(list)
    for section, line in disassembled_lines(disassembly):
        sections[section].append(line)
    functions = {}
    for name, symbol in code.functions.items():
        start, end = symbol.address, symbol.address + len(symbol.data)
        function = functions[name] = _function_in(code, name)
        function.lines = [line for line in sections[symbol.section] if start <= line.number < end]
        indices = {line.number: index for index, line in enumerate(function.lines)}
        indices[end] = len(function.lines)
        if function.kernel and function.kernel.descriptor.preloaded_words:
            function.entry = indices.get(start + _PRELOAD_HEADER, len(function.lines))
        targets = _name_branch_targets(function)
        function.labels = {_label(to): indices[to] for to in targets if to in indices}
    return functions


def _name_branch_targets(function: Function) -> list[int]:
    """Replace each branch's distance by a label, and return the addresses that are branched to."""
    targets = []
    for index, line in enumerate(function.lines):
        if branch := _BRANCH.fullmatch(line.text):
            targets.append(line.number + 4 + 4 * _signed(int(branch[2]), 16))
            function.lines[index] = line._replace(text=f"{branch[1]} {_label(targets[-1])}")
        elif line.text.startswith("s_setpc_b64"):
            before = function.lines[max(0, index - _FAR_BRANCH_LENGTH) : index]
            bases = [other.number + 4 for other in before if other.text.startswith("s_getpc")]
            sums = [found for other in before if (found := _FAR_DISTANCE.fullmatch(other.text))]
            if bases and sums:
                targets.append(bases[-1] + _signed(int(sums[-1][2], 16), 32))
                function.far_branches[index] = _label(targets[-1])
    return targets


def read_assembly(assembly: str, code: CodeObject | None = None) -> dict[str, Function]:
    """The functions in a compiler's assembly by name, with the descriptors of its object."""
    functions: dict[str, Function] = {}
    current, is_inline = None, False
    assembly = _MESA_HEADER.sub(lambda found: "\n" * found[0].count("\n"), assembly)
    for number, raw in enumerate(assembly.split("\n"), 1):
        statement, _, comment = raw.partition(";")
        if statement.count('"') % 2 and (quoted := _WITH_QUOTES.match(raw)):
            statement, comment = quoted[0], ""
        if comment.startswith(";#ASM"):
            is_inline = comment.startswith(";#ASMSTART")
        if not (text := " ".join(statement.split())):
            continue
        if found := _FUNCTION.fullmatch(text):
            name = found[1]
            current = functions[name] = _function_in(code, name) if code else Function(name)
        elif not current or (_END.match(text) and not is_inline):
            current = None
        elif text.endswith(":"):
            current.labels[text[:-1]] = len(current.lines)
        elif not _HARMLESS_DIRECTIVE.match(text):
            if text.startswith("s_setpc_b64"):
                before = " ".join(line.text for line in current.lines[-_FAR_BRANCH_LENGTH:])
                for label in _FAR_LABEL.findall(before):
                    current.far_branches[len(current.lines)] = label
            current.lines.append(Line(number, text, is_inline))
    return functions


def _function_in(code: CodeObject, name: str) -> Function:
    return Function(name, code.may_replay, code.kernel(name) if name in code.kernel_names else None)


def _label(address: int) -> str:
    return f"0x{address:X}"


def _signed(number: int, bits: int) -> int:
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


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
