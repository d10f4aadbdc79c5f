"""A build of LLVM 19's `llc` that compiles a few of the back end's files, and links Debian's rest.

It needs `llvm-19-dev` and `libzstd-dev`. Debian's back end is unpatched, and has no assertions.
"""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from benchmarks.real_llvm import BACK_END

LLC = ("llvm/tools/llc/llc.cpp", "llvm/tools/llc/NewPMDriver.cpp")
TABLES = {
    "CallingConv": "callingconv",
    "InstrInfo": "instr-info",
    "RegisterBank": "register-bank",
    "RegisterInfo": "register-info",
    "SearchableTables": "searchable-tables",
    "SubtargetInfo": "subtarget",
}


def llvm_config(options: str) -> str:
    argv = ["llvm-config-19", "--link-static", *options.split()]
    return " ".join(subprocess.check_output(argv, text=True).split())


def ninja_file(files: Iterable[str]) -> str:
    """Rules, to run at the root of LLVM's tree, that make `llc` and `opt` in `build/bin`."""
    sources = [*LLC, *(f"{BACK_END}/{file}" for file in sorted(files))]
    objects = [f"build/{Path(source).stem}.o" for source in sources]
    tables = [f"build/AMDGPUGen{table}.inc" for table in TABLES]
    libraries = llvm_config("--ldflags --libs all-targets --system-libs")
    # NDEBUG changes the layout of some classes, so it must be as in the libraries.
    flags = f"-O1 -DNDEBUG -Ibuild -I{BACK_END} {llvm_config('--cxxflags')}"
    lines = [
        "builddir = build",
        "rule tablegen",
        f"  command = llvm-tblgen-19 -gen-$kind -I{BACK_END} -Illvm/include $in -o $out",
        "rule compile",
        f"  command = $${{CXX:-c++}} {flags} -c $in -o $out",
        "rule link",
        f"  command = $${{CXX:-c++}} $$LDFLAGS $in {libraries} -o $out",
        "rule symlink",
        "  command = ln -sf $in $out",
        # No edit is to a pass that opt runs.
        f"build build/bin/opt: symlink {llvm_config('--bindir')}/opt",
        f"build build/bin/llc: link {' '.join(objects)}",
    ]
    for table, kind in zip(tables, TABLES.values(), strict=True):
        lines += [f"build {table}: tablegen {BACK_END}/AMDGPU.td", f"  kind = {kind}"]
    for source, compiled in zip(sources, objects, strict=True):
        lines.append(f"build {compiled}: compile {source} | {' '.join(tables)}")
    return "\n".join(lines) + "\n"
