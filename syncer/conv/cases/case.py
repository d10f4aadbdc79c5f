"""A case: one convolution with its epilogue, and the options that shape its kernel."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Any, NamedTuple

from syncer.config.values import gpu_name


class Operation(StrEnum):
    """Which of the three convolutions a case computes."""

    FORWARD = "forward"
    BACKWARD_DATA = "backward-data"
    BACKWARD_WEIGHT = "backward-weight"


class Step(StrEnum):
    """One operation of an epilogue, which is fused after the sum. They apply in this order."""

    BIAS = "bias"
    """Add a number for each output channel, in the type of the sum."""
    SCALE = "scale"
    """Convert to f32, and multiply by an f32 for each output channel."""
    RELU = "relu"
    LEAKY = "leaky"
    """Multiply a negative value by `LEAK`."""
    CLAMP = "clamp"
    """Limit the value to the range `CLAMP`."""
    REQUANTIZE = "requantize"
    """Round to the nearest even integer, and saturate to i8."""


# Every type holds these exactly, so a kernel may apply them before or after it rounds.
LEAK, CLAMP = 0.25, (-48, 96)

DIRECTION_BITS = {Operation.FORWARD: 1, Operation.BACKWARD_DATA: 2, Operation.BACKWARD_WEIGHT: 4}
GENERATOR_OPERATIONS = {
    Operation.FORWARD: "conv",
    Operation.BACKWARD_DATA: "conv_bwd_data",
    Operation.BACKWARD_WEIGHT: "conv_bwd_weight",
}
DRIVER_WORDS = {
    "f32": "conv",
    "f16": "convfp16",
    "bf16": "convbfp16",
    "i8": "convint8",
    "fp8": "convfp8",
    **{pair: f"conv{pair}" for pair in ("fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8")},
}

_FILTER_LETTERS = str.maketrans("NGCHW", "kgcyx")
_OUTPUT_LETTERS = str.maketrans("NGCHW", "ngkhw")


class Form(StrEnum):
    """A way in which the built-in suite writes a case as a kernel."""

    DIRECT = "direct"
    MATRIX = "matrix"
    SPILL = "spill"
    TILED = "tiled"


class Grid(NamedTuple):
    """A number of rows and of columns, written as `2x4`."""

    down: int
    across: int

    def __str__(self) -> str:
        return f"{self.down}x{self.across}"


def _grid(text: str) -> Grid:
    return Grid(*map(int, text.split("x")))


# Each flag's values, how a message describes them, and what reads one.
_VALUES: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "tiles": ("[1-8]x[1-8]", "from 1x1 to 8x8", _grid),
    "vgprs": (r"2[4-9]|[3-9]\d|1\d\d|2[0-4]\d|25[0-6]", "from 24 to 256", int),
    "waves": ("[124]x[124]", "such as 2x2, with 1, 2 or 4 on each side", _grid),
    "tile-size": ("16|32", "16 or 32", int),
    "stages": ("[1-8]", "from 1 to 8", int),
    "lds": ("direct|transposed", "direct or transposed", str),
    "unroll": ("[248]", "2, 4 or 8", int),
    "offsets": ("far", "far", str),
    "shapes": ("runtime", "runtime", str),
    "opt": ("O[123]", "O1, O2 or O3", str.upper),
}
_ONLY_WITH = {
    "unroll": Form.DIRECT,
    **dict.fromkeys(("waves", "tile-size", "stages", "lds"), Form.TILED),
}

OPTION_FLAGS = ("form", *_VALUES)


@dataclass(frozen=True, slots=True)
class KernelOptions:
    """How a case asks for its kernel to be written. None leaves the choice to the form."""

    tiles: Grid | None = None
    """The tiles that each wave or work-item sums."""
    vgprs: int | None = None
    """The register allocator's budget."""
    waves: Grid | None = None
    """The waves of a workgroup."""
    tile_size: int | None = None
    stages: int | None = None
    """The pairs of LDS arrays that one trip of the loop fills."""
    lds: str | None = None
    """`direct` loads straight into LDS where it can. `transposed` puts a step's rows together."""
    unroll: int | None = None
    """The steps of the sum that one trip of the loop takes."""
    offsets: str | None = None
    """`far` gives accesses constant offsets at and past the limits of their immediate fields."""
    shapes: str | None = None
    """`runtime` passes the sizes, strides and padding as arguments, and not as constants."""
    opt: str | None = None
    """The level at which `opt` runs before `llc`."""

    def __str__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return " ".join(f"--{n.replace('_', '-')} {value}" for n, value in values.items() if value)


def parse_options(flags: Mapping[str, str]) -> tuple[tuple[Form, ...], KernelOptions]:
    """Read the `OPTION_FLAGS` among the flags of a line. Raises ValueError."""
    words = flags["form"].lower().split(",") if "form" in flags else []
    if unknown := [word for word in words if word not in tuple(Form)]:
        raise ValueError(f"'{unknown[0][:40]}' is not one of the forms {', '.join(Form)}")
    forms = tuple(form for form in Form if form in words)
    given = {name: flags[name].lower() for name in _VALUES if name in flags}
    options = {}
    for name, value in given.items():
        pattern, description, read = _VALUES[name]
        if not re.fullmatch(pattern, value, re.ASCII | re.IGNORECASE):
            raise ValueError(f"--{name} must be {description}, not {value[:40]}")
        if name in _ONLY_WITH and forms != (_ONLY_WITH[name],):
            raise ValueError(f"--{name} goes only with --form {_ONLY_WITH[name]}")
        options[name.replace("-", "_")] = read(value)
    return forms, KernelOptions(**options)


class Axis(NamedTuple):
    """A convolution along its height or its width. `before` and `after` are the padding."""

    size: int
    taps: int
    before: int = 0
    after: int = 0
    stride: int = 1
    dilation: int = 1

    @property
    def output(self) -> int:
        reach = self.dilation * (self.taps - 1) + 1
        return (self.size + self.before + self.after - reach) // self.stride + 1


@dataclass(frozen=True, slots=True)
class ConvCase:
    """One convolution. Sizes and layouts have MIOpenDriver's letters: a filter's N is its k."""

    operation: Operation
    type: str
    layouts: tuple[str, str, str]
    """The layouts of the filter, the input and the output."""
    n: int
    c: int
    k: int
    height: Axis
    width: Axis
    groups: int = 1
    target: str | None = None
    """The only GPU that the case is for, with any features, such as `gfx942:xnack-`."""
    tuning: tuple[str, ...] = ()
    """Flags that change only how rocMLIR builds or checks the kernel."""
    forms: tuple[Form, ...] = ()
    """The forms in which syncer writes the kernel. With none, it writes them all."""
    options: KernelOptions = KernelOptions()
    epilogue: tuple[Step, ...] = ()

    @property
    def gpu(self) -> str | None:
        return self.target and gpu_name(self.target)

    @property
    def is_8_bit(self) -> bool:
        return "8" in self.type

    @property
    def shape(self) -> "ConvCase":
        """The case with only what decides its answer: no GPU, tuning, form or option."""
        return replace(self.without_options, target=None, tuning=())

    @property
    def without_options(self) -> "ConvCase":
        """The case without the forms and options, which only syncer's own kernels take."""
        return replace(self, forms=(), options=KernelOptions())

    def __str__(self) -> str:
        """A line of a case file, and the case's name in reports."""
        if self.forms or str(self.options):
            form = f"--form {','.join(self.forms)}" if self.forms else ""
            return " ".join(filter(None, (str(self.without_options), form, str(self.options))))
        if self.epilogue:
            return f"{replace(self, epilogue=())} --epilogue {','.join(self.epilogue)}"
        h, w = self.height, self.width
        if self.target or self.tuning or h.before != h.after or w.before != w.after:
            return " ".join(self.generator_arguments(self.target))
        filters, inputs, outputs = self.layouts
        return (
            f"{DRIVER_WORDS[self.type]} -F {DIRECTION_BITS[self.operation]} "
            f"-f {filters} -I {inputs} -O {outputs} -n {self.n} -c {self.c} -H {h.size} "
            f"-W {w.size} -k {self.k} -y {h.taps} -x {w.taps} -p {h.before} -q {w.before} "
            f"-u {h.stride} -v {w.stride} -l {h.dilation} -j {w.dilation} -g {self.groups}"
        )

    def generator_arguments(self, target: str | None, operation: str | None = None) -> list[str]:
        """The case as rocmlir-gen's arguments. `operation` replaces the usual name of its own."""
        h, w = self.height, self.width
        flags = {
            "--operation": operation or GENERATOR_OPERATIONS[self.operation],
            "-t": self.type,
            **({"--arch": target} if target else {}),
            "--fil_layout": self.layouts[0].translate(_FILTER_LETTERS),
            "--in_layout": self.layouts[1].lower(),
            "--out_layout": self.layouts[2].translate(_OUTPUT_LETTERS),
            "--batchsize": self.n,
            "--in_channels": self.c,
            "--in_h": h.size,
            "--in_w": w.size,
            "--out_channels": self.k,
            "--fil_h": h.taps,
            "--fil_w": w.taps,
            "--dilation_h": h.dilation,
            "--dilation_w": w.dilation,
            "--conv_stride_h": h.stride,
            "--conv_stride_w": w.stride,
            "--padding_h_l": h.before,
            "--padding_h_r": h.after,
            "--padding_w_l": w.before,
            "--padding_w_r": w.after,
            "--groupsize": self.groups,
        }
        return [*(str(word) for pair in flags.items() for word in pair), *self.tuning]
