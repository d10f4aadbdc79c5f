"""Kernels that share a module, the processes that inspect them, and the LLVM that they are for."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from syncer.fork.session import cache_directory
from syncer.validate.validators.conv import inspection
from tests.support.kernels import editing_llc
from tests.support.repos import Script
from tests.support.validation import only, outcomes, tools

SMALL = "-F 1 --layout NHWC -n 1 -c 8 -H 3 -W 3 -k 4 -y 1 -x 1"
FOUR = [f"{word} {SMALL} --form direct" for word in ("conv", "convfp16", "convbfp16", "convint8")]
SIX = [*FOUR, f"conv {SMALL} --form matrix", f"convfp16 {SMALL} --form tiled --tiles 1x1"]
TILED = SIX[-1]
PASS = ("passed", "emulated")


@pytest.fixture
def validate(world, monkeypatch):
    monkeypatch.setattr("syncer.validate.validators.conv.validator._BATCHES_A_CORE", 1)

    def run(toolchain, cases, status=0, arch="gfx942"):
        options = [word for case in cases for word in ("--case", case)]
        options += ["--toolchain", toolchain, "--arch", arch, "-j1"]
        return world.json("validate", *options, status=status)

    return run


def wrapped_llc(world, before):
    """LLVM 22 behind some lines of shell, which have the module in $source."""
    head = "#!/bin/sh\nsource=/dev/null; for word; do case $word in *.ll) source=$word;; esac; done"
    world.fork.write({"build/llc": Script(f'{head}\n{before}\nexec {tools(22)}/llc "$@"\n')})
    return "build"


def shell(command, cwd):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.check_output(command, shell=True, cwd=cwd, env={"PATH": path}, text=True)


def test_six_kernels_take_one_run_of_llc(validate, world):
    toolchain = wrapped_llc(world, f"grep -q conv_5 $source && echo >> {world.root}/runs")

    assert outcomes(validate(toolchain, SIX)) == [PASS] * 6
    assert (world.root / "runs").read_text() == "\n"


def test_only_bytes_that_have_not_passed_before_are_checked(validate, world, monkeypatch):
    inspected, real = [], inspection.inspect
    monkeypatch.setattr(
        inspection,
        "inspect",
        lambda task, watch: inspected.extend(task.subjects) or real(task, watch),
    )
    first = validate(tools(22), FOUR[::3]).json["results"]
    inspected.clear()

    changed = editing_llc(world, "s/v_fmac_f32_e32(.*)/v_fmac_f32_e64\\1/")
    second = validate(changed, FOUR[::-3]).json["results"]

    assert [plan.case.type for plan in inspected] == ["f32"]
    assert [(r["level"], r["code"] in [old["code"] for old in first]) for r in second] == [
        ("emulated", True),
        ("emulated", False),
    ]


def test_a_crash_is_blamed_on_its_own_kernel(validate, world):
    toolchain = wrapped_llc(world, "grep -q '^; convbfp16' $source && kill -ABRT $$")

    assert outcomes(validate(toolchain, FOUR, status=1)) == [PASS, PASS, ("failed", None), PASS]


def test_a_crash_that_needs_the_other_kernels_is_not_lost(validate, world):
    crash = "echo \"Running pass 'X' on function '@conv_1'\"; kill -ABRT $$"
    toolchain = wrapped_llc(world, f"grep -q conv_3 $source && {{ {crash}; }}")

    result = only(validate(toolchain, FOUR, status=1), "failed")

    assert result["case"].startswith("convfp16")
    assert result["detail"].startswith("only in one module with other kernels: llc crashed")


@pytest.mark.exhaustive
def test_a_finding_has_the_address_in_the_kernels_own_disassembly(validate, world):
    toolchain = editing_llc(world, "/v_mfma/,$ s/s_nop [0-9]+/s_nop 0/")

    result = only(validate(toolchain, SIX[:5], status=1), "failed")

    assert (result["rules"], result["failed_at"]) == (["mfma-to-read"], "compiled")
    _, text, rest = result["detail"].split("`", 2)
    address = int(rest.split()[1].rstrip(")"), 16)
    assert re.search(
        rf"{re.escape(text)} *// {address:012X}:", shell(result["command"], world.root)
    )


def test_a_module_that_fails_throughout_has_only_one_kernel_tried_alone(validate, world):
    editing = editing_llc(world, "/s_waitcnt vmcnt/d")
    counting = f'#!/bin/sh\ncase "$*" in *-verify-machineinstrs*) echo >> {world.root}/runs;; esac'
    real = world.fork.path / editing / "llc"
    world.fork.write({"counted/llc": Script(f'{counting}\nexec {real} "$@"\n')})

    together = validate("counted", FOUR, status=1).json["results"]

    assert (world.root / "runs").read_text() == "\n" * 2
    alone = [only(validate(editing, [case], status=1)) for case in FOUR[2:]]
    assert [r["detail"] for r in together[2:]] == [r["detail"] for r in alone]


def test_a_finding_hides_no_wrong_answer(validate, world):
    toolchain = editing_llc(world, "/s_waitcnt vmcnt/d; s/v_fmac_f32/v_mul_f32/")

    result = only(validate(toolchain, FOUR[:1], status=1))

    assert result["rules"] == ["wait-before-read", "wrong-output"]
    assert result["detail"].endswith("[wait-before-read], and it also breaks wrong-output")


def test_a_worker_process_finds_the_same(validate, world):
    toolchain = editing_llc(world, "s/v_fmac_f32/v_mul_f32/")
    here = validate(toolchain, FOUR[::3], status=1).json["results"]
    (world.fork.path / toolchain / "llc").touch()
    shutil.rmtree(cache_directory() / "kernels")

    with inspection.NUMPY:
        there = validate(toolchain, FOUR[::3], status=1).json["results"]

    assert [result["status"] for result in here] == ["failed", "passed"]
    assert there == here


def test_opt_runs_first_where_it_is_built(validate, world):
    case, toolchain = [f"{TILED} --opt O3"], wrapped_llc(world, "")

    without = only(validate(toolchain, case, status=1))
    world.fork.write({"build/opt": Script("#!/bin/sh\necho 'LLVM ERROR: bad'; exit 1\n")})
    broken = only(validate(toolchain, case, status=1))

    assert (without["status"], without["detail"]) == (
        "not-applicable",
        "there is no opt beside this llc",
    )
    assert broken["detail"] == "opt exited with status 1: LLVM ERROR: bad"
    assert "build/opt -mtriple" in broken["command"]
    assert outcomes(validate(tools(22), case)) == [PASS]


@pytest.mark.exhaustive
def test_the_ir_is_written_for_the_llvm_under_test(validate, world):
    case = "convfp16 -F 1 --layout NCHW -n 2 -c 14 -H 6 -W 5 -k 100 -y 3 -x 2 -p 1 -q 1 -g 2"

    ran = validate(tools(19), [TILED, f"{case} --form spill --tiles 3x4 --vgprs 40"], status=1)

    assert outcomes(ran) == [PASS, ("failed", None)]  # llvm/llvm-project#164911
    written = world.json("kernel", "--arch", "gfx942", "--case", TILED, "--toolchain", tools(19))
    assert "i16 0, i32 %size" in written.json["ir"]
    options = ("--arch", "gfx950", "--case", TILED, "--toolchain", tools(19))
    assert "does not know gfx950" in world.json("kernel", *options, status=2).message


def test_an_llvm_that_deprecates_the_old_triple_gets_the_new_one(validate, world):
    """The warning and the new triple are LLVM 24's."""
    script = f"""
case "$*" in *amdgcn-amd-amdhsa*)
  echo "warning: codegen with no subarch in the target triple is deprecated" >&2;; esac
echo "$1" >> {world.root}/triples
case $1 in -mtriple=amdgpu9.0a-amd-amdhsa) shift; set -- -mtriple=amdgcn-amd-amdhsa "$@"
  sed -i /^target/d $source;; esac"""

    assert outcomes(validate(wrapped_llc(world, script), [TILED], arch="gfx90a")) == [PASS]
    assert (world.root / "triples").read_text().split()[-1] == "-mtriple=amdgpu9.0a-amd-amdhsa"
