"""Verdicts on LLVM 19's real tree, through a pin, with the `triton` preset's config.

The first pick meets the preset's own CMake build. For the others, `llc` is relinked in that build
directory from the edited files and Debian's libraries, and the other tools are Debian's.
"""

import argparse
import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks.real_llvm import (
    BACK_END,
    TESTS,
    Forked,
    Timed,
    commit,
    edited,
    kernel,
    prepared,
    row,
)
from benchmarks.relinked_llc import TABLES, llvm_config, ninja_file
from benchmarks.shell import git

PRIORITY, WAITS = "AMDGPUSetWavePriority.cpp", "SIInsertWaitcnts.cpp"
GPUS = ["gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"]
PIN = "cmake/llvm-hash.txt"


class Pinning(Forked):
    """An upstream that holds LLVM, a fork of that, and a project that pins the fork."""

    def _make_fork(self) -> None:
        llvm_fork = self.fork.with_name("llvm-fork.git")
        shutil.rmtree(llvm_fork, ignore_errors=True)
        git(self.fork.parent, "clone", "-q", "--bare", "--shared", self.upstream, llvm_fork)
        git(self.fork.parent, "init", "-q", "-b", "main", self.fork)
        (self.fork / PIN).parent.mkdir()
        commit(self.fork, "Pin LLVM", {PIN: git(self.upstream, "rev-parse", "base").strip() + "\n"})
        urls = ("--url", str(self.upstream), "--base-url", str(llvm_fork))
        self.syncer("init", "--preset", "triton", *urls)
        self.configure(r"(?m)^gpus = .*", f"gpus = {json.dumps(GPUS)}")

    def configure(self, pattern: str, new: str) -> None:
        config = self.fork / "syncer.toml"
        config.write_text(re.sub(pattern, new, config.read_text(), count=1))

    def picked(self, files: dict[str, str]) -> str:
        """A branch with the pick of a PR that does not depend on any other."""
        git(self.upstream, "reset", "-q", "--hard", "base")
        number = self.land(files)
        self.syncer("pick", number, "--branch", f"pr-{number}")
        git(self.upstream, "reset", "-q", "--hard", "base")
        return f"pr-{number}"

    def validate(self, branch: str, *options: str) -> Timed:
        # Triton's own compiler is no part of this measurement.
        return self.syncer("validate", branch, "--validator", "lit,conv", *options, status=None)

    def relink(self) -> None:
        """Replace the build's manifest, and keep the lit that CMake has configured."""
        tables = self.fork.with_name("tables")
        tables.mkdir(exist_ok=True)
        for table, kind in TABLES.items():
            if not (file := tables / f"AMDGPUGen{table}.inc").exists():
                options = (f"-gen-{kind}", f"-I{BACK_END}", "-Illvm/include", "-o", str(file))
                argv = ["llvm-tblgen-19", *options, f"{BACK_END}/AMDGPU.td"]
                subprocess.run(argv, cwd=self.upstream, check=True)
        rules = ninja_file([PRIORITY, WAITS], source="llvm-project/", build="", tables=tables)
        debians = Path(llvm_config("--bindir"))
        others = {tool.name for tool in debians.iterdir()} - {"llc", "opt", "llvm-lit"}
        rules += "".join(f"build bin/{name}: symlink {debians / name}\n" for name in sorted(others))
        manifest = self.fork.with_name("relink.ninja")
        manifest.write_text(rules)
        commands = [
            ["cp", str(manifest), "{build}/build.ninja"],
            ["ninja", "-C", "{build}", "bin/llc"],
        ]
        self.configure(r"(?ms)^commands = .*?^\]", f"commands = {json.dumps(commands)}")


def show(what: str, timed: Timed) -> None:
    results = timed.json["results"]
    tally = Counter(
        f"{r['validator']} {'inherited' if r['inherited'] else r['status']}" for r in results
    )
    failed = [r["case"] for r in results if r["status"] == "failed" and not r["inherited"]]
    row(what, f"{timed.json['verdict']} in {timed.seconds:.0f} s: {dict(tally)} {failed[:2]}")


def measure(world: Pinning) -> None:
    upstream = world.upstream
    invalid = edited(upstream, "mlir/lib/IR/Builders.cpp", "using namespace mlir;", "not C++;")
    show("invalid C++ under mlir/", world.validate(world.picked(invalid)))

    world.relink()
    show("the target", world.validate("main"))
    priority = f"{BACK_END}/{PRIORITY}"
    harmless = edited(
        upstream, priority, r"unsigned HighPriority = 3;", "unsigned HighPriority = 2 + 1;"
    )
    test = "; RUN: llc -mtriple=amdgcn -mcpu=gfx942 < %s | FileCheck %s\n; CHECK: {}\n"
    wrong = {f"{TESTS}/new.ll": test.format("v_never") + kernel("new")}
    show("a pick that breaks its own test", world.validate(world.picked(harmless | wrong)))
    late = edited(
        upstream,
        f"{BACK_END}/{WAITS}",
        r"std::min\(UB - ScoreToWait, ",
        "std::min(UB - ScoreToWait + 1, ",
    )
    show("a pick that breaks convolutions", world.validate(world.picked(late)))

    good = world.picked(harmless | {f"{TESTS}/new.ll": test.format("s_endpgm") + kernel("new")})
    show("a good pick, --quick", world.validate(good, "--quick"))
    show("the rest of its whole pass", world.validate(good))
    lower = edited(upstream, priority, r"unsigned HighPriority = 3;", "unsigned HighPriority = 2;")
    show(
        "a pick that breaks only a test that it does not touch", world.validate(world.picked(lower))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", metavar="DIR", type=Path)
    world = Pinning(prepared(parser.parse_args().directory))
    print("| job | figure |\n| --- | --- |")
    measure(world)


if __name__ == "__main__":
    main()
