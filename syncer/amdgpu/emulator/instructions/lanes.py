"""Instructions that move data between a wave's lanes, the matrix instructions among them.

An MFMA or WMMA computes D = A x B + C, on square tiles that are spread over the lanes. The lanes
form bands as wide as the tile. A lane holds steps of one row of A and one column of B, and some
rows of one column of C and D.
"""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from syncer.amdgpu.assembly import M0, parse_register
from syncer.amdgpu.emulator.instructions.formula import Formula, count_of_ones
from syncer.amdgpu.emulator.instructions.transfer import take_offset
from syncer.amdgpu.emulator.memory import Array
from syncer.amdgpu.emulator.operands import Decoder, Read, Statement, reader, scalar_reader, writer
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import FaultError, UnsupportedError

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
    """A function that reads A or B as [wave, band, row of A or column of B, step]."""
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
_MATRIX: dict[str, Decoder] = {
    f"v_{found[0]}": partial(_multiply, int(found[1]), int(found[2]), found[3])
    for found in re.finditer(r"\w+?x(\d+)x(\d+)_?([a-z]+\d+)(?:_1k)?", _NAMES)
}


def _reading(statement: Statement, lane: Read) -> Step:
    write = writer(statement, statement.operands[0], "u32", "s")
    row = statement.register(statement.operands[1], "v", 1).first

    def step(waves: Waves) -> None:
        chosen = (lane(waves) % waves.width).astype(int)
        write(waves, np.take_along_axis(waves.files["v"][row], chosen, axis=1))

    return step


def _read_lane(statement: Statement) -> Step:
    return _reading(statement, scalar_reader(statement, statement.expect(3)[2]))


def _read_first_lane(statement: Statement) -> Step:
    def first(waves: Waves) -> Array:
        lane: Array = waves.lanes.argmax(axis=1, keepdims=True)
        return lane

    statement.expect(2)
    return _reading(statement, first)


def _write_lane(statement: Statement) -> Step:
    destination, *sources = statement.expect(3)
    row = statement.register(destination, "v", 1).first
    value, lane = (scalar_reader(statement, text) for text in sources)

    def step(waves: Waves) -> None:
        chosen = waves.active & (np.arange(waves.width) == lane(waves) % waves.width)
        np.copyto(waves.files["v"][row], value(waves), where=chosen)

    return step


def _move_relative(is_source: bool, statement: Statement) -> Step:
    """M0 is added to the register number of the source, or else of the destination."""
    destination, source = statement.expect(2)
    row = statement.register(source if is_source else destination, "v", 1).first
    read, write = reader(statement, source, "u32"), writer(statement, destination, "u32", "v")

    def step(waves: Waves) -> None:
        vectors, rows = waves.files["v"], (row + waves.files["s"][M0] * waves.active)[:, 0]
        if rows.max() >= len(vectors):
            raise FaultError("uses a VGPR that the kernel descriptor does not allot")
        place = rows, np.arange(waves.count)
        if is_source:
            write(waves, vectors[place])
        else:
            vectors[place] = np.where(waves.lanes, read(waves), vectors[place])

    return step


def _swap_registers(kind: str, statement: Statement) -> Step:
    statement.operands = statement.expect(2) * 2
    return Formula(f"{kind} {kind} = {kind} {kind}", lambda a, b: (b, a))(statement)


def _lanes_below(first: int, statement: Statement) -> Step:
    """v_mbcnt counts the bits of a mask that belong to lower lanes. The mask starts at `first`."""
    below = (1 << (np.arange(statement.target.wave) - first).clip(0, 32)) - 1
    counting = Formula("u32 = u32 u32", lambda a, b: count_of_ones(a & below.astype("<u4")) + b)
    return counting(statement)


def _gathering(statement: Statement, source: str, chosen: Read) -> Step:
    """Each lane takes the source of the lane that is chosen for it, or 0 if that is disabled."""
    write = writer(statement, statement.operands[0], "u32", "v")
    value = reader(statement, source, "u32")

    def step(waves: Waves) -> None:
        lanes = np.broadcast_to(chosen(waves) % waves.width, waves.lanes.shape).astype(int)
        write(waves, np.take_along_axis(value(waves) * waves.lanes, lanes, axis=1))

    return step


def _backward_permute(statement: Statement) -> Step:
    _, text, source = statement.expect(3)
    address, offset = reader(statement, text, "u32"), take_offset(statement)
    return _gathering(statement, source, lambda waves: (address(waves) + offset) // 4)


def _within_rows(other_row: int, statement: Statement) -> Step:
    """v_permlane16 and v_permlanex16. Two words hold four bits for each lane of a row of 16."""
    _, source, *texts = statement.expect(4)
    low, high = (scalar_reader(statement, text) for text in texts)
    statement.take_bits("op_sel", 2)  # these matter only if a lane is disabled
    lanes = np.arange(statement.target.wave, dtype="<u8")

    def chosen(waves: Waves) -> Array:
        if (waves.active & ~waves.lanes).any():
            raise UnsupportedError(f"{statement.name} with some lanes disabled")
        selectors = high(waves).astype("<u8") << 32 | low(waves)
        found: Array = (lanes // 16 * 16 ^ other_row) + (selectors >> lanes % 16 * 4 & 15)
        return found

    return _gathering(statement, source, chosen)


def _swizzle(statement: Statement) -> Step:
    """ds_swizzle_b32, in the modes that the disassembler names."""
    lanes, text = np.arange(statement.target.wave), statement.take("offset", "")
    match text.removeprefix("swizzle(").removesuffix(")").split(","):
        case ["SWAP", size]:
            chosen = lanes ^ statement.integer(size)
        case ["REVERSE", size]:
            chosen = lanes ^ statement.integer(size) - 1
        case ["BROADCAST", size, lane]:
            chosen = lanes & -statement.integer(size) | statement.integer(lane)
        case ["QUAD_PERM", *places] if len(places) == 4:
            chosen = lanes & -4 | np.array(list(map(statement.integer, places)))[lanes % 4]
        case ["BITMASK_PERM", mask] if re.fullmatch('"[01pi]{5}"', mask):
            kept, flipped = (
                int("".join("01"[c in chosen] for c in mask[1:-1]), 2) for chosen in ("pi", "1i")
            )
            chosen = lanes & (kept | 32) ^ flipped
        case _:
            raise statement.unsupported(f"offset:{text}")
    return _gathering(statement, statement.expect(2)[1], lambda _: chosen)


def with_dpp(decoder: Decoder, statement: Statement) -> Step:
    """Decode an instruction whose first source comes from another lane of its row of 16."""
    lanes = np.arange(statement.target.wave)
    sources = statement.source_lanes = _dpp_sources(statement, lanes)
    rows, banks = (statement.take_number(f"{name}_mask", range(16)) for name in ("row", "bank"))
    is_written = (rows >> lanes // 16 & banks >> lanes // 4 % 4 & 1).astype(bool)
    if not statement.take("bound_ctrl", ""):
        is_written &= sources >= 0
    operation = decoder(statement)
    if statement.source_lanes is not None:  # a formula takes them, and no other decoder does
        raise statement.unsupported("DPP")

    def step(waves: Waves) -> None:
        if (waves.active & ~waves.lanes).any():
            raise UnsupportedError("DPP with some lanes disabled")
        with waves.only_lanes(is_written):
            operation(waves)

    return step


def _dpp_sources(statement: Statement, lanes: Array) -> Array:
    """The lane from which each lane reads, or -1 if that lies outside its row."""
    row, place = lanes & -16, lanes % 16
    if re.fullmatch(r"\[[0-3](,[0-3]){3}\]", quad := statement.take("quad_perm", "")):
        found: Array = lanes & -4 | np.array(list(map(int, quad[1::2])))[lanes % 4]
        return found
    controls: dict[str, Callable[[int], Array]] = {
        "row_shl": lambda n: place + n,
        "row_shr": lambda n: place - n,
        "row_ror": lambda n: (place - n) % 16,
        "row_xmask": lambda n: place ^ n,
        "row_share": lambda n: place * 0 + n,
        "row_mirror": lambda _: place ^ 15,
        "row_half_mirror": lambda _: place ^ 7,
    }
    for name, control in controls.items():
        if name in statement.modifiers:
            source = control(statement.integer(statement.take(name, "") or "0"))
            return np.where((source >= 0) & (source < 16), row + source, -1)
    raise statement.unsupported("this DPP control")


def _swap_bands(size: int, statement: Statement) -> Step:
    """The first register's odd bands of lanes change places with the second's even ones."""
    rows = [statement.register(text, "v", 1).first for text in statement.expect(2)]

    def step(waves: Waves) -> None:
        first, second = swapped = waves.files["v"][rows].reshape(2, waves.count, -1, 2, size)
        first[:, :, 1], second[:, :, 0] = second[:, :, 0].copy(), first[:, :, 1].copy()
        for row, value in zip(rows, swapped, strict=True):
            waves.set_lanes(waves.files["v"][row], value.reshape(waves.count, -1))

    return step


TABLE: dict[str, Decoder] = {
    **_MATRIX,
    "ds_bpermute_b32": _backward_permute,
    "ds_swizzle_b32": _swizzle,
    "v_mbcnt_lo_u32_b32": partial(_lanes_below, 0),
    "v_mbcnt_hi_u32_b32": partial(_lanes_below, 32),
    "v_movrels_b32": partial(_move_relative, True),
    "v_movreld_b32": partial(_move_relative, False),
    "v_swap_b16": partial(_swap_registers, "u16"),
    "v_swap_b32": partial(_swap_registers, "u32"),
    "v_permlane16_b32": partial(_within_rows, 0),
    "v_permlanex16_b32": partial(_within_rows, 16),
    "v_permlane16_swap_b32": partial(_swap_bands, 16),
    "v_permlane32_swap_b32": partial(_swap_bands, 32),
    "v_readlane_b32": _read_lane,
    "v_readfirstlane_b32": _read_first_lane,
    "v_writelane_b32": _write_lane,
}
