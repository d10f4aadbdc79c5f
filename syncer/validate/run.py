"""Validating a commit of the fork."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from syncer.config.validators import BUILD, CasesTable, CompilerTable
from syncer.errors import ExternalError
from syncer.fork.fork import Fork
from syncer.git.objects import Commit, ObjectId, short
from syncer.process import Processes
from syncer.validate.branch import BranchChanges, branch_changes
from syncer.validate.checklist import Checklist, Findings
from syncer.validate.executor import Executor
from syncer.validate.inherited import KnownFailures
from syncer.validate.local import WAKE_SECONDS, LocalRun
from syncer.validate.record import case_lists
from syncer.validate.results import (
    Level,
    Result,
    Status,
    ToolchainFacts,
    Validation,
    worst_of_each,
)
from syncer.validate.selection import (
    ValidateRequest,
    built_in_validator,
    choose_toolchain,
    choose_validators,
    gpu_names,
    jobs_at_once,
    jobs_of_shard,
    make_validators,
    with_reproducer,
    without_jobs,
)
from syncer.validate.toolchain import Toolchain, toolchain_facts
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.lit.validator import LitValidator

log = logging.getLogger(__name__)


class Suite:
    """One request, ready to be run on a commit and on others that it is compared with."""

    def __init__(self, fork: Fork, request: ValidateRequest, revision: str) -> None:
        self.fork, self.request, self.revision = fork, request, revision
        self.commit = fork.commit(revision)
        self.gpus = gpu_names(request.arches) or tuple(dict.fromkeys(fork.config.validation.gpus))
        names = choose_validators(fork, request)
        self._changes = branch_changes(fork, self._commit_of(self.commit))
        self.validators = make_validators(fork, request, names, self.commit, self._changes)
        local = [validator for validator in self.validators if not validator.is_remote]
        self.toolchain = choose_toolchain(fork, request, local, self.gpus) if local else None
        self._known = KnownFailures(fork.config.known_failure)
        if request.toolchain and not request.validators:
            self._leave_out_what_it_cannot_serve(request.toolchain)

    def validate(self, extra: Iterable[Job] = (), is_thorough: bool = False) -> Validation:
        """Judge the branch: what fails without its commits too is not blamed on them.

        A failure spares the directories of tests, unless it `is_thorough`.
        """
        found = self._run(
            self.revision, self.commit, self.toolchain, None, extra, self._changes, is_thorough
        )
        return replace(found, results=tuple(self._advised(r, found) for r in found.results))

    def compile_targets_kernels(self) -> None:
        """Run the convolutions on the target, so that `validate` can tell which kernels change."""
        tables, start = self.fork.config.all_validators, self._changes.start
        takers = [v for v in self.validators if isinstance(tables[v.name], CasesTable)]
        executor = Executor(Processes(), self.fork.config.launcher, 0)
        jobs = [job for v in takers if not v.own_build for job in v.jobs(self.gpus, executor)]
        if start and jobs and self._changes.sources and not self.toolchain:
            self._run(short(start.id), start.id, None, jobs, (), BranchChanges(), True)

    def _advised(self, result: Result, validation: Validation) -> Result:
        """The result, with the likely cure if it is of a build that only the branch breaks."""
        start, build_log = self._changes.start, validation.toolchain.build_log
        if not (result.validator == BUILD and result.is_new_failure and start and build_log):
            return result
        # Few validations need the code that picks.
        from syncer.validate.series_build import with_likely_needs

        return with_likely_needs(self.fork, result, Path(build_log), start.id, self.revision)

    def run(
        self,
        revision: str,
        commit: ObjectId,
        toolchain: Toolchain | None,
        only: Sequence[Job] | None = None,
    ) -> Validation:
        """Run the cases on any commit, with the branch's changed files, and excuse nothing."""
        changes = replace(self._changes, start=None, problem=None)
        found = self._run(revision, commit, toolchain, only, (), changes, is_thorough=True)
        return replace(found, unchecked=(), change_is_unchecked=False)

    def _run(
        self,
        revision: str,
        commit: ObjectId,
        toolchain: Toolchain | None,
        only: Sequence[Job] | None,
        extra: Iterable[Job],
        changes: BranchChanges,
        is_thorough: bool,
    ) -> Validation:
        fork, request, settings = self.fork, self.request, self.fork.config.validation
        tested, at_once = self._commit_of(commit), jobs_at_once(fork, request)
        # The processes are ended first, so that Ctrl-C does not wait for them.
        with (
            ThreadPoolExecutor(at_once + len(self.validators)) as threads,
            Processes() as processes,
        ):
            executor = Executor(processes, fork.config.launcher, settings.launch_timeout)
            planned = {v: v.jobs(self.gpus, executor) for v in self.validators}
            work = self._work(planned, only, list(extra))
            evidence = "remote runs check their commit"
            found = Findings(ToolchainFacts(built_from=commit, evidence=evidence))
            if local := {v: jobs for v, jobs in work.items() if not v.is_remote}:
                is_some = only is not None or request.cases
                scope = "some cases" if is_some else str(request.shard or "")
                checklist = Checklist(fork, tested, changes, local, request.quick, is_thorough)
                with LocalRun(
                    fork, executor, threads, toolchain, at_once, request.fresh, scope
                ) as run:
                    found = self._fill_in(checklist, run)
            remote = [(v, job) for v, jobs in work.items() if v.is_remote for job in jobs]
            context = JobContext(commit, tested.tree, executor, toolchain)
            later, outage = _run_remotely(threads, remote, context, found.results)
        results = [*found.results, *self._known.mark(later)]
        if only is None:
            results += without_jobs(fork, planned, self.gpus, bool(request.validators))
        if self._is_about_no_gpu and not results:
            name, detail = self.validators[0].name, "the branch adds or changes no test"
            results.append(Result(name, None, name, Status.NOT_RUN, detail=detail))
        results = list(worst_of_each(results).values())
        names = [validator.name for validator in self.validators]
        left_out = [name for name in fork.config.default_validators if name not in names]
        # A remote run builds the commit in its own way, and answers for that.
        is_whole = not (remote or request.cases)
        tables = fork.config.all_validators
        compiled_by_the_fork = any(
            isinstance(tables.get(result.validator), CompilerTable)
            for result in results
            if result.status in (Status.PASSED, Status.FAILED)
        )
        return Validation(
            revision,
            commit,
            tested.tree,
            request.required or Level(settings.require),
            () if self._is_about_no_gpu else self.gpus,
            tuple(dict.fromkeys(settings.gpus)),
            found.facts,
            tuple(with_reproducer(fork, result, commit, toolchain) for result in results),
            {validator.name: case_lists(jobs) for validator, jobs in planned.items()},
            request.shard,
            (*left_out, *found.left_out),
            outage,
            () if request.cases else found.unchecked,
            change_is_unchecked=found.change_is_unchecked and is_whole,
            only_own_kernels=bool(request.cases) and not compiled_by_the_fork,
            allows_less=request.required is Level.COMPILED,
        )

    def _fill_in(self, checklist: Checklist, run: LocalRun) -> Findings:
        found = checklist.fill_in(run)
        if any(result.is_new_failure and result.validator != BUILD for result in found.results):
            run.return_to(checklist.commit)
        if self.request.validators:
            # A validator that was asked for by name cannot be left for another machine.
            found.results = [
                replace(r, optional=False, pending=None) if r.could_not_be_built else r
                for r in found.results
            ]
        return found

    @property
    def _is_about_no_gpu(self) -> bool:
        """Whether only lit runs, and no level is asked of any GPU."""
        is_lit = all(isinstance(validator, LitValidator) for validator in self.validators)
        is_floor_low = self.request.validators or self.fork.config.validation.require == "compiled"
        return is_lit and bool(is_floor_low) and not self.request.required

    def _commit_of(self, commit: ObjectId) -> Commit:
        return self.fork.repo.commits("--no-walk", commit)[0]

    def job_for(self, result: Result) -> Job | None:
        """The least that must run here to get a result again. None if no local validator can."""
        owners = (v for v in self.validators if v.name == result.validator and not v.is_remote)
        return next((validator.job_for(result) for validator in owners), None)

    def _work(
        self, planned: Mapping[Validator, list[Job]], only: Sequence[Job] | None, extra: list[Job]
    ) -> dict[Validator, list[Job]]:
        shard, work = self.request.shard, {}
        for validator, jobs in planned.items():
            chosen = only if only is not None else jobs_of_shard(jobs, shard) if shard else jobs
            wanted = dict.fromkeys((*chosen, *extra))
            work[validator] = [job for job in wanted if job.validator == validator.name]
        return work

    def _leave_out_what_it_cannot_serve(self, toolchain: Toolchain) -> None:
        """Drop the validators whose tools a toolchain lacks, unless it is a build of the commit."""
        able = [v for v in self.validators if v.can_use(toolchain)]
        if (
            able != self.validators
            and not toolchain_facts(toolchain, self.fork.repo, self.commit).built_from
        ):
            self.validators = able or [built_in_validator(self.fork, self.request)]


def _run_remotely(
    threads: ThreadPoolExecutor,
    work: Sequence[tuple[Validator, Job]],
    context: JobContext,
    local: Sequence[Result],
) -> tuple[list[Result], bool]:
    """Run the remote jobs unless a local one failed. Also returns whether a server failed."""
    if any(result.is_new_failure for result in local):
        detail = "not started, because a local check failed"
        return [job.result(Status.NOT_RUN, detail=detail) for _, job in work], False
    results, outage = [], False
    for job, running in [(job, threads.submit(v.run, job, context)) for v, job in work]:
        while not running.done():
            wait([running], WAKE_SECONDS)
        try:
            results += running.result()
        except ExternalError as error:
            results.append(job.result(Status.ERROR, detail=str(error)))
            outage = True
    return results, outage
