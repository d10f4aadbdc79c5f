"""Running jobs in parallel."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from syncer.phrases import count
from syncer.progress import Stage, stage
from syncer.validate.executor import BrokenError
from syncer.validate.results import Result, Status
from syncer.validate.validator import Job, JobContext, Validator

log = logging.getLogger(__name__)

# Ctrl-C may reach another thread, and then the main one sees it only when it wakes.
WAKE_SECONDS = 0.2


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
                    failed += any(result.status is Status.FAILED for result in results)
                running.update(done, len(jobs), f"{failed} failed")

    with stage(f"Running {validator.name}") as running:
        running.update(0, len(jobs))
        workers = [threads.submit(work, running) for _ in range(min(at_once, len(jobs)))]
        while busy := [worker for worker in workers if not worker.done() or worker.result()]:
            wait(busy, WAKE_SECONDS, FIRST_EXCEPTION)
