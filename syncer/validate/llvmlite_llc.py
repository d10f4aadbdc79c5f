"""As much of `llc` as validation uses, on the LLVM inside llvmlite.

It runs as a child process, because LLVM reports a failure by aborting.
"""

import argparse


def main() -> None:
    from llvmlite import binding as llvm

    version = ".".join(map(str, llvm.llvm_version_info))
    parser = argparse.ArgumentParser(prog="llc")
    parser.add_argument("--version", action="version", version=f"LLVM version {version}")
    parser.add_argument("-mtriple", required=True)
    parser.add_argument("-mcpu", required=True)
    parser.add_argument("-filetype", choices=["asm", "obj"], default="asm")
    parser.add_argument("-verify-machineinstrs", action="store_true")
    parser.add_argument("-O", type=int, default=2)
    parser.add_argument("-o", type=argparse.FileType("wb"), default="-")
    parser.add_argument("input", type=argparse.FileType(), nargs="?", default="-")
    options = parser.parse_args()

    if options.verify_machineinstrs:
        llvm.set_option("llc", "-verify-machineinstrs")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(options.mtriple).create_target_machine(
        cpu=options.mcpu, opt=options.O, reloc="pic", codemodel="default"
    )
    module = llvm.parse_assembly(options.input.read())
    module.data_layout = str(machine.target_data)
    module.verify()
    with options.o as output:
        if options.filetype == "obj":
            output.write(machine.emit_object(module))
        else:
            output.write(machine.emit_assembly(module).encode())


if __name__ == "__main__":
    main()
