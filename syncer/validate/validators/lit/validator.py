"""The validator that runs the lit tests which a branch adds or changes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from syncer.config.validators import LitTable
from syncer.errors import UsageError
from syncer.fork.fork import Fork
from syncer.git.objects import ObjectId, short, under
from syncer.validate.branch import BranchChanges, upstream_path
from syncer.validate.executor import BrokenError, Executor
from syncer.validate.results import Level, Result, Status
from syncer.validate.store.identity import Identity
from syncer.validate.toolchain import LLC, Toolchain
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.lit.runner import Lit, configured_suites, lit_of, suite_of
from syncer.validate.validators.lit.test_file import (
    UTILITIES,
    directory_served_by,
    possible_targets,
    tools_under_test,
)

_BATCH_SIZE = 50


class LitValidator(Validator):
    """Runs lit tests. Jobs are listed by path alone, so a file with no RUN line has no result."""

    tool = LLC
    needs_source = True
    may_have_no_jobs = True
    most_at_once = 1  # lit runs a batch's tests in parallel itself

    def __init__(
        self,
        name: str,
        table: LitTable,
        fork: Fork,
        commit: ObjectId,
        changes: BranchChanges,
        at_once: int,
    ) -> None:
        super().__init__(name)
        self._table, self._fork, self._commit = table, fork, commit
        self._changes, self._at_once = changes, table.jobs or at_once

    def settings(self) -> Identity:
        return Identity.of(None, machine=self._table.timeout)

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        paths = dict.fromkeys((*self._changes.tests, *self._listed))
        jobs = [Job(self.name, None, path) for path in paths if not directory_served_by(path)]
        return [Job(self.name, None, self.name)] if self._changes.problem else jobs

    def batches(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        return [jobs[start : start + _BATCH_SIZE] for start in range(0, len(jobs), _BATCH_SIZE)]

    def run(self, job: Job, context: JobContext) -> list[Result]:
        return self.run_batch([job], context)[job]

    def run_batch(self, jobs: Sequence[Job], context: JobContext) -> dict[Job, list[Result]]:
        if problem := self._changes.problem:
            raise BrokenError(f"cannot tell which tests the branch changes: {problem}")
        source = (context.toolchain and context.toolchain.source) or context.source
        assert source
        results: dict[Job, list[Result]] = {job: [] for job in jobs}
        suites: dict[str | None, list[Job]] = defaultdict(list)
        for job, _ in _tests(jobs, source):
            suites[suite_of(source, job.case)].append(job)
        for tests in suites.values():
            lit = Lit(context.tools(LLC), source, context.executor)
            outcomes = lit.run([job.case for job in tests], self._at_once, self._table.timeout)
            for job in tests:
                outcome = outcomes[job.case]
                level = Level.COMPILED if outcome.status is Status.PASSED else None
                facts = {"detail": outcome.detail, "log": outcome.log, "command": outcome.command}
                is_skipped = outcome.status is Status.NOT_APPLICABLE
                results[job] = [
                    job.result(outcome.status, level=level, optional=is_skipped, **facts)
                ]
        return results

    def tools(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return {tool for _, text in _tests(jobs, source) for tool in tools_under_test(text)}

    def inputs_read(self, jobs: Sequence[Job], source: Path) -> set[str]:
        inputs = {p: home for p in self._changes.tests if (home := directory_served_by(p))}
        return {
            path
            for job, text in (_tests(jobs, source) if inputs else ())
            for path, home in inputs.items()
            if job.case.startswith(f"{home}/") and _is_read_by(path, text)
        }

    def extra_targets(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return {
            name for _, text in _tests(jobs, source) for name in possible_targets(text) | UTILITIES
        }

    def can_use(self, toolchain: Toolchain) -> bool:
        # A CMake build's lit loads only the tests of the checkout that it was built in.
        return lit_of(toolchain) is not None and not configured_suites(toolchain)

    def may_inherit(self, result: Result) -> bool:
        touched = self._changes.tests
        served = tuple(f"{found}/" for path in touched if (found := directory_served_by(path)))
        return result.case not in touched and not result.case.startswith(served)

    @cached_property
    def _listed(self) -> list[str]:
        """The files under `paths`."""
        fork, files = self._fork, []
        for path in self._table.paths:
            found = fork.repo.files(self._commit, [under(fork.prefix, upstream_path(fork, path))])
            if not found:
                raise UsageError(
                    f"validator.{self.name}.paths names {path}, which {short(self._commit)} does "
                    "not have. Give a directory of upstream's, such as llvm/test/CodeGen/AMDGPU."
                )
            files += found
        return files


def _tests(jobs: Sequence[Job], source: Path) -> Iterator[tuple[Job, str]]:
    """The jobs whose file is a test in this checkout, each with its text."""
    for job in jobs:
        file = source / job.case
        if file.is_file() and "RUN:" in (text := file.read_text(errors="replace")):
            yield job, text


def _is_read_by(path: str, test: str) -> bool:
    """Whether a test names this input. A lit configuration serves every test below it."""
    name = path.partition("/Inputs/")[2].partition("/")[0]
    return not name or f"Inputs/{name}" in test
