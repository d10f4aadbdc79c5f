"""One of the validators `mlir`, `iree` and `triton`, on its default list and on random cases.

python -m benchmarks.compilers VALIDATOR TOOLCHAIN [compilers] [random]
"""

import json
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

from benchmarks.shell import SYNCER, git, isolate
from syncer.config.values import SUPPORTED_GPUS
from syncer.conv.random_cases import random_cases

LIST_GPUS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")
RANDOM_CASES_A_GPU, SEED = 3, 1


def measure(folder: Path, validator: str, toolchain: Path, cases: str) -> None:
    gpus = ",".join(SUPPORTED_GPUS if cases == "random" else LIST_GPUS)
    options = ["--validator", validator, "--toolchain", str(toolchain), "--arch", gpus]
    argv = [*SYNCER, "validate", *options, "--cases", cases, "--json", "-j1"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    ran = subprocess.run(argv, cwd=folder, capture_output=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    results = json.loads(ran.stdout)["results"]
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    emulated = Counter(result["arch"] for result in results if result["level"] == "emulated")
    print(f"{validator}, {cases}: {emulated.total()} of {len(results)} kernels are emulated")
    print(f"  {dict(emulated)}, in {seconds:.0f} s of CPU time", flush=True)
    for result in (result for result in results if result["level"] != "emulated"):
        why = result["held_back"] or result["detail"]
        print(f"  {result['status']} on {result['arch']}: {why}\n    {result['case']}", flush=True)


def main(validator: str, toolchain: str, *lists: str) -> None:
    with tempfile.TemporaryDirectory(prefix="syncer-bench-") as scratch:
        folder = Path(scratch)
        isolate(folder)
        (folder / "syncer.toml").write_text(
            '[upstream]\nrepo = "llvm/llvm-project"\n[fork]\nbranch = "main"\nlayout = "plain"\n'
        )
        git(folder, "init", "-q", "-b", "main")
        git(folder, "commit", "-q", "--allow-empty", "-m", "Start")
        drawn = (
            replace(case.shape, target=gpu)
            for gpu in SUPPORTED_GPUS
            for case in islice(random_cases(SEED, gpu), RANDOM_CASES_A_GPU)
        )
        (folder / "random").write_text("".join(f"{case}\n" for case in drawn))
        for cases in lists or ("compilers", "random"):
            measure(folder, validator, Path(toolchain).resolve(), cases)


if __name__ == "__main__":
    main(*sys.argv[1:])
