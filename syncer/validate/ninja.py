"""Asking a ninja build what it can make, and from which files."""

import os
import re
import shutil
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from syncer.validate.executor import BrokenError, Call, Executor

MANIFEST = "build.ninja"

_QUERY_SECONDS = 300
_PROGRAM = re.compile(
    r"^((?!/)(?!(?:.*/)?NATIVE/)(?:\S*/)?(?:bin/([\w.+-]+)|lib/(?:lib)?([\w+-]+)\.(?:so|dylib))): ",
    re.MULTILINE,
)
_NEVER_INCLUDED = (".c", ".cc", ".cpp", ".cxx", ".ll", ".mir", ".mlir", ".s", ".txt", ".test")
_MOST_ARGUMENTS = 1000


class Ninja:
    """A build directory that ninja manages."""

    def __init__(self, directory: Path, source: Path, executor: Executor) -> None:
        self.directory = directory
        self._source, self._executor = source, executor

    @classmethod
    def find(cls, output: Path, source: Path, executor: Executor) -> "Ninja | None":
        """The build in `output` or directly below it, if there is one and ninja is installed."""
        manifests = [output / MANIFEST, *sorted(output.glob(f"*/{MANIFEST}"))]
        found = next(filter(Path.is_file, manifests), None)
        return cls(found.parent, source, executor) if found and shutil.which("ninja") else None

    def targets(self, names: Collection[str]) -> list[str]:
        """The targets of those programs and shared libraries that this build can make."""
        return sorted(self._programs[name] for name in names if name in self._programs)

    def inputs_among(self, paths: Collection[str], tools: Collection[str]) -> set[str] | None:
        """Those of the source's files that go into these tools. None if ninja cannot tell."""
        targets = self.targets(tools)
        # `-t inputs` is new in ninja 1.11.
        listed = self._ask("inputs", *targets) if targets else None
        if listed is None:
            return None
        inputs = _names(listed)
        used = self._in_source(inputs)
        if any(path not in used and not path.endswith(_NEVER_INCLUDED) for path in paths):
            used |= self._included_by([name for name in inputs if not name.startswith("/")])
        return used & set(paths)

    def configured_from(self, paths: Collection[str]) -> set[str]:
        """Those of the source's files that CMake read."""
        listed = self._ask("inputs", MANIFEST) if paths else None
        return self._in_source(_names(listed or "")) & set(paths)

    @cached_property
    def _programs(self) -> dict[str, str]:
        found = _PROGRAM.findall(self._ask("targets", "all") or "")
        # Of two with one name, the one nearest the top stands.
        found.sort(key=lambda row: len(row[0]), reverse=True)
        return {program or library: target for target, program, library in found}

    def _included_by(self, outputs: list[str]) -> set[str]:
        """The headers in ninja's log, and the .td files that TableGen lists beside its output."""
        names: set[str] = set()
        for start in range(0, len(outputs), _MOST_ARGUMENTS):
            logged = self._ask("deps", *outputs[start : start + _MOST_ARGUMENTS]) or ""
            names.update(map(str.strip, set(logged.splitlines())))
        for depfile in filter(Path.is_file, (self.directory / f"{name}.d" for name in outputs)):
            words = re.split(r"(?<!\\)\s+", os.fsdecode(depfile.read_bytes()))
            names.update(word.replace("\\ ", " ") for word in words)
        return self._in_source(names)

    def _in_source(self, names: Collection[str]) -> set[str]:
        paths = (os.path.normpath(self.directory / name) for name in names)
        return {path.removeprefix(f"{self._source}/") for path in paths}

    def _ask(self, tool: str, *arguments: str) -> str | None:
        output = bytearray()
        argv = ["ninja", "-t", tool, *arguments]
        try:
            call = Call(argv, self.directory, _QUERY_SECONDS, stdout=output.extend)
            return os.fsdecode(bytes(output)) if self._executor.run(call).status == 0 else None
        except BrokenError:
            return None


def _names(listed: str) -> list[str]:
    """The paths that ninja lists, without the quotes that it adds for the shell."""
    return [line.strip("'") for line in listed.splitlines()]
