"""What a validation found, and the verdict that follows from it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal, TypeVar

from syncer.credentials import without_credentials
from syncer.git.objects import ObjectId
from syncer.phrases import count, listing


class Status(StrEnum):
    """How one case ended, from worst to best."""

    FAILED = "failed"
    ERROR = "error"
    """The case could not be judged, through no fault of the code under test."""
    NOT_RUN = "not-run"
    NOT_APPLICABLE = "not-applicable"
    PASSED = "passed"


class Level(StrEnum):
    """How far a case got, from least to most."""

    COMPILED = "compiled"
    EMULATED = "emulated"
    GPU = "gpu"

    @property
    def rank(self) -> int:
        return _RANKS[self]


class Verdict(StrEnum):
    """How a whole validation ended."""

    PASSED = "passed"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    PENDING = "pending"


_RANKS: dict[str, int] = {name: rank for kind in (Level, Status) for rank, name in enumerate(kind)}
_BY_RANK = _RANKS.__getitem__

NOTHING_CHECKED = "Nothing that the branch changes was built or tested"
NO_VALIDATOR = "no validator runs it"
NO_DECODER = "none"
MAX_SHARDS = 1000

Key = tuple[str, str | None, str]
"""What names a result: its validator, its GPU and its case."""
T = TypeVar("T")
K = TypeVar("K")


@dataclass(frozen=True, slots=True)
class Resources:
    """The registers and memory that a kernel uses, as its code object's metadata gives them."""

    vgprs: int
    """From gfx90a on, this includes the AGPRs."""
    agprs: int
    sgprs: int
    vgpr_spills: int
    sgpr_spills: int
    scratch_bytes: int
    """For each work-item."""
    code_bytes: int


@dataclass(frozen=True, slots=True)
class Result:
    """One validator's result for one case on one GPU."""

    validator: str
    arch: str | None
    """None for a check that is not about one GPU."""
    case: str
    status: Status
    level: Level | None = None
    """The level that a pass reached. Any other result has none."""
    detail: str = ""
    operation: str | None = None
    part_of: str | None = None
    """The case whose run produced this one, as a test suite does its tests."""
    log: str = ""
    command: str | None = None
    """What was run, as a shell would take it."""
    reproduce: str | None = None
    url: str | None = None
    known: str | None = None
    """The reason given for a known failure."""
    pending: Literal["waiting", "starting", "running"] | None = None
    """How far a run elsewhere is. One that is waiting needs a person to do something."""
    reused: bool = False
    held_back: str | None = None
    """Why a pass is not at the highest level that this machine offers."""
    failed_at: Level | None = None
    """The level at which a built-in kernel failed."""
    resources: Resources | None = None
    inherited: bool = False
    """The case fails in the same way without the branch's commits."""
    optional: bool = False
    """It cannot run here, which is no error: a lit test that the build does not support, or a
    validator whose own build's needs are not met. Such a validator stays pending."""
    rules: tuple[str, ...] = ()
    """The rules, of the static checks and of the emulator, that a failed kernel breaks."""
    unchecked: str | None = None
    """Why some of a kernel's waits and hazards were not checked."""
    likely_needs: tuple[str, ...] = ()
    """For a failed build, the upstream commits that may supply what its errors name."""
    remedy: str | None = None
    """The command that picks the `likely_needs`."""
    counts: Mapping[str, int] = field(default_factory=dict, hash=False)
    """How bad a failure is: for each rule, the number of findings or of wrong outputs."""
    timed_out: bool = False
    """The failure is that a time limit passed, which a busy machine can cause too."""
    code: str | None = None
    """A digest of a kernel's machine code and descriptor."""
    changed: bool | None = None
    """Whether a kernel's code differs from the target's. None if that is not known."""
    fell_from: Level | None = None
    """The level that the case reached on the target, if the branch has it checked less."""
    decoder: str | None = None
    """The disassembler that read a kernel's machine code, or `NO_DECODER`."""

    def __post_init__(self) -> None:
        # Results are stored, and quoted in reports, issues and PRs.
        for name in ("detail", "log", "command"):
            object.__setattr__(self, name, without_credentials(getattr(self, name)))

    @property
    def key(self) -> Key:
        return self.validator, self.arch, self.case

    @property
    def is_new_failure(self) -> bool:
        return self.status is Status.FAILED and not (self.known or self.inherited)

    @property
    def is_settled(self) -> bool:
        """Whether it leaves nothing open: a pass, a case that does not apply, or an excuse."""
        if self.status is Status.FAILED:
            return bool(self.known or self.inherited)
        return self.status in (Status.PASSED, Status.NOT_APPLICABLE)

    @property
    def is_unjudged(self) -> bool:
        return self.status in (Status.ERROR, Status.NOT_RUN)

    @property
    def counts_as_unchecked(self) -> bool:
        """Whether the checks of waits and hazards left some out, and no GPU ran the kernel."""
        return bool(self.unchecked) and self.level is not Level.GPU

    @property
    def could_not_be_built(self) -> bool:
        return self.optional and self.status is Status.NOT_RUN

    def stops_short_of(self, failure: "Result") -> bool:
        """Whether this pass did not get as far as the check that failed the case elsewhere."""
        if self.unchecked and failure.rules and failure.failed_at is Level.COMPILED:
            return True
        return bool(self.level and failure.failed_at and self.level.rank < failure.failed_at.rank)

    @property
    def may_hide_others(self) -> bool:
        """Whether a test suite may have stopped here. A sweep goes on past a failing case."""
        return self.is_unjudged or (self.status is Status.FAILED and not self.operation)


@dataclass(frozen=True)
class ToolchainFacts:
    """Which toolchain was tested, and the evidence of what it was built from."""

    path: str | None = None
    version: str | None = None
    built_from: ObjectId | None = None
    evidence: str = ""
    build_log: str | None = None


@dataclass(frozen=True)
class Unchecked:
    """A test that did not run, or a changed source file that no validator built."""

    path: str
    kind: Literal["test", "source"]
    reason: str = ""


@dataclass(frozen=True)
class Shard:
    """One of several parts of the jobs, counted from 1."""

    index: int
    count: int

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class Validation:
    """All the results for one commit, from which its verdict follows."""

    revision: str
    commit: ObjectId
    tree: ObjectId
    required: Level
    gpus: tuple[str, ...]
    """The GPUs that the verdict is about, out of those that the config lists as `supported`."""
    supported: tuple[str, ...]
    toolchain: ToolchainFacts
    results: tuple[Result, ...]
    case_lists: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each validator and GPU, a digest of the cases that all shards divide among them."""
    shard: Shard | None = None
    left_out: tuple[str, ...] = ()
    """The validators and directories of tests that the config asks for, and this run did not."""
    outage: bool = False
    """GitHub or Jenkins failed."""
    unchecked: tuple[Unchecked, ...] = ()
    change_is_unchecked: bool = False
    """The branch changes source or tests, and all of that is among the `unchecked`."""
    only_own_kernels: bool = False
    """The user named the cases, and no compiler of the fork's made a kernel of them."""
    allows_less: bool = False
    """The command line accepts kernels that are checked less than on the target."""

    @cached_property
    def levels(self) -> dict[str, Level | None]:
        """For each GPU, the best level that all the passes of some one validator reach."""
        floors: dict[str | None, dict[str, Level]] = defaultdict(dict)
        for result in self.results:
            if result.status is Status.PASSED and result.level:
                lowest = floors[result.arch].get(result.validator, result.level)
                floors[result.arch][result.validator] = min(lowest, result.level, key=_BY_RANK)
        return {gpu: max(floors[gpu].values(), key=_BY_RANK, default=None) for gpu in self.gpus}

    @cached_property
    def _unjudged(self) -> list[Result]:
        return [r for r in self.results if r.is_unjudged and not r.pending]

    @property
    def causes_of_unjudged(self) -> list[str]:
        """Why cases that count neither passed nor failed, in a phrase for each cause."""
        return _causes(self._unjudged, self)

    @cached_property
    def gaps(self) -> list[str]:
        """Why this is not a pass, apart from failures and from runs that are still pending."""
        unjudged, gaps = self._unjudged, self.causes_of_unjudged
        gaps += [] if self.allows_less else self.kernels_checked_less
        if not self._is_part:
            gaps += self._idle_validators()
            gaps += [NOTHING_CHECKED] if self.change_is_unchecked else []
        elif not any(result.status is Status.PASSED for result in self.results):
            gaps.append(f"No case of shard {self.shard} passed")
        if not any(result.pending for result in self.results):
            gaps += self._low_gpus(explained={result.arch for result in unjudged})
        return gaps

    @cached_property
    def verdict(self) -> Verdict:
        if any(result.is_new_failure for result in self.results):
            return Verdict.FAILED
        if self.gaps:
            return Verdict.INCOMPLETE
        return Verdict.PASSED if all(r.is_settled for r in self.results) else Verdict.PENDING

    @property
    def kernels_checked_less(self) -> list[str]:
        """The kernels that the target has checked further, in a phrase for each cause."""
        fallen = [
            replace(r, detail=f"checked less than on the target: {_why(r)}")
            for r in self.results
            if r.fell_from
        ]
        return _causes(fallen, self)

    @property
    def _is_part(self) -> bool:
        return self.shard is not None and self.shard.count > 1

    def _idle_validators(self) -> list[str]:
        statuses: dict[str, dict[str | None, set[Status]]] = defaultdict(lambda: defaultdict(set))
        has_pass = any(result.status is Status.PASSED for result in self.results)
        for result in self.results:
            if not (has_pass and (result.inherited or result.optional)):
                statuses[result.validator][result.arch].add(result.status)
        gaps = []
        for name, by_gpu in statuses.items():
            checked = {Status.PASSED, Status.ERROR, Status.NOT_RUN}
            if idle := [gpu for gpu, found in by_gpu.items() if not found & checked]:
                where = f" on {listing(filter(None, idle), 10)}" if any(idle) else ""
                gaps.append(f"No case of {name} passed{where}")
        return gaps

    def _low_gpus(self, explained: set[str | None]) -> list[str]:
        # A shard answers only for the GPUs of which it holds a pass.
        low = [
            gpu
            for gpu, level in self.levels.items()
            if (level.rank < self.required.rank if level else not self._is_part)
            and not explained & {gpu, None}
        ]
        why = ", which takes that GPU here or a [launcher]" if self.required is Level.GPU else ""
        gpus = self.gpu_words(low).replace("all ", "All ", 1)
        return [f"{gpus} did not reach level {self.required}{why}"] if low else []

    def gpu_words(self, gpus: Iterable[str]) -> str:
        """Some of the GPUs by name, or in short if they are many and all, or all but one."""
        names = list(dict.fromkeys(gpus))
        others = [gpu for gpu in self.gpus if gpu not in names]
        if len(names) <= 3 or len(others) > 1 or not set(names) <= set(self.gpus):
            return listing(names, 10)
        return f"all GPUs but {others[0]}" if others else f"all {len(names)} GPUs"

    @property
    def is_narrowed(self) -> bool:
        """Whether it left out validators or GPUs that the config asks for."""
        return bool(self.left_out) or not set(self.supported) <= set(self.gpus)


def worst_of_each(results: Iterable[Result]) -> dict[Key, Result]:
    """One result for each case. If it passed once and failed once, it failed."""
    kept: dict[Key, Result] = {}
    for result in results:
        if result.key not in kept or _RANKS[result.status] < _RANKS[kept[result.key].status]:
            kept[result.key] = result
    return kept


def changed_kernels(results: Iterable[Result]) -> tuple[int, int] | None:
    """How many kernels have other code than on the target, and how many could be compared."""
    known = [result.changed for result in results if result.changed is not None]
    return (sum(known), len(known)) if known else None


def changed_kernels_words(changed: int, compared: int) -> str:
    """What `changed_kernels` means for a reviewer, in a report and in a PR."""
    so = "" if changed else ", so they do not speak for this change"
    return f"{changed} of {count(compared, 'kernel')} changed against the target{so}."


def _why(fallen: Result) -> str:
    return (
        fallen.held_back or fallen.unchecked or fallen.detail or f"below level {fallen.fell_from}"
    )


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items by their keys, both in the order in which they came."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _causes(results: Iterable[Result], whole: Validation) -> list[str]:
    """A phrase for each validator and detail among some results, which says where it was seen."""
    phrases = []
    for (name, detail), alike in grouped(results, lambda r: (r.validator, r.detail)).items():
        gpus = dict.fromkeys(result.arch for result in alike if result.arch)
        where = f" on {whole.gpu_words(gpus)}" if gpus else ""
        many = f" ({count(len(alike), 'case')})" if len(alike) > max(len(gpus), 1) else ""
        phrases.append(f"{name}{where}{many}: {detail.rstrip('.')}")
    return phrases
