"""Code that LLVM 23 and later write, which an older disassembler and the checks must accept."""

import subprocess

import pytest

from syncer.amdgpu.assembly import read_assembly
from syncer.amdgpu.checks.run import check
from syncer.process import Processes
from syncer.validate.executor import Executor
from syncer.validate.validators.conv.decoding import find_decoder
from tests.support.validation import tools


def decoded(source, gpu):
    argv = [tools(22) / "llvm-mc", "--triple=amdgcn-amd-amdhsa", f"--mcpu={gpu}", "--filetype=obj"]
    code = subprocess.check_output(argv, input=f"conv:\n{source}\n".encode())
    with Processes() as processes:
        return find_decoder(None, gpu).decode(code, None, Executor(processes, {}, 60), 60)


def test_the_halves_of_a_register_are_read_on_gfx12():
    found = decoded(".long 0x7f083909", "gfx1201")

    assert "v_mov_b16_e32 v4.h, v9.l" in found.text
    assert not found.faults


@pytest.mark.parametrize(
    ("gpu", "sources", "is_refused"),
    [
        ("gfx1201", (4, 9), False),
        ("gfx1201", (5, 8), False),
        ("gfx1201", (4, 12), True),
        ("gfx1100", (4, 9), True),
    ],
)
def test_a_vopd_pair_may_read_one_register_twice_on_gfx12(gpu, sources, is_refused):
    second = 256 + sources[0] | sources[1] << 9

    found = decoded(f".long 0xc8c61104, {second}", gpu)

    pair = f"v_dual_mul_f32 v0, v4, v8 :: v_dual_mul_f32 v1, v{sources[0]}, v{sources[1]}"
    assert pair in found.text
    assert list(found.faults) == [pair] * is_refused


@pytest.mark.parametrize(("younger", "rules"), [(62, ["wait-before-read"]), (63, [])])
def test_a_full_counter_stands_for_a_wait(younger, rules):
    loads = (f"global_load_dword v{number}, v[100:101], off" for number in range(younger + 1))
    lines = ["conv:", *loads, "v_mov_b32 v99, v0", "s_endpgm", ".Lfunc_end0:"]

    [function] = read_assembly("\n".join([".type conv,@function", *lines])).values()

    assert [finding.rule for finding in check(function, "gfx950").findings] == rules
