"""The results that `validate` would reuse for a commit, read without building or running."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from syncer.config.validators import CasesTable, LitTable, RemoteTable, ValidatorTable
from syncer.conv.cases.files import read_cases
from syncer.files import digest
from syncer.fork.fork import Fork
from syncer.git.objects import Commit, ObjectId
from syncer.process import Processes
from syncer.validate.branch import BranchChanges, branch_changes
from syncer.validate.executor import Executor
from syncer.validate.inherited import excusable_jobs, mark_inherited
from syncer.validate.known import KnownFailures
from syncer.validate.local import Work, by_recipe, not_run
from syncer.validate.reproduce import with_reproducer
from syncer.validate.results import Result, Unchecked, worst_of_each
from syncer.validate.selection import ValidateRequest, make_validators, without_jobs
from syncer.validate.store.cache import BuildRecord, ResultCache
from syncer.validate.store.identity import Identity, recipe_identity
from syncer.validate.store.records import SETTINGS_LENGTH
from syncer.validate.store.reuse import StoredResults
from syncer.validate.unchecked import find_unchecked
from syncer.validate.validator import Job, Validator

# These differ from one machine to the next, and do not change what is checked.
_OF_THE_MACHINE = {"jobs", "timeout", "sweep_timeout", "build"}


@dataclass(frozen=True)
class GpuResults:
    """Every local validator's results for one GPU, from one toolchain."""

    results: tuple[Result, ...]
    unchecked: tuple[Unchecked, ...]
    had_gpu: bool
    time: float


@dataclass
class _CachedWork:
    """What the cache has of some work."""

    results: list[Result] = field(default_factory=list)
    built: set[str] = field(default_factory=set)
    missing: set[str | None] = field(default_factory=set)
    """The GPUs of the jobs that have no results. None stands for all."""
    times: dict[str | None, float] = field(default_factory=dict)


def local_tables(fork: Fork) -> dict[str, ValidatorTable]:
    tables = {name: fork.config.all_validators[name] for name in fork.config.default_validators}
    return {name: table for name, table in tables.items() if not isinstance(table, RemoteTable)}


class Recall:
    """What the config asks to be checked locally for a commit, and what this machine has of it."""

    def __init__(self, fork: Fork, commit: Commit, changes: BranchChanges | None = None) -> None:
        self._fork, self._commit, self._config_dir = fork, commit, fork.config_path.parent
        self._gpus = tuple(dict.fromkeys(fork.config.validation.gpus))
        self._executor = Executor(Processes(), fork.config.launcher, 0)
        self.tables = local_tables(fork)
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
        """The same as the first release wrote it, when it covered no build and no named file.

        Its last item was a digest of that release's built-in suite, whose passes no longer count.
        """
        return digest([*self._configured, []])[:SETTINGS_LENGTH]

    @cached_property
    def by_gpu(self) -> dict[str, list[GpuResults]]:
        """For each GPU, every whole set of results that was built from the commit's tree."""
        found: dict[str, list[GpuResults]] = {gpu: [] for gpu in self._gpus}
        users = [record for record in self._cache(self._commit.tree).builds() if record.is_users]
        for toolchain in (None, *users) if self.tables else ():
            for gpu, results in self._whole_sets(toolchain):
                found[gpu].append(results)
        return found

    @cached_property
    def outdated(self) -> set[str | None]:
        """The GPUs whose results here no longer count, for a reason that no status can show."""
        cache = self._cache(self._commit.tree)
        return {
            job.arch
            for identity, work in self._builds(self._work, None).items()
            for validator, jobs in work.items()
            for store in [StoredResults(cache, identity, validator, self._executor)]
            for job in filter(store.is_outdated, jobs)
        }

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

    def _whole_sets(self, toolchain: BuildRecord | None) -> Iterator[tuple[str, GpuResults]]:
        found = self._look_up(self._commit.tree, self._work, toolchain, self.changes.files)
        results = list(KnownFailures(self._fork.config.known_failure).mark(found.results))
        start = None if toolchain else self.changes.start
        if start and (jobs := excusable_jobs(self.validators, results)):
            # A failure is not judged until it has been tried without the branch's commits.
            without = self._look_up(start.tree, self._only(jobs), None, None)
            results = mark_inherited(results, without.results)
            found.missing |= without.missing
        idle = without_jobs(self._fork, self._work, self._gpus)
        if idle and not found.times:
            return
        unchecked = find_unchecked(self.changes, self.validators, results, found.built)
        results = [with_reproducer(self._fork, result, self._commit.id) for result in results]
        everything = worst_of_each([*results, *idle]).values()
        for gpu in (gpu for gpu in self._gpus if found.missing.isdisjoint((gpu, None))):
            own = tuple(result for result in everything if result.arch in (gpu, None))
            time = max(found.times.get(gpu, 0), found.times.get(None, 0))
            yield gpu, GpuResults(own, unchecked, self._executor.has(gpu), time)

    def _look_up(
        self,
        tree: ObjectId,
        work: Work,
        toolchain: BuildRecord | None,
        changed: Sequence[str] | None,
    ) -> _CachedWork:
        """Read the work's results. With `changed`, an unsharded run must account for those too."""
        cache, found = self._cache(tree), _CachedWork()
        for identity, part in self._builds(work, toolchain).items():
            record = cache.build(identity)
            if record is None:
                found.missing.update(job.arch for jobs in part.values() for job in jobs)
            elif record.failure and record.failure.optional:
                found.results.append(record.failure)
            elif record.failure:
                return _CachedWork([record.failure, *not_run(work)], times={None: record.time})
            else:
                for validator, jobs in part.items():
                    store = StoredResults(cache, identity, validator, self._executor)
                    _add_results(found, store, jobs)
                    if jobs and changed is not None:
                        built = store.built(changed)
                        found.built.update(built or ())
                        found.missing.update([None] if built is None else [])
        return found

    def _builds(self, work: Work, toolchain: BuildRecord | None) -> Mapping[Identity, Work]:
        if toolchain:
            return {toolchain.identity: work}
        groups, config_dir = by_recipe(self._fork, work).items(), self._config_dir
        return {recipe_identity(r.table if r else None, config_dir): part for r, part in groups}

    def _only(self, jobs: Sequence[Job]) -> Work:
        return {v: [job for job in jobs if job.validator == v.name] for v in self.validators}

    def _cache(self, tree: ObjectId) -> ResultCache:
        return ResultCache(self._fork.state_directory, tree)


def _add_results(found: _CachedWork, store: StoredResults, jobs: Sequence[Job]) -> None:
    for job in jobs:
        if entry := store.of(job):
            found.results += entry.results
            found.times[job.arch] = max(entry.time, found.times.get(job.arch, 0))
        else:
            found.missing.add(job.arch)
