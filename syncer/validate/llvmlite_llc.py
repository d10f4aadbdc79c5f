"""As much of `llc` and `opt` as validation uses, on the LLVM inside llvmlite.

It runs as a child process, because LLVM reports a failure by aborting.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path


def main(arguments: Sequence[str] | None = None) -> None:
    from llvmlite import binding as llvm

    version = ".".join(map(str, llvm.llvm_version_info))
    parser = argparse.ArgumentParser(prog="llc")
    parser.add_argument("--version", action="version", version=f"LLVM version {version}")
    parser.add_argument("-mtriple", required=True)
    parser.add_argument("-mcpu", required=True)
    parser.add_argument("-filetype", choices=["asm", "obj"], default="asm")
    parser.add_argument("-verify-machineinstrs", action="store_true")
    parser.add_argument("-O", type=int, default=2)
    parser.add_argument("-o", type=Path)
    parser.add_argument("-also-asm", type=Path, help="not llc's: it spares a second start")
    parser.add_argument("-as-opt", action="store_true", help="optimize, and print IR")
    parser.add_argument("-S", action="store_true")
    parser.add_argument("input", type=Path, nargs="?")
    options = parser.parse_args(arguments)

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(options.mtriple).create_target_machine(
        cpu=options.mcpu, opt=options.O, reloc="pic", codemodel="default"
    )
    source = options.input.read_bytes() if options.input else sys.stdin.buffer.read()

    def emit(filetype: str, path: Path | None) -> None:
        module = llvm.parse_assembly(source.decode(errors="replace"))
        module.triple, module.data_layout = options.mtriple, str(machine.target_data)
        module.verify()
        if options.as_opt:
            tuning = llvm.create_pipeline_tuning_options(speed_level=options.O)
            builder = llvm.create_pass_builder(machine, tuning)
            builder.getModulePassManager().run(module, builder)
            data = str(module).encode()
        elif filetype == "obj":
            data = machine.emit_object(module)
        else:
            data = machine.emit_assembly(module).encode()
        (path.write_bytes if path and path != Path("-") else sys.stdout.buffer.write)(data)

    if options.also_asm:
        emit("asm", options.also_asm)
    if options.verify_machineinstrs:
        llvm.set_option("llc", "-verify-machineinstrs")
    emit(options.filetype, options.o)


if __name__ == "__main__":
    main()
