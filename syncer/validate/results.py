"""What a validation found, and the verdict that follows from it."""

from dataclasses import dataclass
from enum import StrEnum

from syncer.git.objects import ObjectId
from syncer.validate.toolchain import Toolchain


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    """The case could not be judged, through no fault of the code under test."""


class Level(StrEnum):
    """How far a case got, from least to most."""

    COMPILED = "compiled"
    EMULATED = "emulated"
    GPU = "gpu"

    def reaches(self, floor: "Level") -> bool:
        return list(Level).index(self) >= list(Level).index(floor)


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCOMPLETE = "incomplete"


@dataclass(frozen=True)
class Result:
    validator: str
    arch: str
    case: str
    status: Status
    level: Level | None
    detail: str
    log: str = ""


@dataclass(frozen=True)
class Provenance:
    built_from: ObjectId | None
    evidence: str


@dataclass(frozen=True)
class Validation:
    revision: str
    commit: ObjectId
    tree: ObjectId
    toolchain: Toolchain
    provenance: Provenance
    required: Level
    results: tuple[Result, ...]

    @property
    def shortfalls(self) -> list[Result]:
        return [
            result
            for result in self.results
            if result.status is not Status.PASSED
            or not (result.level and result.level.reaches(self.required))
        ]

    @property
    def verdict(self) -> Verdict:
        if any(result.status is Status.FAILED for result in self.results):
            return Verdict.FAILED
        return Verdict.INCOMPLETE if self.shortfalls or not self.results else Verdict.PASSED
