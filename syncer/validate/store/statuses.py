"""The descriptions of syncer's commit statuses: words for people, then a mark for syncer.

Only the mark is read. The words are cut to make room for it within GitHub's limit.

    syncer/GPU     [v2 SETTINGS STATUS+LEVEL FIELD...]    [v2 1a2b3c4d pe F9/9 lit=2/3 i1]
    syncer/NAME    [v2 SETTINGS ATTEMPT TICKET PHASE]     [v2 1a2b3c4d 1 9f8e7d passed-g7f]

docs/pull-requests.md lists the fields. statuses_v1.py reads what the first release wrote.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, cast, get_args

from syncer.errors import UsageError
from syncer.github.commits import DESCRIPTION_LENGTH, CommitStatus
from syncer.validate.cases.case import Operation
from syncer.validate.results import Level, Status

SETTINGS_LENGTH = 8

Phase = Literal["claimed", "started", "refused", "lost", "error", "failed", "passed"]

_STATES: dict[Phase, str] = {
    "claimed": "pending",
    "started": "pending",
    "failed": "failure",
    "passed": "success",
}
_STATUSES = {"p": Status.PASSED, "f": Status.FAILED, "e": Status.ERROR}
_LEVELS = {level[0]: level for level in Level}
_OPERATIONS = dict(zip("FDW", map(str, Operation), strict=True))

_GPU_MARK = re.compile(r".*\[v2 ([0-9a-f]{8}) ([pfe])([ceg-])((?: [\w=/-]+)*)\]", re.ASCII)
_TALLY = re.compile(r" (?:([FDW])|([\w-]+)=)(\d+/\d+)")
_COUNT = re.compile(r" ([cegiux])(\d+)(?= |$)")
_MASK = re.compile(r" ([UN])([0-9a-f]+)(?= |$)")
_RUN_MARK = re.compile(
    r"(.*?) ?\[v2 ([0-9a-f]{8}) ([0-9]{1,6}) ([\w-]{1,40}) "
    rf"({'|'.join(get_args(Phase))})(?:-([ceg])([0-9a-f]+))?\]",
    re.ASCII,
)


@dataclass(frozen=True)
class GpuRecord:
    """All the local validators' results for one GPU."""

    settings: str
    """A digest of what was checked. The record counts only for a config that has the same."""
    status: Status
    level: Level | None
    """That which a pass reached, or that at which a failure was seen."""
    tally: Mapping[str, str] = field(default_factory=dict)
    """For each operation or validator, `passed/all`."""
    mix: Mapping[Level, int] = field(default_factory=dict)
    """If its passes are at several levels, how many are at each."""
    inherited: int = 0
    unchecked: int = 0
    """How many of the branch's changed files nothing checked."""
    unchecked_mask: int = 0
    """Which they are. 0 if there was no room to say."""
    change_is_unchecked: bool = False
    not_run_mask: int = 0
    """Which of the local validators could not be built on that machine."""

    @property
    def mix_words(self) -> list[str]:
        return [f"{number} at {level}" for level, number in self.mix.items()]


@dataclass(frozen=True)
class RunRecord:
    """One attempt at a remote run."""

    attempt: int
    ticket: str
    phase: Phase = "claimed"
    """`claimed` means that nobody knows yet whether its trigger reached the server."""
    words: str = "Starting"
    url: str | None = None
    claimed_at: float = 0
    level: Level | None = None
    passed_on: tuple[str, ...] = ()

    @property
    def state(self) -> str:
        return _STATES.get(self.phase, "error")


def mask_of(chosen: Sequence[str], among: Sequence[str]) -> int:
    """A bit for each chosen name, by its place in a list that the reader can work out too."""
    names = set(chosen)
    return sum(1 << place for place, name in enumerate(among) if name in names)


def masked(mask: int, among: Sequence[str]) -> list[str]:
    return [name for place, name in enumerate(among) if mask >> place & 1]


def write_gpu(words: str, record: GpuRecord) -> str:
    """If the mark is too long, it loses the names of the unchecked files, then tally columns."""
    if len(_gpu_mark(record)) > DESCRIPTION_LENGTH:
        record = replace(record, unchecked_mask=0)
    while len(_gpu_mark(record)) > DESCRIPTION_LENGTH and record.tally:
        record = replace(record, tally=dict(list(record.tally.items())[:-1]))
    return _described(words, _gpu_mark(record))


def read_gpu(description: str) -> GpuRecord | None:
    found = _GPU_MARK.fullmatch(description)
    if not found:
        return None
    counts = {letter: int(number) for letter, number in _COUNT.findall(found[4])}
    masks = {letter: int(digits, 16) for letter, digits in _MASK.findall(found[4])}
    return GpuRecord(
        settings=found[1],
        status=_STATUSES[found[2]],
        level=_LEVELS.get(found[3]),
        tally={_OPERATIONS.get(op, name): cell for op, name, cell in _TALLY.findall(found[4])},
        mix={_LEVELS[letter]: number for letter, number in counts.items() if letter in _LEVELS},
        inherited=counts.get("i", 0),
        unchecked=counts.get("u", 0),
        unchecked_mask=masks.get("U", 0),
        change_is_unchecked="x" in counts,
        not_run_mask=masks.get("N", 0),
    )


def write_run(record: RunRecord, settings: str, gpus: Sequence[str]) -> str:
    """`gpus` are those that the run covers, which `settings` depends on."""
    passes = f"-{record.level[0]}{mask_of(record.passed_on, gpus):x}" if record.level else ""
    mark = f"[v2 {settings} {record.attempt} {record.ticket} {record.phase}{passes}]"
    return _described(record.words, mark)


def read_run(status: CommitStatus, settings: str, gpus: Sequence[str]) -> RunRecord | None:
    """None unless it was written with these settings."""
    found = _RUN_MARK.fullmatch(status.description)
    if not found or found[2] != settings:
        return None
    return RunRecord(
        attempt=int(found[3]),
        ticket=found[4],
        phase=cast(Phase, found[5]),
        words=found[1],
        url=status.url,
        claimed_at=status.created,
        level=_LEVELS.get(found[6]),
        passed_on=tuple(masked(int(found[7] or "0", 16), gpus)),
    )


def is_claim(description: str) -> bool:
    found = _RUN_MARK.fullmatch(description)
    return found is not None and found[5] == "claimed"


def _gpu_mark(record: GpuRecord) -> str:
    letters = {operation: letter for letter, operation in _OPERATIONS.items()}
    counts = {level[0]: number for level, number in record.mix.items()}
    counts |= {"i": record.inherited, "u": record.unchecked, "x": int(record.change_is_unchecked)}
    masks = {"U": record.unchecked_mask, "N": record.not_run_mask}
    fields = [
        record.settings,
        record.status[0] + (record.level or "-")[0],
        *(letters.get(column, f"{column}=") + cell for column, cell in record.tally.items()),
        *(f"{letter}{number}" for letter, number in counts.items() if number),
        *(f"{letter}{mask:x}" for letter, mask in masks.items() if mask),
    ]
    return f"[v2 {' '.join(fields)}]"


def _described(words: str, mark: str) -> str:
    room = DESCRIPTION_LENGTH - len(mark)
    if room < 0:
        raise UsageError(
            f"This result does not fit a commit status of {DESCRIPTION_LENGTH} characters. "
            "Configure fewer GPUs or validators."
        )
    text = " ".join(words.encode("ascii", "replace").decode().split())
    if len(text) >= room:
        shorter = text[: max(room - len(" ... "), 0)]
        text = shorter and f"{shorter.rpartition(' ')[0] or shorter} ..."
    return f"{text} {mark}".strip()
