import os
from pathlib import Path

from tests.support.repos import Repo, Script
from tests.support.world import require


def doctor(world, *arguments, status=0):
    checks = world.json("doctor", *arguments, status=status).json["checks"]
    return {check["name"]: check["message"] for check in checks if check["health"] != "ok"}


def test_a_sound_set_up(world, github):
    assert doctor(world) == {}
    assert len(github.requests) == 1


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
    shim = f'case "$*" in *version) echo git version 2.34.1;; *) exec {require("git")} "$@";; esac'
    Repo(world.root).write({"bin/git": Script(f"#!/bin/sh\n{shim}\n")})
    monkeypatch.setenv("PATH", f"{world.root}/bin:{os.environ['PATH']}")

    assert "2.34.1 is too old" in doctor(world, "--offline", status=1)["git"]
