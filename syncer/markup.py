"""Anyone's text, made to stay text in a terminal, a workflow log and GitHub's Markdown."""

import re
from collections.abc import Sequence
from urllib.parse import quote

# Control characters, the marks that reorder text, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|(?<=#)#(?=\\[)"
)
# GitHub links these even when they are escaped, and notifies people. It leaves code alone.
_LINKED = re.compile(r"((?:https?://|www\.)\S+|[\w./-]*[@#][\w./-]*\w|\bGH-\d+)", re.IGNORECASE)
_SPECIAL = re.compile(r"[\\`*_\[\]<>~&$#!]|^[-+=:]|^\d+[.)](?= |$)|(?<=:)(?=\w+:)")


def escape_controls(text: str) -> str:
    """One line of anyone's text, made harmless to a terminal and to a workflow log."""
    return _UNPRINTABLE.sub(lambda found: _code_point(ord(found[0])), text)


def prose(text: str) -> str:
    """Anyone's text as one line of Markdown that shows it literally."""
    parts = _LINKED.split(escape_controls(" ".join(text.split())))
    return "".join(
        code(part) if is_linked % 2 else _SPECIAL.sub(lambda found: _escaped(found[0]), part)
        for is_linked, part in enumerate(parts)
    )


def code(text: str) -> str:
    """Text as one line of inline code. In a table it must go through `table`."""
    flat = escape_controls(text)
    ticks = "`" * (_longest_ticks(flat) + 1)
    return f"{ticks} {flat} {ticks}" if "`" in flat else f"`{flat or ' '}`"


def block(text: str) -> str:
    fence = "`" * max(3, _longest_ticks(text) + 1)
    return "\n".join([f"{fence}text", *map(escape_controls, text.splitlines()), fence])


def link(label: str, url: str) -> str:
    """A link whose label is Markdown already, or just the label if the URL is not the web's."""
    if not url.startswith(("https://", "http://")):
        return label
    return f"[{label}]({quote(url, safe=':/?#@&=%+,;~', errors='replace')})"


def table(rows: Sequence[Sequence[str]]) -> str:
    """A table of cells that are Markdown already. The first row is the heading."""
    heading, *rest = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rest))


def _escaped(mark: str) -> str:
    # An empty match is the start of an :emoji:, which only an invisible character breaks.
    return f"{mark[:-1]}\\{mark[-1]}" if mark else "&#8203;"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _code_point(code: int) -> str:
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"
