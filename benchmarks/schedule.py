"""Time a `run` that finds nothing new, at LLVM's size, against the tests' stand-in for GitHub.

python -m benchmarks.schedule [FOLDER]    A folder keeps the made repositories for the next run.
"""

import importlib
import json
import os
import shutil
import statistics
import sys
from pathlib import Path
from types import SimpleNamespace

from benchmarks.made_llvm import writing
from benchmarks.shell import SYNCER, git, syncer, vendor
from benchmarks.speed import RUNS, in_a_folder, row, timed
from benchmarks.tracking import WATCHED, write_year

COMMITS = 4000
OPEN, PICKED, PROPOSED = 160, 35, 5
RELEASES = [f"release/{number}" for number in range(1, 5)]

_CONFIG = """[validate]
validators = ["gpus"]
[validator.gpus]
kind = "actions"
"""


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run(folder: Path) -> None:
    upstream, record = folder / "upstream", folder / "numbers.json"
    if not record.exists():
        print("Making the repositories, which takes a minute.", file=sys.stderr)
        with writing(upstream) as out:
            record.write_text(json.dumps(write_year(out, COMMITS)["watched"]))
    for stale in ("fork", "origin.git", "cache"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    fork = folder / "fork"
    vendor(fork, upstream, git(upstream, "rev-parse", "base"), "main", _CONFIG)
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

    # The stand-ins are test code, which has no types.
    servers, hubs, repos = (
        importlib.import_module(f"tests.support.{name}")
        for name in ("servers", "fork_hub", "repos")
    )
    github = servers.FakeGitHub(repos.Repo(upstream))
    github.fork = hub = hubs.ForkHub(github, SimpleNamespace(root=folder, fork=repos.Repo(fork)))
    os.environ.update(GITHUB_API_URL=github.url, GITHUB_TOKEN=hub.TOKEN)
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


if __name__ == "__main__":
    in_a_folder(run)
