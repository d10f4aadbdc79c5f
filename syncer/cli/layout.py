"""Laying out tables and entries, within a terminal's width if there is one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from syncer.markup import escape_controls
from syncer.report.page import Block, Line, Span, TextTable, WrappedLine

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
    for line in _rendered(_text([last]), max(width - indent, 1)):
        yield [*columns, *line]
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
