"""Whether a stored result still counts: the one answer for `validate`, `propose`, `run` and `land`.

It counts for the same tree, the same build or toolchain, the same validator settings with the files
that they name, the same case, and the same place to run it.
"""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property

from syncer.files import digest
from syncer.validate.executor import Executor
from syncer.validate.results import Result, Shard
from syncer.validate.store.cache import CacheEntry, ResultCache
from syncer.validate.store.identity import Identity
from syncer.validate.validator import Job, Validator


class StoredResults:
    """One validator's results for one tree and one build."""

    def __init__(
        self, cache: ResultCache, build: Identity, validator: Validator, executor: Executor
    ) -> None:
        self.settings = validator.settings()
        self._journal = cache.journal(build.portable, validator.name, self.settings.portable)
        self._machine = digest([build.machine, self.settings.machine])
        self._executor = executor

    def of(self, job: Job) -> CacheEntry | None:
        return self._current(self._job_key(job))

    def is_outdated(self, job: Job) -> bool:
        """Whether the job has run here, and something that only this machine sees has changed."""
        return self._job_key(job) in self._entries and self.of(job) is None

    def keep(self, job: Job, results: Iterable[Result]) -> None:
        self._journal.write(
            self._job_key(job), CacheEntry(tuple(results), self._machine, time.time())
        )

    def built(self, changed: Sequence[str], shard: Shard | None = None) -> tuple[str, ...] | None:
        """Which of the changed files the validator's tools are built from, if that is stored."""
        entry = self._current(digest([changed, shard]))
        return entry.built if entry else None

    def keep_built(self, changed: Sequence[str], shard: Shard | None, built: Iterable[str]) -> None:
        entry = CacheEntry(machine=self._machine, built=tuple(built))
        self._journal.write(digest([changed, shard]), entry)

    @cached_property
    def _entries(self) -> dict[str, CacheEntry]:
        return self._journal.read()

    def _current(self, key: str) -> CacheEntry | None:
        entry = self._entries.get(key)
        return entry if entry and entry.machine == self._machine else None

    def _job_key(self, job: Job) -> str:
        return f"{job.arch} ({self._executor.place(job.arch)}) {job.case}"
