"""The validators `mlir`, `iree` and `triton`: each has that project's compiler make a case's code.

Each supplies only the compile step. `conv/checking.py` checks and runs the code object.
"""

import json
import re
import shlex
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from syncer.amdgpu.code_object import BadObjectError, CodeObject, ObjectKernel
from syncer.config.validators import CompilerTable
from syncer.conv.cases.case import ConvCase, Form, KernelOptions
from syncer.conv.cases.flags import unknown_among
from syncer.conv.cases.line import parse_line
from syncer.conv.forms import objection, only_variant
from syncer.conv.frontends import iree, mlir
from syncer.conv.frontends import triton_request as triton
from syncer.conv.launch import Extent, Plan
from syncer.conv.matrix_cores import matrix_core
from syncer.process import Environment
from syncer.validate.executor import BrokenError, Call, check_machine, headline
from syncer.validate.results import Result
from syncer.validate.toolchain import IREE, LLC, MLIR_OPT, MLIR_TRANSLATE, OPT, TRITON, Toolchain
from syncer.validate.validator import Job, JobContext
from syncer.validate.validators.conv.base import KernelValidator, even_batches
from syncer.validate.validators.conv.compiler import VERIFY, compiler_for
from syncer.validate.validators.conv.decoding import find_decoder
from syncer.validate.validators.conv.outcome import (
    KernelError,
    NotApplicableError,
    Outcome,
    TooSlowError,
)

_MLIR_TOOLS = (MLIR_OPT, MLIR_TRANSLATE, OPT)
_OPT_LEVEL = "O3"
_FIRST_WITH_GFX12_WMMA = 20
_LARGEST_BUFFER = 1 << 30
_LARGEST_TRITON_BATCH = 12
_UNKNOWN_TARGET = re.compile(r"unknown \w+ target|unsupported target|not a recognized proc", re.I)
_UNKNOWN_OPTION = re.compile(r"Unknown command line argument '([^']*)'")
_NOT_IMPORTED = re.compile(r"^(?:ModuleNotFound|Import)Error: .*", re.MULTILINE)


@dataclass(frozen=True)
class Compiled:
    """What a compiler makes of one case."""

    code: bytes
    """A code object, relocatable or linked."""
    plan: Plan
    assembly: str | None = None
    """The compiler's own listing, which is read only if no disassembler knows the GPU."""


class CompilerValidator(KernelValidator):
    """Writes each case as source for a project's own compiler."""

    def __init__(
        self,
        name: str,
        table: CompilerTable,
        cases: Sequence[ConvCase],
        limit: float,
        at_once: int,
        built_in: Collection[ConvCase] = (),
    ) -> None:
        super().__init__(name, table, cases, limit, at_once, built_in)
        self.own_build = table.build
        self.may_have_no_jobs = not cases

    def variants(self, case: ConvCase, gpu: str) -> list[ConvCase]:
        # Tuning that is known is for rocMLIR alone. Any other may change the convolution.
        return [replace(case.shape, tuning=unknown_among(case.tuning))]

    def objection(self, case: ConvCase, gpu: str) -> str | None:
        """Why a case's source cannot be written. The limits are those of the built-in kernels."""
        return objection(case.without_options, gpu)

    def run(self, job: Job, context: JobContext, made: Compiled | None = None) -> list[Result]:
        """Compile a job's case, unless a batch has `made` its code already, and check the code."""
        from syncer.validate.validators.conv.checking import check_kernels  # NumPy is slow to load

        [case], gpu = parse_line(job.case), str(job.arch)
        try:
            if why := self.objection(case, gpu):
                raise NotApplicableError(why)
            with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
                made = made or self._compile_in(Path(scratch), case, gpu, context)
            [outcome] = check_kernels(
                made.code, [made.plan], gpu, context, self.limit, made.assembly
            )
        except BadObjectError as error:
            outcome = Outcome(error=KernelError(f"{self.name} exited with status 0, but {error}"))
        except (KernelError, NotApplicableError) as error:
            outcome = Outcome(error=error)
        return [self.result_of(job, outcome, context)]

    @abstractmethod
    def _compile_in(self, scratch: Path, case: ConvCase, gpu: str, context: JobContext) -> Compiled:
        """Compile a case, with an empty directory for its files.

        Raises KernelError if the compiler fails, NotApplicableError if it has no kernel for the
        case, and BrokenError if the machine is at fault.
        """

    def _run(
        self,
        program: str,
        argv: Sequence[str],
        scratch: Path,
        context: JobContext,
        env: Environment | None = None,
    ) -> None:
        """Run one of the compiler's programs. Raises KernelError if it fails."""
        ended = context.executor.run(Call(argv, scratch, self.limit, env=env))
        if ended.status != 0:
            check_machine(ended.log)
            error = TooSlowError if ended.status is None else KernelError
            raise error(headline(program, ended), ended.log)


class MlirValidator(CompilerValidator):
    """Lowers `linalg` with `mlir-opt` and `mlir-translate`, and compiles with `opt` and `llc`."""

    tool = LLC

    def tools(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return {LLC, *_MLIR_TOOLS} if jobs else set()

    def can_use(self, toolchain: Toolchain) -> bool:
        return all(map(toolchain.beside_llc, _MLIR_TOOLS))

    def variants(self, case: ConvCase, gpu: str) -> list[ConvCase]:
        [plain] = super().variants(case, gpu)
        return [replace(plain, forms=(form,)) for form in mlir.forms_of(case, gpu)]

    def objection(self, case: ConvCase, gpu: str) -> str | None:
        if case.forms == (Form.TILED,) and not matrix_core(gpu, case.type):
            return f"{gpu} has no matrix instruction for {case.type} that syncer knows"
        return super().objection(case, gpu)

    def command(self, case: ConvCase, gpu: str, context: JobContext) -> str:
        compiler = compiler_for(context, gpu, self.limit)
        lower, translate = self._lowering(gpu, context)
        stages = [_printing("mlir", case, gpu), lower, ["grep", "-Ev", mlir.OUTER_LINES], translate]
        stages += [compiler.opt(_OPT_LEVEL), compiler.llc([VERIFY])]
        return " | ".join(map(shlex.join, stages))

    def _compile_in(self, scratch: Path, case: ConvCase, gpu: str, context: JobContext) -> Compiled:
        compiler = compiler_for(context, gpu, self.limit)
        lower, translate = self._lowering(gpu, context)
        is_wmma = gpu.startswith("gfx12") and case.forms == (Form.TILED,)
        if is_wmma and compiler.is_older_than(_FIRST_WITH_GFX12_WMMA):
            raise NotApplicableError("this MLIR is too old to have amdgpu.wmma for gfx12")
        source, plan = mlir.write_module(case, gpu)
        if any(size > _LARGEST_BUFFER for size in plan.workspaces.values()):
            raise NotApplicableError("its padded image takes over 1 GiB")
        scratch.joinpath("conv.mlir").write_text(source)
        try:
            self._run(MLIR_OPT, [*lower, "conv.mlir", "-o", "llvm.mlir"], scratch, context)
        except KernelError:
            compiler.require_usable()  # an MLIR that does not know the GPU is not at fault
            raise
        lines = _text(scratch, "llvm.mlir", MLIR_OPT).splitlines(True)
        inner = (line for line in lines if not re.match(mlir.OUTER_LINES, line))
        scratch.joinpath("llvm.mlir").write_text("".join(inner))
        self._run(MLIR_TRANSLATE, [*translate, "llvm.mlir", "-o", "conv.ll"], scratch, context)
        module = _text(scratch, "conv.ll", MLIR_TRANSLATE)
        output = compiler.compile(module, _OPT_LEVEL, not find_decoder(context.toolchain, gpu))
        return Compiled(output.code, plan, output.assembly)

    def _lowering(self, gpu: str, context: JobContext) -> tuple[list[str], list[str]]:
        """The commands of `mlir-opt` and `mlir-translate`, without their files."""
        toolchain = context.tools(LLC)
        if missing := [name for name in _MLIR_TOOLS if not toolchain.beside_llc(name)]:
            raise BrokenError(
                f"there is no {missing[0]} beside {toolchain.tools[LLC]}. Build it too, or pass a "
                "--toolchain that has it"
            )
        lower, translate = (str(toolchain.beside_llc(name)) for name in (MLIR_OPT, MLIR_TRANSLATE))
        return (
            [lower, f"--pass-pipeline={mlir.lowering_passes(gpu)}"],
            [translate, "--no-implicit-module", "--mlir-to-llvmir"],
        )


class IreeValidator(CompilerValidator):
    """Compiles a function on tensors with `iree-compile`, and follows its host code's launches."""

    tool = IREE

    def command(self, case: ConvCase, gpu: str, context: JobContext) -> str:
        compile_it = [*self._argv(gpu, context), "--iree-hal-dump-executable-files-to=dump", "-"]
        return " | ".join(map(shlex.join, [_printing("iree", case, gpu), compile_it]))

    def _compile_in(self, scratch: Path, case: ConvCase, gpu: str, context: JobContext) -> Compiled:
        scratch.joinpath("conv.mlir").write_text(iree.write_function(case))
        files = ["--iree-hal-dump-executable-binaries-to=.", "conv.mlir", "-o", "host.mlir"]
        with_assembly = not find_decoder(context.toolchain, gpu)
        files += ["--iree-hal-dump-executable-intermediates-to=."] if with_assembly else []
        try:
            self._run(IREE, [*self._argv(gpu, context), *files], scratch, context)
        except KernelError as error:
            if option := _UNKNOWN_OPTION.search(error.log):
                raise BrokenError(f"this {IREE} does not take {option[1]}", error.log) from None
            _require_gpu("IREE", gpu, error.log)
            raise
        host = _text(scratch, "host.mlir", IREE)
        code = CodeObject(_written(scratch, "*.hsaco", IREE))
        try:
            plan = iree.read_plan(case, host, lambda symbol: _workgroup(code.kernel(symbol)))
        except iree.UnreadHostError as error:
            raise BrokenError(f"syncer cannot follow IREE's host code: {error}") from None
        assembly = _text(scratch, "*.rocmasm", IREE) if with_assembly else None
        return Compiled(code.data, plan, assembly)

    def _argv(self, gpu: str, context: JobContext) -> list[str]:
        return [str(context.tools(IREE).tools[IREE]), *iree.FLAGS, f"--iree-rocm-target={gpu}"]


class TritonValidator(CompilerValidator):
    """Compiles a Triton kernel, in a process of the Python that has the Triton under test."""

    tool = TRITON

    def variants(self, case: ConvCase, gpu: str) -> list[ConvCase]:
        [plain] = super().variants(case, gpu)
        return [replace(plain, options=KernelOptions(shapes=case.options.shapes))]

    def command(self, case: ConvCase, gpu: str, context: JobContext) -> str:
        argv, packages = _triton_command([triton.Request(case, gpu)], context)
        settings = [f"PYTHONPATH={packages}", "AMDGCN_ENABLE_DUMP=1", "TRITON_ALWAYS_COMPILE=1"]
        return shlex.join(["env", *settings, *argv])

    def batches(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        """Jobs of one GPU each, so that a GPU which Triton does not know holds up no other."""
        return even_batches(jobs, lambda job: job.arch, _LARGEST_TRITON_BATCH)

    def run_batch(self, jobs: Sequence[Job], context: JobContext) -> dict[Job, list[Result]]:
        """Compile the jobs in one process, since Triton takes longer to start than to compile.

        Any that this leaves without a kernel are compiled alone, so that each has its own log.
        """
        cases = {job: (parse_line(job.case)[0], str(job.arch)) for job in jobs}
        requests = {
            job: triton.Request(*key) for job, key in cases.items() if not self.objection(*key)
        }
        made = {}
        if len(requests) > 1:
            with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
                with suppress(KernelError, BrokenError):
                    self._compile_all(Path(scratch), list(requests.values()), context)
                for number, (job, request) in enumerate(requests.items()):
                    with suppress(KernelError, BadObjectError):
                        made[job] = _triton_kernel(Path(scratch), number, request)
        return {job: self.run(job, context, made.get(job)) for job in jobs}

    def _compile_in(self, scratch: Path, case: ConvCase, gpu: str, context: JobContext) -> Compiled:
        request = triton.Request(case, gpu)
        try:
            self._compile_all(scratch, [request], context)
        except KernelError as error:
            if missing := _NOT_IMPORTED.search(error.log):
                raise BrokenError(f"Triton cannot be imported: {missing[0]}", error.log) from None
            _require_gpu("Triton", gpu, error.log)
            raise
        return _triton_kernel(scratch, 0, request)

    def _compile_all(
        self, scratch: Path, requests: Sequence[triton.Request], context: JobContext
    ) -> None:
        argv, packages = _triton_command(requests, context)
        env = {
            "PYTHONPATH": str(packages),
            # The user's cache could hold another build's kernel, and the other variable would
            # replace the code generator under test.
            "TRITON_CACHE_DIR": str(scratch / "cache"),
            "TRITON_AMD_CODEGEN_PATH": None,
        }
        self._run("Triton", argv, scratch, context, env)


COMPILER_VALIDATORS: dict[str, type[CompilerValidator]] = {
    "mlir": MlirValidator,
    "iree": IreeValidator,
    "triton": TritonValidator,
}


def only_source(kind: str, cases: Sequence[ConvCase], gpus: Sequence[str]) -> tuple[str, str, str]:
    """The GPU, the name and the source of the one kernel that `mlir` or `iree` makes of these."""
    validator = COMPILER_VALIDATORS[kind](kind, CompilerTable(), cases, limit=0, at_once=1)
    case, gpu = only_variant(cases, gpus, validator.variants, validator.objection)
    source = mlir.write_module(case, gpu)[0] if kind == "mlir" else iree.write_function(case)
    return gpu, str(case), source


def _triton_command(
    requests: Sequence[triton.Request], context: JobContext
) -> tuple[list[str], Path]:
    """The command that compiles these requests, and the directory that holds Triton's package."""
    packages = context.tools(TRITON).tools[TRITON].parents[2]
    # An environment's packages are in lib/pythonX.Y/site-packages, and are for its own Python.
    own = packages.parent.parent.parent / "bin" / packages.parent.name
    python = own if packages.name == "site-packages" and own.is_file() else sys.executable
    arguments = (json.dumps(request.as_json()) for request in requests)
    return [str(python), str(triton.PROGRAM), *arguments], packages


def _triton_kernel(scratch: Path, number: int, request: triton.Request) -> Compiled:
    """The kernel that Triton's program wrote for its request of this number."""
    launch = json.loads(_written(scratch, f"conv-{number}.json", "Triton"))
    code = CodeObject(_written(scratch, f"conv-{number}.hsaco", "Triton"))
    arguments = code.kernel(launch["symbol"]).arguments
    declared = sum(not argument.kind.startswith("hidden_") for argument in arguments)
    return Compiled(code.data, request.plan(launch, declared), launch["assembly"])


def _require_gpu(compiler: str, gpu: str, log: str) -> None:
    """Raise BrokenError if a compiler's log says that it does not know the GPU."""
    if _UNKNOWN_TARGET.search(log):
        advice = "Choose other GPUs with --arch, or with `gpus` in the validator's table"
        raise BrokenError(f"this {compiler} does not know {gpu}. {advice}", log) from None


def _printing(validator: str, case: ConvCase, gpu: str) -> list[str]:
    """The command that prints a case's source."""
    return ["syncer", "kernel", "--validator", validator, "--arch", gpu, "--case", str(case)]


def _written(scratch: Path, pattern: str, program: str) -> bytes:
    """The one file of this name that a program has left. Raises KernelError if there is none."""
    files = list(scratch.glob(pattern))
    if len(files) != 1 or not (content := files[0].read_bytes()):
        raise KernelError(f"{program} exited with status 0, but wrote no {pattern}")
    return content


def _text(scratch: Path, pattern: str, program: str) -> str:
    return _written(scratch, pattern, program).decode(errors="replace")


def _workgroup(kernel: ObjectKernel) -> Extent:
    try:
        x, y, z = kernel.metadata[".reqd_workgroup_size"]
    except (KeyError, TypeError, ValueError):
        raise BadObjectError("its object does not give the size of a workgroup") from None
    return x, y, z
