"""A pick's plan, with the follow-ups and the prerequisites that it leaves out or takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from syncer.fork.trailers import Purpose
from syncer.git.objects import ObjectId, short
from syncer.phrases import count
from syncer.sequencer.steps import Cause, Plan
from syncer.upstream.citations import Mention


@dataclass(frozen=True)
class Fix(Mention):
    """A later upstream commit that says it fixes or follows another."""

    follows: ObjectId
    partial_revert: bool

    @property
    def relation(self) -> str:
        return f"{'partly reverts' if self.partial_revert else 'follows up'} {short(self.follows)}"


@dataclass(frozen=True)
class AbsentBug:
    """A wanted fix of code that the fork lacks."""

    commit: ObjectId
    evidence: str


@dataclass(frozen=True)
class Prerequisite(Mention):
    """An earlier upstream commit without which another does not apply, or does not compile."""

    needed_by: ObjectId
    tests_only: bool
    name: str | None = None
    """The name or file that it supplies, if it is a build that needs it."""
    lines: int | None = None
    """How many lines it adds and removes. Not counted for one that a build needs."""


@dataclass(frozen=True)
class Obstacle:
    """Why no set of earlier commits was found for a commit of the series."""

    commit: ObjectId
    at: ObjectId
    """The commit that still conflicts: the same one, or one that it needs."""
    paths: tuple[str, ...]
    patches: tuple[ObjectId, ...]
    """The fork's commits that are in the way."""
    bound_hit: bool
    causes: tuple[Cause, ...] = ()
    """Where each of `patches` is in the way, and what it is."""


@dataclass(frozen=True)
class Needs:
    """The result of a search for prerequisites."""

    prerequisites: tuple[Prerequisite, ...]
    obstacles: tuple[Obstacle, ...]
    test_globs: tuple[str, ...]
    """Excluding these spares the prerequisites that are for tests only."""
    bound: int
    taken: bool = False
    own_tests: tuple[str, ...] = ()
    """The wanted commits' own tests that `test_globs` leave out too."""
    files: int = 0
    """How many files the prerequisites edit."""
    wanted_lines: int = 0
    """How many lines the commits that need them add and remove."""

    @property
    def size(self) -> str:
        """What the prerequisites would bring, in words."""
        lines = count(sum(needed.lines or 0 for needed in self.prerequisites), "changed line")
        return f"{lines} in {count(self.files, 'file')}, for a change of {self.wanted_lines}"


@dataclass(frozen=True)
class Build:
    """How one build ended. A `broken` one is the fault of the machine or the target."""

    status: Literal["built", "failed", "broken", "not-run"]
    detail: str = ""
    log: str = ""


class Builder(Protocol):
    """Builds the fork's commits."""

    def build(self, commit: ObjectId, blame: bool) -> Build:
        """Build a commit. With `blame`, a failure that the target shares counts as `broken`."""

    def fork_point(self, commit: ObjectId) -> ObjectId:
        """The target's commit from which the given commit branches off."""


@dataclass(frozen=True)
class BuildSearch:
    """The build of a plan's steps, and what the search for commits that it needs came to."""

    result: Build
    builds: int = 0
    taken: tuple[Prerequisite, ...] = ()
    likely: tuple[Prerequisite, ...] = ()
    """What --with-deps would try first."""
    tried: tuple[Prerequisite, ...] = ()
    """The guesses of a search that failed. None of them is among the steps."""
    last_error: str = ""
    """What was still wrong in the last build of a search that failed."""
    bound_hit: bool = False


@dataclass(frozen=True)
class PickPlan(Plan):
    """A plan of picks, with advice on what else to take."""

    fixes: tuple[Fix, ...] = ()
    """The follow-ups that the steps leave out."""
    needs: Needs | None = None
    """The search for prerequisites, which is made only if the named commits conflict."""
    build: BuildSearch | None = None
    """What came of building the steps, with --build."""
    absent_bugs: tuple[AbsentBug, ...] = ()


T = TypeVar("T")


def grouped(
    picks: Sequence[T],
    commit_of: Callable[[T], ObjectId],
    purpose_of: Callable[[T], Purpose | None],
) -> list[tuple[T, list[T]]]:
    """Group picks under the wanted pick that they are prerequisites or follow-ups of.

    The order is kept. A pick for the sake of a commit that is not among them stands alone.
    """
    place = {commit_of(pick): index for index, pick in enumerate(picks)}

    def head(index: int) -> int:
        trail = [index]
        while (purpose := purpose_of(picks[trail[-1]])) and purpose.commit in place:
            # Trailers can be edited, so they may go round in a circle.
            if place[purpose.commit] in trail:
                return index
            trail.append(place[purpose.commit])
        return trail[-1]

    heads = list(map(head, range(len(picks))))
    groups: dict[int, list[T]] = {index: [] for index in sorted(set(heads))}
    for index, pick in enumerate(picks):
        if heads[index] != index:
            groups[heads[index]].append(pick)
    return [(picks[index], rest) for index, rest in groups.items()]
