"""What a commit status records: one GPU's local results, or one attempt at a remote run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from syncer.validate.results import Level, Status

SETTINGS_LENGTH = 8

Phase = Literal["claimed", "started", "refused", "lost", "error", "failed", "passed"]

_STATES: dict[Phase, str] = {
    "claimed": "pending",
    "started": "pending",
    "failed": "failure",
    "passed": "success",
}


@dataclass(frozen=True)
class GpuRecord:
    """All the local validators' results for one GPU."""

    settings: str
    """A digest of what was checked. The record counts only for a config that has the same."""
    status: Status
    level: Level | None
    """That which a pass reached, or that at which a failure was seen."""
    tally: Mapping[str, str] = field(default_factory=dict)
    """For each operation or validator, `passed/all`."""
    mix: Mapping[Level, int] = field(default_factory=dict)
    """If its passes are at several levels, how many are at each."""
    inherited: int = 0
    unchecked: int = 0
    """How many of the branch's changed files nothing checked."""
    unchecked_mask: int = 0
    """Which they are. 0 if there was no room to say."""
    change_is_unchecked: bool = False
    not_run_mask: int = 0
    """Which of the local validators could not be built on that machine."""
    checked_less: int = 0
    """How many kernels were checked less than on the target."""
    changed_kernels: tuple[int, int] | None = None
    """How many kernels have other code than on the target, and how many could be compared."""

    @property
    def mix_words(self) -> list[str]:
        return [f"{number} at {level}" for level, number in self.mix.items()]


@dataclass(frozen=True)
class RunRecord:
    """One attempt at a remote run."""

    attempt: int
    ticket: str
    phase: Phase = "claimed"
    """`claimed` means that nobody knows yet whether its trigger reached the server."""
    words: str = "Starting"
    url: str | None = None
    claimed_at: float = 0
    level: Level | None = None
    passed_on: tuple[str, ...] = ()

    @property
    def state(self) -> str:
        return _STATES.get(self.phase, "error")
