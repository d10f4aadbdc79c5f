"""The validator `conv`: syncer's own kernels, compiled by the fork's `llc`.

A GPU's kernels are compiled together, as one module, which spares most starts of `llc`. A report
gives a command that compiles its kernel alone, so failures are tried alone too, until one of the
module's has failed in the very same way.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from syncer.amdgpu.code_object import BadObjectError, CodeObject
from syncer.conv.cases.case import ConvCase, Form
from syncer.conv.cases.line import parse_line
from syncer.conv.forms import kernel_of, objection, variants
from syncer.conv.ir import Dialect, join_modules
from syncer.conv.kernel import KERNEL, Kernel, ceiling
from syncer.validate.results import Result
from syncer.validate.toolchain import LLC, LLVMLITE, OPT
from syncer.validate.validator import Job, JobContext
from syncer.validate.validators.conv.base import KernelValidator, even_batches
from syncer.validate.validators.conv.compiler import VERIFY, Compiler, Output, compiler_for
from syncer.validate.validators.conv.decoding import find_decoder
from syncer.validate.validators.conv.outcome import (
    KernelError,
    NotApplicableError,
    Outcome,
    TooSlowError,
)

_LARGEST_BATCH = 16
# With fewer, the last batch would leave the other cores idle for long.
_BATCHES_A_CORE = 3


class ConvValidator(KernelValidator):
    """Has a job for each form of each case on each GPU, and runs them in modules."""

    tool = LLC

    def tools(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return {LLC, OPT} if any(map(_opt_level, jobs)) else {LLC}

    def variants(self, case: ConvCase, gpu: str) -> list[ConvCase]:
        return variants(case, gpu)

    def command(self, case: ConvCase, gpu: str, context: JobContext) -> str:
        compiler, kernel = compiler_for(context, gpu, self.limit), kernel_of(case, gpu)
        toolchain = compiler.toolchain
        write = ["syncer", "kernel", "--arch", gpu, "--case", str(case)]
        if _dialect_for([kernel], compiler) != Dialect():
            write += ["--toolchain", LLVMLITE if toolchain.is_from_pip else toolchain.llc[0]]
        stages = [write, *([compiler.opt(case.options.opt)] if case.options.opt else [])]
        if decoder := find_decoder(toolchain, gpu):
            stages += [compiler.llc([VERIFY, "-filetype=obj"]), [*decoder.command(), "-"]]
        else:
            stages.append(compiler.llc([VERIFY]))
        return " | ".join(map(shlex.join, stages))

    def batches(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        size = min(ceiling(len(jobs), _BATCHES_A_CORE * self.at_once), _LARGEST_BATCH)
        return sorted(self._modules(jobs, size), key=len, reverse=True)

    def run(self, job: Job, context: JobContext) -> list[Result]:
        return self.run_batch([job], context)[job]

    def run_batch(self, jobs: Sequence[Job], context: JobContext) -> dict[Job, list[Result]]:
        outcomes, kernels, gpu = {}, {}, str(jobs[0].arch)
        for job in jobs:
            try:
                kernels[job] = _kernel(parse_line(job.case)[0], gpu, context)
            except NotApplicableError as error:
                outcomes[job] = Outcome(error=error)
        if kernels:
            compiler = compiler_for(context, gpu, self.limit)
            found = _run_kernels(list(kernels.values()), compiler, context)
            outcomes.update(zip(kernels, found, strict=True))
        return {job: [self.result_of(job, outcomes[job], context)] for job in jobs}

    def _modules(self, jobs: Sequence[Job], most: int) -> list[Sequence[Job]]:
        """Jobs that can share a module, since they have one GPU and one level of `opt`."""
        return even_batches(jobs, lambda job: (job.arch, _opt_level(job)), most)


def _run_kernels(
    kernels: Sequence[Kernel], compiler: Compiler, context: JobContext
) -> list[Outcome]:
    """Compile and check kernels of one GPU and one level of `opt`.

    Raises BrokenError if none can be judged.
    """
    from syncer.validate.validators.conv.checking import check_kernels  # NumPy is slow to load

    def alone(kernel: Kernel) -> Outcome:
        return _run_kernels([kernel], compiler, context)[0]

    cases, is_alone = "\n".join(str(kernel.case) for kernel in kernels), len(kernels) == 1
    named = {KERNEL if is_alone else f"{KERNEL}_{n}": kernel for n, kernel in enumerate(kernels)}
    plans = [kernel.plan(symbol) for symbol, kernel in named.items()]
    try:
        made = _compile(named, compiler)
        together = check_kernels(
            made.code, plans, compiler.gpu, context, compiler.limit, made.assembly
        )
    except KernelError as error:
        if is_alone:
            return [Outcome(error=error)]
        apart = list(map(alone, kernels))
        is_explained = isinstance(error, TooSlowError) or any(o.error and not o.code for o in apart)
        return apart if is_explained else _blame_the_module(error, apart, cases)
    outcomes, is_as_alone = [], is_alone
    for kernel, outcome in zip(kernels, together, strict=True):
        if isinstance(outcome.error, KernelError) and not is_as_alone:
            again = alone(kernel)
            is_as_alone = (again.code, str(again.error)) == (outcome.code, str(outcome.error))
            outcomes.append(_confirmed(outcome, again, cases))
        else:
            outcomes.append(outcome)
    return outcomes


def _dialect_for(kernels: Sequence[Kernel], compiler: Compiler) -> Dialect:
    """The IR in which to write these kernels for a compiler."""
    return compiler.dialect(with_buffers=any(kernel.form is Form.TILED for kernel in kernels))


def _opt_level(job: Job) -> str | None:
    return parse_line(job.case)[0].options.opt if "--opt" in job.case else None


def _kernel(case: ConvCase, gpu: str, context: JobContext) -> Kernel:
    if why := objection(case, gpu):
        raise NotApplicableError(why)
    if case.options.opt and not context.tools(LLC).opt:
        raise NotApplicableError("there is no opt beside this llc")
    return kernel_of(case, gpu)


def _compile(kernels: dict[str, Kernel], compiler: Compiler) -> Output:
    """Compile kernels as one module, with its assembly if no disassembler knows the GPU."""
    first, *others = listed = list(kernels.values())
    dialect = _dialect_for(listed, compiler)
    sources = {name.removeprefix(KERNEL): k.source(dialect) for name, k in kernels.items()}
    needs_assembly = find_decoder(compiler.toolchain, compiler.gpu) is None
    module = join_modules(sources) if others else sources[""]
    output = compiler.compile(module, first.case.options.opt, needs_assembly)
    if output.assembly and not compiler.toolchain.is_from_pip:  # llvmlite has no assembler
        _require_same_code(output.code, output.assembly, list(kernels), compiler)
    return output


def _require_same_code(code: bytes, assembly: str, names: list[str], compiler: Compiler) -> None:
    """Raise KernelError unless the assembly, which is what will be checked, is the object."""
    try:
        again = compiler.assemble(assembly)
    except KernelError as error:
        detail = f"llc does not assemble its own assembly: {error}"
        raise KernelError(detail, error.log) from None
    try:
        written, assembled = CodeObject(code), CodeObject(again)
        if not all(written.kernel(name).is_same_as(assembled.kernel(name)) for name in names):
            raise BadObjectError("its object does not hold the code of its assembly")
    except BadObjectError as error:
        raise KernelError(f"llc exited with status 0, but {error}") from None


def _confirmed(together: Outcome, alone: Outcome, cases: str) -> Outcome:
    """A kernel's outcome from both tries. A failure only among others is still the compiler's."""
    if not isinstance(error := together.error, KernelError) or isinstance(alone.error, KernelError):
        return alone
    detail = f"only in one module with other kernels: {error}"
    log = f"{error.log}\nThe module's cases:\n{cases}".strip()
    return replace(together, error=KernelError(detail, log, counts=error.counts))


def _blame_the_module(error: KernelError, alone: list[Outcome], cases: str) -> list[Outcome]:
    """Give a module's error to the kernel that LLVM's stack dump names, or else to all."""
    named = {int(n) for n in re.findall(rf"function '@{KERNEL}_(\d+)'", error.log)}
    return [
        _confirmed(Outcome(error=error), outcome, cases)
        if number in named or not named
        else outcome
        for number, outcome in enumerate(alone)
    ]
