"""Reading output of any length in bounded memory."""

import re
from collections.abc import Callable

_LONGEST_LINE = 1 << 16
_OVERLAP = 4000
_MOST_MATCHES = 1000


class LineSplitter:
    """Hands on whole lines, several at a time. An overlong one is cut."""

    def __init__(self, take: Callable[[str], object]) -> None:
        self._take = take
        self._rest = b""

    def feed(self, chunk: bytes) -> None:
        whole, newline, self._rest = (self._rest + chunk).rpartition(b"\n")
        if newline:
            self._take((whole + newline).decode(errors="replace").replace("\r\n", "\n"))
        if len(self._rest) > _LONGEST_LINE:
            self.close()

    def close(self) -> None:
        rest, self._rest = self._rest, b""
        if rest:
            self.feed(rest + b"\n")


class Finder(LineSplitter):
    """Collects a pattern's matches, or its first group's. A match may span a few lines."""

    def __init__(self, pattern: str) -> None:
        super().__init__(self._search)
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._before = ""
        self._found: set[str] = set()

    def matches(self) -> set[str]:
        self.close()
        return self._found

    def _search(self, lines: str) -> None:
        text = self._before + lines
        for match in self._pattern.finditer(text):
            if len(self._found) < _MOST_MATCHES:
                self._found.add((match[1] if self._pattern.groups else match[0]) or "")
        self._before = text if len(text) <= _OVERLAP else text[-_OVERLAP:].partition("\n")[2]
