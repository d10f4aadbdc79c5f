"""An implicit-GEMM convolution, compiled by Triton as its JIT would for each launch."""

import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.production.kernel import WAVE_SIZES, Convolution, ProductionKernel, unwritten


class Tiling(NamedTuple):
    """What an autotuner would choose: the GEMM's block, `num_warps` and `num_stages`."""

    m: int
    n: int
    k: int
    warps: int
    stages: int


CONVOLUTIONS = [
    (
        Convolution("f16", "NHWC", 2, 64, 17, 15, filters=80, window=3, stride=2, padding=1),
        Tiling(64, 64, 64, warps=4, stages=2),
    ),
    (
        Convolution("f32", "NCHW", 2, 12, 9, 7, filters=40, window=3, padding=1),
        Tiling(32, 32, 16, warps=2, stages=1),
    ),
    (
        Convolution("bf16", "NHWC", 1, 48, 13, 14, filters=96, window=3, padding=2, dilation=2),
        Tiling(128, 64, 32, warps=8, stages=3),
    ),
    (
        Convolution("i8", "NHWC", 3, 208, 11, 13, filters=48, window=1, stride=2),
        Tiling(64, 32, 64, warps=2, stages=2),
    ),
]
_POINTERS = {"f16": "*fp16", "bf16": "*bf16", "f32": "*fp32", "i8": "*i8", "i32": "*i32"}


def version() -> str:
    """Triton's version, and the commit of the LLVM that generates its AMD code."""
    import triton
    from triton.backends.amd.compiler import get_amd_codegen_revision

    return f"Triton {triton.__version__} (LLVM {get_amd_codegen_revision()})"


def kernels() -> Iterator[ProductionKernel]:
    """Each convolution, compiled for each GPU."""
    for gpu in WAVE_SIZES:
        for conv, tiling in CONVOLUTIONS:
            yield _compile(conv, tiling, gpu)


def _compile(conv: Convolution, tiling: Tiling, gpu: str) -> ProductionKernel:
    import triton
    from triton.backends.compiler import GPUTarget

    image, weights, expected = conv.tensors()
    out_height, out_width = (expected.shape[conv.layout.index(axis)] for axis in "HW")
    sizes = {
        "batch": conv.batch,
        "channels": conv.channels,
        "height": conv.height,
        "width": conv.width,
        "filters": conv.filters,
        "out_height": out_height,
        "out_width": out_width,
    }
    source = _specialize(conv, tiling, sizes)
    with tempfile.TemporaryDirectory() as directory, triton.knobs.cache.scope():
        triton.knobs.cache.dir = directory  # Leave the user's own cache alone.
        compiled = triton.compile(
            source,
            target=GPUTarget("hip", gpu, WAVE_SIZES[gpu]),
            # Fusion is the default, but Triton warns if it is left unsaid.
            options={
                "num_warps": tiling.warps,
                "num_stages": tiling.stages,
                "enable_fp_fusion": True,
            },
        )
        assembly = compiled.asm["amdgcn"]

    metadata = compiled.metadata
    integers = [size for name, size in sizes.items() if source.signature[name] == "i32"]
    # The launcher appends pointers to global and profiling scratch, which this kernel never uses.
    scratch = [np.empty(0, np.uint8), np.empty(0, np.uint8)]
    pixels = conv.batch * out_height * out_width
    return ProductionKernel(
        name=f"Triton {conv}",
        gpu=gpu,
        assembly=assembly,
        symbol=metadata.name,
        grid=(triton.cdiv(pixels, tiling.m), triton.cdiv(conv.filters, tiling.n), 1),
        workgroup=(metadata.num_warps * metadata.warp_size, 1, 1),
        dynamic_lds=metadata.shared,
        arguments=(image, weights, unwritten(expected), *integers, *scratch),
        output=2,
        expected=expected,
    )


def _specialize(conv: Convolution, tiling: Tiling, sizes: dict[str, int]) -> Any:
    """The kernel's source, with what the JIT would learn from its arguments.

    Tensors are aligned and under 2 GiB, which allows vector buffer loads. A size of 1 becomes a
    constant, and a multiple of 16 is marked as one.
    """
    import triton.language as tl
    from triton.compiler import ASTSource

    from benchmarks.production.triton_source import conv as function

    pointers = {
        "image": _POINTERS[conv.type],
        "weights": _POINTERS[conv.type],
        "result": _POINTERS[conv.result_type],
    }
    constants = {
        **{name: size for name, size in sizes.items() if size == 1},
        "WINDOW": conv.window,
        "STRIDE": conv.stride,
        "PADDING": conv.padding,
        "DILATION": conv.dilation,
        "CHANNELS_LAST": conv.layout == "NHWC",
        "SUM_TYPE": tl.int32 if conv.sum_type == "i32" else tl.float32,
        "BLOCK_M": tiling.m,
        "BLOCK_N": tiling.n,
        "BLOCK_K": tiling.k,
    }
    signature = pointers | dict.fromkeys(sizes, "i32") | dict.fromkeys(constants, "constexpr")
    attributes = {}
    for index, name in enumerate(function.arg_names):
        if name in pointers:
            attributes[(index,)] = [["tt.divisibility", 16], ["tt.pointer_range", 32]]
        elif name in sizes and sizes[name] % 16 == 0:
            attributes[(index,)] = [["tt.divisibility", 16]]
    return ASTSource(function, signature, constants, attributes)
