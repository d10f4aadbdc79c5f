"""The validator `rocmlir`: it runs a list of cases, and any sweeps of parameterSweeps.py."""

import shlex
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from syncer.config.validators import RocmlirTable
from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.line import parse_line
from syncer.phrases import listing
from syncer.process import Finder
from syncer.validate.executor import BROKEN_MACHINE, BrokenError, Call, Executor, headline
from syncer.validate.results import Level, Result, Status
from syncer.validate.store.identity import Identity
from syncer.validate.toolchain import DRIVER, GENERATOR, SWEEPS
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.conv.base import VERSION
from syncer.validate.validators.conv.decoding import installed_decoders
from syncer.validate.validators.rocmlir.pipeline import Pipeline
from syncer.validate.validators.rocmlir.sweep_log import SweepLog

_SWEEP = "sweep "
# The script passes a case whose runner prints nothing, so it is given a runner that always prints.
_STRICT_RUNNER = """#!/bin/sh
output=$({runner} "$@"); status=$?
case $output in *[![:space:]]*) ;; *) output="the verifier printed nothing";; esac
printf '%s\\n' "$output"
exit $status
"""
# Run alone, a failing case gets a log of its own, and can be bisected without the whole sweep.
_RUN_ALONE = 200


class RocmlirValidator(Validator):
    """Has a job for each case and each sweep, on each GPU."""

    tool = GENERATOR
    may_reject = True

    def __init__(
        self, name: str, table: RocmlirTable, cases: Sequence[ConvCase], limit: float, at_once: int
    ) -> None:
        super().__init__(name)
        self._table, self._cases = table, cases
        self.own_build = table.build
        self._limit = table.timeout or limit
        self.most_at_once = self._at_once = table.jobs or at_once
        self._pipeline: tuple[JobContext, Pipeline] | None = None
        self._lock = threading.Lock()
        self._sweeping: dict[str, threading.Lock] = {}

    def settings(self) -> Identity:
        machine = self._limit, self._table.sweep_timeout, VERSION, installed_decoders()
        return Identity.of(self._table.flags, machine=machine)

    def tools(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return {GENERATOR, DRIVER}

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        wanted = [gpu for gpu in gpus if gpu in (self._table.gpus or gpus)]
        cases = dict.fromkeys(case.without_options for case in self._cases)
        named = ((str(case), case.operation, case.gpu) for case in cases)
        jobs = [
            Job(self.name, gpu, name, operation)
            for name, operation, only in named
            for gpu in wanted
            if only in (None, gpu)
        ]
        present = list(filter(executor.has, wanted))
        return jobs + [
            Job(self.name, gpu, _SWEEP + s) for s in self._table.sweeps for gpu in present
        ]

    def run(self, job: Job, context: JobContext) -> list[Result]:
        with self._lock:
            if self._pipeline is None or self._pipeline[0] is not context:
                self._pipeline = context, Pipeline(context, self._limit, self._table.flags)
            pipeline = self._pipeline[1]
        if job.operation:
            return [pipeline.run(job, parse_line(job.case)[0])]
        # A sweep fills a machine by itself.
        with self._sweeping.setdefault(context.executor.place(job.arch), threading.Lock()):
            sweep, limit = job.case.removeprefix(_SWEEP), self._table.sweep_timeout
            return _run_sweep(job, sweep, context, pipeline, self._at_once, limit)


def _run_sweep(
    job: Job, sweep: str, context: JobContext, pipeline: Pipeline, at_once: int, limit: float
) -> list[Result]:
    """Run a sweep, and return a result for the whole and one for each case that it failed."""
    build = context.tools(GENERATOR).tools[GENERATOR].parent.parent
    script = build / "bin" / SWEEPS
    if not script.is_file():
        raise BrokenError(f"there is no {script}. Build the target ci-performance-scripts")
    argv = ["python3", "-u", str(script), "-j", str(at_once), sweep, "--debug"]
    output, broken = SweepLog(), Finder(BROKEN_MACHINE)
    gpus = Finder(r"arch='[^'\n]{0,40}?(gfx[0-9a-f]+)")

    def take(chunk: bytes) -> None:
        for reader in (output, gpus, broken):
            reader.feed(chunk)

    # Inside the build, so that a launcher's machine sees it too.
    with tempfile.TemporaryDirectory(prefix=".syncer-", dir=build) as scratch:
        _copy_with_strict_runner(build, Path(scratch), pipeline.runner_path())
        strict = [*argv, "--mlir-build-dir", scratch]
        call = Call(strict, build, limit, job.arch, stdout=take, watch=broken.feed)
        ended = context.executor.run(call)
    output.close()
    if signs := broken.matches():
        raise BrokenError(f"the machine is broken: {min(signs)}", ended.log)
    if gpus.matches() and job.arch not in gpus.matches():
        raise BrokenError(f"the sweep ran on {listing(gpus.matches())}, not on {job.arch}")
    command = f"cd {shlex.quote(str(build))} && {context.executor.show(argv, job.arch)}"
    results = []
    for number, (case, detail) in enumerate(output.failures.items()):
        own = Job(job.validator, job.arch, str(case), case.operation)
        alone = pipeline.run(own, case) if number < _RUN_ALONE else None
        if alone and alone.status is Status.FAILED:
            results.append(alone)
        else:
            detail += f", though alone it is {alone.status}" if alone else ""
            results.append(
                own.result(
                    Status.FAILED, detail=detail, log=ended.log, command=command, part_of=job.case
                )
            )
    passed, invalid, failed = output.totals or (0, 0, 0)
    counts = f"{passed} passed, {invalid} invalid, {failed} failed"
    if output.totals is None or failed != output.listed or (ended.status and passed and not failed):
        problem = f"{counts}, but " if output.totals else "it printed no totals: "
        facts = {"log": ended.log, "command": command}
        whole = job.result(Status.FAILED, detail=problem + headline(SWEEPS, ended), **facts)
    elif passed:
        whole = job.result(Status.PASSED, level=Level.GPU, detail=counts)
    else:
        whole = job.result(Status.NOT_RUN, detail=f"no case of the sweep passed: {counts}")
    return [whole, *results]


def _copy_with_strict_runner(original: Path, copy: Path, runner: Path) -> None:
    """Fill `copy` with links to a build, in which the runner is replaced by a strict one."""
    for entry in original.iterdir():
        twin = copy / entry.name
        if entry == runner:
            twin.write_text(_STRICT_RUNNER.format(runner=shlex.quote(str(runner))))
            twin.chmod(0o755)
        elif entry in runner.parents:
            twin.mkdir()
            _copy_with_strict_runner(entry, twin, runner)
        elif entry != copy:
            twin.symlink_to(entry)
