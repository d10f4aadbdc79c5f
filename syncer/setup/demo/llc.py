"""The demo fork's `llc`: the passes in its tree rewrite the IR, and a real LLVM compiles that.

So a pick really changes the machine code, and a build takes no time. The arguments are the build's
directory, the real `llc` or the word llvmlite, and then `llc`'s own.
"""

import hashlib
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from syncer.validate import llvmlite_llc


def main(build: str, real: str, *arguments: str) -> int:
    def compile_with(*argv: str) -> int:
        if real != "llvmlite":
            return subprocess.call([real, *argv])
        llvmlite_llc.main(argv)
        return 0

    if "--version" in arguments:
        return compile_with("--version")
    gpu = next((a.removeprefix("-mcpu=") for a in arguments if a.startswith("-mcpu=")), "")
    named = next((a for a in arguments if a.endswith(".ll")), None)
    flags = [a for a in arguments if a != named]
    if not named and "-o" not in flags:
        flags += ["-o", "-"]
    ir = Path(named).read_text() if named else sys.stdin.read()
    for file in sorted(Path(build, "passes").glob("*.py")):
        ir = runpy.run_path(str(file))["run"](ir, gpu)
    with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
        source, listing = Path(scratch, "conv.ll"), Path(scratch, "conv.s")
        source.write_text(ir)
        if real != "llvmlite" or "-filetype=obj" not in flags:
            return compile_with(*flags, str(source))
        # llvmlite cannot assemble, so each object is kept under the assembly that came with it.
        output = Path(flags[flags.index("-o") + 1])
        if found := re.fullmatch(r'module asm "(.*)"\n', ir):
            assembly = re.sub(r"\\(\w\w)", lambda code: chr(int(code[1], 16)), found[1])
            output.write_bytes(_kept(build, assembly).read_bytes())
        else:
            compile_with(*flags, f"-also-asm={listing}", str(source))
            _kept(build, listing.read_text()).write_bytes(output.read_bytes())
        return 0


def _kept(build: str, assembly: str) -> Path:
    return Path(build, "passes", hashlib.sha256(assembly.encode()).hexdigest() + ".o")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
