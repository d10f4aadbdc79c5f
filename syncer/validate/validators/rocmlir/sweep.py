"""Running parameterSweeps.py, without believing more than it checked."""

import shlex
import tempfile
from pathlib import Path

from syncer.phrases import listing
from syncer.validate.executor import BROKEN_MACHINE, BrokenError, Call, headline
from syncer.validate.results import Level, Result, Status
from syncer.validate.streams import Finder
from syncer.validate.toolchain import GENERATOR, SWEEPS
from syncer.validate.validator import Job, JobContext
from syncer.validate.validators.rocmlir.pipeline import Pipeline
from syncer.validate.validators.rocmlir.sweep_log import SweepLog

# The script passes a case whose runner prints nothing, so it is given a runner that always prints.
_STRICT_RUNNER = """#!/bin/sh
output=$({runner} "$@"); status=$?
case $output in *[![:space:]]*) ;; *) output="the verifier printed nothing";; esac
printf '%s\\n' "$output"
exit $status
"""
# Run alone, a failing case gets a log of its own, and can be bisected without the whole sweep.
_RUN_ALONE = 200


def run_sweep(
    job: Job, sweep: str, context: JobContext, pipeline: Pipeline, at_once: int, limit: float
) -> list[Result]:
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
        ended = context.executor.run(Call(strict, build, limit, job.arch, None, take, broken.feed))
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
    """Links to everything, but for the directories on the way to the runner."""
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
