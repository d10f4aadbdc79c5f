"""`continue --regenerate`, and `run` doing it by itself, with real builds, lit and scripts."""

import re
import sys

import pytest

from tests.support import review
from tests.support.bumps import PIN, bump, keeping_files, patched_checkout
from tests.support.llvm import (
    MORE_WAITS,
    NINJA,
    NO_DIRECTORIES,
    RUN,
    TESTS,
    VECTOR_LOADS,
    WAITS,
    add_llvm,
    by_case,
    checking_for,
    configure,
    generated,
    kernel,
    pin_llvm,
    real_tools,
)
from tests.support.repos import Repo
from tests.support.schedule import ONE, assert_writes_nothing, on_develop, run
from tests.support.validation import toml

TEST, MIR, HAND = (f"{TESTS}/{name}.ll" for name in ("add", "mir", "hand"))
MIR_RUN = RUN.replace("<", "-stop-after=si-insert-waitcnts <")
F, OURS, THEIRS = kernel("f"), kernel("ours", "sub"), kernel("theirs", "xor")
SCRIPT = [sys.executable, "llvm/utils/update_llc_test_checks.py", "--llc-binary"]


def side(text, *changes, mir=False, hand=None):
    """A commit's files: its changes to the back end, and its tests."""
    files = {path: source for change in changes for path, source in change.items()}
    files[TEST] = generated(RUN + text, *changes)
    files |= {MIR: generated(MIR_RUN + text, *changes, script="mir")} if mir else {}
    return files | ({HAND: checking_for(hand)} if hand else {})


@pytest.fixture
def world(bare_world):
    configure(add_llvm(bare_world, side(F, mir=True, hand="s_load")).vendor())
    return bare_world


def diverge(world, ours=OURS + F, theirs=F + THEIRS, mir=False, hand=False):
    world.patch("[EXTERNAL] Ours", side(ours, VECTOR_LOADS, mir=mir, hand=hand and "global_load"))
    return world.land(1, side(theirs, MORE_WAITS, mir=mir, hand=hand and "s_waitcnt"))


def merged(text=OURS + F + THEIRS, **more):
    return side(text, VECTOR_LOADS, MORE_WAITS, **more)


def on_disk(world, desk, path):
    return (desk.path / world.place(path)).read_text()


def test_pick_regenerate_validate(world):
    diverge(world, mir=True)
    paused = world.pick(1, status=3)
    assert paused.reasons == [f"conflicts in tests only: {TEST}, {MIR}"]

    ran = world.json("continue", "--regenerate")

    assert {path: world.read(path) for path in merged(mir=True)} == merged(mir=True)
    assert "Running 2 regenerated tests" in ran.err
    assert world.fork.message("fix").endswith(
        f"Upstream-Differs: regenerated {TEST}\nUpstream-Differs: regenerated {MIR}\n"
    )
    assert not paused.worktree.path.exists()
    validated = world.json("validate", "fix")
    assert {r["status"] for r in by_case(validated).values()} == {"passed"}
    assert "were undone" not in validated.err
    world.json("check", "fix")


@pytest.mark.exhaustive
def test_a_hand_written_test_and_a_written_conflict_wait_for_a_person(world):
    diverge(world, kernel("f", "or"), kernel("f", "and"), hand=True)
    desk = world.pick(1, status=3).worktree
    before = on_disk(world, desk, TEST)

    message = world.json("continue", "--regenerate", status=3).message

    assert f"{HAND}: it is written by hand" in message
    assert f"{TEST}: the parts that people wrote conflict" in message
    assert on_disk(world, desk, TEST) == before
    # Only the instruction is resolved. The markers in the check lines stay.
    edited = re.sub(r"%r = (or|and) ", "%r = mul ", before)
    desk.write({world.place(TEST): edited, world.place(HAND): checking_for("s_endpgm")})
    world.json("continue", "--regenerate")
    assert world.read(TEST) == merged(kernel("f", "mul"))[TEST]
    assert re.findall("Differs: (.*)", world.fork.message("fix")) == [
        f"resolved {TEST}",
        f"resolved {HAND}",
        f"regenerated {TEST}",
    ]


@pytest.mark.exhaustive
def test_source_comes_first_and_must_build(world):
    diverge(world)
    world.patch("[EXTERNAL] Our waits", {WAITS: 'char *Waits = "-O2";\n'})
    desk = world.pick(1, status=3).worktree
    assert WAITS in world.json("continue", "--regenerate", status=3).message
    desk.write({world.place(WAITS): "not C\n"})
    before = on_disk(world, desk, TEST)

    assert "was not built" in world.json("continue", "--regenerate", status=5).message

    assert on_disk(world, desk, TEST) == before
    desk.write({world.place(WAITS): MORE_WAITS[WAITS]})
    world.json("continue", "--regenerate")
    assert world.read(TEST) == merged()[TEST]


@pytest.mark.exhaustive
def test_a_test_that_fails_once_regenerated_stays_in_conflict(world):
    diverge(world, theirs=F + "\n; CHECK: never\n")
    world.pick(1, status=3)

    message = world.json("continue", "--regenerate", status=3).message

    assert re.search("fails once regenerated: .*error: CHECK: expected string", message)
    assert "markers" in world.json("continue", status=3).message


@pytest.mark.exhaustive
def test_the_forks_functions_survive_a_bump_and_the_next(world):
    diverge(world)
    bump(world, status=3)

    world.json("continue", "--regenerate")

    assert {path: world.read(path) for path in merged()} == merged()
    body = world.json("propose", "fix", "--dry-run", "--offline").json["body"]
    assert "Only the fork has `ours`" in body
    world.merge_picks()
    world.land(2, {"llvm/new.txt": "new\n"})
    bump(world)
    assert world.read(TEST) == merged()[TEST]


@pytest.mark.exhaustive
def test_a_function_added_to_a_regenerated_pick_outlives_the_pick(world):
    world.patch("[EXTERNAL] Ours", side(F, VECTOR_LOADS))
    world.land(1, side(F, MORE_WAITS))
    desk = world.pick(1, status=3).worktree
    desk.write({world.place(TEST): on_disk(world, desk, TEST) + OURS})
    world.json("continue", "--regenerate")
    world.merge_picks()

    ran = bump(world, status=3)
    while ran.status:
        ran = world.json("continue", "--regenerate", status=None)
        assert "left" not in ran.err

    assert world.read(TEST) == merged(F + OURS)[TEST]


def configure_command(world, command):
    world.configure(f"[pick]\nregenerate = {toml(command)}\n")


def test_a_configured_command_still_runs_and_keeps_the_forks_functions(world, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "a-secret-token")
    (world.fork.path / "build").mkdir()
    llc = world.fork.path / "build/llc"
    llc.write_text(f'#!/bin/sh\n[ -z "$GITHUB_TOKEN" ] && exec {real_tools()}/llc "$@"\n')
    llc.chmod(0o755)
    configure_command(world, [*SCRIPT, "{fork}/build/llc"])
    diverge(world, mir=True)
    desk = world.pick(1, status=3).worktree
    before = on_disk(world, desk, MIR)

    ran = world.json("continue", "--regenerate", status=3)

    assert f"cannot hold the source changes to {world.place(WAITS)}" in ran.err
    assert f"{MIR}: the script skipped it" in ran.message
    assert on_disk(world, desk, MIR) == before
    desk.write({world.place(MIR): "resolved\n"})
    world.json("continue")
    assert world.read(TEST) == generated(RUN + OURS + F + THEIRS)
    assert world.fork.message("fix").endswith(
        f"Upstream-Differs: resolved {MIR}\nUpstream-Differs: regenerated {TEST}\n"
    )


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        (["sh", "-c", "echo half > $0; echo llc is not built; exit 1"], 5, "llc is not built"),
        (["sh", "-c", "echo half > $0"], 3, "dropped the line"),
        (["no-such-program"], 5, "Cannot run no-such-program"),
        ([], 2, "needs a command"),
    ],
)
def test_a_failure_leaves_the_conflict_as_it_was(world, command, status, cause):
    configure_command(world, command)
    diverge(world)
    desk = world.pick(1, status=3).worktree
    before = on_disk(world, desk, TEST)

    assert cause in world.json("continue", "--regenerate", status=status).message

    assert on_disk(world, desk, TEST) == before
    world.json("continue", status=3)


@pytest.mark.exhaustive
def test_a_kill_while_the_command_runs_leaves_nothing_that_can_be_committed(world):
    configure_command(world, ["sh", "-c", "kill -9 $PPID"])
    diverge(world)
    world.pick(1, status=3)
    killed = world.start("continue", "--regenerate")
    killed.communicate()

    assert (killed.returncode, world.json("continue", status=None).status) == (-9, 3)

    configure_command(world, [*SCRIPT, real_tools() / "llc"])
    world.json("continue", "--regenerate")
    assert world.read(TEST) == generated(RUN + OURS + F + THEIRS)


@pytest.mark.exhaustive
def test_run_regenerates_by_itself_and_the_pr_says_how(world, hub):
    diverge(world)
    hub.push("develop")
    configure(world, review.tracking(1))
    assert run(world, status=3).states == {"pr-1": "attention"}
    configure(world, f"{NO_DIRECTORIES}[schedule]\nregenerate = true\n" + review.tracking(1))

    assert run(world).json["branches"][0]["verdict"] == "passed"

    assert hub.repo.read(ONE, world.place(TEST)) == merged()[TEST]
    body = hub.tracker.pulls[0].body
    assert f"Regenerated: `{TEST}`" in body
    assert "Its checks differ in `f`, `theirs`. Only the fork has `ours`." in body
    assert re.search(r"^\+; CHECK-NEXT: +global_load_dword", body, re.MULTILINE)
    assert_writes_nothing(world, hub)

    # It is still the run's own branch, so it is made again when the fork's branch is in its way.
    on_develop(world, hub, "[EXTERNAL] More", side(kernel("ours", "or") + F, VECTOR_LOADS))
    run(world)
    assert hub.repo.read(ONE, world.place(TEST)) == merged(kernel("ours", "or") + F + THEIRS)[TEST]


@pytest.mark.exhaustive
def test_run_hands_a_hand_written_test_to_a_person_without_building(world, hub):
    diverge(world, hand=True)
    hub.push("develop")
    configure(world, "[schedule]\nregenerate = true\n" + review.tracking(1))

    assert "written by hand" in run(world, status=3).json["branches"][0]["detail"]
    assert not (world.fork.path / ".git/syncer/build").exists()


@pytest.mark.exhaustive
def test_a_pick_that_cannot_be_regenerated_holds_back_no_clean_one(world, hub):
    diverge(world, theirs=F + "\n; CHECK: never\n")
    world.land(2, {"llvm/include/Options.h": "extern char *Waits, *Loads;\n"})
    hub.push("develop")
    configure(world, "[schedule]\nregenerate = true\nmax_open = 1\n" + review.tracking(1, 2))

    assert run(world, status=3).states == {"pr-1": "attention", "pr-2": "open"}


@pytest.mark.exhaustive
def test_run_regenerates_in_a_bump(world, hub):
    diverge(world)
    hub.push("develop")
    configure(world, f"{NO_DIRECTORIES}[schedule]\nregenerate = true\nbump_days = 0\n")

    [branch] = run(world).json["branches"]

    assert branch["verdict"] == "passed"
    assert hub.repo.read(branch["branch"], world.place(TEST)) == merged()[TEST]
    assert_writes_nothing(world, hub)
    on_develop(world, hub, "[EXTERNAL] More", side(OURS + kernel("f", "or"), VECTOR_LOADS))
    [again] = run(world).json["branches"]
    assert hub.repo.git("merge-base", again["branch"], "develop") == hub.repo.sha("develop")


@pytest.mark.exhaustive
def test_an_edit_that_is_made_while_the_tools_are_built_stays(world):
    diverge(world)
    desk = world.pick(1, status=3).worktree
    file = desk.path / world.place(TEST)
    editing = ["sh", "-c", f"echo '; mine' >> {file}"]
    configure(world, commands=[editing, *NINJA])

    ran = world.json("continue", "--regenerate", status=3)

    assert "while the tools were built" in ran.message
    assert file.read_text().endswith("; mine\n")


@pytest.mark.exhaustive
def test_a_patch_file_is_regenerated_on_the_patched_source(bare_world):
    world = add_llvm(bare_world, side(F))
    work = world.upstream.clone(world.root / "llvm-work")
    work.commit("Ours", side(OURS + F, VECTOR_LOADS))
    configure(keeping_files(world, {"0001-ours.patch": work.raw("diff", "HEAD~")}))
    world.land(1, side(F + THEIRS, MORE_WAITS))
    world.pick(1, status=3)

    world.json("continue", "--regenerate")

    assert (patched_checkout(world).path / TEST).read_text() == merged()[TEST]


@pytest.mark.exhaustive
def test_a_pin_is_regenerated_with_no_command_of_the_users(bare_world):
    world = pin_llvm(add_llvm(bare_world, side(F)))
    configure(world)
    llvm_fork = world.upstream.clone(world.root / "llvm-work")
    ours = llvm_fork.commit("Ours", side(OURS + F, VECTOR_LOADS))
    llvm_fork.git("push", "-q", world.root / "llvm.git", "HEAD:refs/heads/ours")
    world.fork.commit("Pin ours", {PIN: f"{ours}\n"})
    world.land(1, side(F + THEIRS, MORE_WAITS))
    world.pick(1, status=3)

    world.json("continue", "--regenerate")

    pinned = Repo(world.fork.path / ".git/syncer/pinned")
    assert pinned.read(world.fork.read("fix", PIN).strip(), TEST) == merged()[TEST]
    assert by_case(world.json("validate", "fix"))["add.ll"]["status"] == "passed"


def test_a_second_try_still_knows_which_side_changed_a_written_line(bare_world):
    def test(run_line, operation, checked):
        return (
            "; NOTE: Assertions have been autogenerated by utils/update_llc_test_checks.py\n"
            f"; RUN: {run_line} | FileCheck %s\n\n; What it is for.\n; More.\n; And more.\n\n"
            f"define void @f() {{\n; CHECK: {checked}\n  {operation}\n}}\n"
        )

    bare_world.upstream.commit("Add a test", {TEST: test("llc", "add", "add")})
    script = ["sed", "-i", "-e", "/PROBE/d", "-e", "s/CHECK: .*/CHECK: fresh/"]
    world = bare_world.clone(f"[pick]\nregenerate = {toml(script)}\n")
    world.patch("Ours", {TEST: test("llc -ours", "add", "ours")})
    world.land(1, {TEST: test("llc -theirs", "sub", "theirs")})
    file = world.pick(1, status=3).worktree.path / TEST
    world.json("continue", "--regenerate", status=3)

    both = "; RUN: llc -both | FileCheck %s\n"
    file.write_text(re.sub(r"(?s)<{7}.*?>{7} upstream\n", both, file.read_text(), count=1))
    assert "<<<<<<<" in file.read_text()
    world.json("continue", "--regenerate")

    assert world.read(TEST) == test("llc -both", "sub", "fresh")
