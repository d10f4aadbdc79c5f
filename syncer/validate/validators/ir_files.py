"""The validator `ir`: a fork's own IR files, compiled, and checked for waits and hazards."""

import glob
import re
import shlex
from collections.abc import Sequence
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
from syncer.validate.validators.conv.compiler import VERIFY, Compiler, Compilers
from syncer.validate.validators.conv.decoding import find_decoder, installed_decoders
from syncer.validate.validators.conv.outcome import KernelError, Outcome

MAX_MEBIBYTES = 64

_TARGET_CPU = re.compile(rb'^[^;\n]*"target-cpu"="(gfx\w+)"', re.MULTILINE)
# What llc, or llvmlite, says before it compiles anything.
_UNREAD = re.compile(
    r"^\S*llc[\w.-]*: error: .*(:\d+:\d+: error: |Invalid|module (is broken|cannot be verified))"
    r"|LLVM IR parsing error",
    re.MULTILINE,
)
_BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_INLINE_ASSEMBLY = re.compile(rb'\basm (?:[a-z]+ )*"')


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
        self.most_at_once, self._compilers = table.jobs, Compilers(self._limit)
        if others := [gpu for gpu in table.gpus if gpu not in gpus]:
            raise UsageError(
                f"[validator.{name}] is for {listing(others)}, so its files would never be "
                "checked. Add that to validate.gpus."
            )
        files = dict.fromkeys(file for pattern in table.files for file in self._find(pattern))
        self._own_gpus = {file: self._named_gpus(file, table.gpus or gpus) for file in files}

    def settings(self) -> Identity:
        contents = {file: content_digest(self._config_dir / file) for file in self._own_gpus}
        return Identity.of(
            (VERSION, self._table.flags, contents), machine=(self._limit, installed_decoders())
        )

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        return [
            Job(self.name, gpu, file)
            for file, own in self._own_gpus.items()
            for gpu in gpus
            if gpu in (own or self._table.gpus or gpus)
        ]

    def run(self, job: Job, context: JobContext) -> list[Result]:
        compiler, source = self._compilers.of(context, str(job.arch)), self._config_dir / job.case
        if self._table.flags:
            compiler.require_usable(self._table.flags)
        try:
            outcome = self._check(source, compiler, context)
        except KernelError as error:
            if _UNREAD.search(error.log):
                advice = "Write it again for this LLVM"
                raise BrokenError(f"llc cannot read {job.case}. {advice}", error.log) from None
            outcome = Outcome(error=error)
        if not outcome:
            raise BrokenError(f"{job.case} defines no function, so it checks nothing")
        argv = [*compiler.llc(self._table.flags), VERIFY, str(source), "-o", "-"]
        return [outcome.result(job, shlex.join(argv))]

    def _check(self, source: Path, compiler: Compiler, context: JobContext) -> Outcome | None:
        from syncer.validate.validators.conv.checking import check_functions  # it loads NumPy

        # The compiler does not answer for hazards in inline assembly, which only its listing marks.
        has_inline = bool(_INLINE_ASSEMBLY.search(source.read_bytes()))
        with_assembly = has_inline or not find_decoder(compiler.toolchain, compiler.gpu)
        output = compiler.compile_file(source, self._table.flags, with_assembly)
        return check_functions(output.code, compiler.gpu, context, self._limit, output.assembly)

    def _find(self, pattern: str) -> list[str]:
        typed = str(expand_home(pattern))
        names = [typed, *sorted(glob.glob(typed, root_dir=self._config_dir, recursive=True))]  # noqa: PTH207
        if not (files := [name for name in names if (self._config_dir / name).is_file()]):
            raise UsageError(
                f"[validator.{self.name}] lists {pattern}, which matches no file in "
                f"{self._config_dir}. Name IR files, such as ci/kernels/*.ll."
            )
        return files

    def _named_gpus(self, file: str, allowed: Sequence[str]) -> list[str]:
        """Those in its `target-cpu` attributes, which `-mcpu` would not override."""
        path = self._config_dir / file
        try:
            if path.stat().st_size > MAX_MEBIBYTES << 20:
                raise UsageError(f"{path} is over the limit of {MAX_MEBIBYTES} MiB. Reduce it.")
            content = path.read_bytes()
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
        if content.startswith(_BITCODE):
            raise UsageError(f"{path} is bitcode. List the text that llvm-dis makes of it.")
        named = sorted({gpu.decode() for gpu in _TARGET_CPU.findall(content)})
        if named and (len(named) > 1 or named[0] not in allowed):
            raise UsageError(
                f'{path} has "target-cpu" {listing(named)}, so it is not for any one GPU of '
                f"[validator.{self.name}]. Remove that attribute, or add the GPU."
            )
        return named
