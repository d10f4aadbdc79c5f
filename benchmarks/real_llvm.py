"""The time and the disk that a real build of LLVM takes, with the `llvm` preset.

DIR keeps LLVM's source and the compiler cache. The first run fills that cache, and so gives the
cold time. Each later one starts from a fresh checkout again. CC, CXX and LDFLAGS choose the tools.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.shell import git, isolate

BACK_END, TESTS = "llvm/lib/Target/AMDGPU", "llvm/test/CodeGen/AMDGPU"


@dataclass(frozen=True)
class Timed:
    json: Any
    seconds: float


class Forked:
    """An upstream that holds LLVM, and a fresh fork of it."""

    def __init__(self, directory: Path) -> None:
        self.upstream, self.fork = directory / "upstream", directory / "fork"
        self.build = self.fork / ".git/syncer/build/source/build"
        if not self.upstream.exists():
            unpack = Path(__file__).parents[1] / ".ci/llvm-source"
            subprocess.run([unpack, self.upstream], check=True)
            git(self.upstream, "init", "-q", "-b", "main")
            git(self.upstream, "add", "--force", ".")
            git(self.upstream, "commit", "-qm", "LLVM 19")
            git(self.upstream, "tag", "base")
        git(self.upstream, "reset", "-q", "--hard", "base")
        for old in (self.fork, directory / "cache"):
            shutil.rmtree(old, ignore_errors=True)
        self._make_fork()
        self._landed = 0

    def _make_fork(self) -> None:
        git(self.fork.parent, "clone", "-q", self.upstream, self.fork)
        self.syncer("init", "--preset", "llvm", "--url", str(self.upstream))

    def syncer(self, *args: str, status: int | None = 0) -> Timed:
        """A status of None allows any verdict."""
        start = time.perf_counter()
        argv = [sys.executable, "-m", "syncer", *args, "--json", "--offline", "-C", str(self.fork)]
        done = subprocess.run(argv, capture_output=True, text=True)
        if done.returncode not in ((0, 1) if status is None else (status,)):
            raise RuntimeError(f"{args} exited with {done.returncode}:\n{done.stderr}")
        seconds = time.perf_counter() - start
        return Timed(json.loads(done.stdout), seconds)

    def land(self, files: dict[str, str]) -> str:
        """Merge a PR upstream, and return its number."""
        self._landed += 1
        commit(self.upstream, f"[AMDGPU] Change the back end (#{self._landed})", files)
        return str(self._landed)

    def land_an_edit(self, source: str) -> str:
        """A PR that makes one file compile again, and adds a test."""
        path = f"{BACK_END}/{source}"
        edit = f'[[maybe_unused]] static const char *Edit = "{time.time()}";\n'
        text = read(self.upstream, path) + edit
        test = "; RUN: llc -mtriple=amdgcn -mcpu=gfx942 < %s | FileCheck %s\n; CHECK: s_endpgm\n"
        return self.land({path: text, f"{TESTS}/{source}.ll": test + kernel("new")})


def kernel(name: str) -> str:
    return (
        f"\ndefine amdgpu_kernel void @{name}(ptr addrspace(1) %p, i32 %a) {{\n"
        "  %v = load i32, ptr addrspace(1) %p\n  %r = add i32 %v, %a\n"
        "  store i32 %r, ptr addrspace(1) %p\n  ret void\n}\n"
    )


def read(repo: Path, path: str) -> str:
    return (repo / path).read_text()


def edited(repo: Path, path: str, pattern: str, new: str) -> dict[str, str]:
    text, found = re.subn(pattern, new, read(repo, path), count=1)
    if not found:
        raise RuntimeError(f"{path} does not match {pattern}")
    return {path: text}


def commit(repo: Path, message: str, files: dict[str, str]) -> None:
    for path, text in files.items():
        (repo / path).write_text(text)
    git(repo, "add", "--", *files)
    git(repo, "commit", "-qm", message)


def megabytes(path: Path) -> int:
    return int(subprocess.check_output(["du", "-sm", path]).split()[0])


def row(job: str, figure: str) -> None:
    print(f"| {job} | {figure} |", flush=True)


def checked(timed: Timed) -> str:
    results = timed.json["results"]
    tests = sum(result["validator"] == "lit" for result in results)
    return f"{timed.json['verdict']}: {tests} lit and {len(results) - tests} conv cases"


def fresh_checkout(world: Forked, cache: Path) -> None:
    state = "warm" if cache.exists() else "empty"
    picked = world.syncer("pick", world.land_an_edit("SIModeRegister.cpp"), "--branch", "first")
    validated = world.syncer("validate", "first", "--quick")
    minutes = (picked.seconds + validated.seconds) / 60
    row(f"a fresh checkout, {state} compiler cache", f"{minutes:.1f} min, {checked(validated)}")
    sizes = [megabytes(path) for path in (world.build.parent, world.build, cache)]
    row("the worktree, the build in it, and the cache", ", ".join(f"{size} MB" for size in sizes))


def prepared(directory: Path) -> Path:
    """DIR, set up to hold git's settings and the caches."""
    directory = directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    isolate(directory)
    os.environ["CCACHE_DIR"] = str(directory / "ccache")
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", metavar="DIR", type=Path)
    directory = prepared(parser.parse_args().directory)
    world = Forked(directory)
    print("| job | figure |\n| --- | --- |")
    fresh_checkout(world, directory / "ccache")


if __name__ == "__main__":
    main()
