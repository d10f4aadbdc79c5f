"""Faults that are injected into real assembly, and code that the emulator must decline."""

import re

import numpy as np
import pytest

from syncer.amdgpu.emulator.memory import Buffer, Memory
from syncer.amdgpu.errors import FaultError, UnsupportedError
from tests.support.kernels import fault_in, kernel_of, replacing

DIRECT = "conv -F 1 -n 2 -c 6 -H 5 -W 4 -k 6 -y 2 -x 2 -p 1 -g 2 --form direct"
MATRIX = "convfp16 -F 1 -n 2 -c 18 -H 3 -W 3 -k 20 -y 1 -x 2 -g 2 --form matrix"
SPILL = "conv -F 1 -n 2 -c 6 -H 5 -W 5 -k 50 -y 1 -x 1 --form spill"


@pytest.mark.parametrize(
    ("line", "gpu", "pattern", "replacement", "words"),
    [
        (DIRECT, "gfx942", r"v_fmac_f32", "v_mul_f32", "elements are wrong"),
        (DIRECT, "gfx942", r"global_store.*", "", "216 elements are never written"),
        (DIRECT, "gfx942", r"(global_store.*off)", r"\1 offset:4", "writes outside the output"),
        (DIRECT, "gfx942", r"(global_load.*off)", r"\1 offset:-4", "reads outside the"),
        (
            DIRECT,
            "gfx942",
            r"global_load_dword (v\d+), (\S+)",
            r"global_store_dword \2 \1,",
            "only",
        ),
        (
            DIRECT,
            "gfx908",
            r"v_addc_co_u32\w* (v\d+), \S+ \S+ (\S+),.*",
            r"v_mov_b32 \1, \2",
            "reads",
        ),
        (
            DIRECT,
            "gfx1201",
            r"(global_load\S+ \S+) v\[(\d+):(\d+)\]",
            r"v_mov_b32 v\3, -1\n\1 v[\2:\3]",
            "in no buffer",
        ),
        (DIRECT, "gfx1100", r"s_endpgm", ".L9:\ns_branch .L9", "does not end"),
        (DIRECT, "gfx1100", r"(?s)(.*)s_endpgm", r"\1", "past its last instruction"),
        (DIRECT, "gfx1100", "s_endpgm", "s_branch elsewhere", "goes to no instruction"),
        (DIRECT, "gfx908", r"next_free_vgpr \d+", "next_free_vgpr 4", "does not allot"),
        (DIRECT, "gfx90a", r"next_free_sgpr \d+", "next_free_sgpr 4", "does not allot"),
        (MATRIX, "gfx1201", r"v_wmma", "s_mov_b32 exec_lo, 1\nv_wmma", "lanes disabled"),
        (SPILL, "gfx950", r"(scratch_load.*offset:)\d+", r"\g<1>4000", "to byte 4000"),
        (
            SPILL,
            "gfx950",
            r"(?s)(private_segment_fixed_size) \d+(.*\1:) \d+",
            r"\1 8\2 8",
            "outside scratch",
        ),
        (SPILL, "gfx950", r"enable_private_segment 1", "enable_private_segment 0", "scratch"),
        (SPILL, "gfx908", r"s_addc_u32.*", "", "not for its wave's scratch"),
    ],
)
def test_an_injected_fault_is_named(line, gpu, pattern, replacement, words):
    kernel = kernel_of(line, gpu)

    assert fault_in(kernel) is None
    assert words in fault_in(kernel, replacing(pattern, replacement))


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        ("s_endpgm", "s_endpgm\nv_sin_f32_e32 v0, v0", "the instruction v_sin_f32_e32"),
        (r"(v_fmac_f32.*)", r"\1 high", "v_fmac_f32_e32 with the modifier high"),
        (r"(v_fmac_f32\S+ \S+) ", r"\1 new_", "with the operand new_v"),
        (r"v_fmac_f32_e32(.*)", r"v_fmac_f32_dpp\1 wave_shl:1", "v_fmac_f32_dpp"),
        ("s_endpgm", ".long 0xbf810000", "the directive .long"),
        ("exception_int_div_zero 0", "exception_int_div_zero 1", "traps on arithmetic"),
        ("conv:.*", "conv:\ns_load_dword s9, s[2:3], 0x4", "reads the queue"),
    ],
)
def test_what_it_does_not_know_is_no_verdict(pattern, replacement, words):
    with pytest.raises(UnsupportedError, match=re.escape(words)):
        fault_in(kernel_of(DIRECT, "gfx942"), replacing(pattern, replacement))


@pytest.mark.parametrize("stray", [0, 2**39, 2**63, 2**64 - 1])
def test_one_lanes_stray_address_is_a_fault_wherever_it_is(stray):
    memory = Memory()
    bases = [memory.add(Buffer(name, np.full(4, ord(name), np.uint8))) for name in "ab"]

    assert memory.load(np.array(bases[::-1], "<u8"), 1).tobytes() == b"ba"
    with pytest.raises(FaultError):
        memory.load(np.array([*bases, stray], "<u8"), 1)
    with pytest.raises(FaultError):
        memory.load(np.array([1, stray], "<u8"), 1)
