"""`reduce`, and the runs of upstream's new tests, with real LLVM."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.kernels import editing_llc
from tests.support.llvm import RUN, TESTS, kernel
from tests.support.repos import Script
from tests.support.review import edit
from tests.support.validation import CRASH, ONE_KERNEL, toml, tools
from tests.support.world import A, B, require

PARTIAL_SPILL = (
    "convfp16 -F 1 -f NCHW -I NCHW -O NCHW -n 2 -c 14 -H 6 -W 5 -k 100 -y 3 -x 2 -p 1 -q 1 -g 2 "
    "--form spill --tiles 3x4 --vgprs 40"
)
UNSELECTABLE = """
define amdgpu_kernel void @bad(ptr addrspace(1) %p, i32 %a) {
  %b = mul i32 %a, 7
  %v = call i32 @llvm.x86.bmi.pdep.32(i32 %b, i32 %a)
  store i32 %v, ptr addrspace(1) %p
  ret void
}
"""
"""It asks for an instruction of another target, on which `llc` aborts."""


def listing_ir(world, file, *flags):
    require("llvm-reduce-19")
    world.configure(
        '[validate]\ngpus = ["gfx942"]\n'
        f"[validator.ir]\nfiles = {toml([file])}\nflags = {toml(flags)}\n"
    )


def reduce(world, *args, toolchain=None, status=0):
    options = ("--output", world.root / "out", "--toolchain", toolchain or tools(19))
    return world.json("reduce", *options, *args, status=status).json


def typed(found):
    """What the report's command prints, where only the directory and LLVM 19 are at hand."""
    directory, env = Path(found["file"]).parent, {"PATH": str(tools(19))}
    assert found["command"] in (directory / "report.md").read_text()
    env["LLVM_DISABLE_SYMBOLIZATION"] = "1"
    done = subprocess.run(found["command"], shell=True, cwd=directory, env=env, capture_output=True)
    return done.stderr.decode()


def test_a_crash_is_cut_down_to_what_causes_it_and_written_up(world):
    # LLVM 19 selects this for a GPU that lacks it, and then crashes.
    bad = UNSELECTABLE.replace("x86.bmi.pdep.32(i32 %b, i32 %a)", "amdgcn.permlane64.i32(i32 %b)")
    world.fork.write({"big.ll": kernel("good") + bad + kernel("fine", "sub")})
    listing_ir(world, "big.ll")

    found = reduce(world)

    text, report = Path(found["file"]).read_text(), Path(found["report"]).read_text()
    assert ("permlane64" in text, "mul" in text, "@good" in text) == (True, False, False)
    assert "Stack dump" in typed(found)
    assert found["finished"] and "LLVM 19" in report and str(world.root) not in report + text
    assert "not an empty directory" in reduce(world, status=2)["error"]["message"]


def test_the_best_so_far_is_kept_when_the_time_is_up(world):
    listing_ir(world, CRASH, "-O0")

    found = reduce(world, "--seconds", "2")

    assert not found["finished"]
    assert Path(found["file"]).stat().st_size <= CRASH.stat().st_size
    assert "Cannot scavenge register" in typed(found)


def reducer_that(world, command):
    """A toolchain of LLVM 19's `llc`, with a shell command for its `llvm-reduce`."""
    scripts = {"llc": f'exec {tools(19)}/llc "$@"', "llvm-reduce-19": command}
    world.fork.write({f"tools/{n}": Script(f"#!/bin/sh\n{c}\n") for n, c in scripts.items()})
    listing_ir(world, CRASH, "-O0")
    return "tools"


def test_a_try_that_llvm_reduce_deletes_as_it_is_ended_is_passed_over(world):
    toolchain = reducer_that(world, 'echo "$TMPDIR/deleted.ll" > asked; kill -TERM $$')

    found = reduce(world, toolchain=toolchain)

    assert Path(found["file"]).read_text() == CRASH.read_text()
    assert "Cannot scavenge register" in typed(found)


def test_ctrl_c_ends_llvm_reduce_and_keeps_the_best_so_far(world):
    pipe, out = world.root / "pipe", world.root / "out"
    os.mkfifo(pipe)
    toolchain = reducer_that(world, f"sleep 600 > {pipe}")
    process = world.start("reduce", "--output", out, "--toolchain", toolchain)

    with pipe.open() as held_by_the_reducer:
        process.send_signal(signal.SIGINT)
        _, said = process.communicate(timeout=60)
        assert held_by_the_reducer.read() == ""

    assert (process.returncode, b"Traceback" in said) == (130, False)
    assert (out / "reduced.ll").read_text() == CRASH.read_text()


@pytest.mark.exhaustive
def test_ir_that_breaks_a_rule_is_reduced_with_syncers_own_check(world):
    world.fork.write({"big.ll": kernel("first") + kernel("second", "mul")})
    listing_ir(world, "big.ll")
    without_waits = editing_llc(world, "/s_waitcnt/d")

    found = reduce(world, toolchain=without_waits)

    assert found["lines"]["after"] < found["lines"]["before"]
    listing_ir(world, found["file"])
    [result] = world.json("validate", "--toolchain", without_waits, status=1).json["results"]
    assert found["result"]["rules"][0] in result["rules"]


@pytest.mark.exhaustive
def test_wrong_numbers_get_a_smaller_case_whose_ir_is_whole(world):
    options = ("--arch", "gfx942", "--case")

    found = reduce(world, *options, PARTIAL_SPILL, "--seconds", "20")

    assert "-g 1 " in found["case"]
    again = world.json("validate", *options, found["case"], "--toolchain", tools(19), status=1)
    assert again.json["results"][0]["rules"] == found["result"]["rules"] == ["wrong-output"]
    whole = world.syncer("kernel", *options, found["case"], "--toolchain", tools(19)).out
    assert Path(found["file"]).read_text().strip() == whole.strip()


def test_the_first_pass_that_matters_is_named(world):
    script = f"""#!/bin/sh
{tools(19)}/llc -opt-bisect-limit=9999 "$@" 2> "$0.$$"; status=$?
case "$*" in *-opt-bisect-limit*) {tools(19)}/llc "$@" 2> "$0.$$"; status=$?; cat "$0.$$" >&2;; esac
grep -q ': running pass .* SI Fold Operands on function (f)' "$0.$$" || exit $status
echo 'LLVM ERROR: folded wrongly' >&2; exit 1
"""
    world.fork.write({"tools/llc": Script(script), "f.ll": kernel("f")})
    listing_ir(world, "f.ll")

    assert reduce(world, "--seconds", "0", toolchain="tools")["pass"] == "SI Fold Operands"


def test_nothing_is_written_if_no_case_fails(world):
    world.fork.write({"f.ll": kernel("f")})
    listing_ir(world, "f.ll")

    assert "No case fails" in reduce(world, status=1)["error"]["message"]
    assert not (world.root / "out").exists()


def test_only_a_test_that_crashes_the_forks_tools_reproduces_a_bug(world):
    marker = world.root / "ran"
    tests = {
        1: f"{RUN}; CHECK: something else\n{kernel('f')}",
        2: RUN + "define void @f() { new_instruction }\n",
        3: RUN.replace("gfx900", "gfx9999") + UNSELECTABLE,
        4: RUN.replace("llc", "not --crash llc") + UNSELECTABLE,
        5: f"; RUN: touch {marker}\n; RUN: llc -version; touch {marker}\n",
        6: "; RUN: opt -S %s \\\n; RUN: | llc -mtriple=amdgcn 2>&1 | count 1\n" + UNSELECTABLE,
    }
    for number, text in tests.items():
        world.land(number, {f"{TESTS}/{number}.ll": text})
    world.land(7, {f"{TESTS}/6.ll": tests[6] + kernel("more")})
    world.land(8, edit(A, l5="mended"), "Fix a slip")

    changes = world.json("scan", "--try-tests", "--toolchain", tools(19)).json["changes"]

    found = [(change["pr"], change["reproduces"]) for change in changes]
    assert found == [(6, True), (8, None), (1, False), *((n, None) for n in (2, 3, 4, 5, 7))]
    assert "Cannot select" in changes[0]["symptom"] and not marker.exists()
    assert "[build]" in world.json("scan", "--try-tests", status=2).message


@pytest.mark.exhaustive
def test_find_fix_starts_with_the_change_whose_test_crashes_in_the_same_way(world):
    llc = f"""#!/bin/sh
for word; do case $word in *.ll) file=$word;; esac; done
[ -n "$file" ] || {{ cat > "${{file:=$(mktemp)}}"; set -- "$@" "$file"; }}
if grep -q 'ashr i32' $file && ! grep -rqs CURE "${{0%/*}}/../external"; then
  echo 'LLVM ERROR: the widget is wrong' >&2; exit 1
fi
exec {tools(22)}/llc "$@"
"""
    world.fork.commit("A compiler", {"llc": Script(llc), "ours.ll": kernel("f", "ashr")})
    world.land(1, edit(A, l5="no") | {f"{TESTS}/1.ll": RUN + kernel("f")}, "Fix a wrong widget")
    world.land(2, edit(B, l5="CURE") | {f"{TESTS}/2.ll": RUN + kernel("g", "ashr")}, "Tidy")
    world.configure(
        '[validate]\ngpus = ["gfx942"]\n[validator.ir]\nfiles = ["ours.ll"]\n'
        f'{ONE_KERNEL}[build]\ncommands = [["cp", "llc", "build"]]\n'
    )

    found = world.json("find-fix", "--validator", "ir").json

    assert ([fix["pr"] for fix in found["fixes"]], found["builds"]) == ([2], 2)
    assert found["branch"] == "syncer/fix-2"
    assert found["kernels"] == {"compared": 1, "changed": 0, "widely": False, "broken": []}
