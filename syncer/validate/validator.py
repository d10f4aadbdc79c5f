"""The interface that every validator has."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from syncer.files import stamp
from syncer.git.objects import ObjectId
from syncer.validate.machines import BrokenError, Machines
from syncer.validate.results import Result, Status
from syncer.validate.toolchain import Toolchain

_MOST_INPUTS = 5000


@dataclass(frozen=True, slots=True)
class Job:
    """The unit that is run, stored and dealt to a shard."""

    validator: str
    arch: str | None
    case: str
    operation: str | None = None

    def result(self, status: Status, **facts: Any) -> Result:
        return Result(
            self.validator, self.arch, self.case, status, operation=self.operation, **facts
        )


@dataclass(frozen=True)
class Bench:
    """What a job runs with."""

    commit: ObjectId
    tree: ObjectId
    machines: Machines
    toolchain: Toolchain | None = None
    source: Path | None = None
    """A checkout of the commit, if a validator needs one."""

    def tools(self, *needed: str) -> Toolchain:
        """The toolchain, which must have these programs."""
        if self.toolchain is None:
            raise BrokenError(
                "there is no toolchain. Add [build] to the config, or pass --toolchain"
            )
        if missing := [name for name in needed if name not in self.toolchain.tools]:
            raise BrokenError(
                f"there is no {missing[0]} in {self.toolchain.root}. Have [build] make it, or "
                "pass a --toolchain that has it"
            )
        return self.toolchain


class Validator(ABC):
    is_remote = False
    needs_source = False
    tool: str | None = None
    """The program without which a toolchain is of no use to it."""
    most_at_once: int | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def jobs(self, gpus: Sequence[str], machines: Machines) -> list[Job]:
        """Known before any build, so that stored results can spare one."""

    @abstractmethod
    def run(self, job: Job, bench: Bench) -> list[Result]:
        """Called from many threads. Raises BrokenError if the machine is at fault."""

    def settings(self) -> object:
        """Whatever decides a result, besides the tree, the toolchain and the job."""
        return None

    def job_for(self, result: Result) -> Job:
        """The least that must be run to get a result again."""
        if result.part_of:
            return Job(self.name, result.arch, result.part_of)
        return Job(self.name, result.arch, result.case, result.operation)


def fill_in(word: str, values: Mapping[str, object]) -> str:
    """Replace the placeholders in one pass. Other braces stay."""
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), word)


def outside_inputs(words: Iterable[str], home: Path, folders: bool) -> list[object]:
    """The state of the files that a command names outside the tree, which change without it."""
    stamps: list[object] = []
    for path in (Path(fill_in(word, {"fork": home})) for word in words):
        with suppress(OSError):  # a long word is no file's name
            if path.is_absolute() and path.is_file():
                stamps.append(stamp(path))
            elif path.is_absolute() and folders and path.is_dir():
                files = (f for f in path.rglob("*") if "__pycache__" not in f.parts and f.is_file())
                inside = sorted(islice(files, _MOST_INPUTS))
                # A folder too large to look through is taken to have changed.
                stamps += map(stamp, inside) if len(inside) < _MOST_INPUTS else [time.time()]
    return stamps
