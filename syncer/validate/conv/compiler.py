"""Level `compiled`: the kernel through `llc`, to an object and to assembly."""

import re
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

from syncer.validate.conv.code_object import BadObjectError, is_same_kernel, read_resources
from syncer.validate.conv.kernel import KERNEL, Kernel
from syncer.validate.machines import BrokenError, Call, Machines, check_machine, headline
from syncer.validate.results import Level, Resources
from syncer.validate.toolchain import LLC, TRIPLE, Toolchain

_SOURCE = "conv.ll"
_UNKNOWN_GPU = re.compile(r"not a recognized processor")
_NO_BACK_END = re.compile(r"unable to get target|No available targets", re.IGNORECASE)
_REJECTED_IR = re.compile(rf"{_SOURCE}:\d+:\d+: error:")
_OLDEST_LLVM = 19
_PLACES = {Level.COMPILED: "", Level.EMULATED: "in the emulator, ", Level.GPU: "on the GPU, "}
_MOST_BYTES = 16 << 20
_TO_OBJECT = ("-verify-machineinstrs", "-filetype=obj")
_TO_ASSEMBLY = ("-filetype=asm",)


class KernelError(Exception):
    """The compiler under test got the kernel wrong."""

    def __init__(self, detail: str, log: str = "", level: Level = Level.COMPILED) -> None:
        super().__init__(_PLACES[level] + detail)
        self.log, self.level = log, level


@dataclass(frozen=True)
class Compiled:
    code: bytes
    assembly: str
    resources: Resources


@dataclass(frozen=True)
class Compiler:
    toolchain: Toolchain
    machines: Machines
    limit: float

    def compile(self, kernel: Kernel) -> Compiled:
        """A fork's build need have no disassembler, so `llc` runs twice."""
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            source = Path(scratch, _SOURCE)
            source.write_text(kernel.source())
            output, listing = source.with_suffix(".o"), source.with_suffix(".s")
            both = (f"-also-asm={listing}",) if self.toolchain.is_from_pip else ()
            code = _read(output, self._run(kernel.gpu, (*_TO_OBJECT, *both), source, output))
            try:
                resources = read_resources(code, kernel.gpu)
            except BadObjectError as error:
                raise KernelError(f"llc exited with status 0, but {error}") from None
            log = "" if both else self._run(kernel.gpu, _TO_ASSEMBLY, source, listing)
            assembly = _read(listing, log).decode(errors="replace")
        if f".amdhsa_kernel {KERNEL}" not in assembly:
            raise KernelError("llc exited with status 0, but its assembly does not hold the kernel")
        if kernel.core and not kernel.core.is_in(assembly):
            raise KernelError(f"the code has no instruction for {kernel.core.intrinsic}")
        return Compiled(code, assembly, resources)

    def mismatch(self, kernel: Kernel, compiled: Compiled) -> str | None:
        """Why the assembly cannot stand for the object. `llc` assembles it, as module-level asm."""
        if self.toolchain.is_from_pip:  # llvmlite has no assembler for AMDGPU
            return None
        text = re.sub(r'["\\\n]', lambda found: f"\\{ord(found[0]):02X}", compiled.assembly)
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            source, output = Path(scratch, _SOURCE), Path(scratch, "again.o")
            source.write_text(f'module asm "{text}"\n')
            try:
                again = _read(output, self._run(kernel.gpu, _TO_OBJECT[1:], source, output))
            except KernelError as error:
                return f"llc does not assemble its own assembly: {error}"
        is_same = is_same_kernel(compiled.code, again)
        return None if is_same else "llc's object does not hold the code of its assembly"

    def command(self, kernel: Kernel) -> str:
        """What a person can type for the assembly."""
        write = ["syncer", "kernel", "--arch", kernel.gpu, "--case", str(kernel.case)]
        return f"{shlex.join(write)} | {shlex.join([*self._llc(kernel.gpu), _TO_OBJECT[0]])}"

    def _llc(self, gpu: str) -> list[str]:
        return [*self.toolchain.llc, f"-mtriple={TRIPLE}", f"-mcpu={gpu}", "-O3"]

    def _run(self, gpu: str, options: tuple[str, ...], source: Path, output: Path) -> str:
        argv = [*self._llc(gpu), *options, str(source), "-o", str(output)]
        ended = self.machines.run(Call(argv, source.parent, self.limit))
        # LLVM only warns of a GPU that it does not know, and may go on to exit 0.
        if _UNKNOWN_GPU.search(ended.log):
            raise BrokenError(f"this LLVM does not know {gpu}")
        if _NO_BACK_END.search(ended.log):
            raise BrokenError("this LLVM was built without the AMDGPU back end")
        if ended.status != 0:
            check_machine(ended.log)
            major = re.match(r"\d+", self.toolchain.version or "")
            if major and int(major[0]) < _OLDEST_LLVM and _REJECTED_IR.search(ended.log):
                raise BrokenError(f"the built-in kernels need LLVM {_OLDEST_LLVM} or later")
            raise KernelError(headline(LLC, ended), ended.log)
        return ended.log


def _read(output: Path, log: str) -> bytes:
    if not output.is_file() or not (size := output.stat().st_size):
        raise KernelError("llc exited with status 0, but wrote nothing", log)
    if size > _MOST_BYTES:
        raise KernelError(f"llc wrote more than {_MOST_BYTES >> 20} MiB", log)
    return output.read_bytes()
