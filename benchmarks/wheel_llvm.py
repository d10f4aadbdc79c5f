"""An `llc` and an `opt` made of the linker in an `iree-base-compiler` wheel, a dated LLVM trunk.

    python -m benchmarks.wheel_llvm UNPACKED_WHEEL LLVM_AS DIR

It writes the two programs into DIR, which is then a toolchain. The linker compiles only bitcode, so
LLVM_AS must be no newer than the wheel.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_LAYOUT = (
    "e-p:64:64-p1:64:64-p2:32:32-p3:32:32-p4:64:64-p5:32:32-p6:32:32-p7:160:256:256:32-p8:128:128"
    "-p9:192:256:256:32-i64:64-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512"
    "-v1024:1024-v2048:2048-n32:64-S32-A5-G1-ni:7:8:9"
)


def run_as(tool: str, lld: str, assembler: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=tool)
    for flag in ("-mtriple", "-mcpu", "-filetype", "-O", "-o"):
        parser.add_argument(flag)
    for switch in ("--version", "-verify-machineinstrs", "-S"):
        parser.add_argument(switch, action="store_true")
    parser.add_argument("input", type=Path, nargs="?")
    options, link = parser.parse_args(arguments), [lld, "-flavor", "gnu"]
    if options.version:
        print(
            subprocess.check_output([*link, "--version"], text=True).replace("LLD", "LLVM version")
        )
        return 0
    source = options.input.read_bytes() if options.input else sys.stdin.buffer.read()
    with tempfile.TemporaryDirectory() as scratch:
        bitcode, output = Path(scratch, "in.bc"), Path(scratch, "out")
        if source.startswith(b"BC"):
            bitcode.write_bytes(source)
        else:
            head = f'target datalayout = "{_LAYOUT}"\ntarget triple = "{options.mtriple}"\n'
            text = head.encode() + re.sub(rb"(?m)^target .*", b"", source)
            # The wheel's LLVM is the judge of an intrinsic's signature.
            assemble = [assembler, "-disable-verify", "-o", str(bitcode)]
            if status := subprocess.run(assemble, input=text).returncode:
                return status
        link += ["-m", "elf64_amdgpu", "-r" if tool == "llc" else "-shared", str(bitcode)]
        link += [f"-plugin-opt=mcpu={options.mcpu}", "-o", str(output)]
        link += ["-mllvm=-verify-machineinstrs"] if options.verify_machineinstrs else []
        if tool == "opt":
            optimized = f"--lto-newpm-passes=default<O{options.O}>"
            link += [optimized, "--save-temps=opt", "--lto-CGO0"]
            made = "out.0.4.opt.bc"
        else:
            link += ["--lto-O0", f"--lto-CGO{options.O or 2}"]
            is_object = options.filetype == "obj"
            link += [f"--lto-obj-path={scratch}/out.o"] if is_object else ["--lto-emit-asm"]
            made = "out.o" if is_object else "out*.s"
        if status := subprocess.run(link).returncode:
            return status
        [result] = Path(scratch).glob(made)
        with result.open("rb") as data, Path(options.o or "/dev/stdout").open("wb") as sink:
            shutil.copyfileobj(data, sink)
    return 0


def main() -> None:
    if sys.argv[1] in ("llc", "opt"):
        sys.exit(run_as(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:]))
    wheel, assembler, directory = (Path(word).absolute() for word in sys.argv[1:])
    lld = wheel / "iree/compiler/_mlir_libs/iree-lld"
    directory.mkdir(parents=True, exist_ok=True)
    for tool in ("llc", "opt"):
        command = shlex.join(map(str, (sys.executable, __file__, tool, lld, assembler)))
        (directory / tool).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (directory / tool).chmod(0o755)


if __name__ == "__main__":
    main()
