"""Time the search for the commit that supplies a name, 4,000 commits past the base at LLVM's size.

python -m benchmarks.suppliers [FOLDER]    A folder keeps the made repositories for the next run.

No compiler runs. The search is given the error that gcc would print, and the whole of it is timed,
from opening the repositories to following the supplier's chain.
"""

import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

from benchmarks.made_llvm import Writer, first_commit, writing
from benchmarks.shell import PREFIX, git, syncer, vendor
from benchmarks.speed import RUNS, in_a_folder, row
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.pick.build import likely_suppliers

COMMITS = 4000
HEADERS, HEADER_LINES = 3000, 600
USER = "llvm/lib/Target/Made/User.cpp"
NEAR, FAR = "llvm/include/llvm/Near.h", "zlast/include/Far.h"
CASES = {
    "nearName": "in a header that the file includes",
    "farName": "in the last header to be read",
    "absentName": "that no commit supplies",
}


def write_history(out: Writer) -> dict[str, int]:
    """Each commit edits a source, a test and a header. Returns the PR that supplies each name."""
    headers = [
        out.add(f"llvm/include/llvm/Part{n // 100}/File{n}.h", HEADER_LINES) for n in range(HEADERS)
    ]
    for path in (NEAR, FAR, USER):
        out.add(path, HEADER_LINES)
    out.texts[USER][0] = '#include "llvm/Near.h"\n'
    tests, sources = first_commit(out)
    out.stream.write(b"reset refs/tags/base\nfrom refs/heads/main\n")
    suppliers = {}
    for step in range(COMMITS - 3):
        paths = [out.random.choice(among) for among in (sources, tests, headers)]
        out.commit([out.edit(path, 1) for path in paths + [NEAR, FAR] * (step % 80 == 0)])
        if step == COMMITS // 2:
            for name, path in (("nearName", NEAR), ("farName", FAR)):
                out.texts[path][100] = f"int {name}(int);\n"
                suppliers[name] = out.commit([path])
    out.texts[USER][100:103] = [f"  return {name}(0);\n" for name in CASES]
    out.commit([USER])
    return suppliers


def search(fork: Path, pick: str, log: Path) -> tuple[float, float, list[int | None]]:
    """The seconds on the clock and on the processor, git's included, and the PRs that it names."""
    start, used = time.perf_counter(), sum(os.times()[:4])
    opened = Fork.open(Repository(fork, offline=True))
    with open_session(opened) as session:
        tip = opened.commit("picks")
        found = likely_suppliers(ForkState(session, tip), tip, [ObjectId(pick)], log)
    return time.perf_counter() - start, sum(os.times()[:4]) - used, [one.pr for one in found]


def run(folder: Path) -> None:
    upstream, fork, record = folder / "upstream", folder / "fork", folder / "suppliers.json"
    if not record.exists():
        print("Making the repositories, which takes a few minutes.", file=sys.stderr)
        with writing(upstream) as out:
            suppliers = write_history(out)
        vendor(fork, upstream, git(upstream, "rev-parse", "base"), "main")
        record.write_text(json.dumps(suppliers))
    suppliers = json.loads(record.read_text())
    pick, log = git(upstream, "rev-parse", "main"), folder / "build.log"
    shutil.rmtree(folder / "cache", ignore_errors=True)
    syncer(fork, "pick", pick, "--branch", "picks")
    for line, (name, place) in enumerate(CASES.items(), start=101):
        log.write_text(f"{PREFIX}/{USER}:{line}:10: error: '{name}' was not declared\n")
        first, *warm = (search(fork, pick, log) for _ in range(1 + RUNS))
        if first[2] != ([suppliers[name]] if name in suppliers else []):
            raise RuntimeError(f"The search for {name} gave PRs {first[2]}")
        clock = statistics.median(run[0] for run in warm)
        processor = statistics.median(run[1] for run in warm)
        figure = f"{clock:.1f} s warm ({processor:.1f} s of processor), {first[0]:.1f} s at first"
        row(name, f"{figure}: a name {place}")


if __name__ == "__main__":
    in_a_folder(run)
