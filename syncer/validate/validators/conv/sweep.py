"""The validator `sweep`: seeded random kernels of the built-in suite, within a time budget."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from syncer.config.validators import SweepTable
from syncer.conv.random_cases import random_cases
from syncer.phrases import count
from syncer.validate.executor import Executor
from syncer.validate.results import Level, Result, Status
from syncer.validate.toolchain import LLC, OPT
from syncer.validate.validator import Job, JobContext
from syncer.validate.validators.conv.validator import ConvValidator

log = logging.getLogger(__name__)

# A batch that has begun is finished, so this bounds how far the sweep overruns.
_BATCH = 4
# A compiler that fails this often has shown enough.
_MOST_FAILURES = 50


class SweepValidator(ConvValidator):
    """Runs random kernels until its time is up.

    A sweep's job names no operation. A failure's does, and runs that one kernel again.
    """

    cases_vary = True

    def __init__(self, name: str, table: SweepTable, limit: float, at_once: int) -> None:
        super().__init__(name, table, (), limit, at_once)
        self._seconds, self._seed = table.seconds, table.seed
        self._sweeping = threading.Lock()

    def may_inherit(self, result: Result) -> bool:
        return result.operation is not None

    def tools(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return {LLC, OPT}

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        name = f"random kernels for {self._seconds:g} s, seed {self._seed}"
        return [Job(self.name, gpu, name) for gpu in self.wanted(gpus)]

    def batches(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        sweeps: list[Sequence[Job]] = [[job] for job in jobs if not job.operation]
        return sweeps + super().batches([job for job in jobs if job.operation])

    def run_batch(self, jobs: Sequence[Job], context: JobContext) -> dict[Job, list[Result]]:
        if jobs[0].operation:
            return super().run_batch(jobs, context)
        with self._sweeping:  # one fills the machine
            results = self._sweep(str(jobs[0].arch), context)
        unpassed = [r for r in results if r.status in (Status.FAILED, Status.ERROR)]
        summary = _summary(jobs[0], results)
        log.info("%s on %s: %s", self.name, summary.arch, summary.detail)
        return {jobs[0]: [summary, *unpassed]}

    def _sweep(self, gpu: str, context: JobContext) -> list[Result]:
        cases, lock = random_cases(self._seed, gpu), threading.Lock()
        deadline, results = time.monotonic() + self._seconds, list[Result]()

        def work(_: int) -> None:
            while True:
                with lock:
                    jobs = [Job(self.name, gpu, str(c), c.operation) for c in islice(cases, _BATCH)]
                for batch in self._modules(jobs, _BATCH):
                    results.extend(found for [found] in self.run_batch(batch, context).values())
                failures = sum(result.status is Status.FAILED for result in results)
                if time.monotonic() > deadline or failures >= _MOST_FAILURES:
                    return

        with ThreadPoolExecutor(self.at_once) as threads:
            list(threads.map(work, range(self.at_once)))
        return sorted(results, key=lambda result: result.case)


def _summary(job: Job, results: Sequence[Result]) -> Result:
    tally = Counter(result.level or result.status for result in results)
    parts = ", ".join(f"{number} {what}" for what, number in tally.most_common())
    detail = f"{count(len(results), 'kernel')}: {parts}"
    if tally[Status.FAILED] >= _MOST_FAILURES:
        detail += ", after which it stopped"
    passes = (result for result in results if result.status is Status.PASSED)
    lowest = min(passes, key=lambda result: (result.level or Level.COMPILED).rank, default=None)
    if not lowest:
        return job.result(Status.NOT_RUN, detail=f"no kernel of the sweep passed. {detail}")
    return job.result(Status.PASSED, level=lowest.level, detail=detail, held_back=lowest.held_back)
