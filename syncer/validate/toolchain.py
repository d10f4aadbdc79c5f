"""Finding the programs to test."""

import importlib.util
import os
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from syncer.amdgpu.targets import triples_of
from syncer.errors import UsageError
from syncer.files import digest, expand_home, stat_key
from syncer.process import Processes

LLVMLITE = "llvmlite"
LLC, GENERATOR, DRIVER, SWEEPS = "llc", "rocmlir-gen", "rocmlir-driver", "parameterSweeps.py"
LIT, OPT = "llvm-lit", "opt"
RUNNERS = ("mlir-runner", "mlir-cpu-runner")
TOOLS = (LLC, GENERATOR, DRIVER, *RUNNERS)

# Deep enough for rocMLIR's build/external/llvm-project/llvm/bin, and one more.
_SEARCH_DEPTH = 5
_LIBRARIES = ("*.so*", "*.dylib")
_PROBE_SECONDS = 30
_INSTALL_FOLDERS = ("usr/lib/llvm-*/bin", "opt/rocm*/llvm/bin", "opt/homebrew/opt/llvm*/bin")


@dataclass(frozen=True)
class Toolchain:
    """The programs under test, and where they are."""

    root: Path
    """The directory that was named or built."""
    tools: Mapping[str, Path]
    """Those of `TOOLS` that it has. pip's `llc` is llvmlite's package."""
    version: str | None
    """None if it cannot even say."""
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
        if LLC not in self.tools:
            return ()
        llc = self.tools[LLC]
        # Such as opt-22 beside llc-22.
        opt = llc.with_name(llc.name.replace(LLC, OPT, 1))
        return (str(opt),) if opt != llc and self._is_current(opt) else ()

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
        opt = map(Path, () if self.is_from_pip else self.opt)
        stats = [stat_key(f) for f in sorted({*self.tools.values(), *opt, *programs, *libraries})]
        return digest([self.version, stats])


def named_toolchain(name: str, relative_to: Path) -> Toolchain:
    """A directory of LLVM's tools, a build root to search, `llc` itself, or the word llvmlite."""
    place = relative_to / expand_home(name)
    if name == LLVMLITE and not place.exists():
        return pip_toolchain()
    if not place.exists():
        raise UsageError(
            f"The toolchain {place} does not exist. Build it, or name another directory."
        )
    found = _probe(place.parent, {LLC: place}) if place.is_file() else toolchain_in(place)
    if not found.tools:
        raise UsageError(
            f"There is no executable llc or rocmlir-gen in or below {place}. Build one, "
            "or name the directory that holds it."
        )
    return found


def toolchain_in(root: Path) -> Toolchain:
    tools = _nearest_tools(root)
    # Given rocMLIR's build/bin, the LLVM tools are in a directory beside it.
    if root.name == "bin" and GENERATOR in tools:
        root = root.parent
        tools = _nearest_tools(root)
    return _probe(root, {name: tools[name] for name in TOOLS if name in tools})


def remove_tools(root: Path, more: Collection[str] = ()) -> None:
    """Delete a build's tools, so that the next build is not credited with an old one."""
    directories = [root]
    for _ in range(_SEARCH_DEPTH + 1):
        for tool in (directory / name for directory in directories for name in (*TOOLS, *more)):
            if _is_program(tool):
                tool.unlink()
        directories = [
            child for f in directories for child in _subdirectories(f) if not child.is_symlink()
        ]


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
    version = re.search(r"LLVM version (\S+)", ask(command, "--version") if tools else "")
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
