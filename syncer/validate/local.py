"""Getting the local validators' results: from the store, or by building and running."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from syncer.config.validators import BUILD
from syncer.fork.fork import Fork
from syncer.git.objects import Commit
from syncer.phrases import count
from syncer.progress import Stage, stage
from syncer.validate.branch import BranchChanges
from syncer.validate.build import BuildResult, BuildWorktree, Recipe, Wanted, unmet_need
from syncer.validate.coverage import built_files
from syncer.validate.executor import BrokenError, Executor
from syncer.validate.results import Result, Status, ToolchainFacts
from syncer.validate.store.identity import Identity, recipe_identity
from syncer.validate.store.reuse import BuildRecord, CacheEntry, ResultCache, StoredResults
from syncer.validate.toolchain import Toolchain, toolchain_facts, toolchain_in, with_source
from syncer.validate.validator import Job, JobContext, Validator

log = logging.getLogger(__name__)

ON_TARGET = "on the target"
# Ctrl-C may reach another thread, and then the main one sees it only when it wakes.
WAKE_SECONDS = 0.2

Work = Mapping[Validator, Sequence[Job]]


@dataclass
class LocalResults:
    """The local validators' results, and the toolchain that gave them."""

    facts: ToolchainFacts
    results: list[Result] = field(default_factory=list)
    built: set[str] = field(default_factory=set)
    """The changed files that were compiled, or that the validators' tools and tests read."""
    is_exact: bool = False
    """Whether a build itself told which files those are."""
    missing: set[str | None] = field(default_factory=set)
    """The GPUs for which something is not stored. None stands for all."""
    times: dict[str | None, float] = field(default_factory=dict)
    """When each GPU's newest result was made."""

    @property
    def did_not_build(self) -> bool:
        return any(result.validator == BUILD for result in self.results)

    def add(self, other: "LocalResults") -> None:
        """Take in the results of another build, or of a later round of jobs."""
        if other.did_not_build:
            self.facts = other.facts
        self.results += other.results
        self.built |= other.built
        self.is_exact |= other.is_exact
        self.missing |= other.missing
        self.times |= {gpu: max(t, self.times.get(gpu, 0)) for gpu, t in other.times.items()}


@dataclass(frozen=True)
class _Task:
    """The work that one build serves on one commit, and where its results are stored."""

    commit: Commit
    recipe: Recipe | None
    """None if the tools are the user's own, or no tool is needed."""
    identity: Identity
    work: Work
    changes: BranchChanges
    scope: str
    """Which of the jobs these are. The changed files that tests read depend on that."""
    cache: ResultCache
    stores: Mapping[Validator, StoredResults]

    @property
    def accountable(self) -> list[Validator]:
        """The validators that must say which of the changed files they cover."""
        return [v for v in self.work if self.changes.files and (self.recipe or not v.is_opaque)]

    def coverage(self, validator: Validator) -> CacheEntry | None:
        return self.stores[validator].coverage(self.changes.files, self.scope)

    def results(self, facts: ToolchainFacts) -> LocalResults:
        """What is stored of the work. A job that has no result is `not-run`."""
        found = LocalResults(facts)
        for validator, jobs in self.work.items():
            for job in jobs:
                if entry := self.stores[validator].of(job):
                    found.results.extend(entry.results)
                    found.times[job.arch] = max(entry.time, found.times.get(job.arch, 0))
                else:
                    found.results.append(job.result(Status.NOT_RUN, detail="it has not been run"))
                    found.missing.add(job.arch)
        coverages = [self.coverage(v) for v in self.accountable if facts.built_from]
        found.missing.update([] if all(coverages) else [None])
        found.built.update(path for entry in filter(None, coverages) for path in entry.built)
        return replace(found, is_exact=any(entry and entry.is_exact for entry in coverages))

    def failed(self, record: BuildRecord) -> LocalResults:
        """The results of a build that failed, or whose needs this machine does not meet."""
        assert record.failure
        rest = [] if record.failure.could_not_be_built else _not_run(self.work)
        return LocalResults(record.facts, [record.failure, *rest], times={None: record.time})


class StoredRun:
    """Answers from what this machine has stored, and builds and runs nothing."""

    def __init__(
        self, fork: Fork, executor: Executor, users_tools: Identity | None = None, scope: str = ""
    ) -> None:
        """`users_tools` identifies a toolchain that stands in for the config's builds."""
        self._fork, self._executor, self._scope = fork, executor, scope
        self._users_tools = users_tools
        self.has_users_tools = users_tools is not None

    def results(
        self, commit: Commit, work: Work, changes: BranchChanges, part: str = ""
    ) -> LocalResults:
        """The work's results, from one build after another. `part` names a later round of jobs."""
        if not (tasks := self._tasks(commit, work, changes, part)):
            return LocalResults(self._facts_without_build(commit))
        found = self._answer(tasks[0])
        for task in tasks[1:]:
            if found.did_not_build:
                found.results += _not_run(task.work)
            else:
                found.add(self._answer(task))
        return found

    def stored(self, commit: Commit, work: Work) -> list[Result]:
        """Whichever results of the work are stored. Nothing is ever run for these."""
        tasks = self._tasks(commit, work, BranchChanges(), "")
        return [result for task in tasks for result in task.results(ToolchainFacts()).results]

    def outdated(self, commit: Commit, work: Work) -> set[str | None]:
        """The GPUs with a job that has run here, and whose result no longer counts."""
        return {
            job.arch
            for task in self._tasks(commit, work, BranchChanges(), "")
            for validator, jobs in task.work.items()
            for job in filter(task.stores[validator].is_outdated, jobs)
        }

    def _answer(self, task: _Task) -> LocalResults:
        record = task.cache.build(task.identity)
        if record and record.failure:
            return task.failed(record)
        found = task.results(self._facts_without_build(task.commit))
        if record is None:
            found.missing.update(
                {job.arch for jobs in task.work.values() for job in jobs} or [None]
            )
        return found

    def _tasks(self, commit: Commit, work: Work, changes: BranchChanges, part: str) -> list[_Task]:
        tasks = []
        for recipe, own in self._by_recipe(work, changes).items():
            cache = ResultCache(self._fork.state_directory, commit.tree)
            identity = self._identity(recipe)
            stores = {v: StoredResults(cache, identity, v, self._executor) for v in own}
            scope = f"{self._scope} {part}"
            tasks.append(_Task(commit, recipe, identity, own, changes, scope, cache, stores))
        return tasks

    def _by_recipe(self, work: Work, changes: BranchChanges) -> dict[Recipe | None, Work]:
        """The work that each build serves, [build]'s first. None stands for having no build."""
        if self.has_users_tools:
            return {None: work} if work else {}
        main = Recipe(self._fork.config.build) if self._fork.config.build else None
        # Changed source is compiled even if no case is to run.
        is_due = main and changes.files
        shared = {v: jobs for v, jobs in work.items() if (jobs or is_due) and not v.own_build}
        groups: dict[Recipe | None, Work] = {main: shared} if shared else {}
        for validator, jobs in work.items():
            if jobs and validator.own_build:
                groups[Recipe(validator.own_build, validator.name)] = {validator: jobs}
        return groups

    def _identity(self, recipe: Recipe | None) -> Identity:
        table = recipe.table if recipe else None
        return self._users_tools or recipe_identity(table, self._fork.config_path.parent)

    def _facts_without_build(self, commit: Commit) -> ToolchainFacts:
        evidence = "the commands ran in a checkout of this tree"
        return ToolchainFacts(built_from=commit.id, evidence=evidence)


class LocalRun(StoredRun):
    """Reuses what is stored, and builds and runs for the rest.

    From its first checkout until it is closed, it keeps the build worktree to itself.
    """

    def __init__(
        self,
        fork: Fork,
        executor: Executor,
        threads: ThreadPoolExecutor,
        toolchain: Toolchain | None,
        at_once: int,
        fresh: bool,
        scope: str,
    ) -> None:
        users_tools = Identity.of(toolchain.fingerprint()) if toolchain else None
        super().__init__(fork, executor, users_tools, scope)
        self._threads, self._toolchain = threads, toolchain
        self._at_once, self._fresh = at_once, fresh
        self._worktree, self._holding = BuildWorktree(fork, executor), ExitStack()
        self._is_held = False
        self._last_builds: dict[tuple[str, Recipe], Wanted] = {}

    def __enter__(self) -> "LocalRun":
        return self

    def __exit__(self, *exception: Any) -> None:
        self._holding.__exit__(*exception)

    def return_to(self, commit: Commit) -> None:
        """Build a commit again if the worktree has left it, so that its failures can be rerun."""
        if self._worktree.commit in (None, commit.id):
            return
        for (built, recipe), wanted in self._last_builds.items():
            if built == commit.id:
                self._check_out(commit)
                self._worktree.build(recipe, replace(wanted, files=()))

    def _answer(self, task: _Task) -> LocalResults:
        record, todo = self._usable_record(task), self._left_to_run(task)
        is_of_commit = task.recipe or (record and record.facts.built_from)
        to_trace = [
            v for v in task.accountable if is_of_commit and (self._fresh or not task.coverage(v))
        ]
        active = {**{v: task.work[v] for v in to_trace}, **todo}
        if task.scope.endswith(ON_TARGET) and todo:
            cases = count(sum(map(len, todo.values())), "case")
            log.info("Trying %s without the branch's commits", cases)
        context = JobContext(
            task.commit.id, task.commit.tree, self._executor, self._toolchain, fresh=self._fresh
        )
        built = None
        if task.recipe and (active or not record):
            record, built = self._build(task, task.recipe, active)
            if record.failure:
                return task.failed(record)
            assert built
            context = self._in_worktree(replace(context, toolchain=toolchain_in(built.output)))
        elif any(validator.needs_source for validator in active):
            self._check_out(task.commit)
            if any(validator.needs_upstream for validator in active):
                self._worktree.check_out_upstream()
            context = self._in_worktree(context)
        assert record
        if context.toolchain and record.is_users and is_of_commit and active:
            context = replace(context, toolchain=with_source(context.toolchain))
        for validator, jobs in todo.items():
            at_once = min(self._at_once, validator.most_at_once or self._at_once)
            _run_jobs(self._threads, validator, jobs, context, at_once, task.stores[validator].keep)
        for validator in to_trace:
            coverage = self._trace(task, validator, context, built)
            task.stores[validator].keep_coverage(task.changes.files, task.scope, coverage)
        facts = replace(record.facts, built_from=task.commit.id) if task.recipe else record.facts
        found = task.results(facts)
        found.results.extend(self._changed_meanwhile(task, todo) if todo else ())
        return found

    def _left_to_run(self, task: _Task) -> Work:
        todo, reused = {}, 0
        for validator, jobs in task.work.items():
            entries = (None if self._fresh else task.stores[validator].of(job) for job in jobs)
            # A broken machine may have been fixed since.
            left = [
                job
                for job, entry in zip(jobs, entries, strict=True)
                if entry is None or any(result.is_unjudged for result in entry.results)
            ]
            reused += len(jobs) - len(left)
            if left:
                todo[validator] = left
        if reused:
            log.info("Reusing the results of %s. --fresh runs them again", count(reused, "case"))
        return todo

    def _usable_record(self, task: _Task) -> BuildRecord | None:
        """The build's record, or None if the recipe must run before its results are used."""
        if task.recipe:
            record = None if self._fresh else task.cache.build(task.identity)
            return record if record and not record.failure else None
        facts = self._facts_without_build(task.commit)
        record = BuildRecord(task.identity, facts, time.time(), None, self.has_users_tools)
        if facts.built_from:
            task.cache.keep_build(record)
        return record

    def _facts_without_build(self, commit: Commit) -> ToolchainFacts:
        if self._toolchain:
            return toolchain_facts(self._toolchain, self._fork.repo, commit.id)
        return super()._facts_without_build(commit)

    def _check_out(self, commit: Commit) -> None:
        if not self._is_held:
            self._holding.enter_context(self._worktree.held())
            self._is_held = True
        self._worktree.check_out(commit.id)

    def _in_worktree(self, context: JobContext) -> JobContext:
        worktree = self._worktree
        return replace(context, source=worktree.source, upstream_root=worktree.upstream_root)

    def _build(
        self, task: _Task, recipe: Recipe, work: Work
    ) -> tuple[BuildRecord, BuildResult | None]:
        """Build the task's commit with all that this work needs, and store how that ended."""
        task.cache.forget_build(task.identity)
        built, failure = None, unmet_need(self._fork, recipe, self._executor)
        facts = ToolchainFacts(evidence="it cannot be built here")
        if failure is None:
            self._check_out(task.commit)
            self._worktree.check_out_upstream()
            root = self._worktree.upstream_root
            wanted = Wanted(
                frozenset(name for v, jobs in work.items() if jobs for name in v.tools(jobs, root)),
                frozenset(name for v, jobs in work.items() for name in v.extra_targets(jobs, root)),
                task.changes.compilable,
            )
            start = task.changes.start.id if task.changes.start else None
            built = self._worktree.build(recipe, wanted, start, self._fresh)
            if (failure := built.failure) is None:
                self._last_builds[task.commit.id, recipe] = wanted
                tools, evidence = toolchain_in(built.output), "syncer built it from this tree"
                facts = ToolchainFacts(str(tools.path), tools.version, None, evidence)
            else:
                facts = ToolchainFacts(evidence="the build failed")
            facts = replace(facts, build_log=str(built.log))
        record = BuildRecord(task.identity, facts, time.time(), failure)
        task.cache.keep_build(record)
        return record, built

    def _trace(
        self, task: _Task, validator: Validator, context: JobContext, built: BuildResult | None
    ) -> CacheEntry:
        """The changed files that were compiled, or that a validator's jobs and tools read."""
        jobs, root = task.work[validator], context.upstream_root or self._fork.repo.root
        tools: list[str] = []
        if context.toolchain and not validator.is_opaque:
            named = {*validator.tools(jobs, root), *filter(None, [validator.tool])}
            tools = list(filter(context.toolchain.has, named))
        graph, compiled = (built.graph, built.compiled) if built else (None, frozenset())
        files = built_files(self._fork, task.changes, tools, graph, compiled)
        files |= validator.inputs_read(jobs, root)
        return CacheEntry(built=tuple(sorted(files)), is_exact=graph is not None)

    def _changed_meanwhile(self, task: _Task, ran: Work) -> list[Result]:
        """An error if the toolchain changed during the run, and a warning if a named file did."""
        if self._toolchain and Identity.of(self._toolchain.fingerprint()) != task.identity:
            detail = "it was rebuilt during the run. Run the command again"
            return [Result("toolchain", None, "toolchain", Status.ERROR, detail=detail)]
        is_same = self._identity(task.recipe) == task.identity
        for validator in ran:
            if not is_same or validator.settings() != task.stores[validator].settings:
                log.warning(
                    "A file that the config names changed while %s ran, so its results will not "
                    "be reused or proposed. Commands should write only below {build}.",
                    validator.name,
                )
        return []


def _run_jobs(
    threads: ThreadPoolExecutor,
    validator: Validator,
    jobs: Sequence[Job],
    context: JobContext,
    at_once: int,
    keep: Callable[[Job, list[Result]], None],
) -> None:
    """Run a validator's jobs, `at_once` batches at a time, and pass each one's results to `keep`.

    Each worker takes the next batch, so a long list costs no more than its results.
    """
    waiting, lock = iter(validator.batches(jobs)), threading.Lock()
    log.info("Running %s of %s", count(len(jobs), "case"), validator.name)
    done = failed = 0

    def work(running: Stage) -> None:
        nonlocal done, failed
        while True:
            with lock:
                batch = next(waiting, None)
            if batch is None:
                return
            # Raises once the run is stopped, also for jobs that start no program.
            context.executor.processes.sleep(0)
            try:
                outcomes = validator.run_batch(batch, context)
            except BrokenError as error:
                facts = {"detail": str(error), "log": error.log}
                outcomes = {job: [job.result(Status.ERROR, **facts)] for job in batch}
            with lock:
                for job, results in outcomes.items():
                    keep(job, results)
                    done += 1
                    if failure := next((r for r in results if r.status is Status.FAILED), None):
                        failed += 1
                        if failed == 1:
                            log.info("The first to fail is %s: %s", failure.case, failure.detail)
                running.update(done, len(jobs), f"{failed} failed")

    with stage(f"Running {validator.name}") as running:
        running.update(0, len(jobs))
        workers = [threads.submit(work, running) for _ in range(min(at_once, len(jobs)))]
        while busy := [worker for worker in workers if not worker.done() or worker.result()]:
            wait(busy, WAKE_SECONDS, FIRST_EXCEPTION)


def _not_run(work: Work) -> list[Result]:
    """A result for each job that a failed build kept from running."""
    jobs = (job for jobs in work.values() for job in jobs)
    return [job.result(Status.NOT_RUN, detail="the build did not succeed") for job in jobs]
