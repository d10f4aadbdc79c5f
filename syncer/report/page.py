"""What a command has to say, before anyone decides how to show it."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from syncer.errors import SyncerError

SCHEMA = 1

Tone = Literal["plain", "good", "bad", "warning", "quiet", "strong"]

# Control characters, the marks that reorder text, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|(?<=#)#(?=\\[)"
)


class Span(NamedTuple):
    text: str
    tone: Tone = "plain"


Line = list[Span]


@dataclass(frozen=True)
class Page:
    data: dict[str, object]
    """For --json."""
    lines: list[Line] = field(default_factory=list)
    """For a terminal."""
    error: SyncerError | None = None

    @property
    def json(self) -> dict[str, object]:
        error = self.error
        failure = {"error": {"code": error.code, "message": str(error)}} if error else {}
        return {"schema": SCHEMA, **self.data, **failure}


def line(text: str = "", tone: Tone = "plain") -> Line:
    return [Span(text, tone)]


def inert(text: str) -> str:
    """One line of anyone's text, made harmless to a terminal and to a workflow log."""
    return _UNPRINTABLE.sub(lambda found: _escape(ord(found[0])), text)


def quoted_lines(text: str) -> list[str]:
    """A message's lines. Those after the first are another program's, and are marked so."""
    first, *rest = text.rstrip().split("\n")
    return [first, *(f"  | {other.rstrip()}" for other in rest)]


def _escape(code: int) -> str:
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"
