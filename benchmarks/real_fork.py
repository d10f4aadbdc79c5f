"""`status`, `plan` and `carried` on a real fork: whether they agree, what they find, how fast.

    python -m benchmarks.real_fork FORK UPSTREAM [--branch NAME]

FORK has a `syncer.toml` with the plain layout, whose `upstream.url` is the local clone UPSTREAM.
Use copies: both branches are moved back by 50 commits for a while.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.shell import SYNCER, git, isolate

SAMPLE = 30
RUNS = 5
GAINED = 10


def measured(fork: Path, *args: str) -> tuple[Any, float, float, int]:
    """A command's JSON, its seconds, the MB of its largest process, and its number of fetches."""
    with tempfile.TemporaryFile() as out, tempfile.NamedTemporaryFile() as trace:
        start = time.perf_counter()
        child = subprocess.Popen(
            [*SYNCER, *args, "--json", "--offline"],
            cwd=fork,
            stdout=out,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "GIT_TRACE": trace.name},
        )
        usage = os.wait4(child.pid, 0)[2]
        seconds = time.perf_counter() - start
        out.seek(0)
        fetches = len(re.findall(rb"built-in: git fetch ", trace.read()))
        return json.load(out), seconds, usage.ru_maxrss / 1024, fetches


def words(subject: str) -> str:
    """A subject without its tags, numbers and punctuation."""
    return " ".join(re.findall(r"[a-z0-9]+", re.sub(r"\[.*?\]|#\d+", "", subject.lower())))


def landed_pulls(upstream: Path, span: str) -> dict[int, tuple[str, str]]:
    """Each PR's commit and subject."""
    rows = (row.split(" ", 1) for row in git(upstream, "log", "--format=%H %s", span).splitlines())
    return {
        int(number[1]): (commit, subject)
        for commit, subject in rows
        if (number := re.search(r"\(#(\d+)\)$", subject))
    }


def named_picks(fork: Path, span: str, pulls: dict[int, tuple[str, str]]) -> set[int]:
    """The PRs whose number and title stand in the subject of one of the fork's commits."""
    return {
        number
        for subject in git(fork, "log", "--no-merges", "--format=%s", span).splitlines()
        for number in map(int, re.findall(r"#(\d+)", subject))
        if number in pulls and words(pulls[number][1]) in words(subject)
    }


def is_still_there(fork: Path, tip: str, upstream: Path, commit: str) -> bool:
    """Whether the fork has half of the lines that a commit adds, and that its file did not have."""
    found = total = 0
    for path in git(upstream, "show", "--format=", "--name-only", commit).splitlines():
        places = (upstream, f"{commit}^"), (upstream, commit), (fork, tip)
        before, after, ours = (lines_of(where, f"{revision}:{path}") for where, revision in places)
        found, total = found + len((after - before) & ours), total + len(after - before)
    return 2 * found >= total > 0


def lines_of(repository: Path, file: str) -> set[bytes]:
    shown = subprocess.run(["git", "show", file], cwd=repository, capture_output=True, check=False)
    return {row.strip() for row in shown.stdout.splitlines() if re.search(rb"\w", row)}


def agreement(fork: Path, upstream: Path, branch: str) -> list[int]:
    """Print how `status` and `carried` compare, and return the PRs that the fork names."""
    carried = measured(fork, "carried", "--branch", branch)[0]
    pulls = landed_pulls(upstream, "HEAD")
    named = named_picks(fork, f"{carried['base']}..{branch}", pulls)
    number_of = {commit: number for number, (commit, _) in pulls.items()}
    holders: dict[int, set[str]] = {}
    for patch in carried["patches"]:
        for number in filter(None, map(number_of.get, patch["picked_from"])):
            holders.setdefault(number, set()).add(patch["commit"][:12])
    asked = sorted(named | holders.keys())
    changes = measured(fork, "status", *map(str, asked), "--branch", branch)[0]["changes"]
    status = {int(change["ref"]): change for change in changes}
    is_pick = {patch["commit"][:12]: patch["kind"] == "pick" for patch in carried["patches"]}
    disputed = [number for number in holders if status[number]["fork"] == "absent"]
    for number, change in status.items():
        pick = re.search(r"picked as (\w{12})(?!.*as in the base)", change["fork_evidence"])
        disputed += [number] if pick and not is_pick.get(pick[1]) else []
    there = [n for n in named if is_still_there(fork, branch, upstream, pulls[n][0])]
    missed = [n for n in there if status[n]["fork"] not in ("picked", "base", "outdated")]
    print(f"{len(is_pick)} patches, {sum(is_pick.values())} of them picks, of {len(holders)} PRs")
    print(f"status of those: {dict(Counter(status[number]['fork'] for number in holders))}")
    print(f"status and carried disagree on {len(disputed)}: {sorted(disputed)}")
    print(f"{len(named)} PRs are named, {len(there)} still there, {len(there) - len(missed)} found")
    for number in sorted(missed):
        print(f"  #{number}: {status[number]['fork']}, {status[number]['fork_evidence']}")
    return sorted(named)


def speed(fork: Path, upstream: Path, branch: str, cache: Path, name: str, *args: str) -> None:
    """Time a command cold, as each side in turn gains commits, and then with nothing new."""
    shutil.rmtree(cache, ignore_errors=True)
    sides = {"upstream": (upstream, "HEAD"), "the fork": (fork, f"refs/heads/{branch}")}
    tips = {side: git(where, "rev-parse", ref) for side, (where, ref) in sides.items()}
    times: dict[str, list[float]] = {side: [] for side in sides}

    def move(side: str, commits_behind: int) -> None:
        where, ref = sides[side]
        git(where, "update-ref", ref, f"{tips[side]}~{commits_behind}")

    try:
        for side in sides:
            move(side, RUNS * GAINED)
        _, cold, memory, fetches = measured(fork, *args)
        for left, side in product(reversed(range(RUNS)), sides):
            move(side, left * GAINED)
            times[side].append(measured(fork, *args)[1])
    finally:
        for side in sides:
            move(side, 0)
    times["nothing"] = [measured(fork, *args)[1] for _ in range(RUNS)]
    print(f"{name}: {cold:.1f} s cold, with {fetches} fetches and {memory:.0f} MB")
    for side, seconds in times.items():
        median = statistics.median(seconds)
        print(f"  {side} moves: median {median:.1f} s, slowest {max(seconds):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fork", type=Path)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("--branch", default="main")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        isolate(Path(directory))
        fork, branch, cache = args.fork, args.branch, Path(directory, "cache")
        named, choice = agreement(fork, args.upstream, branch), random.Random(1)
        base = measured(fork, "status", "--branch", branch)[0]["base"]
        later = sorted(landed_pulls(args.upstream, f"{base}..HEAD~{RUNS * GAINED}"))
        picked = map(str, choice.sample(named, min(SAMPLE, len(named))))
        absent = str(choice.choice([number for number in later if number not in named]))
        timed = partial(speed, fork, args.upstream, branch, cache)
        timed(f"status of {SAMPLE}", "status", *picked, "--branch", branch)
        timed(f"plan {absent}", "plan", absent, "--onto", branch)
        timed("carried", "carried", "--branch", branch)


if __name__ == "__main__":
    main()
