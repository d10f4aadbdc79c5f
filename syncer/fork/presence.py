"""The one answer to "does the fork have it?"."""

from enum import StrEnum
from typing import NamedTuple

from syncer.git.objects import ObjectId


class Presence(StrEnum):
    """How the fork stands with a change. The values are those of `status`."""

    ABSENT = "absent"
    BASE = "base"
    PICKED = "picked"
    PARTIAL = "partial"
    OUTDATED = "outdated"
    """It holds a version that upstream has reverted or replaced."""
    REVERTED = "reverted"
    """The fork, or its base, took the change and undid it."""
    UNKNOWN = "unknown"

    @property
    def is_held(self) -> bool:
        return self in (Presence.BASE, Presence.PICKED)


class ChangeStatus(NamedTuple):
    """A presence, with the evidence for it."""

    presence: Presence
    evidence: str = ""
    outdated: ObjectId | None = None
    """The version that the fork holds, if upstream has since reverted it."""
    replaced_by: tuple[ObjectId, ...] = ()
    """The upstream commits whose pick took it out of the fork."""

    @property
    def is_held(self) -> bool:
        return self.presence.is_held
