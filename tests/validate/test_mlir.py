"""The validator `mlir`, on Debian's MLIR."""

import shlex
import subprocess

import pytest

from tests.support.repos import Script
from tests.support.validation import ONE_KERNEL, only, outcomes, toml, tools
from tests.support.world import require, syncer

SIZES = "-f NHWC -I NCHW -O NHWC -n 2 -c 6 -H 5 -W 4 -k 10 -y 3 -x 2 -p 1 -u 2 -j 2 -g 2"
CASE = f"convfp16 -F 1 {SIZES}"
TOOLS = ("llc", "opt", "mlir-opt", "mlir-translate")


@pytest.fixture
def validate(world):
    require("mlir-opt-22")
    world.configure()

    def run(case, gpu, toolchain=None, status=0):
        options = ("--validator", "mlir", "--toolchain", toolchain or tools(22), "--arch", gpu)
        return world.json("validate", *options, "--case", case, status=status)

    return run


def wrapping(edit, version=22):
    """The files of a toolchain whose mlir-opt's output goes through a sed script."""
    real = tools(version)
    files = {name: Script(f'#!/bin/sh\nexec {real}/{name} "$@"\n') for name in TOOLS}
    files["mlir-opt"] = Script(
        f'#!/bin/sh\n{real}/mlir-opt "$@" || exit\nfor output; do :; done\n'
        f"case $output in *.mlir) sed -i -E '{edit}' \"$output\";; esac\n"
    )
    return {f"mlir/{name}": script for name, script in files.items()}


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("version", "gpu", "case"),
    [
        (22, "gfx942", f"convfp16 -F 6 {SIZES}"),
        (22, "gfx1201", f"convbfp16 -F 1 {SIZES} --epilogue bias,leaky,clamp"),
        (22, "gfx950", f"convint8 {SIZES} --epilogue bias,relu,clamp"),
        (19, "gfx90a", f"convbfp16 {SIZES}"),
        (19, "gfx1100", f"convint8 {SIZES} --epilogue bias,scale,requantize"),
    ],
)
def test_both_forms_give_numpys_answer(validate, version, gpu, case):
    require(f"mlir-opt-{version}")

    ran = validate(case, gpu, tools(version))

    assert set(outcomes(ran)) == {("passed", "emulated")}
    assert {result["case"].split()[-1] for result in ran.json["results"]} == {"direct", "tiled"}


def test_what_an_older_mlir_lacks_is_not_its_fault(validate):
    require("mlir-opt-19")

    wmma = validate(f"{CASE} --form tiled", "gfx1201", tools(19), status=1)
    gpu = validate(f"{CASE} --form matrix", "gfx950", tools(19), status=1)

    assert "too old" in only(wmma, "not-applicable")["detail"]
    assert "does not know gfx950" in only(gpu, "error")["detail"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("form", "edit", "words"),
    [
        ("tiled", "/rocdl.s?.?barrier/d", "lds-race"),
        ("tiled", r"s/(rocdl.mfma\S*) (%\w+), (%\w+)/\1 \3, \2/", "wrong-output"),
        ("direct", "s/llvm.fadd/llvm.fsub/", "wrong-output"),
        ("direct", "s/llvm.fadd/llvm.frob/", "mlir-translate exited with status 1"),
        ("direct", "d", "mlir-opt exited with status 0, but wrote no"),
    ],
)
def test_a_fault_in_a_lowering_is_caught(validate, world, form, edit, words):
    world.fork.write(wrapping(edit))

    failure = only(validate(f"{CASE} --form {form}", "gfx942", "mlir", status=1), "failed")

    assert words in (*failure["rules"], failure["detail"][: len(words)])


def test_a_failures_command_prints_the_assembly(validate, world):
    world.fork.write(wrapping("s/llvm.fadd/llvm.fsub/"))
    failure = only(validate(f"{CASE} --form direct", "gfx942", "mlir", status=1))
    first, rest = failure["command"].split(" | ", 1)

    source = syncer(*shlex.split(first)[1:]).out
    printed = subprocess.run(rest, shell=True, input=source, text=True, capture_output=True)

    assert "linalg.conv_2d_nhwc_fhwc" in source
    assert ".amdhsa_kernel conv" in printed.stdout


def test_a_toolchain_without_mlir_is_an_error(validate, world):
    world.fork.write({"mlir/llc": wrapping("")["mlir/llc"]})

    assert "no mlir-opt beside" in validate(CASE, "gfx942", "mlir", status=1).message


def test_it_can_be_kept_for_the_picks_that_change_mlir(world):
    require("mlir-opt-22")
    world.fork.commit("A compiler", {**wrapping(""), "one.txt": f"{CASE} --form direct"})
    build = toml([["sh", "-c", "cp mlir/llc mlir/opt mlir/mlir-* {build}"]])
    world.configure(
        f'[validate]\ngpus = ["gfx942"]\n[build]\ncommands = {build}\n{ONE_KERNEL}'
        '[validator.mlir]\nonly_for = ["mlir"]\ncases = ["one.txt"]\n'
    )

    def validators_after(path):
        world.fork.commit("A pick", {world.place(path): "int changed;\n"})
        ran = world.json("validate", status=None)
        return {result["validator"] for result in ran.json["results"]}

    world.fork.git("checkout", "-qb", "fix")
    assert validators_after("llvm/lib/Target/AMDGPU/Waits.cpp") == {"conv"}
    assert validators_after("mlir/lib/Conversion/AMDGPUToROCDL.cpp") == {"conv", "mlir"}


def test_its_tools_are_built_only_for_those_picks(world):
    require("mlir-opt-22")
    require("ninja")
    names = ("llc", "opt", "mlir-opt", "mlir-translate")
    rules = "rule copy\n  command = cp $in $out\n"
    rules += "".join(f"build bin/{name}: copy ../mlir/{name}\n" for name in names)
    files = {**wrapping(""), "rules.ninja": rules, "one.txt": f"{CASE} --form direct"}
    world.fork.commit("A compiler", files)
    build = [["cp", "rules.ninja", "{build}/build.ninja"], ["ninja", "-C", "{build}", "bin/llc"]]
    world.configure(
        f'[validate]\ngpus = ["gfx942"]\n[build]\ncommands = {toml(build)}\n{ONE_KERNEL}'
        '[validator.mlir]\nonly_for = ["mlir"]\ncases = ["one.txt"]\n'
    )

    def built_after(path):
        world.fork.commit("A pick", {world.place(path): "int changed;\n"})
        world.json("validate", status=None)
        return {file.name for file in world.fork.path.glob(".git/syncer/build/source/build/bin/*")}

    world.fork.git("checkout", "-qb", "fix")
    assert built_after("llvm/lib/Target/AMDGPU/Waits.cpp") == {"llc"}
    assert built_after("mlir/lib/Conversion/AMDGPUToROCDL.cpp") == set(names)
