"""Replay a project's real PRs through syncer, and compare each verdict and tree with git's.

The clone is vendored at an old commit. Each later PR is then picked by number, twice over:
alone on that base, and in a series that keeps a seeded two thirds of the clean picks.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.shell import PREFIX, SYNCER, git, isolate, vendor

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
        vendor(self.fork, clone, base, branch)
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

    def by_syncer(self, number: int, commit: str, onto: str) -> Verdict:
        result = self._syncer("pick", str(number), "--onto", onto)
        steps = json.loads(result).get("steps", [])
        if [step["commit"] for step in steps] != [commit]:
            return "wrong commits", result
        [step] = steps
        if step["action"] == "conflict":
            if "error" in json.loads(aborted := self._syncer("abort")):
                raise RuntimeError(aborted)
            return "conflict", _files(
                [c["path"].removeprefix(f"{PREFIX}/") for c in step["conflicts"]]
            )
        if step["action"] != "pick":
            return step["action"], None
        git(self.fork, "branch", "--move", "--force", "trial", "picked")
        return "pick", git(self.fork, "rev-parse", f"picked:{PREFIX}")

    def run(self, pulls: list[tuple[int, str]], share_kept: float) -> Counter[str]:
        ours, theirs, dice = "develop", self.base, random.Random(1)
        tally: Counter[str] = Counter()
        for number, commit in pulls:
            expected, actual = self.by_git(commit, theirs), self.by_syncer(number, commit, ours)
            if actual != expected:
                print(f"PR {number}: git says {expected}, but syncer says {actual}", flush=True)
            tally[expected[0] if actual == expected else "disagree"] += 1
            if actual == expected and expected[0] == "pick" and dice.random() < share_kept:
                ours = git(self.fork, "rev-parse", "picked")
                theirs = git(self.reference, "commit-tree", "-m", "kept", str(expected[1]))
        return tally

    def _syncer(self, *args: str) -> str:
        argv = [*SYNCER, *args, "--branch", "trial", "--json", "--offline"]
        return subprocess.run(argv, cwd=self.fork, capture_output=True, text=True).stdout


def _files(paths: list[str]) -> str:
    # A file that is in another's way gets its side's label, and the labels differ.
    return " ".join(sorted({path.split("~")[0] for path in paths}))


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
        replay, disagreements = Replay(Path(scratch), clone, options.branch, base), 0
        for name, share_kept in (("alone", 0), ("in a series", 2 / 3)):
            tally = replay.run(pulls, share_kept)
            disagreements += tally["disagree"]
            counts = (f"{tally[word]} {word}" for word in ("pick", "skip", "conflict", "disagree"))
            print(f"{name}: {', '.join(counts)}", flush=True)
    sys.exit(1 if disagreements else 0)


if __name__ == "__main__":
    main()
