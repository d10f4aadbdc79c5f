"""The built-in suite on some toolchains: the default list, and the sweep's first kernels.

python -m benchmarks.convolutions [TOOLCHAIN...]
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.shell import SYNCER, git, isolate
from syncer.config.values import SUPPORTED_GPUS
from syncer.conv.random_cases import random_cases
from syncer.fork.session import cache_directory

TOOLCHAINS = ("/usr/lib/llvm-22", "llvmlite", "/usr/lib/llvm-19")
SHAPES, SEED = 200, 1


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _outcome(result: dict[str, Any]) -> str:
    why = ", ".join(result["rules"]) or result["held_back"] or result["detail"]
    return f"{result['level'] or result['status']} {why[:60]}".strip()


def measure(folder: Path, toolchain: str, cases: str) -> str:
    argv = [*SYNCER, "validate", "--toolchain", toolchain, "--cases", cases, "--json"]
    shutil.rmtree(folder / ".git/syncer", ignore_errors=True)  # no stored result is to be reused
    start, spent = time.perf_counter(), _cpu_seconds()
    ran = subprocess.run([*argv, "-j2"], cwd=folder, capture_output=True, check=False)
    times = f"{time.perf_counter() - start:.1f} s | {_cpu_seconds() - spent:.1f} s"
    report = json.loads(ran.stdout)
    outcomes = Counter(map(_outcome, report["results"]))
    for result in (result for result in report["results"] if result["status"] == "failed"):
        print(f"{result['arch']} {result['case']}: {result['detail']}", file=sys.stderr)
    words = "; ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common())
    name = f"{report['toolchain']['version']} ({toolchain})"
    return f"| {name} | {cases} | {outcomes.total()} | {words} | {times} |"


def main() -> None:
    toolchains = [str(Path(t).resolve()) if Path(t).exists() else t for t in sys.argv[1:]]
    with tempfile.TemporaryDirectory(prefix="syncer-bench-") as scratch:
        folder = Path(scratch)
        isolate(folder)
        (folder / "syncer.toml").write_text(
            '[upstream]\nrepo = "llvm/llvm-project"\n[fork]\nbranch = "main"\nlayout = "plain"\n'
        )
        git(folder, "init", "-q", "-b", "main")
        git(folder, "commit", "-q", "--allow-empty", "-m", "Start")
        turns = zip(*(random_cases(SEED, gpu) for gpu in SUPPORTED_GPUS), strict=True)
        shapes = islice(
            (pair for t in turns for pair in zip(t, SUPPORTED_GPUS, strict=True)), SHAPES
        )
        (folder / "random").write_text("".join(f"{replace(c, target=gpu)}\n" for c, gpu in shapes))
        print("| LLVM | cases | kernels | outcome | time | CPU |\n" + "| --- " * 6 + "|")
        for toolchain in toolchains or TOOLCHAINS:
            shutil.rmtree(cache_directory(), ignore_errors=True)
            # The second time, as for a branch that changes no kernel, all the bytes have passed.
            for cases in ("builtin", "builtin", "random"):
                print(measure(folder, toolchain, cases), flush=True)


if __name__ == "__main__":
    main()
