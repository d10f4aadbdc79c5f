"""Starting a kernel: what the runtime puts in memory, and the hardware in each wave's registers.

The source is "Initial Kernel Execution State" in LLVM's AMDGPUUsage. Whatever the descriptor does
not ask for is left as noise, so that code which relies on it goes wrong.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from syncer.amdgpu.assembly import EXEC, TTMP
from syncer.amdgpu.code_object import USER_SGPRS, Descriptor, ObjectKernel
from syncer.amdgpu.emulator.memory import Array, Buffer, Memory
from syncer.amdgpu.emulator.waves import Allotment, Waves, buffer_descriptor, wave_offsets
from syncer.amdgpu.errors import DescriptorError, UnsupportedError
from syncer.amdgpu.targets import Target

Extent = tuple[int, int, int]

_MOST_SCRATCH_BYTES, _MOST_LDS_BYTES, _MOST_KERNARG_BYTES = 512 << 20, 160 << 10, 64 << 10
_WAVE_ID_SHIFT = 25
# The start of an HSA dispatch packet: its header and setup, both sizes, and both segments' sizes.
_PACKET, _PACKET_BYTES = struct.Struct("<HH3H2x3III"), 64


class Address(NamedTuple):
    """A kernel argument that points into a buffer."""

    buffer: Buffer
    offset: int = 0


@dataclass(frozen=True)
class Dispatch:
    """The arguments and the grid that a kernel is run with."""

    arguments: Sequence[Address | bytes]
    """The explicit arguments. The hidden ones are added as the metadata asks."""
    grid: Extent
    """The number of workgroups along each axis."""
    workgroup: Extent
    """The number of a workgroup's work-items along each axis."""
    trips: int
    """The most trips that the kernel's loops need, which tells an endless one."""
    dynamic_lds: int = 0
    """The bytes of LDS that follow those which the kernel declares."""
    seed: int = 0
    """The seed of the noise in registers, scratch memory and LDS."""


def start(kernel: ObjectKernel, target: Target, dispatch: Dispatch) -> Waves:
    """All the waves of a dispatch, as they are before their first instruction."""
    descriptor, memory, size = kernel.descriptor, Memory(), math.prod(dispatch.workgroup)
    _require_supported(descriptor, dispatch)
    _require_consistent(kernel, target, size)
    registers = descriptor.registers(target)
    given = Allotment(
        target.wave,
        vgprs=registers["v"],
        agprs=registers["a"],
        scratch_bytes=descriptor.scratch_bytes if descriptor.has_scratch else 0,
        lds_bytes=descriptor.lds_bytes + dispatch.dynamic_lds,
        waves_in_workgroup=-(-size // target.wave),
    )
    waves = Waves(math.prod(dispatch.grid), given, memory, dispatch.seed)
    waves.float_modes = descriptor.float_modes
    _set_user_sgprs(waves, kernel, dispatch)
    _set_ids(waves, descriptor, target, dispatch)
    return waves


def _require_supported(descriptor: Descriptor, dispatch: Dispatch) -> None:
    for feature in descriptor.unusual_features:
        raise UnsupportedError(f"a kernel that asks for {feature}")
    items = math.prod((*dispatch.grid, *dispatch.workgroup))
    for what, size, most in (
        ("scratch memory in all", descriptor.scratch_bytes * items, _MOST_SCRATCH_BYTES),
        ("LDS", descriptor.lds_bytes + dispatch.dynamic_lds, _MOST_LDS_BYTES),
        ("arguments", descriptor.kernarg_bytes, _MOST_KERNARG_BYTES),
    ):
        if size > most:
            raise UnsupportedError(f"a kernel with more than {most >> 10:,} KiB of {what}")


def _require_consistent(kernel: ObjectKernel, target: Target, workgroup_size: int) -> None:
    """The runtime goes by the metadata, and the hardware by the descriptor, so both must agree."""
    descriptor, metadata = kernel.descriptor, kernel.metadata
    for key, value in (
        (".group_segment_fixed_size", descriptor.lds_bytes),
        (".private_segment_fixed_size", descriptor.scratch_bytes),
        (".wavefront_size", descriptor.wave),
    ):
        if metadata.get(key) != value:
            raise DescriptorError(
                f"the metadata has {key} {metadata.get(key)}, and the kernel descriptor {value}"
            )
    if workgroup_size > (most := metadata.get(".max_flat_workgroup_size", workgroup_size)):
        raise DescriptorError(f"the metadata allows {most} work-items, not {workgroup_size}")
    first_sgprs = descriptor.user_sgpr_count + len(descriptor.workgroup_id_axes)
    if target.needs_16_first_sgprs and target.wave == 32 and first_sgprs < 16:
        raise DescriptorError(f"a wave starts with {first_sgprs} SGPRs set, and this GPU needs 16")


def _set_user_sgprs(waves: Waves, kernel: ObjectKernel, dispatch: Dispatch) -> None:
    descriptor, memory = kernel.descriptor, waves.memory

    def pointer(name: str, data: Array, is_opaque: bool = False) -> Array:
        address = memory.add(Buffer(name, data, is_opaque=is_opaque))
        return np.array([address], "<u8").view("<u4")

    segment = _kernarg_segment(kernel, dispatch, memory)
    known = {
        "private_segment_buffer": buffer_descriptor(),
        "kernarg_segment_ptr": pointer("kernel arguments", segment),
        "dispatch_ptr": pointer("dispatch packet", _packet(descriptor, dispatch)),
        "queue_ptr": pointer("queue", np.zeros(256, np.uint8), is_opaque=True),
    }
    scalars, row, preloaded = waves.files["s"][:, :, 0], 0, descriptor.preloaded_words
    for name in descriptor.user_sgprs:
        if name in known:
            scalars[row : row + USER_SGPRS[name]] = known[name][:, None]
        row += USER_SGPRS[name]
    if row + len(preloaded) > descriptor.user_sgpr_count:
        raise DescriptorError("the kernel descriptor enables more user SGPRs than it counts")
    words = segment.view("<u4")[preloaded.start : preloaded.stop]
    scalars[row : row + len(words)] = words[:, None]


def _kernarg_segment(kernel: ObjectKernel, dispatch: Dispatch, memory: Memory) -> Array:
    """The arguments, each where the metadata wants it. A hidden one that HIP may omit is 0."""
    given = [
        argument
        if isinstance(argument, bytes)
        else (memory.add(argument.buffer) + argument.offset).to_bytes(8, "little")
        for argument in dispatch.arguments
    ]
    declared = [slot.size for slot in kernel.arguments if not slot.kind.startswith("hidden_")]
    if declared != (sizes := list(map(len, given))):
        raise DescriptorError(f"the metadata has arguments of {declared} bytes, and not {sizes}")
    hidden = {"hidden_grid_dims": 3, "hidden_dynamic_lds_size": dispatch.dynamic_lds}
    for axis, count, size in zip("xyz", dispatch.grid, dispatch.workgroup, strict=True):
        hidden |= {f"hidden_block_count_{axis}": count, f"hidden_group_size_{axis}": size}
    # A wide load may take in more than the arguments, up to the segment's alignment.
    room, values = kernel.descriptor.kernarg_bytes, iter(given)
    segment = np.full(-(-room // 16) * 16, 0xA5, np.uint8)
    for kind, offset, size in kernel.arguments:
        if not 0 <= offset <= offset + size <= room:
            raise DescriptorError("the kernel descriptor has too little room for the arguments")
        is_hidden = kind.startswith("hidden_")
        value = hidden.get(kind, 0).to_bytes(size, "little") if is_hidden else next(values)
        segment[offset : offset + size] = list(value)
    return segment


def _packet(descriptor: Descriptor, dispatch: Dispatch) -> Array:
    items = map(math.prod, zip(dispatch.grid, dispatch.workgroup, strict=True))
    segments = descriptor.scratch_bytes, descriptor.lds_bytes + dispatch.dynamic_lds
    packet = _PACKET.pack(0, 3, *dispatch.workgroup, *items, *segments)
    return np.frombuffer(packet.ljust(_PACKET_BYTES, b"\0"), np.uint8)


def _set_ids(waves: Waves, descriptor: Descriptor, target: Target, dispatch: Dispatch) -> None:
    """Set the numbers of the workgroup and of each work-item, and enable the lanes that exist."""
    scalars, vectors = waves.files["s"][:, :, 0], waves.files["v"]
    group, place = np.divmod(np.arange(waves.count), waves.count // math.prod(dispatch.grid))
    x, y, z = ids = np.unravel_index(group, dispatch.grid, order="F")
    system = [ids[axis] for axis in descriptor.workgroup_id_axes]
    if target.generation >= 12:
        scalars[TTMP + 9], scalars[TTMP + 7], system = x, z << 16 | y, []
        others = scalars[TTMP + 8] & ~np.uint32(0x1F << _WAVE_ID_SHIFT)
        scalars[TTMP + 8] = others | place << _WAVE_ID_SHIFT
    if descriptor.has_scratch and not target.has_architected_scratch:
        system.append(wave_offsets(waves))
    for row, value in enumerate(system, descriptor.user_sgpr_count):
        scalars[row] = value
    item = place[:, None] * waves.width + np.arange(waves.width)
    size = math.prod(dispatch.workgroup)
    scalars[EXEC : EXEC + 2] = 0
    enabled = np.packbits(item < size, axis=1, bitorder="little").view("<u4").T
    scalars[EXEC : EXEC + len(enabled)] = enabled
    along = np.unravel_index(item % size, dispatch.workgroup, order="F")
    along = along[: descriptor.work_item_id_axes]
    if target.has_packed_ids:
        vectors[0] = sum(number << 10 * axis for axis, number in enumerate(along))
    else:
        vectors[: len(along)] = along
