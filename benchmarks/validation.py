"""What `validate` itself costs, for a sweep of 10,000 cases on tools that do next to nothing.

The overhead is the time over that of a shell loop which starts the same programs in the same way.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.shell import SYNCER, git, isolate

CASES = 10_000

_TOOL = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv) {
  int runs = strstr(argv[0], "runner") != NULL;
  while (getchar() != EOF) {}
  if (runs && getenv("WRONG"))
    for (int i = 0; i < 2000; i++) fputs("a line of a long stack trace\n", stderr);
  puts(!runs ? "module gpu.binary" : getenv("WRONG") ? "[1 0 1]" : "[1 1 1]");
}
"""
_LOOP = """for i in $(seq %d); do
  bin/rocmlir-gen < /dev/null > a; bin/rocmlir-driver < a > /dev/null; bin/rocmlir-driver < a > b
  bin/mlir-runner < b > /dev/null 2>&1
done"""
# The benchmark has no GPU, so syncer is shown a made account of one.
_WITH_A_GPU = """import pathlib, sys
from syncer.cli.app import main
from syncer.validate import gpus
gpus.TOPOLOGY = pathlib.Path(sys.argv.pop(1))
main()"""


def prepare(folder: Path) -> None:
    for name in ("bin", "lib", "topology/1"):
        (folder / name).mkdir(parents=True)
    for tool in ("rocmlir-gen", "rocmlir-driver", "mlir-runner"):
        compile_it = ["cc", "-O2", "-xc", "-", "-o", f"bin/{tool}"]
        subprocess.run(compile_it, cwd=folder, input=_TOOL, text=True, check=True)
    for name in ("mlir_rocm_runtime", "conv-validation-wrappers", "mlir_runner_utils"):
        (folder / f"lib/lib{name}.so").touch()
    (folder / "topology/1/properties").write_text("gfx_target_version 90500\n")
    shape = "-F 1 -f NCHW -I NCHW -O NCHW -c 8 -H 6 -W 6 -k 8 -y 3 -x 3"
    (folder / "cases").write_text("".join(f"conv -n {n + 1} {shape}\n" for n in range(CASES)))
    (folder / "syncer.toml").write_text(
        '[upstream]\nrepo = "llvm/llvm-project"\n[fork]\nbranch = "main"\nlayout = "plain"\n'
    )
    git(folder, "init", "-q", "-b", "main")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Start")


def measure(argv: list[str], folder: Path, status: int = 0, **env: str) -> tuple[float, float]:
    """Seconds, and the peak of memory in MB."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(argv, cwd=folder, env=os.environ | env, stdout=quiet, stderr=quiet)
    _, ending, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(ending)
    if child.returncode != status:
        raise RuntimeError(f"{argv} exited with {child.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="syncer-bench-") as scratch:
        folder = Path(scratch)
        isolate(folder)
        prepare(folder)
        python = str(Path(SYNCER[0]).with_name("python"))
        validate = [python, "-c", _WITH_A_GPU, "topology", "validate", "--toolchain", "."]
        validate += ["--validator", "rocmlir"]
        validate += ["--cases", "cases", "--arch", "gfx950", "--require", "gpu", "-j1", "--json"]
        validate += ["--report", "r.json", "--junit", "r.xml", "--markdown", "r.md"]
        print(f"| {CASES:,} cases | time | the programs alone | overhead a case | peak memory |")
        print("| --- | --- | --- | --- | --- |")
        for name, fresh, wrong in (
            ("all pass", True, False),
            ("all reused", False, False),
            ("all fail, with 58 kB of output each", True, True),
            ("all those failures reused", False, True),
        ):
            env = {"WRONG": "1"} if wrong else {}
            seconds, memory = measure(validate + ["--fresh"] * fresh, folder, int(wrong), **env)
            alone = measure(["sh", "-c", _LOOP % CASES], folder, 0, **env)[0] if fresh else 0
            overhead = (seconds - alone) / CASES * 1000
            times = f"{seconds:.1f} s | {alone:.1f} s | {overhead:.2f} ms"
            print(f"| {name} | {times} | {memory:.0f} MB |")


if __name__ == "__main__":
    main()
