"""The branch's own tests, through real lit, and what nothing checked."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from syncer.validate.validators.lit.test_file import possible_targets, tools_under_test
from tests.support.llvm import (
    CMAKE,
    MORE_WAITS,
    NO_DIRECTORIES,
    RUN,
    TESTS,
    add_llvm,
    built_tools,
    by_case,
    checking_for,
    configure,
    kernel,
    real_tools,
)
from tests.support.repos import Repo
from tests.support.world import syncer

X86 = "llvm/lib/Target/X86/Isel.c"
DIALECT = "mlir/lib/Dialect.c"
SECOND = '#include <stdio.h>\nint main(void) { return puts("second") < 0; }\n'
OLD = {
    f"{TESTS}/old/fine.ll": checking_for("s_endpgm"),
    f"{TESTS}/old/broken.ll": checking_for("v_never"),
    f"{TESTS}/old/adjacent.ll": checking_for("s_load_dword s4\n; CHECK-NEXT: v_mov"),
    f"{TESTS}/old/Inputs/data.ll": "; RUN: false\n",
}


@pytest.fixture
def world(bare_world):
    configure(add_llvm(bare_world, OLD).vendor())
    return bare_world


def validate(world, files, *options, status=0):
    world.land(1, files)
    world.pick(1)
    return world.json("validate", "fix", *options, status=status)


def unchecked(ran):
    return {item["path"].rpartition("/")[2]: item["kind"] for item in ran.json["unchecked"]}


def test_each_test_of_the_branch_has_a_result_and_only_its_tools_are_built(world, monkeypatch):
    monkeypatch.setenv("LIT_OPTS", "--no-execute")
    # The machine's own llvm-objdump must not stand in for the one that the build lacks.
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{real_tools()}")
    tests = {
        "passes.ll": checking_for("s_endpgm"),
        "fails.ll": checking_for("v_never"),
        "opt.ll": "; RUN: opt -S %s \\\n; RUN:   | FileCheck %s\n; CHECK: ModuleID\n",
        "x86.ll": checking_for("v_never", "; REQUIRES: x86-registered-target\n"),
        "xfail.ll": checking_for("v_never", "; XFAIL: *\n"),
        "xpass.ll": checking_for("s_endpgm", "; XFAIL: *\n"),
        "objdump.ll": "; RUN: llvm-objdump --version\n",
        "typo.ll": "; RUN: no-such-program %s\n",
        "reads.ll": "; RUN: cat %S/Inputs/data.ll\n",
        "Inputs/data.ll": "; RUN: false\n",
        "Inputs/unread.ll": "\n",
    }

    ran = validate(world, {f"{TESTS}/{name}": text for name, text in tests.items()}, status=1)

    results = by_case(ran)
    assert {name: result["status"] for name, result in results.items()} == {
        **dict.fromkeys(("passes.ll", "opt.ll", "reads.ll"), "passed"),
        **dict.fromkeys(("fails.ll", "xpass.ll"), "failed"),
        **dict.fromkeys(("x86.ll", "xfail.ll"), "not-applicable"),
        **dict.fromkeys(("objdump.ll", "typo.ll"), "error"),
    }
    path = world.place(f"{TESTS}/fails.ll")
    assert (results["fails.ll"]["case"], results["fails.ll"]["inherited"]) == (path, False)
    assert results["fails.ll"]["detail"] == (
        f"{path}:2:10: error: CHECK: expected string not found in input"
    )
    assert results["objdump.ll"]["detail"] == "the build has no llvm-objdump"
    assert results["typo.ll"]["detail"] == "there is no no-such-program"
    assert set(unchecked(ran)) == {"x86.ll", "xfail.ll", "objdump.ll", "typo.ll", "unread.ll"}
    assert {"opt", "llvm-mc", "mlir-opt"} & built_tools(world) == {"opt"}
    again = world.json(*shlex.split(results["fails.ll"]["reproduce"])[1:], status=1)
    assert by_case(again)["fails.ll"]["status"] == "failed"


@pytest.mark.exhaustive
def test_a_pick_outside_the_configuration_is_no_pass_by_itself(world):
    ran = validate(world, {X86: "int Changed;\n"}, status=1)

    assert (ran.json["verdict"], unchecked(ran)) == ("incomplete", {"Isel.c": "source"})
    proposal = world.json("propose", "fix", "--dry-run", "--offline").json
    assert proposal["verdict"] == "incomplete"
    assert f"no local validator built: `{world.place(X86)}`" in proposal["body"]

    test = {"mlir/test/t.mlir": "// RUN: mlir-opt | FileCheck %s\n// CHECK: second\n"}
    world.land(2, {DIALECT: SECOND, **test})
    world.pick(2)
    ran = world.json("validate", "fix")
    assert (by_case(ran)["t.mlir"]["status"], unchecked(ran)) == ("passed", {"Isel.c": "source"})


@pytest.mark.exhaustive
def test_the_pr_names_what_nothing_checked_also_from_another_machine(world, hub):
    configure(world, NO_DIRECTORIES)
    files = {
        **MORE_WAITS,
        "llvm/include/Options.h": "extern char *Waits, *Loads;\n",
        "llvm/include/Unused.h": "int unused;\n",
        "llvm/docs/Notes.rst": "Nothing to check\n",
        X86: "int Changed;\n",
        "llvm/lib/Target/X86/CMakeLists.txt": "never read\n",
        "llvm/paths.cmake": world.read("llvm/paths.cmake", "develop") + "\n",
        "mlir/x": None,
        "clang/test/builtin.ll": "; RUN: %clang_cc1 %s\n",
        "llvm/unittests/Test.cpp": "TEST(a, b) {}\n",
    }

    ran = validate(world, files)

    sources, tests = ("Unused.h", "Isel.c", "CMakeLists.txt", "x"), ("builtin.ll", "Test.cpp")
    assert unchecked(ran) == dict.fromkeys(sources, "source") | dict.fromkeys(tests, "test")
    assert f"built by no validator: {world.place('llvm/')}" in world.syncer("validate", "fix").out
    world.json("propose", "fix")
    shutil.rmtree(world.fork.path / ".git/syncer/results")
    proposal = world.json("propose", "fix").json
    assert (proposal["result"], proposal["verdict"]) == ("unchanged", "passed")
    assert [name for name in (*sources, *tests, "Waits.c") if f"/{name}`" in proposal["body"]] == [
        *sources,
        *tests,
    ]


@pytest.mark.exhaustive
def test_only_an_untouched_test_that_fails_alike_on_the_target_is_inherited(world):
    configure(world, f'[validator.lit]\npaths = ["{TESTS}/old/"]\n')

    ran = validate(world, {"llvm/include/Options.h": "extern char *Waits, *Loads;\n"})

    outcomes = {name: (r["status"], r["inherited"]) for name, r in by_case(ran).items()}
    assert outcomes == {
        **dict.fromkeys(("fine.ll", "adjacent.ll"), ("passed", False)),
        "broken.ll": ("failed", True),
    }
    proposal = world.json("propose", "fix", "--dry-run", "--offline").json
    assert proposal["verdict"] == "passed"
    assert "| 2/3 |" in proposal["body"] and "old/broken.ll" in proposal["body"]
    own = by_case(world.json("validate", "develop", status=1))["broken.ll"]
    assert (own["inherited"], own["reused"]) == (False, True)

    world.land(2, {**MORE_WAITS, f"{TESTS}/old/broken.ll": checking_for("v_never") + "\n"})
    world.pick(2)
    results = by_case(world.json("validate", "fix", status=1))
    blamed = {name for name, r in results.items() if r["status"] == "failed" and not r["inherited"]}
    assert blamed == {"broken.ll"}, "the branch's own test fails, which spares the directory"


@pytest.mark.exhaustive
def test_a_test_that_fails_already_does_not_hide_a_new_error(world):
    checks = ("-LABEL: f:", ": never", "-LABEL: g:", ": s_load_dword s4", "-NEXT: v_mov")
    two = RUN + "".join(f"; CHECK{check}\n" for check in checks) + kernel("f") + kernel("g")
    world.patch("A broken test", {"llvm/test/own/two.ll": two})
    configure(world, '[validator.lit]\npaths = ["llvm/test/own"]\n')

    result = by_case(validate(world, MORE_WAITS, status=1))["two.ll"]

    assert (result["inherited"], result["detail"].endswith("(and 1 more)")) == (False, True)


@pytest.mark.exhaustive
def test_in_the_users_own_build_a_tool_of_another_commit_is_an_error(world):
    build, source = world.fork.path / "build", world.fork.path / world.place("llvm")
    subprocess.run([*(word.format(build=build) for word in CMAKE), source], check=True)
    subprocess.run(["ninja", "-C", build, "mlir-opt", "FileCheck"], check=True)
    os.utime(build / "bin/mlir-opt", (1, 1))
    tests = {"mlir/test/t.mlir": "// RUN: mlir-opt\n", f"{TESTS}/new.ll": checking_for("s_endpgm")}
    world.land(1, {DIALECT: "not C\n", **tests})
    world.pick(1)
    world.fork.git("switch", "-q", "fix")
    header = {"include/llvm/Support/VCSRevision.h": f'#define LLVM_REVISION "{world.fork.sha()}"'}
    Repo(build).write(header)
    subprocess.run(["ninja", "-C", build, "llc"], check=True)

    results = by_case(world.json("validate", "--toolchain", build, status=1))

    assert results["new.ll"]["status"] == "passed"
    assert results["t.mlir"]["detail"] == "the build has no up-to-date mlir-opt"


@pytest.mark.exhaustive
def test_against_and_bisect_build_each_side(world):
    configure(world, NO_DIRECTORIES)
    test = {f"{TESTS}/old/adjacent.ll": OLD[f"{TESTS}/old/adjacent.ll"] + "\n"}
    for number, files in enumerate((test, MORE_WAITS, {X86: "int Changed;\n"}), 1):
        world.land(number, files)
    world.pick(1, 2, 3)

    changes = world.json("validate", "fix", "--against", "develop", status=1).json["against"]
    [finding] = world.json("bisect", "fix").json["findings"]

    assert [c["change"] for c in changes["changes"] if c["validator"] == "lit"] == ["regressed"]
    assert finding["culprit"] == world.picks()[1]


@pytest.mark.exhaustive
def test_a_test_that_hangs_fails_alone_and_shards_merge(world, tmp_path):
    configure(world, "[validator.lit]\ntimeout = 3\njobs = 1\n", ["lit"])
    tests = {"a.ll": "; RUN: sleep 60\n", "b.ll": "; RUN: true\n", "c.ll": "; RUN: true\n"}
    tests["d.ll"] = "; REQUIRES: x86\n; RUN: true\n"
    world.land(1, {f"{TESTS}/{name}": text for name, text in tests.items()})
    world.pick(1)

    for part in "12":
        report = tmp_path / f"reports/{part}.json"
        world.json("validate", "fix", "--shard", f"{part}/2", "--report", report, status=None)

    merged = json.loads(syncer("report", tmp_path / "reports", "--json", status=1).out)
    assert {Path(r["case"]).name: r["status"] for r in merged["results"]} == {
        "a.ll": "failed",
        "b.ll": "passed",
        "c.ll": "passed",
        "d.ll": "not-applicable",
    }
    assert [Path(item["path"]).name for item in merged["unchecked"]] == ["d.ll"]


@pytest.mark.exhaustive
def test_a_toolchain_without_lit_leaves_it_out_unless_it_is_named(world):
    options = ("--toolchain", real_tools())

    ran = validate(world, {f"{TESTS}/new.ll": checking_for("s_endpgm")}, *options)

    assert ran.json["left_out"] == ["lit"]
    named = world.json("validate", "fix", *options, "--validator", "lit", status=1)
    assert "there is no llvm-lit beside llc" in by_case(named)["new.ll"]["detail"]


def test_a_wrong_path_is_named(world):
    configure(world, '[validator.lit]\npaths = ["llvm/tests"]\n')

    assert "paths names llvm/tests" in world.json("validate", status=2).message


@pytest.mark.parametrize(
    ("line", "tools", "targets"),
    [
        ("not --crash llc -o %t.llvm-mc < %s 2>&1 | FileCheck --prefix=llvm-mc", {"llc"}, {"not"}),
        ("env A=1 opt -S %s | llvm-as -o %t && ld.lld %t", {"opt", "llvm-as", "ld.lld"}, {"lld"}),
        ("%clang_cc1 %s -o - | sed 's|opt |x|'", {"clang"}, set()),
        ("mlir-opt -load %llvmshlibdir/Bye%shlibext -x %mlir_utils", {"mlir-opt"}, {"Bye"}),
    ],
)
def test_the_tools_of_a_run_line(line, tools, targets):
    text = f"; RUN: {line}\n; llvm-mc is only mentioned\n"

    assert tools_under_test(text) == tools
    assert possible_targets(text) >= tools | targets
    assert "llvm-mc" not in possible_targets(text)
