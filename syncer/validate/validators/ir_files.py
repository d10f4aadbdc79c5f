"""The validator `ir`: a fork's own IR files, compiled, and checked for waits and hazards."""

import glob
import re
import shlex
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from syncer.config.validators import IrTable
from syncer.errors import UsageError
from syncer.files import expand_home
from syncer.phrases import listing
from syncer.validate.executor import BrokenError, Executor
from syncer.validate.results import Level, Resources, Result, Status
from syncer.validate.store.identity import Identity, content_digest
from syncer.validate.toolchain import LLC
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.conv.code_object import BadObjectError, CodeObject
from syncer.validate.validators.conv.compiler import VERIFY, Compiler, KernelError
from syncer.validate.validators.conv.suite import VERSION, Compilers

MAX_MEBIBYTES = 64

_TARGET_CPU = re.compile(rb'^[^;\n]*"target-cpu"="(gfx\w+)"', re.MULTILINE)
# What llc, or llvmlite, says before it compiles anything.
_UNREAD = re.compile(
    r"^\S*llc[\w.-]*: error: .*(:\d+:\d+: error: |Invalid|module (is broken|cannot be verified))"
    r"|LLVM IR parsing error",
    re.MULTILINE,
)
_BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_LDS_NOT_CHECKED = "only the emulator can tell whether its waits and barriers order LDS"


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
        return Identity.of((VERSION, self._table.flags, contents), machine=self._limit)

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
            return [self._check(job, compiler, source)]
        except KernelError as error:
            if _UNREAD.search(error.log):
                advice = "Write it again for this LLVM"
                raise BrokenError(f"llc cannot read {job.case}. {advice}", error.log) from None
            argv = [*compiler.llc(self._table.flags), VERIFY, str(source), "-o", "-"]
            facts = {"detail": str(error), "log": error.log, "command": shlex.join(argv)}
            return [job.result(Status.FAILED, failed_at=error.level, rules=error.rules, **facts)]

    def _check(self, job: Job, compiler: Compiler, source: Path) -> Result:
        from syncer.validate.validators.conv.inspection import Task  # NumPy is slow to load
        from syncer.validate.validators.conv.workers import failure_in, run_inspection, unchecked_in

        compiled = compiler.compile_file(source, self._table.flags)
        task = Task(compiler.gpu, compiled.assembly, None, self._limit)
        found = run_inspection(task, compiler.executor)
        if not found:
            raise BrokenError(f"{job.case} defines no function, so it checks nothing")
        failures = {name: error for name, i in found.items() if (error := failure_in(i))}
        for name, first in failures.items():
            rules = dict.fromkeys(rule for error in failures.values() for rule in error.rules)
            raise KernelError(f"in {name[:80]}, {first}", first.log, rules=list(rules))
        unchecked = next(filter(None, map(unchecked_in, found.values())), None)
        facts = {"unchecked": unchecked, "resources": _most_resources(compiled.code)}
        held_back = _LDS_NOT_CHECKED if any(i.shares_lds for i in found.values()) else None
        return job.result(Status.PASSED, level=Level.COMPILED, held_back=held_back, **facts)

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


def _most_resources(code: bytes) -> Resources | None:
    """Of each kind, the most that one of the file's kernels takes."""
    try:
        found = CodeObject(code)
        each = [astuple(found.resources(name)) for name in found.kernels]
    except BadObjectError as error:
        raise KernelError(f"llc exited with status 0, but {error}") from None
    return Resources(*map(max, zip(*each, strict=True))) if each else None
