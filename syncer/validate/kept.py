"""The latest whole results that were built from a tree, kept for `propose`, `run` and `land`."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from syncer.config.validators import CasesTable, ConvTable, RemoteTable
from syncer.files import digest, write_atomically
from syncer.fork.fork import Fork
from syncer.git.objects import ObjectId
from syncer.validate.cases.files import read_cases
from syncer.validate.conv.suite import fingerprint
from syncer.validate.journal import Shelf
from syncer.validate.results import Result, Validation, worst_of_each

# These differ from one machine to the next, and do not change what is checked.
_OF_THE_MACHINE = {"jobs", "timeout", "sweep_timeout"}


@dataclass(frozen=True)
class GpuResults:
    results: tuple[Result, ...]
    had_gpu: bool
    time: float


_FORMAT = TypeAdapter(GpuResults)


class Kept:
    def __init__(self, fork: Fork) -> None:
        self._fork, config = fork, fork.config
        tables = {name: config.all_validators[name] for name in config.default_validators}
        self.validators = {n: t for n, t in tables.items() if not isinstance(t, RemoteTable)}

    @cached_property
    def settings(self) -> str:
        """A digest of what the config asks to be checked locally, the same on any machine."""
        home, tables = self._fork.config_path.parent, self.validators
        lists = [t.cases for t in tables.values() if isinstance(t, CasesTable)]
        return digest(
            [
                {name: table.model_dump(exclude=_OF_THE_MACHINE) for name, table in tables.items()},
                [read_cases(names, home) for names in lists],
                [known.model_dump() for known in self._fork.config.known_failure],
                [fingerprint() for table in tables.values() if isinstance(table, ConvTable)],
            ]
        )

    def keep(self, validation: Validation, within_reach: Iterable[str]) -> None:
        facts, ran, reached = validation.toolchain, validation.case_lists, set(within_reach)
        names = [name for name in self.validators if name in ran]
        if not names or not (facts.built_from or facts.build_log):
            return
        shelf = Shelf(self._fork.state_directory, validation.tree)
        for name in names:
            # A failed build is no validator's own, and stands for all of them.
            own = [
                r
                for r in validation.results
                if r.validator.partition("/")[0] not in ran.keys() - {name}
            ]
            for gpu in validation.gpus:
                part = GpuResults(
                    tuple(r for r in own if r.arch in (gpu, None)), gpu in reached, time.time()
                )
                data = _FORMAT.dump_json(part, exclude_defaults=True)
                write_atomically(self._file(shelf, name, gpu), data)

    def recall(self, tree: ObjectId, gpus: Iterable[str]) -> dict[str, GpuResults]:
        """For the GPUs on which every local validator has run."""
        shelf, found = Shelf(self._fork.state_directory, tree), {}
        for gpu in gpus if self.validators else ():
            with suppress(FileNotFoundError, ValidationError):
                files = (self._file(shelf, name, gpu) for name in self.validators)
                parts = [_FORMAT.validate_json(file.read_bytes()) for file in files]
                results = worst_of_each(result for part in parts for result in part.results)
                found[gpu] = GpuResults(
                    tuple(results.values()),
                    any(p.had_gpu for p in parts),
                    max(p.time for p in parts),
                )
        return found

    def _file(self, shelf: Shelf, name: str, gpu: str) -> Path:
        return shelf.folder / f"latest-{self.settings}-{name}-{gpu}.json"
