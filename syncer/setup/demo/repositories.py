"""Making the demo's upstream, the base's repository, the fork, and the script that builds it.

All of it is made up. The dates are fixed, so the commits have the same SHAs on every machine.
"""

import shlex
import sys
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from syncer.config.values import SUPPORTED_GPUS
from syncer.errors import UsageError
from syncer.git.sample import SampleRepository
from syncer.upstream.history import DAY
from syncer.validate.toolchain import LLVMLITE, Toolchain, default_toolchain

_START = 1_767_268_800  # noon on 1 January 2026
_PREFIX = "external/llvm-project"
_IS_POWER_OF_TWO = "int(m[2]).bit_count() == 1"
_BARRIER = r" *call void @barrier[\w.]*\(\)\n"
_BACK_END = "llvm/lib/Target/AMDGPU"
_TEST = "llvm/test/CodeGen/AMDGPU/index.ll"

_CASES = """\
# The convolutions that every branch must pass, on every GPU.
convfp16 -F 1 --layout NHWC -n 2 -c 8 -H 5 -W 5 -k 16 -y 2 -x 2 --form matrix
convfp16 -F 1 --layout NHWC -n 2 -c 16 -H 5 -W 5 -k 32 -y 2 -x 2 --form tiled
"""

_NIGHTLY = "syncer validate develop --fresh\n"

_FAILING_LINE = (
    "--operation conv -t f16 --arch gfx950 --fil_layout kyxc --in_layout nhwc --out_layout nhwk "
    "--batchsize 2 --in_channels 8 --in_h 7 --in_w 7 --out_channels 16 --fil_h 2 --fil_w 2\n"
)

_UPDATE_SCRIPT = '''\
"""Writes each function's CHECK lines from what llc makes of it."""
import re
import subprocess
import sys

for path in sys.argv[1:]:
    text = re.sub(r"(?m)^; CHECK.*\\n", "", open(path).read())
    command = re.search(r"RUN: (.*) < %s", text)[1].split()
    assembly = subprocess.check_output(command, input=text, text=True)

    def with_checks(header):
        body = assembly.split(f"\\n{header[1]}:")[1].split("s_setpc")[0]
        checks = "".join(f"; CHECK: {row}\\n" for row in re.findall(r"\\t(v_.*)", body))
        return f"{header[0]}; CHECK-LABEL: {header[1]}:\\n{checks}"

    text = re.sub(r"define .*@(\\w+).*\\n", with_checks, text)
    open(path, "w").write(text)
'''


@dataclass(frozen=True)
class Demo:
    """Where the demo's repositories are, and the real LLVM behind the fork's `llc`."""

    root: Path
    fork: Path
    toolchain: Toolchain


def prepare_demo(directory: Path | None) -> Demo:
    if directory and directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} is not an empty directory. Name a new one, or none at all.")
    toolchain = default_toolchain(SUPPORTED_GPUS)
    root = (directory or Path(tempfile.mkdtemp(prefix="syncer-demo-"))).absolute()
    root.mkdir(parents=True, exist_ok=True)
    _write_build_script(root, toolchain)
    (root / "failing.txt").write_text(_FAILING_LINE)
    return Demo(root, _make_repositories(root), toolchain)


def _write_build_script(root: Path, toolchain: Toolchain) -> None:
    """Write build.sh outside the repositories, since it names this machine's Python and LLVM."""
    python = shlex.join([sys.executable, "-P", "-m", "syncer.setup.demo.llc"])
    real = shlex.quote(LLVMLITE if toolchain.is_from_pip else str(toolchain.path))
    script = f"""\
# Builds the demo's llc: build.sh LLVM_PROJECT BUILD
set -e
rm -rf "$2/passes"
mkdir -p "$2/bin"
cp -R "$1/{_BACK_END}" "$2/passes"
cat > "$2/bin/llc" <<'END'
#!/bin/sh
exec {python} "${{0%/*}}/.." {real} "$@"
END
chmod +x "$2/bin/llc"
"""
    (root / "build.sh").write_text(script)


def _make_repositories(root: Path) -> Path:
    clock = count(_START, DAY)
    upstream = SampleRepository(root / "llvm-project", "main", "Demo upstream", clock)
    staging = SampleRepository(root / "staging", "amd-staging", "Demo staging", clock)
    fork = SampleRepository(root / "fork", "develop", "Demo maintainer", clock)
    upstream.commit(
        "Start the project",
        {
            "llvm/CMakeLists.txt": "project(LLVM)\n",
            "llvm/utils/update_llc_test_checks.py": _UPDATE_SCRIPT,
            "mlir/CMakeLists.txt": "add_subdirectory(lib)\n",
            # The bug behind the failing sweep: 6 is even, and no power of two.
            **divisions('gpu == "gfx950" and int(m[2]) % 2 == 0'),
            **rewrite("Barriers", f"({_BARRIER})+", "m[1]"),
            **test("xor i32 %index, 1", "v_lshl_add_u32 v0, v0, 3, v1", "v_xor_b32_e32 v0, 1, v0"),
        },
    )
    upstream.commit("[AMDGPU] Double a value by adding it (#100)", products('m[2] == "2"'))
    staging.take(upstream)
    staging.commit("Add the device libraries", {"amd/README.md": "Only in amd-staging.\n"})

    fork.commit("Start the fork", {"ci/convolutions.txt": _CASES, ".gitignore": "build/\n"})
    fork.add_subtree(staging, _PREFIX)
    fork.branch("release/1.0")
    subject = "[mlir] Build the tests (#101)"
    files = {"mlir/CMakeLists.txt": "add_subdirectory(lib)\nadd_subdirectory(test)\n"}
    upstream.commit(subject, files)
    fork.commit(f"[EXTERNAL] {subject}", _vendored(files))
    fork.branch("release/2.0")
    checks = ("v_lshl_add_u32 v0, v0, 4, v1", "v_xor_b32_e32 v0, 1, v0")
    own = test("xor i32 %index, 1", *checks, width=16)
    fork.commit("[EXTERNAL] Test our wider rows", _vendored(own))

    upstream.commit(
        "[AMDGPU] Allow more GPUs to divide by shifting (#102)",
        divisions('gpu in ["gfx950"] and int(m[2]) % 2 == 0'),
    )
    upstream.commit(
        "[AMDGPU] Shift only for a power of two (#103)\n\nA division by 6 became one by 4.",
        divisions(f'gpu in ["gfx950"] and {_IS_POWER_OF_TWO}'),
    )
    staging.take(upstream)
    _land_twice_reverted(upstream)
    upstream.commit(
        "[AMDGPU] Drop barriers that seem redundant (#105)", rewrite("Barriers", _BARRIER, '""')
    )
    upstream.commit(
        "[AMDGPU] Test a masked index (#106)",
        test("and i32 %index, 255", "v_lshl_add_u32 v0, v0, 3, v1", "v_and_b32_e32 v0, 0xff, v0"),
    )
    upstream.commit(
        "[AMDGPU] Fix a slowdown on gfx908 after #100 (#107)",
        products('m[2] == "2" and gpu != "gfx908"'),
    )
    fork.commit("Add a script for the nightly sweep (#7)", {"ci/nightly.sh": _NIGHTLY})
    return fork.path


def _land_twice_reverted(upstream: SampleRepository) -> None:
    title, first = "[AMDGPU] Take remainders with a mask (#104)", remainders("True")
    commit = upstream.commit(title, first)
    for verb in ("Revert", "Reapply", "Revert"):
        message = f'{verb} "{title}"\n\nThis reverts commit {commit}.'
        files = first if verb == "Reapply" else dict.fromkeys(first)
        reverted, commit = commit, upstream.commit(message, files)
    upstream.commit(
        f"[AMDGPU] Use a mask where it is safe\n\nThis restores commit {reverted}.",
        remainders(_IS_POWER_OF_TWO),
    )


def _vendored(files: dict[str, str]) -> dict[str, str]:
    return {f"{_PREFIX}/{path}": text for path, text in files.items()}


# The files in upstream's tree. Each pass is a Python function from IR to IR.


def rewrite(name: str, pattern: str, replacement: str, when: str = "True") -> dict[str, str]:
    """The file of a pass that replaces each match `m` for which `when` holds."""
    text = f"""\
import re


def run(ir, gpu):
    def rewrite(m):
        if {when}:
            return {replacement}
        return m[0]

    return re.sub(r"{pattern}", rewrite, ir)
"""
    return {f"{_BACK_END}/{name}.py": text}


def divisions(when: str) -> dict[str, str]:
    shift = 'f"lshr i32 {m[1]}, {int(m[2]).bit_length() - 1}"'
    return rewrite("Divisions", r"udiv i32 (\S+), (\d+)", shift, when)


def remainders(when: str) -> dict[str, str]:
    return rewrite(
        "Remainders", r"urem i32 (\S+), (\d+)", 'f"and i32 {m[1]}, {int(m[2]) - 1}"', when
    )


def products(when: str) -> dict[str, str]:
    return rewrite("Products", r"mul i32 (\S+), (\d+)", 'f"add i32 {m[1]}, {m[1]}"', when)


def test(body: str, *checks: str, width: int = 8) -> dict[str, str]:
    """The generated test, whose one function returns `body`."""
    lines = "".join(f"; CHECK: {check}\n" for check in checks)
    text = f"""\
; NOTE: Assertions have been autogenerated by utils/update_llc_test_checks.py
; RUN: llc -mtriple=amdgcn-amd-amdhsa -mcpu=gfx942 < %s | FileCheck %s

define i32 @index(i32 %row, i32 %column) {{
; CHECK-LABEL: index:
{lines}  %start = mul i32 %row, {width}
  %index = add i32 %start, %column
  %result = {body}
  ret i32 %result
}}
"""
    return {_TEST: text}
