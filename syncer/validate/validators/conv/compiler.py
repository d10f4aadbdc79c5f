"""Running the `llc` and the `opt` under test on a module, and telling whose fault a failure is."""

import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from syncer.amdgpu.code_object import BadObjectError, CodeObject
from syncer.amdgpu.targets import triples_of
from syncer.conv.cases.line import parse_line
from syncer.conv.forms import kernel_of
from syncer.conv.ir import Dialect, buffer_probe
from syncer.errors import UsageError
from syncer.process import Exit, Processes
from syncer.validate.executor import BrokenError, Call, Executor, check_machine, headline
from syncer.validate.toolchain import LLC, OPT, Toolchain
from syncer.validate.validator import JobContext
from syncer.validate.validators.conv.outcome import KernelError, TooSlowError

VERIFY = "-verify-machineinstrs"

_SOURCE = "conv.ll"
_EMPTY_KERNEL = "define amdgpu_kernel void @empty() {\n  ret void\n}\n"
_UNKNOWN_GPU = re.compile(r"not a recognized processor")
_NO_BACK_END = re.compile(r"unable to get target|No available targets", re.IGNORECASE)
_REJECTED_IR = re.compile(rf"{_SOURCE}:\d+:\d+: error:")
_OLDEST_LLVM, _FIRST_WITH_I64 = 19, 22
_MOST_BYTES = 64 << 20
_PROBE_SECONDS = 60
_PROBE_CASE = "conv -F 1 -n 2 -c 3 -H 4 -W 4 -k 2 -y 1 -x 1 --form direct"


@dataclass(frozen=True)
class Output:
    """The object file that `llc` wrote, and its assembly if that was asked for."""

    code: bytes
    assembly: str | None = None


@dataclass(frozen=True)
class Compiler:
    """A toolchain, as it compiles for one GPU."""

    toolchain: Toolchain
    executor: Executor
    limit: float
    gpu: str
    _probed: dict[str, str] = field(default_factory=dict)

    @property
    def triple(self) -> str:
        """The target triple: the legacy one, unless this LLVM takes only its successor."""
        if "triple" not in self._probed:
            legacy, _ = both = triples_of(self.gpu)
            accepted = (triple for triple in both if self._accepts(triple))
            self._probed["triple"] = next(accepted, legacy)
        return self._probed["triple"]

    def with_triple(self, triple: str) -> "Compiler":
        """This compiler, for a module that has chosen its own triple."""
        return replace(self, _probed={"triple": triple})

    def dialect(self, with_buffers: bool) -> Dialect:
        """The IR that this LLVM takes, found by trying, since forks sit between releases."""
        if not with_buffers:
            return Dialect(self.triple)
        if "buffer size" not in self._probed:
            sizes = ("i32", "i64") if self.is_older_than(_FIRST_WITH_I64) else ("i64", "i32")
            probes = (
                (s, self._probe(buffer_probe(Dialect(buffer_size=s)), self.triple)) for s in sizes
            )
            accepted = (size for size, ended in probes if ended and ended.status == 0)
            self._probed["buffer size"] = next(accepted, sizes[0])
        return Dialect(self.triple, self._probed["buffer size"])

    def require_usable(self, flags: Sequence[str] = ()) -> None:
        """Raises BrokenError if `llc` objects to the flags or the GPU, whatever it compiles."""
        ended = self._probe(_EMPTY_KERNEL, self.triple, flags)
        if ended is None or ended.status != 0 or ended.log:
            self._require_gpu(ended.log if ended else "")
            plain = self._probe(_EMPTY_KERNEL, self.triple) if flags else None
            if plain and plain.status == 0 and not (ended and ended.log == plain.log):
                said = ended.log.partition("\n")[0][:200] if ended else "it writes no object"
                raise BrokenError(f"llc does not take these `flags`: {said}")

    def llc(self, flags: Sequence[str] = ()) -> list[str]:
        return [*self.toolchain.llc, *self._target(self.triple), "-O3", *flags]

    def opt(self, level: str) -> list[str]:
        return [*self.toolchain.opt, *self._target(self.triple), f"-{level}", "-S"]

    def compile(
        self, module: str, opt_level: str | None = None, with_assembly: bool = False
    ) -> Output:
        """Compile a module, after `opt` at that level if there is one. Raises KernelError."""
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            source = Path(scratch, _SOURCE)
            source.write_text(module)
            if opt_level:
                optimized = source.with_name("optimized.ll")
                _read(optimized, self._run(OPT, self.opt(opt_level), source, optimized), OPT)
                source = optimized
            return self.compile_file(source, with_assembly=with_assembly)

    def compile_file(
        self, source: Path, flags: Sequence[str] = (), with_assembly: bool = False
    ) -> Output:
        """Compile an IR file to an object. Its assembly takes a second compile."""
        llc = self.llc(flags)
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            output, listing = Path(scratch, "conv.o"), Path(scratch, "conv.s")
            both = [f"-also-asm={listing}"] if with_assembly and self.toolchain.is_from_pip else []
            log = self._run(LLC, [*llc, VERIFY, "-filetype=obj", *both], source, output)
            code = _read(output, log)
            if not with_assembly:
                return Output(code)
            log = "" if both else self._run(LLC, [*llc, "-filetype=asm"], source, listing)
            return Output(code, _read(listing, log).decode(errors="replace"))

    def assemble(self, assembly: str) -> bytes:
        """Assemble with `llc`, which is given the text as module-level asm."""
        text = re.sub(r'["\\\n]', lambda found: f"\\{ord(found[0]):02X}", assembly)
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            source, output = Path(scratch, _SOURCE), Path(scratch, "again.o")
            source.write_text(f'module asm "{text}"\n')
            return _read(output, self._run(LLC, self.llc(["-filetype=obj"]), source, output))

    def _target(self, triple: str) -> tuple[str, str]:
        return f"-mtriple={triple}", f"-mcpu={self.gpu}"

    def is_older_than(self, release: int) -> bool:
        major = re.match(r"\d+", self.toolchain.version or "")
        return major is not None and int(major[0]) < release

    def _accepts(self, triple: str) -> bool:
        """Whether `llc` compiles for a triple without an error or a warning."""
        ended = self._probe(_EMPTY_KERNEL, triple)
        return ended is not None and ended.status == 0 and "warning" not in ended.log

    def _probe(self, module: str, triple: str, flags: Sequence[str] = ()) -> Exit | None:
        """How `llc` ends on a small module. None if it exits with 0, and writes nothing."""
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            source, output = Path(scratch, _SOURCE), Path(scratch, "probe.o")
            source.write_text(module)
            argv = [*self.toolchain.llc, *self._target(triple), *flags, "-filetype=obj"]
            ended = self._start(argv, source, output)
            return ended if ended.status != 0 or output.exists() else None

    def _require_gpu(self, log: str) -> None:
        # LLVM only warns of a GPU that it does not know, and may go on to exit 0.
        if _UNKNOWN_GPU.search(log):
            raise BrokenError(f"this LLVM does not know {self.gpu}")
        if _NO_BACK_END.search(log):
            raise BrokenError("this LLVM was built without the AMDGPU back end")

    def _start(self, argv: Sequence[str], source: Path, output: Path) -> Exit:
        call = Call([*argv, str(source), "-o", str(output)], output.parent, self.limit)
        return self.executor.run(call)

    def _run(self, program: str, argv: Sequence[str], source: Path, output: Path) -> str:
        ended = self._start(argv, source, output)
        self._require_gpu(ended.log)
        if ended.status != 0:
            check_machine(ended.log)
            if self.is_older_than(_OLDEST_LLVM) and _REJECTED_IR.search(ended.log):
                raise BrokenError(f"the built-in kernels need LLVM {_OLDEST_LLVM} or later")
            error = TooSlowError if ended.status is None else KernelError
            raise error(headline(program, ended), ended.log)
        return ended.log


def compiler_for(context: JobContext, gpu: str, limit: float) -> Compiler:
    """The compiler that a job runs with. Raises BrokenError if the toolchain has no `llc`."""
    probed = context.probed.setdefault(gpu, {})
    return Compiler(context.tools(LLC), context.executor, limit, gpu, probed)


def gpus_not_served(toolchain: Toolchain, gpus: Sequence[str], limit: float) -> list[str]:
    """The GPUs for which a toolchain does not compile a small kernel. Nothing is executed."""
    if LLC not in toolchain.tools:
        return list(gpus)
    with ThreadPoolExecutor() as threads, Processes() as processes:
        executor = Executor(processes, {}, limit)

        def fails(gpu: str) -> bool:
            compiler = Compiler(toolchain, executor, limit, gpu)
            kernel = kernel_of(parse_line(_PROBE_CASE)[0], gpu)
            try:
                compiled = compiler.compile(kernel.source(compiler.dialect(with_buffers=False)))
                CodeObject(compiled.code).require_gpu(gpu)
            except (BrokenError, KernelError, BadObjectError):
                return True
            return False

        return [gpu for gpu, failed in zip(gpus, threads.map(fails, gpus), strict=True) if failed]


def dialect_of(toolchain: Toolchain, gpu: str) -> Dialect:
    """The IR that a toolchain takes for a GPU. Raises UsageError if it takes none."""
    if LLC not in toolchain.tools or not toolchain.version:
        raise UsageError(
            f"There is no working llc in {toolchain.root}. Name a toolchain that has one."
        )
    with Processes() as processes:
        compiler = Compiler(toolchain, Executor(processes, {}, _PROBE_SECONDS), _PROBE_SECONDS, gpu)
        try:
            compiler.require_usable()
            return compiler.dialect(with_buffers=True)
        except BrokenError as error:
            raise UsageError(f"--toolchain: {error}. Name another.") from None


def _read(output: Path, log: str, program: str = LLC) -> bytes:
    if not output.is_file() or not (size := output.stat().st_size):
        raise KernelError(f"{program} exited with status 0, but wrote nothing", log)
    if size > _MOST_BYTES:
        raise KernelError(f"{program} wrote more than {_MOST_BYTES >> 20} MiB", log)
    return output.read_bytes()
