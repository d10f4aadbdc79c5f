"""The built-in validator: it compiles convolutions, executes them, and checks their numbers."""

from collections.abc import Collection, Sequence

from syncer.config.validators import ConvTable
from syncer.validate.cases.case import ConvCase
from syncer.validate.cases.line import parse_line
from syncer.validate.conv.compiler import Compiler, KernelError
from syncer.validate.conv.kernel import Kernel, objection
from syncer.validate.conv.suite import VERSION, variants
from syncer.validate.machines import Machines
from syncer.validate.results import Result, Status
from syncer.validate.store.identity import Identity
from syncer.validate.toolchain import LLC
from syncer.validate.validator import Bench, Job, Validator


class ConvValidator(Validator):
    tool = LLC

    def __init__(
        self,
        name: str,
        table: ConvTable,
        cases: Sequence[ConvCase],
        limit: float,
        built_in: Collection[ConvCase] = (),
    ) -> None:
        """`built_in` are those of the cases that come from the built-in list."""
        super().__init__(name)
        self._table, self._cases, self._limit = table, cases, table.timeout or limit
        self._built_in = set(built_in)
        self.most_at_once = table.jobs

    def settings(self) -> Identity:
        return Identity.of(VERSION, machine=self._limit)

    def may_inherit(self, result: Result) -> bool:
        gpu = str(result.arch)
        sources = [c for c in self._cases if result.case in map(str, variants(c, gpu))]
        return bool(sources) and self._built_in.issuperset(sources)

    def jobs(self, gpus: Sequence[str], machines: Machines) -> list[Job]:
        wanted = [gpu for gpu in gpus if gpu in (self._table.gpus or gpus)]
        jobs = (
            Job(self.name, gpu, str(variant), case.operation)
            for case in self._cases
            for gpu in wanted
            if case.gpu in (None, gpu)
            for variant in variants(case, gpu)
        )
        return list(dict.fromkeys(jobs))

    def run(self, job: Job, bench: Bench) -> list[Result]:
        from syncer.validate.conv.execution import execute  # NumPy is slow to load

        [case], gpu = parse_line(job.case), str(job.arch)
        if why := objection(case, gpu):
            return [job.result(Status.NOT_APPLICABLE, detail=why)]
        kernel, compiler = (
            Kernel(case, gpu),
            Compiler(bench.tools(LLC), bench.machines, self._limit),
        )
        resources = None
        try:
            compiled = compiler.compile(kernel)
            resources = compiled.resources
            level, held_back = execute(kernel, compiled, compiler)
        except KernelError as error:
            facts = {"detail": str(error), "log": error.log, "command": compiler.command(kernel)}
            return [job.result(Status.FAILED, failed_at=error.level, resources=resources, **facts)]
        return [job.result(Status.PASSED, level=level, held_back=held_back, resources=resources)]
