"""Finding the `llc` to test."""

import importlib.util
import os
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from syncer.errors import UsageError
from syncer.files import expand_home
from syncer.process import Processes

LLVMLITE = "llvmlite"
TRIPLE = "amdgcn-amd-amdhsa"

# Deep enough for rocMLIR's build/external/llvm-project/llvm/bin, and one more.
_SEARCH_DEPTH = 5
_PROBE_SECONDS = 30
_INSTALL_FOLDERS = ("usr/lib/llvm-*/bin", "opt/rocm*/llvm/bin", "opt/homebrew/opt/llvm*/bin")


@dataclass(frozen=True)
class Toolchain:
    path: Path
    """`llc`, or llvmlite's package."""
    command: tuple[str, ...]
    version: str | None
    """None if it cannot even say."""

    @property
    def is_from_pip(self) -> bool:
        return len(self.command) > 1


def named_toolchain(name: str, relative_to: Path) -> Toolchain:
    """A folder of LLVM's tools, a build root to search, `llc` itself, or the word llvmlite."""
    place = relative_to / expand_home(name)
    if name == LLVMLITE and not place.exists():
        return pip_toolchain()
    if not place.exists():
        raise UsageError(f"The toolchain {place} does not exist. Build it, or name another folder.")
    found = [place] if place.is_file() else _nearest_llc(place)
    if not found:
        raise UsageError(
            f"There is no executable llc in or below {place}. Build it with `ninja llc`, "
            "or name the folder that holds it."
        )
    if len(found) > 1:
        folders = " or ".join(str(llc.parent) for llc in found)
        raise UsageError(f"{place} holds several builds. Name one: {folders}.")
    return _probe(found[0], (str(found[0]),))


def default_toolchain(gpus: Collection[str]) -> Toolchain:
    """The newest installed LLVM that knows every GPU, or else the one from pip."""
    installed = [_probe(llc, (str(llc),)) for llc in dict.fromkeys(_installed())]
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
    script = Path(__file__).with_name("llvmlite_llc.py")
    return _probe(Path(spec.origin).parent, (sys.executable, "-P", str(script)))


def _nearest_llc(root: Path) -> list[Path]:
    folders = [root]
    for _ in range(_SEARCH_DEPTH + 1):
        found = {llc.resolve(): llc for f in folders if _is_program(llc := f / "llc")}
        if found:
            return sorted(found.values())
        folders = [child for folder in folders for child in _subfolders(folder)]
    return []


def _subfolders(folder: Path) -> list[Path]:
    # NATIVE holds the host tools of a cross build.
    _, names, _ = next(os.walk(folder), ("", [], []))
    return [
        folder / n for n in names if not n.startswith(".") and n not in ("CMakeFiles", "NATIVE")
    ]


def _installed() -> Iterator[Path]:
    folders = [Path(folder) for folder in os.get_exec_path()]
    folders += [folder for pattern in _INSTALL_FOLDERS for folder in Path("/").glob(pattern)]
    for folder in folders:
        for llc in folder.glob("llc*"):
            if re.fullmatch(r"llc(-\d+)?", llc.name) and _is_program(llc):
                yield llc.resolve()


def _is_program(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()


def _probe(path: Path, command: tuple[str, ...]) -> Toolchain:
    version = re.search(r"LLVM version (\S+)", _ask(command, "--version"))
    return Toolchain(path, command, version[1] if version else None)


def _knows(toolchain: Toolchain, gpus: Collection[str]) -> bool:
    # Given no input, llc compiles an empty module, and says nothing if it knows the GPU.
    options = (f"-mtriple={TRIPLE}", "-filetype=null")
    return toolchain.version is not None and not any(
        _ask(toolchain.command, *options, f"-mcpu={gpu}") for gpu in gpus
    )


def _ask(command: tuple[str, ...], *args: str) -> str:
    try:
        with Processes() as processes:
            return processes.run([*command, *args], limit=_PROBE_SECONDS).log
    except OSError:
        return ""
