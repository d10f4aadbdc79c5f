"""Count the clean picks of a real history that do not compile, and those that --with-deps cures.

The history is cut into windows. A fork is made at the start of each, and each commit of the window
is planned on it alone.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.shell import PREFIX, git, isolate, syncer, vendor


def builds_upstream(clone: Path, commit: str, command: str, directory: Path) -> bool:
    """Whether upstream itself builds at a commit. If not, no earlier commit is to blame."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    git(clone, "archive", "-o", directory / "source.tar", commit)
    subprocess.run(["tar", "xf", "source.tar"], cwd=directory, check=True)
    return not subprocess.run(["sh", "-c", command], cwd=directory, capture_output=True).returncode


def clean_picks(options: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, Any]]:
    """Each commit that applies alone, with its plan under --build --with-deps."""
    clone, (old, _, branch) = options.clone.absolute(), options.span.partition("..")
    mainline = git(clone, "rev-list", "--first-parent", "--reverse", options.span).split()
    bases = [git(clone, "rev-parse", old), *mainline][:: options.window]
    command = json.dumps(["sh", "-c", f"cd {PREFIX} && {options.command}"])
    for base, end in zip(bases, [*bases[1:], branch], strict=True):
        fork = scratch / "fork"
        shutil.rmtree(fork, ignore_errors=True)
        vendor(fork, clone, base, branch, f"[build]\ncommands = [{command}]\n")
        # To tell that a commit conflicts, there is no need to search for its prerequisites.
        quick = fork / "quick.toml"
        quick.write_text((fork / "syncer.toml").read_text() + "[pick]\nmax_prerequisites = 1\n")
        span = ("--no-merges", "--reverse", "--full-history", f"{base}..{end}")
        for commit in git(clone, "rev-list", *span, "--", *options.path).split():
            steps = syncer(fork, "plan", commit, "--config", str(quick)).get("steps", [])
            if [(step["commit"], step["action"]) for step in steps] == [(commit, "pick")]:
                yield commit, syncer(fork, "plan", commit, "--build", "--with-deps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("span", help="OLD..BRANCH, the commits to look at")
    parser.add_argument("command", help="a shell command that builds, run at the clone's top")
    parser.add_argument("--window", type=int, default=100, help="commits from one base to the next")
    parser.add_argument("--path", action="append", default=[], help="only commits that touch this")
    options = parser.parse_args()
    tally, builds, added = Counter[str](), [], []
    with tempfile.TemporaryDirectory(prefix="syncer-compiling-") as scratch:
        isolate(Path(scratch))
        for commit, plan in clean_picks(options, Path(scratch)):
            build = plan["build"]
            if build["status"] == "built" and build["builds"] == 1:
                outcome = "builds alone"
            elif build["status"] == "broken" or not builds_upstream(
                options.clone, commit, options.command, Path(scratch, "upstream")
            ):
                outcome = "the base or upstream does not build"
            elif build["status"] == "built":
                outcome = "comes to build"
                builds.append(build["builds"])
                added.append(len(plan["steps"]) - 1)
            else:
                outcome = "is not cured"
            tally[outcome] += 1
            names = " ".join(guess["name"] for guess in (*build["taken"], *build["tried"]))
            print(commit[:12], outcome, build["builds"], names, build["detail"], flush=True)
    print(f"{tally.total()} clean picks")
    for outcome, number in tally.most_common():
        print(f"{outcome}: {number}")
    if builds:
        print(f"builds: median {median(builds)}, at most {max(builds)}")
        print(f"commits added: median {median(added)}, at most {max(added)}")


if __name__ == "__main__":
    main()
