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
