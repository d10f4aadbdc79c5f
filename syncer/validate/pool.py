"""Running jobs in parallel, with a progress bar."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from syncer.phrases import count
from syncer.validate.executor import BrokenError
from syncer.validate.results import Result, Status
from syncer.validate.validator import Job, JobContext, Validator

log = logging.getLogger(__name__)

# Ctrl-C may reach another thread, and then the main one sees it only when it wakes.
WAKE_SECONDS = 0.2

_BAR_WIDTH = 24
_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 60


def run_jobs(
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
    progress = _ProgressBar(validator.name, len(jobs))

    def work() -> None:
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
                    progress.advance(any(result.status is Status.FAILED for result in results))

    workers = [threads.submit(work) for _ in range(min(at_once, len(jobs)))]
    while busy := [worker for worker in workers if not worker.done() or worker.result()]:
        wait(busy, WAKE_SECONDS, FIRST_EXCEPTION)


class _ProgressBar:
    def __init__(self, name: str, total: int) -> None:
        self._name, self._total = name, total
        self._done = self._failed = 0
        self._drawn, self._logged = 0.0, time.monotonic()
        log.info("Running %s of %s", count(total, "case"), name)

    def advance(self, failed: bool) -> None:
        self._done += 1
        self._failed += failed
        now, is_last = time.monotonic(), self._done == self._total
        if now - self._drawn < _REDRAW_SECONDS and not is_last:
            return
        bar = ("#" * (_BAR_WIDTH * self._done // self._total)).ljust(_BAR_WIDTH, "-")
        text = f"{self._name} [{bar}] {self._done}/{self._total}, {self._failed} failed"
        is_due = now - self._logged > _LOG_SECONDS
        self._drawn, self._logged = now, now if is_due else self._logged
        log.info("%s", f"{text}, done." if is_last else text, extra={"meter": True, "due": is_due})
