"""The validator that runs a branch's own lit tests, and LLVM's tests of what the fork ships."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from syncer.config.validators import LitTable
from syncer.errors import UsageError
from syncer.fork.fork import Fork
from syncer.git.objects import ObjectId, short
from syncer.validate.branch import (
    BranchChanges,
    is_upstreams,
    project_of,
    upstream_files,
    upstream_path,
)
from syncer.validate.executor import Executor
from syncer.validate.results import Result
from syncer.validate.store.identity import Identity
from syncer.validate.toolchain import LLC, Toolchain
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.lit.runner import Lit, configured_suites, lit_of
from syncer.validate.validators.lit.test_file import (
    LITS_OWN_SUITE,
    UTILITIES,
    command_lines,
    directory_served_by,
    possible_targets,
    tools_under_test,
)

_BATCH_SIZE = 100
# Raised when a stored result no longer holds all that judging it needs.
_RESULTS_VERSION = 2
_SHIPPED = {
    "llvm": ("CodeGen/AMDGPU", "MC/AMDGPU", "MC/Disassembler/AMDGPU"),
    "mlir": (
        *("Dialect/AMDGPU", "Dialect/GPU", "Dialect/LLVMIR/rocdl*", "Target/LLVMIR/rocdl*"),
        *("Conversion/*AMDGPU*", "Conversion/*ROCDL*", "Conversion/GPUCommon"),
    ),
}
"""For each project, the tests below its `test` that run when its source changes."""


class LitValidator(Validator):
    """Runs lit tests. Jobs are listed by path alone, so a file with no RUN line has no result."""

    tool = LLC
    needs_source = needs_upstream = True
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
        return Identity.of(_RESULTS_VERSION, machine=self._table.timeout)

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        own = (Job(self.name, None, path) for path in self._changes.tests)
        jobs = dict.fromkeys((*own, *self._listed))
        return [job for job in jobs if not directory_served_by(job.case)]

    def needed(self, jobs: Sequence[Job], built: Collection[str]) -> list[Job]:
        if self._table.paths is not None:
            return list(jobs)
        projects = self._projects_of(built)
        return [job for job in jobs if project_of(self._fork, job.case) in projects]

    def batches(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        return [jobs[start : start + _BATCH_SIZE] for start in range(0, len(jobs), _BATCH_SIZE)]

    def run(self, job: Job, context: JobContext) -> list[Result]:
        return self.run_batch([job], context)[job]

    def run_batch(self, jobs: Sequence[Job], context: JobContext) -> dict[Job, list[Result]]:
        users_checkout = context.toolchain and context.toolchain.source
        source = users_checkout or context.upstream_root
        assert source
        results: dict[Job, list[Result]] = {job: [] for job in jobs}
        if tests := [job for job, _ in _tests(jobs, source)]:
            limit = self._table.timeout
            lit = Lit(context.tools(LLC), source, context.executor, self._at_once, limit)
            # Nothing is excused in the user's own checkout, and none of its files may be edited.
            for result in lit.run(tests, counts_errors=not users_checkout):
                results[self.job_for(result)].append(result)
        return results

    def tools(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return {tool for _, text in _tests(jobs, source) for tool in tools_under_test(text)}

    def inputs_read(self, jobs: Sequence[Job], source: Path) -> set[str]:
        inputs = {p: home for p in self._changes.tests if (home := directory_served_by(p))}
        return {
            path
            for job, _ in (_tests(jobs, source) if inputs else ())
            for path, home in inputs.items()
            if job.case.startswith(f"{home}/") and _is_read_by(path, source / job.case)
        }

    def extra_targets(self, jobs: Sequence[Job], source: Path) -> set[str]:
        targets: set[str] = set()
        for job, text in _tests(jobs, source):
            targets |= possible_targets(text) | UTILITIES
            targets |= {LITS_OWN_SUITE} if "/utils/lit/tests/" in job.case else set()
        return targets

    def can_use(self, toolchain: Toolchain) -> bool:
        # A CMake build's lit loads only the tests of the checkout that it was built in.
        return lit_of(toolchain) is not None and not configured_suites(toolchain)

    def may_inherit(self, result: Result) -> bool:
        # Without `counts`, it is not known how the RUN lines after the first failing one end.
        is_untouched = result.case not in self._touched and not result.case.startswith(self._served)
        return is_untouched and bool(result.counts)

    @cached_property
    def _touched(self) -> frozenset[str]:
        return frozenset(self._changes.tests)

    @cached_property
    def _served(self) -> tuple[str, ...]:
        """The directories whose inputs or lit configuration the branch changes."""
        return tuple({f"{home}/" for path in self._touched if (home := directory_served_by(path))})

    @cached_property
    def _listed(self) -> list[Job]:
        """A job for each file under `paths`, or else among the tests of what the fork ships."""
        if self._table.paths is not None:
            return [job for path in self._table.paths for job in self._under(path)]
        projects = sorted(self._projects_of(self._changes.sources))
        patterns = [f"{top}/test/{tests}" for top in projects for tests in _SHIPPED[top]]
        homes = {pattern.rpartition("/")[0] if "*" in pattern else pattern for pattern in patterns}
        files = upstream_files(self._fork, self._commit, sorted(homes)) if homes else []
        return [
            Job(self.name, None, file, directory=pattern)
            for pattern in patterns
            for file in files
            if fnmatchcase(upstream_path(self._fork, file), pattern + "/*" * (pattern[-1] != "*"))
        ]

    def _under(self, path: str) -> list[Job]:
        directory = upstream_path(self._fork, path)
        if not (files := upstream_files(self._fork, self._commit, [directory])):
            raise UsageError(
                f"validator.{self.name}.paths names {path}, which {short(self._commit)} does "
                "not have. Give a directory of upstream's, such as llvm/test/CodeGen/AMDGPU."
            )
        return [Job(self.name, None, file, directory=directory) for file in files]

    def _projects_of(self, changed: Collection[str]) -> set[str]:
        """The projects of `_SHIPPED` whose source is among these of the branch's files."""
        sources = (path for path in changed if path not in self._touched)
        fork = self._fork
        return {project_of(fork, p) for p in sources if is_upstreams(fork, p)} & _SHIPPED.keys()


def _tests(jobs: Sequence[Job], source: Path) -> Iterator[tuple[Job, str]]:
    """The jobs whose file is a test in this checkout, each with the lines of its commands."""
    for job in jobs:
        if "RUN:" in (text := command_lines(source / job.case)):
            yield job, text


def _is_read_by(path: str, test: Path) -> bool:
    """Whether a test names this input. A lit configuration serves every test below it."""
    name = path.partition("/Inputs/")[2].partition("/")[0]
    return not name or f"Inputs/{name}" in test.read_text(errors="replace")
