"""The kernel descriptor: what a wave is given, and what its registers hold when it starts."""

from collections.abc import Iterable, Mapping

import numpy as np

from syncer.validate.conv.emulator.errors import FaultError, UnsupportedError
from syncer.validate.conv.emulator.memory import Array, Buffer, Memory
from syncer.validate.conv.emulator.scratch import buffer_descriptor, wave_offsets
from syncer.validate.conv.emulator.statement import Register
from syncer.validate.conv.emulator.targets import Target
from syncer.validate.conv.emulator.waves import EXEC, SGPRS, TTMP, VCC, Waves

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
)
_ONLY_ZERO = (
    *("uses_dynamic_stack", "system_sgpr_workgroup_info", "shared_vgpr_count"),
    *("user_sgpr_kernarg_preload_length", "user_sgpr_kernarg_preload_offset"),
    *("float_round_mode_32", "float_round_mode_16_64", "exception_int_div_zero"),
    *("exception_fp_denorm_src", "exception_fp_ieee_invalid_op", "exception_fp_ieee_div_zero"),
    *("exception_fp_ieee_overflow", "exception_fp_ieee_underflow", "exception_fp_ieee_inexact"),
)
# These concern scheduling, LDS, spare registers, or numbers that the inputs never lead to.
_WITHOUT_EFFECT = (
    *("group_segment_fixed_size", "reserve_vcc", "reserve_flat_scratch", "reserve_xnack_mask"),
    *("float_denorm_mode_32", "float_denorm_mode_16_64", "dx10_clamp", "ieee_mode"),
    *("fp16_overflow", "workgroup_processor_mode", "memory_ordered", "forward_progress"),
    *("tg_split", "inst_pref_size", "round_robin_scheduling"),
)
_MOST_BYTES = 4096


class Descriptor:
    def __init__(self, settings: Mapping[str, str], target: Target) -> None:
        self._target = target
        self._values = dict.fromkeys(_OPTIONAL, 0)
        for name, text in settings.items():
            if name in (*_REQUIRED, *_OPTIONAL) and text.isdecimal() and int(text) <= _MOST_BYTES:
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

    def start(
        self, buffers: Iterable[Buffer], workgroups: int, workgroup_size: int, seed: int
    ) -> Waves:
        """A launch in one dimension, whose arguments are the buffers' addresses."""
        values, width, memory = self._values, self._target.wave, Memory()
        group, place = np.divmod(
            np.arange(workgroups * workgroup_size // width), workgroup_size // width
        )
        has_scratch = values["enable_private_segment"] or values[_WAVE_OFFSET]
        scratch = values["private_segment_fixed_size"] if has_scratch else 0
        vgprs, agprs = max(self._allotted["v"], 3), max(self._allotted["a"], 0)
        waves = Waves(group.size, width, vgprs, agprs, scratch, memory, seed)
        scalars, vectors = waves.files["s"][:, :, 0], waves.files["v"]
        given, row = self._user_sgprs(buffers, memory), 0
        for name, count in _USER_SGPRS.items():
            if values[name] and name in given:
                scalars[row : row + count] = given[name][:, None]
            row += count * values[name]
        if row > values["user_sgpr_count"]:
            raise FaultError("the kernel descriptor enables more user SGPRs than it counts")
        system: dict[str, Array | int] = dict(zip(_WORKGROUP_IDS, (group, 0, 0), strict=True))
        if self._target.generation >= 12:
            scalars[TTMP + 9], scalars[TTMP + 7], system = group, 0, {}
        system[_WAVE_OFFSET] = wave_offsets(waves)
        for row, name in enumerate(filter(values.get, system), values["user_sgpr_count"]):
            scalars[row] = system[name]
        scalars[EXEC], scalars[EXEC + 1] = 0xFFFFFFFF, 0xFFFFFFFF * (width == 64)
        vectors[0] = place[:, None] * width + np.arange(width)
        if not self._target.has_packed_ids:
            vectors[1 : 1 + values["system_vgpr_workitem_id"]] = 0
        return waves

    def _user_sgprs(self, buffers: Iterable[Buffer], memory: Memory) -> dict[str, Array]:
        def pointer(buffer: Buffer) -> Array:
            return np.array([memory.add(buffer)], "<u8").view("<u4")

        arguments = np.concatenate([pointer(buffer) for buffer in buffers]).view(np.uint8)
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
