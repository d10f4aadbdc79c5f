"""What is known of a commit's validation. Its statuses on GitHub are the record.

`syncer/GPU` shows that GPU's verdict. Its description also holds the local results, as a tally and
`[settings.status.level]`, so that a later run on another machine need not build again.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from syncer.config.validators import ActionsTable, JenkinsTable
from syncer.fork.fork import Fork
from syncer.git.objects import Commit
from syncer.github.commits import DESCRIPTION_LENGTH, CommitStatus
from syncer.validate.kept import GpuResults, Kept
from syncer.validate.remote import ledger
from syncer.validate.results import Level, Result, Status, ToolchainFacts, Validation, Verdict

LOCAL = "local checks"

_NO_LEVEL = "none"
_GPU_STATUS = re.compile(
    r"[^:]*(?:: (.*))? \[([0-9a-f]{8})\.(passed|failed|error)\.(compiled|emulated|gpu|none)\]"
)
_STATES = {
    Verdict.PASSED: "success",
    Verdict.FAILED: "failure",
    Verdict.INCOMPLETE: "error",
    Verdict.PENDING: "pending",
}
_ROOM_FOR_TALLY = DESCRIPTION_LENGTH - len("Passed at level compiled:  [12345678.passed.compiled]")


@dataclass(frozen=True)
class LocalRecord:
    """All the local validators' results for one GPU."""

    status: Status
    level: Level | None
    """That which a pass reached, or that at which a failure was seen."""
    tally: Mapping[str, str]
    """For each operation, `passed/all`."""
    mix: Sequence[str] = ()
    """If its passes are at several levels, how many are at each, as in `12 at compiled`."""

    def after(self, old: "LocalRecord") -> "LocalRecord":
        """What stands once this follows `old`. A pass without the GPU overrules nothing with it."""
        is_lower = old.level is not None and (not self.level or self.level.rank < old.level.rank)
        if self.status is Status.FAILED:
            return old if old.status is Status.FAILED and is_lower else self
        is_weaker = self.status is Status.ERROR or is_lower
        return old if is_weaker and old.status is not Status.ERROR else self


@dataclass(frozen=True)
class Evidence:
    fork: Fork
    kept: Kept
    commit: Commit
    statuses: Sequence[CommitStatus]

    @cached_property
    def gpus(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.fork.config.validation.gpus))

    @cached_property
    def remote_tables(self) -> dict[str, ActionsTable | JenkinsTable]:
        config = self.fork.config
        tables = ((name, config.all_validators[name]) for name in config.default_validators)
        return {
            name: table
            for name, table in tables
            if isinstance(table, ActionsTable | JenkinsTable) and ledger.covered(table, self.gpus)
        }

    @cached_property
    def here(self) -> dict[str, GpuResults]:
        """The results that this machine has for the commit's tree."""
        return self.kept.recall(self.commit.tree, self.gpus)

    @cached_property
    def local(self) -> dict[str, LocalRecord]:
        records: dict[str, LocalRecord] = {}
        for gpu in self.gpus if self.kept.validators else ():
            known = list(filter(None, [self._posted_record(gpu)]))
            if gpu in self.here:
                known.append((self.here[gpu].time, self._record_of(gpu, self.here[gpu])))
            for _, record in sorted(known, key=lambda dated: dated[0]):
                records[gpu] = record.after(records[gpu]) if gpu in records else record
        return records

    def run_of(self, name: str) -> ledger.Record | None:
        """A remote validator's run on all of its GPUs."""
        table = self.remote_tables[name]
        settings = ledger.settings(table, ledger.covered(table, self.gpus))
        return ledger.newest_record(self.statuses, ledger.context(name), settings)

    @cached_property
    def validation(self) -> Validation:
        results = [
            *self._local_results(),
            *(r for n in self.remote_tables for r in self._remote(n)),
        ]
        return self._judged(self.gpus, results, Level(self.fork.config.validation.require))

    def new_statuses(self) -> Iterator[CommitStatus]:
        """Each GPU's status, where GitHub does not show it yet."""
        results = self.validation.results
        has_run = any(map(self.run_of, self.remote_tables))
        for gpu in (gpu for gpu in self.gpus if gpu in self.local or has_run):
            own = [result for result in results if result.arch in (gpu, None)]
            whole = self._judged((gpu,), own, self.validation.required)
            words = whole.verdict.title()
            if whole.verdict is Verdict.PASSED:
                words += f" at level {whole.levels[gpu]}"
            if record := self.local.get(gpu):
                cells = (f"{column} {cell}" for column, cell in record.tally.items())
                tally = ", ".join([*cells, *record.mix])
                mark = f"{self.kept.settings[:8]}.{record.status}.{record.level or _NO_LEVEL}"
                words += f"{': ' * bool(tally)}{tally} [{mark}]"
            url = next((result.url for result in own if result.url), None)
            status = CommitStatus(ledger.context(gpu), _STATES[whole.verdict], words, url)
            if status != self._shown(gpu):
                yield status

    def _judged(self, gpus: tuple[str, ...], results: Sequence[Result], floor: Level) -> Validation:
        commit, facts = self.commit, ToolchainFacts()
        return Validation("", commit.id, commit.tree, floor, gpus, gpus, facts, tuple(results))

    def _shown(self, gpu: str) -> CommitStatus | None:
        own = [status for status in self.statuses if status.context == ledger.context(gpu)]
        return replace(own[-1], created=0) if own else None

    def _posted_record(self, gpu: str) -> tuple[float, LocalRecord] | None:
        # The newest status may be from a config that asks for other checks.
        for status in reversed(self.statuses):
            found = status.context == ledger.context(gpu) and _GPU_STATUS.fullmatch(
                status.description
            )
            if found and found[2] == self.kept.settings[:8]:
                tally = dict(re.findall(r"([\w-]+) (\d+/\d+)", found[1] or ""))
                level = None if found[4] == _NO_LEVEL else Level(found[4])
                mix = re.findall(r"\d+ at \w+", found[1] or "")
                return status.created, LocalRecord(Status(found[3]), level, tally, mix)
        return None

    def _record_of(self, gpu: str, found: GpuResults) -> LocalRecord:
        # Whether the GPU is covered is judged later, together with the remote runs.
        whole = self._judged((), found.results, Level.COMPILED)
        counted = [
            r for r in found.results if r.status is not Status.NOT_APPLICABLE and not r.known
        ]
        total = Counter(str(result.operation or result.validator) for result in counted)
        passed = Counter(
            str(r.operation or r.validator) for r in counted if r.status is Status.PASSED
        )
        level = replace(whole, gpus=(gpu,)).levels[gpu] if whole.verdict is Verdict.PASSED else None
        reached = Counter(result.level for result in counted if level and result.level)
        mix = [f"{number} at {at}" for at, number in reached.items() if len(reached) > 1]
        tally, room = {}, _ROOM_FOR_TALLY - sum(len(f"{words}, ") for words in mix)
        for column, number in total.items():
            cell = f"{passed[column]}/{number}"
            if (room := room - len(f"{column} {cell}, ")) >= 0:
                tally[column] = cell
        if whole.verdict is Verdict.FAILED:
            return LocalRecord(Status.FAILED, Level.GPU if found.had_gpu else None, tally)
        if whole.verdict is not Verdict.PASSED:
            return LocalRecord(Status.ERROR, None, tally)
        return LocalRecord(Status.PASSED, level, tally, mix)

    def _local_results(self) -> Iterator[Result]:
        for gpu in self.gpus if self.kept.validators else ():
            if (record := self.local.get(gpu)) is None:
                detail = "nothing built from this tree has been validated"
                yield Result(LOCAL, gpu, LOCAL, Status.NOT_RUN, detail=detail)
            elif record.status is Status.PASSED:
                yield Result(LOCAL, gpu, LOCAL, record.status, record.level, ", ".join(record.mix))
            else:
                detail = (
                    "a case failed" if record.status is Status.FAILED else "a case was not judged"
                )
                yield Result(LOCAL, gpu, LOCAL, record.status, detail=detail)

    def _remote(self, name: str) -> Iterator[Result]:
        run = self.run_of(name)
        if run is None:
            yield Result(name, None, name, Status.NOT_RUN, detail="not started", pending="waiting")
        elif run.state == "pending":
            yield Result(
                name, None, name, Status.NOT_RUN, None, "running", url=run.url, pending="running"
            )
        elif run.state == "error":
            yield Result(name, None, name, Status.ERROR, detail=run.words, url=run.url)
        # A run on fewer GPUs adds what it found, but cannot stand in for the whole one.
        for ended in (run, *ledger.narrowed_records(self.statuses, name, self.remote_tables[name])):
            if ended and ended.state == "failure":
                yield Result(name, None, name, Status.FAILED, detail=ended.words, url=ended.url)
            elif ended and ended.state == "success":
                level, gpus = ledger.passes_in(ended.words)
                yield from (
                    Result(name, gpu, name, Status.PASSED, level, url=ended.url) for gpu in gpus
                )
