"""Replay the picks that a project's maintainers made by hand, and compare syncer's with theirs.

A commit on a release branch is taken for a pick if it has the title of just one earlier commit of
the main branch. The release is put back to the commit before it, and that one is picked again.
"""

import argparse
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.shell import git, isolate, syncer

_DECORATION = re.compile(r"^(\s*\[(backport|llvm|cherry)[^\]]*\])+|(\s*\(#\d+\))+$", re.IGNORECASE)


class HandPick(NamedTuple):
    """A maintainer's pick of an upstream commit."""

    release: str
    commit: str
    upstream: str


class Result(NamedTuple):
    """What syncer made of one pick."""

    verdict: str
    """`same`, `different`, `paused` or `other`."""
    output: Any
    seconds: float


def hand_picks(clone: Path, main: str, releases: Sequence[str]) -> list[HandPick]:
    def titled(span: str) -> list[tuple[str, int, str]]:
        rows = git(clone, "log", "--no-merges", "--format=%H %ct %s", span).splitlines()
        parts = (row.split(" ", 2) for row in rows if row.count(" ") > 1)
        return [(c, int(when), _DECORATION.sub("", subject).strip()) for c, when, subject in parts]

    picks = []
    for release in releases:
        lacking = defaultdict(list)
        for commit, when, title in titled(f"{release}..{main}"):
            lacking[title].append((commit, when))
        for commit, when, title in titled(f"{main}..{release}"):
            if len(lacking[title]) == 1 and lacking[title][0][1] <= when:
                picks.append(HandPick(release, commit, lacking[title][0][0]))
    return picks


class Fork:
    """A fork that borrows the clone's objects, and whose branches are set for each pick."""

    def __init__(self, folder: Path, clone: Path, main: str, repo: str) -> None:
        self.path, self._repo, self._upstream = folder / "fork", repo, folder / "upstream.git"
        # Upstream has no release branches, where syncer would find the maintainer's own answer.
        only_main = ("--shared", "--bare", "--single-branch", "--no-tags", "--branch", main)
        git(folder, "clone", "-q", *only_main, clone, self._upstream)
        git(folder, "init", "-q", "-b", "unborn", self.path)
        objects = git(clone, "rev-parse", "--path-format=absolute", "--git-path", "objects")
        (self.path / ".git/objects/info/alternates").write_text(f"{objects}\n")
        self._main = main

    def conflicted_by_git(self, pick: HandPick) -> set[str]:
        """The files that `git cherry-pick` would leave in conflict."""
        base = f"{pick.upstream}^"
        ours = git(self.path, "commit-tree", "-p", base, "-m", "ours", f"{pick.commit}^^{{tree}}")
        argv = ["git", "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"]
        merged = subprocess.run([*argv, ours, pick.upstream], cwd=self.path, capture_output=True)
        return set(merged.stdout.decode().split("\0")[1:]) - {""}

    def replay(self, pick: HandPick, others: Mapping[str, str], *flags: str) -> Result:
        """Pick it again, with `others` as the fork's further targets."""
        tips = {**others, pick.release: f"{pick.commit}^"}
        old = git(self.path, "for-each-ref", "--format=delete %(refname)", "refs/heads")
        git(self.path, "update-ref", "--stdin", stdin=old and f"{old}\n")
        new = "".join(f"create refs/heads/{name} {tip}\n" for name, tip in tips.items())
        git(self.path, "update-ref", "--stdin", stdin=new)
        (self.path / "syncer.toml").write_text(
            f'[upstream]\nrepo = "{self._repo}"\nbranch = "{self._main}"\n'
            f'url = "file://{self._upstream}"\n'
            f'[fork]\nbranch = "{pick.release}"\nbranches = {list(others)}\nlayout = "plain"\n'
            # Without --with-deps, the search for prerequisites only gives advice.
            + ("" if "--with-deps" in flags else "[pick]\nmax_prerequisites = 1\n")
        )
        start = time.process_time() + _children()
        output = syncer(
            self.path, "pick", pick.upstream, "--allow-reverted", "--branch", "again", *flags
        )
        seconds = time.process_time() + _children() - start
        if "worktree" in output:
            syncer(self.path, "abort")
            return Result("paused", output, seconds)
        if "error" in output or not any(step["fork_commit"] for step in output["steps"]):
            return Result("other", output, seconds)
        # The maintainer may have edited other files too, so a conflict is judged on its own.
        paths = self.conflicted_by_git(pick) or self._differing(pick)
        is_same = all(self._words("again", p) == self._words(pick.commit, p) for p in paths)
        return Result("same" if is_same else "different", output, seconds)

    def _differing(self, pick: HandPick) -> list[str]:
        names = git(self.path, "diff", "--name-only", "--no-renames", "-z", "again", pick.commit)
        return names.split("\0")[:-1]

    def _words(self, commit: str, path: str) -> bytes | None:
        argv = ["git", "cat-file", "blob", f"{commit}:{path}"]
        shown = subprocess.run(argv, cwd=self.path, capture_output=True)
        return None if shown.returncode else b"".join(shown.stdout.split())


def _children() -> float:
    return sum(os.times()[2:4])


def report(name: str, results: Sequence[Result]) -> None:
    tally = Counter(result.verdict for result in results)
    counts = ", ".join(f"{tally[word]} {word}" for word in ("same", "different", "paused", "other"))
    seconds = [result.seconds for result in results] or [0]
    cpu = f"CPU median {statistics.median(seconds):.1f} s, at most {max(seconds):.1f} s"
    print(f"{name}, {len(results)} picks: {counts}; {cpu}", flush=True)


def names_causes(result: Result) -> bool:
    """Whether a commit is named for each conflicted file."""
    files = (file for step in result.output["steps"] for file in step["conflicts"])
    return all(any(cause["commit"] for cause in file["causes"]) for file in files)


def as_they_stood(clone: Path, releases: Sequence[str], pick: HandPick) -> dict[str, str]:
    """The other releases' tips just before a maintainer made a pick."""
    before = f"--min-age={int(git(clone, 'log', '-1', '--format=%ct', pick.commit)) - 1}"
    tips = {
        release: git(clone, "rev-list", "-1", "--first-parent", before, release)
        for release in releases
        if release != pick.release
    }
    return {release: tip for release, tip in tips.items() if tip}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone with its release branches")
    parser.add_argument("repo", help="its owner/name")
    parser.add_argument("releases", help="a glob of the release branches")
    parser.add_argument("--main", default="main")
    parser.add_argument("--picks", type=int, default=60, help="the size of the seeded sample")
    options = parser.parse_args()
    clone = options.clone.absolute()
    with tempfile.TemporaryDirectory(prefix="syncer-maintainers-") as scratch:
        isolate(Path(scratch))
        pattern = f"refs/heads/{options.releases}"
        releases = git(clone, "for-each-ref", "--format=%(refname:short)", pattern).split()
        picks = sorted(hand_picks(clone, options.main, releases))
        sample = random.Random(1).sample(picks, min(options.picks, len(picks)))
        fork = Fork(Path(scratch), clone, options.main, options.repo)
        hard = [pick for pick in sample if fork.conflicted_by_git(pick)]
        print(
            f"{len(sample)} of {len(picks)} picks; git leaves {len(hard)} in conflict", flush=True
        )
        alone = [fork.replay(pick, {}) for pick in hard]
        report("conflicts, one target", alone)
        paused = [result for result in alone if result.verdict == "paused"]
        print(f"  a commit is named for every file in {sum(map(names_causes, paused))}")
        together = [fork.replay(pick, as_they_stood(clone, releases, pick)) for pick in hard]
        report("conflicts, every release a target", together)
        report("conflicts, --resolve", [fork.replay(pick, {}, "--resolve") for pick in hard])
        report("clean for git", [fork.replay(pick, {}) for pick in sample if pick not in hard])
        report("conflicts, --with-deps", [fork.replay(pick, {}, "--with-deps") for pick in hard])


if __name__ == "__main__":
    main()
