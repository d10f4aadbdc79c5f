"""Time whole syncer processes beside git's own ways of picking, at LLVM's size.

python -m benchmarks.speed [FOLDER]    A folder keeps the made repositories for the next run.
"""

import compileall
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import syncer
from benchmarks.made_llvm import Made, make_upstream
from benchmarks.shell import PREFIX, SYNCER, git, isolate, vendor

RUNS = 5


def timed(argv: Sequence[str | Path], cwd: Path, status: int = 0) -> float:
    start = time.perf_counter()
    done = subprocess.run(argv, cwd=cwd, capture_output=True)
    seconds = time.perf_counter() - start
    if done.returncode != status:
        raise RuntimeError(f"{argv[:3]} exited with {done.returncode}: {done.stderr!r}")
    return seconds


def median(run: Callable[[], float]) -> float:
    return statistics.median(run() for _ in range(RUNS))


def peak_megabytes(argv: Sequence[str], cwd: Path) -> float:
    """The proportional set size of a process and all its children, sampled from /proc."""

    def kilobytes(pid: str) -> int:
        with suppress(OSError, IndexError):
            own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            return own + sum(map(kilobytes, children))
        return 0

    peak = 0
    with subprocess.Popen(argv, cwd=cwd, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, kilobytes(str(process.pid)))
            time.sleep(0.005)
    return peak / 1000


def pack_megabytes(folder: Path) -> float:
    return sum(pack.stat().st_size for pack in folder.rglob("*.pack")) / 1e6


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.upstream, self.fork, self.by_hand = (
            folder / n for n in ("upstream", "fork", "by-hand")
        )
        record = folder / "made.json"
        if not record.exists():
            print("Making the repositories, which takes a few minutes.", file=sys.stderr)
            made = make_upstream(self.upstream)
            vendor(folder / "pristine", self.upstream, made.base, "main")
            shutil.copytree(folder / "pristine", self.by_hand)
            git(self.by_hand, "reset", "-q", "--hard")
            git(self.by_hand, "fetch", "-q", self.upstream, "main:upstream")
            record.write_text(json.dumps(asdict(made)))
        self.made = Made(**json.loads(record.read_text()))

    def command(self, verb: str, prs: Sequence[int]) -> list[str]:
        """A command line for a fork that has never been picked into."""
        shutil.rmtree(self.fork, ignore_errors=True)
        shutil.copytree(self.folder / "pristine", self.fork)
        return [*SYNCER, verb, *map(str, prs), "--branch", "picks"]

    def pick(self, prs: Sequence[int], status: int = 0) -> float:
        timed(self.command("plan", prs), self.fork, status)
        return median(lambda: timed(self.command("pick", prs), self.fork, status))

    def with_git(self, prs: Sequence[int]) -> tuple[float, float]:
        """`git am` and `git cherry-pick`, each as one process. Both must give syncer's tree."""
        log = git(self.upstream, "log", "--format=%s %H", "base..main").splitlines()
        by_number = {int(row.split("#")[1].split(")")[0]): row.split()[-1] for row in log}
        commits = [by_number[number] for number in prs]
        mailbox = self.folder / "patches.mbox"
        mailbox.write_text(
            "".join(
                git(self.upstream, "format-patch", "--stdout", "-1", c) + "\n\n" for c in commits
            )
        )
        seconds = []
        for argv in (
            ["git", "am", "-3", f"--directory={PREFIX}", str(mailbox)],
            ["git", "cherry-pick", f"-Xsubtree={PREFIX}", *commits],
        ):
            git(self.by_hand, "switch", "-q", "--detach", "develop")
            git(self.by_hand, "status")
            seconds.append(timed(argv, self.by_hand))
            if git(self.by_hand, "rev-parse", "HEAD:") != git(self.fork, "rev-parse", "picks:"):
                raise RuntimeError(f"{argv[:2]} and syncer disagree")
        return seconds[0], seconds[1]

    def run(self) -> None:
        usual, cache, clone = self.made.usual, self.folder / "cache", self.folder / "clone"
        shutil.rmtree(cache, ignore_errors=True)
        cold = timed(self.command("pick", usual[:3]), self.fork)
        row("cold start, 3 picks", f"{cold:.1f} s, {pack_megabytes(cache):.1f} MB")
        full = timed(["git", "clone", "--bare", f"file://{self.upstream}", clone], self.folder)
        row("full clone, bare", f"{full:.1f} s, {pack_megabytes(clone):.1f} MB")
        shutil.rmtree(clone)
        row("--help", f"{median(lambda: timed([*SYNCER, '--help'], self.folder)):.2f} s")
        for size in (1, 10, 1000):
            row(f"{size} picks", f"{self.pick(usual[:size]):.2f} s")
        for name, prs in (
            ("100 picks, no content merge", self.made.spliced),
            ("100 picks, 20 content merges", usual[:100]),
            ("100 picks, 100 content merges", self.made.merged),
        ):
            ours = self.pick(prs)
            am, cherry_pick = self.with_git(prs)
            theirs = f"git am {am:.1f} s, git cherry-pick {cherry_pick:.1f} s"
            row(name, f"{ours:.2f} s; {theirs}; {min(am, cherry_pick) / ours:.1f} times faster")
        row("a pick that opens a conflict", f"{self.pick([self.made.conflicting], 3):.2f} s")
        for size in (100, 1000):
            peak = peak_megabytes(self.command("pick", usual[:size]), self.fork)
            row(f"memory, {size} picks", f"{peak:.0f} MB")


def row(name: str, figure: str) -> None:
    print(f"{name:32}{figure}", flush=True)


def in_a_folder(run: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="syncer-bench-") as scratch:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch).absolute()
        folder.mkdir(exist_ok=True)
        isolate(folder)
        # pip compiles an installed package, but not an editable one.
        compileall.compile_dir(Path(syncer.__file__).parent, quiet=1)
        run(folder)


if __name__ == "__main__":
    in_a_folder(lambda folder: Bench(folder).run())
