"""Compiling one convolution for one GPU, and checking that real code came out."""

import re
import tempfile
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from syncer.process import Processes
from syncer.validate.conv.case import ConvCase
from syncer.validate.conv.kernel import KERNEL, forward_kernel
from syncer.validate.results import Level, Result, Status
from syncer.validate.toolchain import TRIPLE, Toolchain

VALIDATOR = "conv"

_UNKNOWN_GPU = re.compile(r"not a recognized processor")
_NO_BACK_END = re.compile(r"unable to get target|No available targets", re.IGNORECASE)
_LOADER_FAILED = 127


class _BadObjectError(Exception):
    pass


def compile_case(
    case: ConvCase, gpu: str, toolchain: Toolchain, processes: Processes, limit: float
) -> Result:
    def result(status: Status, detail: str, log: str = "") -> Result:
        level = Level.COMPILED if status is Status.PASSED else None
        return Result(VALIDATOR, gpu, str(case), status, level, detail, log)

    with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
        source, output = Path(scratch, "conv.ll"), Path(scratch, "conv.o")
        source.write_text(forward_kernel(case))
        target = (f"-mtriple={TRIPLE}", f"-mcpu={gpu}")
        options = ("-O3", "-verify-machineinstrs", "-filetype=obj")
        argv = [*toolchain.command, *target, *options, str(source), "-o", str(output)]
        try:
            ended = processes.run(argv, limit=limit)
        except OSError as error:
            return result(Status.ERROR, f"llc cannot be started: {error.strerror}")
        # LLVM only warns of a GPU that it does not know, and may go on to exit 0.
        if _UNKNOWN_GPU.search(ended.log):
            return result(Status.ERROR, f"this LLVM does not know {gpu}")
        if _NO_BACK_END.search(ended.log):
            return result(Status.ERROR, "this LLVM was built without the AMDGPU back end")
        if ended.status == _LOADER_FAILED:
            return result(Status.ERROR, "llc cannot be started", ended.log)
        if ended.status != 0:
            return result(Status.FAILED, f"llc {ended}", ended.log)
        try:
            return result(Status.PASSED, f"{_code_size(output, gpu)} bytes of code")
        except _BadObjectError as error:
            return result(Status.FAILED, f"llc exited with status 0, but {error}", ended.log)


def _code_size(path: Path, gpu: str) -> int:
    if not path.is_file() or not path.stat().st_size:
        raise _BadObjectError("wrote nothing")
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            notes, symbols = elf.get_section_by_name(".note"), elf.get_section_by_name(".symtab")
            # The metadata names the target, which a length byte or the features then follow.
            target = re.compile(rf"{TRIPLE}-\w*-{gpu}(?![0-9a-z])".encode())
            if elf["e_machine"] != "EM_AMDGPU" or not (notes and target.search(notes.data())):
                raise _BadObjectError(f"its object is not for {gpu}")
            kernels = isinstance(symbols, SymbolTableSection) and symbols.get_symbol_by_name(KERNEL)
    except ELFError:
        raise _BadObjectError("its output is not an object file") from None
    if not kernels or not kernels[0]["st_size"]:
        raise _BadObjectError("its object does not hold the kernel")
    return int(kernels[0]["st_size"])
