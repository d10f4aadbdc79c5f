"""The files that hold one tree's results, and whether a stored result still counts.

It counts for the same tree, the same build or toolchain, the same host compiler, the same validator
settings with the files and programs that they name, the same case, and the same place to run it. A
commit status carries a digest of its settings, and counts where that is the same. Losing the files
only costs running the cases again.
"""

import json
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter

from syncer.config.validators import RemoteTable
from syncer.files import digest, keep_newest, write_atomically
from syncer.git.objects import ObjectId
from syncer.validate.executor import Executor
from syncer.validate.results import Result, Status, ToolchainFacts
from syncer.validate.store.identity import Identity
from syncer.validate.store.statuses import SETTINGS_LENGTH, GpuRecord
from syncer.validate.validator import Job, Validator

_KEPT_TREES = 200
_FORMAT = 2


@dataclass(frozen=True)
class CacheEntry:
    """What is stored for one job."""

    results: tuple[Result, ...] = ()
    machine: str = ""
    """The machine's part of the identity that they were made with."""
    time: float = 0
    built: tuple[str, ...] = ()
    """Which changed files a validator's build covers. Such an entry has no results."""
    is_exact: bool = False
    """Whether the build itself told which files those are."""
    programs: str = ""
    """The programs' part of the identity. Empty in an entry from before that was recorded."""


@dataclass(frozen=True)
class BuildRecord:
    """The record that a tree was built, or that its build failed."""

    identity: Identity
    facts: ToolchainFacts
    time: float
    failure: Result | None = None
    is_users: bool = False
    """The toolchain is one that the user built, and not the outcome of a recipe."""


_ENTRY = TypeAdapter(tuple[str, CacheEntry])
_BUILD = TypeAdapter(BuildRecord)


class Journal:
    """Entries by key, appended as they come so that a kill loses none. The last one stands."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def read(self) -> dict[str, CacheEntry]:
        entries = {}
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            for line in filter(bytes.strip, file):
                with suppress(ValueError):  # a line that a kill cut short
                    key, entry = _ENTRY.validate_python(json.loads(line))
                    reused = tuple(replace(result, reused=True) for result in entry.results)
                    entries[key] = replace(entry, results=reused)
        return entries

    def write(self, key: str, entry: CacheEntry) -> None:
        line = _json(_ENTRY.dump_python((key, entry), exclude_defaults=True))
        with self._lock, self._path.open("ab", buffering=0) as file:
            file.write(b"\n" + line)


class ResultCache:
    """Everything that is stored about one tree."""

    def __init__(self, state: Path, tree: ObjectId) -> None:
        self._directory = state / "results" / tree
        self._directory.mkdir(parents=True, exist_ok=True)
        self._directory.touch()
        keep_newest(self._directory.parent.iterdir(), _KEPT_TREES)

    @property
    def is_empty(self) -> bool:
        return not any(self._directory.iterdir())

    def journal(self, *owners: object) -> Journal:
        """The journal of the results that belong to `owners`, such as a build and a validator."""
        return Journal(self._directory / f"{digest([_release(), *owners])}.jsonl")

    def builds(self) -> list[BuildRecord]:
        records = []
        for path in self._directory.glob("build-*.json"):
            with suppress(FileNotFoundError, ValueError):
                records.append(_BUILD.validate_python(json.loads(path.read_bytes())))
        return records

    def build(self, identity: Identity) -> BuildRecord | None:
        return next((record for record in self.builds() if record.identity == identity), None)

    def keep_build(self, record: BuildRecord) -> None:
        write_atomically(self._build_file(record.identity), _json(_BUILD.dump_python(record)))

    def forget_build(self, identity: Identity) -> None:
        """Drop a build's record, so that the tree is built before its results are used again."""
        self._build_file(identity).unlink(missing_ok=True)

    def _build_file(self, identity: Identity) -> Path:
        return self._directory / f"build-{identity.portable}.json"


def _json(record: object) -> bytes:
    # pydantic's own JSON refuses a path that is not UTF-8.
    return json.dumps(record).encode()


@cache
def _release() -> tuple[int, str]:
    """The cache's format and syncer's version, since another release may judge differently."""
    return _FORMAT, version("upstream-syncer")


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
