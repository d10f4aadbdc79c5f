"""The `ds_` instructions: loads and stores in LDS, at one address or two, and a permutation."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from syncer.amdgpu.counters import Counter
from syncer.amdgpu.emulator.instructions.shapes import Shape, take_offset, transfers
from syncer.amdgpu.emulator.operands import reader, writer
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.registers import Register


def _transfer(
    statement: Statement,
    shape: Shape,
    is_load: bool,
    address: str,
    parts: Sequence[tuple[Register, int]],
) -> Step:
    """Each part is some registers, and their offset from the address."""
    statement.register(address, "v", 1)
    base, size = reader(statement, address, "u32"), shape.size * shape.registers

    def step(waves: Waves) -> None:
        lanes, start = waves.lanes, base(waves).copy()
        for data, offset in parts:
            registers = waves.files[data.file][data.rows]
            access = waves.lds_access(start + offset, size, Counter.LDS, is_write=not is_load)
            if is_load:
                loaded = waves.lds.read(access).view(f"<u{shape.size}").T
                registers[:, lanes] = shape.widen(loaded, registers[:, lanes])
            else:
                stored = np.ascontiguousarray(shape.narrow(registers[:, lanes]).T)
                waves.lds.write(access, stored.view(np.uint8))

    return step


def _one_address(shape: Shape, is_load: bool, statement: Statement) -> Step:
    first, second = statement.expect(2)
    data, address = (first, second) if is_load else (second, first)
    part = shape.data(statement, data, is_load), take_offset(statement)
    return _transfer(statement, shape, is_load, address, [part])


def _two_addresses(count: int, stride: int, is_load: bool, statement: Statement) -> Step:
    """The offsets count in elements of `count` words, or in 64 of them."""
    if is_load:
        text, address = statement.expect(2)
        both = statement.register(text, "va", 2 * count)
        data = [Register(both.file, both.first + i * count, count) for i in (0, 1)]
    else:
        address, *texts = statement.expect(3)
        data = [statement.register(text, "va", count) for text in texts]
    steps = (statement.take_number(f"offset{i}", range(256)) for i in (0, 1))
    parts = [(part, step * stride * count * 4) for part, step in zip(data, steps, strict=True)]
    return _transfer(statement, Shape(4, count), is_load, address, parts)


def _backward_permute(statement: Statement) -> Step:
    """Each lane takes the value of the lane that it addresses, or 0 if that is disabled."""
    destination, *sources = statement.expect(3)
    write, offset = writer(statement, destination, "u32", "v"), take_offset(statement)
    address, value = (reader(statement, text, "u32") for text in sources)

    def step(waves: Waves) -> None:
        chosen = ((address(waves) + offset) // 4 % waves.width).astype(int)
        write(waves, np.take_along_axis(value(waves) * waves.lanes, chosen, axis=1))

    return step


def _rows() -> Iterator[tuple[str, Decoder]]:
    # The names up to gfx10, and since.
    for loading, storing, two, wide in (
        ("ds_read", "ds_write", "2", "2st64"),
        ("ds_load", "ds_store", "_2addr", "_2addr_stride64"),
    ):
        for name, shape, is_load in transfers(loading, storing):
            yield name, partial(_one_address, shape, is_load)
        for verb in (loading, storing):
            for infix, stride in ((two, 1), (wide, 64)):
                for count in (1, 2):
                    decoder = partial(_two_addresses, count, stride, verb == loading)
                    yield f"{verb}{infix}_b{32 * count}", decoder


TABLE: dict[str, Decoder] = {**dict(_rows()), "ds_bpermute_b32": _backward_permute}
