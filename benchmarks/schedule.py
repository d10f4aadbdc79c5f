"""Time a `run` that finds nothing new, at LLVM's size, against the tests' stand-in for GitHub.

python -m benchmarks.schedule [FOLDER]    A folder keeps the made repositories for the next run.
"""

import importlib
import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

from benchmarks.made_llvm import writing
from benchmarks.shell import SYNCER, git, syncer, vendor
from benchmarks.speed import in_a_folder, median, row, timed
from benchmarks.tracking import WATCHED, write_year

COMMITS = 4000
OPEN, PICKED, PROPOSED = 160, 35, 5

_CONFIG = """[validate]
validators = ["gpus"]
[validator.gpus]
kind = "actions"
"""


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
    syncer(fork, "track", *clean[: PICKED + PROPOSED], *map(str, unmerged))

    def measure(name: str) -> None:
        timed([*SYNCER, "run"], fork)
        github.requests.clear()
        hub.writes.clear()
        warm = median(lambda: timed([*SYNCER, "run"], fork))
        if hub.writes or len(hub.tracker.pulls) != PROPOSED:
            raise RuntimeError(f"there was something new: {hub.writes}")
        row(name, f"{warm:.2f} s, {len(github.requests) / 5:.0f} requests")

    measure(f"{PROPOSED} PRs with workflow runs going")
    with (fork / "syncer.toml").open("a") as config:
        config.write(f'[[watch]]\npaths = ["{WATCHED}"]\n')
    measure("and a watch rule's matches queued")
    github.close()


if __name__ == "__main__":
    in_a_folder(run)
