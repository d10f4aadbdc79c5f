"""The validator `ir`: a fork's own IR files, compiled, and checked for waits and hazards."""

import glob
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from syncer.config.validators import IrTable
from syncer.errors import UsageError
from syncer.files import expand_home
from syncer.phrases import listing
from syncer.validate.executor import BrokenError, Executor
from syncer.validate.results import Result
from syncer.validate.store.identity import Identity, content_digest
from syncer.validate.toolchain import LLC
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.conv.base import VERSION
from syncer.validate.validators.conv.compiler import VERIFY, Compiler, compiler_for
from syncer.validate.validators.conv.decoding import find_decoder, installed_decoders
from syncer.validate.validators.conv.outcome import KernelError, Outcome

MAX_MEBIBYTES = 64

_TARGET_CPU = re.compile(rb'^[^;\n]*"target-cpu"="(gfx\w+)"', re.MULTILINE)
_TRIPLE = re.compile(rb'^\s*target\s+triple\s*=\s*"([\w.-]+)"', re.MULTILINE)
_GPU_IN_TRIPLE = re.compile(r"amdgpu(\d+)\.(\w\w)-")
_SHADER = re.compile(rb"^define [^@\n]*\bamdgpu_(?:[cpvgehl]s|gfx|cs_chain\w*)\b", re.MULTILINE)
_SHADER_TRIPLE = "amdgcn-amd-amdpal"
# llc says these on purpose, of valid IR that asks for more than the GPU or the triple offers.
_REFUSED = re.compile(r"error: .*(?:unsupported|not supported|local memory .* exceeds).*")
_NO_INTRINSIC = re.compile(r"Cannot select: intrinsic %?(\S+)")
# What llc, or llvmlite, says before it compiles anything.
_UNREAD = re.compile(
    r"^\S*llc[\w.-]*: error: .*(:\d+:\d+: error: |Invalid|module (is broken|cannot be verified))"
    r"|LLVM IR parsing error",
    re.MULTILINE,
)
_BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_INLINE_ASSEMBLY = re.compile(rb'\basm (?:[a-z]+ )*"')


@dataclass(frozen=True)
class _File:
    """What an IR file says about how it must be compiled."""

    triple: str | None
    """None leaves the choice to the compiler, which takes HSA's."""
    gpu: str | None
    """The one GPU that its attributes or its triple name, which `-mcpu` would not override."""
    has_inline_assembly: bool


class IrValidator(Validator):
    """Compiles and checks each file for each of its GPUs."""

    tool = LLC
    may_have_no_jobs = True

    def __init__(
        self, name: str, table: IrTable, config_dir: Path, gpus: Sequence[str], limit: float
    ) -> None:
        """`gpus` are the fork's."""
        super().__init__(name)
        self._table, self._config_dir, self._limit = table, config_dir, table.timeout or limit
        self.most_at_once = table.jobs
        if others := [gpu for gpu in table.gpus if gpu not in gpus]:
            raise UsageError(
                f"[validator.{name}] is for {listing(others)}, so its files would never be "
                "checked. Add that to validate.gpus."
            )
        files = dict.fromkeys(file for pattern in table.files for file in self._find(pattern))
        self._files = {file: self._read(file, table.gpus or gpus) for file in files}

    def settings(self) -> Identity:
        contents = {file: content_digest(self._config_dir / file) for file in self._files}
        return Identity.of(
            (VERSION, self._table.flags, contents), machine=(self._limit, installed_decoders())
        )

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        return [
            Job(self.name, gpu, file)
            for file, facts in self._files.items()
            for gpu in gpus
            if gpu in (self._table.gpus or gpus) and facts.gpu in (None, gpu)
        ]

    def run(self, job: Job, context: JobContext) -> list[Result]:
        compiler = compiler_for(context, str(job.arch), self._limit)
        source, facts = self._config_dir / job.case, self._files[job.case]
        compiler = compiler.with_triple(facts.triple) if facts.triple else compiler
        if self._table.flags:
            compiler.require_usable(self._table.flags)
        try:
            outcome = self._check(source, facts, compiler, context)
        except KernelError as error:
            if reason := self._fault_of_the_file(job, error.log):
                raise BrokenError(reason, error.log) from None
            outcome = Outcome(error=error)
        if not outcome:
            raise BrokenError(f"{job.case} defines no function, so it checks nothing")
        argv = [*compiler.llc(self._table.flags), VERIFY, str(source), "-o", "-"]
        return [outcome.result(job, shlex.join(argv))]

    def _fault_of_the_file(self, job: Job, log: str) -> str | None:
        """Why a failure of `llc` is no fault of the compiler's, with what to do. Otherwise None."""
        if _UNREAD.search(log):
            return f"llc cannot read {job.case}. Write it again for this LLVM"
        advice = f"List the GPUs that it is for in `gpus` of [validator.{self.name}]"
        if refusal := _REFUSED.search(log):
            return f"llc refuses {job.case} for {job.arch} ({refusal[0][:200]}). {advice}"
        # Where the user has said that the file is for this GPU, the intrinsic should be there.
        is_for_any_gpu = not (self._table.gpus or self._files[job.case].gpu)
        if is_for_any_gpu and (missing := _NO_INTRINSIC.search(log)):
            return f"{job.case} calls {missing[1][:80]}, which {job.arch} may lack. {advice}"
        return None

    def _check(
        self, source: Path, facts: _File, compiler: Compiler, context: JobContext
    ) -> Outcome | None:
        from syncer.validate.validators.conv.checking import check_functions  # it loads NumPy

        # The compiler does not answer for hazards in inline assembly, which only its listing marks.
        # Only HSA's objects say how wide a wave is, and have nothing but code in a function.
        needs_listing = facts.has_inline_assembly or "-amdhsa" not in compiler.triple
        with_assembly = needs_listing or not find_decoder(compiler.toolchain, compiler.gpu)
        output = compiler.compile_file(source, self._table.flags, with_assembly)
        return check_functions(output.code, compiler.gpu, context, self._limit, output.assembly)

    def _find(self, pattern: str) -> list[str]:
        typed = expand_home(pattern)
        names = [typed, *sorted(glob.glob(typed, root_dir=self._config_dir, recursive=True))]  # noqa: PTH207
        if not (files := [name for name in names if (self._config_dir / name).is_file()]):
            raise UsageError(
                f"[validator.{self.name}] lists {pattern}, which matches no file in "
                f"{self._config_dir}. Name IR files, such as ci/kernels/*.ll."
            )
        return files

    def _read(self, file: str, allowed: Sequence[str]) -> _File:
        """Read a file's target. Raises UsageError unless it suits one of the allowed GPUs."""
        path = self._config_dir / file
        try:
            if path.stat().st_size > MAX_MEBIBYTES << 20:
                raise UsageError(f"{path} is over the limit of {MAX_MEBIBYTES} MiB. Reduce it.")
            content = path.read_bytes()
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
        if content.startswith(_BITCODE):
            raise UsageError(f"{path} is bitcode. List the text that llvm-dis makes of it.")
        stated = _TRIPLE.search(content)
        triple = stated[1].decode() if stated else _SHADER_TRIPLE if _SHADER.search(content) else ""
        if triple and not triple.startswith(("amdgcn", "amdgpu")):
            raise UsageError(
                f"{path} is for {triple}, and not for an AMD GPU. Take it off the list."
            )
        in_triple = ("gfx" + "".join(version) for version in _GPU_IN_TRIPLE.findall(triple))
        named = sorted({*(gpu.decode() for gpu in _TARGET_CPU.findall(content)), *in_triple})
        if named and (len(named) > 1 or named[0] not in allowed):
            raise UsageError(
                f'{path} has the triple or "target-cpu" {listing(named)}, so it is not for any one '
                f"GPU of [validator.{self.name}]. Remove that from the file, or add the GPU."
            )
        gpu = named[0] if named else None
        return _File(triple or None, gpu, bool(_INLINE_ASSEMBLY.search(content)))
