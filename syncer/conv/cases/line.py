"""Reading one line of a case file: MIOpenDriver's arguments, rocmlir-gen's, or a sweep's record.

The line is first split into fields, with each flag treated as `flags.py` says. The fields are then
read as numbers, types and layouts, and whatever the line leaves out stands for all its values.
Every value becomes a number or a checked word, so a case can say nothing else to a program.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product, takewhile

from syncer.config.values import gpu_name
from syncer.conv.cases.case import (
    DIRECTION_BITS,
    DRIVER_WORDS,
    GENERATOR_OPERATIONS,
    Axis,
    ConvCase,
    Operation,
    Step,
    parse_options,
)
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

_DEFAULT_TYPES = ("f32", "f16", "bf16", "i8", "fp8")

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

_OPERATIONS = {
    **{word: operation for operation, word in GENERATOR_OPERATIONS.items()},
    **{word.replace("conv", "conv2d"): op for op, word in GENERATOR_OPERATIONS.items()},
    **dict(zip(("fwd", "bwd", "wrw"), Operation, strict=True)),
}
_TRANSPOSED = {
    Operation.FORWARD: Operation.BACKWARD_DATA,
    Operation.BACKWARD_DATA: Operation.FORWARD,
    Operation.BACKWARD_WEIGHT: Operation.BACKWARD_WEIGHT,
}
# MIOpenDriver's letters for the size, taps, padding, stride, dilation and output padding.
_AXIS_FLAGS = {"h": tuple("HypulY"), "w": tuple("WxqvjX")}
_LAYOUTS = ("NHWC", "NCHW")
_LAYOUT_LETTERS = str.maketrans("01YX", "HWHW")
_TARGET = re.compile(r"(?:amdgcn-amd-amdhsa(?:--|:))?(gfx\w+(?::\w+[+-])*)", re.ASCII)


class OtherKindError(ValueError):
    """A line is not at fault, but it is not a convolution that syncer can run."""


def parse_line(line: str) -> list[ConvCase]:
    """The cases that a line stands for. Raises ValueError, or its subclass OtherKindError."""
    arguments = _read_record(line) if RECORD in line else _read_command(line)
    fields = arguments.fields
    tuning = tuple(f"--{name}={value}" for name, value in sorted(arguments.tuning.items()))
    operations = _operations(fields.get("direction", "0"))
    n, c, k = (_number(fields, key) for key in "nck")
    groups = _number(fields, "g", 1)
    is_transposed = _is_transposed(fields, is_depthwise=groups == c)
    if c % groups or k % groups:
        note = ". MIOpen logs -m trans with the -k of one group" if is_transposed else ""
        raise ValueError(f"-c and -k must be multiples of -g{note}")
    height, width = (_axis(fields, side, is_transposed) for side in "hw")
    target = _target(fields["target"]) if "target" in fields else None
    forms, options = parse_options(fields)
    cases = [
        ConvCase(*kind, n, c, k, height, width, groups, target, tuning, forms, options)
        for kind in product(operations, _types(fields), _layouts(fields))
    ]
    if is_transposed:
        cases = [_exchange_input_and_output(case) for case in cases]
    if "epilogue" in fields:
        cases = _with_epilogue(cases, fields["epilogue"])
    # 8-bit types are forward only. A line that asks for nothing else is reported as not applicable.
    return [c for c in cases if not c.is_8_bit or c.operation is Operation.FORWARD] or cases


def parse_name(name: str) -> ConvCase | None:
    """The case that a result's name stands for, or None if the name is not a convolution's."""
    try:
        return parse_line(name)[0]
    except ValueError:
        return None


@dataclass
class _Arguments:
    """The flags of a line, sorted into fields and tuning, before their numbers are read."""

    is_generator: bool = False
    """Whether the flags are rocmlir-gen's, where -t, -p and -m mean something else."""
    is_two_dimensional: bool = False
    """Whether the line has `--spatial_dim 2`, in which case MIOpenDriver never reads a depth."""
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


def _read_record(line: str) -> _Arguments:
    """Split a sweep's record into its flags."""
    if not line.endswith(")") or line.count(RECORD) > 1:
        raise ValueError("the record that starts here is cut short")
    arguments = _Arguments()
    for name, quoted, bare in _RECORD_FIELD.findall(line):
        if bare != "None":
            arguments.add(name, quoted or bare, find_flag(name))
    return arguments


def _read_command(line: str) -> _Arguments:
    """Split a command line into its flags."""
    if quoted := _QUOTED.fullmatch(line) or _ARGUMENT.search(line):
        line = quoted[2]
    program = _PROGRAM.match(line)
    line = _TAIL.split(line[program.end() if program else 0 :], maxsplit=1)[0]
    if other := _OTHER_OPERATION.search(line):
        raise OtherKindError(f"{other[1]} is not a convolution")
    has_operation = bool(_OPERATION.search(line))
    arguments = _Arguments(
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
        kinds = ", ".join(DRIVER_WORDS[name] for name in _DEFAULT_TYPES)
        raise ValueError(f"'{kind[:40]}' is not one of {kinds}")
    raise OtherKindError(f"{kind[:40] if len(lead) == 1 and sizes else 'it'} is not a convolution")


def _flags(words: list[str], is_generator: bool) -> Iterator[tuple[str, str, Flag | None]]:
    """Yield each flag's name, its value, and what the flag does in the line's program."""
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


def _with_epilogue(cases: list[ConvCase], text: str) -> list[ConvCase]:
    """The forward cases among these, each with the steps that `--epilogue` lists."""
    words = text.lower().replace("requantise", Step.REQUANTIZE).split(",")
    if unknown := [word for word in words if word not in tuple(Step)]:
        raise ValueError(f"'{unknown[0][:40]}' is not one of the steps {', '.join(Step)}")
    steps = tuple(step for step in Step if step in words)
    if list(steps) != words:
        raise ValueError(f"an epilogue's steps have one order. Write --epilogue {','.join(steps)}")
    cases = [replace(c, epilogue=steps) for c in cases if c.operation is Operation.FORWARD]
    if not cases:
        raise ValueError("--epilogue goes only with a forward convolution, -F 1")
    if Step.LEAKY in steps and Step.SCALE not in steps:
        cases = [case for case in cases if case.type != "i8"]
    if not cases:
        raise ValueError("for convint8, the step leaky needs scale before it")
    return cases


def _number(fields: Mapping[str, str], key: str, default: int | None = None, least: int = 1) -> int:
    flag = f"-{key}" if len(key) == 1 else f"--{key}"
    if (value := fields.get(key, default)) is None:
        raise ValueError(f"{flag} is missing")
    if not re.fullmatch(r"[0-9]{1,9}", str(value)) or int(value) < least:
        wanted = f"a whole number from {least}, of up to 9 digits"
        raise ValueError(f"{flag} must be {wanted}, not {str(value)[:40]}")
    return int(value)


def _is_transposed(fields: Mapping[str, str], is_depthwise: bool) -> bool:
    mode = fields.get("mode", "conv").lower()
    # Early versions of MIOpen had modes for what -g now says alone.
    if mode not in ("conv", "trans", "group") and not (mode == "dw" and is_depthwise):
        raise ValueError(f"-m must be conv or trans, not {mode[:40]}")
    return mode == "trans"


def _exchange_input_and_output(case: ConvCase) -> ConvCase:
    """The convolution that computes a transposed one.

    The filter stays as it is: MIOpen stores a transposed one with the input's channels as its N.
    """
    filters, inputs, outputs = case.layouts
    operation = _TRANSPOSED[case.operation]
    return replace(
        case, operation=operation, layouts=(filters, outputs, inputs), c=case.k, k=case.c
    )


def _axis(fields: Mapping[str, str], side: str, is_transposed: bool) -> Axis:
    size, taps, pad, stride, dilation, extra = _AXIS_FLAGS[side]
    axis = Axis(
        _number(fields, size),
        _number(fields, taps),
        *_padding(fields, side, _number(fields, pad, 0, least=0)),
        stride=_number(fields, stride, 1),
        dilation=_number(fields, dilation, 1),
    )
    pad_mode = _pad_mode(fields)
    output_padding = _number(fields, extra, 0, least=0)
    if is_transposed:
        return _transposed_axis(axis, side, output_padding)
    if output_padding:
        raise ValueError(f"--trans_output_pad_{side} (-{extra}) goes only with -m trans")
    if pad_mode != "default":
        # MIOpenDriver pads both ends alike, and rounds down.
        same = max(axis.taps - (axis.size % axis.stride or axis.stride), 0) // 2
        padding = same if pad_mode == "same" else 0
        axis = axis._replace(before=padding, after=padding)
    if axis.output < 1:
        raise ValueError(f"the filter (-{taps}) is larger than the padded input (-{size})")
    if (stated := fields.get(f"out_{side}", "-1")) not in ("-1", str(axis.output)):
        raise ValueError(f"--out_{side} is {stated[:40]}, but the other sizes give {axis.output}")
    return axis


def _transposed_axis(axis: Axis, side: str, output_padding: int) -> Axis:
    """The axis of the plain convolution that computes a transposed one with the given axis."""
    if output_padding >= axis.stride:
        raise ValueError(f"--trans_output_pad_{side} must be less than the stride")
    reach = axis.dilation * (axis.taps - 1) + 1
    size = (axis.size - 1) * axis.stride + reach - axis.before - axis.after + output_padding
    if not 0 < size < 10**9:
        raise ValueError(f"with -m trans, these sizes give an output of size {size}")
    return axis._replace(size=size)


def _padding(fields: Mapping[str, str], side: str, default: int) -> tuple[int, int]:
    flag = f"padding_{side}"
    before, after = (_number(fields, f"{flag}_{end}", default, least=0) for end in "lr")
    if not (both := _number(fields, flag, 0, least=0)):
        return before, after
    # To rocmlir-gen, ends of 0 are ends that were not given.
    if (before, after) not in ((0, 0), (both, both)):
        raise ValueError(f"--{flag} disagrees with --{flag}_l and --{flag}_r. Give those two alone")
    return both, both


def _pad_mode(fields: Mapping[str, str]) -> str:
    """The mode that MIOpenDriver applies, which is `default` for a dilated filter."""
    if (mode := fields.get("pad_mode", "default").lower()) not in ("default", "same", "valid"):
        raise ValueError(f"--pad_mode must be default, same or valid, not {mode[:40]}")
    is_dilated = all(any(_number(fields, key, 1) > 1 for key in keys) for keys in ("lj", "yx"))
    return "default" if is_dilated else mode


def _operations(direction: str) -> list[Operation]:
    if operation := _OPERATIONS.get(direction.lower()):
        return [operation]
    if not re.fullmatch("[0-7]", direction):
        raise ValueError(f"'{direction[:40]}' is not a convolution's direction. Use -F 1, 2 or 4")
    return [op for op, bit in DIRECTION_BITS.items() if (int(direction) or 7) & bit]


def _types(fields: Mapping[str, str]) -> tuple[str, ...]:
    if not fields.keys() & {"type", "filter type", "input type", "output type"}:
        return _DEFAULT_TYPES
    name = fields.get("type", "f32").lower()
    implied = _tensor_types(name)
    given = tuple(
        fields.get(f"{tensor} type", default).lower()
        for tensor, default in zip(("filter", "input", "output"), implied, strict=True)
    )
    if given == implied and name in DRIVER_WORDS:
        return (name,)
    if found := next((other for other in DRIVER_WORDS if _tensor_types(other) == given), None):
        return (found,)
    if given == implied:
        raise ValueError(f"'{name[:40]}' is not one of the types {', '.join(_DEFAULT_TYPES)}")
    mix = ", ".join(word[:40] for word in given)
    raise ValueError(f"no case has {mix} as its --fil_dtype, --in_dtype and --out_dtype. Use -t")


def _tensor_types(name: str) -> tuple[str, ...]:
    """The types of the filter, the input and the output for which rocmlir-gen's -t stands."""
    filters, _, inputs = name.partition("_")
    outputs = {"i8": "i32", "fp8": "f32", "bf8": "f32"}.get(filters, name)
    return filters, inputs or filters, outputs


def _layouts(fields: Mapping[str, str]) -> list[tuple[str, str, str]]:
    def layout(tensor: str, default: str, k: str = "K") -> str:
        typed = fields.get(f"{tensor} layout", fields.get("layout", default))
        letters = typed.upper().translate(_LAYOUT_LETTERS).replace("K", k)
        if "".join(sorted(letters)) not in ("CHNW", "CGHNW"):
            raise ValueError(f"'{typed[:40]}' is not a layout such as NCHW, NHWC or N01GC")
        return letters

    found = [
        (layout("filter", d, "N"), layout("input", d), layout("output", d, "C")) for d in _LAYOUTS
    ]
    return list(dict.fromkeys(found))


def _target(text: str) -> str:
    if not (found := _TARGET.fullmatch(text.lower())):
        raise ValueError(f"'{text[:40]}' is not a GPU name such as gfx950")
    gpu_name(found[1])
    return found[1]
