"""The Triton kernel. It has a module of its own because defining it needs the wheel."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def conv(
    image: tl.tensor,
    weights: tl.tensor,
    result: tl.tensor,
    batch: int,
    channels: int,
    height: int,
    width: int,
    filters: int,
    out_height: int,
    out_width: int,
    WINDOW: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    DILATION: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    SUM_TYPE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Convolve as an implicit GEMM: M is output pixels, N filters, and K taps by channels."""
    pixel = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    k = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    area = out_height * out_width
    n = pixel // area
    top = pixel % area // out_width * STRIDE - PADDING
    left = pixel % out_width * STRIDE - PADDING

    sums = tl.zeros((BLOCK_M, BLOCK_N), SUM_TYPE)
    blocks = tl.cdiv(channels, BLOCK_K)
    # One flat loop, because Triton pipelines only the innermost.
    for step in range(WINDOW * WINDOW * blocks):
        tap = step // blocks
        c = step % blocks * BLOCK_K + tl.arange(0, BLOCK_K)
        y = top + tap // WINDOW * DILATION
        x = left + tap % WINDOW * DILATION
        if CHANNELS_LAST:
            in_image = ((n * height + y) * width + x) * channels + c[None, :]
            in_weights = (k * WINDOW * WINDOW + tap) * channels + c[:, None]
        else:
            in_image = ((n * channels + c[None, :]) * height + y) * width + x
            in_weights = (k * channels + c[:, None]) * WINDOW * WINDOW + tap
        inside = (n < batch) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
        a = tl.load(image + in_image, mask=inside & (c[None, :] < channels), other=0)
        b = tl.load(weights + in_weights, mask=(k < filters) & (c[:, None] < channels), other=0)
        sums = tl.dot(a, b, sums, out_dtype=SUM_TYPE)

    in_result = pixel * filters + k if CHANNELS_LAST else (n * filters + k) * area + pixel % area
    tl.store(result + in_result, sums.to(result.dtype.element_ty), mask=(n < batch) & (k < filters))
