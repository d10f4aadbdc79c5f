"""The description of one convolution."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from syncer.config.values import gpu_name
from syncer.conv.cases.options import Form, KernelOptions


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


class Axis(NamedTuple):
    """The height or the width."""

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
    """Of the filter, the input and the output."""
    n: int
    c: int
    k: int
    height: Axis
    width: Axis
    groups: int = 1
    target: str | None = None
    """The only GPU that it is for, with any features."""
    tuning: tuple[str, ...] = ()
    """Further rocmlir-gen flags."""
    forms: tuple[Form, ...] = ()
    """Only these, in the built-in suite."""
    options: KernelOptions = KernelOptions()  # noqa: RUF009  (it is frozen)
    epilogue: tuple[Step, ...] = ()

    @property
    def gpu(self) -> str | None:
        return self.target and gpu_name(self.target)

    @property
    def is_8_bit(self) -> bool:
        return "8" in self.type

    @property
    def shape(self) -> "ConvCase":
        return replace(self.without_options, target=None, tuning=())

    @property
    def without_options(self) -> "ConvCase":
        """The case as a validator other than the built-in suite takes it."""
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
