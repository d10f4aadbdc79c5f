"""`init` checks its guess against upstream, takes the user's word, and says when it is unsure."""

import json
from pathlib import Path

import pytest

from syncer.config.file import load_config
from tests.support.repos import Repo
from tests.support.world import FILES, PREFIX, syncer

exhaustive = pytest.mark.exhaustive

SHA = "1" * 40
TRITON = {"cmake/llvm-hash.txt": SHA, "lib/a.cpp": "a\n", "python/b.py": "b\n"}
CIRCT = {".gitmodules": '[submodule "llvm"]\npath = llvm\nurl = ../llvm-project\n', "lib/c": "c\n"}


def project(path, files, branch="main"):
    repo = Repo.create(path, branch)
    repo.commit("Start", files)
    return repo


def init(fork, *arguments, status=0):
    return syncer(
        "init", "--force", "--offline", "--json", *arguments, "-C", fork.path, status=status
    )


def config_of(ran):
    return load_config(Path(ran.json["config"]))


def doubts(ran):
    return "\n".join(text for text in ran.json["warnings"] if "meant for LLVM" not in text)


@pytest.mark.parametrize("files", [TRITON, pytest.param(CIRCT, marks=exhaustive)])
def test_a_plain_fork_of_a_project_that_pins_llvm_is_plain(tmp_path, files):
    upstream = project(tmp_path / "upstream", files, "master")
    fork = upstream.clone(tmp_path / "fork")

    ran = init(fork, "--upstream", "some/project", "--url", upstream.path)

    assert (ran.json["layout"], ran.json["base"], doubts(ran)) == ("plain", upstream.sha(), "")
    assert config_of(ran).upstream.branch == "master"
    assert "meant for LLVM" in ran.json["warnings"][0]


@exhaustive
def test_a_fetched_remote_named_upstream_is_enough(tmp_path):
    upstream = project(tmp_path / "upstream", TRITON, "master")
    fork = upstream.clone(tmp_path / "fork", "--origin=upstream")
    fork.git("remote", "set-url", "upstream", "git@github.com:triton-lang/triton.git")

    plain, pinned = config_of(init(fork)), config_of(init(fork, "--preset", "triton"))

    assert (plain.fork.layout, plain.upstream.repo) == ("plain", "triton-lang/triton")
    assert plain.upstream.branch == "master"
    assert (pinned.fork.layout, pinned.upstream.repo) == ("pin", "llvm/llvm-project")


@exhaustive
@pytest.mark.parametrize(
    ("branches", "expected"), [(["master", "topic"], "master"), (["trunk"], "trunk")]
)
def test_upstreams_main_branch_is_found(tmp_path, branches, expected):
    upstream = project(tmp_path / "upstream", TRITON, branches[0])
    fork = upstream.clone(tmp_path / "fork")
    upstream.git("switch", "-qC", branches[-1])

    assert config_of(init(fork, "--url", upstream.path)).upstream.branch == expected


def test_of_several_subtrees_it_takes_the_one_that_holds_upstream(world):
    other = project(world.root / "other", {"src/fmt.cc": "x\n", "include/fmt.h": "y\n"})
    world.fork.git("update-index", "-q", "--refresh")
    world.fork.git("subtree", "add", "--squash", "-P", "third/party/text", other.path, "main")

    ran = init(world.fork, "--upstream", "fmtlib/fmt", "--url", other.path)

    assert [ran.json["prefix"], ran.json["base"]] == ["third/party/text", other.sha()]
    assert doubts(ran) == ""


@exhaustive
def test_two_copies_are_a_doubt_that_a_prefix_settles(world):
    world.fork.commit("Another", {f"old/llvm/{path}": text for path, text in FILES.items()})
    url = ("--url", world.upstream.path)
    assert f"any of {PREFIX}" in doubts(init(world.fork, *url))

    ran = init(world.fork, *url, "--prefix", "./old/llvm/")

    assert (ran.json["layout"], ran.json["prefix"], doubts(ran)) == ("subtree", "old/llvm", "")


@exhaustive
def test_the_users_word_is_taken_and_checked(world):
    ran = init(world.fork, "--layout", "Plain", "--url", world.upstream.path)

    assert ran.json["layout"] == "plain"
    assert f"{PREFIX} has 100%" in doubts(ran)


@exhaustive
def test_an_upstream_that_cannot_be_reached_is_said_to_be_unchecked(world):
    ran = init(world.fork, "--url", world.root / "nowhere")

    assert ran.json["prefix"] == PREFIX
    assert "not checked against upstream" in doubts(ran)


@exhaustive
def test_a_pin_preset_can_be_given_another_layout(tmp_path):
    fork = project(tmp_path / "fork", TRITON)
    assert "pins LLVM" in doubts(init(fork))

    config = config_of(init(fork, "--preset", "triton", "--layout", "plain"))

    assert (config.fork.layout, config.fork.pin_file, config.base.repo) == ("plain", "", None)
    assert (config.build, "lit" in config.default_validators) == (None, False)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--layout", "vendored"], "subtree, plain, pin"),
        (["--layout", "plain", "--prefix", "lib"], "only with the subtree layout"),
        (["--prefix", "../lib"], "no directory '../lib'"),
        (["--pin-file", "lib"], "no file or submodule 'lib'"),
        (["--layout", "subtree"], "Pass --prefix"),
        (["--layout", "pin"], "Pass --pin-file"),
    ],
)
def test_a_layout_that_cannot_be_is_refused(tmp_path, arguments, advice):
    fork = project(tmp_path / "fork", {"lib/a": "a\n"})

    assert advice in init(fork, *arguments, status=2).message
    assert not (fork.path / "syncer.toml").exists()


@pytest.mark.parametrize("start", ["cmake/amd-llvm", "cmake/llvm"])
def test_triton_is_pinned_by_the_llvm_that_generates_amd_code(tmp_path, start):
    names = ("info.json", "build-info.json")
    files = {f"cmake/llvm-{name}": json.dumps({"llvm_hash": "2" * 40}) for name in names}
    files |= {f"{start}-{name}": json.dumps({"llvm_hash": SHA}) for name in names}

    ran = init(project(tmp_path / "fork", files), "--preset", "triton")

    table = config_of(ran).fork
    assert [table.pin_file, table.pin_build_file] == [f"{start}-{name}" for name in names]
    assert (ran.json["base"], ran.json["warnings"]) == (SHA, [])
