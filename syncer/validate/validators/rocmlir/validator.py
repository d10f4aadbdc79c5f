"""The rocMLIR validator: a list of cases, and any sweeps."""

import threading
from collections.abc import Sequence
from pathlib import Path

from syncer.config.validators import RocmlirTable
from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.line import parse_line
from syncer.validate.executor import Executor
from syncer.validate.results import Result
from syncer.validate.store.identity import Identity
from syncer.validate.toolchain import DRIVER, GENERATOR
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.rocmlir.pipeline import Pipeline
from syncer.validate.validators.rocmlir.sweep import run_sweep

_SWEEP = "sweep "


class RocmlirValidator(Validator):
    """Has a job for each case and each sweep, on each GPU."""

    tool = GENERATOR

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
        return Identity.of(self._table.flags, machine=(self._limit, self._table.sweep_timeout))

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
            return run_sweep(job, sweep, context, pipeline, self._at_once, limit)
