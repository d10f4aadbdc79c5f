"""MFMA and WMMA: D = A x B + C, on square tiles that are spread over a wave's lanes.

The lanes form bands as wide as the tile. A lane holds steps of one row of A and one column of B,
and some rows of one column of C and D.
"""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import Read, reader
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import FaultError
from syncer.amdgpu.registers import parse_register

# Each type's size in bytes, and the numbers that some bytes hold.
_ELEMENTS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "f32": (4, lambda words: words.view("<f4")),
    "xf32": (4, lambda words: (words >> 13 << 13).view("<f4")),
    "f16": (2, lambda words: words.view("<f2")),
    "bf16": (2, lambda words: (words.view("<u2").astype("<u4") << 16).view("<f4")),
    "i8": (1, lambda words: words.view("i1")),
    "u8": (1, lambda words: words.view("u1")),
}


def _operand(statement: Statement, text: str, element: str, steps: int, side: int) -> Read:
    """Read as [wave, band, row of A or column of B, step]."""
    size, numbers = _ELEMENTS[element]
    register = statement.register(text, "va", steps * size // 4)

    def read(waves: Waves) -> Array:
        words = np.ascontiguousarray(waves.files[register.file][register.rows].transpose(1, 2, 0))
        return numbers(words).astype("<f8").reshape(waves.count, -1, side, steps)

    return read


def _spread(run: int, a: Array, b: Array) -> Array:
    """Each band holds some steps. The bands take turns to get `run` consecutive rows."""
    count, bands, side = a.shape[:3]
    product: Array = (a @ b.swapaxes(2, 3)).sum(axis=1)
    return product.reshape(count, -1, bands, run, side).transpose(1, 3, 0, 2, 4)


def _mirrored(a: Array, b: Array) -> Array:
    """On gfx11 both bands hold every step, and they get alternate rows."""
    product = a @ b.swapaxes(2, 3)
    return np.stack([product[:, 0, 0::2], product[:, 1, 1::2]]).transpose(2, 1, 0, 3)


def _multiply(side: int, depth: int, element: str, statement: Statement) -> Step:
    is_wmma, width = "wmma" in statement.name, statement.target.wave
    if is_wmma != (width == 32):
        raise statement.unsupported(f"waves of {width}")
    is_mirrored, count = statement.target.generation == 11, side * side // width
    steps = depth if is_mirrored else depth * side // width
    multiply = _mirrored if is_mirrored else partial(_spread, 8 if is_wmma else 4)
    total, elements = "<i4" if element.endswith("8") else "<f4", [element, element]
    if element == "iu8":
        elements = ["i8" if signed else "u8" for signed in statement.take_bits("neg_lo", 3)[:2]]
    d, a, b, c = statement.expect(4)
    result = statement.register(d, "va", count)
    left = _operand(statement, a, elements[0], steps, side)
    right = _operand(statement, b, elements[1], steps, side)
    addend = (
        statement.register(c, "va", count) if parse_register(c) else reader(statement, c, "u32")
    )

    def step(waves: Waves) -> None:
        if is_wmma and (waves.active & ~waves.lanes).any():
            raise FaultError("runs with some lanes disabled, which leaves its result undefined")
        product = multiply(left(waves), right(waves)).reshape(count, waves.count, width)
        before = addend(waves) if callable(addend) else waves.files[addend.file][addend.rows]
        after = product + before.view(total)
        after = (after.astype("<i8") if total == "<i4" else after).astype(total)
        # MFMA ignores EXEC.
        np.copyto(waves.files[result.file][result.rows], after.view("<u4"), where=waves.active)

    return step


# CDNA 1 and 2 write the type straight after the shape. Later GPUs put an underscore between.
_NAMES = """
    mfma_f32_16x16x4f32 mfma_f32_16x16x16f16 mfma_f32_16x16x8bf16 mfma_f32_16x16x16bf16_1k
    mfma_f32_32x32x2f32 mfma_f32_32x32x8f16 mfma_f32_32x32x4bf16 mfma_f32_32x32x8bf16_1k
    mfma_i32_16x16x16i8 mfma_i32_32x32x8i8
    mfma_f32_16x16x4_f32 mfma_f32_16x16x8_xf32 mfma_f32_16x16x16_f16 mfma_f32_16x16x16_bf16
    mfma_f32_32x32x2_f32 mfma_f32_32x32x4_xf32 mfma_f32_32x32x8_f16 mfma_f32_32x32x8_bf16
    mfma_i32_16x16x32_i8 mfma_i32_32x32x16_i8
    mfma_f32_16x16x32_f16 mfma_f32_16x16x32_bf16 mfma_f32_32x32x16_f16 mfma_f32_32x32x16_bf16
    mfma_i32_16x16x64_i8 mfma_i32_32x32x32_i8
    wmma_f32_16x16x16_f16 wmma_f32_16x16x16_bf16 wmma_i32_16x16x16_iu8
"""
TABLE: dict[str, Decoder] = {
    f"v_{found[0]}": partial(_multiply, int(found[1]), int(found[2]), found[3])
    for found in re.finditer(r"\w+?x(\d+)x(\d+)_?([a-z]+\d+)(?:_1k)?", _NAMES)
}
