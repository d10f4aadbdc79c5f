"""What Triton is asked to compile for a case, and the launch of the kernel that it makes.

The kernel itself is in `triton_program.py`. It takes its sizes at run time, and its window and its
blocks as constants. So are the tensors' strides, unless the case says `--shapes runtime`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from syncer.conv.cases.case import CLAMP, LEAK, ConvCase, Step
from syncer.conv.frontends.correlation import Correlation
from syncer.conv.kernel import ceiling
from syncer.conv.launch import Launch, Plan, Pointer, Scalar
from syncer.conv.tensors import BF16, F16, F32, I8, I32

PROGRAM = Path(__file__).with_name("triton_program.py")

_POINTERS = {F16: "*fp16", BF16: "*bf16", F32: "*fp32", I8: "*i8", I32: "*i32"}
_NULL = Scalar(0, 8)


class _Tiling(NamedTuple):
    """What an autotuner would choose: the sides of a block, `num_warps` and `num_stages`."""

    pixels: int
    k: int
    c: int
    warps: int
    stages: int


class Request:
    """One case on one GPU, as `triton_program.py` takes it."""

    def __init__(self, case: ConvCase, gpu: str) -> None:
        self._gpu, self._conv = gpu, (conv := Correlation(case))
        self._tiling = _choose_tiling(conv)
        roles = {"filter": conv.filter, "image": conv.image, "result": conv.result}
        self._tensors = {role: operand.tensor for role, operand in roles.items()}
        self._tensors |= {tensor.name: tensor for tensor in conv.extras}
        self._integers = {f"size_{index}": conv.sizes[index] for index in "nkhwcyxHW"}
        self._strides = {
            f"{role}_{index}": stride
            for role, operand in roles.items()
            for index, stride in operand.strides.items()
        }
        if case.options.shapes:
            self._integers |= self._strides

    def as_json(self) -> dict[str, Any]:
        steps, tiling = self._conv.case.epilogue, self._tiling
        lowest, highest = CLAMP if Step.CLAMP in steps else (None, None)
        constants: dict[str, object] = {
            **{name: None for name in ("bias", "scale") if name not in self._tensors},
            **{
                name: stride for name, stride in self._strides.items() if name not in self._integers
            },
            "block_pixels": tiling.pixels,
            "block_k": tiling.k,
            "block_c": tiling.c,
            "has_relu": Step.RELU in steps,
            "leak": LEAK if Step.LEAKY in steps else None,
            "lowest": lowest,
            "highest": highest,
        }
        for window in self._conv.windows:
            for name in ("stride", "dilation", "start", "spread"):
                constants[f"{name}_{window.indices[0]}"] = getattr(window, name)
        return {
            "gpu": self._gpu,
            "wave": 64 if self._gpu.startswith("gfx9") else 32,
            "pointers": {name: _POINTERS[tensor.element] for name, tensor in self._tensors.items()},
            "integers": self._integers,
            "constants": constants,
            # Fusion is the default, but Triton warns if it is left unsaid.
            "options": {
                "num_warps": tiling.warps,
                "num_stages": tiling.stages,
                "enable_fp_fusion": True,
            },
        }

    def plan(self, launch: Mapping[str, Any], declared: int) -> Plan:
        """The launch, from the program's facts and the kernel's number of arguments."""
        conv, tiling = self._conv, self._tiling
        arguments = [
            Pointer(self._tensors[name].name)
            if name in self._tensors
            else Scalar(self._integers[name])
            for name in launch["arguments"]
        ]
        # Triton's launcher appends pointers to scratch memory, of which this kernel uses none.
        arguments += [_NULL] * (declared - len(arguments))
        blocks = ceiling(conv.count("nhw"), tiling.pixels), ceiling(conv.sizes["k"], tiling.k)
        grid, workgroup = (*blocks, conv.sizes["g"]), (launch["work_items"], 1, 1)
        only = Launch(launch["symbol"], grid, workgroup, tuple(arguments), launch["lds"])
        return Plan(conv.case, (only,))


def _choose_tiling(conv: Correlation) -> _Tiling:
    """The smallest block that covers the case, up to a size that fits every GPU's LDS."""

    def side(size: int, least: int, most: int) -> int:
        return min(max(1 << (size - 1).bit_length(), least), most)

    element = conv.filter.tensor.element
    pixels, k = side(conv.count("nhw"), 32, 128), side(conv.sizes["k"], 16, 64)
    c = side(conv.sizes["c"], 32 if element.is_integer else 16, 128 // element.size)
    warps = side(pixels * k // 1024, 1, 8)
    return _Tiling(pixels, k, c, warps, stages=1 if element == F32 else 2)
