"""Merging LLVM's real generated tests, held against regenerating the expected text directly.

For a seeded sample of the AMDGPU tests, the fork and upstream each change what the tools emit, and
each add a function of their own. SOURCE is LLVM's tree, and TOOLS has its version's llc and opt.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from syncer.regenerate.merge import NotRegeneratedError, merge_test

_MOST_BYTES = 150_000
# Each side's compiler is the real one with its output edited, which suits every script alike.
_FORK = r"s/s_waitcnt/s_wait_fork/; s/COPY /COPY_FORK /; s/= load /= load_fork /"
_UPSTREAM = (
    r"s/^\tv_/\tv_new_/; s/\bS_/S_NEW_/; s/\bG_/G_NEW_/; s/ = call / = call_new /; s/store /st /"
)
_IR_FUNCTION = re.compile(r"^define [^@\n]*@(\w+)\(.*?^}\n", re.MULTILINE | re.DOTALL)
_MIR_FUNCTION = re.compile(r"^---\s*\nname: +(\w+)\n.*?^\.\.\.\n", re.MULTILINE | re.DOTALL)
_UNUSED = re.compile(r"^.*NOTE: These prefixes are unused.*", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Trial:
    source: Path
    tools: Path
    test: Path
    scratch: Path

    def outcome(self) -> str:
        original = self.test.read_text()
        script = re.search(r"by utils/(update_\w+\.py)", original)
        assert script
        try:
            base = self._generate(script[1], original, "")
            fork = self._generate(script[1], with_copy(base, 0, "fork"), _FORK)
            upstream = self._generate(script[1], with_copy(base, -1, "upstream"), _UPSTREAM)
            both = f"{_FORK}; {_UPSTREAM}"
            wanted = with_copy(with_copy(base, -1, "upstream"), 0, "fork")
            expected = self._generate(script[1], wanted, both)
        except (subprocess.CalledProcessError, IndexError):
            return "could not be set up"
        if self._merge_text(base, fork, upstream) is not None:
            return "git merges it"
        try:
            merged = merge_test(base, fork, upstream, self._merge_text)
            result = merged.accept(self._generate(script[1], merged.text, both))
        except NotRegeneratedError as error:
            print(f"{self.test}: {error}", file=sys.stderr)
            return "stays in conflict"
        if result != expected:
            print(f"{self.test}: differs", file=sys.stderr)
        return "as expected" if result == expected else "differs"

    def _generate(self, script: str, text: str, edit: str) -> str:
        for name in ("llc", "opt"):
            wrapper = self.scratch / name
            wrapper.write_text(
                f"#!/bin/bash\nset -o pipefail\n{self.tools / name} \"$@\" | sed '{edit}'\n"
            )
            wrapper.chmod(0o755)
        file = self.scratch / self.test.name
        file.write_text(text)
        env = {**os.environ, "PATH": f"{self.scratch}:{self.tools}:{os.environ['PATH']}"}
        argv = [sys.executable, "-B", str(self.source / "llvm/utils" / script), str(file)]
        subprocess.run(argv, cwd=self.scratch, env=env, check=True, capture_output=True)
        return file.read_text()

    def _merge_text(self, base: str, ours: str, theirs: str) -> str | None:
        for name, text in {"ours": ours, "base": base, "theirs": theirs}.items():
            (self.scratch / name).write_text(text)
        argv = ["git", "merge-file", "-p", "ours", "base", "theirs"]
        merged = subprocess.run(argv, cwd=self.scratch, capture_output=True, text=True)
        return None if merged.returncode else merged.stdout


def with_copy(text: str, index: int, suffix: str) -> str:
    """The test with a renamed copy of its first function before it, or of its last after it."""
    text = _UNUSED.sub("", text)
    found = list(_MIR_FUNCTION.finditer(text)) or list(_IR_FUNCTION.finditer(text))
    function = found[index]
    copy = re.sub(rf"\b{function[1]}\b(?=[(:\n])", f"{function[1]}_{suffix}", function[0])
    at, copy = (function.start(), f"{copy}\n") if index == 0 else (function.end(), f"\n{copy}")
    return text[:at] + copy + text[at:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="SOURCE", type=Path)
    parser.add_argument("tools", metavar="TOOLS", type=Path)
    parser.add_argument("--tests", type=int, default=200)
    options = parser.parse_args()
    files = sorted((options.source / "llvm/test/CodeGen/AMDGPU").rglob("*.*"))
    generated = [
        file
        for file in files
        if file.is_file()
        and file.stat().st_size < _MOST_BYTES
        and b"by utils/update_" in file.read_bytes().partition(b"\n")[0]
    ]

    def try_one(test: Path) -> str:
        with tempfile.TemporaryDirectory(prefix="syncer-bench-") as scratch:
            return Trial(options.source, options.tools, test, Path(scratch)).outcome()

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        outcomes = Counter(threads.map(try_one, random.Random(1).sample(generated, options.tests)))
    print(f"Of {len(generated)} generated tests under {_MOST_BYTES:,} bytes:")
    for outcome, number in outcomes.most_common():
        print(f"| {outcome} | {number} |")


if __name__ == "__main__":
    main()
