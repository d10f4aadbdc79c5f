"""The only code that prints."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Iterable
from typing import Any

import typer

from syncer.markup import escape_controls
from syncer.report.page import Line, Page, Span, Tone, line, quoted_lines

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


def write(lines: Iterable[Line], err: bool = False) -> None:
    """Print lines, with their control characters escaped."""
    if rows := list(map(_row, lines)):
        typer.echo("\n".join(rows), err=err, color=False if os.environ.get("NO_COLOR") else None)


def _row(spans: Line) -> str:
    # A workflow's runner obeys a line that starts so, however it is indented.
    is_command = "".join(span.text for span in spans).lstrip().startswith("::")
    text = "".join(map(_styled, spans))
    return f"| {text}" if is_command else text


def _styled(span: Span) -> str:
    text = escape_controls(span.text)
    return typer.style(text, **_STYLES[span.tone]) if span.tone in _STYLES else text


class _ProgressHandler(logging.Handler):
    """Logs to standard error. A meter redraws one line on a terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if not getattr(record, "meter", False):
            if sys.stderr.isatty():
                typer.echo("\r\x1b[K", err=True, nl=False)
            warning = record.levelno >= logging.WARNING
            rows = quoted_lines(f"warning: {message}" if warning else f"- {message}")
            write([line(row, "warning" if warning else "quiet") for row in rows], err=True)
        elif sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 3
            end = "\r\x1b[K" if message.endswith("done.") or "Total" in message else "\r"
            typer.echo(f"  {escape_controls(message)[:width]}\x1b[K{end}", err=True, nl=False)
        elif getattr(record, "due", message.startswith("Receiving") and message.endswith("done.")):
            write([line(f"  {message}")], err=True)


def start_logging(verbose: bool) -> None:
    logger = logging.getLogger("syncer")
    logger.handlers = [_ProgressHandler()]
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
