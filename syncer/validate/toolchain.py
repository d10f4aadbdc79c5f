"""Finding the programs to test, and whether they were built from the commit under test."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from syncer.amdgpu.targets import triples_of
from syncer.config.file import FILE_NAME
from syncer.errors import SyncerError, UsageError
from syncer.files import digest, expand_home, stat_key
from syncer.git.objects import ObjectId, short
from syncer.git.repository import Repository
from syncer.process import Processes
from syncer.validate.results import ToolchainFacts

LLVMLITE = "llvmlite"
LLC, GENERATOR, DRIVER, SWEEPS = "llc", "rocmlir-gen", "rocmlir-driver", "parameterSweeps.py"
LIT, OPT = "llvm-lit", "opt"
RUNNERS = ("mlir-runner", "mlir-cpu-runner")
MLIR_OPT, MLIR_TRANSLATE = "mlir-opt", "mlir-translate"
IREE = "iree-compile"
TRITON = "libtriton.so"
"""Triton has no program. This library, in the directory `_C` of its package, stands for it."""
TOOLS = (LLC, GENERATOR, DRIVER, *RUNNERS, IREE, TRITON)

# Deep enough for rocMLIR's build/external/llvm-project/llvm/bin, and one more.
_SEARCH_DEPTH = 5
_LIBRARIES = ("*.so*", "*.dylib")
_PROBE_SECONDS = 30
_IN_WHEELS = {IREE: f"iree/compiler/_mlir_libs/{IREE}", TRITON: f"triton/_C/{TRITON}"}
_HEADER = "include/llvm/Support/VCSRevision.h"
_TRITON_FILES = ("**/*.py", "backends/amd/lib/*")
_INSTALL_FOLDERS = ("usr/lib/llvm-*/bin", "opt/rocm*/llvm/bin", "opt/homebrew/opt/llvm*/bin")


@dataclass(frozen=True)
class Toolchain:
    """The programs under test, and where they are."""

    root: Path
    """The directory that was named or built."""
    tools: Mapping[str, Path]
    """The path of each of the `TOOLS` that it has. pip's `llc` is llvmlite's package."""
    version: str | None
    """The LLVM version that `--version` prints. None if it prints none."""
    is_from_pip: bool = False
    source: Path | None = None
    """The user's checkout that it was built in, if that is known to hold the commit."""
    source_time: float = 0
    """When a file there last changed. An older program is left over from another commit."""

    @property
    def path(self) -> Path:
        return next(iter(self.tools.values()), self.root)

    @property
    def llc(self) -> tuple[str, ...]:
        script = Path(__file__).with_name("llvmlite_llc.py")
        return (sys.executable, "-P", str(script)) if self.is_from_pip else (str(self.tools[LLC]),)

    @property
    def opt(self) -> tuple[str, ...]:
        """The command for the `opt` that was built with its `llc`. Empty if there is none."""
        if self.is_from_pip:
            return (*self.llc, "-as-opt")
        return (str(opt),) if (opt := self.beside_llc(OPT)) else ()

    def beside_llc(self, name: str) -> Path | None:
        """The program of this name that was built with its `llc`, such as opt-22 beside llc-22."""
        if LLC not in self.tools or self.is_from_pip:
            return None
        llc = self.tools[LLC]
        program = llc.with_name(llc.name.replace(LLC, name, 1))
        return program if program != llc and self._is_current(program) else None

    @property
    def directories(self) -> list[Path]:
        """Where its programs are. rocMLIR's build has two such directories."""
        return list(dict.fromkeys(tool.parent for tool in self.tools.values()))

    def has(self, program: str) -> bool:
        return any(self._is_current(directory / program) for directory in self.directories)

    def _is_current(self, program: Path) -> bool:
        return _is_program(program) and program.stat().st_mtime >= self.source_time

    def fingerprint(self) -> str:
        """A digest of every program and shared library, since a rebuild may relink only one."""
        homes = {place.parent for tool in self.tools.values() for place in (tool, tool.resolve())}
        directories = (
            {self.path / "binding"} if self.is_from_pip else {h.parent / "lib" for h in homes}
        )
        libraries = (
            f for directory in directories for kind in _LIBRARIES for f in directory.glob(kind)
        )
        # A test may run any program beside llc.
        has_lit = (home for home in self.directories if (home / LIT).exists())
        programs = (file for home in has_lit for file in home.iterdir() if _is_program(file))
        beside = filter(None, map(self.beside_llc, (OPT, MLIR_OPT, MLIR_TRANSLATE)))
        files = {*self.tools.values(), *beside, *programs, *libraries, *self._compilers_files()}
        stats = [stat_key(file) for file in sorted(files)]
        return digest([self.version, stats])

    def _compilers_files(self) -> Iterator[Path]:
        """The files that IREE and Triton load besides the one that stands for each."""
        if iree := self.tools.get(IREE):
            yield from iree.parent.glob("*.so*")
        if triton := self.tools.get(TRITON):
            yield from (file for files in _TRITON_FILES for file in triton.parents[1].glob(files))


def named_toolchain(name: str, relative_to: Path) -> Toolchain:
    """A directory of LLVM's tools, a build root to search, `llc` itself, or the word llvmlite."""
    place = relative_to / expand_home(name)
    if name == LLVMLITE and not place.exists():
        return pip_toolchain()
    if not place.exists():
        raise UsageError(
            f"The toolchain {place} does not exist. Build it, or name another directory."
        )
    tool = place.name if place.name in _IN_WHEELS else LLC
    found = _probe(place.parent, {tool: place}) if place.is_file() else toolchain_in(place)
    if not found.tools:
        raise UsageError(
            f"There is no executable llc, rocmlir-gen or iree-compile, and no Triton, in or below "
            f"{place}. Build one, or name the directory that holds it."
        )
    return found


def toolchain_in(root: Path) -> Toolchain:
    tools = _nearest_tools(root)
    # Given rocMLIR's build/bin, the LLVM tools are in a directory beside it.
    if root.name == "bin" and GENERATOR in tools:
        root = root.parent
        tools = _nearest_tools(root)
    # A Python environment's wheels lie too deep for the search, and its bin has only wrappers.
    environment = root.parent if root.name == "bin" else root
    tools |= _from_wheels(environment.glob("lib/python3*/site-packages"))
    return _probe(root, {name: tools[name] for name in TOOLS if name in tools})


def remove_tools(root: Path, names: Collection[str], usual_too: bool) -> set[str]:
    """Delete a build's tools, so that the next build is not credited with an old one.

    `usual_too` adds the names in `TOOLS`. Returns the names of the tools that it deleted.
    """
    directories, removed = [root], set()
    wanted = {*names, *(TOOLS if usual_too else ())}
    for _ in range(_SEARCH_DEPTH + 1):
        children: list[Path] = []
        for directory in directories:
            _, subdirectories, files = next(os.walk(directory), ("", [], []))
            if ".git" in subdirectories:  # a pinned commit's source
                continue
            for tool in (directory / name for name in wanted.intersection(files)):
                # An alias such as `clang` follows the program beside it, and may not be made again.
                is_alias = tool.is_symlink() and tool.resolve().parent == directory
                if _is_program(tool) and not is_alias:
                    tool.unlink()
                    removed.add(tool.name)
            children += (child for child in _subdirectories(directory) if not child.is_symlink())
        directories = children
    return removed


def installed_toolchain(needed: Collection[str], gpus: Collection[str]) -> Toolchain:
    """The installed programs for a run that needs these tools, and was given no toolchain."""
    wheels = {name: file for name, file in _installed_wheels().items() if name in needed}
    if wheels and set(needed) <= set(_IN_WHEELS):
        return _probe(next(iter(wheels.values())).parent, wheels)
    llvm = default_toolchain(gpus)
    return replace(llvm, tools={**llvm.tools, **wheels})


def _installed_wheels() -> dict[str, Path]:
    """IREE and Triton as syncer's own Python would import them, or else IREE from the PATH."""
    on_path = {IREE: Path(found)} if (found := shutil.which(IREE)) else {}
    return on_path | _from_wheels(map(Path, filter(None, reversed(sys.path))))


def _from_wheels(directories: Iterable[Path]) -> dict[str, Path]:
    """The tools of wheels that are installed in these directories. The last directory wins."""
    places = ((name, home / file) for home in directories for name, file in _IN_WHEELS.items())
    return {name: place for name, place in places if place.is_file()}


def default_toolchain(gpus: Collection[str]) -> Toolchain:
    """The newest installed LLVM that knows every GPU, or else the one from pip."""
    installed = [_probe(llc.parent, {LLC: llc}) for llc in installed_programs(LLC)]
    installed.sort(
        key=lambda t: [int(n) for n in re.findall(r"\d+", t.version or "")], reverse=True
    )
    return next((t for t in installed if _knows(t, gpus)), None) or pip_toolchain()


def pip_toolchain() -> Toolchain:
    spec = importlib.util.find_spec(LLVMLITE)
    if spec is None or spec.origin is None:
        raise UsageError(
            "Found no LLVM that knows every GPU. Pass --toolchain DIR, install LLVM 22, "
            "or run `pip install llvmlite`."
        )
    package = Path(spec.origin).parent
    return _probe(package, {LLC: package}, is_from_pip=True)


def _nearest_tools(root: Path) -> dict[str, Path]:
    tools: dict[str, Path] = {}
    directories = [root]
    for _ in range(_SEARCH_DEPTH + 1):
        for name in (name for name in TOOLS if name not in tools):
            found = {tool.resolve(): tool for f in directories if _is_program(tool := f / name)}
            if len(found) > 1:
                homes = " or ".join(sorted(str(tool.parent) for tool in found.values()))
                raise UsageError(f"{root} holds several builds. Name one: {homes}.")
            tools.update((name, tool) for tool in found.values())
        if LLC in tools and (GENERATOR not in tools or tools.keys() & set(RUNNERS)):
            break
        directories = [child for directory in directories for child in _subdirectories(directory)]
    return tools


def _subdirectories(directory: Path) -> list[Path]:
    # NATIVE holds the host tools of a cross build.
    _, names, _ = next(os.walk(directory), ("", [], []))
    return [
        directory / n for n in names if not n.startswith(".") and n not in ("CMakeFiles", "NATIVE")
    ]


def installed_programs(name: str) -> list[Path]:
    """Each program of that name, or with a version after it, on the PATH or in a usual place."""
    directories = [Path(directory) for directory in os.get_exec_path()]
    directories += [
        directory for pattern in _INSTALL_FOLDERS for directory in Path("/").glob(pattern)
    ]
    found = (
        program.resolve()
        for directory in directories
        for program in directory.glob(f"{name}*")
        if re.fullmatch(rf"{name}(-\d+)?", program.name) and _is_program(program)
    )
    return list(dict.fromkeys(found))


def is_system_wide(directory: Path) -> bool:
    """Whether a directory of LLVM's tools is where a package manager puts them."""
    return any(directory.match(f"/{pattern}") for pattern in _INSTALL_FOLDERS)


def _is_program(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()


def _probe(root: Path, tools: Mapping[str, Path], is_from_pip: bool = False) -> Toolchain:
    found = Toolchain(root, tools, None, is_from_pip)
    command = found.llc if LLC in tools else (str(found.path),)
    can_say = tools and found.path.name != TRITON
    version = re.search(r"LLVM version (\S+)", ask(command, "--version") if can_say else "")
    return replace(found, version=version[1] if version else None)


def _knows(toolchain: Toolchain, gpus: Collection[str]) -> bool:
    # Given no input, llc compiles an empty module, and says nothing if it knows the GPU.
    def knows(gpu: str) -> bool:
        options = (f"-mcpu={gpu}", "-filetype=null")
        return not all(ask(toolchain.llc, f"-mtriple={t}", *options) for t in triples_of(gpu))

    return toolchain.version is not None and all(map(knows, gpus))


def ask(command: tuple[str, ...], *args: str) -> str:
    """What a program prints for a quick question, or nothing if it cannot be started."""
    try:
        with Processes() as processes:
            return processes.run([*command, *args], limit=_PROBE_SECONDS).log
    except OSError:
        return ""


def toolchain_facts(toolchain: Toolchain, repo: Repository, commit: ObjectId) -> ToolchainFacts:
    """The facts of a toolchain, with `built_from` set only if it was built from the commit.

    `llc` does not know its own revision. LLVM's build writes the source's HEAD to VCSRevision.h,
    but that says nothing of uncommitted edits, or of whether `llc` was linked afterwards.
    """
    doubt = _doubt(toolchain, repo, commit)
    evidence = doubt or "its build records this tree, and its source is unchanged since"
    return ToolchainFacts(
        str(toolchain.path), toolchain.version, None if doubt else commit, evidence
    )


def with_source(toolchain: Toolchain) -> Toolchain:
    """A toolchain with the checkout that it was built in, if it is known to be built there."""
    source = Repository(Path(str(_cmake_source(toolchain))), offline=True)
    newest = max(map(_modified, _source_files(source)), default=0)
    return replace(toolchain, source=source.root, source_time=newest)


def _source_files(source: Repository) -> list[Path]:
    return [source.root / path for path in source.tracked_files() if path != FILE_NAME]


def _cmake_source(toolchain: Toolchain) -> str | None:
    caches = (directory / "CMakeCache.txt" for directory in toolchain.path.resolve().parents)
    return next(filter(None, (_setting(c, r"CMAKE_HOME_DIRECTORY:\w+=(.+)") for c in caches)), None)


def _doubt(toolchain: Toolchain, repo: Repository, commit: ObjectId) -> str | None:
    if toolchain.is_from_pip:
        return "it comes from pip"
    tools = [tool.resolve() for tool in toolchain.tools.values()]
    headers = [tool.parent.parent / _HEADER for tool in tools]
    header = next(filter(Path.is_file, headers), headers[0])
    revision = _setting(header, r'#define LLVM_REVISION R?"\(?([0-9a-f]{40})')
    home = _cmake_source(toolchain)
    if not revision or not home:
        return "it is not in a build directory that records a revision"
    tree = repo.resolve(commit, "tree")
    try:
        source = Repository(Path(home), offline=True)
    except SyncerError:
        return f"its source, {home}, is not a git checkout"
    if source.resolve(revision, "tree") != tree:
        return f"its build records {short(revision)}"
    if source.resolve("HEAD", "tree") != tree:
        return f"its source, {source.root}, has moved to another commit"
    if edited := [path for path in source.modified_files() if path != FILE_NAME]:
        return f"its source has uncommitted edits, such as {edited[0]}"
    oldest = min(tools, key=_modified)
    linked = _modified(oldest)
    inputs = [header, *_source_files(source)]
    if newer := next((file for file in inputs if _modified(file) > linked), None):
        return f"{newer} is newer than {oldest.name}"
    return None


def _setting(file: Path, pattern: str) -> str | None:
    found = re.search(pattern, file.read_text(errors="replace")) if file.is_file() else None
    return found[1] if found else None


def _modified(file: Path) -> float:
    try:
        return file.lstat().st_mtime
    except FileNotFoundError:  # left out of a sparse checkout
        return 0
