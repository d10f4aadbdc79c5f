"""The interface that every validator has."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from syncer.config.validators import RecipeTable
from syncer.git.objects import ObjectId
from syncer.validate.executor import BrokenError, Executor
from syncer.validate.results import Result, Status
from syncer.validate.store.identity import Identity
from syncer.validate.toolchain import Toolchain


@dataclass(frozen=True, slots=True)
class Job:
    """The unit that is run, stored and given to a shard."""

    validator: str
    arch: str | None
    case: str
    operation: str | None = None
    directory: str = field(default="", compare=False)
    """The directory of tests that it is listed for, if it is none of the branch's own. Such jobs
    are many, so they run last, and `--quick` leaves them out."""

    def result(self, status: Status, **facts: Any) -> Result:
        return Result(
            self.validator, self.arch, self.case, status, operation=self.operation, **facts
        )


@dataclass(frozen=True)
class JobContext:
    """What a job runs with."""

    commit: ObjectId
    tree: ObjectId
    executor: Executor
    toolchain: Toolchain | None = None
    source: Path | None = None
    """A checkout of the commit, if a validator needs one."""
    upstream_root: Path | None = None
    """The directory that upstream's files are named from: `source`, or a pin's own checkout."""
    fresh: bool = False
    """Whether nothing that was found earlier may be reused."""
    probed: dict[str, dict[str, str]] = field(default_factory=dict, init=False)
    """For each GPU, what trying the toolchain has shown, so that the jobs try it only once."""

    def tools(self, *needed: str) -> Toolchain:
        """The toolchain, which must have these programs."""
        if self.toolchain is None:
            raise BrokenError(
                "there is no toolchain. Add [build] to the config, or pass --toolchain"
            )
        if missing := [name for name in needed if name not in self.toolchain.tools]:
            raise BrokenError(
                f"there is no {missing[0]} in {self.toolchain.root}. Have [build] make it, or "
                "pass a --toolchain that has it"
            )
        return self.toolchain


class Validator(ABC):
    """One way to check a commit: it lists its jobs, and runs each."""

    is_remote = False
    needs_source = False
    needs_upstream = False
    """It reads upstream's files, which a pinned fork's own checkout lacks."""
    tool: str | None = None
    """The program without which a toolchain is of no use to it."""
    most_at_once: int | None = None
    own_build: RecipeTable | None = None
    """What builds its tools, if [build] does not."""
    is_opaque = False
    """What it builds and tests cannot be told, so it may check any change."""
    may_have_no_jobs = False
    may_reject = False
    """The compiler under test decides whether a case is applicable."""
    cases_vary = False
    """Two runs may get to different cases, so one that a run does not name may fail there too."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        """The jobs for these GPUs, known before any build so that stored results can spare one."""

    @abstractmethod
    def run(self, job: Job, context: JobContext) -> list[Result]:
        """Run one job, on any of many threads. Raises BrokenError if the machine is at fault."""

    def batches(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        """Group the jobs that are quicker to run together."""
        return [[job] for job in jobs]

    def run_batch(self, jobs: Sequence[Job], context: JobContext) -> dict[Job, list[Result]]:
        return {job: self.run(job, context) for job in jobs}

    def settings(self) -> Identity:
        """Whatever decides a result, besides the tree, the toolchain and the job."""
        return Identity.of(None)

    def tools(self, jobs: Sequence[Job], source: Path) -> set[str]:
        """The programs that these jobs test. Each is built from the commit under test."""
        return {self.tool} if self.tool else set()

    def inputs_read(self, jobs: Sequence[Job], source: Path) -> set[str]:
        """The branch's changed inputs of tests that these jobs read."""
        return set()

    def extra_targets(self, jobs: Sequence[Job], source: Path) -> set[str]:
        """The build targets that these jobs need besides `tools`, built if the build has them."""
        return set()

    def needed(self, jobs: Sequence[Job], built: Collection[str]) -> list[Job]:
        """Whichever of its directories' jobs have to run, once these changed files were built."""
        return list(jobs)

    def can_use(self, toolchain: Toolchain) -> bool:
        """Whether a toolchain that was not built from the commit has what it takes."""
        return self.tool is None or self.tool in toolchain.tools

    def may_inherit(self, result: Result) -> bool:
        """Whether a failure is excused if it is the same without the branch's commits."""
        return False

    def job_for(self, result: Result) -> Job:
        """The least that must be run to get a result again."""
        if result.part_of:
            return Job(self.name, result.arch, result.part_of)
        return Job(self.name, result.arch, result.case, result.operation)


def fill_in(word: str, values: Mapping[str, object]) -> str:
    """Replace the placeholders in one pass. Other braces stay."""
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), word)
