"""The only code that prints, and how it fits tables and entries to a terminal's width."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

import typer

from syncer.credentials import without_credentials
from syncer.markup import escape_controls
from syncer.report.page import (
    Block,
    Line,
    Page,
    Span,
    TextTable,
    Tone,
    WrappedLine,
    line,
    quoted_lines,
)

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text


_GAP = 2
# With less room than this beside an entry's columns, its text goes below them.
_NARROWEST, _INDENT = 24, 4


def lay_out(block: Block, width: int | None) -> Iterator[Line]:
    """A block's lines. A plain line is never wrapped, since it may be a command to copy."""
    if isinstance(block, TextTable):
        table = TextTable(
            [[Span(escape_controls(t), tone) for t, tone in row] for row in block.rows]
        )
        lines = _aligned(table)
        if width and not all(_fits(line, width) for line in lines):
            lines = list(_folded(table, width))
        yield from lines
    elif isinstance(block, WrappedLine) and width and not _fits(block, width):
        yield from _hanging(block, width)
    else:
        yield block


def _fits(line: Line, width: int) -> bool:
    text = escape_controls("".join(span.text for span in line))
    return (len(text) if text.isascii() else _text(line).cell_len) <= width


def _aligned(table: TextTable) -> list[Line]:
    rows = table.rows
    widths = [max(len(cell.text) for cell in column) + _GAP for column in zip(*rows, strict=True)]
    widths[-1] = 0
    return [
        [Span(cell.text.ljust(width), cell.tone) for cell, width in zip(row, widths, strict=True)]
        for row in rows
    ]


def _folded(table: TextTable, width: int) -> Iterator[Line]:
    """Wrap the cells. If even their words do not fit side by side, give each cell a line."""
    from rich.table import Column
    from rich.table import Table as RichTable

    columns = list(zip(*table.rows, strict=True))
    least = [
        max((len(word) for cell in column for word in cell.text.split()), default=0)
        for column in columns
    ]
    spare = width - sum(least) - _GAP * (len(columns) - 1)
    if spare < 0:
        heading, *rows = table.rows
        for first, *cells in rows:
            yield [first]
            for name, cell in zip(heading[1:], cells, strict=True):
                yield from _hanging([Span(f"  {name.text}: ", "quiet"), cell], width)
        return
    wanted = [max(len(c.text) for c in col) - n for col, n in zip(columns, least, strict=True)]
    # Left to itself, Rich would break words in narrow columns while wide ones have room.
    widths = (
        n + spare * more // max(sum(wanted), 1) for n, more in zip(least, wanted, strict=True)
    )
    grid = RichTable.grid(*(Column(width=n, overflow="fold") for n in widths), padding=(0, _GAP))
    for row in table.rows:
        grid.add_row(*(_text([cell]) for cell in row))
    yield from _rendered(grid, width)


def _hanging(entry: Line, width: int) -> Iterator[Line]:
    *columns, last = entry
    indent = _text(columns).cell_len
    if width - indent < _NARROWEST:
        yield from filter(None, _rendered(_text(columns), width))
        columns, indent = [Span(" " * _INDENT)], _INDENT
    for row in _rendered(_text([last]), max(width - indent, 1)):
        yield [*columns, *row]
        columns = [Span(" " * indent)]


def _text(line: Line) -> "Text":
    """Spans as Rich's text, which is never read as markup. A style only carries a tone through."""
    from rich.style import Style
    from rich.text import Text

    return Text.assemble(
        *((escape_controls(text), Style(meta={"tone": tone})) for text, tone in line)
    )


def _rendered(renderable: "RenderableType", width: int) -> Iterator[Line]:
    from rich.console import Console

    console = Console(width=width, height=1)
    for segments in console.render_lines(renderable, pad=False):
        line = [
            Span(
                segment.text, segment.style.meta.get("tone", "plain") if segment.style else "plain"
            )
            for segment in segments
        ]
        while line and not line[-1].text.strip():
            line.pop()
        yield line and [*line[:-1], Span(line[-1].text.rstrip(), line[-1].tone)]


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
        sys.stdout.write(without_credentials(json.dumps(page.json, indent=2)) + "\n")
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
    text = without_credentials("\n".join(rows))
    typer.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else is_forced)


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
