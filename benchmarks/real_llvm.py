"""The main job on LLVM's real tree, with the `llvm` preset and a real build at each step.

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
CLAUSES = f"{BACK_END}/SIInsertHardClauses.cpp"
GENERATED = [f"{TESTS}/{name}.ll" for name in ("add", "sub", "mul")]

# syncer itself, with a stopwatch on the part that runs the cases.
_TIMED = """import atexit, sys, time
from syncer.cli.app import main
from syncer.validate import local
run_jobs, spent = local.run_jobs, []
def timed(*arguments):
    start = time.perf_counter()
    run_jobs(*arguments)
    spent.append(time.perf_counter() - start)
local.run_jobs = timed
atexit.register(lambda: print(sum(spent), file=sys.stderr))
main()"""


@dataclass(frozen=True)
class Timed:
    json: Any
    seconds: float
    in_cases: float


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
        argv = [sys.executable, "-c", _TIMED, *args, "--json", "--offline", "-C", str(self.fork)]
        done = subprocess.run(argv, capture_output=True, text=True)
        if done.returncode not in ((0, 1) if status is None else (status,)):
            raise RuntimeError(f"{args} exited with {done.returncode}:\n{done.stderr}")
        seconds = time.perf_counter() - start
        return Timed(json.loads(done.stdout), seconds, float(done.stderr.split()[-1]))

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

    def regenerated(self, repo: Path, source: dict[str, str], own: str) -> dict[str, str]:
        """The generated tests as their author would commit them, with a function of their own."""
        git(self.fork, "switch", "-q", "--detach", "origin/main")
        commit(self.fork, "For its llc", source)
        self.syncer("validate", "--validator", "conv", "--arch", "gfx1030")
        git(self.fork, "switch", "-q", "main")
        first = repo / GENERATED[0]
        text = first.read_text()
        at = len(text) if repo == self.upstream else text.index("\ndefine ")
        first.write_text(text[:at] + kernel(own) + text[at:])
        update = repo / "llvm/utils/update_llc_test_checks.py"
        argv = [sys.executable, "-B", str(update), "--llc-binary", str(self.build / "bin/llc")]
        subprocess.run([*argv, *GENERATED], cwd=repo, check=True)
        return {**source, **{path: read(repo, path) for path in GENERATED}}

    def build_steps(self) -> set[str]:
        return set((self.build / ".ninja_log").read_text().splitlines()[1:])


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
    validated = world.syncer("validate", "first")
    minutes = (picked.seconds + validated.seconds) / 60
    row(f"a fresh checkout, {state} compiler cache", f"{minutes:.1f} min, {checked(validated)}")
    sizes = [megabytes(path) for path in (world.build.parent, world.build, cache)]
    row("the worktree, the build in it, and the cache", ", ".join(f"{size} MB" for size in sizes))


def one_file(world: Forked, source: str) -> None:
    world.syncer("validate", "main", "--fresh", "--arch", "gfx1030")
    number, before = world.land_an_edit(source), world.build_steps()
    picked = world.syncer("pick", number, "--branch", f"pr-{number}")
    validated = world.syncer("validate", f"pr-{number}")
    # The steps follow each other: compile the file, archive it, link llc.
    steps = {tuple(map(int, step.split()[:2])) for step in world.build_steps() - before}
    building = len({moment for start, end in steps for moment in range(start, end)}) / 1000
    total = picked.seconds + validated.seconds
    own = total - building - validated.in_cases
    parts = f"{building:.1f} s building, {validated.in_cases:.1f} s in cases, {own:.1f} s the rest"
    row(f"`pick` to verdict, {source}", f"{total:.1f} s: {parts}, {checked(validated)}")


def conflicting_pick(world: Forked) -> None:
    upstream, fork = world.upstream, world.fork
    machine = f"{BACK_END}/AMDGPUTargetMachine.cpp"
    ours = edited(fork, machine, r"(ScalarizeGlobal\([^;]*cl::init\()true", r"\1false")
    commit(fork, "Keep global loads in VGPRs", world.regenerated(fork, ours, "only_in_the_fork"))
    theirs = edited(upstream, CLAUSES, r"CI\.First == CI\.Last", "CI.Length < 3")
    number = world.land(world.regenerated(upstream, theirs, "only_upstream"))
    world.syncer("validate", "main", "--arch", "gfx1030")

    picked = world.syncer("pick", number, "--branch", "fix", status=3)
    conflicts = len(picked.json["steps"][0]["conflicts"])
    row("`pick`", f"{picked.seconds:.1f} s, {conflicts} tests conflict")
    row("`continue --regenerate`", f"{world.syncer('continue', '--regenerate').seconds:.1f} s")
    merged = git(fork, "show", f"fix:{GENERATED[0]}")
    if "LABEL: only_in_the_fork" not in merged or "LABEL: only_upstream" not in merged:
        raise RuntimeError("a function was lost")
    validated = world.syncer("validate", "fix")
    row("`validate`", f"{validated.seconds:.1f} s, {checked(validated)}")


def broken_pick(world: Forked) -> None:
    """Three more picks. The second changes the back end, and leaves its tests as they were."""
    first = world.land_an_edit("SILateBranchLowering.cpp")
    culprit = world.land(edited(world.upstream, CLAUSES, r"CI\.Length < 3", "CI.Length < 2"))
    last = world.land_an_edit("SIPostRABundler.cpp")
    world.syncer("pick", first, culprit, last, "--branch", "fix")
    compared = world.syncer("validate", "fix", "--against", "main", status=1)
    regressed = sum(c["change"] == "regressed" for c in compared.json["against"]["changes"])
    row("`validate --against main`", f"{compared.seconds:.1f} s, {regressed} tests regressed")
    bisected = world.syncer("bisect", "fix")
    if [f["suspects"][0]["pr"] for f in bisected.json["findings"]] != [int(culprit)]:
        raise RuntimeError(f"bisect found {bisected.json['findings']}")
    row("`bisect`", f"{bisected.seconds:.1f} s, {bisected.json['tested']} commits, the right one")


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
    for source in ("SIShrinkInstructions.cpp", "SIRegisterInfo.cpp", "SIISelLowering.cpp"):
        one_file(world, source)
    conflicting_pick(world)
    broken_pick(world)


if __name__ == "__main__":
    main()
