"""From the text of a case line to its fields, with each flag treated as `flags` says."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from syncer.conv.cases.case import DRIVER_WORDS
from syncer.conv.cases.flags import (
    DEPTH,
    DEPTH_PADDING,
    POPULATE,
    TOGGLES,
    VERBOSITY,
    Field,
    Flag,
    Tuning,
    Unsupported,
    find_flag,
    is_switch,
)

DEFAULT_TYPES = ("f32", "f16", "bf16", "i8", "fp8")

_TYPES = {"convbfp8": "bf8_bf8", **{word: name for name, word in DRIVER_WORDS.items()}}

RECORD = "ConvConfiguration("
"""How parameterSweeps.py begins a case in its log."""

_QUOTED = re.compile(r"(?:[-*>] )?([\"'`])((?:(?!\1).)*)\1,?")
# A whole case as one argument of a script, as in tuningRunner.py --config='convfp16 -F 1 ...'.
_ARGUMENT = re.compile(r"([\"'`])(conv\w*\s+-(?:(?!\1).)*)\1")
_PROGRAM = re.compile(
    r".*(?:(?:MIOpenDriver|boo-driver|(rocmlir-gen))(?:\.exe)?[\"':]?|\s--(?=\s+conv))\s", re.I
)
_OTHER_OPERATION = re.compile(r"operation[=\s]+(gemm|attention|gemm_gemm|conv_gemm)(?!\S)")
_FUSED_DRIVER = "cbainfer"
# A pipe, a redirection, the next command, or the full stop of a sentence.
_TAIL = re.compile(r"\||\s(?:[12&]?>|&&|;|[&.]$)|;(?:\s|$)")
_OPERATION = re.compile(r"(?<!\S)--?operation[=\s]")
_TWO_DIMENSIONS = re.compile(r"(?<!\S)(?:--spatial_dim|-_)[=\s]+2(?!\S)")
_FLAG = re.compile(r"--?([A-Za-z][\w-]*|[_!@#$%^&~])(?:=(.*))?", re.ASCII)
_WORD = re.compile(r"\w[\w:,.=+-]{0,999}|-\d{1,9}", re.ASCII)
_RECORD_FIELD = re.compile(r"(\w{1,40})=(?:'([^']*)'|([\w.-]+))")


class OtherKindError(ValueError):
    """A line is not at fault, but it is not a convolution that syncer can run."""


@dataclass
class Arguments:
    """What a line says, before its numbers are read."""

    is_generator: bool = False
    """Whether they are rocmlir-gen's, where -t, -p and -m mean something else."""
    is_two_dimensional: bool = False
    """Whether the line says so, in which case MIOpenDriver never reads a depth."""
    fields: dict[str, str] = field(default_factory=dict)
    tuning: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, value: str, flag: Flag | None) -> None:
        """Keep, drop or refuse one flag."""
        # A fork may add GPU features to rocmlir-gen, which itself refuses any that it lacks.
        is_feature = flag is None and len(name) > 1
        if value in TOGGLES and (is_feature or name in VERBOSITY):
            flag = Tuning(name)
        match flag:
            case None:
                raise ValueError(f"{_spelled(name)} is not a flag of a convolution{_hint(name)}")
            case Field(key):
                self.set(key, value)
            case Tuning() if value:
                if not _WORD.fullmatch(value):
                    raise ValueError(f"'{value[:40]}' is not a value of {name}")
                self.tuning[flag.name] = value
            case Unsupported() if value.lower() not in flag.neutral:
                if not (self.is_two_dimensional and flag in (DEPTH, DEPTH_PADDING)):
                    problem = f"{_spelled(name)} {value[:40]} {flag.reason}{_hint(name)}"
                    raise (ValueError if flag.is_mistake else OtherKindError)(problem)

    def set(self, key: str, value: str) -> None:
        """Keep a field, unless the line has given it another value."""
        if (first := self.fields.setdefault(key, value)) != value:
            raise ValueError(f"{key} is given twice, as {first[:40]} and {value[:40]}")


def read_arguments(line: str) -> Arguments:
    """Read a command line or a sweep's record. Raises ValueError, or its OtherKindError."""
    return _read_record(line) if RECORD in line else _read_command(line)


def _read_record(line: str) -> Arguments:
    if not line.endswith(")") or line.count(RECORD) > 1:
        raise ValueError("the record that starts here is cut short")
    arguments = Arguments()
    for name, quoted, bare in _RECORD_FIELD.findall(line):
        if bare != "None":
            arguments.add(name, quoted or bare, find_flag(name))
    return arguments


def _read_command(line: str) -> Arguments:
    if quoted := _QUOTED.fullmatch(line) or _ARGUMENT.search(line):
        line = quoted[2]
    program = _PROGRAM.match(line)
    line = _TAIL.split(line[program.end() if program else 0 :], maxsplit=1)[0]
    if other := _OTHER_OPERATION.search(line):
        raise OtherKindError(f"{other[1]} is not a convolution")
    has_operation = bool(_OPERATION.search(line))
    arguments = Arguments(
        is_generator=has_operation or bool(program and program[1]),
        is_two_dimensional=bool(_TWO_DIMENSIONS.search(line)),
    )
    words = _without_prefix(line.split(), has_operation)
    for name, value, flag in _flags(words, arguments.is_generator):
        arguments.add(name, value, flag)
    time_or_type = arguments.fields.pop("-t", None)
    if time_or_type is not None and not time_or_type.isdigit():
        if not arguments.is_generator:
            raise ValueError("-t is not the type here. Start the line with a word such as convfp16")
        arguments.set("type", time_or_type)
    if has_operation:
        arguments.fields.setdefault("type", time_or_type or "f32")
    return arguments


def _without_prefix(words: list[str], has_operation: bool) -> list[str]:
    """A convolution's words, without the prompt, program or log prefix before them.

    This is where a mistyped convolution, which is an error, is told from a line of another kind.
    """
    lead = [word.lower() for word in takewhile(lambda word: not _FLAG.fullmatch(word), words)]
    flags = words[len(lead) :]
    types = [place for place, word in enumerate(lead) if word in _TYPES]
    if types and (types[0] == 0 or flags):
        return words[types[-1] :]
    named = (find_flag(found[1]) for word in flags if (found := _FLAG.fullmatch(word)))
    sizes = {flag.key for flag in named if isinstance(flag, Field)}
    if has_operation or (not lead and sizes & set("cHWyx")):
        return flags
    kind = lead[-1] if lead and flags else ""
    if kind.startswith("conv") or (sizes >= set("kyx") and not kind.startswith(_FUSED_DRIVER)):
        kinds = ", ".join(DRIVER_WORDS[name] for name in DEFAULT_TYPES)
        raise ValueError(f"'{kind[:40]}' is not one of {kinds}")
    raise OtherKindError(f"{kind[:40] if len(lead) == 1 and sizes else 'it'} is not a convolution")


def _flags(words: list[str], is_generator: bool) -> Iterator[tuple[str, str, Flag | None]]:
    """Each flag's name, its value, and what it does in this program."""
    # A line may join --operation to MIOpenDriver's letters, and then -p is one of those.
    p_is_switch = is_generator and not any(re.match(r"-[cq](=|$)", word) for word in words)
    while words:
        if (word := words.pop(0)).lower() in _TYPES:
            yield word, _TYPES[word.lower()], Field("type")
            continue
        if not (found := _FLAG.fullmatch(word)):
            raise ValueError(f"expected a flag, and found '{word[:40]}'")
        name, value = found.groups()
        flag = find_flag(name)
        has_next = bool(words) and not _FLAG.fullmatch(words[0])
        if name == "p" and p_is_switch and (value is not None or not has_next):
            flag = POPULATE
        if value is None:
            if is_switch(name) or (flag in (None, POPULATE) and not has_next):
                value = "true"
            elif has_next:
                value = words.pop(0)
            else:
                raise ValueError(f"{word} has no value")
        # rocmlir-gen's -m is a GEMM's height, which it does not read for a convolution.
        if not (name == "m" and is_generator and value.lstrip("-").isdigit()):
            yield name, value.strip("'\""), flag


def _spelled(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name[:40]}"


def _hint(name: str) -> str:
    is_slip = len(name) == 1 and isinstance(find_flag(name.swapcase()), Field)
    return " (a flag's letter case matters)" if is_slip and name.swapcase() != name else ""
