"""The built-in validator: it compiles convolutions, executes them, and checks their numbers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from syncer.config.validators import LocalTable
from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.line import parse_line
from syncer.conv.forms import kernel_of, objection, variants
from syncer.conv.kernel import Kernel, ceiling
from syncer.validate.executor import Executor
from syncer.validate.results import Result, Status
from syncer.validate.store.identity import Identity
from syncer.validate.toolchain import LLC, OPT
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.conv.compiler import Compiler, KernelError
from syncer.validate.validators.conv.suite import VERSION, Compilers

if TYPE_CHECKING:
    from syncer.validate.validators.conv.batch import KernelOutcome

_LARGEST_BATCH = 16
# With fewer, the last batch would leave the other cores idle for long.
_BATCHES_A_CORE = 3


class ConvValidator(Validator):
    """Has a job for each kernel on each GPU, and runs them in modules."""

    tool = LLC

    def __init__(
        self,
        name: str,
        table: LocalTable,
        cases: Sequence[ConvCase],
        limit: float,
        at_once: int,
        built_in: Collection[ConvCase] = (),
    ) -> None:
        """`built_in` are those of the cases that come from the built-in list."""
        super().__init__(name)
        self._gpus, self._cases, self._limit = table.gpus, cases, table.timeout or limit
        self._built_in = set(built_in)
        self.most_at_once = self._at_once = min(table.jobs or at_once, at_once)
        self._compilers = Compilers(self._limit)

    def settings(self) -> Identity:
        return Identity.of(VERSION, machine=self._limit)

    def may_inherit(self, result: Result) -> bool:
        gpu = str(result.arch)
        sources = [c for c in self._cases if result.case in map(str, variants(c, gpu))]
        return bool(sources) and self._built_in.issuperset(sources)

    def tools(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return {LLC, *self.extra_targets(jobs, source)}

    def extra_targets(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return {OPT} if any(map(_opt_level, jobs)) else set()

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        jobs = (
            Job(self.name, gpu, str(variant), case.operation)
            for case in self._cases
            for gpu in self._wanted(gpus)
            if case.gpu in (None, gpu)
            for variant in variants(case, gpu)
        )
        return list(dict.fromkeys(jobs))

    def batches(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        size = min(ceiling(len(jobs), _BATCHES_A_CORE * self._at_once), _LARGEST_BATCH)
        return sorted(self._modules(jobs, size), key=len, reverse=True)

    def run(self, job: Job, context: JobContext) -> list[Result]:
        return self.run_batch([job], context)[job]

    def run_batch(self, jobs: Sequence[Job], context: JobContext) -> dict[Job, list[Result]]:
        from syncer.validate.validators.conv.batch import run_kernels  # NumPy is slow to load

        results, kernels, gpu = {}, {}, str(jobs[0].arch)
        for job in jobs:
            [case] = parse_line(job.case)
            why = objection(case, gpu)
            if not why and case.options.opt and not context.tools(LLC).opt:
                why = "there is no opt beside this llc"
            if why:
                results[job] = [job.result(Status.NOT_APPLICABLE, detail=why)]
            else:
                kernels[job] = kernel_of(case, gpu)
        if kernels:
            compiler = self._compilers.of(context, gpu)
            outcomes = run_kernels(list(kernels.values()), compiler)
            for (job, kernel), outcome in zip(kernels.items(), outcomes, strict=True):
                results[job] = [_result(job, kernel, outcome, compiler)]
        return results

    def _modules(self, jobs: Sequence[Job], most: int) -> list[Sequence[Job]]:
        """Jobs that can share a module, since they have one GPU and one level of `opt`."""
        groups: dict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            groups[job.arch, _opt_level(job)].append(job)
        counts = ((group, ceiling(len(group), most)) for group in groups.values())
        return [group[i::count] for group, count in counts for i in range(count)]

    def _wanted(self, gpus: Sequence[str]) -> list[str]:
        return [gpu for gpu in gpus if gpu in (self._gpus or gpus)]


def _opt_level(job: Job) -> str | None:
    return parse_line(job.case)[0].options.opt if "--opt" in job.case else None


def _result(job: Job, kernel: Kernel, outcome: "KernelOutcome", compiler: Compiler) -> Result:
    from syncer.validate.validators.conv.batch import command_for

    if isinstance(error := outcome.error, KernelError):
        return job.result(
            Status.FAILED,
            detail=str(error),
            log=error.log,
            command=command_for(kernel, compiler),
            failed_at=error.level,
            rules=error.rules,
            resources=outcome.resources,
        )
    if error:
        return job.result(Status.ERROR, detail=str(error), log=error.log)
    return job.result(
        Status.PASSED,
        level=outcome.level,
        held_back=outcome.held_back,
        unchecked=outcome.unchecked,
        resources=outcome.resources,
    )
