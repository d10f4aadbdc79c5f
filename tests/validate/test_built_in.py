import os
import signal
import time

import pytest

from syncer.config.values import SUPPORTED_GPUS
from syncer.validate import toolchain
from tests.support.repos import Script
from tests.support.validation import ONE_KERNEL, by_gpu, tools
from tests.support.world import A, syncer


@pytest.fixture
def world(world):
    world.configure(ONE_KERNEL)
    return world


def fake_llc(world, script, folder="build/bin"):
    version = 'case "$1" in --version) echo "LLVM version 99.0.0git"; exit;; esac'
    text = f"#!/bin/sh\n{version}\nfor output; do :; done\n{script}\n"
    world.fork.write({f"{folder}/llc": Script(text)})


def test_llvm_22_passes_everywhere(world):
    ran = world.json("validate", "develop", "--toolchain", tools(22), "--offline")

    assert by_gpu(ran) == dict.fromkeys(SUPPORTED_GPUS, ("passed", "emulated"))
    assert (ran.json["verdict"], ran.json["tree"]) == ("passed", world.fork.sha("develop^{tree}"))
    assert ran.json["toolchain"]["version"].startswith("22.")
    assert ran.json["toolchain"]["built_from"] is None
    assert "toolchain only" in world.syncer("validate", "--toolchain", tools(22)).out


@pytest.mark.exhaustive
def test_llvm_19_cannot_pass_gfx950(world):
    ran = world.json("validate", "--toolchain", tools(19), status=1)

    assert ran.json["verdict"] == "incomplete"
    [short] = [result for result in ran.json["results"] if result["status"] != "passed"]
    assert (short["arch"], short["level"]) == ("gfx950", None)
    assert short["detail"] == "this LLVM does not know gfx950"


def test_the_llvm_from_pip_passes(world):
    ran = world.json("validate", "--toolchain", "llvmlite", "--arch", "gfx950,gfx1201")

    assert by_gpu(ran) == dict.fromkeys(("gfx950", "gfx1201"), ("passed", "emulated"))


def test_the_default_is_the_newest_that_knows_every_gpu(monkeypatch):
    old, new = tools(19) / "llc", tools(22) / "llc"
    monkeypatch.setattr(toolchain, "installed_programs", lambda _: [old, new])
    assert toolchain.default_toolchain(["gfx908"]).path == new

    monkeypatch.setattr(toolchain, "installed_programs", lambda _: [old])
    assert toolchain.default_toolchain(["gfx908"]).path == old
    assert toolchain.default_toolchain(SUPPORTED_GPUS).is_from_pip


def test_gpus_as_people_type_them(world):
    arches = ("--arch", "GFX950", "--arch", "gfx950:sramecc+:xnack-,gfx90a")

    assert list(by_gpu(world.json("validate", "--toolchain", tools(22), *arches))) == [
        "gfx950",
        "gfx90a",
    ]


def test_a_level_that_was_not_reached_is_incomplete(world):
    ran = world.json("validate", "--toolchain", tools(22), "--require", "gpu", status=1)

    assert ran.json["verdict"] == "incomplete"


@pytest.mark.parametrize(
    ("script", "detail"),
    [
        ("kill -SEGV $$", "crashed"),
        ('LLC "$@"; kill -ABRT $$', "crashed"),
        ("echo 'Bad machine code' >&2; exit 1", "exited with status 1"),
        ("exit 0", "wrote nothing"),
        (': > "$output"', "wrote nothing"),
        ('echo "not an object" > "$output"', "not an object file"),
        ('LLC "$@" && truncate -s 200 "$output"', "not an object file"),
        (
            'LLC -mtriple=amdgcn-amd-amdhsa -mcpu=gfx900 -filetype=obj "$source" -o "$output"',
            "not for",
        ),
        ('echo > "$source"; LLC "$@"', "does not hold the kernel"),
        ("sleep 600", "time limit"),
    ],
)
def test_a_broken_compiler_never_passes(world, script, detail):
    world.configure(ONE_KERNEL + "timeout = 0.2\n" * ("sleep" in script))
    source = "for word; do case $word in *.ll) source=$word;; esac; done"
    fake_llc(world, f"{source}\n{script.replace('LLC', str(tools(22) / 'llc'))}")

    ran = world.json("validate", "--toolchain", "build", "--arch", "gfx942", status=1)

    assert (ran.json["verdict"], by_gpu(ran)) == ("failed", {"gfx942": ("failed", None)})
    assert detail in ran.json["results"][0]["detail"]


def test_a_compiler_that_cannot_start_is_an_error(world):
    world.fork.write({"build/llc": Script("not a program")})

    ran = world.json("validate", "--toolchain", "build", status=1)

    assert set(by_gpu(ran).values()) == {("error", None)}


def test_the_verifier_is_on_and_tokens_are_withheld(world, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "hunter2")
    fake_llc(world, 'echo "$* $GITHUB_TOKEN"; exit 1')

    log = world.json("validate", "--toolchain", "build", status=1).json["results"][0]["log"]

    assert "-verify-machineinstrs" in log
    assert "hunter2" not in log


def test_gpus_are_compiled_in_parallel(world, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    meeting = world.root / "meeting"
    os.mkfifo(meeting)
    wait = f'if [ "$2" = -mcpu=gfx908 ]; then echo > {meeting}; else cat {meeting}; fi'
    fake_llc(world, f'case "$*" in *-verify*) {wait};; esac; exec {tools(22)}/llc "$@"')

    ran = world.json("validate", "--toolchain", "build", "--arch", "gfx908,gfx90a")

    assert ran.json["verdict"] == "passed"


def test_ctrl_c_leaves_no_compiler_behind(world):
    pipe = world.root / "pipe"
    os.mkfifo(pipe)
    fake_llc(world, f"sleep 600 > {pipe}")
    process = world.start("validate", "--toolchain", "build")

    with pipe.open() as held_by_the_compilers:
        process.send_signal(signal.SIGINT)
        assert held_by_the_compilers.read() == ""

    assert (process.communicate(), process.returncode)[1] == 130


@pytest.mark.exhaustive
def test_a_build_root_is_searched_from_anywhere_in_the_fork(world):
    fake_llc(world, f'exec {tools(22)}/llc "$@"', "build/external/llvm-project/llvm/bin")

    ran = syncer("validate", "--toolchain", "build", "--json", "-C", world.fork.path / "mlir")

    assert ran.json["toolchain"]["path"].endswith("llvm-project/llvm/bin/llc")


def test_a_toolchain_that_is_missing_or_ambiguous(world):
    assert "does not exist" in world.json("validate", "--toolchain", "build", status=2).message
    assert "no executable llc" in world.json("validate", "--toolchain", "mlir", status=2).message
    for folder in ("build/debug/bin", "build/release/bin"):
        fake_llc(world, "", folder)
    assert "several builds" in world.json("validate", "--toolchain", "build", status=2).message


@pytest.fixture
def built(world):
    """A build directory as CMake leaves it, with LLVM 22 standing in for the compiler."""
    header = f'#define LLVM_REVISION R"({world.fork.sha()})"\n'
    world.fork.write(
        {
            "build/CMakeCache.txt": f"CMAKE_HOME_DIRECTORY:INTERNAL={world.fork.path}\n",
            "build/llvm/include/llvm/Support/VCSRevision.h": header,
        }
    )
    fake_llc(world, f'exec {tools(22)}/llc "$@"', "build/llvm/bin")
    return world


def built_from(world, revision="develop"):
    ran = world.json("validate", revision, "--toolchain", "build", "--arch", "gfx950")
    return ran.json["toolchain"]["built_from"]


def test_a_build_counts_for_its_own_commit_only(built):
    built.land(1, {A: "new\n"})
    built.pick(1)

    assert built_from(built) == built.fork.sha("develop")
    assert built_from(built, "fix") is None


def test_a_build_of_edited_source_does_not_count(built):
    source = built.fork.path / built.place(A)
    built.fork.write({built.place(A): "edited\n"})
    os.utime(source, (0, 0))
    assert built_from(built) is None

    built.fork.git("restore", source)
    os.utime(source, (time.time() + 5,) * 2)
    assert built_from(built) is None


def test_a_build_that_was_not_relinked_does_not_count(built):
    os.utime(built.fork.path / "build/llvm/bin/llc", (0, 0))

    assert built_from(built) is None
