"""What a command has to say, before anyone decides how to show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from syncer.errors import SyncerError
from syncer.phrases import listing

SCHEMA = 1

Tone = Literal["plain", "good", "bad", "warning", "quiet", "strong"]


class Span(NamedTuple):
    """A piece of text in one style."""

    text: str
    tone: Tone = "plain"


Line = list[Span]


class WrappedLine(Line):
    """A line whose last span wraps below itself, in a terminal that is too narrow for it."""


@dataclass(frozen=True)
class TextTable:
    """Rows of cells, the first of them a heading. Cells wrap to fit a terminal."""

    rows: list[list[Span]]


Block = Line | TextTable


@dataclass(frozen=True)
class Page:
    """A command's result: data for JSON, and lines for a terminal."""

    data: dict[str, object]
    """For --json."""
    lines: Sequence[Block] = field(default_factory=list)
    """For a terminal."""
    error: SyncerError | None = None

    @property
    def json(self) -> dict[str, object]:
        error = self.error
        failure = {"error": {"code": error.code, "message": str(error)}} if error else {}
        return {"schema": SCHEMA, **self.data, **failure}


def line(text: str = "", tone: Tone = "plain") -> Line:
    return [Span(text, tone)]


def quoted_lines(text: str) -> list[str]:
    """A message's lines. Those after the first are another program's, and are marked so."""
    first, *rest = text.rstrip().split("\n")
    return [first, *(f"  | {other.rstrip()}" for other in rest)]


def page_of_targets(pages: Mapping[str, Page]) -> Page:
    """One command's pages for several targets, as one. The worst error is the whole page's."""
    lines: list[Block] = []
    for target, page in pages.items():
        lines += [line(), line(f"For {target}:", "strong"), *page.lines]
        lines += (line(row, "bad") for row in quoted_lines(str(page.error)) if page.error)
    data = [{"target": target, **page.json} for target, page in pages.items()]
    errors = {target: page.error for target, page in pages.items() if page.error}
    summary = None
    if worst := max(errors.values(), key=lambda error: error.status, default=None):
        summary = SyncerError(f"It stopped for {listing(errors)}. See above.")
        summary.status, summary.code = worst.status, worst.code
    return Page({"targets": data}, lines[1:], summary)
