"""Bump a fork along a project's real history, and compare each tree with git's own.

Between bumps the fork takes picks, some of them by hand, and local patches. A reference clone keeps
the same patches as a series, which `git cherry-pick` moves to each new base. It drops a pick if the
new base descends from it or a later commit's message reverts it, and knows nothing of syncer.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.shell import PREFIX, git, isolate, syncer, vendor

PICKS, LOCAL = 12, 4


class Carried(NamedTuple):
    commit: str
    """In the reference."""
    source: str | None


class Replay:
    def __init__(self, folder: Path, clone: Path, branch: str, base: str, layout: str) -> None:
        self.fork, self.reference, self.branch = folder / "fork", folder / "reference", branch
        self.prefix, self.random = PREFIX * (layout != "plain"), random.Random(1)
        self.series: list[Carried] = []
        self.tally: Counter[str] = Counter()
        git(folder, "clone", "-q", "--shared", "--no-checkout", clone, self.reference)
        git(self.reference, "checkout", "-q", "--detach", base)
        vendor(
            self.fork,
            clone,
            base,
            branch,
            f'[bump]\nshape = "{"single" if layout == "single" else "merge"}"\n',
        )
        if layout == "plain":
            config = self.fork / "syncer.toml"
            config.write_text(re.sub(r'"subtree"\nprefix.*', '"plain"', config.read_text()))
            # The clone may lack large files from long ago.
            (self.fork / ".git/objects/info/alternates").write_text(
                git(clone, "rev-parse", "--path-format=absolute", "--git-path", "objects")
            )
            git(self.fork, "update-ref", "HEAD", base)
        git(self.fork, "reset", "-q", "--hard")
        log = git(clone, "log", "--format=%B", f"{base}..{branch}")
        cited = re.findall(r"This reverts commit\s+([0-9a-f]{40})", log)
        self.reverted = set(cited)

    def applies(self, commit: str) -> bool:
        argv = ["git", "cherry-pick", "--allow-empty-message", commit]
        return not subprocess.run(argv, cwd=self.reference, capture_output=True).returncode

    def take_picks(self, ahead: list[str]) -> None:
        """Those that upstream reverts come first."""
        held = {patch.source for patch in self.series}
        others = self.random.sample(ahead, len(ahead))
        wanted = PICKS
        for commit in sorted(others, key=lambda commit: commit not in self.reverted):
            subject = git(self.reference, "log", "-1", "--format=%s", commit)
            if not wanted or commit in held or "revert" in subject.lower():
                continue
            if not self.applies(commit):
                git(self.reference, "reset", "-q", "--hard")
                continue
            wanted -= 1
            self.series.append(Carried(git(self.reference, "rev-parse", "HEAD"), commit))
            if wanted % 3:
                self.run("pick", commit, "--allow-reverted", "--branch", "develop")
            else:
                self.by_hand("Backport a fix")

    def take_local_patches(self, changing: list[str]) -> None:
        """In files that upstream is about to edit, so that some conflict."""
        files = [
            p for p in changing if p.endswith((".cpp", ".py")) and (self.reference / p).is_file()
        ]
        for path in self.random.sample(files, LOCAL):
            rows = (self.reference / path).read_bytes().splitlines(keepends=True)
            start = self.random.randrange(len(rows) + 1)
            rows[start : start + 30] = (
                b"ours " + row for row in rows[start : start + 30] or [b"\n"]
            )
            (self.reference / path).write_bytes(b"".join(rows))
            git(self.reference, "commit", "-qam", f"Adapt {path}")
            self.series.append(Carried(git(self.reference, "rev-parse", "HEAD"), None))
            self.by_hand(f"Adapt {path}")

    def by_hand(self, message: str) -> None:
        """The reference's newest commit, with no trailer."""
        diff = subprocess.check_output(["git", "show", "--binary", "--format="], cwd=self.reference)
        apply = ["git", "apply", "--index", *[f"--directory={self.prefix}"] * bool(self.prefix)]
        subprocess.run(apply, cwd=self.fork, input=diff, check=True, capture_output=True)
        git(self.fork, "commit", "-qm", message)

    def bump_by_git(self, base: str) -> int:
        """Returns the number of conflicts. A pick is then skipped, and a local patch resolved."""
        git(self.reference, "checkout", "-q", "--detach", base)
        old, self.series, conflicts = self.series, [], 0
        for patch in old:
            if patch.source in self.reverted or (
                patch.source and not git(self.reference, "rev-list", "-1", patch.source, f"^{base}")
            ):
                continue
            if not self.applies(patch.commit):
                unmerged = git(self.reference, "diff", "--name-only", "--diff-filter=U").split()
                conflicts += bool(unmerged)
                if patch.source or not unmerged:
                    git(self.reference, "reset", "-q", "--hard")
                    continue
                resolve(self.reference, unmerged)
                git(self.reference, "commit", "-qm", "Resolved")
            self.series.append(patch._replace(commit=git(self.reference, "rev-parse", "HEAD")))
        return conflicts

    def bump(self, base: str) -> bool:
        result, pauses = syncer(self.fork, "bump", base, "--branch", "bump"), 0
        self.tally.update(patch["cause"] or patch["next"] for patch in result["patches"])
        while "worktree" in result:
            pauses += 1
            stop = next(step for step in result["steps"] if step["action"] == "conflict")
            is_local = stop["subject"].startswith("Adapt ")
            if is_local:
                resolve(Path(result["worktree"]), [c["path"] for c in stop["conflicts"]])
            result = syncer(self.fork, "continue" if is_local else "skip")
        check = syncer(self.fork, "check", "bump")
        git(self.fork, "merge", "-q", "--no-ff", "-m", "Land the bump", "bump")
        git(self.fork, "branch", "-d", "bump")
        after = self.run("carried")
        facts = {
            "conflicts": pauses == self.bump_by_git(base),
            "tree": git(self.fork, "rev-parse", f"HEAD:{self.prefix}")
            == git(self.reference, "rev-parse", "HEAD:"),
            "base": after["base"] == base,
            "patches": len(after["patches"]) == len(self.series),
            "explained": not after["unexplained"],
            "check": not [p for p in check["problems"] if p["rule"] != "prefix"],
        }
        wrong = [name for name, holds in facts.items() if not holds]
        print(f"{base[:12]}: {len(self.series)} kept, {pauses} pauses, wrong: {wrong or 'nothing'}")
        return not wrong

    def run(self, *args: str) -> Any:
        if "error" in (result := syncer(self.fork, *args)):
            raise RuntimeError(result["error"])
        return result


def resolve(worktree: Path, paths: list[str]) -> None:
    """Keep upstream's side of each conflict, and add a line."""
    for path in paths:
        side = rb"<{7} .*\n((?s:.*?))^={7}\n(?s:.*?)^>{7} .*\n"
        text = re.sub(side, rb"\1", (worktree / path).read_bytes(), flags=re.MULTILINE)
        (worktree / path).write_bytes(text + b"ours, refreshed\n")
    git(worktree, "add", "--force", "--", *paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a local clone of any project")
    parser.add_argument("--branch", default="main")
    parser.add_argument("--layout", choices=("merge", "single", "plain"), default="merge")
    parser.add_argument("--step", type=int, default=100, help="commits in a bump")
    parser.add_argument("--bumps", type=int, default=5)
    options = parser.parse_args()
    clone, step = options.clone.absolute(), options.step
    with tempfile.TemporaryDirectory(prefix="syncer-replay-") as scratch:
        isolate(Path(scratch))
        newest = f"--max-count={(options.bumps + 1) * step + 1}"
        line = git(clone, "rev-list", "--first-parent", newest, options.branch).split()[::-1]
        print(f"{line[0][:12]}..{line[options.bumps * step][:12]}", flush=True)
        replay, agreed = Replay(Path(scratch), clone, options.branch, line[0], options.layout), []
        for start in range(0, options.bumps * step, step):
            base = line[start + step]
            replay.take_picks(line[start + 1 : start + 2 * step])
            replay.take_local_patches(git(clone, "diff", "--name-only", line[start], base).split())
            agreed.append(replay.bump(base))
        print(dict(replay.tally))
        sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()
