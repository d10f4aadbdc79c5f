"""Time whole syncer processes, on made repositories of LLVM's size and on a real fork.

python -m benchmarks.timing [JOB...] [--folder DIR]    DIR keeps the repositories for the next run.
python -m benchmarks.timing commands --fork CLONE --upstream CLONE --at REV --targets BRANCH...
"""

import argparse
import compileall
import importlib
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.made_llvm import (
    AHEAD,
    COMMITS,
    LOCAL,
    NAMES,
    USER,
    WATCHED,
    Made,
    first_commit,
    make_bump_upstream,
    make_upstream,
    write_headers,
    write_year,
    writing,
)
from benchmarks.shell import PREFIX, SYNCER, git, isolate, syncer, vendor
from syncer.cli.app import COMMANDS
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.pick.build import likely_suppliers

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


def picks(folder: Path) -> None:
    """Picks, beside `git am` and `git cherry-pick`."""
    Bench(folder).run()


MOST_REFS = 2000


def in_a_missing_directory(folder: Path) -> None:
    """`status` of PRs that each add a file to a directory which upstream made after the base."""
    upstream, fork = folder / "upstream-with-new-directory", folder / "fork-without-it"
    if not fork.exists():
        with writing(upstream) as out:
            first_commit(out)
            out.stream.write(b"reset refs/tags/base\nfrom refs/heads/main\n")
            numbers = [out.commit([out.add(f"llvm/lib/New/{n}.cpp", 20)]) for n in range(MOST_REFS)]
        vendor(fork, upstream, git(upstream, "rev-parse", "base"), "main")
        syncer(fork, "track", *map(str, numbers))
    first = timed([*SYNCER, "status"], fork)
    warm = median(lambda: timed([*SYNCER, "status"], fork))
    row(f"status, {MOST_REFS} new files", f"{warm:.2f} s warm, {first:.1f} s the first time")


def tracking(folder: Path) -> None:
    """`status`, `scan` and a prerequisite search, a year of LLVM past the base."""
    upstream, fork, record = folder / "upstream", folder / "fork", folder / "numbers.json"
    if not record.exists():
        print("Making the repositories, which takes a few minutes.", file=sys.stderr)
        with writing(upstream) as out:
            numbers = write_year(out)
        watch = f'[[watch]]\npaths = ["{WATCHED}"]\n'
        vendor(fork, upstream, git(upstream, "rev-parse", "base"), "main", watch)
        syncer(fork, "track", *map(str, numbers["watched"][:2600:13]))
        syncer(
            fork,
            "pick",
            *map(str, numbers["watched"][:280:14]),
            "--allow-reverted",
            "--with-deps",
            "--branch",
            "develop-next",
        )
        git(fork, "update-ref", "HEAD", "develop-next")
        record.write_text(json.dumps(numbers))
    numbers = json.loads(record.read_text())
    shutil.rmtree(folder / "cache", ignore_errors=True)
    for args, counted in (
        (["status"], "changes"),
        (["scan"], "changes"),
        (["plan", str(numbers["few"][-1]), "--with-deps"], "prerequisites"),
        (["plan", str(numbers["many"][-1]), "--with-deps"], "prerequisites"),
    ):
        argv = [*SYNCER, *args]
        first = timed(argv, fork)
        warm = median(lambda: timed(argv, fork))  # noqa: B023
        found = len(syncer(fork, *args)[counted])
        row(f"{args[0]}, {found} {counted}", f"{warm:.2f} s warm, {first:.1f} s the first time")
    in_a_missing_directory(folder)


def make_bump_fork(fork: Path, upstream: Path, picks: list[int], local: list[str]) -> None:
    base = git(upstream, "rev-parse", "base")
    vendor(fork, upstream, base, "main")
    # As `git subtree add --squash` leaves it.
    squash = git(fork, "commit-tree", "-m", git(fork, "log", "--format=%B"), f"HEAD:{PREFIX}")
    first = git(fork, "commit-tree", "-m", "Start", git(fork, "mktree", stdin=""))
    git(
        fork,
        "reset",
        "-q",
        "--hard",
        git(fork, "commit-tree", "-m", "Add", "-p", first, "-p", squash, "HEAD:"),
    )
    flags = ("--branch", "develop", "--allow-reverted")
    if "error" in (picked := syncer(fork, "pick", *map(str, picks), *flags)):
        raise RuntimeError(picked["error"])
    for path in local:
        with (fork / PREFIX / path).open("a") as file:
            file.write("The fork's own line.\n")
        git(fork, "commit", "-qm", f"Adapt {path}", f"{PREFIX}/{path}")
    git(fork, "repack", "-adq")


def bump(folder: Path) -> None:
    """A bump, beside `git subtree pull --squash`."""
    upstream, by_hand, fork = (folder / name for name in ("upstream", "by-hand", "fork"))
    pristine = folder / "pristine"
    if not pristine.exists():
        print("Making the repositories, which takes a few minutes.", file=sys.stderr)
        make_bump_fork(by_hand, upstream, *make_bump_upstream(upstream))
        shutil.copytree(by_hand / ".git", pristine / ".git")
        shutil.copy(by_hand / "syncer.toml", pristine)
    target = git(upstream, "rev-parse", "target")

    def fresh(verb: str) -> float:
        shutil.rmtree(fork, ignore_errors=True)
        shutil.copytree(pristine, fork)
        return timed([*SYNCER, verb, target, *(["--branch", "bump"] * (verb == "bump"))], fork)

    shutil.rmtree(folder / "cache", ignore_errors=True)
    row("carried, from an empty cache", f"{fresh('carried'):.1f} s")
    row("carried", f"{median(lambda: fresh('carried')):.1f} s")
    row("bump, fetching the new files", f"{fresh('bump'):.1f} s")
    row("bump", f"{median(lambda: fresh('bump')):.1f} s")
    before, after = (syncer(fork, "carried", target, "--branch", b) for b in ("develop", "bump"))
    fates = Counter(patch["cause"] or patch["next"] for patch in before["patches"])
    row(f"across {before['commits']} commits", str(dict(fates)))
    if after["unexplained"] or len(after["patches"]) != AHEAD + LOCAL:
        raise RuntimeError(f"The bump kept the wrong patches: {after}")

    pull = ["git", "subtree", "pull", "--squash", "-P", PREFIX, "-m", "Sync", f"file://{upstream}"]
    for name in ("subtree pull, fetching", "subtree pull, fetched already"):
        if name.endswith("fetching"):
            shutil.rmtree(by_hand / ".git/objects")
            shutil.copytree(pristine / ".git/objects", by_hand / ".git/objects")
            git(by_hand, "update-ref", "-d", "refs/tags/target")
        git(by_hand, "status")
        row(name, f"{timed([*pull, 'target'], by_hand):.1f} s")
        rows = [
            set(git(r, "ls-tree", "-r", b).splitlines())
            for r, b in ((by_hand, "HEAD"), (fork, "bump"))
        ]
        git(by_hand, "reset", "-q", "--hard", "HEAD^")
    # Each reverted pick leaves its source file and its test.
    row("files that only git leaves", str(len(rows[0] - rows[1])))


OPEN, PICKED, PROPOSED = 160, 35, 5
RELEASES = [f"release/{number}" for number in range(1, 5)]

_WITH_ACTIONS = """[validate]
validators = ["gpus"]
[validator.gpus]
kind = "actions"
"""


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def stand_in_github(folder: Path, upstream: Path, fork: Path) -> tuple[Any, Any]:
    """Start the tests' stand-in for GitHub, as the fork's remote. Return it, and its fork."""
    # The stand-ins are test code, which has no types.
    servers, hubs, repos = (
        importlib.import_module(f"tests.support.{name}")
        for name in ("servers", "fork_hub", "repos")
    )

    def borrowing(path: Path) -> Any:
        """A repository whose clones share its objects, since copying a real history is slow."""
        repo = repos.Repo(path)

        def clone(copy: Path, *options: str) -> Any:
            git(folder, "clone", "-q", "--shared", *options, path, copy)
            return borrowing(copy)

        repo.clone = clone
        return repo

    github = servers.FakeGitHub(repos.Repo(upstream))
    github.fork = hub = hubs.ForkHub(github, SimpleNamespace(root=folder, fork=borrowing(fork)))
    os.environ.update(GITHUB_API_URL=github.url, GITHUB_TOKEN=hub.TOKEN)
    return github, hub


def schedule(folder: Path) -> None:
    """A `run` that finds nothing new, against the tests' stand-in for GitHub."""
    upstream, record = folder / "upstream", folder / "numbers.json"
    if not record.exists():
        print("Making the repositories, which takes a minute.", file=sys.stderr)
        with writing(upstream) as out:
            record.write_text(json.dumps(write_year(out, COMMITS)["watched"]))
    for stale in ("fork", "origin.git", "cache"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    fork = folder / "fork"
    vendor(fork, upstream, git(upstream, "rev-parse", "base"), "main", _WITH_ACTIONS)
    states = syncer(fork, "status", *map(str, json.loads(record.read_text())))["changes"]
    clean = [c["ref"] for c in states if c["upstream"] == "landed" and c["applies"]]
    syncer(fork, "pick", *clean[:PICKED], "--branch", "next")
    # Each release has a base and picks of its own, so it shares no commit's answers with another.
    bases = git(upstream, "rev-list", "--reverse", "base..main").split()[2:]
    for release, base in zip(RELEASES, bases, strict=False):
        syncer(fork, "bump", base, "--branch", "draft")
        syncer(fork, "pick", *clean[:PICKED], "--branch", "draft")
        git(fork, "branch", release, "draft")
        git(fork, "branch", "-D", "draft")
    git(fork, "update-ref", "HEAD", "next")

    github, hub = stand_in_github(folder, upstream, fork)
    tip = git(upstream, "rev-parse", "main")
    unmerged = range(900_000, 900_000 + OPEN)
    for number in unmerged:
        facts = {"base": "main", "head": tip, "commits": [tip], "merge_commit": None}
        github.pulls[number] = SimpleNamespace(state="open", merged=False, **facts)
    tracked = [*clean[: PICKED + PROPOSED], *map(str, unmerged)]
    syncer(fork, "track", *tracked, "--target", "develop", "--target", "release/*")
    one, five = [*SYNCER, "run", "--target", "develop"], [*SYNCER, "run"]

    def once(argv: list[str]) -> tuple[float, float, int]:
        """Seconds, CPU seconds with git's, and requests."""
        github.requests.clear()
        before = _cpu_seconds()
        return timed(argv, fork), _cpu_seconds() - before, len(github.requests)

    once(five)
    for target in ("develop", *RELEASES):
        later = git(fork, "commit-tree", "-p", target, "-m", "Move on", f"{target}^{{tree}}")
        git(fork, "push", "-q", "origin", f"{later}:refs/heads/{target}")

    def measure(name: str) -> None:
        once(five)
        hub.writes.clear()
        # By turns, so that whatever else the machine does weighs on both alike.
        rounds = [(once(one), once(five)) for _ in range(RUNS)]
        if hub.writes or len(hub.tracker.pulls) != PROPOSED * (1 + len(RELEASES)):
            raise RuntimeError(f"there was something new: {hub.writes}")
        for targets, runs in zip(
            ("one target", "five targets"), zip(*rounds, strict=True), strict=True
        ):
            seconds, cpu, requests = map(statistics.median, zip(*runs, strict=True))
            row(f"{targets}{name}", f"{seconds:.2f} s, {cpu:.2f} CPU s, {requests:.0f} requests")

    measure("")
    with (fork / "syncer.toml").open("a") as config:
        config.write(f'[[watch]]\npaths = ["{WATCHED}"]\nbranches = ["develop", "release/*"]\n')
    measure(", with a watch rule")
    github.close()


def search(fork: Path, pick: str, log: Path) -> tuple[float, float, list[int | None]]:
    """The seconds on the clock and on the processor, git's included, and the PRs that it names."""
    start, used = time.perf_counter(), sum(os.times()[:4])
    opened = Fork.open(Repository(fork, offline=True))
    with open_session(opened) as session:
        tip = opened.commit("picks")
        found = likely_suppliers(ForkState(session, tip), tip, [ObjectId(pick)], log)
    return time.perf_counter() - start, sum(os.times()[:4]) - used, [one.pr for one in found]


def suppliers(folder: Path) -> None:
    """The search for the commit that supplies a name, given the error that gcc would print."""
    upstream, fork, record = folder / "upstream", folder / "fork", folder / "suppliers.json"
    if not record.exists():
        print("Making the repositories, which takes a few minutes.", file=sys.stderr)
        with writing(upstream) as out:
            suppliers = write_headers(out)
        vendor(fork, upstream, git(upstream, "rev-parse", "base"), "main")
        record.write_text(json.dumps(suppliers))
    suppliers = json.loads(record.read_text())
    pick, log = git(upstream, "rev-parse", "main"), folder / "build.log"
    shutil.rmtree(folder / "cache", ignore_errors=True)
    syncer(fork, "pick", pick, "--branch", "picks")
    for line, (name, place) in enumerate(NAMES.items(), start=101):
        log.write_text(f"{PREFIX}/{USER}:{line}:10: error: '{name}' was not declared\n")
        first, *warm = (search(fork, pick, log) for _ in range(1 + RUNS))
        if first[2] != ([suppliers[name]] if name in suppliers else []):
            raise RuntimeError(f"The search for {name} gave PRs {first[2]}")
        clock = statistics.median(run[0] for run in warm)
        processor = statistics.median(run[1] for run in warm)
        figure = f"{clock:.1f} s warm ({processor:.1f} s of processor), {first[0]:.1f} s at first"
        row(name, f"{figure}: a name {place}")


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
from syncer.validate import executor
executor.TOPOLOGY = pathlib.Path(sys.argv.pop(1))
main()"""


def prepare_stubs(folder: Path) -> None:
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


def timed_with_memory(
    argv: list[str], folder: Path, status: int = 0, **env: str
) -> tuple[float, float]:
    """Seconds, and the peak of memory in MB."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(argv, cwd=folder, env=os.environ | env, stdout=quiet, stderr=quiet)
    _, ending, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(ending)
    if child.returncode != status:
        raise RuntimeError(f"{argv} exited with {child.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def validation(parent: Path) -> None:
    """What `validate` costs over a shell loop that starts the same programs, which are stubs."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    prepare_stubs(folder)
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
        seconds, memory = timed_with_memory(
            validate + ["--fresh"] * fresh, folder, int(wrong), **env
        )
        alone = timed_with_memory(["sh", "-c", _LOOP % CASES], folder, 0, **env)[0] if fresh else 0
        overhead = (seconds - alone) / CASES * 1000
        times = f"{seconds:.1f} s | {alone:.1f} s | {overhead:.2f} ms"
        print(f"| {name} | {times} | {memory:.0f} MB |")


GAINED, TRACKED, PICKS = 10, 30, 3
# A compiler takes nearly all of their time, so they are timed on LLVM's real tree.
NOT_TIMED = {"demo", "find-fix", "reduce"}

_REAL_CONFIG = """[upstream]
repo = "llvm/llvm-project" # the name that the stand-in answers to
url = "file://{upstream}"
branch = "main"
[fork]
branch = "{target}"
branches = {others}
layout = "plain"
[build]
commands = [["true"]]
[validate]
gpus = ["gfx942"]
validators = ["check"]
[validator.check]
kind = "command"
run = ["sh", "-c", "test ! -e BROKEN && echo fine # {{arch}}"]
pattern = "fine"
[[watch]]
paths = ["{watched}"]
subjects = ["(?i)fix"]
"""


class RealFork:
    """Copies of a real fork and its upstream, each as it was some commits ago."""

    def __init__(self, folder: Path, options: argparse.Namespace, behind: int) -> None:
        self.folder, self.upstream, self.fork = folder, folder / "upstream", folder / "fork"
        self.target, *self.others = options.targets
        for stale in ("upstream", "fork", "origin.git"):
            shutil.rmtree(folder / stale, ignore_errors=True)
        self._copy(options.upstream, self.upstream, {"main": f"{options.at}~{behind}"})
        git(self.upstream, "config", "uploadpack.allowFilter", "true")
        self._copy(options.fork, self.fork, {name: f"{name}~{behind}" for name in options.targets})
        git(self.fork, "reset", "-q", "--hard")
        facts = {"target": self.target, "others": json.dumps(self.others), "watched": options.watch}
        (self.fork / "syncer.toml").write_text(_REAL_CONFIG.format(upstream=self.upstream, **facts))
        self.github, _ = stand_in_github(folder, self.upstream, self.fork)

    def _copy(self, source: Path, copy: Path, branches: dict[str, str]) -> None:
        git(self.folder, "init", "-q", "-b", next(iter(branches)), copy)
        objects = git(source, "rev-parse", "--path-format=absolute", "--git-path", "objects")
        (copy / ".git/objects/info/alternates").write_text(objects)
        for name, revision in branches.items():
            git(copy, "update-ref", f"refs/heads/{name}", git(source, "rev-parse", revision))

    def choose(self, scale: int) -> dict[str, list[str]]:
        """Choose PRs to track at random, and the first since the base that apply or conflict."""
        base = syncer(self.fork, "status")["base"]
        before, after = (
            re.findall(r"(?m)\(#(\d+)\)$", git(self.upstream, "log", "--format=%s", span))
            for span in (base, f"{base}..main")
        )
        first = syncer(self.fork, "status", *after[::-1][:300], "--target", self.target)["changes"]
        absent = [c for c in first if (c["upstream"], c["fork"]) == ("landed", "absent")]
        return {
            "tracked": random.Random(1).sample(after, TRACKED * scale),
            "clean": [c["ref"] for c in absent if c["applies"]][: PICKS * scale],
            "conflicting": [c["ref"] for c in absent if not c["applies"]],
            "in the base": before[: PICKS * scale],
        }

    def day(self, prs: dict[str, list[str]]) -> Iterator[tuple[str, list[str]]]:
        """Yield a maintainer's commands in order, each after a note, and work in git between."""
        fork, target, clean = self.fork, self.target, prs["clean"]
        everywhere = [word for name in (target, *self.others) for word in ("--target", name)]
        yield "", ["init", "--config", "new.toml", "--url", str(self.upstream), "--offline"]
        yield from (("", [name]) for name in ("doctor", "schema", "scan", "carried"))
        yield "--dry-run, watching", ["run", "--dry-run", "--target", target]
        yield "", ["decline", *clean, "--reason", "Not now"]
        yield "", ["untrack", *clean]
        yield "", ["track", *prs["tracked"], *everywhere]
        config = fork / "syncer.toml"
        config.write_text(
            config.read_text().replace("[[watch]]", '[[watch]]\nbranches = ["none*"]')
        )
        yield "", ["status"]
        yield "--dry-run", ["run", "--dry-run"]
        yield "", ["plan", *clean]
        yield "", ["pick", *clean, "--branch", "picks"]
        # Each applied alone before the fork moved, so a few of many may conflict now.
        while syncer(fork, "skip", "--branch", "picks").get("error", {}).get("code") == "conflict":
            pass
        # Another target's version, or a rule, settles some of those that git cannot merge.
        plans = ((ref, syncer(fork, "plan", ref)) for ref in prs["conflicting"])
        conflicting = next(
            r for r, plan in plans if plan.get("error", {}).get("code") == "conflict"
        )
        yield "to a conflict", ["pick", conflicting, "--branch", "skipped"]
        yield "", ["skip", "--branch", "skipped"]
        paused = syncer(fork, "pick", conflicting, "--branch", "resolved")
        git(paused["worktree"], "checkout", "--theirs", ".")
        git(paused["worktree"], "add", "--update")
        yield "", ["continue", "--branch", "resolved"]
        syncer(fork, "pick", conflicting, "--branch", "aborted")
        yield "", ["abort", "--branch", "aborted"]
        yield "", ["revert", *prs["in the base"], "--reason", "Slow", "--branch", "reverts"]
        since_base = f"{syncer(fork, 'carried')['base']}..{target}"
        own = git(fork, "rev-list", "--no-merges", f"-{len(clean)}", since_base).split()
        yield "", ["backport", *own, "--target", self.others[0], "--branch", "backports"]
        yield "", ["bump", "--branch", "bump"]
        yield "", ["check", "picks"]
        yield "", ["validate", "picks", "--report", "report.json"]
        yield "", ["report", "report.json"]
        yield "", ["kernel", "--arch", "gfx942", "--case", _CASE]
        git(fork, "switch", "-qc", "broken", "picks")
        (fork / "BROKEN").touch()
        git(fork, "add", "BROKEN")
        git(fork, "commit", "-qm", "Break it")
        git(fork, "switch", "-q", target)
        yield "", ["split", "broken"]
        yield "", ["bisect", "broken"]
        yield "", ["propose", "picks"]
        yield "", ["land", "1"]


_CASE = "convfp16 -F 1 -n 1 -c 8 -H 8 -W 8 -k 8 -y 3 -x 3 -f NHWC -I NHWC -O NHWC --form direct"


def commands(folder: Path, options: argparse.Namespace) -> None:
    """Every command on a real fork, as the first one after both sides have moved."""
    cache, yesterdays = folder / "cache", folder / "yesterdays-cache"
    for scale in options.scales:
        print(f"With {TRACKED * scale} tracked PRs, and {PICKS * scale} picks:")
        real = RealFork(folder, options, GAINED)
        prs = real.choose(scale)
        for _, words in real.day(prs):
            subprocess.run([*SYNCER, *words], cwd=real.fork, capture_output=True)
        real.github.close()
        shutil.rmtree(yesterdays, ignore_errors=True)
        shutil.copytree(cache, yesterdays)
        real, untimed = RealFork(folder, options, 0), COMMANDS.keys() - NOT_TIMED
        for note, words in real.day(prs):
            shutil.rmtree(cache)
            shutil.copytree(yesterdays, cache)
            start, used = time.perf_counter(), _cpu_seconds()
            done = subprocess.run([*SYNCER, *words], cwd=real.fork, capture_output=True)
            seconds, cpu = time.perf_counter() - start, _cpu_seconds() - used
            # On a real fork, a conflict or a refusal is an answer like any other.
            if done.returncode in (2, 5):
                raise RuntimeError(f"{words[0]} exited with {done.returncode}: {done.stderr!r}")
            row(f"{words[0]} {note}", f"{seconds:.1f} s, {cpu:.1f} CPU s, exit {done.returncode}")
            untimed.discard(words[0])
        real.github.close()
        if untimed:
            raise RuntimeError(f"Add {min(untimed)} to this benchmark.")


JOBS = {job.__name__: job for job in (picks, tracking, bump, schedule, suppliers, validation)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"commands, or any of {', '.join(JOBS)} (default)")
    parser.add_argument("--folder", type=Path)
    real = parser.add_argument_group("the real fork of `commands`, whose clones are only read")
    real.add_argument("--fork", type=Path, help="a clone of a fork with the plain layout")
    real.add_argument("--targets", nargs="+", help="two or more of its branches")
    real.add_argument("--upstream", type=Path, help="a clone with upstream's history")
    real.add_argument("--at", default="HEAD", help="upstream's tip")
    real.add_argument("--watch", default="third_party/amd", help="where to watch for fixes")
    real.add_argument("--scales", nargs="+", type=int, default=[1, 10], help="times the usual size")
    options = parser.parse_args()
    jobs: dict[str, Callable[[Path], None]] = {
        **JOBS,
        "commands": partial(commands, options=options),
    }
    if unknown := set(options.jobs) - jobs.keys():
        parser.error(f"There is no job {min(unknown)}.")
    if "commands" in options.jobs and not (options.fork and options.upstream and options.targets):
        parser.error("commands needs --fork, --upstream and --targets.")
    # pip compiles an installed package, but not an editable one.
    compileall.compile_dir(Path(__file__).parents[1] / "syncer", quiet=1)
    with tempfile.TemporaryDirectory(prefix="syncer-bench-") as scratch:
        for name in options.jobs or JOBS:
            folder = Path(options.folder or scratch, name).absolute()
            folder.mkdir(parents=True, exist_ok=True)
            isolate(folder)
            print(JOBS.get(name, commands).__doc__)
            jobs[name](folder)


if __name__ == "__main__":
    main()
