"""Replay a project's real PRs through syncer, and compare each verdict and tree with git's.

The clone is vendored at an old commit. Each later PR is then picked by number, twice over:
alone on that base, and in a series that keeps a seeded two thirds of the clean picks.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.shell import PREFIX, git, isolate, syncer, vendor

Verdict = tuple[str, str | None]
"""`pick` with its tree, `skip`, or `conflict` with its files."""


def last_pulls(clone: Path, branch: str, wanted: int) -> list[tuple[int, str]]:
    """The newest squash-merged PRs whose number stands on one commit only, oldest first."""
    claims = []
    for entry in git(clone, "log", "--first-parent", "--format=%H%x00%P%x00%s", branch).split("\n"):
        commit, parents, subject = entry.split("\0")
        if found := re.search(r"^Merge pull request #(\d+) |\(#(\d+)\)$", subject):
            claims.append((int(found[1] or found[2]), commit, len(parents.split())))
    uses = Counter(number for number, _, _ in claims)
    pulls = [(n, commit) for n, commit, parents in claims if uses[n] == 1 and parents == 1]
    return pulls[:wanted][::-1]


class Replay:
    def __init__(self, folder: Path, clone: Path, branch: str, base: str) -> None:
        self.fork, self.reference, self.base = folder / "fork", folder / "reference", base
        vendor(self.fork, clone, base, branch, "[pick]\nmax_prerequisites = 1\n")
        git(folder, "clone", "-q", "--shared", "--no-checkout", clone, self.reference)

    def by_git(self, commit: str, onto: str) -> Verdict:
        git(self.reference, "checkout", "-q", "--force", "--detach", onto)
        done = subprocess.run(
            ["git", "cherry-pick", "-n", commit], cwd=self.reference, capture_output=True
        )
        if done.returncode == 1:
            rows = git(self.reference, "ls-files", "-uz").split("\0")
            return "conflict", _files([row.split("\t")[1] for row in rows if row])
        done.check_returncode()
        tree = git(self.reference, "write-tree")
        return (
            ("skip", None)
            if tree == git(self.reference, "rev-parse", f"{onto}:")
            else ("pick", tree)
        )

    def by_syncer(self, commit: str, number: int, onto: str) -> tuple[str, Verdict]:
        """The commit that syncer took for a PR, which is a later one after a reland."""
        flags = ("--onto", onto, "--branch", "trial", "--allow-reverted")
        result = syncer(self.fork, "pick", str(number), *flags)
        steps = result.get("steps", [])
        if [step["instead_of"] or step["commit"] for step in steps] != [commit]:
            return commit, ("wrong commits", str(result))
        [step] = steps
        if step["action"] == "conflict":
            if "error" in (aborted := syncer(self.fork, "abort")):
                raise RuntimeError(aborted)
            paths = [conflict["path"].removeprefix(f"{PREFIX}/") for conflict in step["conflicts"]]
            return step["commit"], ("conflict", _files(paths))
        if step["action"] != "pick":
            return step["commit"], (step["action"], None)
        git(self.fork, "branch", "--move", "--force", "trial", "picked")
        return step["commit"], ("pick", git(self.fork, "rev-parse", f"picked:{PREFIX}"))

    def run(self, pulls: list[tuple[int, str]], share_kept: float) -> Counter[str]:
        ours, theirs, dice = "develop", self.base, random.Random(1)
        tally: Counter[str] = Counter()
        for number, commit in pulls:
            taken, actual = self.by_syncer(commit, number, ours)
            expected = self.by_git(taken, theirs)
            if actual != expected:
                print(f"PR {number}: git says {expected}, but syncer says {actual}", flush=True)
            tally[expected[0] if actual == expected else "disagree"] += 1
            if actual == expected and expected[0] == "pick" and dice.random() < share_kept:
                ours = git(self.fork, "rev-parse", "picked")
                theirs = git(self.reference, "commit-tree", "-m", "kept", str(expected[1]))
        return tally


def _files(paths: list[str]) -> str:
    # A file that is in another's way gets its side's label, and the labels differ.
    return " ".join(sorted({path.split("~")[0] for path in paths}))


def check_verdicts(replay: Replay, pulls: list[tuple[int, str]]) -> int:
    disagreements = 0
    for name, share_kept in (("alone", 0), ("in a series", 2 / 3)):
        tally = replay.run(pulls, share_kept)
        disagreements += tally["disagree"]
        counts = (f"{tally[word]} {word}" for word in ("pick", "skip", "conflict", "disagree"))
        print(f"{name}: {', '.join(counts)}", flush=True)
    return disagreements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a local clone of any project")
    parser.add_argument("--branch", default="main")
    parser.add_argument("--prs", type=int, default=300, help="how many of the newest PRs")
    options = parser.parse_args()
    clone = options.clone.absolute()
    with tempfile.TemporaryDirectory(prefix="syncer-replay-") as scratch:
        isolate(Path(scratch))
        pulls = last_pulls(clone, options.branch, options.prs)
        if not pulls:
            sys.exit(f"{options.branch} has no squash-merged PRs.")
        base = git(clone, "rev-parse", f"{pulls[0][1]}^")
        print(f"{len(pulls)} PRs, {base[:12]}..{pulls[-1][1][:12]}", flush=True)
        replay = Replay(Path(scratch), clone, options.branch, base)
        sys.exit(1 if check_verdicts(replay, pulls) else 0)


if __name__ == "__main__":
    main()
