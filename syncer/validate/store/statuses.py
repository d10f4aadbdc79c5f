"""The descriptions of syncer's commit statuses: words for people, then a mark for syncer.

Only the mark is read. The words are cut to make room for it within GitHub's limit.

    syncer/GPU     [v2 SETTINGS STATUS+LEVEL FIELD...]    [v2 1a2b3c4d pe F9/9 lit=2/3 i1]
    syncer/NAME    [v2 SETTINGS ATTEMPT TICKET PHASE]     [v2 1a2b3c4d 1 9f8e7d passed-g7f]

SETTINGS is a digest of what the results depend on. A GPU's mark has:

    pe             passed, failed or error, then the level: compiled, emulated, gpu or -
    F9/9 D W NAME= passed of all, for forward, backward data, backward weight or a validator
    c12 e9 g3      the passes at each level, if there are several
    i1 u1 x1       inherited failures, unchecked files, and that those are all of the branch's
    l1 k3/40       kernels checked less than on the target, and changed of all that were compared
    U4 N2          masks in hex: the branch's unchecked files, and the validators not built

A mark that would not fit loses U first, and then its tallies. In a remote run's mark, ATTEMPT
counts the runs, TICKET finds this one on the server, and a pass adds its level and a bit for each
GPU.

The functions that end in `_v1` read what the first release wrote.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, cast, get_args

from syncer.config.validators import BUILD
from syncer.conv.cases.case import Operation
from syncer.errors import UsageError
from syncer.github.commits import DESCRIPTION_LENGTH, CommitStatus
from syncer.validate.results import Level, Status

SETTINGS_LENGTH = 8

Phase = Literal["claimed", "started", "refused", "lost", "error", "failed", "passed"]

_STATES: dict[Phase, str] = {
    "claimed": "pending",
    "started": "pending",
    "failed": "failure",
    "passed": "success",
}


@dataclass(frozen=True)
class GpuRecord:
    """All the local validators' results for one GPU."""

    settings: str
    """A digest of what was checked. The record counts only for a config that has the same."""
    status: Status
    level: Level | None
    """The level that a pass reached, or at which a failure was seen."""
    tally: Mapping[str, str] = field(default_factory=dict)
    """For each operation or validator, `passed/all`."""
    mix: Mapping[Level, int] = field(default_factory=dict)
    """If its passes are at several levels, how many are at each."""
    inherited: int = 0
    unchecked: int = 0
    """How many of the branch's changed files nothing checked."""
    unchecked_mask: int = 0
    """A bit for each of those unchecked files. 0 if the status had no room to say."""
    change_is_unchecked: bool = False
    not_run_mask: int = 0
    """Which of the local validators could not be built on that machine."""
    checked_less: int = 0
    """How many kernels were checked less than on the target."""
    changed_kernels: tuple[int, int] | None = None
    """How many kernels have other code than on the target, and how many could be compared."""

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


_STATUSES = {"p": Status.PASSED, "f": Status.FAILED, "e": Status.ERROR}
_LEVELS = {level[0]: level for level in Level}
_OPERATIONS = dict(zip("FDW", map(str, Operation), strict=True))

_GPU_MARK = re.compile(r".*\[v2 ([0-9a-f]{8}) ([pfe])([ceg-])((?: [\w=/-]+)*)\]", re.ASCII)
_TALLY = re.compile(r" (?:([FDW])|([\w-]+)=)(\d+/\d+)")
_COUNT = re.compile(r" ([cegilux])(\d+)(?= |$)")
_CHANGED = re.compile(r" k(\d+)/(\d+)")
_MASK = re.compile(r" ([UN])([0-9a-f]+)(?= |$)")
_RUN_MARK = re.compile(
    r"(.*?) ?\[v2 ([0-9a-f]{8}) ([0-9]{1,6}) ([\w-]{1,40}) "
    rf"({'|'.join(get_args(Phase))})(?:-([ceg])([0-9a-f]+))?\]",
    re.ASCII,
)


def context(name: str, narrowed_to: Sequence[str] = ()) -> str:
    """The context of a GPU's status, or of a remote validator's on all or some of its GPUs."""
    return f"syncer/{name}/{','.join(narrowed_to)}".removesuffix("/")


def mask_of(chosen: Sequence[str], among: Sequence[str]) -> int:
    """A bit for each chosen name, by its place in a list that the reader can work out too."""
    names = set(chosen)
    return sum(1 << place for place, name in enumerate(among) if name in names)


def masked(mask: int, among: Sequence[str]) -> list[str]:
    """The names that `mask_of` made this mask from."""
    return [name for place, name in enumerate(among) if mask >> place & 1]


def write_gpu(words: str, record: GpuRecord) -> str:
    """A GPU's description. A mark that is too long loses the unchecked files, then tallies."""
    if len(_gpu_mark(record)) > DESCRIPTION_LENGTH:
        record = replace(record, unchecked_mask=0)
    while len(_gpu_mark(record)) > DESCRIPTION_LENGTH and record.tally:
        record = replace(record, tally=dict(list(record.tally.items())[:-1]))
    return _described(words, _gpu_mark(record))


def read_gpu(description: str) -> GpuRecord | None:
    """The record in a GPU's description, or None if it has none."""
    found = _GPU_MARK.fullmatch(description)
    if not found:
        return _read_gpu_v1(description)
    counts = {letter: int(number) for letter, number in _COUNT.findall(found[4])}
    masks = {letter: int(digits, 16) for letter, digits in _MASK.findall(found[4])}
    changed = _CHANGED.search(found[4])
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
        checked_less=counts.get("l", 0),
        changed_kernels=changed and (int(changed[1]), int(changed[2])),
    )


def write_run(record: RunRecord, settings: str, gpus: Sequence[str]) -> str:
    """A run's description. `gpus` are those that it covers, which `settings` depends on."""
    passes = f"-{record.level[0]}{mask_of(record.passed_on, gpus):x}" if record.level else ""
    mark = f"[v2 {settings} {record.attempt} {record.ticket} {record.phase}{passes}]"
    return _described(record.words, mark)


def read_run(status: CommitStatus, settings: str, gpus: Sequence[str]) -> RunRecord | None:
    """The run that a status records, or None unless it was written with these settings."""
    found = _RUN_MARK.fullmatch(status.description)
    if not found or found[2] != settings:
        return _read_run_v1(status, settings)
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


def is_claim(status: CommitStatus) -> bool:
    """Whether a status says that someone is about to start a run."""
    found = _RUN_MARK.fullmatch(status.description)
    return found[5] == "claimed" if found else _is_claim_v1(status.description)


def _gpu_mark(record: GpuRecord) -> str:
    letters = {operation: letter for letter, operation in _OPERATIONS.items()}
    counts = {level[0]: number for level, number in record.mix.items()}
    counts |= {"i": record.inherited, "u": record.unchecked, "x": int(record.change_is_unchecked)}
    counts["l"] = record.checked_less
    masks = {"U": record.unchecked_mask, "N": record.not_run_mask}
    fields = [
        record.settings,
        record.status[0] + (record.level or "-")[0],
        *(letters.get(column, f"{column}=") + cell for column, cell in record.tally.items()),
        *(f"{letter}{number}" for letter, number in counts.items() if number),
        *(f"{letter}{mask:x}" for letter, mask in masks.items() if mask),
        *(["k{}/{}".format(*record.changed_kernels)] if record.changed_kernels else []),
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


# The first release wrote its facts partly in English.
_GPU_V1 = re.compile(
    r"[^:]*(?:: (.*))? \[([0-9a-f]{8})\.(passed|failed|error)\.(?:(compiled|emulated|gpu)|none)\]"
)
_RUN_V1 = re.compile(r"(.*) \[([0-9a-f]{8})\.([0-9]{1,6})\.([\w-]{1,40})\]", re.ASCII)
_PASSES_V1 = re.compile(r"Passed at level (compiled|emulated|gpu) on (.*)")
_CLAIMED, _NEVER_APPEARED = "Starting", "It was accepted, but its run cannot be found"


def _read_gpu_v1(description: str) -> GpuRecord | None:
    found = _GPU_V1.fullmatch(description)
    if not found:
        return None
    tally = dict(re.findall(r"([\w-]+) (\d+/\d+)", found[1] or ""))
    mix = re.findall(r"(\d+) at (compiled|emulated|gpu)", found[1] or "")
    # That release blamed the branch for any failed build, so such a build is tried again.
    status = Status.ERROR if BUILD in tally else Status(found[3])
    level = Level(found[4]) if found[4] and status is not Status.ERROR else None
    return GpuRecord(found[2], status, level, tally, {Level(at): int(number) for number, at in mix})


def _read_run_v1(status: CommitStatus, settings: str) -> RunRecord | None:
    found = _RUN_V1.fullmatch(status.description)
    if not found or found[2] != settings:
        return None
    words, passes = found[1], _PASSES_V1.fullmatch(found[1])
    phases: dict[str, Phase] = {
        "pending": "claimed" if words == _CLAIMED else "started",
        "success": "passed",
        "failure": "failed",
        "error": "error" if status.url else "lost" if words == _NEVER_APPEARED else "refused",
    }
    return RunRecord(
        attempt=int(found[3]),
        ticket=found[4],
        phase=phases.get(status.state, "error"),
        words=words,
        url=status.url,
        claimed_at=status.created,
        level=Level(passes[1]) if passes else None,
        passed_on=tuple(re.findall(r"gfx\w+", passes[2])) if passes else (),
    )


def _is_claim_v1(description: str) -> bool:
    found = _RUN_V1.fullmatch(description)
    return found is not None and found[1] == _CLAIMED
