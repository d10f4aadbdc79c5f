"""Whether a stored result still counts: the one answer for `validate`, `propose`, `run` and `land`.

It counts for the same tree, the same build or toolchain, the same host compiler, the same validator
settings with the files and programs that they name, the same case, and the same place to run it. A
commit status carries a digest of its settings, and counts where that is the same.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from syncer.config.validators import RemoteTable
from syncer.files import digest
from syncer.validate.executor import Executor
from syncer.validate.results import Result, Status
from syncer.validate.store.cache import CacheEntry, ResultCache
from syncer.validate.store.identity import Identity
from syncer.validate.store.statuses import SETTINGS_LENGTH, GpuRecord
from syncer.validate.validator import Job, Validator


class StoredResults:
    """One validator's results for one tree and one build."""

    def __init__(
        self, cache: ResultCache, build: Identity, validator: Validator, executor: Executor
    ) -> None:
        self.settings = validator.settings()
        self._journal = cache.journal(build.portable, validator.name, self.settings.portable)
        self._machine = digest([build.machine, self.settings.machine])
        self._programs = digest([build.programs, self.settings.programs])
        self._installed = max(build.installed, self.settings.installed)
        self._executor = executor

    def of(self, job: Job) -> CacheEntry | None:
        return self._current(self._job_key(job))

    def is_outdated(self, job: Job) -> bool:
        """Whether the job has run here, and something that only this machine sees has changed."""
        return self._job_key(job) in self._entries and self.of(job) is None

    def keep(self, job: Job, results: Iterable[Result]) -> None:
        self._write(self._job_key(job), CacheEntry(tuple(results)))

    def coverage(self, changed: Sequence[str], scope: str) -> CacheEntry | None:
        """Which of the changed files were built for some `scope` of the jobs, if that is stored."""
        return self._current(digest([changed, scope]))

    def keep_coverage(self, changed: Sequence[str], scope: str, coverage: CacheEntry) -> None:
        self._write(digest([changed, scope]), coverage)

    def _write(self, key: str, entry: CacheEntry) -> None:
        stamped = replace(entry, machine=self._machine, programs=self._programs, time=time.time())
        self._journal.write(key, stamped)
        self._entries[key] = stamped

    @cached_property
    def _entries(self) -> dict[str, CacheEntry]:
        return self._journal.read()

    def _current(self, key: str) -> CacheEntry | None:
        entry = self._entries.get(key)
        if entry is None or entry.machine != self._machine:
            return None
        if entry.programs:
            return entry if entry.programs == self._programs else None
        # An entry that does not name its programs still counts if none is newer than it.
        return entry if entry.time > self._installed else None

    def _job_key(self, job: Job) -> str:
        return f"{job.arch} ({self._executor.place(job.arch)}) {job.case}"


def run_digest(table: RemoteTable, gpus: Sequence[str]) -> str:
    """The settings that a recorded remote run must have, to count for this table and these GPUs."""
    return digest([*table.run_settings, gpus])[:SETTINGS_LENGTH]


def newest_posted(
    posted: Sequence[tuple[float, GpuRecord | None]], settings: str, settings_v1: str
) -> tuple[float, GpuRecord] | None:
    """One GPU's newest status that has these settings. `posted` is oldest first, with times."""
    # The very newest may be from a config that asks for other checks.
    for age, (created, record) in enumerate(reversed(posted)):
        # The first release's settings cover less, so any later status overrules them.
        if record and (
            record.settings == settings or (age == 0 and record.settings == settings_v1)
        ):
            return created, record
    return None


def prevailing(old: GpuRecord, new: GpuRecord) -> GpuRecord:
    """The newer of two records, unless it comes from a machine that could check less."""
    is_lower = old.level is not None and (not new.level or new.level.rank < old.level.rank)
    if new.status is Status.FAILED:
        return old if old.status is Status.FAILED and is_lower else new
    ran_fewer = bool(new.not_run_mask & ~old.not_run_mask)
    is_weaker = new.status is Status.ERROR or is_lower or ran_fewer
    return old if is_weaker and old.status is not Status.ERROR else new
