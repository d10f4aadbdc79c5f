"""A convolution with NumPy's answer, and a compiled kernel with all that its launch needs."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

WAVE_SIZES = {"gfx90a": 64, "gfx942": 64, "gfx950": 64, "gfx1100": 32, "gfx1201": 32}


@dataclass(frozen=True)
class ProductionKernel:
    """One launch of a compiler's kernel, and what it must write."""

    name: str
    gpu: str
    assembly: str
    symbol: str
    grid: tuple[int, int, int]  # in workgroups
    workgroup: tuple[int, int, int]  # in work-items
    dynamic_lds: int  # bytes given at launch, on top of what the assembly declares
    # In kernarg order. An array is passed as an 8-byte pointer to it, and an int as 4 bytes.
    arguments: tuple[NDArray[Any] | int, ...]
    output: int  # the index in `arguments` of the array that the kernel writes
    expected: NDArray[Any]

    def __post_init__(self) -> None:
        """Refuse a launch that disagrees with the assembly's metadata."""
        metadata = self.assembly.partition(".amdgpu_metadata")[2]
        slots = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(\w+)", metadata)
        declared = {
            "symbol": re.findall(r"\.symbol: +(\S+)\.kd", metadata),
            # The runtime, not the caller, fills the hidden arguments that follow the kernel's own.
            "arguments": [
                (int(offset), int(size), kind)
                for offset, size, kind in slots
                if not kind.startswith("hidden_")
            ],
            "work-items": re.findall(r"\.max_flat_workgroup_size: +(\d+)", metadata),
        }
        given = {
            "symbol": [self.symbol],
            "arguments": self._kernarg_slots(),
            "work-items": [str(np.prod(self.workgroup))],
        }
        if given != declared:
            raise ValueError(f"{self.name} on {self.gpu} declares {declared}, but gets {given}")

    def _kernarg_slots(self) -> list[tuple[int, int, str]]:
        slots = []
        offset = 0
        for argument in self.arguments:
            size, kind = (4, "by_value") if isinstance(argument, int) else (8, "global_buffer")
            offset += -offset % size
            slots.append((offset, size, kind))
            offset += size
        return slots


@dataclass(frozen=True)
class Convolution:
    """A forward convolution with a square filter. Sums are f32, or i32 for i8.

    A float result is rounded to the inputs' type. The filter is KCYX for NCHW, and KYXC for NHWC.
    """

    type: Literal["f16", "bf16", "f32", "i8"]
    layout: Literal["NHWC", "NCHW"]
    batch: int
    channels: int
    height: int
    width: int
    filters: int
    window: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    def __str__(self) -> str:
        name = f"{self.type} {self.layout} {self.window}x{self.window} stride {self.stride}"
        return name if self.dilation == 1 else f"{name} dilation {self.dilation}"

    @property
    def result_type(self) -> str:
        return "i32" if self.type == "i8" else self.type

    @property
    def sum_type(self) -> str:
        return "i32" if self.type == "i8" else "f32"

    def tensors(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The image, the filter and NumPy's answer, each as it lies in memory.

        Inputs are small whole numbers, so that a sum is exact in any order. None is zero, so that
        every product counts.
        """
        random = np.random.default_rng(0)
        values = [-3, -2, -1, 1, 2, 3]
        image = random.choice(values, (self.batch, self.channels, self.height, self.width))
        weights = random.choice(values, (self.filters, self.channels, self.window, self.window))
        axes = (0, 2, 3, 1) if self.layout == "NHWC" else (0, 1, 2, 3)
        return (
            _encode(image.transpose(axes), self.type),
            _encode(weights.transpose(axes), self.type),
            _encode(self._convolve(image, weights).transpose(axes), self.result_type),
        )

    def _convolve(self, image: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
        edge = (self.padding, self.padding)
        padded = np.pad(image, ((0, 0), (0, 0), edge, edge))
        span = self.dilation * (self.window - 1) + 1
        windows = np.lib.stride_tricks.sliding_window_view(padded, (span, span), axis=(2, 3))
        taps = windows[:, :, :: self.stride, :: self.stride, :: self.dilation, :: self.dilation]
        return np.asarray(np.einsum("nchwyx,kcyx->nkhw", taps, weights))


def unwritten(like: NDArray[Any]) -> NDArray[Any]:
    """An output array of bytes 0x7f, which no sum comes near, so that a missed store shows."""
    return np.full(like.nbytes, 0x7F, np.uint8).view(like.dtype).reshape(like.shape)


def _encode(values: NDArray[Any], element: str) -> NDArray[Any]:
    """The values as a contiguous array of that type. NumPy has no bf16, so that is its bits."""
    if element == "bf16":
        bits = _encode(values, "f32").view(np.uint32)
        nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
        return np.asarray(nearest_even >> 16, np.uint16)
    dtypes = {"f16": np.float16, "f32": np.float32, "i8": np.int8, "i32": np.int32}
    return np.ascontiguousarray(values, dtypes[element])
