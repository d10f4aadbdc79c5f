"""Running one case through rocmlir-gen and rocmlir-driver.

Where the GPU is within reach, mlir-runner then runs the case against rocMLIR's own verifier.
Elsewhere the code object is taken from `gpu.binary`, and is checked and emulated like any other.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from syncer.conv.cases.case import GENERATOR_OPERATIONS, ConvCase, Operation
from syncer.process import Excerpt, Exit, Finder
from syncer.validate.executor import BrokenError, Call, check_machine, headline
from syncer.validate.results import Level, Result, Status
from syncer.validate.toolchain import DRIVER, GENERATOR, RUNNERS
from syncer.validate.validator import Job, JobContext
from syncer.validate.validators.conv.outcome import KernelError, Outcome
from syncer.validate.validators.rocmlir.binary import NoLaunchError, code_objects, read_plan

INVALID_SHAPE = "does not have valid dimension"

_MAX_MODULE_BYTES = 1 << 28
_LIBRARIES = ("mlir_rocm_runtime", "conv-validation-wrappers", "mlir_runner_utils")
_NEWER_LIBRARIES = ("mlir_c_runner_utils",)
_WITHOUT_FP8 = re.compile(r"gfx(90.|1[01]..)")
_REJECTED = 2
# The applicability check also exits 1 for these, which say nothing of the case.
_NO_SUCH_CHECK = re.compile(r"Invalid (kernel )?pipeline|Cannot find option named")
_NOT_A_REJECTION = re.compile(r"Parse host harness|LLVM ERROR|Stack dump")
_HIP_FAILURE = re.compile(r"failed with '(hipError\w+)'")


class _OutcomeError(Exception):
    """Ends a case early, with its status."""

    def __init__(self, status: Status, detail: str, log: str = "") -> None:
        super().__init__(detail)
        self.status, self.log = status, log


class Pipeline:
    """Runs cases through one toolchain's rocMLIR programs."""

    def __init__(self, context: JobContext, limit: float, flags: Sequence[str]) -> None:
        self._context, self._toolchain = context, context.tools(GENERATOR, DRIVER)
        self._executor, self._limit, self._flags = context.executor, limit, flags
        self._generator, self._driver = (str(self._toolchain.tools[n]) for n in (GENERATOR, DRIVER))
        self._operations = self._probe_operations()
        self._checks_applicability = True

    def run(self, job: Job, case: ConvCase) -> Result:
        """Take a case through every stage, on the GPU or in the emulator."""
        gpu = str(job.arch)
        if reason := self._why_not(case, gpu):
            return job.result(Status.NOT_APPLICABLE, detail=reason)
        runner = self._runner_command if self._executor.has(gpu) else None
        arguments = case.generator_arguments(case.target or gpu, self._operations[case.operation])
        own = {flag.lstrip("-").partition("=")[0] for flag in case.tuning}
        flags = [flag for flag in self._flags if flag.lstrip("-").partition("=")[0] not in own]
        generate = [self._generator, *arguments, *flags, *(["-pv"] if runner else [])]
        lower = [self._driver, "-c" if runner else "--kernel-pipeline=full"]
        stages = [shlex.join(generate), shlex.join(lower)]
        command = " | ".join(stages + ([self._executor.show(runner, gpu)] if runner else []))
        try:
            generated = self._generate(generate)
            compiled = self._lower(generated, lower)
            if not runner:
                return self._emulate(case, gpu, generated, compiled).result(job, command)
            self._execute(runner, compiled, gpu)
        except _OutcomeError as ended:
            shown = command if ended.status is Status.FAILED else None
            return job.result(ended.status, detail=str(ended), log=ended.log, command=shown)
        except KernelError as error:
            return Outcome(error=error).result(job, command)
        return job.result(Status.PASSED, level=Level.GPU)

    def runner_path(self) -> Path:
        tools = self._toolchain.tools
        if runner := next((tools[name] for name in RUNNERS if name in tools), None):
            return runner
        raise BrokenError(f"there is no {RUNNERS[0]} in {self._toolchain.root}. Build it too")

    def _why_not(self, case: ConvCase, gpu: str) -> str | None:
        if case.operation not in self._operations:
            return f"this rocmlir-gen has no {GENERATOR_OPERATIONS[case.operation]}"
        if case.epilogue:
            return "rocmlir-gen makes no fused convolutions"
        if case.is_8_bit and case.operation is not Operation.FORWARD:
            return f"{case.type} is forward only"
        if case.is_8_bit and case.type != "i8" and _WITHOUT_FP8.fullmatch(gpu):
            return f"{gpu} has no fp8"
        return None

    def _generate(self, argv: list[str]) -> bytes:
        ended, module = self._stage(argv, b"")
        if ended.status == 1 and INVALID_SHAPE in ended.log:
            raise _OutcomeError(Status.NOT_APPLICABLE, "rocmlir-gen rejects its sizes", ended.log)
        _require_success(GENERATOR, ended, module)
        return module

    def _lower(self, generated: bytes, argv: list[str]) -> bytes:
        if self._checks_applicability:
            self._check_applicability(generated)
        ended, module = self._stage(argv, generated)
        if ended.status == _REJECTED:
            raise _OutcomeError(Status.NOT_APPLICABLE, "rocmlir-driver rejects it", ended.log)
        _require_success(DRIVER, ended, module)
        return module

    def _emulate(self, case: ConvCase, gpu: str, generated: bytes, compiled: bytes) -> Outcome:
        """Take the code in the driver's module as far as it goes without the GPU."""
        from syncer.validate.validators.conv import checking  # NumPy is slow to load

        if b"gpu.binary" not in compiled:
            raise KernelError("rocmlir-driver wrote no gpu.binary")
        if not (objects := code_objects(compiled)):
            return Outcome(
                Level.COMPILED, held_back="syncer finds no code object in its gpu.binary"
            )
        try:
            plan = read_plan(case, generated, compiled)
        except NoLaunchError as error:
            each = [checking.check_functions(o, gpu, self._context, self._limit) for o in objects]
            if not (outcomes := list(filter(None, each))):
                raise KernelError("its gpu.binary holds no function") from None
            worst = min(outcomes, key=lambda outcome: (not outcome.error, not outcome.unchecked))
            return replace(worst, held_back=str(error))
        return checking.check_kernels(objects, [plan], gpu, self._context, self._limit)[0]

    def _check_applicability(self, module: bytes) -> None:
        argv = [self._driver, "--kernel-pipeline=applicability"]
        ended = self._executor.run(
            Call(argv, self._toolchain.root, self._limit, stdin=module, stdout=len)
        )
        if ended.status == 1 and _NO_SUCH_CHECK.search(ended.log):
            self._checks_applicability = False
        elif ended.status != 0:
            check_machine(ended.log)
            if ended.status in (1, _REJECTED) and not _NOT_A_REJECTION.search(ended.log):
                raise _OutcomeError(Status.NOT_APPLICABLE, "rocmlir-driver rejects it", ended.log)
            raise _OutcomeError(Status.FAILED, headline(DRIVER, ended), ended.log)

    def _execute(self, argv: list[str], module: bytes, gpu: str) -> None:
        """Run a module, and judge what it prints: a wrong answer or a HIP error exits with 0."""
        verdicts, printed = Finder(r"^\s*\[\s*(\d+ \d+ \d+)\s*\]\s*$"), Excerpt()

        def take(chunk: bytes) -> None:
            verdicts.feed(chunk)
            printed.feed(chunk)

        ended = self._executor.run(Call(argv, self._toolchain.root, self._limit, gpu, module, take))
        log, name = f"{printed}\n{ended.log}".strip(), Path(argv[0]).name
        check_machine(log)
        if "Failed to create MemoryBuffer for" in log or "cannot open shared object" in log:
            raise BrokenError(f"{name} cannot load its libraries", log)
        if ended.status != 0:
            problem = headline(name, ended)
        elif hip := _HIP_FAILURE.search(log):
            problem = f"the GPU reported {hip[1]}"
        elif wrong := verdicts.matches() - {"1 1 1"}:
            problem = f"wrong result: the verifier printed [{min(wrong)}]"
        elif not verdicts.matches():
            problem = "the verifier printed nothing, so nothing was checked"
        else:
            return
        raise _OutcomeError(Status.FAILED, problem, log)

    def _stage(self, argv: list[str], stdin: bytes) -> tuple[Exit, bytes]:
        """Run one program of the pipeline, and return how it ended and what it wrote."""
        output = bytearray()

        def take(chunk: bytes) -> None:
            output.extend(chunk)
            if len(output) > _MAX_MODULE_BYTES:
                raise _OutcomeError(Status.FAILED, f"{Path(argv[0]).name} wrote over 256 MiB")

        call = Call(argv, self._toolchain.root, self._limit, stdin=stdin, stdout=take)
        return self._executor.run(call), bytes(output)

    @cached_property
    def _runner_command(self) -> list[str]:
        runner = self.runner_path()
        directories = [program.parent.parent / "lib" for program in (runner, Path(self._generator))]
        libraries: list[str] = []
        for name in (*_LIBRARIES, *_NEWER_LIBRARIES):
            found = [file for f in directories if (file := f / f"lib{name}.so").is_file()]
            if not found and name in _LIBRARIES:
                raise BrokenError(f"there is no lib{name}.so in {directories[0]}. Build it too")
            libraries += map(str, found[:1])
        shared = f"--shared-libs={','.join(libraries)}"
        return [str(runner), "-O2", "--entry-point-result=void", shared]

    def _probe_operations(self) -> dict[Operation, str]:
        """Each operation's name in rocmlir-gen. Old ones say conv2d, and new ones have fewer."""
        listed = Finder(r"^\s*=(conv\w*)")
        argv = [self._generator, "--help"]
        self._executor.run(Call(argv, self._toolchain.root, self._limit, watch=listed.feed))
        offered = {word.replace("conv2d", "conv"): word for word in listed.matches()}
        if "conv" not in offered:
            return dict(GENERATOR_OPERATIONS)
        return {op: offered[word] for op, word in GENERATOR_OPERATIONS.items() if word in offered}


def _require_success(program: str, ended: Exit, module: bytes) -> None:
    if ended.status != 0:
        check_machine(ended.log)
        raise _OutcomeError(Status.FAILED, headline(program, ended), ended.log)
    if not module.strip():
        raise _OutcomeError(Status.FAILED, f"{program} wrote nothing", ended.log)
