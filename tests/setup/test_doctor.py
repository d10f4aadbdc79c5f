import os
from pathlib import Path

from tests.support.repos import Repo, Script
from tests.support.world import require

PROCESSORS = "llvm/lib/Target/AMDGPU/GCNProcessors.td"
ONE_GPU = '[validate]\ngpus = ["gfx942"]\n'
"""Spares `doctor` a compilation for each GPU."""


def doctor(world, *arguments, status=0):
    checks = world.json("doctor", *arguments, status=status).json["checks"]
    return {check["name"]: check["message"] for check in checks if check["health"] != "ok"}


def test_a_sound_set_up(world, github):
    assert doctor(world) == {}
    assert len(github.requests) == 1


def test_the_target_that_is_named_is_the_one_that_is_checked(world):
    world.configure(ONE_GPU)

    findings = doctor(world, "--offline", "--target", "release/1.0", status=1)

    assert "no branch release/1.0" in findings["base"]


def test_what_only_limits_the_tool_is_a_warning(world):
    world.configure(f'[validate]\ntoolchain = "{require("llc-19")}"\n')

    findings = doctor(world)

    assert "gfx950" in findings["toolchain"]
    assert "Could not ask GitHub" in findings["github"]


def test_what_stops_a_pick_is_a_problem_with_its_remedy(world):
    (world.fork.path / "syncer.toml").unlink()
    (Path.home() / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")

    findings = doctor(world, status=1)

    assert "syncer init" in findings["config"]
    assert "user.name" in findings["committer"]


def test_an_old_git_is_named(world, monkeypatch):
    world.configure(ONE_GPU)
    shim = f'case "$*" in *version) echo git version 2.34.1;; *) exec {require("git")} "$@";; esac'
    Repo(world.root).write({"bin/git": Script(f"#!/bin/sh\n{shim}\n")})
    monkeypatch.setenv("PATH", f"{world.root}/bin:{os.environ['PATH']}")

    assert "2.34.1 is too old" in doctor(world, "--offline", status=1)["git"]


def test_each_need_of_a_build_is_checked_without_building(world, monkeypatch):
    require("cmake")
    monkeypatch.setenv("LDFLAGS", "-fuse-ld=no-such-linker")
    monkeypatch.setenv("ROCM_PATH", str(world.root))
    world.patch("A back end", {PROCESSORS: 'def : ProcessorModel<"gfx942", M, F>;\n'})
    world.configure(
        '[validate]\ngpus = ["gfx942", "gfx950"]\nvalidators = ["conv"]\n'
        '[pick]\nregenerate = ["update"]\n[build]\n'
        'commands = [["cmake", "-S", "{source}"], ["no-ninja", "check-rocmlir-build-only"]]\n'
    )

    findings = doctor(world, "--offline")

    for need in ("no-ninja", "C++ compiler", "needs ROCm", "hip and tomli", "has no gfx950"):
        assert need in findings["toolchain"]
    assert "configures {source}, which has no CMakeLists.txt" in findings["toolchain"]
    assert 'set validators = ["conv", "lit"]' in findings["tests"]
    assert "Remove pick.regenerate" in findings["tests"]
    assert not (world.fork.path / ".git/syncer/build").exists()


def test_what_init_writes_needs_no_mending(world):
    require("ninja")
    world.patch("A back end", {PROCESSORS: 'def : ProcessorModel<"gfx942", M, F>;\n'})

    world.json("init", "--force", "--url", world.upstream.path)

    assert doctor(world, "--offline") == {}
    assert 'gpus = ["gfx942"]' in (world.fork.path / "syncer.toml").read_text()


def test_a_base_branch_that_does_not_exist(world):
    world.configure(f'{ONE_GPU}[base]\nbranch = "amd-stagin"\n')
    assert "has no branch amd-stagin" in doctor(world, "--offline", status=1)["base branch"]

    world.upstream.git("branch", "amd-stagin")
    assert doctor(world, "--offline") == {}


def test_regeneration_tools_that_do_not_exist(world):
    world.patch("A script", {"llvm/utils/update.py": Script("#!/bin/sh\n")})
    world.configure(
        ONE_GPU + "[pick]\nregenerate = ['llvm/utils/update.py', '--llc={fork}/llc', '-v', 'x.py']"
    )
    assert "needs {fork}/llc, x.py, which" in doctor(world, "--offline")["regenerate"]

    world.configure(ONE_GPU + "[pick]\nregenerate = ['no-python', '{fork}/syncer.toml']")
    assert "needs no-python, which" in doctor(world, "--offline")["regenerate"]


def test_a_workflow_that_could_not_run_or_open_a_pr(world, hub):
    world.configure('[validate]\ntoolchain = "none"\n')
    world.json("init", "--workflow", "schedule")
    hub.tracker.lets_actions_open_pulls = False

    found = doctor(world)["workflow"]
    assert "placeholder for the Action" in found and "does not let Actions create PRs" in found

    world.json("init", "--workflow", "schedule", "--action", "ROCm/syncer@v1", "--force")
    hub.tracker.lets_actions_open_pulls = None
    assert "workflow" not in doctor(world)
