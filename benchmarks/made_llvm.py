"""A made repository of LLVM's shape. Its text is random and seeded."""

import random
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from benchmarks.shell import git

FILES = 170_000
BIG_DIRECTORIES = {
    "llvm/test/CodeGen/X86": 5000,
    "llvm/test/CodeGen/AMDGPU": 4500,
    "llvm/test/CodeGen/AArch64": 3500,
    "llvm/test/Transforms/InstCombine": 3000,
    "clang/test/CodeGen": 3000,
}
SOURCES = 8000
BEFORE_BASE = 6000
PICKS = 1000
MERGED_EVERY = 5


@dataclass
class Made:
    base: str = ""
    spliced: list[int] = field(default_factory=list)
    """PRs whose files nobody else has touched since the base."""
    usual: list[int] = field(default_factory=list)
    """PRs of which one in five needs a content merge."""
    merged: list[int] = field(default_factory=list)
    """PRs that all need one."""
    conflicting: int = 0


class Writer:
    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.random = random.Random(1)
        self.number = 100_000
        self.words = [f"{self.random.getrandbits(24):x}" for _ in range(3000)]
        self.texts: dict[str, list[str]] = {}

    def line(self) -> str:
        return " ".join(self.random.choices(self.words, k=6)) + "\n"

    def add(self, path: str, lines: int) -> str:
        self.texts[path] = [self.line() for _ in range(lines)]
        return path

    def edit(self, path: str, line: int) -> str:
        self.texts[path][line] = self.line()
        return path

    def commit(self, paths: list[str], title: str = "", body: str = "") -> int:
        self.number += 1
        title = title or f"[Made] {self.line().strip()}"
        message = f"{title} (#{self.number})\n\n{body}\n{self.line()}"
        when = 1_700_000_000 + (self.number - 100_000) * 800
        head = f"commit refs/heads/main\ncommitter Made <made@example.invalid> {when} +0000\n"
        self.stream.write(f"{head}data {len(message)}\n{message}\n".encode())
        for path in paths:
            text = "".join(self.texts[path])
            self.stream.write(f"M 644 inline {path}\ndata {len(text)}\n{text}\n".encode())
        return self.number


@contextmanager
def writing(path: Path) -> Iterator[Writer]:
    path.mkdir()
    git(path, "init", "-q", "--bare", "-b", "main")
    with subprocess.Popen(
        ["git", "fast-import", "--quiet"], cwd=path, stdin=subprocess.PIPE
    ) as job:
        assert job.stdin
        yield Writer(job.stdin)


def first_commit(out: Writer) -> tuple[list[str], list[str]]:
    """Write all 170,000 files. Returns the tests in huge directories, and the sources."""
    sizes = BIG_DIRECTORIES.items()
    tests = [out.add(f"{folder}/case-{n}.ll", 30) for folder, size in sizes for n in range(size)]
    sources = [out.add(f"llvm/lib/Part{n // 200}/File{n}.cpp", 400) for n in range(SOURCES)]
    for n in range(FILES - len(out.texts)):
        out.add(f"project{n // 12_000}/area{n // 400}/unit{n // 12}/file{n}.h", 10)
    out.commit(list(out.texts))
    return tests, sources


def make_upstream(path: Path) -> Made:
    with writing(path) as out:
        made = _write_history(out)
    git(path, "repack", "-adq")
    made.base = git(path, "rev-parse", "base")
    return made


def _write_history(out: Writer) -> Made:
    tests, sources = first_commit(out)
    out.random.shuffle(tests)
    out.random.shuffle(sources)
    busy_tests, busy_sources = tests[4000:], sources[4000:]
    fresh_test, fresh_source = iter(tests[:4000]), iter(sources[:4000])

    def other_work(*also: str) -> None:
        touched = [*out.random.sample(busy_tests, 2), out.random.choice(busy_sources), *also]
        out.commit([out.edit(path, 1) for path in touched])

    def pull(needs_merge: bool) -> int:
        source = next(fresh_source)
        other_work(*([source] if needs_merge else []))
        other_work()
        return out.commit(list(_change(out, source, fresh_source, fresh_test)))

    for _ in range(BEFORE_BASE):
        other_work()
    out.stream.write(b"reset refs/tags/base\nfrom refs/heads/main\n")
    made = Made()
    made.usual = [pull(n % MERGED_EVERY == MERGED_EVERY - 1) for n in range(PICKS)]
    made.spliced = [pull(False) for _ in range(100)]
    made.merged = [pull(True) for _ in range(100)]
    contested = next(fresh_test)
    other_work(contested)
    made.conflicting = out.commit([out.edit(contested, 1)])
    return made


def _change(
    out: Writer, source: str, sources: Iterator[str], tests: Iterator[str]
) -> Iterator[str]:
    """One or two source files, a test in a huge directory, and sometimes a new test."""
    yield out.edit(source, 200)
    yield (test := out.edit(next(tests), 20))
    if out.random.random() < 0.5:
        yield out.edit(next(sources), 200)
    if out.random.random() < 0.3:
        yield out.add(test.replace(".ll", "-new.ll"), 30)


YEAR = 40_000
WATCHED = "llvm/lib/Part0"
WATCHED_EVERY = 14
REVERTED_EVERY = 33
CANDIDATES = 100


def write_year(out: Writer, commits: int = YEAR) -> dict[str, list[int]]:
    """7% of the commits are watched, 3% are reverted, and half of those are relanded."""
    tests, sources = first_commit(out)
    out.stream.write(b"reset refs/tags/base\nfrom refs/heads/main\n")
    watched, others, (few, many) = sources[:200], sources[200:-2], sources[-2:]
    dice, start = out.random, out.number
    numbers: dict[str, list[int]] = {"watched": [], "few": [], "many": []}
    for step in range(commits):
        if out.number - start >= commits:
            break
        is_watched = step % WATCHED_EVERY == 0
        paths = [dice.choice(watched if is_watched else others)]
        paths += [dice.choice(tests)] if is_watched or step % 4 == 0 else []
        before = {path: list(out.texts[path]) for path in paths}
        title = f"[Made] {out.line().strip()}"
        fix = (
            f"Fixes a crash that came after #{out.number - 50}." if step % 20 == 1 else "Fixes it."
        )
        number = out.commit(
            [out.edit(p, dice.randrange(len(before[p]))) for p in paths], title, fix
        )
        numbers["watched"] += [number] * is_watched
        if step % REVERTED_EVERY == 0:
            after = {path: out.texts[path] for path in paths}
            out.texts |= before
            out.commit(paths, f'Revert "{title}"', f"Reverts llvm/llvm-project#{number}")
            if step % 2:
                out.texts |= after
                out.commit(paths, f'Reland "{title}"')
        if step % 300 == 0 and (done := len(numbers["few"])) <= CANDIDATES:
            # The last edit to one file needs every tenth before it, and to the other, all of them.
            numbers["few"].append(out.commit([out.edit(few, done % 10 * 20)]))
            numbers["many"].append(out.commit([out.edit(many, 0)]))
    return numbers


COMMITS = 4000
ABSORBED, REVERTED, AHEAD, LOCAL = 20, 5, 15, 10


def make_bump_upstream(path: Path) -> tuple[list[int], list[str]]:
    """The PRs to pick, and the files for local patches. Upstream also edits each of those files."""
    with writing(path) as out:
        tests, sources = first_commit(out)
        out.random.shuffle(sources)
        out.stream.write(b"reset refs/tags/base\nfrom refs/heads/main\n")
        ours = sources[: ABSORBED + REVERTED + AHEAD + LOCAL]
        picks, start, waiting = [], out.number, list(ours)

        def change(source: str) -> int:
            test = out.add(f"llvm/test/CodeGen/AMDGPU/new-{out.number}.ll", 30)
            return out.commit([out.edit(source, 200), test])

        for index in range(ABSORBED + REVERTED):
            source = waiting.pop()
            before = out.texts[source][200]
            picks.append(change(source))
            if index < REVERTED:
                out.texts[source][200] = before
                out.commit(
                    [source], f"Revert #{picks[-1]}", f"Reverts llvm/llvm-project#{picks[-1]}"
                )
                out.stream.write(f"D llvm/test/CodeGen/AMDGPU/new-{picks[-1] - 1}.ll\n".encode())
        for source in ours:
            out.commit([out.edit(source, 1)])
        while out.number - start < COMMITS:
            touched = [*out.random.sample(tests, 2), out.random.choice(sources)]
            out.commit([out.edit(path, 1) for path in touched])
        out.stream.write(b"reset refs/tags/target\nfrom refs/heads/main\n")
        picks += (change(waiting.pop()) for _ in range(AHEAD))
    git(path, "repack", "-adq")
    return picks, waiting


HEADERS, HEADER_LINES = 3000, 600
USER = "llvm/lib/Target/Made/User.cpp"
NEAR, FAR = "llvm/include/llvm/Near.h", "zlast/include/Far.h"
NAMES = {
    "nearName": "in a header that the file includes",
    "farName": "in the last header to be read",
    "absentName": "that no commit supplies",
}


def write_headers(out: Writer) -> dict[str, int]:
    """Each commit edits a source, a test and a header. Returns the PR that supplies each name."""
    headers = [
        out.add(f"llvm/include/llvm/Part{n // 100}/File{n}.h", HEADER_LINES) for n in range(HEADERS)
    ]
    for path in (NEAR, FAR, USER):
        out.add(path, HEADER_LINES)
    out.texts[USER][0] = '#include "llvm/Near.h"\n'
    tests, sources = first_commit(out)
    out.stream.write(b"reset refs/tags/base\nfrom refs/heads/main\n")
    suppliers = {}
    for step in range(COMMITS - 3):
        paths = [out.random.choice(among) for among in (sources, tests, headers)]
        out.commit([out.edit(path, 1) for path in paths + [NEAR, FAR] * (step % 80 == 0)])
        if step == COMMITS // 2:
            for name, path in (("nearName", NEAR), ("farName", FAR)):
                out.texts[path][100] = f"int {name}(int);\n"
                suppliers[name] = out.commit([path])
    out.texts[USER][100:103] = [f"  return {name}(0);\n" for name in NAMES]
    out.commit([USER])
    return suppliers
