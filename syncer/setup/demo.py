"""The demo's repositories and script.

The stories and the PR numbers are those of rocMLIR's PR 2082 and of LLVM's PR 71785. The files and
subjects are made up.
"""

import tempfile
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from syncer.config.values import SUPPORTED_GPUS
from syncer.errors import UsageError
from syncer.git.sample import SampleRepository
from syncer.upstream.history import DAY
from syncer.validate.toolchain import LLVMLITE, Toolchain, default_toolchain

_FOLD = "llvm/lib/Target/AMDGPU/FoldCopies.cpp"
_SPILL = "llvm/lib/Target/AMDGPU/Spill.cpp"
_REDUCE = "llvm/lib/Target/AMDGPU/Reduce.cpp"
_TESTS = "llvm/test/CodeGen/AMDGPU"
_BUILD_FILE = "mlir/CMakeLists.txt"
_PRS = ("161996", "164911", "162493")
_BRANCH = "gfx950-fix"
_CASE = "convfp16 -F 1 --layout NHWC -n 2 -c 8 -H 4 -W 4 -k 16 -y 2 -x 2 --form direct,matrix"


@dataclass(frozen=True)
class Scene:
    """One command of the demo, and the text that introduces it."""

    story: str
    argv: tuple[str, ...]


@dataclass(frozen=True)
class Demo:
    """The demo's repositories and toolchain, and the commands to run on them."""

    root: Path
    fork: Path
    toolchain: Toolchain
    scenes: tuple[Scene, ...]


def prepare_demo(directory: Path | None) -> Demo:
    if directory and directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} is not an empty directory. Name a new one, or none at all.")
    toolchain = default_toolchain(SUPPORTED_GPUS)
    root = (directory or Path(tempfile.mkdtemp(prefix="syncer-demo-"))).absolute()
    root.mkdir(parents=True, exist_ok=True)
    return Demo(root, _make_repositories(root), toolchain, _scenes(toolchain))


def _scenes(toolchain: Toolchain) -> tuple[Scene, ...]:
    remotes = ("--url", "../llvm-project", "--base-url", "../rocm-llvm-project")
    pick = ("syncer", "pick", *_PRS, "--branch", _BRANCH)
    llc = LLVMLITE if toolchain.is_from_pip else str(toolchain.path)
    return (
        Scene(
            "A gfx950 convolution fails in rocMLIR's sweeps, and three LLVM PRs fix it.\n"
            "First, syncer learns how the fork holds LLVM.",
            ("syncer", "init", "--preset", "rocmlir", *remotes),
        ),
        Scene(
            "The PRs are listed out of order. The plan sorts them, and writes nothing.",
            ("syncer", "plan", *_PRS),
        ),
        Scene("Each upstream commit becomes one commit, and the checkout stays as it is.", pick),
        Scene(
            "Each pick names its source. Only LLVM's mlir/ changed, and not the fork's own.",
            ("git", "--no-pager", "log", "--reverse", "--stat=100", f"develop..{_BRANCH}"),
        ),
        Scene("Running it again changes nothing.", pick),
        Scene(
            "A convolution is compiled for every GPU, and its machine code is run in an emulator.\n"
            "Without --toolchain the branch is built, and without --case a whole list is run.",
            ("syncer", "validate", _BRANCH, "--toolchain", llc, "--case", _CASE),
        ),
        Scene("The fork's history rules hold.", ("syncer", "check", _BRANCH)),
        Scene(
            "This is the PR that it would open. That LLVM was not built from the branch, so its\n"
            "pass does not count.",
            ("syncer", "propose", _BRANCH, "--dry-run", "--offline"),
        ),
        Scene(
            "Watch rules show what else has touched the AMDGPU back end.",
            ("syncer", "scan", "--branch", _BRANCH),
        ),
        Scene(
            "PR 71785 looks useful, so it is tracked.",
            ("syncer", "track", "71785", "--reason", "faster reductions"),
        ),
        Scene(
            "It was reverted twice, so the PR's own commit is the wrong one to pick.",
            ("syncer", "status"),
        ),
        Scene(
            "syncer takes the live version, with the commit that it needs and its follow-up.",
            ("syncer", "pick", "71785", "--with-deps", "--with-fixes", "--branch", "reductions"),
        ),
        Scene(
            "Later, amd-staging has merged two of the three picks, so those can go.",
            ("syncer", "carried", "--branch", _BRANCH),
        ),
        Scene(
            "A bump moves the base, and applies the third again.",
            ("syncer", "bump", "--onto", _BRANCH, "--branch", "new-base"),
        ),
    )


def _make_repositories(root: Path) -> Path:
    clock = count(int(time.time()) - 30 * DAY, DAY)
    upstream = SampleRepository(root / "llvm-project", "main", "Demo upstream", clock)
    build_file = "add_subdirectory(lib)\n"
    upstream.commit(
        "Start the project",
        {
            "llvm/CMakeLists.txt": "project(LLVM)\n",
            _FOLD: _function("foldCopy", "return fold(Copy);"),
            _SPILL: _function("spill", "return spillToScratch(Reg);"),
            _BUILD_FILE: build_file,
        },
    )
    staging = SampleRepository(root / "rocm-llvm-project", "amd-staging", "Demo staging", clock)
    staging.take(upstream)
    staging.commit("Add the device libraries", {"amd/README.md": "Only in amd-staging.\n"})

    fork = SampleRepository(root / "rocMLIR", "develop", "Demo maintainer", clock)
    fork.commit("Start rocMLIR", {_BUILD_FILE: build_file})
    fork.add_subtree(staging, "external/llvm-project")

    checked = "if (isAGPR(Copy))\n    return false;\n  return fold(Copy);"
    upstream.commit(
        "[AMDGPU] Do not fold copies into AGPRs (#161996)\n\nFixes #161000.",
        {_FOLD: _function("foldCopy", checked), f"{_TESTS}/fold-agpr.ll": "; CHECK: v_accvgpr\n"},
    )
    upstream.commit("[clang] Reword a warning (#162100)", {"clang/Warnings.td": "reworded\n"})
    upstream.commit(
        "[AMDGPU] Spill to AGPRs before scratch (#162493)",
        {
            _SPILL: _function("spill", "return spillToAGPR(Reg) || spillToScratch(Reg);"),
            _BUILD_FILE: build_file + "add_subdirectory(test)\n",
        },
    )
    staging.take(upstream)
    upstream.commit(
        "[AMDGPU] Keep the copy live (#164911)\n\nFollows #161996.",
        {_FOLD: _function("foldCopy", checked.replace("false", "keepLive(Copy)"))},
    )
    _land_twice_reverted(upstream)
    return fork.path


def _land_twice_reverted(upstream: SampleRepository) -> None:
    def reduce(body: str) -> dict[str, str]:
        return {_REDUCE: _function("reduce", body)}

    title, plain = "[AMDGPU] Reduce across lanes with DPP", "return reduceInLDS(Value);"
    upstream.commit("[AMDGPU] Move reductions to a file of their own (#71700)", reduce(plain))
    commit = upstream.commit(f"{title} (#71785)", reduce("return reduceWithDPP(Value);"))
    for verb, body in (
        ("Revert", plain),
        ("Reapply", "return reduceWithDPP(Value);"),
        ("Revert", plain),
    ):
        message = f'{verb} "{title} (#71785)"\n\nThis reverts commit {commit}.'
        reverted, commit = commit, upstream.commit(message, reduce(body))
    upstream.commit(
        f"[AMDGPU] Use DPP where it is safe\n\nThis restores commit {reverted}.",
        reduce("return isUniform(Value) ? reduceWithDPP(Value) : reduceInLDS(Value);"),
    )
    upstream.commit("[AMDGPU] Fix a test after #71785", {f"{_TESTS}/reduce.ll": "; CHECK: dpp\n"})


def _function(name: str, body: str) -> str:
    return f"bool {name}() {{\n  {body}\n}}\n"
