"""One line of a case file: MIOpenDriver's arguments, rocmlir-gen's, or a sweep's record.

Every value becomes a number or a checked word, so a case can say nothing else to a program.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import product

from syncer.config.values import gpu_name
from syncer.validate.cases.case import (
    DIRECTION_BITS,
    DRIVER_WORDS,
    GENERATOR_OPERATIONS,
    Axis,
    ConvCase,
    Operation,
)
from syncer.validate.cases.options import OPTION_FLAGS, parse_options

# A field, then its names as a flag and in a sweep's record. Long names ignore case and `_`.
_NAMES = {
    "direction": "F forw direction operation",
    "type": "dtype datatype",
    "filter layout": "f fil_layout filter_layout",
    "input layout": "I in_layout input_layout",
    "output layout": "O out_layout output_layout",
    "layout": "layout",
    "n": "n batchsize",
    "c": "c in_channels",
    "k": "k out_channels",
    "H": "H in_h hi",
    "W": "W in_w wi",
    "y": "y fil_h",
    "x": "x fil_w",
    "p": "p pad_h padding_h",
    "q": "q pad_w padding_w",
    "top": "padding_h_l",
    "bottom": "padding_h_r",
    "left": "padding_w_l",
    "right": "padding_w_r",
    "u": "u conv_stride_h",
    "v": "v conv_stride_w",
    "l": "l dilation_h",
    "j": "j dilation_w",
    "g": "g groupsize group_count group",
    "target": "arch",
    **{flag: flag for flag in OPTION_FLAGS},
    "-t": "t",
    "ignored": "m mode time V verify i iter w wall s search S solution kernel-repeats chip ho wo",
}
_FIELDS = {name.replace("_", ""): key for key, names in _NAMES.items() for name in names.split()}
_TUNING = {
    name.lower().replace("_", ""): name
    for name in (
        *("perf_config", "num_cu", "num_chiplets", "rand", "rand_type"),
        *("RMS_threshold", "absDiff_threshold", "relDiff_threshold"),
    )
}
_TOGGLES = ("on", "off", "infer")
_VERIFY_SWITCHES = ("pv", "ph", "pvwithgpu", "pvwithcpp", "pvwithmlir")

_TYPES = {word: name for name, word in DRIVER_WORDS.items()}
_DEFAULT_TYPES = ("f32", "f16", "bf16", "i8", "fp8")
_OPERATIONS = {
    **{word: operation for operation, word in GENERATOR_OPERATIONS.items()},
    **{word.replace("conv", "conv2d"): op for op, word in GENERATOR_OPERATIONS.items()},
    **dict(zip(("fwd", "bwd", "wrw"), Operation, strict=True)),
}
_LAYOUTS = ("NHWC", "NCHW")
_LAYOUT_LETTERS = str.maketrans("01YX", "HWHW")

_PROGRAM = re.compile(r"^.*(?:MIOpenDriver|rocmlir-gen)\s", re.IGNORECASE)
_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?", re.ASCII)
_WORD = re.compile(r"\w[\w:,.+-]{0,199}", re.ASCII)
_TARGET = re.compile(r"(?:amdgcn-amd-amdhsa(?:--|:))?(gfx\w+(?::\w+[+-])*)", re.ASCII)
_RECORD_FIELD = re.compile(r"(\w{1,40})=(?:'([^']*)'|([\w.-]+))")


def parse_line(line: str) -> list[ConvCase]:
    """The cases that a line stands for. Raises ValueError."""
    if "Configuration(" in line:
        if not line.endswith(")") or line.count("Configuration(") > 1:
            raise ValueError("the record that starts here is cut short")
        found = _RECORD_FIELD.findall(line)
        pairs = [(name, quoted or bare) for name, quoted, bare in found if bare != "None"]
    else:
        pairs = list(_flags(_PROGRAM.sub("", line, count=1).partition("|")[0].split()))
    fields, tuning = _sort_out(pairs)
    if any(name == "operation" for name, _ in pairs):
        fields.setdefault("type", fields.get("-t", "f32"))
    elif not fields.get("-t", "0").isdigit():
        raise ValueError("-t is not the type here. Start the line with a word such as convfp16")
    return _cases(fields, tuning)


def parse_name(name: str) -> ConvCase | None:
    """The case that a report names so, if it is a convolution."""
    try:
        return parse_line(name)[0]
    except ValueError:
        return None


def _flags(words: list[str]) -> Iterator[tuple[str, str]]:
    if words and not words[0].startswith("-"):
        if (word := words.pop(0)).lower() not in _TYPES:
            kinds = ", ".join(DRIVER_WORDS[name] for name in _DEFAULT_TYPES)
            raise ValueError(f"'{word[:40]}' is not one of {kinds}")
        yield "dtype", _TYPES[word.lower()]
    rest = iter(words)
    for word in rest:
        if not (flag := _FLAG.fullmatch(word)):
            raise ValueError(f"expected a flag, and found '{word[:40]}'")
        if flag[1].replace("_", "") not in _VERIFY_SWITCHES:
            if (value := next(rest, None) if flag[2] is None else flag[2]) is None:
                raise ValueError(f"{word} has no value")
            yield flag[1], value.strip("'\"")


def _sort_out(pairs: list[tuple[str, str]]) -> tuple[dict[str, str], tuple[str, ...]]:
    fields: dict[str, str] = {}
    tuning = {}
    for name, value in pairs:
        plain = name if len(name) == 1 else name.lower().replace("_", "")
        if key := _FIELDS.get(plain):
            if fields.setdefault(key, value) != value and key != "ignored":
                raise ValueError(f"{key} is given twice, as {fields[key][:40]} and {value[:40]}")
        elif plain not in _TUNING and (value not in _TOGGLES or len(name) == 1):
            case = " (a flag's letter case matters)" if name.swapcase() in _FIELDS else ""
            raise ValueError(f"-{name[:40]} is not a flag of a 2-D convolution{case}")
        elif value:
            if not _WORD.fullmatch(value):
                raise ValueError(f"'{value[:40]}' is not a value of {name}")
            tuning[_TUNING.get(plain, name)] = value
    return fields, tuple(f"--{name}={value}" for name, value in sorted(tuning.items()))


def _cases(fields: Mapping[str, str], tuning: tuple[str, ...]) -> list[ConvCase]:
    def number(key: str, default: int | None = None, least: int = 1) -> int:
        if (value := fields.get(key, default)) is None:
            raise ValueError(f"-{key} is missing")
        if not re.fullmatch(r"[0-9]{1,9}", str(value)) or int(value) < least:
            wanted = f"a whole number from {least}, of up to 9 digits"
            raise ValueError(f"-{key} must be {wanted}, not {str(value)[:40]}")
        return int(value)

    def axis(size: str, taps: str, pad: str, ends: tuple[str, str], *steps: str) -> Axis:
        padding = (number(end, number(pad, 0, 0), 0) for end in ends)
        found = Axis(number(size), number(taps), *padding, *(number(key, 1) for key in steps))
        if found.output < 1:
            raise ValueError(f"the filter (-{taps}) is larger than the padded input (-{size})")
        return found

    n, c, k, groups = number("n"), number("c"), number("k"), number("g", 1)
    if c % groups or k % groups:
        raise ValueError("-c and -k must be multiples of -g")
    height = axis("H", "y", "p", ("top", "bottom"), "u", "l")
    width = axis("W", "x", "q", ("left", "right"), "v", "j")
    target = _target(fields["target"]) if "target" in fields else None
    kinds = product(_operations(fields.get("direction", "0")), _types(fields), _layouts(fields))
    forms, options = parse_options(fields)
    cases = [
        ConvCase(*kind, n, c, k, height, width, groups, target, tuning, forms, options)
        for kind in kinds
    ]
    # 8-bit types are forward only. A line that asks for nothing else is reported as not applicable.
    return [c for c in cases if not c.is_8_bit or c.operation is Operation.FORWARD] or cases


def _operations(direction: str) -> list[Operation]:
    if operation := _OPERATIONS.get(direction.lower()):
        return [operation]
    if not re.fullmatch("[0-7]", direction):
        raise ValueError(f"'{direction[:40]}' is not a convolution's direction. Use -F 1, 2 or 4")
    return [op for op, bit in DIRECTION_BITS.items() if (int(direction) or 7) & bit]


def _types(fields: Mapping[str, str]) -> tuple[str, ...]:
    if "type" not in fields:
        return _DEFAULT_TYPES
    if (name := fields["type"].lower()) not in DRIVER_WORDS:
        raise ValueError(f"'{name[:40]}' is not one of the types {', '.join(_DEFAULT_TYPES)}")
    return (name,)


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
