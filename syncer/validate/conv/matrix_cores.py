"""Each GPU's 16x16 matrix instructions, as a kernel calls them."""

import re
from dataclasses import dataclass

TILE = 16


@dataclass(frozen=True)
class MatrixCore:
    """A lane's column is lane % 16. The rest of its place follows from its band, lane / 16."""

    intrinsic: str
    depth: int
    """The steps of the sum that one instruction takes."""
    operand: str
    """The IR type in which a lane hands over its elements."""
    wave: int = 64
    is_mirrored: bool = False
    """Both bands hold every step, and their rows of the result alternate."""

    @property
    def inputs(self) -> int:
        """The elements of each operand that a lane holds."""
        return self.depth if self.is_mirrored else self.depth * TILE // self.wave

    @property
    def results(self) -> int:
        return TILE * TILE // self.wave

    def is_in(self, assembly: str) -> bool:
        """Each GPU spells the rest of the instruction's name in its own way."""
        family, total, _ = self.intrinsic.split(".", 2)
        return bool(re.search(rf"^\s*v_{family}_{total}_16x16x{self.depth}\D", assembly, re.M))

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


def matrix_core(gpu: str, type: str) -> MatrixCore | None:
    return next(
        (cores.get(type) for gpus, cores in _CORES.items() if re.fullmatch(gpus, gpu)), None
    )
