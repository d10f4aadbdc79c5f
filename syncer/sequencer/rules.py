"""Rules that settle the conflicts in one file's text.

git stops wherever two edits meet, even if they only touch. Each rule here settles one such hunk,
and a file is settled only if every hunk fits a rule. The rule for white space cannot change what a
program means. The others are guesses, so guards refuse the results that are likely to be wrong.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from syncer.fork.trailers import WHITE_SPACE

_MOST_LINES = 1000
"""No guess is made about a hunk with a longer side."""
_MOST_LINES_BY_WORD = 8

_INDENTATION_COUNTS = re.compile(
    r"(\.(pyi?|ya?ml|mir|mk|bzl|bazel|cfg|md|rst|diff|patch|f|for)|makefile|\bBUILD)(\.in)?$",
    re.IGNORECASE,
)
_LINE_BREAKS_ARE_FREE = re.compile(r"\.(c|cc|cpp|cxx|cu|cl|hip|h|hh|hpp|hxx|inc|def|td)$")
# The end of its line ends a comment or a directive.
_ENDS_WITH_ITS_LINE = re.compile(r"//|^\s*#|\\\s*$")
_TOKEN = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|[-+*/&|<>=!:]+|\s+|.""")
_NAME = re.compile(r"\b[A-Za-z_]\w{2,}")
_COMMENT = re.compile(r"//.*")
_TELLING_LENGTH = 12

Lines = Sequence[str]


class Sides(NamedTuple):
    """The three versions of a file or of a hunk, as lines with their ends."""

    base: Lines
    ours: Lines
    theirs: Lines


class Settled(NamedTuple):
    """A file's text without conflicts, and the names of the rules that gave it."""

    text: str
    rules: tuple[str, ...]


def settle_file(
    path: str, file: Sides, pieces: Sequence[str | Sides], may_guess: bool
) -> Settled | None:
    """Settle a file, given as merged text and conflicting hunks. None if a hunk fits no rule."""
    text, rules = list[str](), list[str]()
    for piece in pieces:
        if isinstance(piece, str):
            text.append(piece)
        elif settled := _settle_hunk(path, file, piece, may_guess):
            text.append(settled.text)
            rules += settled.rules
        else:
            return None
    return Settled("".join(text), tuple(dict.fromkeys(rules))) if rules else None


def split_lines(text: str) -> list[str]:
    """A text's lines with their ends. Unlike `splitlines`, it ends a line only where git does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _settle_hunk(path: str, file: Sides, hunk: Sides, may_guess: bool) -> Settled | None:
    if (lines := _by_white_space(path, hunk)) is not None:
        return Settled("".join(lines), (WHITE_SPACE,))
    if not may_guess or not file.base or max(map(len, hunk)) > _MOST_LINES:
        return None
    for name, rule in _GUESSES.items():
        if (lines := rule(hunk)) is not None:
            return None if _is_suspect(file, hunk, lines) else Settled("".join(lines), (name,))
    return None


# White space


def _by_white_space(path: str, hunk: Sides) -> Lines | None:
    """The side that really changed, if the other equals it or the base but for white space."""
    base, ours, theirs = (_without_white_space(path, side) for side in hunk)
    if theirs in (base, ours):
        return hunk.ours
    if ours != base:
        return None
    lines = list(hunk.theirs)
    # The fork's layout stays on the lines that upstream leaves alone.
    if len(hunk.base) == len(hunk.ours) and all(
        _without_white_space(path, [old]) == _without_white_space(path, [new])
        for old, new in zip(hunk.base, hunk.ours, strict=True)
    ):
        for old, new, size in SequenceMatcher(None, hunk.base, lines).get_matching_blocks():
            lines[new : new + size] = hunk.ours[old : old + size]
    if (end := _line_end(hunk.ours)) and end != _line_end(hunk.base):
        lines = [re.sub(r"\r?\n", end, line) for line in lines]
    return lines


def _without_white_space(path: str, lines: Lines) -> list[str]:
    """The tokens of some lines, with only the white space that has a meaning in such a file."""
    keeps_indentation = _INDENTATION_COUNTS.search(path)
    joins_lines = _LINE_BREAKS_ARE_FREE.search(path)
    tokens = []
    for line in filter(str.strip, lines):
        if keeps_indentation:
            tokens.append(line.removesuffix(line.lstrip()))
        # In a directive, `F(x)` and `F (x)` are different macros.
        is_directive = line.lstrip().startswith("#")
        words = (" " if word.isspace() else word for word in _TOKEN.findall(line.strip()))
        is_free = joins_lines and not is_directive
        tokens += (word for word in words if word != " " or not is_free)
        if not joins_lines or _ENDS_WITH_ITS_LINE.search(line):
            tokens.append("\n")
    return tokens


def _line_end(lines: Lines) -> str | None:
    """The line end that all of these lines have, if they agree."""
    ends = {"\r\n" if line.endswith("\r\n") else "\n" for line in lines if line.endswith("\n")}
    return ends.pop() if len(ends) == 1 else None


# Guesses


class _Edit(NamedTuple):
    """One side's replacement of the base's lines or tokens from `start` up to `end`."""

    start: int
    end: int
    new: tuple[str, ...]


def _edits(base: Sequence[str], side: Sequence[str]) -> Iterator[_Edit]:
    opcodes = SequenceMatcher(None, base, side, autojunk=False).get_opcodes()
    for kind, start, end, new_start, new_end in opcodes:
        if kind != "equal":
            yield _Edit(start, end, tuple(side[new_start:new_end]))


def _both_edits(hunk: Sides) -> list[_Edit]:
    """Both sides' edits in the base's order. An edit that both make counts once."""
    return sorted({*_edits(hunk.base, hunk.ours), *_edits(hunk.base, hunk.theirs)})


def _applied(base: Sequence[str], edits: Sequence[_Edit]) -> list[str]:
    result, done = list[str](), 0
    for start, end, new in edits:
        result += [*base[done:start], *new]
        done = max(done, end)
    return [*result, *base[done:]]


def _adjacent_edits(hunk: Sides) -> Lines | None:
    """Both sides' edits, if they only touch, or overlap only where both delete."""
    edits = _both_edits(hunk)
    for index, first in enumerate(edits):
        for second in edits[index + 1 :]:
            overlaps = second.start < first.end and bool(first.new or second.new)
            if overlaps or first.start == second.end:
                return None
    return _applied(hunk.base, edits)


def _both_insertions(hunk: Sides) -> Lines | None:
    """The fork's new lines and then upstream's, if both only insert and share no telling line."""
    if hunk.base or _telling(hunk.ours) & _telling(hunk.theirs):
        return None
    return [*hunk.ours, *hunk.theirs]


def _separate_words(hunk: Sides) -> Lines | None:
    """Both sides' edits to a few lines, if an unchanged word lies between any two of them."""
    if max(map(len, hunk)) > _MOST_LINES_BY_WORD:
        return None
    tokens = Sides(*(_TOKEN.findall("".join(side)) for side in hunk))
    edits, ours = _both_edits(tokens), set(_edits(tokens.base, tokens.ours))
    theirs = set(_edits(tokens.base, tokens.theirs))
    for first, second in pairwise(edits):
        is_one_side = {first, second} <= ours or {first, second} <= theirs
        if not is_one_side and not "".join(tokens.base[first.end : second.start]).strip():
            return None
    return split_lines("".join(_applied(tokens.base, edits)))


_GUESSES: dict[str, Callable[[Sides], Lines | None]] = {
    "adjacent edits": _adjacent_edits,
    "both insertions": _both_insertions,
    "separate words": _separate_words,
}


# Guards


def _is_suspect(file: Sides, hunk: Sides, result: Lines) -> bool:
    """Whether a guess shows one of the signs of a wrong one."""
    # Only a file's last line may lack its end.
    if not all(line.endswith("\n") for line in result[:-1]):
        return True
    used, old = _names(result), _names(file.base)
    # One side has removed or never had a name that the other side's lines rely on.
    if (used & old) - (_names(file.ours) & _names(file.theirs)):
        return True
    # The fork has upstream's new lines already, in another place.
    added = _telling(result) - _telling(hunk.ours) - _telling(file.base)
    if added & _telling(file.ours):
        return True
    # Upstream's new lines go on using what the fork has replaced here.
    rewritten = (hunk.base[e.start : e.end] for e in _edits(hunk.base, hunk.ours) if e.new)
    replaced = {name for lines in rewritten for name in _names(lines)} - _names(hunk.ours)
    return bool(replaced & used)


def _names(lines: Lines) -> set[str]:
    return set(_NAME.findall(_COMMENT.sub("", "".join(lines))))


def _telling(lines: Lines) -> set[str]:
    """The lines that are too long to be alike by chance, as a brace or an `#endif` is."""
    return {text for line in lines if len(text := "".join(line.split())) >= _TELLING_LENGTH}
