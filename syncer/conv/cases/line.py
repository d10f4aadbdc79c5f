"""One line of a case file: MIOpenDriver's arguments, rocmlir-gen's, or a sweep's record.

Every value becomes a number or a checked word, so a case can say nothing else to a program.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from syncer.config.values import gpu_name
from syncer.conv.cases.case import (
    DIRECTION_BITS,
    DRIVER_WORDS,
    GENERATOR_OPERATIONS,
    Axis,
    ConvCase,
    Operation,
    Step,
)
from syncer.conv.cases.options import parse_options
from syncer.conv.cases.words import DEFAULT_TYPES, read_arguments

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


def parse_line(line: str) -> list[ConvCase]:
    """The cases that a line stands for. Raises ValueError."""
    arguments = read_arguments(line)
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
    """The case that a report names so, if it is a convolution."""
    try:
        return parse_line(name)[0]
    except ValueError:
        return None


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
    """The axis whose output has the size of this one's input."""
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
        return DEFAULT_TYPES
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
        raise ValueError(f"'{name[:40]}' is not one of the types {', '.join(DEFAULT_TYPES)}")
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
