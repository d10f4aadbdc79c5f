"""Running the local validators on one commit: reuse what is stored, and build only for the rest."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from syncer.config.validators import BUILD
from syncer.fork.fork import Fork
from syncer.phrases import count
from syncer.validate.branch import BranchChanges
from syncer.validate.build import BuildWorktree, Recipe, unmet_need
from syncer.validate.ninja import Ninja
from syncer.validate.pool import run_jobs
from syncer.validate.provenance import provenance, with_source
from syncer.validate.results import Result, Status, ToolchainFacts
from syncer.validate.selection import ValidateRequest
from syncer.validate.store.cache import BuildRecord, ResultCache
from syncer.validate.store.identity import Identity, recipe_identity
from syncer.validate.store.reuse import StoredResults
from syncer.validate.toolchain import toolchain_in
from syncer.validate.unchecked import built_files
from syncer.validate.validator import Job, JobContext, Validator

log = logging.getLogger(__name__)

Work = Mapping[Validator, Sequence[Job]]


@dataclass(frozen=True)
class LocalResults:
    """The local validators' results, and the toolchain that gave them."""

    facts: ToolchainFacts
    results: list[Result]
    built: set[str] = field(default_factory=set)
    """The changed files that the validators' tools are built from."""

    @property
    def did_not_build(self) -> bool:
        return any(result.validator == BUILD for result in self.results)


def by_recipe(fork: Fork, work: Work) -> dict[Recipe | None, Work]:
    """The work that each build serves, [build]'s first. None stands for having no build."""
    main = Recipe(fork.config.build) if fork.config.build else None
    shared = {v: jobs for v, jobs in work.items() if jobs and not v.own_build}
    groups: dict[Recipe | None, Work] = {main: shared} if shared else {}
    for validator, jobs in work.items():
        if jobs and validator.own_build:
            groups[Recipe(validator.own_build, validator.name)] = {validator: jobs}
    return groups


def not_run(work: Work) -> list[Result]:
    """A result for each job that a failed build kept from running."""
    jobs = (job for jobs in work.values() for job in jobs)
    return [job.result(Status.NOT_RUN, detail="the build did not succeed") for job in jobs]


@dataclass(frozen=True)
class LocalRun:
    """One run of the local validators on one commit."""

    fork: Fork
    context: JobContext
    threads: ThreadPoolExecutor
    at_once: int
    request: ValidateRequest
    changes: BranchChanges = field(default_factory=BranchChanges)
    """The files to account for, and the commit that tells whether a failed build is their fault."""

    def run(self, work: Work) -> LocalResults:
        """Do the work. If the context has no toolchain, the config's builds make them."""
        groups = {None: work} if self.context.toolchain else by_recipe(self.fork, work)
        parts: list[LocalResults] = []
        for recipe, part in groups.items():
            if parts and parts[-1].did_not_build:
                parts.append(LocalResults(parts[-1].facts, not_run(part)))
            else:
                parts.append(self._run_on_one_build(recipe, part))
        if not parts:
            return LocalResults(self._facts_without_build(), [])
        return LocalResults(
            next((part for part in parts if part.did_not_build), parts[0]).facts,
            [result for part in parts for result in part.results],
            {path for part in parts for path in part.built},
        )

    def _run_on_one_build(self, recipe: Recipe | None, work: Work) -> LocalResults:
        context, identity, shard = self.context, self._identity(recipe), self.request.shard
        cache = ResultCache(self.fork.state_directory, context.tree)
        stores = {v: StoredResults(cache, identity, v, context.executor) for v in work}
        record = self._usable_record(cache, recipe, identity)
        done = {} if self.request.fresh else _reusable(work, stores)
        todo = {v: left for v, jobs in work.items() if (left := [j for j in jobs if j not in done])}
        is_of_commit = recipe or (record and record.facts.built_from)
        changed = self.changes.files
        built = {v: stores[v].built(changed, shard) for v in work}
        unaccounted = [
            v for v in work if built[v] is None and is_of_commit and not self.request.cases
        ]
        to_trace = {v: work[v] for v in unaccounted if changed and not v.is_opaque}
        with ExitStack() as stack:
            worktree, ninja = BuildWorktree(self.fork, context.executor), None
            if recipe and (todo or to_trace or not record):
                cache.forget_build(identity)
                if not (record := self._unmet(recipe, identity)):
                    stack.enter_context(worktree.at(context.commit))
                    needed = todo | to_trace
                    record, context, ninja = self._build(worktree, recipe, identity, needed)
                cache.keep_build(record)
                if failure := record.failure:
                    rest = [] if failure.validator == recipe.validator else not_run(work)
                    return LocalResults(record.facts, [failure, *rest])
            elif any(validator.needs_source for validator in (*todo, *to_trace)):
                stack.enter_context(worktree.at(context.commit))
                context = replace(context, source=worktree.source)
            assert record
            if context.toolchain and record.is_users and is_of_commit and (todo or to_trace):
                context = replace(context, toolchain=with_source(context.toolchain))
            for validator, jobs in todo.items():
                keep = partial(_keep, stores[validator], done)
                at_once = min(self.at_once, validator.most_at_once or self.at_once)
                run_jobs(self.threads, validator, jobs, context, at_once, keep)
            for validator in unaccounted:
                files = self._trace(validator, to_trace.get(validator, ()), context, ninja)
                stores[validator].keep_built(changed, shard, files)
                built[validator] = files
        results = [result for jobs in work.values() for job in jobs for result in done[job]]
        if todo:
            results += self._changed_meanwhile(recipe, identity, {v: stores[v] for v in todo})
        facts = replace(record.facts, built_from=context.commit) if recipe else record.facts
        return LocalResults(facts, results, {p for paths in built.values() for p in paths or ()})

    def _trace(
        self, validator: Validator, jobs: Sequence[Job], context: JobContext, ninja: Ninja | None
    ) -> tuple[str, ...]:
        """The changed files that these jobs read, or that their tools are built from."""
        if not (jobs and context.toolchain):
            return ()
        source = context.source or self.fork.repo.root
        tools = list(filter(context.toolchain.has, validator.tools(jobs, source)))
        built = built_files(self.fork, self.changes, tools, ninja)
        return tuple(sorted(built | validator.inputs_read(jobs, source)))

    def _identity(self, recipe: Recipe | None) -> Identity:
        if toolchain := self.context.toolchain:
            return Identity.of(toolchain.fingerprint())
        return recipe_identity(recipe.table if recipe else None, self.fork.config_path.parent)

    def _usable_record(
        self, cache: ResultCache, recipe: Recipe | None, identity: Identity
    ) -> BuildRecord | None:
        """The build's record, or None if the recipe must run before its results are used."""
        if recipe:
            record = None if self.request.fresh else cache.build(identity)
            return record if record and not record.failure else None
        is_users = self.context.toolchain is not None
        record = BuildRecord(identity, self._facts_without_build(), time.time(), None, is_users)
        if record.facts.built_from:
            cache.keep_build(record)
        return record

    def _facts_without_build(self) -> ToolchainFacts:
        if toolchain := self.context.toolchain:
            return provenance(toolchain, self.fork.repo, self.context.commit)
        evidence = "the commands ran in a checkout of this tree"
        return ToolchainFacts(built_from=self.context.commit, evidence=evidence)

    def _unmet(self, recipe: Recipe, identity: Identity) -> BuildRecord | None:
        """The record of a build whose needs this machine does not meet."""
        failure = unmet_need(self.fork, recipe, self.context.executor)
        facts = ToolchainFacts(evidence="it cannot be built here")
        return BuildRecord(identity, facts, time.time(), failure) if failure else None

    def _build(
        self, worktree: BuildWorktree, recipe: Recipe, identity: Identity, work: Work
    ) -> tuple[BuildRecord, JobContext, Ninja | None]:
        source = worktree.source
        targets = {name for v, jobs in work.items() for name in v.extra_targets(jobs, source)}
        built = worktree.build(recipe, targets, self.request.fresh)
        if failure := built.failure:
            if start := self.changes.start:
                failure = worktree.blame(failure, recipe, targets, start.id)
            facts = ToolchainFacts(evidence="the build failed", build_log=str(built.log))
            return BuildRecord(identity, facts, time.time(), failure), self.context, None
        toolchain, evidence = toolchain_in(built.output), "syncer built it from this tree"
        facts = ToolchainFacts(
            str(toolchain.path), toolchain.version, None, evidence, str(built.log)
        )
        context = replace(self.context, toolchain=toolchain, source=source)
        return BuildRecord(identity, facts, time.time()), context, built.ninja

    def _changed_meanwhile(
        self, recipe: Recipe | None, identity: Identity, stores: Mapping[Validator, StoredResults]
    ) -> list[Result]:
        """An error if the toolchain changed during the run, and a warning if a named file did."""
        is_same = self._identity(recipe) == identity
        if self.context.toolchain and not is_same:
            detail = "it was rebuilt during the run. Run the command again"
            return [Result("toolchain", None, "toolchain", Status.ERROR, detail=detail)]
        for validator, store in stores.items():
            if not is_same or validator.settings() != store.settings:
                log.warning(
                    "A file that the config names changed while %s ran, so its results will not "
                    "be reused or proposed. Commands should write only below {build}.",
                    validator.name,
                )
        return []


def _reusable(work: Work, stores: Mapping[Validator, StoredResults]) -> dict[Job, list[Result]]:
    entries = ((job, stores[v].of(job)) for v, jobs in work.items() for job in jobs)
    # A broken machine may have been fixed since.
    done = {
        job: list(entry.results)
        for job, entry in entries
        if entry and not any(result.is_unjudged for result in entry.results)
    }
    if done:
        log.info("Reusing the results of %s. --fresh runs them again", count(len(done), "case"))
    return done


def _keep(
    store: StoredResults, done: dict[Job, list[Result]], job: Job, results: Iterable[Result]
) -> None:
    done[job] = list(results)
    store.keep(job, done[job])
