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


def ninja_file(
    files: Iterable[str], source: str = "", build: str = "build/", tables: Path | None = None
) -> str:
    """Rules that make `llc` and `opt` in the build's `bin`.

    `source` and `build` lead to LLVM's tree and to the build from where ninja runs. `tables` is a
    directory that holds TableGen's output already.
    """
    sources = [source + path for path in (*LLC, *(f"{BACK_END}/{file}" for file in sorted(files)))]
    objects = [f"{build}{Path(path).stem}.o" for path in sources]
    generated = {} if tables else {f"{build}AMDGPUGen{t}.inc": kind for t, kind in TABLES.items()}
    libraries = llvm_config("--ldflags --libs all-targets --system-libs")
    back_end = source + BACK_END
    # NDEBUG changes the layout of some classes, so it must be as in the libraries.
    flags = f"-O1 -DNDEBUG -I{tables or build} -I{back_end} {llvm_config('--cxxflags')}"
    lines = [
        f"builddir = {build}.",
        "rule tablegen",
        f"  command = llvm-tblgen-19 -gen-$kind -I{back_end} -I{source}llvm/include $in -o $out",
        "rule compile",
        f"  command = $$CMAKE_CXX_COMPILER_LAUNCHER $${{CXX:-c++}} {flags} -c $in -o $out",
        "rule link",
        f"  command = $${{CXX:-c++}} $$LDFLAGS $in {libraries} -o $out",
        "rule symlink",
        "  command = ln -sf $in $out",
        # No edit is to a pass that opt runs.
        f"build {build}bin/opt: symlink {llvm_config('--bindir')}/opt",
        f"build {build}bin/llc: link {' '.join(objects)}",
    ]
    for table, kind in generated.items():
        lines += [f"build {table}: tablegen {back_end}/AMDGPU.td", f"  kind = {kind}"]
    for path, compiled in zip(sources, objects, strict=True):
        lines.append(f"build {compiled}: compile {path} | {' '.join(generated)}")
    return "\n".join(lines) + "\n"
