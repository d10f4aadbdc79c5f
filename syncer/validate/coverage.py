"""Which of a branch's changed files a build covers, and how to compile just those.

`ninja llc` compiles nothing of MLIR, so a pick of invalid C++ there would pass. The build knows
which sources it is configured for: ninja by its manifest, and any other CMake build by its
compile_commands.json. A changed source is compiled alone, and a changed header through a source
that includes it. Of a build that has neither file, only the projects behind its tools are known.
"""

import json
import os
import posixpath
import re
import shlex
import shutil
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from syncer.fork.fork import Fork
from syncer.git.checkout import matching_lines
from syncer.validate.branch import (
    COMPILED_SUFFIXES,
    LLVM_PROJECTS,
    BranchChanges,
    is_upstreams,
    project_of,
)
from syncer.validate.executor import BrokenError, Call, Executor
from syncer.validate.validators.lit.test_file import LITS_OWN_SUITE, is_tool_under_test

MANIFEST = "build.ninja"

_DATABASE = "compile_commands.json"
_QUERY_SECONDS = 300
_MOST_ARGUMENTS = 1000
# An #if may keep one includer from reading a header, so a few are tried.
_INCLUDERS_TRIED = 3
_TRANSLATION_UNITS = (".c", ".cc", ".cpp", ".cxx")
_NEVER_INCLUDED = (*_TRANSLATION_UNITS, ".ll", ".mir", ".mlir", ".s", ".txt", ".test")
_INCLUDE = r'^[[:space:]]*#?[[:space:]]*include[[:space:]]*["<][^">]+'
_PROGRAM = re.compile(
    r"^((?!/)(?!(?:.*/)?NATIVE/)(?:\S*/)?(?:bin/([\w.+-]+)|lib/(?:lib)?([\w+-]+)\.(?:so|dylib))): ",
    re.MULTILINE,
)
_NAMED_TARGET = re.compile(r"^([\w.+-]+): ", re.MULTILINE)
# The projects that a tool is built from, besides llvm.
_PROJECTS_OF_TOOLS = {
    "mlir-*": {"mlir"},
    "rocmlir-*": {"mlir", "lld"},
    "clang*": {"clang"},
    "*lld": {"lld"},
    "flang*": {"flang", "mlir"},
}

RunStep = Callable[[Sequence[str], Path], None]
"""Runs one command of a build in a directory, and raises if it fails."""


class BuildGraph(ABC):
    """What a configured build knows of its sources. Those are named as a branch's changes are."""

    def __init__(self, directory: Path, roots: Sequence[Path]) -> None:
        """`roots` are the checkouts that the build reads, the innermost first."""
        self.directory, self._roots = directory, roots
        self._prefixes = [f"{root}/" for root in roots]

    @property
    @abstractmethod
    def sources(self) -> Collection[str]:
        """The files that some step of the build takes as its input."""

    @abstractmethod
    def compile(self, paths: Collection[str], run: RunStep) -> None:
        """Run the steps that take these `sources`."""

    def compile_changed(self, paths: Collection[str], run: RunStep) -> set[str]:
        """Compile whichever of these files the build covers, and return those."""
        direct = {path for path in paths if path in self.sources}
        self.compile(direct, run)
        headers = {path for path in paths if not path.endswith(_NEVER_INCLUDED)} - direct
        included = self.included_by(direct, headers)
        read = direct | included
        if left := headers - included:
            includers = {header: self._includers(header) for header in left}
            tried = {path for found in includers.values() for path in found}
            self.compile(tried, run)
            direct |= tried
            read |= self.included_by(tried, {header for header in left if includers[header]})
        # C++ that stands in a .td file is compiled only where TableGen's output is included.
        generated = self.generated_from(direct)
        self.compile({path for file in generated for path in self._includers(file)[:1]}, run)
        return read

    def included_by(self, sources: Collection[str], headers: Collection[str]) -> set[str]:
        """The headers that these compiled sources have read, going by their include lines."""
        return {header for header in headers if set(self._includers(header)) & set(sources)}

    def generated_from(self, sources: Collection[str]) -> list[str]:
        """The headers that the build writes from these sources."""
        return []

    def targets(self, names: Collection[str]) -> list[str]:
        """The targets of whichever of these programs and libraries can be asked for by name."""
        return []

    def _includers(self, header: str) -> list[str]:
        """A few of the `sources` that include a header, through as few other headers as can be."""
        seen, layer = {header}, {header}
        while layer:
            layer = {file for path in layer for file in self._direct_includers(path)} - seen
            seen |= layer
            if found := [path for path in layer if path in self.sources]:
                stem = posixpath.basename(header).partition(".")[0]
                found.sort(key=lambda path: (Path(path).stem != stem, "test" in path, path))
                return found[:_INCLUDERS_TRIED]
        return []

    def _direct_includers(self, header: str) -> Iterator[str]:
        for file, written in self._include_lines.get(posixpath.basename(header), ()):
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(file), written))
            if header == beside or f"/{header}".endswith(f"/{written}"):
                yield file

    @cached_property
    def _include_lines(self) -> dict[str, list[tuple[str, str]]]:
        """For each included file's last name, the files that include it and the path they give."""
        # Clang's and the other projects' files would triple the search, and are seldom configured.
        tops = {path.partition("/")[0] + "/" if "/" in path else "" for path in self.sources}
        globs = [f"{top}*{suffix}" for top in sorted(tops - {"/"}) for suffix in COMPILED_SUFFIXES]
        lines = defaultdict(list)
        for root in self._roots:
            for file, line in matching_lines(root, _INCLUDE, globs):
                written = re.split('["<]', line, maxsplit=1)[-1]
                lines[posixpath.basename(written)].append((file, written))
        return lines

    def _path_of(self, name: str, directory: Path | None = None) -> str:
        """A file that the build names, as a path in its checkout. Any other stays absolute."""
        path = os.path.normpath(os.path.join(directory or self.directory, name))  # noqa: PTH118
        for root in self._prefixes:
            if path.startswith(root):
                return path.removeprefix(root)
        return path


class Ninja(BuildGraph):
    """A build directory that ninja manages."""

    def __init__(
        self, directory: Path, roots: Sequence[Path], executor: Executor, limits: Sequence[str]
    ) -> None:
        """`limits` are the -j and -l that the user gives ninja."""
        super().__init__(directory, roots)
        self._executor, self._limits = executor, limits

    @cached_property
    def sources(self) -> dict[str, str]:
        names = set((self._ask("targets", "rule") or "").splitlines())
        return {self._path_of(name): name for name in names}

    def compile(self, paths: Collection[str], run: RunStep) -> None:
        self.make(self._outputs_of(paths), run)

    def make(self, targets: Sequence[str], run: RunStep) -> None:
        for some in _in_parts(targets):
            run(["ninja", "-C", str(self.directory), *self._limits, *some], self._roots[-1])

    def included_by(self, sources: Collection[str], headers: Collection[str]) -> set[str]:
        return self._read_for(self._outputs_of(sources)) & set(headers) if headers else set()

    def generated_from(self, sources: Collection[str]) -> list[str]:
        tables = [path for path in sources if not path.endswith(_TRANSLATION_UNITS)]
        return [output for output in self._outputs_of(tables) if output.endswith(".inc")]

    def targets(self, names: Collection[str]) -> list[str]:
        return sorted(self._programs[name] for name in names if name in self._programs)

    def inputs_among(self, paths: Collection[str], tools: Collection[str]) -> set[str] | None:
        """Whichever of these files go into the tools. None if ninja cannot tell."""
        targets = self.targets(tools)
        # `-t inputs` is new in ninja 1.11.
        listed = self._ask("inputs", *targets) if targets else None
        if listed is None:
            return None
        inputs = _names(listed)
        used = set(map(self._path_of, inputs))
        if any(path not in used and not path.endswith(_NEVER_INCLUDED) for path in paths):
            used |= self._read_for([name for name in inputs if not name.startswith("/")])
        return used & set(paths)

    def configured_from(self, paths: Collection[str]) -> set[str]:
        """Whichever of these files CMake read."""
        listed = self._ask("inputs", MANIFEST) if paths else None
        return set(map(self._path_of, _names(listed or ""))) & set(paths)

    @cached_property
    def _programs(self) -> dict[str, str]:
        listed = self._ask("targets", "all") or ""
        # Any word of a RUN line is looked up here, and `install` or `clean` must not be found.
        named = _NAMED_TARGET.findall(listed)
        programs = {n: n for n in named if is_tool_under_test(n) or n == LITS_OWN_SUITE}
        # Of two with one name, the one nearest the top stands.
        found = sorted(_PROGRAM.findall(listed), key=lambda row: len(row[0]), reverse=True)
        return programs | {program or library: target for target, program, library in found}

    def _outputs_of(self, paths: Collection[str]) -> list[str]:
        outputs: set[str] = set()
        for some in _in_parts(sorted(self.sources[path] for path in paths)):
            outputs.update(re.findall(r"^ {4}(.+)", self._ask("query", *some) or "", re.MULTILINE))
        return sorted(outputs - {MANIFEST})

    def _read_for(self, outputs: Sequence[str]) -> set[str]:
        """The headers in ninja's log, and the .td files that TableGen lists beside its output."""
        names: set[str] = set()
        for some in _in_parts(outputs):
            names.update(map(str.strip, set((self._ask("deps", *some) or "").splitlines())))
        for depfile in filter(Path.is_file, (self.directory / f"{name}.d" for name in outputs)):
            words = re.split(r"(?<!\\)\s+", os.fsdecode(depfile.read_bytes()))
            names.update(word.replace("\\ ", " ") for word in words)
        return set(map(self._path_of, names))

    def _ask(self, tool: str, *arguments: str) -> str | None:
        output = bytearray()
        argv = ["ninja", "-t", tool, *arguments]
        try:
            call = Call(argv, self.directory, _QUERY_SECONDS, stdout=output.extend)
            return os.fsdecode(bytes(output)) if self._executor.run(call).status == 0 else None
        except BrokenError:
            return None


class CompileCommands(BuildGraph):
    """A build that ninja does not manage, and that lists the command for each of its sources."""

    _changed_at = 0.0
    """When the newest changed file was written. An object that is newer need not be compiled."""

    @cached_property
    def sources(self) -> dict[str, tuple[list[str], Path]]:
        commands = {}
        with suppress(ValueError, LookupError, TypeError):  # a kill may have cut the file short
            for entry in json.loads((self.directory / _DATABASE).read_bytes()):
                home = Path(entry["directory"])
                argv = entry.get("arguments") or shlex.split(entry["command"])
                commands[self._path_of(entry["file"], home)] = argv, home
        return commands

    def compile_changed(self, paths: Collection[str], run: RunStep) -> set[str]:
        files = filter(Path.is_file, (root / path for root in self._roots for path in paths))
        self._changed_at = max((file.stat().st_mtime for file in files), default=0)
        return super().compile_changed(paths, run)

    def compile(self, paths: Collection[str], run: RunStep) -> None:
        for argv, home in (self.sources[path] for path in sorted(paths)):
            output = home / argv[argv.index("-o") + 1] if "-o" in argv[:-1] else None
            if not (output and output.exists() and output.stat().st_mtime > self._changed_at):
                run(argv, home)


def build_graph(
    output: Path, roots: Sequence[Path], executor: Executor, limits: Sequence[str]
) -> BuildGraph | None:
    """The graph of the build that is in `output` or directly below it, if it has one."""

    def directory_with(name: str) -> Path | None:
        files = [output / name, *sorted(output.glob(f"*/{name}"))]
        return next((file.parent for file in files if file.is_file()), None)

    if shutil.which("ninja") and (directory := directory_with(MANIFEST)):
        return Ninja(directory, roots, executor, limits)
    directory = directory_with(_DATABASE)
    return CompileCommands(directory, roots) if directory else None


def built_files(
    fork: Fork,
    changes: BranchChanges,
    tools: Collection[str],
    graph: BuildGraph | None,
    compiled: Collection[str],
) -> set[str]:
    """The changed files that were `compiled`, or that these tools are otherwise built from.

    A file that the graph cannot know, such as a deleted one, counts if its project was built.
    """
    by_project = _in_built_projects(fork, changes.sources, tools, compiled)
    if graph is None:
        return by_project
    present = set(changes.files) - changes.deleted - set(compiled)
    built = (by_project & changes.deleted) | set(compiled)
    if isinstance(graph, Ninja) and present:
        used = graph.inputs_among(present, tools)
        if used is not None:
            # CMake reads the lists of every project that it configures, built or not.
            return built | used | graph.configured_from(by_project & present - used)
    return built | (by_project - set(changes.compilable))


def _in_built_projects(
    fork: Fork, paths: Iterable[str], tools: Collection[str], compiled: Collection[str]
) -> set[str]:
    if not (tools or compiled):
        return set()
    projects = {"llvm", *(project_of(fork, p) for p in compiled if is_upstreams(fork, p))}
    for pattern, own in _PROJECTS_OF_TOOLS.items():
        projects |= own if any(fnmatch(tool, pattern) for tool in tools) else set()
    builds_the_fork = any(tool.startswith("rocmlir-") for tool in tools)
    return {
        path
        for path in paths
        if project_of(fork, path) not in LLVM_PROJECTS - projects
        and (builds_the_fork or is_upstreams(fork, path))
    }


def _in_parts(words: Sequence[str]) -> Iterator[Sequence[str]]:
    """Lists that are short enough for one command line."""
    return (words[at : at + _MOST_ARGUMENTS] for at in range(0, len(words), _MOST_ARGUMENTS))


def _names(listed: str) -> list[str]:
    """The paths that ninja lists, without the quotes that it adds for the shell."""
    return [line.strip("'") for line in listed.splitlines()]
