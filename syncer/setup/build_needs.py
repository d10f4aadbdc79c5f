"""What the config's builds and commands need and this machine lacks, found in seconds."""

import os
import posixpath
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from syncer.fork.fork import Fork
from syncer.fork.session import Session
from syncer.git.command import GitError
from syncer.git.objects import ObjectId, under
from syncer.git.repository import Repository
from syncer.process import Processes
from syncer.validate.branch import upstream_files
from syncer.validate.build import Recipe, build_directory, unmet_need
from syncer.validate.executor import BrokenError, Call, Executor, headline
from syncer.validate.validator import fill_in

_PROCESSORS = "llvm/lib/Target/AMDGPU/GCNProcessors.td"
_PROBE_SECONDS = 60
# LLVM's source, and a build of llc and opt.
_GIGABYTES = 4


def missing_needs(fork: Fork, recipe: Recipe) -> list[str]:
    """What a build lacks here. Each is the end of a sentence that starts with its name."""
    values = {"fork": fork.config_path.parent}
    commands = [[fill_in(word, values) for word in argv] for argv in recipe.table.commands]
    with Processes() as processes:
        executor = Executor(processes, {}, 0)
        if failure := unmet_need(fork, recipe, executor):
            return [failure.detail.removeprefix("its build ")]
        missing = [f"needs {name}" for name in _programs(commands) if not shutil.which(name)]
        missing += (
            f"configures {place}, which has no CMakeLists.txt: correct its -S"
            for place in _missing_sources(fork, commands)
        )
        for argv in (argv for argv in commands if _configures(argv)):
            missing += _compiler_problems(argv, executor)
        missing += _rocm_problems(commands, executor)
    return [*missing, *_disk_problems(fork, commands)]


def unknown_gpus(repo: Repository, commit: ObjectId, prefix: str, gpus: Sequence[str]) -> list[str]:
    """The GPUs that the fork's own back end does not define, as far as that can be read."""
    known: set[bytes] = set()
    with suppress(GitError):  # a blobless clone that cannot fetch
        if entry := repo.entry(commit, under(prefix, _PROCESSORS)):
            known = set(re.findall(rb'"(gfx\w+)"', repo.blob(entry.id)))
    return [gpu for gpu in gpus if known and gpu.encode() not in known]


def _configures(argv: Sequence[str]) -> bool:
    return Path(argv[0]).name == "cmake" and not {"--build", "--install", "-E", "-P"} & set(argv)


def _missing_sources(fork: Fork, commands: Sequence[Sequence[str]]) -> list[str]:
    """The directories of the fork or of upstream that CMake is to configure, and cannot."""
    tip, missing = fork.commit(fork.target), []
    for argv in filter(_configures, commands):
        found = re.search(r"\n(?:-S)?(\{(source|llvm)\}/?(.*))", "\n".join(argv))
        if found and not found[3].startswith("build"):
            lists = [posixpath.normpath(posixpath.join(found[3], "CMakeLists.txt"))]
            is_upstreams = found[2] == "llvm"
            files = (
                upstream_files(fork, tip, lists) if is_upstreams else fork.repo.files(tip, lists)
            )
            missing += [] if files else [found[1]]
    return missing


def _programs(commands: Sequence[Sequence[str]]) -> Iterator[str]:
    """The programs that the commands need, apart from those in the commit's own tree."""
    names = [argv[0] for argv in commands if argv[0].startswith("/") or "/" not in argv[0]]
    for argv in filter(_configures, commands):
        names += ["python3", *(["ninja"] if {"Ninja", "-GNinja"} & set(argv) else [])]
    yield from dict.fromkeys(names)


def _compiler_problems(argv: Sequence[str], executor: Executor) -> list[str]:
    """Compile and link a small C++17 program with the compiler and linker that CMake would use."""
    options = dict(re.findall(r"-D(\w+)(?::\w+)?=(.*)", "\n".join(argv)))
    chosen = options.get("CMAKE_CXX_COMPILER")
    command = [chosen] if chosen else shlex.split(os.environ.get("CXX") or "c++")
    command += shlex.split(os.environ.get("LDFLAGS", ""))
    is_lld = options.get("LLVM_ENABLE_LLD", "").upper() in ("ON", "1", "TRUE")
    if linker := options.get("LLVM_USE_LINKER") or ("lld" if is_lld else None):
        command.append(f"-fuse-ld={linker}")
    with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
        Path(scratch, "probe.cpp").write_text("#include <optional>\nint main() {}\n")
        try:
            call = Call([*command, "-std=c++17", "probe.cpp"], Path(scratch), _PROBE_SECONDS)
            ended = executor.run(call)
            problem = headline(command[0], ended) if ended.status != 0 else None
        except BrokenError as error:
            problem = str(error)
    return [f"needs a C++ compiler that works ({problem})"] if problem else []


def _rocm_problems(commands: Sequence[Sequence[str]], executor: Executor) -> list[str]:
    """What rocMLIR's own targets need, which configs from the first preset build everywhere."""
    words = {word for argv in commands for word in argv}
    if words.isdisjoint(("rocmlir-gen", "check-rocmlir", "check-rocmlir-build-only")):
        return []
    named = (word.partition("=")[2] for word in words if word.startswith("-DROCM_PATH="))
    rocm = Path(next(named, os.environ.get("ROCM_PATH", "/opt/rocm")))
    problems = []
    if not any(rocm.glob("lib*/libamdhip64.so*")):
        problems.append(
            f"needs ROCm for rocMLIR's tools, and {rocm} has no HIP. The rocmlir preset builds "
            "them apart, in [validator.rocmlir.build], and only where it can"
        )
    if "check-rocmlir-build-only" in words:
        is_met = False
        with suppress(BrokenError):
            call = Call(["python3", "-c", "import hip, tomli"], Path("/"), _PROBE_SECONDS)
            is_met = executor.run(call).status == 0
        problems += [] if is_met else ["needs Python's hip and tomli for check-rocmlir-build-only"]
    return problems


def _disk_problems(fork: Fork, commands: Sequence[Sequence[str]]) -> list[str]:
    directory = build_directory(fork)
    if (directory / "source").exists():
        return []
    free = shutil.disk_usage(next(filter(Path.exists, (directory, *directory.parents)))).free >> 30
    if free < _GIGABYTES and any("llc" in argv for argv in commands):
        return [f"needs {_GIGABYTES} GB in {directory}, which has {free}. Set build.directory"]
    return []


def missing_tools(session: Session) -> Iterator[str]:
    """The command's program, and the scripts and tools among its arguments, that do not exist."""
    fork = session.fork
    tree = session.vendored_tree(fork.commit(fork.target))
    for place, word in enumerate(fork.config.pick.regenerate):
        written = word.partition("=")[2] if word.startswith("-") else word
        # A `sh -c` script is no path, though it may start with one.
        if place and " " in written:
            continue
        name = written.replace("{fork}", str(fork.config_path.parent))
        name = name.removeprefix(under("{worktree}", fork.prefix) + "/")
        if name.startswith("/"):
            exists = shutil.which(name) if place == 0 else Path(name).exists()
        elif place == 0 and "/" not in name:
            exists = shutil.which(name)
        elif name.startswith(("{worktree}", "../")):
            continue
        else:
            # The command runs in the vendored tree. Other words may be anything.
            is_script = place == 0 or name.endswith(".py")
            exists = not is_script or bool(tree.file(os.path.normpath(name)))
        if not exists:
            yield written
