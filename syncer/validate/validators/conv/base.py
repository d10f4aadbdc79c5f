"""The base of the validators that compile a kernel for each case, which syncer checks and runs."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence

from syncer.config.validators import LocalTable
from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.line import parse_line
from syncer.conv.kernel import ceiling
from syncer.validate.executor import Executor
from syncer.validate.results import Result, grouped
from syncer.validate.store.identity import Identity
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.conv.decoding import installed_decoders
from syncer.validate.validators.conv.outcome import KernelError, Outcome

VERSION = 4
"""Raise it when a kernel, the emulator or a check changes what a pass means.

No result or commit status of another version counts.
"""


class KernelValidator(Validator):
    """Has a job for each case on each GPU, compiles it, and checks the code object."""

    def __init__(
        self,
        name: str,
        table: LocalTable,
        cases: Sequence[ConvCase],
        limit: float,
        at_once: int,
        built_in: Collection[ConvCase] = (),
    ) -> None:
        """`built_in` are those of the cases that the user did not choose, and may be inherited."""
        super().__init__(name)
        self.cases, self.limit = cases, table.timeout or limit
        self.most_at_once = self.at_once = min(table.jobs or at_once, at_once)
        self._gpus, self._built_in = table.gpus, set(built_in)
        self._inheritable: dict[str, set[str]] = {}

    @abstractmethod
    def variants(self, case: ConvCase, gpu: str) -> list[ConvCase]:
        """The cases that this compiler makes of one line, each of which is a job."""

    @abstractmethod
    def command(self, case: ConvCase, gpu: str, context: JobContext) -> str:
        """What a person can type to get the code of a case that failed."""

    def settings(self) -> Identity:
        return Identity.of(VERSION, machine=(self.limit, installed_decoders()))

    def may_inherit(self, result: Result) -> bool:
        gpu = str(result.arch)
        if gpu not in self._inheritable:
            names: dict[bool, set[str]] = {True: set(), False: set()}
            for case in self.cases:
                names[case in self._built_in].update(map(str, self.variants(case, gpu)))
            self._inheritable[gpu] = names[True] - names[False]
        return result.case in self._inheritable[gpu]

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        jobs = (
            Job(self.name, gpu, str(variant), case.operation)
            for case in self.cases
            for gpu in self.wanted(gpus)
            if case.gpu in (None, gpu)
            for variant in self.variants(case, gpu)
        )
        return list(dict.fromkeys(jobs))

    def wanted(self, gpus: Sequence[str]) -> list[str]:
        """The GPUs, less any that the validator's table leaves out."""
        return [gpu for gpu in gpus if gpu in (self._gpus or gpus)]

    def result_of(self, job: Job, outcome: Outcome, context: JobContext) -> Result:
        """A job's result, which for a failure has the command that shows the code."""
        if not isinstance(outcome.error, KernelError):
            return outcome.result(job)
        return outcome.result(job, self.command(parse_line(job.case)[0], str(job.arch), context))


def even_batches(
    jobs: Sequence[Job], key: Callable[[Job], object], most: int
) -> list[Sequence[Job]]:
    """Group jobs by key, and split each group evenly into the fewest batches of up to `most`."""
    counts = ((group, ceiling(len(group), most)) for group in grouped(jobs, key).values())
    return [group[i::count] for group, count in counts for i in range(count)]
