"""Case files: the lists that ship with syncer, and a user's own."""

import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.line import parse_line
from syncer.errors import UsageError
from syncer.files import expand_home, read_text

SHIPPED = ("builtin", "quick", "full")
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


def read_cases(names: Iterable[str], relative_to: Path) -> list[ConvCase]:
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
    cases: list[ConvCase] = []
    for number, line in _entries(text):
        try:
            if len(line) > _MAX_LINE:
                raise ValueError(f"it is longer than {_MAX_LINE} characters")
            cases += [] if _SWEEP_TALK.match(line) else parse_line(line)
        except ValueError as error:
            raise UsageError(f"{source}, line {number}: {error}. Fix that line.") from None
        if len(cases) > room:
            raise UsageError(f"{source} goes past the limit of {MAX_CASES:,} cases. Divide it.")
    if not cases:
        raise UsageError(f"{source} holds no case, so it would check nothing. Add one.")
    return cases


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """Each entry, with its line. One goes on past a backslash, or to a record's last bracket."""
    start, entry = 0, ""
    for number, raw in enumerate(text.splitlines(), 1):
        # Joining files leaves byte order marks at the start of lines.
        line = TIMESTAMP.sub("", _COLOUR.sub("", raw).strip().lstrip("\ufeff"))
        line = _COMMENT.sub("", _PROMPT.sub("", line)).strip()
        start = start if entry else number
        entry = " ".join((entry, line.removesuffix("\\"))).strip()
        is_open = line.endswith("\\") or ("Configuration(" in entry and not entry.endswith(")"))
        if entry and (not is_open or len(entry) > _MAX_LINE):
            yield start, entry
            entry = ""
    if entry:
        yield start, entry
