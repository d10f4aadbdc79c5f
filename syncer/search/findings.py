"""What `find-fix` found: the cures, and what it learned about each failure."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from syncer.git.objects import Commit, ObjectId
from syncer.pick.plan import PickPlan
from syncer.upstream.citations import Mention
from syncer.validate.results import Result, Validation


@dataclass(frozen=True)
class Cure(Mention):
    """A change, and the cases that fail without it."""

    cases: tuple[str, ...]
    rests_on: int = 0
    """How many earlier commits come with it as a run, of which it may not need all."""


@dataclass
class Finding:
    """What the search learned about one failure, besides its cure."""

    failure: Result
    is_cured: bool = False
    hidden_by: list[Mention] = field(default_factory=list)
    """The changes with which the case is not applicable or not checked."""
    caused_by: list[Commit] = field(default_factory=list)
    """The fork's patch with which the case starts to fail, or those among which it does."""
    fails_at_tip: bool | None = None
    """Whether it fails on upstream's tip too. None if that was not tried, or could not be told."""
    unpicked: list[Mention] = field(default_factory=list)
    """The commits with which it passes upstream, if they could not be made to cure the fork."""


@dataclass(frozen=True)
class SideEffects:
    """What a cure does to the built-in kernels that did not fail."""

    compared: int
    changed: int
    broken: tuple[Result, ...]

    @property
    def is_wide(self) -> bool:
        """Whether so much code changes that the bug may only have moved."""
        return self.changed > max(1, self.compared // 4)


@dataclass(frozen=True)
class FixSearch:
    """The result of `find-fix`."""

    start: Validation
    builds: int
    findings: Sequence[Finding] = ()
    cures: Sequence[Cure] = ()
    plan: PickPlan | None = None
    proved_on: ObjectId | None = None
    """The draft of the plan that was built."""
    tip: ObjectId | None = None
    """The last upstream commit that was searched."""
    side_effects: SideEffects | None = None
    is_cut_short: bool = False
    """Whether the search ran out of builds."""
