"""The Triton kernel, and a program that compiles it as Triton's JIT would for one launch.

    python triton_program.py REQUEST...

It runs under the Python that has the Triton under test, so it imports nothing of syncer's. Each
REQUEST is the JSON that `triton_request.py` makes. For the first, it writes the code object to
`conv-0.hsaco` and the facts of its launch to `conv-0.json`, and so on.
"""

import json
import sys
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit  # type: ignore[untyped-decorator]
def conv(
    filter: tl.tensor,
    image: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    result: tl.tensor,
    size_n: int,
    size_k: int,
    size_h: int,
    size_w: int,
    size_c: int,
    size_y: int,
    size_x: int,
    size_H: int,
    size_W: int,
    filter_g: int,
    filter_k: int,
    filter_c: int,
    filter_y: int,
    filter_x: int,
    image_g: int,
    image_n: int,
    image_c: int,
    image_H: int,
    image_W: int,
    result_g: int,
    result_n: int,
    result_k: int,
    result_h: int,
    result_w: int,
    stride_h: tl.constexpr,
    dilation_h: tl.constexpr,
    start_h: tl.constexpr,
    spread_h: tl.constexpr,
    stride_w: tl.constexpr,
    dilation_w: tl.constexpr,
    start_w: tl.constexpr,
    spread_w: tl.constexpr,
    block_pixels: tl.constexpr,
    block_k: tl.constexpr,
    block_c: tl.constexpr,
    has_relu: tl.constexpr,
    leak: tl.constexpr,
    lowest: tl.constexpr,
    highest: tl.constexpr,
) -> None:
    """Compute the formula of `correlation.py` as a matrix product, whose rows are pixels.

    An argument such as `image_c` is the stride of that index in that tensor.
    """
    pixel = tl.program_id(0) * block_pixels + tl.arange(0, block_pixels)[:, None]
    k = tl.program_id(1) * block_k + tl.arange(0, block_k)[None, :]
    g = tl.program_id(2)
    n = pixel // (size_h * size_w)
    h = pixel // size_w % size_h
    w = pixel % size_w

    sum_type: tl.constexpr = tl.int32 if image.dtype.element_ty.is_int() else tl.float32
    sums = tl.zeros((block_pixels, block_k), sum_type)
    blocks = tl.cdiv(size_c, block_c)
    # One flat loop, because Triton pipelines only the innermost.
    for step in range(size_y * size_x * blocks):
        y = step // blocks // size_x
        x = step // blocks % size_x
        c = step % blocks * block_c + tl.arange(0, block_c)
        down = h * stride_h + y * dilation_h + start_h
        across = w * stride_w + x * dilation_w + start_w
        inside = (n < size_n) & (down >= 0) & (down < size_H * spread_h) & (down % spread_h == 0)
        inside &= (across >= 0) & (across < size_W * spread_w) & (across % spread_w == 0)
        in_image = g * image_g + n * image_n + c[None, :] * image_c
        in_image += down // spread_h * image_H + across // spread_w * image_W
        in_filter = g * filter_g + k * filter_k + c[:, None] * filter_c
        in_filter += y * filter_y + x * filter_x
        rows = tl.load(image + in_image, mask=inside & (c[None, :] < size_c), other=0)
        columns = tl.load(filter + in_filter, mask=(k < size_k) & (c[:, None] < size_c), other=0)
        sums = tl.dot(rows, columns, sums, input_precision="ieee", out_dtype=sum_type)

    if bias is not None:
        sums += tl.load(bias + g * size_k + k, mask=k < size_k, other=0).to(sum_type)
    if scale is not None:
        sums = sums.to(tl.float32) * tl.load(scale + g * size_k + k, mask=k < size_k, other=0)
    if has_relu:
        sums = tl.maximum(sums, 0)
    if leak is not None:
        sums = tl.where(sums < 0, sums * leak, sums)
    if lowest is not None:
        sums = tl.minimum(tl.maximum(sums, lowest), highest)
    if result.dtype.element_ty.is_int8():
        if sums.dtype.is_floating():
            sums = tl.extra.libdevice.rint(sums)
        sums = tl.minimum(tl.maximum(sums, -128), 127)
    in_result = g * result_g + n * result_n + k * result_k + h * result_h + w * result_w
    tl.store(result + in_result, sums.to(result.dtype.element_ty), mask=(n < size_n) & (k < size_k))


def _specialized(request: dict[str, Any]) -> Any:
    """The kernel's source, with what the JIT would learn from its arguments.

    Tensors are aligned and under 2 GiB, which allows vector buffer loads. An integer that is 1
    becomes a constant, and a multiple of 16 is marked as one.
    """
    pointers, integers = request["pointers"], request["integers"]
    constants = request["constants"] | {name: 1 for name in integers if integers[name] == 1}
    types = pointers | dict.fromkeys(integers, "i32") | dict.fromkeys(constants, "constexpr")
    attributes = {}
    for place, name in enumerate(conv.arg_names):
        if name in pointers:
            attributes[(place,)] = [["tt.divisibility", 16], ["tt.pointer_range", 32]]
        elif name in integers and integers[name] % 16 == 0:
            attributes[(place,)] = [["tt.divisibility", 16]]
    return ASTSource(conv, {name: types[name] for name in conv.arg_names}, constants, attributes)


def _compile(request: dict[str, Any], stem: str) -> None:
    source = _specialized(request)
    target = GPUTarget("hip", request["gpu"], request["wave"])
    compiled = triton.compile(source, target=target, options=request["options"])
    metadata = compiled.metadata
    launch = {
        "symbol": metadata.name,
        "work_items": metadata.num_warps * metadata.warp_size,
        "lds": metadata.shared,
        "assembly": compiled.asm["amdgcn"],
        "arguments": [name for name, kind in source.signature.items() if kind != "constexpr"],
    }
    Path(f"{stem}.hsaco").write_bytes(compiled.asm["hsaco"])
    Path(f"{stem}.json").write_text(json.dumps(launch))


if __name__ == "__main__":
    for number, argument in enumerate(sys.argv[1:]):
        _compile(json.loads(argument), f"conv-{number}")
