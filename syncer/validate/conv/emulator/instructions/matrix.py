"""MFMA and WMMA: D = A x B + C, on 16x16 tiles that are spread over a wave's lanes.

The lanes form bands of 16. A lane holds steps of one row of A and one column of B, and some rows of
one column of C and D.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from syncer.validate.conv.emulator.errors import FaultError
from syncer.validate.conv.emulator.memory import Array
from syncer.validate.conv.emulator.operands import reader
from syncer.validate.conv.emulator.statement import Decoder, Statement, parse_register
from syncer.validate.conv.emulator.waves import Step, Waves

_TILE = 16
# Each type's size in bytes, and the numbers that some bytes hold.
_ELEMENTS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "f32": (4, lambda words: words.view("<f4")),
    "f16": (2, lambda words: words.view("<f2")),
    "bf16": (2, lambda words: (words.view("<u2").astype("<u4") << 16).view("<f4")),
    "i8": (1, lambda words: words.view("i1")),
    "u8": (1, lambda words: words.view("u1")),
}


def _operand(statement: Statement, text: str, element: str, steps: int) -> Callable[[Waves], Array]:
    """Read as [wave, band, row of A or column of B, step]."""
    size, numbers = _ELEMENTS[element]
    register = statement.register(text, "va", steps * size // 4)

    def read(waves: Waves) -> Array:
        words = np.ascontiguousarray(waves.files[register.file][register.rows].transpose(1, 2, 0))
        return numbers(words).astype("<f8").reshape(waves.count, -1, _TILE, steps)

    return read


def _spread(a: Array, b: Array) -> Array:
    """Each band holds some steps, and gets consecutive rows: [register, wave, band, column]."""
    count, bands = a.shape[:2]
    product: Array = (a @ b.swapaxes(2, 3)).sum(axis=1)
    return product.reshape(count, bands, -1, _TILE).transpose(2, 0, 1, 3)


def _mirrored(a: Array, b: Array) -> Array:
    """On gfx11 both bands hold every step, and they get alternate rows."""
    product = a @ b.swapaxes(2, 3)
    return np.stack([product[:, 0, 0::2], product[:, 1, 1::2]]).transpose(2, 1, 0, 3)


def _multiply(element: str, depth: int, statement: Statement) -> Step:
    is_wmma, width = "wmma" in statement.name, statement.target.wave
    if is_wmma != (width == 32):
        raise statement.unsupported(f"waves of {width}")
    is_mirrored, count = statement.target.generation == 11, _TILE * _TILE // width
    steps, multiply = (depth, _mirrored) if is_mirrored else (depth * _TILE // width, _spread)
    total, elements = "<i4" if element.endswith("8") else "<f4", [element, element]
    if element == "iu8":
        elements = ["i8" if signed else "u8" for signed in statement.take_bits("neg_lo", 3)[:2]]
    d, a, b, c = statement.expect(4)
    result = statement.register(d, "va", count)
    left, right = (_operand(statement, t, e, steps) for t, e in zip((a, b), elements, strict=True))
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


_ROWS = (
    ("v_mfma_f32_16x16x4f32 v_mfma_f32_16x16x4_f32", "f32", 4),
    ("v_mfma_f32_16x16x16f16 v_mfma_f32_16x16x16_f16 v_wmma_f32_16x16x16_f16", "f16", 16),
    ("v_mfma_f32_16x16x32_f16", "f16", 32),
    ("v_mfma_f32_16x16x8bf16", "bf16", 8),
    ("v_mfma_f32_16x16x16bf16_1k v_mfma_f32_16x16x16_bf16 v_wmma_f32_16x16x16_bf16", "bf16", 16),
    ("v_mfma_f32_16x16x32_bf16", "bf16", 32),
    ("v_mfma_i32_16x16x16i8", "i8", 16),
    ("v_mfma_i32_16x16x32_i8", "i8", 32),
    ("v_mfma_i32_16x16x64_i8", "i8", 64),
    ("v_wmma_i32_16x16x16_iu8", "iu8", 16),
)
TABLE: dict[str, Decoder] = {
    name: partial(_multiply, element, depth)
    for names, element, depth in _ROWS
    for name in names.split()
}
