"""The build worktree, and the reuse of results."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from syncer.validate.build import compiler_cache_settings
from tests.support import llvm, review
from tests.support.repos import Repo, Script
from tests.support.validation import CASE, INSTALL, fault, only, outcomes, plug_in, toml
from tests.support.world import A, B, require


def configure(world, *commands, extra=""):
    builds = toml([*commands, [INSTALL, "{build}"]])
    world.configure(f'[validate]\ngpus = ["gfx950"]\n[build]\ncommands = {builds}\n{extra}')


def validate(world, *args, status=0):
    return world.json("validate", *args, "--validator", "rocmlir", "--case", CASE, status=status)


@pytest.fixture
def source(world):
    return Repo(world.fork.path / ".git/syncer/build/source")


def test_a_real_ninja_build_is_incremental_and_leaves_the_checkout_alone(world):
    require("ninja")
    rules = "rule cc\n  command = cp $in $out\n"
    targets = "".join(f"build build/{Path(f).name}.o: cc {world.place(f)}\n" for f in (A, B))
    world.fork.commit("Add a build", {"build.ninja": rules + targets})
    world.land(1, {A: "picked\n"})
    configure(world, ["ninja"])
    world.pick(1)
    world.fork.write({world.place(B): "my edit\n"})
    before = world.fork.git("status", "--porcelain", "--branch", "--ignored")

    first, second = validate(world, "develop"), validate(world, "fix")

    logs = [Path(ran.json["toolchain"]["build_log"]).read_text() for ran in (first, second)]
    assert ["b.cpp.o" in log for log in logs] == [True, False]
    assert "a.cpp.o" in logs[1]
    assert second.json["toolchain"]["built_from"] == world.fork.sha("fix")
    assert world.fork.git("status", "--porcelain", "--branch", "--ignored") == before
    world.assert_sound()


def test_results_belong_to_a_tree(world):
    builds = world.root / "builds"
    configure(world, ["sh", "-c", f"echo >> {builds}"])
    assert not only(validate(world))["reused"]

    same_tree = world.fork.commit("Change nothing")
    again = validate(world)
    assert (only(again)["reused"], again.json["toolchain"]["built_from"]) == (True, same_tree)
    assert builds.read_text() == "\n"

    world.fork.commit("Break it", {"faults": fault("driver", "exit 1")})
    assert outcomes(validate(world, status=1)) == [("failed", None)]
    assert only(validate(world, same_tree))["reused"]
    assert not only(validate(world, "--fresh", status=1))["reused"]


def test_a_build_that_fails_spares_every_later_build(world):
    started = world.root / "started"
    build = f"commands = {toml([['touch', str(started)]])}\n"
    own = "".join(f"[validator.{name}.build]\n{build}" for name in ("iree", "rocmlir"))
    configure(world, ["false"], extra=own)

    ran = world.json("validate", "--validator", "conv,iree,rocmlir", "--case", CASE, status=1)

    assert (ran.json["verdict"], started.exists()) == ("failed", False)


def test_results_belong_to_a_toolchain_a_case_and_a_machine(rocmlir):
    def reused(*args):
        return [result["reused"] for result in rocmlir.validate(*args).json["results"]]

    assert reused() + reused() == [False, True]
    assert reused("--case", CASE.replace("-n 1", "-n 2")) == [True, False]
    (rocmlir.path / "lib/libMLIRRockOps.so").touch()
    assert reused() == [False]
    plug_in(90500)
    assert reused() == [False]
    rocmlir.world.configure('[validator.rocmlir]\nflags = ["-rand", "1"]')
    assert reused() + reused() == [False, True]


def test_an_error_and_a_torn_record_are_run_again(rocmlir):
    rocmlir.validate()
    rocmlir.break_with(fault("gen", "exit 127"))
    rocmlir.validate("--fresh", status=1)
    rocmlir.break_with()
    assert not only(rocmlir.validate())["reused"]

    [journal] = rocmlir.world.fork.path.glob(".git/syncer/results/*/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-9])
    assert [only(rocmlir.validate())["reused"] for _ in range(2)] == [False, True]


def test_a_toolchain_that_is_rebuilt_meanwhile_is_no_pass(rocmlir):
    rocmlir.break_with(fault("driver", 'touch "$build/lib/libLLVM.so"'))

    assert "rebuilt during the run" in rocmlir.validate(status=1).message


@pytest.mark.parametrize(
    ("command", "status", "verdict"),
    [
        (["sh", "-c", "echo 'a.cpp:1: error: no' $GITHUB_TOKEN; exit 1"], "failed", "failed"),
        (["sh", "-c", "echo 'No space left on device'; exit 1"], "error", "incomplete"),
        (["no-such-cmake"], "error", "incomplete"),
    ],
)
def test_a_build_that_fails_does_not_test_the_last_one(
    world, monkeypatch, command, status, verdict
):
    monkeypatch.setenv("GITHUB_TOKEN", "hunter2")
    configure(world)
    validate(world)
    configure(world, command)

    ran = validate(world, status=1)

    assert (ran.json["verdict"], outcomes(ran)) == (verdict, [(status, None), ("not-run", None)])
    assert ran.json["toolchain"]["built_from"] is None
    assert only(ran, status)["log"] in Path(ran.json["toolchain"]["build_log"]).read_text()
    assert "hunter2" not in ran.out


def test_edits_in_the_build_worktree_are_kept_and_not_tested(world, source):
    world.fork.commit("Add the file", {"faults": ""})
    configure(world)
    validate(world)
    source.write({"faults": fault("driver", "exit 1"), "notes": "mine"})

    assert "were undone" in validate(world, "--fresh").err

    assert "driver" in world.fork.read("refs/syncer/discarded", "faults")
    assert (source.path / "notes").exists()


@pytest.mark.exhaustive
def test_the_worktree_may_be_deleted_and_the_fork_moved(world, source):
    configure(world)
    validate(world)
    shutil.rmtree(source.path)
    validate(world, "--fresh")
    world.fork = Repo(world.fork.path.rename(world.root / "moved"))

    assert outcomes(validate(world, "--fresh")) == [("passed", "compiled")]


def test_a_sparse_blobless_clone_is_built_whole(world):
    world.use_clone_of_fork("--sparse", "--filter=blob:none", "--depth=1")
    configure(world, ["cat", world.place(A)])

    validate(world)

    assert not (world.fork.path / world.place(A)).exists()


def test_a_folder_of_someone_elses_is_refused(world):
    world.fork.git("worktree", "add", "-q", "-b", "mine", "../big/source")
    configure(world, extra='directory = "../big"')

    assert "holds other files" in validate(world, status=4).message


@pytest.mark.exhaustive
def test_a_tool_that_a_commit_does_not_build_is_not_taken_from_another(world):
    world.fork.commit("Build it", {"make": f"{INSTALL} build"})
    world.configure('[build]\ncommands = [["sh", "make"]]')
    validate(world)
    world.fork.commit("Build nothing", {"make": "true"})

    assert "there is no rocmlir-gen" in validate(world, status=1).message


def test_a_pass_does_not_outlive_its_build(world):
    script, switch = world.root / "build.sh", world.root / "broken"
    script.write_text(f"test ! -e {switch}")
    configure(world, ["sh", script])
    validate(world)

    switch.touch()
    validate(world, "--fresh", status=1)
    validate(world, status=1)
    switch.unlink()
    validate(world)
    script.write_text("false")
    validate(world, status=1)


def test_commits_and_files_in_the_way_are_kept(world, source):
    configure(world)
    validate(world)
    mine = source.commit("Try something", {"try": "it"})
    source.write({"new": "mine"})
    world.fork.commit("Add a file", {"new": "theirs"})

    validate(world)

    assert world.fork.read("refs/syncer/discarded", "new") == "mine"
    assert world.fork.sha("refs/syncer/discarded^") == mine


def test_only_syncers_own_logs_are_deleted(world):
    logs = world.root / "big/logs"
    Repo(logs).write(
        {f"{name}.log": "" for n in range(60) for name in (n, f"{n:012}-20260101-000000")}
    )
    configure(world, extra='directory = "../big"')

    validate(world)

    assert sorted(len(log.stem) > 2 for log in logs.iterdir()) == [False] * 60 + [True] * 50


@pytest.mark.exhaustive
def test_what_a_killed_run_left_going_is_ended_before_the_next_checkout(world, source):
    wait = "echo $$ > build/pid; test -e quick || exec env -i sleep 300"
    configure(world, ["sh", "-c", wait])
    killed, pid = world.start("validate", "--validator", "rocmlir"), source.path / "build/pid"
    while not (pid.exists() and pid.read_text()):
        assert killed.poll() is None
        time.sleep(0.02)
    killed.kill()
    killed.communicate()
    leftover = psutil.Process(int(pid.read_text()))
    world.fork.commit("Be quick", {"quick": ""})

    validate(world)

    assert not leftover.is_running() or leftover.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("programs", "chosen", "expected"),
    [
        (["ccache", "sccache"], None, "ccache"),
        (["sccache"], None, "sccache"),
        (["ccache"], "distcc", "distcc"),
        ([], None, ""),
    ],
)
def test_cmake_is_given_the_compiler_cache_that_is_there(
    tmp_path, monkeypatch, programs, chosen, expected
):
    Repo(tmp_path / "bin").write(dict.fromkeys(programs, Script("")))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    name = "CMAKE_CXX_COMPILER_LAUNCHER"
    monkeypatch.delenv(name, raising=False)
    if chosen:
        monkeypatch.setenv(name, chosen)

    assert {**os.environ, **compiler_cache_settings([["cmake"]], tmp_path)}.get(
        name, ""
    ) == expected
    assert name not in compiler_cache_settings([["cmake", "-DLLVM_CCACHE_BUILD=ON"]], tmp_path)


@pytest.mark.exhaustive
def test_another_checkout_hits_ccache_and_cmake_runs_again_only_for_new_files(bare_world):
    require("ccache")
    world = llvm.add_llvm(bare_world).vendor()

    def build():
        llvm.configure(world)
        return Path(world.json("validate").json["toolchain"]["build_log"]).read_text()

    def hits():
        stats = subprocess.run(["ccache", "--print-stats"], capture_output=True, text=True).stdout
        return sum(map(int, re.findall(r"(?:direct|preprocessed)_cache_hit\t(\d+)", stats)))

    build()
    world.patch("Edit", llvm.MORE_WAITS)
    edited = build()
    world.patch("Add", {"llvm/tools/new/CMakeLists.txt": ""})
    assert ("cmake -G" in edited, "Waits.c.o" in edited, "cmake -G" in build()) == (
        False,
        True,
        True,
    )
    before = hits()
    world.use_clone_of_fork()
    build()
    assert hits() - before == 3


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("damaged", ["index.lock", "source.commits", "last-build"])
def test_what_a_killed_job_left_in_the_build_directory_heals(world, source, damaged):
    configure(world)
    validate(world)
    world.patch("Edit", {A: "edited\n"})
    record = Path(source.git("rev-parse", "--absolute-git-dir"))
    ((record if damaged.endswith("lock") else source.path.parent) / damaged).write_bytes(b"\xff\0{")

    assert outcomes(validate(world)) != []
    assert source.read("HEAD", world.place(A)) == "edited\n"


def test_a_pass_goes_with_a_program_that_the_config_names_and_with_the_compiler(world, monkeypatch):
    tools = Repo(world.root / "bin")
    tools.write({"check-gpu": Script("#!/bin/sh\necho fine\n")})
    monkeypatch.setenv("PATH", f"{tools.path}:{os.environ['PATH']}")
    review.configure(world, gpus=["gfx942"], validating=review.BUILD + review.checking("check-gpu"))

    def reused():
        return only(world.json("validate"))["reused"]

    assert [reused(), reused()] == [False, True]
    tools.write({"check-gpu": Script("#!/bin/sh\necho fine again\n")})
    assert [reused(), reused()] == [False, True]
    monkeypatch.setenv("CXX", "another-compiler")
    assert [reused(), reused()] == [False, True]


def test_no_credential_that_a_build_prints_is_shown_or_stored(world, tmp_path):
    secret = "s3cretvalue"
    world.fork.git("config", f"url.https://bot:{secret}@example.invalid/.insteadOf", "llvm:")
    world.fork.git("config", "http.extraheader", f"AUTHORIZATION: basic {secret}")
    configure(
        world,
        ["sh", "-c", "git config --list; echo error: $(git ls-remote --get-url llvm:x); false"],
    )

    ran = validate(world, "--markdown", tmp_path / "report.md", "-v", status=1)

    state = world.fork.path / ".git/syncer"
    files = [tmp_path / "report.md", *state.glob("build/logs/*"), *state.glob("results/*/*")]
    said = ran.out + ran.err + "".join(file.read_text() for file in files)
    assert "https://example.invalid/x" in only(ran, "failed")["detail"]
    assert secret not in said
