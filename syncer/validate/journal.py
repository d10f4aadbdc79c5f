"""Results kept as they come, so that a run can be reused or resumed.

A file belongs to one tree, toolchain and validator. Losing it only costs running the cases again.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from syncer.files import digest, keep_newest, write_atomically
from syncer.git.objects import ObjectId
from syncer.validate.results import Result, ToolchainFacts

_KEPT_TREES = 200

_ENTRY = TypeAdapter(tuple[str, list[Result]])
_FACTS = TypeAdapter(ToolchainFacts)


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def read(self) -> dict[str, list[Result]]:
        entries = {}
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            for line in filter(bytes.strip, file):
                with suppress(ValidationError):  # a line that a kill cut short
                    key, results = _ENTRY.validate_json(line)
                    entries[key] = [replace(result, reused=True) for result in results]
        return {key: results for key, results in entries.items() if results}

    def write(self, key: str, results: Sequence[Result]) -> None:
        """No results withdraw the earlier ones."""
        entry = _ENTRY.dump_json((key, list(results)), exclude_defaults=True)
        with self._lock, self._path.open("ab", buffering=0) as file:
            file.write(b"\n" + entry)


class Shelf:
    """Everything that is kept about one tree."""

    def __init__(self, state: Path, tree: ObjectId) -> None:
        self.folder = state / "results" / tree
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.touch()
        keep_newest(self.folder.parent.iterdir(), _KEPT_TREES)

    def journal(self, *owners: object) -> Journal:
        return Journal(self.folder / f"{digest([_version(), *owners])}.jsonl")

    def facts(self, recipe: str) -> ToolchainFacts | None:
        with suppress(FileNotFoundError, ValidationError):
            return _FACTS.validate_json((self.folder / f"{recipe}.json").read_bytes())
        return None

    def keep_facts(self, recipe: str, facts: ToolchainFacts | None) -> None:
        """Without them, the tree must be built before any of its results is used again."""
        if facts:
            write_atomically(self.folder / f"{recipe}.json", _FACTS.dump_json(facts))
        else:
            (self.folder / f"{recipe}.json").unlink(missing_ok=True)


@cache
def _version() -> str:
    """Another release may judge differently."""
    return version("upstream-syncer")
