"""The files that hold one tree's results. Losing them only costs running the cases again."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter

from syncer.files import digest, keep_newest, write_atomically
from syncer.git.objects import ObjectId
from syncer.validate.results import Result, ToolchainFacts
from syncer.validate.store.identity import Identity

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
        """The journal that these facts name, such as a build's and a validator's identities."""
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
