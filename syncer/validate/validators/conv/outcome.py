"""How the check of one kernel ends, and the result that a report then shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from syncer.validate.executor import BrokenError
from syncer.validate.results import Level, Resources, Result, Status
from syncer.validate.validator import Job

WRONG_OUTPUT = "wrong-output"

_PLACES = {Level.COMPILED: "", Level.EMULATED: "in the emulator, ", Level.GPU: "on the GPU, "}


class KernelError(Exception):
    """The compiler under test got the kernel wrong."""

    def __init__(
        self,
        detail: str,
        log: str = "",
        level: Level = Level.COMPILED,
        counts: Mapping[str, int] | None = None,
    ) -> None:
        """`counts` has the number of findings or wrong outputs for each rule that is broken."""
        super().__init__(_PLACES[level] + detail)
        self.log, self.level, self.counts = log, level, dict(counts or {})


class TooSlowError(KernelError):
    """The compiler, or the kernel on a GPU, ran past its time limit."""


class NotApplicableError(Exception):
    """A compiler has no kernel for a case, which is no fault of the compiler's."""


@dataclass(frozen=True)
class Outcome:
    """The level that a kernel reached, or the error that says why it reached none.

    The other fields are those of `Result`.
    """

    level: Level | None = None
    error: KernelError | BrokenError | NotApplicableError | None = None
    held_back: str | None = None
    unchecked: str | None = None
    resources: Resources | None = None
    code: str | None = None
    decoder: str | None = None

    def result(self, job: Job, command: str | None = None) -> Result:
        """The job's result. `command` is how a person gets the code, which a failure shows."""
        error = self.error
        if isinstance(error, NotApplicableError):
            return job.result(Status.NOT_APPLICABLE, detail=str(error))
        if isinstance(error, BrokenError):
            return job.result(Status.ERROR, detail=str(error), log=error.log)
        judged = partial(job.result, resources=self.resources, code=self.code, decoder=self.decoder)
        if error is None:
            return judged(
                Status.PASSED, level=self.level, held_back=self.held_back, unchecked=self.unchecked
            )
        return judged(
            Status.FAILED,
            detail=str(error),
            log=error.log,
            command=command,
            failed_at=error.level,
            rules=tuple(error.counts),
            counts=error.counts,
            timed_out=isinstance(error, TooSlowError),
        )
