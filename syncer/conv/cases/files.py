"""Reading lists of cases: those that ship with syncer, a user's own, and raw logs."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.line import RECORD, OtherKindError, parse_line
from syncer.errors import UsageError
from syncer.files import expand_home, read_text
from syncer.phrases import count, listing

log = logging.getLogger(__name__)

SHIPPED = ("builtin", "compilers", "quick", "full")
MAX_MEBIBYTES = 16
MAX_CASES = 100_000

TIMESTAMP = re.compile(r"^\[\d{4}-\d\d-\d\dT[\d:.]+Z\] ?")
"""What Jenkins puts before each line of a log."""

_MAX_LINE = 4000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# Neither a root shell's prompt nor MIOpenDriver's flag -# starts a comment.
_PROMPT = re.compile(r"^(?:\(\w[\w.-]*\) )?\[?\w[\w.-]*@[\w.-]+[: ][^\s#]*#(?: |$)")
_COMMENT = re.compile(r"(?<!\s-)#.*")
# What parameterSweeps.py prints around its failing cases.
_SWEEP_TALK = re.compile(r"\*\*\* Summary|Passed: \d|(PASS|INVALID|NOT_APPLICABLE): |-{20}")
# The numbers of a line but for its direction, which is the only one that multiplies its cases.
_SIZES = re.compile(r"[ =](?<!-F.)(?<!forw.)\d+")
_CONVOLUTION = re.compile(rf"\bconv\w{{0,9}} +-|{re.escape(RECORD)}")
_MOST_REASONS, _MOST_LINES = 20, 20

Reasons = Mapping[str, Sequence[int]]
"""The numbers of the lines that gave no case, by the reason."""


def read_cases(names: Iterable[str], relative_to: Path) -> list[ConvCase]:
    """The distinct cases of these files and shipped lists."""
    cases: list[ConvCase] = []
    for name in names:
        if name.lower() in SHIPPED:
            source = f"The {name} list"
            text = files("syncer").joinpath(f"presets/cases/{name.lower()}.txt").read_text("utf-8")
        else:
            path = relative_to / expand_home(name)
            advice = f"Name a case file, or one of the shipped lists: {', '.join(SHIPPED)}."
            source, text = str(path), read_text(path, MAX_MEBIBYTES, advice)
        cases += parse_cases(text, source, room=MAX_CASES - len(cases))
    return list(dict.fromkeys(cases))


def parse_cases(text: str, source: str, room: int = MAX_CASES) -> list[ConvCase]:
    """The cases in a list or a raw log, of which there may be at most `room`.

    Lines of other kinds are left out, with a warning. Malformed convolutions are all named in one
    UsageError.
    """
    entries = _distinct_entries(text, source, room)
    cases: list[ConvCase] = []
    malformed: dict[str, list[int]] = defaultdict(list)
    others: dict[str, list[int]] = defaultdict(list)
    for entry, numbers in entries.items():
        try:
            cases += _parse_entry(entry)
        except ValueError as error:
            (others if isinstance(error, OtherKindError) else malformed)[str(error)] += numbers
        _check_limit(len(cases), room, source)
    if malformed:
        wrong = _total(malformed)
        advice = "Fix that line" if wrong == 1 else f"Fix those {wrong} lines"
        raise UsageError(f"{source}, {_describe(malformed)}. {advice}.")
    if not cases:
        found = f" ({_describe(others)})" if others else ""
        raise UsageError(f"{source} holds no case that syncer can run{found}. Add one.")
    if others:
        left_out = count(_total(others), "line")
        log.warning("%s: left out %s of other kinds (%s).", source, left_out, _describe(others))
    return cases


def _parse_entry(entry: str) -> list[ConvCase]:
    if len(entry) > _MAX_LINE:
        # A log may hold any long line, but a convolution must not be lost among them.
        error = ValueError if _CONVOLUTION.search(entry) else OtherKindError
        raise error(f"it is longer than {_MAX_LINE} characters")
    return parse_line(entry)


def _distinct_entries(text: str, source: str, room: int) -> dict[str, list[int]]:
    """Each entry of the text, with the numbers of the lines that repeat it.

    Parsing a list that is past the limit would take many seconds, so its cases are counted here.
    Entries that differ only in their sizes stand for equally many, and one of them is parsed.
    """
    entries: dict[str, list[int]] = {}
    cases_by_pattern: dict[str, int] = {}
    total = 0
    for number, entry in _entries(text):
        if entry not in entries:
            if (pattern := _SIZES.sub("", entry)) not in cases_by_pattern:
                try:
                    cases_by_pattern[pattern] = len(_parse_entry(entry))
                except ValueError:
                    cases_by_pattern[pattern] = 0
            total += cases_by_pattern[pattern]
            _check_limit(total, room, source)
        entries.setdefault(entry, []).append(number)
    return entries


def _check_limit(cases: int, room: int, source: str) -> None:
    if cases > room:
        raise UsageError(f"{source} goes past the limit of {MAX_CASES:,} cases. Divide it.")


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """Each entry and its first line. An entry goes on past a backslash, or to a record's end."""
    start, entry = 0, ""
    # The blank line closes an entry whose last line ends in a backslash.
    lines = [*_COLOUR.sub("", text).splitlines(), ""]
    for number, raw in enumerate(lines, 1):
        # Joining files leaves byte order marks at the start of lines.
        line = TIMESTAMP.sub("", raw.strip().lstrip("\ufeff"))
        if "#" in line:
            line = _COMMENT.sub("", _PROMPT.sub("", line)).strip()
        start = start if entry else number
        entry = " ".join((entry, line.removesuffix("\\"))).strip()
        is_open = line.endswith("\\") or (RECORD in entry and not entry.endswith(")"))
        if not is_open or len(entry) > _MAX_LINE or number == len(lines):
            if entry and not _SWEEP_TALK.match(entry):
                yield start, entry
            entry = ""


def _total(reasons: Reasons) -> int:
    return sum(map(len, reasons.values()))


def _describe(reasons: Reasons) -> str:
    """Such as `lines 2, 4: --spatial_dim 3 is not 2-D; line 7: bnorm is not a convolution`."""

    def lines(numbers: Sequence[int]) -> str:
        noun = "line" if len(numbers) == 1 else "lines"
        return f"{noun} {listing(map(str, sorted(numbers)), _MOST_LINES)}"

    named = list(reasons.items())
    parts = [f"{lines(numbers)}: {reason}" for reason, numbers in named[:_MOST_REASONS]]
    if rest := [number for _, numbers in named[_MOST_REASONS:] for number in numbers]:
        parts.append(f"and also {lines(rest)}")
    return "; ".join(parts)
