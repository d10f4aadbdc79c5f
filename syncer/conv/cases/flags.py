"""Every flag of `MIOpenDriver conv` and of rocmlir-gen, and what it does to a case.

The lists follow `AddCmdLineArgs` in MIOpen's driver/conv_driver.hpp, and the options in
mlir/tools/rocmlir-gen/rocmlir-gen.cpp of rocMLIR and rocmlirTriton.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from syncer.conv.cases.case import OPTION_FLAGS


@dataclass(frozen=True)
class Field:
    """A flag that sets one of the convolution's sizes, types or layouts, under this key."""

    key: str


@dataclass(frozen=True)
class Tuning:
    """A flag that changes only how rocMLIR builds or checks a kernel. It goes to rocmlir-gen."""

    name: str


@dataclass(frozen=True)
class Ignored:
    """A flag that has no bearing on the convolution."""


@dataclass(frozen=True)
class Unsupported:
    """A flag that is refused, except at a neutral value."""

    reason: str
    neutral: tuple[str, ...] = ()
    is_mistake: bool = False
    """Any other value is a slip. Otherwise it makes a line of a kind that syncer cannot run."""


Flag = Field | Tuning | Ignored | Unsupported

TOGGLES = ("on", "off", "infer")
FALSE = ("false", "0")
POPULATE = Unsupported("replaces the sizes with rocmlir-gen's own", FALSE)
"""What -p does in rocmlir-gen. In MIOpenDriver, -p is the padding."""
DEPTH = Unsupported("belongs to a 3-D convolution, and cases are 2-D", ("-1", "0", "1"))
DEPTH_PADDING = Unsupported(DEPTH.reason, ("0",))
VERBOSITY = ("print-verify-results", "p_verify")

# A field, then its names as a flag and in a sweep's record.
_FIELDS = {
    "direction": "F forw direction operation",
    "mode": "m mode",
    "type": "dtype datatype",
    "-t": "t",
    "filter type": "fil_dtype a_dtype tf ta",
    "input type": "in_dtype b_dtype ti tb",
    "output type": "out_dtype c_dtype out_datatype to tc",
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
    "p": "p pad_h",
    "q": "q pad_w",
    "pad_mode": "z pad_mode",
    "Y": "Y trans_output_pad_h",
    "X": "X trans_output_pad_w",
    "u": "u conv_stride_h",
    "v": "v conv_stride_w",
    "l": "l dilation_h",
    "j": "j dilation_w",
    "g": "g groupsize group_count group",
    "target": "arch",
    **{f"padding_{a}{end}": f"padding_{a}{end}" for a in "hw" for end in ("", "_l", "_r")},
    **{flag: flag for flag in ("out_h", "out_w", "epilogue", *OPTION_FLAGS)},
}
_TUNING = (
    "perf_config num_cu num_chiplets v4r1 schedule_version force-f8-types "
    "mfma wmma dot atomic_add atomic_add_f16 atomic_add_bf16 atomic_fmax_f32 "
    "direct_to_lds_32b direct_to_lds_128b "
    "rand rand_type rand_side rand_min rand_max rand_min_int rand_max_int rand_type_int_for_inputs "
    "RMS_threshold absDiff_threshold relDiff_threshold comparator atol rtol"
)
_IGNORED = (
    # MIOpenDriver
    "time i iter w wall V verify C verification_cache s search S solution & tuning_policy "
    "o dump_output ~ gpubuffer_check d in_data e weights a in_bias D dout_data "
    # iree-boo-driver
    "backend csv gpu-id splat-input-value "
    # rocmlir-gen
    "verifier device dev kernel-repeats kernel_name func-under-test fut emit-tuning-space "
    f"emit-module-fusibility-for {' '.join(VERBOSITY)} "
    # A sweep's record
    "chip ho wo"
)
_IGNORED_SWITCHES = (
    "pv pv_with_gpu pv_with_cpp pv_with_mlir pv-strict pv-f64 verifier-keep-perf-config "
    "ph host-harness clone-harness prc cpu-kernels cpu-timers "
    "pr print-results pi print-inputs pvr print-validation-results "
    "emit-tuning-key emit-split-k-selection-likelihood disable-split-k-for-tuning "
    "verbose no-verbose"
)
_MATRIX_SWITCHES = (
    "transA transB transC transScaleA transScaleB scaledGemm "
    "transQ transK transV transO with-attn-scale with-attn-bias causal return_lse"
)
_NOT_A_CONVOLUTION = "belongs to a GEMM or to attention, not to a convolution"
_UNSUPPORTED = {
    "_ spatial_dim": Unsupported("is not 2-D, as cases are", ("2",)),
    "! in_d @ fil_d out_d # conv_stride_d ^ dilation_d": DEPTH,
    "$ pad_d padding_d padding_d_l padding_d_r % trans_output_pad_d": DEPTH_PADDING,
    "b bias": Unsupported("adds a bias, which a case says with --epilogue bias", ("0", "")),
    "r pad_val": Unsupported("pads with something other than zeros", ("0",)),
    "Z tensor_vect": Unsupported("asks for a vectorized layout, which no validator has", ("0",)),
    "L vector_length": Unsupported("asks for a vectorized layout, which no validator has", ("1",)),
    "U in_cast_type R wei_cast_type T out_cast_type": Unsupported(
        "casts a tensor to another type, which no validator does", ("-1",)
    ),
    # 0 only allows TF32, so a sum in f32 answers all three.
    "M math_type": Unsupported("is not one of MIOpen's math types", ("-1", "0", "1"), True),
    # These have no bearing either, but -G 4 is a slip for -g 4.
    "G gpualloc P printconv N init_output_nan J use_hip_graph": Unsupported(
        "must be 0 or 1", ("0", "1"), True
    ),
    "kernel_id": Unsupported("builds only a part of the convolution", ("-1",)),
    "store-method": Unsupported("adds to the output, where a case replaces it", ("set",)),
    "apply-bufferization-pipeline": Unsupported("leaves the kernel unfinished", ("true", "1")),
    "conv-config": Unsupported("overrides the line's other flags", ("",)),
    _MATRIX_SWITCHES: Unsupported(_NOT_A_CONVOLUTION, FALSE),
    "gemmO seq_len_q seq_len_k head_dim_qk head_dim_v": Unsupported(_NOT_A_CONVOLUTION, ("-1",)),
    "num_heads_q num_heads_kv split_kv": Unsupported(_NOT_A_CONVOLUTION, ("1",)),
    "sliding_window_size": Unsupported(_NOT_A_CONVOLUTION, ("0",)),
    "quantBlockSize": Unsupported(_NOT_A_CONVOLUTION, ("32",)),
    "softmax_dtype": Unsupported(_NOT_A_CONVOLUTION, ("f32",)),
    "scale_a_dtype scale_b_dtype": Unsupported(_NOT_A_CONVOLUTION, ("f8e8m0fnu",)),
    "current_seq_len prefix_offset": Unsupported(_NOT_A_CONVOLUTION),
}


def _plain(name: str) -> str:
    """Drop a long name's letter case, `_` and `-`, which a record spells in its own way."""
    return name if len(name) == 1 else name.lower().replace("_", "").replace("-", "")


_GROUPS: list[tuple[str, Flag]] = [
    *((names, Field(key)) for key, names in _FIELDS.items()),
    *((name, Tuning(name)) for name in _TUNING.split()),
    (f"{_IGNORED} {_IGNORED_SWITCHES}", Ignored()),
    *_UNSUPPORTED.items(),
]
_FLAGS = {_plain(name): flag for names, flag in _GROUPS for name in names.split()}
_SWITCHES = {
    _plain(name)
    for name in f"{_IGNORED_SWITCHES} {_MATRIX_SWITCHES} apply-bufferization-pipeline".split()
}


@lru_cache(maxsize=1024)
def find_flag(name: str) -> Flag | None:
    """What the flag of this name does, or None if neither program has it."""
    return _FLAGS.get(_plain(name))


def is_switch(name: str) -> bool:
    """Whether the flag takes a value only after `=`."""
    return _plain(name) in _SWITCHES


def unknown_among(tuning: Iterable[str]) -> tuple[str, ...]:
    """The tuning flags that syncer does not know, and a fork's own rocmlir-gen may have added."""
    return tuple(flag for flag in tuning if not find_flag(flag[2:].partition("=")[0]))
