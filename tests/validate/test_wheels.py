"""The validators `iree` and `triton`, on those projects' wheels."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.repos import Script
from tests.support.validation import ONE_KERNEL, only, outcomes, tools
from tests.support.world import syncer

SIZES = "-f NHWC -I NHWC -O NCHW -n 2 -c 6 -H 5 -W 4 -k 10 -y 3 -x 2 -p 1 -u 2 -j 2 -g 2"
CASE = f"convfp16 -F 1 {SIZES}"
FUSED = f"convint8 {SIZES} --epilogue bias,scale,relu,requantize"


@pytest.fixture
def wheels(world):
    """A Python environment that has both wheels, which are no dependency of syncer's."""
    if not os.environ.get("WHEELS"):
        pytest.skip("set WHEELS to a venv that has iree-base-compiler and triton")
    environment = Path(os.environ["WHEELS"])
    world.configure()
    return environment


def validate(world, validator, toolchain, case=CASE, gpu="gfx942", status=0):
    options = ("--validator", validator, "--toolchain", toolchain, "--arch", gpu, "-j1")
    return world.json("validate", *options, "--case", case, status=status)


def wrapping_iree(world, wheels, after):
    """A toolchain whose iree-compile runs a shell command once it has compiled."""
    [real] = wheels.glob("lib/*/site-packages/iree/compiler/_mlir_libs/iree-compile")
    script = f'#!/bin/sh\n{real} "$@" || exit\n[ "$1" = --version ] || {after}\n'
    world.fork.write({"iree/tools/iree-compile": Script(script)})
    return "iree"


@pytest.mark.parametrize("validator", ["iree", "triton"])
@pytest.mark.parametrize(
    ("gpu", "cases"),
    [
        ("gfx942", f"convfp16 -F 2 {SIZES}\n{FUSED}"),
        pytest.param("gfx1201", f"convbfp16 -F 5 {SIZES}", marks=pytest.mark.exhaustive),
    ],
)
def test_it_gives_numpys_answer(world, wheels, validator, gpu, cases):
    assert outcomes(validate(world, validator, wheels, cases, gpu)) == [("passed", "emulated")] * 2


@pytest.mark.exhaustive
@pytest.mark.parametrize("validator", ["iree", "triton"])
def test_a_gpu_that_it_does_not_know_is_not_a_failure(world, wheels, validator):
    ran = validate(world, validator, wheels, gpu="gfx999,gfx942", status=1)

    assert "does not know gfx999" in only(ran, "error")["detail"]
    assert only(ran, "passed")["arch"] == "gfx942"


@pytest.mark.exhaustive
def test_the_installed_wheels_are_used_without_a_toolchain(world, wheels, monkeypatch):
    monkeypatch.syspath_prepend(next(wheels.glob("lib/*/site-packages")))

    ran = world.json("validate", "--validator", "iree,triton", "--case", CASE, "--arch", "gfx950")

    assert outcomes(ran) == [("passed", "emulated")] * 2


@pytest.mark.exhaustive
def test_a_real_bug_in_tritons_llvm_is_caught(world, wheels):
    """Triton 3.9's LLVM drops a fence's wait at the head of a loop: llvm/llvm-project#220357."""
    case = "convfp16 -F 4 -f NHWC -I NHWC -O NHWC -n 16 -c 16 -H 4 -W 4 -k 32 -y 3 -x 3 -p 1 -q 1"

    ran = validate(world, "triton", wheels, f"{case} --shapes runtime", "gfx1100", status=1)

    assert only(ran)["rules"] == ["lds-race"]


def test_iree_may_fill_its_padding_and_need_not_read_the_whole_image(world, wheels):
    layouts = "-F 1 -f NHWC -I NHWC -O NHWC"
    filled = f"convbfp16 {layouts} -n 3 -c 33 -H 9 -W 2 -k 12 -y 1 -x 1 -q 1 -u 2 -v 3 -g 3"
    cut = f"convfp16 {layouts} -n 2 -c 6 -H 9 -W 4 -k 6 -y 2 -x 3 -u 2 -v 3 -l 3"

    ran = validate(world, "iree", wheels, f"{filled}\n{cut}")

    assert outcomes(ran) == [("passed", "emulated")] * 2


def test_irees_own_grid_is_followed(world, wheels):
    one_workgroup = r"sed -i -E 's/workgroups\(\[[^]]*\]\)/workgroups([%c1, %c1, %c1])/' host.mlir"
    toolchain = wrapping_iree(world, wheels, one_workgroup)

    failure = only(validate(world, "iree", toolchain, status=1))

    assert "never written" in failure["detail"]
    assert "linalg.generic" in syncer(*shlex.split(failure["command"].split(" | ")[0])[1:]).out


@pytest.mark.exhaustive
def test_host_code_that_syncer_cannot_follow_is_not_irees_fault(world, wheels):
    toolchain = wrapping_iree(world, wheels, "echo hal.command_buffer.fill_buffer >> host.mlir")

    assert "cannot follow" in only(validate(world, "iree", toolchain, status=1), "error")["detail"]


def triton_that(world, statement):
    """A directory that holds a package `triton`, whose import runs a statement."""
    files = {"__init__.py": statement, "_C/libtriton.so": Script("")}
    world.fork.write({f"python/triton/{name}": content for name, content in files.items()})
    world.configure()
    return "python"


def test_a_triton_that_crashes_fails_each_case_with_its_own_log(world):
    toolchain = triton_that(world, "import sys; raise RuntimeError(f'{len(sys.argv) - 1} given')")

    ran = validate(world, "triton", toolchain, f"{CASE}\n{FUSED}", status=1)

    assert outcomes(ran) == [("failed", None)] * 2
    for result in ran.json["results"]:
        assert result["detail"].endswith("RuntimeError: 1 given")
        assert "RuntimeError: 1 given" in subprocess.getoutput(result["command"])


def test_a_triton_that_cannot_be_imported_is_an_error(world):
    ran = validate(world, "triton", triton_that(world, "import no_such_module"), status=1)

    assert "cannot be imported" in only(ran, "error")["detail"]


@pytest.mark.parametrize("validator", ["iree", "triton"])
def test_a_toolchain_without_the_compiler_is_an_error(world, validator):
    world.configure()

    assert outcomes(validate(world, validator, tools(22), status=1)) == [("error", None)]


def test_a_named_case_runs_on_the_compiler_that_the_config_has(world):
    packages = triton_that(world, "raise RuntimeError")
    llc = Script(f'#!/bin/sh\nexec {tools(22)}/llc "$@"\n')
    world.fork.write({f"{packages}/triton/_C/llc": llc})
    settings = f'[validate]\ntoolchain = "{packages}"\nvalidators = ["conv"]\n'
    world.configure(f"{settings}{ONE_KERNEL}[validator.triton]\n")

    ran = world.json("validate", "--case", f"{CASE} --form direct", "--arch", "gfx942", status=1)

    assert [result["validator"] for result in ran.json["results"]] == ["conv", "triton"]
    assert not ran.json["only_own_kernels"]


def test_a_pass_of_syncers_kernel_does_not_speak_for_the_users(world):
    world.configure(f'[validate]\ngpus = ["gfx942"]\n{ONE_KERNEL}')
    warning = "says nothing about the kernel that your compiler makes"

    named = world.syncer("validate", "--toolchain", tools(22), "--case", f"{CASE} --form direct")

    assert warning in " ".join(named.out.split())
    assert "your compiler" not in world.syncer("validate", "--toolchain", tools(22)).out


def test_a_compiler_is_built_apart_where_the_machine_can(world):
    triton_that(world, "raise RuntimeError('built')")
    world.fork.commit("Triton", {"one.txt": CASE})
    build = 'commands = [["cp", "-r", "python/triton", "{build}"]]\n'

    def run(need):
        table = f'[validator.triton]\ncases = ["one.txt"]\n[validator.triton.build]\n{build}'
        world.configure(f'[validate]\ngpus = ["gfx942"]\n{table}needs = [["{need}"]]\n')
        return world.json("validate", status=1)

    assert only(run("false"))["status"] == "not-run"
    assert only(run("true"))["detail"].endswith("RuntimeError: built")
