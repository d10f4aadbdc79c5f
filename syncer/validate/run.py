"""Validating a commit of the fork."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

from syncer.config.file import FILE_NAME
from syncer.config.validators import BUILD, CasesTable, RocmlirTable
from syncer.errors import ExternalError
from syncer.fork.fork import Fork
from syncer.git.objects import ObjectId, short
from syncer.process import Processes
from syncer.validate import shards
from syncer.validate.kept import Kept
from syncer.validate.known import KnownFailures
from syncer.validate.local import LocalRun
from syncer.validate.machines import Machines
from syncer.validate.pool import WAKE_SECONDS
from syncer.validate.provenance import provenance
from syncer.validate.results import Level, Result, Status, ToolchainFacts, Validation, worst_of_each
from syncer.validate.selection import (
    Request,
    built_in_validator,
    choose_toolchain,
    choose_validators,
    gpu_names,
    jobs_at_once,
)
from syncer.validate.toolchain import LLVMLITE, Toolchain
from syncer.validate.validator import Bench, Job, Validator


class Suite:
    """One request, ready to be run on a commit and on others that it is compared with."""

    def __init__(self, fork: Fork, request: Request, revision: str) -> None:
        self.fork, self.request, self.revision = fork, request, revision
        self.commit = fork.commit(revision)
        self.gpus = gpu_names(request.arches) or tuple(dict.fromkeys(fork.config.validation.gpus))
        self.validators = choose_validators(fork, request)
        local = [validator for validator in self.validators if not validator.is_remote]
        self.toolchain = choose_toolchain(fork, request, local, self.gpus) if local else None
        self._known = KnownFailures(fork.config.known_failure)
        if request.toolchain and not request.validators:
            self._leave_out_what_it_cannot_serve(request.toolchain)

    def validate(self, extra: Iterable[Job] = ()) -> Validation:
        return self.run(self.revision, self.commit, self.toolchain, extra=extra)

    def run(
        self,
        revision: str,
        commit: ObjectId,
        toolchain: Toolchain | None,
        only: Sequence[Job] | None = None,
        extra: Iterable[Job] = (),
    ) -> Validation:
        fork, settings = self.fork, self.fork.config.validation
        tree = fork.repo.commits("--no-walk", commit)[0].tree
        at_once = jobs_at_once(fork, self.request)
        # The processes are ended first, so that Ctrl-C does not wait for them.
        with (
            ThreadPoolExecutor(at_once + len(self.validators)) as threads,
            Processes() as processes,
        ):
            machines = Machines(processes, fork.config.launcher, settings.launch_timeout)
            bench = Bench(commit, tree, machines, toolchain)
            planned = {v: v.jobs(self.gpus, machines) for v in self.validators}
            work = self._work(planned, only, list(extra))
            facts = ToolchainFacts(built_from=commit, evidence="remote runs check their commit")
            results: list[Result] = []
            if local := {v: jobs for v, jobs in work.items() if not v.is_remote}:
                facts, results = LocalRun(fork, bench, threads, at_once, self.request.fresh).run(
                    local
                )
            results = list(self._known.mark(results))
            remote = [(v, job) for v, jobs in work.items() if v.is_remote for job in jobs]
            later, outage = _run_remotely(threads, remote, bench, results)
        results += self._known.mark(later)
        idle = [v for v, jobs in planned.items() if not jobs and only is None]
        results += (_no_cases(v) for v in idle if not self._is_for_other_gpus(v))
        names = [validator.name for validator in self.validators]
        validation = Validation(
            revision,
            commit,
            tree,
            self.request.required or Level(settings.require),
            self.gpus,
            tuple(dict.fromkeys(settings.gpus)),
            facts,
            tuple(self._with_recipe(r, commit, toolchain) for r in worst_of_each(results).values()),
            {validator.name: shards.case_lists(jobs) for validator, jobs in planned.items()},
            self.request.shard,
            tuple(name for name in fork.config.default_validators if name not in names),
            outage,
        )
        if only is None and not (self.request.cases or self.request.shard):
            Kept(fork).keep(validation, filter(machines.has, self.gpus))
        return validation

    def job_for(self, result: Result) -> Job | None:
        owners = (v for v in self.validators if v.name == result.validator and not v.is_remote)
        return next((validator.job_for(result) for validator in owners), None)

    def _work(
        self, planned: Mapping[Validator, list[Job]], only: Sequence[Job] | None, extra: list[Job]
    ) -> dict[Validator, list[Job]]:
        shard, work = self.request.shard, {}
        for validator, jobs in planned.items():
            chosen = only if only is not None else shards.deal(jobs, shard) if shard else jobs
            wanted = dict.fromkeys((*chosen, *extra))
            work[validator] = [job for job in wanted if job.validator == validator.name]
        return work

    def _is_for_other_gpus(self, validator: Validator) -> bool:
        own = self.fork.config.all_validators[validator.name].gpus
        return bool(own) and set(own).isdisjoint(self.gpus) and not self.request.validators

    def _leave_out_what_it_cannot_serve(self, toolchain: Toolchain) -> None:
        """Stock LLVM has no rocmlir-gen. A build of the commit that lacks one is incomplete."""
        able = [v for v in self.validators if v.tool is None or v.tool in toolchain.tools]
        if (
            able != self.validators
            and not provenance(toolchain, self.fork.repo, self.commit).built_from
        ):
            self.validators = able or [built_in_validator(self.fork, self.request)]

    def _with_recipe(self, result: Result, commit: ObjectId, toolchain: Toolchain | None) -> Result:
        if result.status is not Status.FAILED:
            return result
        return replace(result, reproduce=self.recipe(result, commit, toolchain))

    def recipe(self, result: Result, commit: ObjectId, toolchain: Toolchain | None) -> str:
        """The command that runs one case again."""
        argv = ["syncer", "validate", short(commit)]
        if self.fork.config_path != self.fork.repo.root / FILE_NAME:
            argv += ["--config", str(self.fork.config_path)]
        # A case that failed on a remote machine is reproduced here.
        name, tables = result.validator.rpartition("/")[2], self.fork.config.all_validators
        if name == BUILD or name not in tables:
            argv += ["--local"]
        elif result.operation and not result.part_of and isinstance(tables[name], CasesTable):
            argv += ["--validator", name, "--case", result.case]
        elif result.operation and result.url and "/" not in result.validator:
            own = (
                n
                for n in self.fork.config.default_validators
                if isinstance(tables[n], RocmlirTable)
            )
            argv += ["--validator", next(own, "rocmlir"), "--case", result.case]
        else:
            argv += ["--validator", name]
        argv += ["--arch", result.arch] if result.arch else []
        if toolchain and not result.url:
            place = toolchain.path if len(toolchain.tools) == 1 else toolchain.root
            argv += ["--toolchain", LLVMLITE if toolchain.is_from_pip else str(place)]
        return shlex.join([*argv, "--fresh"])


def _run_remotely(
    threads: ThreadPoolExecutor,
    work: Sequence[tuple[Validator, Job]],
    bench: Bench,
    local: Sequence[Result],
) -> tuple[list[Result], bool]:
    """Their results, and whether a server failed."""
    if any(result.is_new_failure for result in local):
        detail = "not started, because a local check failed"
        return [job.result(Status.NOT_RUN, detail=detail) for _, job in work], False
    results, outage = [], False
    for job, running in [(job, threads.submit(v.run, job, bench)) for v, job in work]:
        while not running.done():
            wait([running], WAKE_SECONDS)
        try:
            results += running.result()
        except ExternalError as error:
            results.append(job.result(Status.ERROR, detail=str(error)))
            outage = True
    return results, outage


def _no_cases(validator: Validator) -> Result:
    detail = "none of its cases is for these GPUs, or it needs a GPU that is not here"
    return Result(validator.name, None, validator.name, Status.NOT_RUN, detail=detail)
