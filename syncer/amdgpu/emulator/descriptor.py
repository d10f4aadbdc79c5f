"""The kernel descriptor: what a wave is given, and what its registers hold when it starts."""

from collections.abc import Iterable, Mapping

import numpy as np

from syncer.amdgpu.emulator.launch import Launch
from syncer.amdgpu.emulator.memory import Array, Buffer, Memory
from syncer.amdgpu.emulator.scratch import buffer_descriptor, wave_offsets
from syncer.amdgpu.emulator.waves import Allotment, Waves
from syncer.amdgpu.errors import FaultError, UnsupportedError
from syncer.amdgpu.registers import EXEC, SGPRS, TTMP, VCC, Register
from syncer.amdgpu.targets import Target

# In the order of AMDGPUUsage's "SGPR Register Set Up Order", with the registers that each takes.
_USER_SGPRS = {
    "user_sgpr_private_segment_buffer": 4,
    "user_sgpr_dispatch_ptr": 2,
    "user_sgpr_queue_ptr": 2,
    "user_sgpr_kernarg_segment_ptr": 2,
    "user_sgpr_dispatch_id": 2,
    "user_sgpr_flat_scratch_init": 2,
    "user_sgpr_private_segment_size": 1,
}
_WORKGROUP_IDS = tuple(f"system_sgpr_workgroup_id_{axis}" for axis in "xyz")
_WAVE_OFFSET = "system_sgpr_private_segment_wavefront_offset"
_REQUIRED = ("next_free_vgpr", "next_free_sgpr", "user_sgpr_count", "kernarg_size")
_OPTIONAL = (
    *(*_USER_SGPRS, *_WORKGROUP_IDS, _WAVE_OFFSET, "system_vgpr_workitem_id", "accum_offset"),
    *("private_segment_fixed_size", "enable_private_segment", "wavefront_size32"),
    "group_segment_fixed_size",
)
_ONLY_ZERO = (
    *("uses_dynamic_stack", "system_sgpr_workgroup_info", "shared_vgpr_count"),
    *("float_round_mode_32", "float_round_mode_16_64", "exception_int_div_zero"),
    *("exception_fp_denorm_src", "exception_fp_ieee_invalid_op", "exception_fp_ieee_div_zero"),
    *("exception_fp_ieee_overflow", "exception_fp_ieee_underflow", "exception_fp_ieee_inexact"),
)
# These concern scheduling, spare registers, or numbers that the inputs never lead to.
_WITHOUT_EFFECT = (
    *("reserve_vcc", "reserve_flat_scratch", "reserve_xnack_mask"),
    *("float_denorm_mode_32", "float_denorm_mode_16_64", "dx10_clamp", "ieee_mode"),
    *("fp16_overflow", "workgroup_processor_mode", "memory_ordered", "forward_progress"),
    *("tg_split", "inst_pref_size", "round_robin_scheduling"),
    # Such a kernel starts with code that loads its arguments, for firmware that does not.
    *("user_sgpr_kernarg_preload_length", "user_sgpr_kernarg_preload_offset"),
)
# The greatest values that the emulator takes. Each other setting is a switch.
_GREATEST_VALUES = {
    "user_sgpr_count": 32,
    "system_vgpr_workitem_id": 2,
    "group_segment_fixed_size": 160 << 10,
    **dict.fromkeys(("next_free_vgpr", "next_free_sgpr", "accum_offset"), 4096),
    **dict.fromkeys(("kernarg_size", "private_segment_fixed_size"), 4096),
}
_WAVE_ID_SHIFT = 25


class Descriptor:
    """A kernel descriptor: the registers and memory that a wave starts with."""

    def __init__(self, settings: Mapping[str, str], target: Target) -> None:
        if not settings:
            raise UnsupportedError("a function that is no kernel")
        self._target = target
        self._values = dict.fromkeys(_OPTIONAL, 0)
        for name, text in settings.items():
            is_number = text.isdecimal() and len(text) < 10
            fits = is_number and int(text) <= _GREATEST_VALUES.get(name, 1)
            if name in (*_REQUIRED, *_OPTIONAL) and fits:
                self._values[name] = int(text)
            elif name not in _WITHOUT_EFFECT and (name not in _ONLY_ZERO or text != "0"):
                raise UnsupportedError(f"the setting .amdhsa_{name} {text[:40]}")
        for name in (name for name in _REQUIRED if name not in self._values):
            raise UnsupportedError(f"a descriptor without .amdhsa_{name}")
        if self._values["wavefront_size32"] != (target.wave == 32):
            raise UnsupportedError("this size of wave")
        total, split = self._values["next_free_vgpr"], self._values["accum_offset"]
        # From gfx90a on, the AGPRs are the end of the VGPRs. gfx908 has as many of each.
        self._allotted = {
            "v": min(total, split or total),
            "a": total - split if split else total * (target.generation == 9),
            "s": self._values["next_free_sgpr"] if target.generation == 9 else SGPRS,
        }
        self._lacks_vcc = target.generation == 9 and settings.get("reserve_vcc") == "0"

    def check(self, registers: Iterable[Register]) -> None:
        for register in registers:
            if self._lacks_vcc and register.file == "s" and register.first in (VCC, VCC + 1):
                raise FaultError("uses vcc, which the kernel descriptor does not allot")
            file, last = register.file, register.first + register.count - 1
            if last >= self._allotted[file] and (file != "s" or last < SGPRS):
                raise FaultError(f"uses {file}{last}, which the kernel descriptor does not allot")

    def start(self, launch: Launch) -> Waves:
        values, width, memory = self._values, self._target.wave, Memory()
        has_scratch = values["enable_private_segment"] or values[_WAVE_OFFSET]
        given = Allotment(
            width,
            vgprs=max(self._allotted["v"], 3),
            agprs=max(self._allotted["a"], 0),
            scratch_bytes=values["private_segment_fixed_size"] if has_scratch else 0,
            lds_bytes=values["group_segment_fixed_size"] + launch.dynamic_lds,
            waves_in_workgroup=launch.workgroup_size // width,
        )
        waves = Waves(launch.workgroups, given, memory, launch.seed)
        scalars, row = waves.files["s"][:, :, 0], 0
        user_sgprs = self._user_sgprs(launch.arguments, memory)
        for name, count in _USER_SGPRS.items():
            if values[name] and name in user_sgprs:
                scalars[row : row + count] = user_sgprs[name][:, None]
            row += count * values[name]
        if row > values["user_sgpr_count"]:
            raise FaultError("the kernel descriptor enables more user SGPRs than it counts")
        scalars[EXEC], scalars[EXEC + 1] = 0xFFFFFFFF, 0xFFFFFFFF * (width == 64)
        self._set_ids(waves, launch, given.waves_in_workgroup)
        return waves

    def _set_ids(self, waves: Waves, launch: Launch, waves_each: int) -> None:
        values, scalars, vectors = self._values, waves.files["s"][:, :, 0], waves.files["v"]
        group, place = np.divmod(np.arange(waves.count), waves_each)
        x, y, z = np.unravel_index(group, launch.grid, order="F")
        system: dict[str, Array] = dict(zip(_WORKGROUP_IDS, (x, y, z), strict=True))
        if self._target.generation >= 12:
            scalars[TTMP + 9], scalars[TTMP + 7], system = x, z << 16 | y, {}
            others = scalars[TTMP + 8] & ~np.uint32(0x1F << _WAVE_ID_SHIFT)
            scalars[TTMP + 8] = others | place << _WAVE_ID_SHIFT
        system[_WAVE_OFFSET] = wave_offsets(waves)
        for row, name in enumerate(filter(values.get, system), values["user_sgpr_count"]):
            scalars[row] = system[name]
        item = place[:, None] * waves.width + np.arange(waves.width)
        ids = np.unravel_index(item, launch.workgroup, order="F")
        enabled = ids[: 1 + values["system_vgpr_workitem_id"]]
        if self._target.has_packed_ids:
            vectors[0] = sum(along << 10 * axis for axis, along in enumerate(enabled))
        else:
            vectors[: len(enabled)] = enabled

    def _user_sgprs(self, given: Iterable[Buffer | int], memory: Memory) -> dict[str, Array]:
        def pointer(buffer: Buffer) -> Array:
            return np.array([memory.add(buffer)], "<u8").view("<u4")

        words: list[int] = []
        for argument in given:
            if isinstance(argument, Buffer):
                words += [*[0] * (len(words) % 2), *pointer(argument)]
            else:
                words.append(argument % (1 << 32))
        arguments = np.array(words, "<u4").view(np.uint8)
        if (size := self._values["kernarg_size"]) < arguments.size:
            raise FaultError("the kernel descriptor has too little room for the arguments")
        # A wide load may take in more than the arguments, up to the segment's alignment.
        segment = np.full(-(-size // 16) * 16, 0xA5, np.uint8)
        segment[: arguments.size] = arguments
        opaque = Buffer("dispatch packet or the queue", np.zeros(256, np.uint8), is_opaque=True)
        return {
            "user_sgpr_private_segment_buffer": buffer_descriptor(),
            "user_sgpr_kernarg_segment_ptr": pointer(Buffer("kernel arguments", segment)),
            "user_sgpr_dispatch_ptr": pointer(opaque),
            "user_sgpr_queue_ptr": pointer(opaque),
        }
