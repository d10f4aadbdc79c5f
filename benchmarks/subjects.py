"""The default list's kernels as LLVM 22 compiles them, for faults to be injected into."""

import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from syncer.amdgpu.assembly import Function, Line, read_assembly
from syncer.amdgpu.code_object import CodeObject
from syncer.amdgpu.emulator.program import Program
from syncer.amdgpu.errors import FaultError
from syncer.amdgpu.targets import LEGACY_TRIPLE
from syncer.config.values import SUPPORTED_GPUS
from syncer.conv.cases.files import read_cases
from syncer.conv.forms import kernel_of, variants
from syncer.conv.ir import Dialect
from syncer.conv.kernel import KERNEL, Kernel
from syncer.conv.reference import Bytes, Sample
from syncer.validate.validators.conv.inspection import emulate


@dataclass(frozen=True)
class Subject:
    kernel: Kernel

    @cached_property
    def assembly(self) -> str:
        text, gpu = self.kernel.source(Dialect()), f"-mcpu={self.kernel.gpu}"
        if level := self.kernel.case.options.opt:
            text = subprocess.check_output(
                ["opt-22", f"-{level}", gpu, "-S"], input=text, text=True
            )
        return subprocess.check_output(["llc-22", "-O3", gpu], input=text, text=True)

    @cached_property
    def lines(self) -> list[Line]:
        return self.function(self.assembly).lines

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.kernel.plan())

    @cached_property
    def _object(self) -> CodeObject:
        argv = [
            "llvm-mc-22",
            f"-triple={LEGACY_TRIPLE}",
            f"-mcpu={self.kernel.gpu}",
            "-filetype=obj",
        ]
        return CodeObject(subprocess.check_output(argv, input=self.assembly.encode()))

    def function(self, assembly: str) -> Function:
        return read_assembly(assembly, self._object)[KERNEL]

    def program(self, assembly: str) -> Program:
        return Program(self.function(assembly), self.kernel.gpu)

    def output(self, program: Program, sample: Sample | None = None, seed: int = 0) -> Bytes:
        return emulate(self.kernel.plan(), {KERNEL: program}, sample or self.sample, seed=seed)

    def is_wrong(self, assembly: str) -> bool:
        """Whether the emulator finds fault with the assembly. Raises UnsupportedError."""
        try:
            return bool(self.sample.mismatch(self.output(self.program(assembly))))
        except FaultError:
            return True

    def with_line(self, line: Line, text: str) -> str:
        """The assembly, with other text in that line's place."""
        rows = self.assembly.split("\n")
        rows[line.number - 1] = text
        return "\n".join(rows)


def default_subjects() -> list[Subject]:
    return [
        Subject(kernel_of(variant, gpu))
        for case in read_cases(["builtin"], Path())
        for gpu in SUPPORTED_GPUS
        for variant in variants(case, gpu)
    ]
