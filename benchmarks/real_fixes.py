"""`find-fix` beside `git bisect`, on the real fixes of a program that builds in seconds.

    python -m benchmarks.real_fixes CLONE DIR --tests tests --build 'make' --run './prog "$1"'

A fix is a commit whose subject says so. Its reproducer is a run of lines that it adds to a test,
less comments. That must fail just before the fix and at the fork's base, 200 commits earlier. It
must pass with the fix and at upstream's tip, 100 commits later. Both commands run in a shell at the
top of a checkout. DIR keeps the sample, so that a second run skips choosing it.
"""

import argparse
import json
import re
import shlex
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.shell import git, isolate, syncer

BEFORE, AFTER = 200, 100
SECONDS = 10
_SAYS_FIX = re.compile(r"\b(bugs?|wrong|correction|after free)\b", re.I)


@dataclass(frozen=True)
class Sample:
    fix: str
    subject: str
    base: str
    tip: str
    reproducer: str
    bisect_builds: int


class Program:
    """A checkout of the clone, with the commands that build it and run a file."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.checkout = args, args.directory / "checkout"
        self.file = args.directory / "reproducer"
        if not self.checkout.exists():
            git(args.directory, "clone", "-q", args.clone.resolve(), self.checkout)

    def passes(self, commit: str, reproducers: list[str]) -> dict[str, bool]:
        """Whether each reproducer passes at a commit. Empty if the commit does not build."""
        git(self.checkout, "checkout", "-qf", "--detach", commit)
        if not self._succeeds(self.args.build):
            return {}
        found = {}
        for text in reproducers:
            self.file.write_text(text)
            found[text] = self._succeeds(self.args.run, "timeout", str(SECONDS))
        return found

    def bisect(self, base: str, tip: str, reproducer: str) -> int:
        """How many commits `git bisect` builds to find where a reproducer starts to pass."""
        said, builds = git(self.checkout, "bisect", "start", "--no-checkout", tip, base), 0
        while "is the first bad commit" not in said:
            passes = self.passes("BISECT_HEAD", [reproducer])
            verdict = "skip" if not passes else "bad" if passes[reproducer] else "good"
            said, builds = git(self.checkout, "bisect", verdict), builds + 1
        git(self.checkout, "bisect", "reset")
        return builds

    def _succeeds(self, script: str, *limit: str) -> bool:
        argv = [*limit, "sh", "-c", script, "sh", str(self.file)]
        return not subprocess.run(
            argv, cwd=self.checkout, input=b"", capture_output=True
        ).returncode


def added_runs(program: Program, commit: str) -> list[str]:
    """Each run of lines that a commit adds to the tests, without its comments."""
    diff = git(program.checkout, "show", "-U0", "--format=", commit, "--", program.args.tests)
    runs = (
        "\n".join(re.findall(r"^\+(?!\+\+ )(.*)", hunk, re.M)) for hunk in diff.split("\n@@")[1:]
    )
    bare = (re.sub(program.args.comment, "", run).strip() for run in runs)
    return [f"{run}\n" for run in bare if run]


def choose_samples(program: Program) -> Iterator[Sample]:
    checkout, tests = program.checkout, program.args.tests
    line = git(checkout, "rev-list", "--first-parent", "--reverse", "origin/HEAD").split()
    with_tests = set(git(checkout, "rev-list", "--no-merges", "origin/HEAD", "--", tests).split())
    for index, fix in enumerate(line):
        if index < BEFORE or fix not in with_tests:
            continue
        subject = git(checkout, "log", "-1", "--format=%s", fix)
        runs = added_runs(program, fix) if _SAYS_FIX.search(subject) else []
        base, tip = line[index - BEFORE], line[min(index + AFTER, len(line) - 1)]
        for commit, wanted in ((fix, True), (base, False), (f"{fix}^", False), (tip, True)):
            found = program.passes(commit, runs) if runs else {}
            runs = [text for text, passes in found.items() if passes is wanted]
        if runs:
            builds = program.bisect(base, tip, runs[0])
            yield Sample(fix, subject, base, tip, runs[0], builds)


def make_fork(program: Program, sample: Sample) -> Path:
    """A fork at the sample's base, whose one validator runs the reproducer."""
    args, home = program.args, Path(program.args.directory, sample.fix[:12])
    shutil.rmtree(home, ignore_errors=True)
    for name, commit in (("upstream", sample.tip), ("fork", sample.base)):
        git(args.directory, "clone", "-q", "--no-checkout", program.checkout, home / name)
        git(home / name, "checkout", "-qB", "main", commit)
        git(home / name, "remote", "remove", "origin")
    (home / "fork/reproducer").write_text(sample.reproducer)
    run = f'timeout {SECONDS} sh -c {shlex.quote(args.run)} sh "$1" && echo passed'
    (home / "fork/syncer.toml").write_text(
        '[upstream]\nrepo = "example/program"\nurl = "../upstream"\n'
        '[fork]\nbranch = "main"\nlayout = "plain"\n'
        f"[pick]\ntests = {json.dumps([args.tests])}\n"
        f"[build]\ncommands = {json.dumps([['sh', '-c', args.build]])}\n"
        '[validator.reproducer]\nkind = "command"\npattern = "passed"\n'
        f"run = {json.dumps(['sh', '-c', run, 'sh', '{fork}/reproducer'])}\n"
    )
    return home / "fork"


def measure(program: Program, samples: list[Sample]) -> None:
    print("| fix | passes | has the fix | picks | builds | `git bisect` | seconds |")
    print("| --- " * 7 + "|")
    cured, builds = 0, []
    for sample in samples:
        fork = make_fork(program, sample)
        syncer(fork, "validate")  # as for `git bisect`, the failure is known at the start
        start = time.perf_counter()
        found = syncer(fork, "find-fix", "--branch", "fix")
        seconds = time.perf_counter() - start
        passes = "error" not in found
        if passes:
            git(program.checkout, "fetch", "-q", fork, "fix")
            passes = any(program.passes("FETCH_HEAD", [sample.reproducer]).values())
        picks = [step["commit"] for step in found.get("steps", [])]
        cured += passes
        builds.append(found["builds"])
        cells = (passes, sample.fix in picks, len(picks), found["builds"], sample.bisect_builds)
        row = " | ".join(map(str, cells))
        print(f"| {sample.fix[:8]} {sample.subject[:50]} | {row} | {seconds:.0f} |", flush=True)
    theirs = statistics.median(sample.bisect_builds for sample in samples)
    print(f"{cured} of {len(samples)} end in a branch that passes.")
    print(f"Median builds: {statistics.median(builds)}, and {theirs} for git bisect.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", metavar="CLONE", type=Path)
    parser.add_argument("directory", metavar="DIR", type=lambda text: Path(text).resolve())
    parser.add_argument("--tests", required=True, help="the directory of the clone's tests")
    parser.add_argument("--build", required=True, help="builds the program")
    parser.add_argument("--run", required=True, help='runs the file "$1" with that build')
    parser.add_argument("--comment", default="$^", help="a pattern for the comments of tests")
    parser.add_argument("--half", type=int, choices=(0, 1), help="take only every other fix")
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    isolate(args.directory)
    program, kept = Program(args), args.directory / "samples.json"
    if not kept.exists():
        kept.write_text(json.dumps(list(map(asdict, choose_samples(program)))))
    samples = [Sample(**fields) for fields in json.loads(kept.read_text())]
    measure(program, samples if args.half is None else samples[args.half :: 2])


if __name__ == "__main__":
    main()
