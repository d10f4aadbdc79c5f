"""A pass is earned: each changed file is compiled, and LLVM's own tests run, in every layout."""

import random
import subprocess
from pathlib import Path

import pytest

from tests.support.llvm import (
    CMAKE,
    LOADS,
    MORE_WAITS,
    RUN,
    TESTS,
    WAITS,
    add_llvm,
    built_tools,
    by_case,
    checking_for,
    configure,
    in_layout,
    kernel,
)
from tests.support.validation import only

X86, DIALECT = "llvm/lib/Target/X86/Isel.c", "mlir/lib/Dialect.c"
HARMLESS = {"llvm/include/Options.h": "extern char *Waits, *Loads;\n"}
BROKEN_BY_MORE_WAITS = "s_load_dword s4\n; CHECK-NEXT: v_mov"
OLD = {
    f"{TESTS}/fine.ll": checking_for("s_endpgm"),
    f"{TESTS}/adjacent.ll": checking_for(BROKEN_BY_MORE_WAITS),
    "llvm/test/CodeGen/X86/other.ll": "; RUN: false\n",
    "mlir/test/Dialect/AMDGPU/ops.mlir": "// RUN: mlir-opt | FileCheck %s\n// CHECK: first\n",
    "mlir/test/Dialect/SPIRV/other.mlir": "// RUN: false\n",
    "llvm/include/Unused.h": "int unused;\n",
}
SMOKE = (
    '[validator.smoke]\nkind = "command"\nrun = ["{tools}/llc", "--version", "-mcpu={arch}"]\n'
    'pattern = "LLVM"\n[validator.script]\nkind = "command"\nrun = ["echo", "{arch}"]\n'
    'pattern = "gfx"\n'
)
LAYOUTS = ("pin", "subtree", "plain")


def forked(world, layout="subtree", files=None, validators=("lit", "smoke"), **options):
    in_layout(add_llvm(world, {**OLD, **(files or {})}), layout)
    configure(world, SMOKE, validators, **options)
    return world


def picked(world, number, files):
    world.land(number, files)
    world.json("pick", number, "--branch", f"pr-{number}")
    return f"pr-{number}"


def statuses(ran):
    return {name: result["status"] for name, result in by_case(ran).items()}


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(("layout", "seed"), [(name, n) for n in range(3) for name in LAYOUTS])
def test_a_broken_file_passes_only_if_it_is_outside_the_configuration_and_named(
    bare_world, layout, seed
):
    chance = random.Random(f"{layout} {seed}")
    has_mlir, is_ninja = chance.random() < 0.7, chance.random() < 0.7
    cmake = [word for word in CMAKE if has_mlir or "mlir" not in word]
    commands = [[*cmake, "{llvm}/llvm"], ["ninja", "-C", "{build}", "llc"]]
    if not is_ninja:
        commands[0][2:3] = ["Unix Makefiles", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
        commands[1] = ["make", "-C", "{build}", "llc", "FileCheck"]
    validators = chance.choice([["smoke"], ["script"], ["lit", "smoke"], ["smoke", "script"]])
    world = forked(bare_world, layout, validators=validators, commands=commands)
    of_mlir = [DIALECT, "mlir/include/Dialect.h", "mlir/include/Types.h"]
    covered = [WAITS, "llvm/include/Options.h", "llvm/tools/real.c", *(of_mlir * has_mlir)]
    outside = [X86, "llvm/include/Unused.h", *(of_mlir * (not has_mlir))]

    for number, path in enumerate([*chance.sample(covered, 3), chance.choice(outside)], 1):
        # Alone, a file outside the configuration would block as all that the branch changes.
        beside = {LOADS: world.upstream.read("HEAD", LOADS) + f"\n// {number}\n"}
        world.land(number, {path: "not C\n", **beside})
        world.json("pick", number, "--branch", f"pr-{number}")
        world.upstream.git("reset", "-q", "--hard", "HEAD^")

        ran = world.json("validate", f"pr-{number}", "--quick", status=int(path in covered))

        if path in covered:
            assert only(ran, "failed")["validator"] == "build", path
        else:
            assert [item["path"] for item in ran.json["unchecked"]] == [world.place(path)]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("layout", [*LAYOUTS, "patch files"])
def test_a_pick_that_breaks_a_test_which_it_does_not_touch_fails(bare_world, layout):
    world = forked(bare_world, layout)
    branch = picked(world, 1, MORE_WAITS)

    quick = world.json("validate", branch, "--quick")
    assert (statuses(quick), quick.json["left_out"]) == ({}, [TESTS])
    assert world.json("propose", branch, "--dry-run", "--offline").json["verdict"] == "incomplete"
    ran = world.json("validate", branch, status=1)

    assert statuses(ran) == {"fine.ll": "passed", "adjacent.ll": "failed"}
    assert world.json("propose", branch, "--dry-run", "--offline").json["verdict"] == "failed"
    # The target was built to see whose fault it is, and the command still shows the failure.
    assert subprocess.run(
        only(ran, "failed")["command"], shell=True, capture_output=True
    ).returncode


@pytest.mark.exhaustive
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_project_has_its_own_directories(bare_world, layout):
    world = forked(bare_world, layout)

    good = world.json("validate", picked(world, 1, HARMLESS))
    assert (set(statuses(good)), "mlir-opt" in built_tools(world)) == (
        {"fine.ll", "adjacent.ll"},
        False,
    )
    assert world.json("propose", "pr-1", "--dry-run", "--offline").json["verdict"] == "passed"
    second = '#include <stdio.h>\nint main(void) { return puts("second") < 0; }\n'
    bad = world.json("validate", picked(world, 2, {DIALECT: second}), status=1)
    assert statuses(bad) == {"ops.mlir": "failed"}
    outside = world.json("validate", picked(world, 3, {X86: "int Changed;\n"}), status=1)
    assert (outside.json["verdict"], statuses(outside)) == ("incomplete", {})


@pytest.mark.exhaustive
def test_a_failure_of_the_branchs_own_test_spares_the_directories(bare_world):
    world = forked(bare_world)

    branch = picked(world, 1, {**HARMLESS, f"{TESTS}/new.ll": checking_for("v_never")})
    ran = world.json("validate", branch, status=1)

    assert statuses(ran) == {"new.ll": "failed", "AMDGPU": "not-run"}
    assert "The first to fail is" in ran.err


@pytest.mark.exhaustive
def test_a_failing_run_line_excuses_no_later_one(bare_world):
    stale = RUN.replace("%s\n", "%s --check-prefix=OLD\n") + "; OLD: v_never\n"
    two = f"{stale}{RUN}; CHECK: {BROKEN_BY_MORE_WAITS}\n{kernel('f')}"
    world = forked(bare_world, files={f"{TESTS}/adjacent.ll": two})

    harmless = world.json("validate", picked(world, 1, HARMLESS))
    harmful = world.json("validate", picked(world, 2, MORE_WAITS), status=1)

    assert [by_case(ran)["adjacent.ll"]["inherited"] for ran in (harmless, harmful)] == [
        True,
        False,
    ]
    assert "RUN line 3" in by_case(harmful)["adjacent.ll"]["counts"]
    assert "were undone" not in harmless.err + harmful.err


@pytest.mark.exhaustive
def test_a_time_out_is_never_inherited(bare_world):
    world = forked(bare_world, files={"llvm/test/slow/t.ll": "; RUN: sleep 60\n"})
    configure(world, f'{SMOKE}[validator.lit]\npaths = ["llvm/test/slow"]\ntimeout = 1\n', ["lit"])

    result = only(world.json("validate", picked(world, 1, HARMLESS), status=1))

    assert (result["timed_out"], result["inherited"]) == (True, False)


@pytest.mark.exhaustive
def test_a_command_gets_the_tools_of_the_commit_under_test(bare_world):
    world = forked(bare_world)
    check = '[validator.own]\nkind = "command"\nrun = ["{tools}/mlir-opt"]\npattern = "first"\n'
    configure(world, SMOKE + check, ["smoke", "own"])
    world.json("validate", "develop")
    second = '#include <stdio.h>\nint main(void) { return puts("second") < 0; }\n'

    ran = world.json("validate", picked(world, 1, {DIALECT: second}), status=1)

    assert only(ran, "failed")["validator"] == "own"
    world.json("validate", picked(world, 2, HARMLESS), "--validator", "smoke")
    assert "mlir-opt" not in built_tools(world)


@pytest.mark.exhaustive
def test_neither_a_name_nor_a_release_makes_a_branchs_changes_vanish(bare_world):
    world = forked(bare_world, "plain")
    world.layout += '\nbranches = ["release/*"]'
    configure(world, SMOKE, ["lit", "smoke"])
    world.fork.git("switch", "-qc", "topic")
    world.patch("Add a test that fails", {f"{TESTS}/new.ll": checking_for("v_never")})
    world.fork.git("branch", "release/7.0-hotfix")

    for name in ("topic", "release/7.0-hotfix"):
        assert statuses(world.json("validate", name, status=1)) == {"new.ll": "failed"}


@pytest.mark.exhaustive
def test_pick_build_compiles_what_the_series_changes_and_names_the_rest(bare_world):
    world = forked(bare_world, "pin")
    world.land(1, {DIALECT: "not C\n"})
    world.land(2, {X86: "not C\n"})

    assert world.plan(1, "--build", status=1).json["build"]["status"] == "failed"
    outside = world.plan(2, "--build").json["build"]
    assert (outside["status"], outside["detail"]) == ("not-run", f"[build] does not compile {X86}")


@pytest.mark.exhaustive
def test_a_pin_is_judged_with_the_commands_of_the_first_presets(bare_world):
    llvm = "{build}/llvm-project"
    commands = [
        ["git", "init", "--quiet", llvm],
        ["git", "-C", llvm, "fetch", "--depth=1", "{pin_url}", "{pin}"],
        ["git", "-C", llvm, "checkout", "--quiet", "--detach", "{pin}"],
        [*CMAKE, f"{llvm}/llvm"],
        ["ninja", "-C", "{build}", "llc"],
    ]
    world = forked(bare_world, "pin", commands=commands)

    world.json("validate", picked(world, 1, HARMLESS))
    ran = world.json("validate", picked(world, 2, {DIALECT: "not C\n"}), status=1)

    assert only(ran, "failed")["validator"] == "build"
    assert "Dialect.c" in Path(ran.json["toolchain"]["build_log"]).read_text()
