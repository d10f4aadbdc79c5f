"""Each GPU's matrix instructions, as a kernel calls them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class MatrixCore:
    """One matrix instruction, and where its operands and results lie in a wave.

    A lane's column is lane % side. The rest of its place follows from its band, lane / side.
    """

    intrinsic: str
    depth: int
    """The steps of the sum that one instruction takes."""
    operand: str
    """The IR type in which a lane hands over its elements."""
    wave: int = 64
    is_mirrored: bool = False
    """Both bands hold every step, and their rows of the result alternate."""

    @property
    def side(self) -> int:
        """The side of its square tile."""
        return 32 if "32x32" in self.intrinsic else 16

    @property
    def inputs(self) -> int:
        """The elements of each operand that a lane holds."""
        return self.depth if self.is_mirrored else self.depth * self.side // self.wave

    @property
    def results(self) -> int:
        return self.side * self.side // self.wave

    @property
    def run(self) -> int:
        """The consecutive rows of the result that one band gets, before the next band's turn."""
        return 1 if self.is_mirrored else 4 if self.wave == 64 else 8

    @property
    def rows(self) -> list[int]:
        """The row of each of band 0's results."""
        bands = self.wave // self.side
        return [i // self.run * self.run * bands + i % self.run for i in range(self.results)]

    @property
    def mnemonic(self) -> str:
        """The start of the instruction's name. GPUs differ in how they end it."""
        family, total, _ = self.intrinsic.split(".", 2)
        return f"v_{family}_{total}_{self.side}x{self.side}x{self.depth}"

    def arguments(self, left: str, right: str, total: str) -> list[str]:
        if self.intrinsic.startswith("mfma"):
            return [left, right, total, "i32 0", "i32 0", "i32 0"]
        if self.intrinsic.endswith("iu8"):  # signed, signed, not saturating
            return ["i1 true", left, "i1 true", right, total, "i1 false"]
        return [left, right, total]


_GFX908 = {
    "f32": MatrixCore("mfma.f32.16x16x4f32", 4, "float"),
    "f16": MatrixCore("mfma.f32.16x16x16f16", 16, "<4 x half>"),
    "bf16": MatrixCore("mfma.f32.16x16x8bf16", 8, "<2 x i16>"),
    "i8": MatrixCore("mfma.i32.16x16x16i8", 16, "i32"),
}
_GFX90A = _GFX908 | {"bf16": MatrixCore("mfma.f32.16x16x16bf16.1k", 16, "<4 x i16>")}
_GFX942 = _GFX90A | {"i8": MatrixCore("mfma.i32.16x16x32.i8", 32, "i64")}
_CORES = {
    "gfx908": _GFX908,
    "gfx90a": _GFX90A,
    "gfx942": _GFX942,
    "gfx950": {
        "f32": _GFX908["f32"],
        "f16": MatrixCore("mfma.f32.16x16x32.f16", 32, "<8 x half>"),
        "bf16": MatrixCore("mfma.f32.16x16x32.bf16", 32, "<8 x bfloat>"),
        "i8": MatrixCore("mfma.i32.16x16x64.i8", 64, "<4 x i32>"),
    },
    "gfx11[05].": {
        "f16": MatrixCore("wmma.f32.16x16x16.f16", 16, "<16 x half>", 32, is_mirrored=True),
        "bf16": MatrixCore("wmma.f32.16x16x16.bf16", 16, "<16 x i16>", 32, is_mirrored=True),
        "i8": MatrixCore("wmma.i32.16x16x16.iu8", 16, "<4 x i32>", 32, is_mirrored=True),
    },
    "gfx120.": {
        "f16": MatrixCore("wmma.f32.16x16x16.f16", 16, "<8 x half>", 32),
        "bf16": MatrixCore("wmma.f32.16x16x16.bf16", 16, "<8 x i16>", 32),
        "i8": MatrixCore("wmma.i32.16x16x16.iu8", 16, "<2 x i32>", 32),
    },
}
_WIDE_GFX908 = {
    "f32": MatrixCore("mfma.f32.32x32x2f32", 2, "float"),
    "f16": MatrixCore("mfma.f32.32x32x8f16", 8, "<4 x half>"),
    "bf16": MatrixCore("mfma.f32.32x32x4bf16", 4, "<2 x i16>"),
    "i8": MatrixCore("mfma.i32.32x32x8i8", 8, "i32"),
}
_WIDE_GFX90A = _WIDE_GFX908 | {"bf16": MatrixCore("mfma.f32.32x32x8bf16.1k", 8, "<4 x i16>")}
_WIDE_CORES = {
    "gfx908": _WIDE_GFX908,
    "gfx90a": _WIDE_GFX90A,
    "gfx942": _WIDE_GFX90A | {"i8": MatrixCore("mfma.i32.32x32x16.i8", 16, "i64")},
    "gfx950": {
        "f32": _WIDE_GFX908["f32"],
        "f16": MatrixCore("mfma.f32.32x32x16.f16", 16, "<8 x half>"),
        "bf16": MatrixCore("mfma.f32.32x32x16.bf16", 16, "<8 x bfloat>"),
        "i8": MatrixCore("mfma.i32.32x32x32.i8", 32, "<4 x i32>"),
    },
}


def matrix_core(gpu: str, type: str, side: int = 16) -> MatrixCore | None:
    table = _WIDE_CORES if side == 32 else _CORES
    return next((cores.get(type) for gpus, cores in table.items() if re.fullmatch(gpus, gpu)), None)
