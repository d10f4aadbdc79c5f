"""Running one case through rocmlir-gen and rocmlir-driver.

Where the GPU is within reach, mlir-runner then runs the case against rocMLIR's own verifier.
Elsewhere the code object is taken from `gpu.binary`, and is checked and emulated like any other.
"""

import re
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from syncer.conv.cases.case import GENERATOR_OPERATIONS, ConvCase, Operation
from syncer.process import Excerpt, Exit
from syncer.validate.executor import BrokenError, Call, check_machine, headline
from syncer.validate.results import Level, Result, Status
from syncer.validate.streams import Finder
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


@dataclass(frozen=True)
class _Stage:
    """How a program ended, and the file and the size of what it wrote."""

    ended: Exit
    output: IO[bytes]
    size: int


class Pipeline:
    """Runs cases through one toolchain's rocMLIR programs."""

    def __init__(self, context: JobContext, limit: float, flags: Sequence[str]) -> None:
        self._context, self._toolchain = context, context.tools(GENERATOR, DRIVER)
        self._executor, self._limit, self._flags = context.executor, limit, flags
        self._generator, self._driver = (str(self._toolchain.tools[n]) for n in (GENERATOR, DRIVER))
        self._operations = self._probe_operations()
        self._checks_applicability = True
        self._runner: list[str] | None = None

    def run(self, job: Job, case: ConvCase) -> Result:
        """Take a case through every stage, on the GPU or in the emulator."""
        gpu = str(job.arch)
        if reason := self._why_not(case, gpu):
            return job.result(Status.NOT_APPLICABLE, detail=reason)
        runner = self._runner_command() if self._executor.has(gpu) else None
        arguments = case.generator_arguments(case.target or gpu, self._operations[case.operation])
        own = {flag.lstrip("-").partition("=")[0] for flag in case.tuning}
        flags = [flag for flag in self._flags if flag.lstrip("-").partition("=")[0] not in own]
        generate = [self._generator, *arguments, *flags, *(["-pv"] if runner else [])]
        lower = [self._driver, "-c" if runner else "--kernel-pipeline=full"]
        stages = [shlex.join(generate), shlex.join(lower)]
        command = " | ".join(stages + ([self._executor.show(runner, gpu)] if runner else []))
        try:
            with ExitStack() as files:
                generated = self._generate(generate, files)
                compiled = self._lower(generated, lower, files)
                if not runner:
                    outcome = self._emulate(case, gpu, _content(generated), _content(compiled))
                    return outcome.result(job, command)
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

    def _generate(self, argv: list[str], files: ExitStack) -> IO[bytes]:
        stage = self._stage(argv, None, files)
        if stage.ended.status == 1 and INVALID_SHAPE in stage.ended.log:
            raise _OutcomeError(
                Status.NOT_APPLICABLE, "rocmlir-gen rejects its sizes", stage.ended.log
            )
        return _output_of(GENERATOR, stage)

    def _lower(self, module: IO[bytes], argv: list[str], files: ExitStack) -> IO[bytes]:
        if self._checks_applicability:
            self._check_applicability(module)
        stage = self._stage(argv, module, files)
        if stage.ended.status == _REJECTED:
            raise _OutcomeError(Status.NOT_APPLICABLE, "rocmlir-driver rejects it", stage.ended.log)
        return _output_of(DRIVER, stage)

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

    def _check_applicability(self, module: IO[bytes]) -> None:
        module.seek(0)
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

    def _execute(self, argv: list[str], module: IO[bytes], gpu: str) -> None:
        """Run a module, and judge what it prints: a wrong answer or a HIP error exits with 0."""
        verdicts, printed = Finder(r"^\s*\[\s*(\d+ \d+ \d+)\s*\]\s*$"), Excerpt()

        def take(chunk: bytes) -> None:
            verdicts.feed(chunk)
            printed.feed(chunk)

        module.seek(0)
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

    def _stage(self, argv: list[str], source: IO[bytes] | None, files: ExitStack) -> _Stage:
        output = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        size = 0

        def take(chunk: bytes) -> None:
            nonlocal size
            size += len(chunk) if size or chunk.strip() else 0
            if size > _MAX_MODULE_BYTES:
                raise _OutcomeError(Status.FAILED, f"{Path(argv[0]).name} wrote over 256 MiB")
            output.write(chunk)

        if source:
            source.seek(0)
        call = Call(argv, self._toolchain.root, self._limit, stdin=source, stdout=take)
        return _Stage(self._executor.run(call), output, size)

    def _runner_command(self) -> list[str]:
        if self._runner is None:
            runner = self.runner_path()
            directories = [
                runner.parent.parent / "lib",
                Path(self._generator).parent.parent / "lib",
            ]
            libraries: list[str] = []
            for name in (*_LIBRARIES, *_NEWER_LIBRARIES):
                found = [file for f in directories if (file := f / f"lib{name}.so").is_file()]
                if not found and name in _LIBRARIES:
                    raise BrokenError(f"there is no lib{name}.so in {directories[0]}. Build it too")
                libraries += map(str, found[:1])
            shared = f"--shared-libs={','.join(libraries)}"
            self._runner = [str(runner), "-O2", "--entry-point-result=void", shared]
        return self._runner

    def _probe_operations(self) -> dict[Operation, str]:
        """Each operation's name in rocmlir-gen. Old ones say conv2d, and new ones have fewer."""
        listed = Finder(r"^\s*=(conv\w*)")
        argv = [self._generator, "--help"]
        self._executor.run(Call(argv, self._toolchain.root, self._limit, watch=listed.feed))
        offered = {word.replace("conv2d", "conv"): word for word in listed.matches()}
        if "conv" not in offered:
            return dict(GENERATOR_OPERATIONS)
        return {op: offered[word] for op, word in GENERATOR_OPERATIONS.items() if word in offered}


def _content(module: IO[bytes]) -> bytes:
    module.seek(0)
    return module.read()


def _output_of(program: str, stage: _Stage) -> IO[bytes]:
    ended = stage.ended
    if ended.status != 0:
        check_machine(ended.log)
        raise _OutcomeError(Status.FAILED, headline(program, ended), ended.log)
    if not stage.size:
        raise _OutcomeError(Status.FAILED, f"{program} wrote nothing", ended.log)
    return stage.output
