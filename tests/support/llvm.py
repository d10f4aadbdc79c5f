"""A small project of LLVM's shape, with real CMake, llc, FileCheck, lit and update scripts."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.bumps import keeping_files, pinning_by_text
from tests.support.validation import DATA, ONE_KERNEL, toml
from tests.support.world import require

UTILS = Path(__file__).parents[2] / ".llvm/llvm/utils"
LOADS, WAITS = (f"llvm/lib/Target/AMDGPU/{name}.c" for name in ("Loads", "Waits"))
VECTOR_LOADS = {LOADS: 'char *Loads = "-amdgpu-scalarize-global-loads=false";\n'}
MORE_WAITS = {WAITS: 'char *Waits = "-amdgpu-waitcnt-forcezero=true";\n'}
"""Two changes to the back end. Each alters the checks of every kernel."""
TESTS = "llvm/test/CodeGen/AMDGPU"
RUN = "; RUN: llc -mtriple=amdgcn -mcpu=gfx900 < %s | FileCheck %s\n"
CMAKE = ["cmake", "-G", "Ninja", "-B", "{build}", "-DLLVM_ENABLE_PROJECTS=mlir", "-S"]
NO_DIRECTORIES = "[validator.lit]\npaths = []\n"
"""For a config whose picks change the code of tests that are not the point."""
NINJA = [[*CMAKE, "{llvm}/llvm"], ["ninja", "-C", "{build}", "llc"]]


def real_tools():
    if not UTILS.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `make llvm-scripts`")
    for program in ("cmake", "ninja", "cc"):
        require(program)
    return require("FileCheck-19").resolve().parent


def add_llvm(world, files=None):
    """Make upstream that project."""
    tools, upstream = real_tools(), world.upstream.path
    shutil.copytree(DATA / "small-llvm", upstream, symlinks=True, dirs_exist_ok=True)
    ignored = shutil.ignore_patterns("lit", "__pycache__")
    shutil.copytree(UTILS, upstream / "llvm/utils", ignore=ignored, dirs_exist_ok=True)
    paths = {"REAL_TOOLS": tools, "REAL_LIT": UTILS / "lit", "PYTHON": sys.executable}
    settings = "".join(f'set({name} "{path}")\n' for name, path in paths.items())
    world.upstream.commit("Add LLVM", {"llvm/paths.cmake": settings, **(files or {})})
    return world


def pin_llvm(world):
    """Make the fork one that pins a fork of upstream, in which it carries its picks."""
    llvm = world.upstream.clone(world.root / "llvm.git", "--bare", "--no-local")
    pinning_by_text(world)
    world.layout += f'\n[base]\nurl = "{llvm.path}"'
    return world


def in_layout(world, layout):
    if layout == "patch files":
        return keeping_files(world)
    return {"subtree": world.vendor, "plain": world.clone, "pin": lambda: pin_llvm(world)}[layout]()


def configure(world, extra="", validators=("lit", "conv"), conv=ONE_KERNEL, commands=NINJA):
    world.configure(
        f'[validate]\ngpus = ["gfx942"]\nvalidators = {toml(validators)}\n'
        f"[build]\ncommands = {toml(commands)}\n{conv}{extra}"
    )


def kernel(name, operation="add"):
    return (
        f"\ndefine amdgpu_kernel void @{name}(ptr addrspace(1) %p, i32 %a) {{\n"
        f"  %v = load i32, ptr addrspace(1) %p\n  %r = {operation} i32 %v, %a\n"
        "  store i32 %r, ptr addrspace(1) %p\n  ret void\n}\n"
    )


def checking_for(text, before=""):
    """A test written by hand."""
    return f"{before}{RUN}; CHECK: {text}\n{kernel('f')}"


def generated(text, *changes, script="llc", suffix=".ll"):
    """A test as LLVM's script writes it, for a back end with these changes."""
    options = tuple(source.split('"')[1] for change in changes for source in change.values())
    return _generated(text, options, script, suffix)


@functools.cache
def _generated(text, options, script, suffix):
    llc = " ".join([str(real_tools() / "llc"), *options])
    with tempfile.TemporaryDirectory() as scratch:
        test = Path(scratch, f"test{suffix}")
        test.write_text(text)
        update = [sys.executable, "-B", UTILS / f"update_{script}_test_checks.py"]
        subprocess.run([*update, "--llc-binary", llc, test], check=True, capture_output=True)
        return test.read_text()


def built_tools(world):
    return {path.name for path in world.fork.path.glob(".git/syncer/build/source/build/bin/*")}


def by_case(ran, validator="lit"):
    """A validator's results, by the last part of their case."""
    results = (r for r in ran.json["results"] if r["validator"] == validator)
    return {result["case"].rpartition("/")[2]: result for result in results}
