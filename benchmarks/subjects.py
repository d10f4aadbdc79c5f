"""The default list's kernels as LLVM 22 compiles them, for faults to be injected into."""

import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from syncer.amdgpu.assembly import Function, Line, read_functions
from syncer.config.values import SUPPORTED_GPUS
from syncer.conv.cases.files import read_cases
from syncer.conv.forms import kernel_of, variants
from syncer.conv.ir import Dialect
from syncer.conv.kernel import KERNEL, Kernel
from syncer.conv.sample import Sample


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
        return kernel_in(self.assembly).lines

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.kernel.gemm)

    def with_line(self, line: Line, text: str) -> str:
        """The assembly, with other text in that line's place."""
        rows = self.assembly.split("\n")
        rows[line.number - 1] = text
        return "\n".join(rows)


def kernel_in(assembly: str) -> Function:
    return read_functions(assembly)[KERNEL]


def default_subjects() -> list[Subject]:
    return [
        Subject(kernel_of(variant, gpu))
        for case in read_cases(["builtin"], Path())
        for gpu in SUPPORTED_GPUS
        for variant in variants(case, gpu)
    ]
