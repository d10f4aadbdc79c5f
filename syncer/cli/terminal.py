"""The only code that prints."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TextIO

import typer

from syncer.cli.layout import lay_out
from syncer.markup import escape_controls
from syncer.report.page import Block, Line, Page, Span, Tone, line, quoted_lines

_STYLES: dict[Tone, dict[str, Any]] = {
    "good": {"fg": "green"},
    "bad": {"fg": "red"},
    "warning": {"fg": "yellow"},
    "quiet": {"dim": True},
    "strong": {"bold": True},
}


def show(page: Page, as_json: bool) -> int:
    """Print a command's result, and return its exit status."""
    error = page.error
    if as_json:
        json.dump(page.json, sys.stdout, indent=2)
        typer.echo()
    else:
        write(page.lines)
    if error:
        first, *rest = quoted_lines(str(error))
        gap = [line()] if page.lines and not as_json else []
        write([*gap, [Span("syncer: ", "bad"), Span(first)], *map(line, rest)], err=True)
    return error.status if error else 0


def warn(message: str) -> None:
    write([line(row, "warning") for row in quoted_lines(f"warning: {message}")], err=True)


def write(blocks: Iterable[Block], err: bool = False) -> None:
    """Print blocks, with their control characters escaped."""
    width = _width(sys.stderr if err else sys.stdout)
    if rows := [_row(line) for block in blocks for line in lay_out(block, width)]:
        relay(rows, err)


def relay(rows: Iterable[str], err: bool = False) -> None:
    """Print rows that are escaped and styled already, as another run of syncer's are."""
    is_forced = True if os.environ.get("FORCE_COLOR") else None
    typer.echo("\n".join(rows), err=err, color=False if os.environ.get("NO_COLOR") else is_forced)


def _width(stream: TextIO) -> int | None:
    """The terminal's width. A file or a pipe has none, unless COLUMNS gives one."""
    with suppress(KeyError, ValueError):
        if (columns := int(os.environ["COLUMNS"])) > 0:
            return columns
    with suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or None
    return None


def _row(spans: Line) -> str:
    # A workflow's runner obeys a line that starts so, however it is indented.
    is_command = "".join(span.text for span in spans).lstrip().startswith("::")
    text = "".join(map(_styled, spans))
    return f"| {text}" if is_command else text


def _styled(span: Span) -> str:
    text = escape_controls(span.text)
    return typer.style(text, **_STYLES[span.tone]) if span.tone in _STYLES else text
