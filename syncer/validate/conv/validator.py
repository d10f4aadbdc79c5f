"""The built-in validator: it compiles a convolution, and checks that real code came out."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from syncer.config.validators import ConvTable
from syncer.validate.cases.case import Axis, ConvCase, Operation
from syncer.validate.conv.kernel import KERNEL, forward_kernel
from syncer.validate.machines import BrokenError, Call, Machines, check_machine, headline
from syncer.validate.results import Level, Result, Status
from syncer.validate.toolchain import LLC, TRIPLE
from syncer.validate.validator import Bench, Job, Validator

_AXIS = Axis(size=14, taps=3, before=1, after=1, stride=2)
CASE = ConvCase(Operation.FORWARD, "f32", ("NCHW", "NCHW", "NCHW"), 2, 16, 32, _AXIS, _AXIS)

_UNKNOWN_GPU = re.compile(r"not a recognized processor")
_NO_BACK_END = re.compile(r"unable to get target|No available targets", re.IGNORECASE)
_OPTIONS = ("-O3", "-verify-machineinstrs", "-filetype=obj")


class _BadObjectError(Exception):
    pass


class ConvValidator(Validator):
    tool = LLC

    def __init__(self, name: str, table: ConvTable, limit: float) -> None:
        super().__init__(name)
        self._table, self._limit = table, table.timeout or limit
        self.most_at_once = table.jobs

    def settings(self) -> object:
        return forward_kernel(CASE), _OPTIONS, self._limit

    def jobs(self, gpus: Sequence[str], machines: Machines) -> list[Job]:
        wanted = [gpu for gpu in gpus if gpu in (self._table.gpus or gpus)]
        return [Job(self.name, gpu, str(CASE), CASE.operation) for gpu in wanted]

    def run(self, job: Job, bench: Bench) -> list[Result]:
        gpu, llc = str(job.arch), bench.tools(LLC).llc
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            source, output = Path(scratch, "conv.ll"), Path(scratch, "conv.o")
            source.write_text(forward_kernel(CASE))
            target = (f"-mtriple={TRIPLE}", f"-mcpu={gpu}")
            argv = [*llc, *target, *_OPTIONS, str(source), "-o", str(output)]
            ended = bench.machines.run(Call(argv, Path(scratch), self._limit))
            # LLVM only warns of a GPU that it does not know, and may go on to exit 0.
            if _UNKNOWN_GPU.search(ended.log):
                raise BrokenError(f"this LLVM does not know {gpu}")
            if _NO_BACK_END.search(ended.log):
                raise BrokenError("this LLVM was built without the AMDGPU back end")
            if ended.status != 0:
                check_machine(ended.log)
                return [job.result(Status.FAILED, detail=headline(LLC, ended), log=ended.log)]
            try:
                detail = f"{_code_size(output, gpu)} bytes of code"
            except _BadObjectError as error:
                detail = f"llc exited with status 0, but {error}"
                return [job.result(Status.FAILED, detail=detail, log=ended.log)]
        return [job.result(Status.PASSED, level=Level.COMPILED, detail=detail)]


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
