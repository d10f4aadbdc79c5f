"""Taking a GPU's kernels through the levels together, as one module.

That spares most starts of `llc`. A kernel that fails is then tried alone, so that its report names
the right kernel, and the lines of the assembly that its own command prints.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from syncer.amdgpu.assembly import Function, read_functions
from syncer.conv.cases.options import Form
from syncer.conv.ir import Dialect, join_modules
from syncer.conv.kernel import KERNEL, Kernel
from syncer.conv.limits import too_large_to_check
from syncer.conv.sample import Sample
from syncer.validate.executor import BrokenError
from syncer.validate.results import Level, Resources
from syncer.validate.toolchain import LLVMLITE
from syncer.validate.validators.conv.code_object import BadObjectError, CodeObject
from syncer.validate.validators.conv.compiler import VERIFY, Compiler, KernelError, TooSlowError
from syncer.validate.validators.conv.hip import NoRuntimeError, run_on_gpu
from syncer.validate.validators.conv.inspection import Inspection, Task
from syncer.validate.validators.conv.workers import NUMPY, failure_in, run_inspection, unchecked_in


@dataclass(frozen=True)
class KernelOutcome:
    """A kernel's level, or the error that says why it has none."""

    level: Level | None = None
    error: KernelError | BrokenError | None = None
    resources: Resources | None = None
    held_back: str | None = None
    unchecked: str | None = None


def run_kernels(kernels: Sequence[Kernel], compiler: Compiler) -> list[KernelOutcome]:
    """Compile and execute kernels of one GPU and one level of `opt`.

    Raises BrokenError if none can be judged.
    """
    cases = "\n".join(str(kernel.case) for kernel in kernels)
    try:
        together = _Module(kernels, compiler).outcomes()
    except KernelError as error:
        if len(kernels) == 1:
            return [KernelOutcome(error=error)]
        alone = [_alone(kernel, compiler) for kernel in kernels]
        is_explained = isinstance(error, TooSlowError) or any(
            outcome.error and not outcome.resources for outcome in alone
        )
        return alone if is_explained else _blame_the_module(error, alone, cases)
    if len(kernels) == 1:
        return together
    return [
        _confirmed(outcome, _alone(kernel, compiler), cases)
        if isinstance(outcome.error, KernelError)
        else outcome
        for kernel, outcome in zip(kernels, together, strict=True)
    ]


def command_for(kernel: Kernel, compiler: Compiler) -> str:
    """What a person can type for the assembly."""
    write = ["syncer", "kernel", "--arch", kernel.gpu, "--case", str(kernel.case)]
    if dialect_for([kernel], compiler) != Dialect():
        toolchain = compiler.toolchain
        write += ["--toolchain", LLVMLITE if toolchain.is_from_pip else toolchain.llc[0]]
    optimize = [compiler.opt(kernel.case.options.opt)] if kernel.case.options.opt else []
    return " | ".join(map(shlex.join, [write, *optimize, compiler.llc([VERIFY])]))


def dialect_for(kernels: Sequence[Kernel], compiler: Compiler) -> Dialect:
    return compiler.dialect(with_buffers=any(kernel.form is Form.TILED for kernel in kernels))


def _alone(kernel: Kernel, compiler: Compiler) -> KernelOutcome:
    return run_kernels([kernel], compiler)[0]


def _confirmed(together: KernelOutcome, alone: KernelOutcome, cases: str) -> KernelOutcome:
    """A kernel's outcome from both tries. A failure only among others is still the compiler's."""
    if not isinstance(error := together.error, KernelError) or isinstance(alone.error, KernelError):
        return alone
    detail = f"only in one module with other kernels: {error}"
    log = f"{error.log}\nThe module's cases:\n{cases}".strip()
    return replace(together, error=KernelError(detail, log, rules=error.rules))


def _blame_the_module(
    error: KernelError, alone: list[KernelOutcome], cases: str
) -> list[KernelOutcome]:
    """Give a module's error to the kernel that LLVM's stack dump names, or else to all."""
    named = {int(n) for n in re.findall(rf"function '@{KERNEL}_(\d+)'", error.log)}
    return [
        _confirmed(KernelOutcome(error=error), outcome, cases)
        if number in named or not named
        else outcome
        for number, outcome in enumerate(alone)
    ]


class _Module:
    """Kernels compiled together. Raises KernelError if they do not compile."""

    def __init__(self, kernels: Sequence[Kernel], compiler: Compiler) -> None:
        dialect = dialect_for(kernels, compiler)
        if len(kernels) == 1:
            self._kernels, source = {KERNEL: kernels[0]}, kernels[0].source(dialect)
        else:
            self._kernels = {f"{KERNEL}_{n}": kernel for n, kernel in enumerate(kernels)}
            source = join_modules({f"_{n}": k.source(dialect) for n, k in enumerate(kernels)})
        self._compiler = compiler
        self._compiled = compiler.compile(source, kernels[0].case.options.opt)
        try:
            self._object = CodeObject(self._compiled.code)
            self._object.require_gpu(compiler.gpu)
            self._resources = {symbol: self._object.resources(symbol) for symbol in self._kernels}
        except BadObjectError as error:
            raise KernelError(f"llc exited with status 0, but {error}") from None

    def outcomes(self) -> list[KernelOutcome]:
        compiler, assembly = self._compiler, self._compiled.assembly
        cases = {symbol: str(kernel.case) for symbol, kernel in self._kernels.items()}
        task = Task(compiler.gpu, assembly, cases, compiler.limit)
        found, functions = run_inspection(task, compiler.executor), read_functions(assembly)
        outcomes = []
        for symbol, resources in self._resources.items():
            try:
                outcome = self._outcome(symbol, functions, found)
            except (KernelError, BrokenError) as error:
                outcome = KernelOutcome(error=error)
            outcomes.append(replace(outcome, resources=resources))
        return outcomes

    def _outcome(
        self, symbol: str, functions: Mapping[str, Function], found: Mapping[str, Inspection]
    ) -> KernelOutcome:
        kernel = self._kernels[symbol]
        if not (inspection := found.get(symbol)):
            raise KernelError("llc exited with status 0, but its assembly does not hold the kernel")
        if kernel.core and not kernel.core.is_in(line.text for line in functions[symbol].lines):
            raise KernelError(f"the code has no instruction for {kernel.core.intrinsic}")
        if failure := failure_in(inspection):
            raise failure
        # An endless loop is told by counting, so this is only a slow machine.
        if inspection.is_overdue:
            raise BrokenError("the emulator ran past the time limit. Raise validate.timeout")
        unchecked = unchecked_in(inspection)
        obstacle = inspection.obstacle or unchecked or self._mismatch(symbol)
        level = Level.COMPILED if obstacle else Level.EMULATED
        if not self._compiler.executor.has(kernel.gpu):
            return KernelOutcome(level, held_back=obstacle, unchecked=unchecked)
        if second := too_large_to_check(kernel) or self._launch(symbol):
            held_back = "; ".join(filter(None, (obstacle, second)))
            return KernelOutcome(level, held_back=held_back, unchecked=unchecked)
        return KernelOutcome(Level.GPU, unchecked=unchecked)

    def _mismatch(self, symbol: str) -> str | None:
        """Why the assembly cannot stand for the object."""
        if isinstance(again := self._assembled, str):
            return again
        is_same = self._object.has_same_kernel(again, symbol)
        return None if is_same else "llc's object does not hold the code of its assembly"

    @cached_property
    def _assembled(self) -> CodeObject | str:
        if self._compiler.toolchain.is_from_pip:  # llvmlite has no assembler for AMDGPU
            return self._object
        try:
            return CodeObject(self._compiler.assemble(self._compiled.assembly))
        except (KernelError, BadObjectError) as error:
            return f"llc does not assemble its own assembly: {error}"

    def _launch(self, symbol: str) -> str | None:
        kernel = self._kernels[symbol]
        with NUMPY:  # large references would also fill the memory
            self._compiler.executor.processes.sleep(0)
            sample = Sample(kernel.gemm, is_signed=not kernel.needs_positive_inputs)
        try:
            run_on_gpu(kernel, symbol, self._compiled.code, sample, self._compiler)
        except NoRuntimeError as missing:
            return f"{missing}, and then pass --fresh"
        return None
