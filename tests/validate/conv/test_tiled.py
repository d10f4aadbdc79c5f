"""The tiled form, and the emulator's LDS, barriers and buffers that it needs."""

import re

import pytest

from syncer.amdgpu.checks.run import check
from syncer.config.values import SUPPORTED_GPUS
from syncer.conv.cases.line import parse_name
from syncer.conv.forms import variants
from tests.support.kernels import assembly_of, fault_in, function_of, kernel_of, replacing

SHAPE = "--layout NHWC -n 1 -c 32 -H 4 -W 4 -k 48 -y 2 -x 2 -p 1 -g 2 --form tiled --tiles 1x1"
FORWARD = f"convfp16 -F 1 {SHAPE}"
DIRECT = f"{FORWARD} --lds direct"
ALONE = f"{DIRECT} --waves 1x1"


@pytest.mark.parametrize("gpu", SUPPORTED_GPUS)
def test_it_is_written_as_production_kernels_are(gpu):
    kernel = kernel_of(FORWARD, gpu)
    assembly = assembly_of(kernel)

    assert kernel.workgroup_size == (256 if gpu.startswith("gfx9") else 128)
    for used in (r"buffer_load_(dwordx4|b128)", r"ds_(write|store)_b128", "s_barrier"):
        assert re.search(used, assembly)
    assert ("v_mfma_f32_32x32" in assembly) == gpu.startswith("gfx9")
    assert ("ttmp8" in assembly) == (gpu == "gfx1201")
    assert fault_in(kernel) is None
    assert check(function_of(kernel), gpu).findings == []


@pytest.mark.parametrize(
    ("gpu", "line", "load"),
    [
        ("gfx950", DIRECT, "buffer_load_dwordx4"),
        ("gfx90a", ALONE, "buffer_load_dword "),
        # Memory runs along the rows here, and yet a direct load must take steps.
        ("gfx1030", f"conv -F 4 {SHAPE} --lds direct", "buffer_load_dword "),
    ],
)
def test_direct_loads(gpu, line, load):
    kernel = kernel_of(line, gpu)

    assert re.search(f"{load}.* lds", assembly_of(kernel))
    assert fault_in(kernel) is None


@pytest.mark.parametrize(
    ("gpu", "line"),
    [
        ("gfx908", f"convbfp16 -F 2 {SHAPE} --waves 4x1 --tile-size 16"),
        ("gfx1100", f"convint8 -F 1 {SHAPE.replace('NHWC', 'NCHW')} --waves 1x2 --stages 2"),
    ],
)
def test_transposed_and_scalar_chunks(gpu, line):
    assert fault_in(kernel_of(line, gpu)) is None


@pytest.mark.parametrize(
    ("gpu", "line", "pattern", "replacement", "words"),
    [
        ("gfx942", FORWARD, "s_barrier", "", r"`ds_read.* which another wave writes by `ds_write"),
        (
            *("gfx942", FORWARD, "(?s)(.*)s_barrier", r"\1"),
            r"`ds_write.* which another wave reads by `ds_read",
        ),
        ("gfx942", FORWARD, r"s_waitcnt lgkmcnt\(0\)\s+(?=s_barrier)", "", "no wait and barrier"),
        ("gfx1201", FORWARD, "s_barrier_signal -1", "", "without its signal"),
        ("gfx1201", FORWARD, "s_barrier_wait -1", "", "another wave writes"),
        ("gfx950", DIRECT, r"(?s)(lds.*?)s_waitcnt vmcnt\(0\)", r"\1s_nop 0 ;", "still be loading"),
        ("gfx90a", ALONE, r"(?s)(lds.*)s_waitcnt vmcnt\(0\)", r"\1s_nop 0 ;", "still be loading"),
        (
            "gfx942",
            FORWARD,
            r"(?s)(group_segment_fixed_size) \d+(.*\1:) \d+",
            r"\1 64\2 64",
            "goes outside LDS",
        ),
        ("gfx942", FORWARD, "0x27000", "0x7000", "has no format"),
        ("gfx1100", FORWARD, "0x31027000", "0x21027000", "outside the"),
    ],
)
def test_an_injected_fault_is_named(gpu, line, pattern, replacement, words):
    assert re.search(words, fault_in(kernel_of(line, gpu), replacing(pattern, replacement)))


def test_no_result_is_named_for_direct_loads_that_it_lacks():
    names = {gpu: str(variants(parse_name(DIRECT), gpu)[0]) for gpu in ("gfx942", "gfx1100")}

    assert [gpu for gpu, name in names.items() if "--lds direct" in name] == ["gfx942"]
