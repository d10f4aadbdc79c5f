"""The results that `validate` would reuse for a commit, read without building or running."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from syncer.config.validators import CasesTable, LitTable, RemoteTable
from syncer.conv.cases.files import read_cases
from syncer.files import digest
from syncer.fork.fork import Fork
from syncer.git.objects import Commit
from syncer.process import Processes
from syncer.validate.branch import BranchChanges, branch_changes
from syncer.validate.checklist import Checklist
from syncer.validate.executor import Executor
from syncer.validate.local import StoredRun, Work
from syncer.validate.results import Result, Unchecked, worst_of_each
from syncer.validate.selection import (
    ValidateRequest,
    make_validators,
    with_reproducer,
    without_jobs,
)
from syncer.validate.store.identity import Identity, recipe_identity
from syncer.validate.store.reuse import ResultCache
from syncer.validate.store.statuses import SETTINGS_LENGTH
from syncer.validate.validator import Validator

# These differ from one machine to the next, and do not change what is checked.
_OF_THE_MACHINE = {"jobs", "timeout", "sweep_timeout", "build"}


@dataclass(frozen=True)
class GpuResults:
    """Every local validator's results for one GPU, from one toolchain."""

    results: tuple[Result, ...]
    unchecked: tuple[Unchecked, ...]
    change_is_unchecked: bool
    had_gpu: bool
    time: float


class Recall:
    """What the config asks to be checked locally for a commit, and what this machine has of it."""

    def __init__(self, fork: Fork, commit: Commit, changes: BranchChanges | None = None) -> None:
        self._fork, self._commit, self._config_dir = fork, commit, fork.config_path.parent
        self._gpus = tuple(dict.fromkeys(fork.config.validation.gpus))
        self._executor = Executor(Processes(), fork.config.launcher, 0)
        tables = fork.config.default_tables
        self.tables = {name: t for name, t in tables.items() if not isinstance(t, RemoteTable)}
        """The table of each local validator that runs by default."""
        self._changes = changes

    @cached_property
    def changes(self) -> BranchChanges:
        return self._changes or branch_changes(self._fork, self._commit)

    @cached_property
    def validators(self) -> list[Validator]:
        names = list(self.tables)
        return make_validators(self._fork, ValidateRequest(), names, self._commit.id, self.changes)

    @cached_property
    def settings(self) -> str:
        """A digest of all that the results depend on and that is the same on any machine."""
        recipes = [self._fork.config.build, *(v.own_build for v in self.validators)]
        has_lit = any(isinstance(table, LitTable) for table in self.tables.values())
        facts = [
            self._configured,
            [recipe_identity(recipe, self._config_dir).portable for recipe in recipes],
            [validator.settings().portable for validator in self.validators],
            has_lit and self.changes.tests,
        ]
        return digest(facts)[:SETTINGS_LENGTH]

    @cached_property
    def settings_v1(self) -> str:
        """The `settings` as the first release wrote them, without the build or any named file.

        Its last item was a digest of that release's built-in suite, whose passes no longer count.
        """
        return digest([*self._configured, []])[:SETTINGS_LENGTH]

    @cached_property
    def by_gpu(self) -> dict[str, list[GpuResults]]:
        """For each GPU, every whole set of results that was built from the commit's tree."""
        found: dict[str, list[GpuResults]] = {gpu: [] for gpu in self._gpus}
        # Listing the jobs of a commit that was never validated here would only cost time.
        if self._cache.is_empty and not all(v.may_have_no_jobs for v in self.validators):
            return found
        users = [record.identity for record in self._cache.builds() if record.is_users]
        for users_tools in (None, *users) if self.tables else ():
            for gpu, results in self._whole_sets(users_tools):
                found[gpu].append(results)
        return found

    @cached_property
    def outdated(self) -> set[str | None]:
        """The GPUs whose results here no longer count, for a reason that no status can show."""
        if self._cache.is_empty:
            return set()
        return StoredRun(self._fork, self._executor).outdated(self._commit, self._work)

    @cached_property
    def _configured(self) -> list[object]:
        tables = self.tables
        lists = [table.cases for table in tables.values() if isinstance(table, CasesTable)]
        return [
            {name: table.model_dump(exclude=_OF_THE_MACHINE) for name, table in tables.items()},
            [read_cases(cases, self._config_dir) for cases in lists],
            [known.model_dump() for known in self._fork.config.known_failure],
        ]

    @cached_property
    def _work(self) -> Work:
        return {v: v.jobs(self._gpus, self._executor) for v in self.validators}

    @cached_property
    def _cache(self) -> ResultCache:
        return ResultCache(self._fork.state_directory, self._commit.tree)

    def _whole_sets(self, users_tools: Identity | None) -> Iterator[tuple[str, GpuResults]]:
        checklist = Checklist(self._fork, self._commit, self.changes, self._work)
        found = checklist.fill_in(StoredRun(self._fork, self._executor, users_tools))
        idle = without_jobs(self._fork, self._work, self._gpus)
        if idle and not found.times:
            return
        results = [with_reproducer(self._fork, r, self._commit.id) for r in found.results]
        everything = worst_of_each([*results, *idle]).values()
        for gpu in (gpu for gpu in self._gpus if found.missing.isdisjoint((gpu, None))):
            own = tuple(result for result in everything if result.arch in (gpu, None))
            time = max(found.times.get(gpu, 0), found.times.get(None, 0))
            unchecked = found.unchecked, found.change_is_unchecked
            yield gpu, GpuResults(own, *unchecked, self._executor.has(gpu), time)
