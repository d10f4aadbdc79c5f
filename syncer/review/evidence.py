"""What is known of a commit's validation, from this machine's results and its statuses on GitHub.

`syncer/GPU` shows that GPU's verdict. Its description also holds a record of the local results, so
that a later run on another machine need not build again.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING

from syncer.config.validators import RemoteTable
from syncer.fork.fork import Fork
from syncer.git.objects import Commit
from syncer.github.commits import CommitStatus
from syncer.validate.results import (
    Level,
    Result,
    Status,
    ToolchainFacts,
    Validation,
    Verdict,
    changed_kernels,
)
from syncer.validate.store import statuses as codec
from syncer.validate.store.reuse import newest_posted, prevailing
from syncer.validate.store.statuses import GpuRecord, RunRecord
from syncer.validate.validators.remote.runs import narrowed_records, newest_record

if TYPE_CHECKING:  # it loads every validator, which `status` should not wait for
    from syncer.validate.recall import GpuResults, Recall

LOCAL = "local checks"

_STATES = {
    Verdict.PASSED: "success",
    Verdict.FAILED: "failure",
    Verdict.INCOMPLETE: "error",
    Verdict.PENDING: "pending",
}


@dataclass(frozen=True)
class ValidationEvidence:
    """One commit's validation, put together from stored results and commit statuses."""

    fork: Fork
    recall: "Recall"
    commit: Commit
    statuses: Sequence[CommitStatus]
    required: Level | None = None
    """The level that the command line asks for, in place of the config's."""

    @cached_property
    def gpus(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.fork.config.validation.gpus))

    @cached_property
    def remote_tables(self) -> dict[str, RemoteTable]:
        tables = self.fork.config.remote_tables
        return {name: table for name, table in tables.items() if table.covered(self.gpus)}

    @cached_property
    def here(self) -> list[Result]:
        """The newest results that this machine has for the commit's tree."""
        newest = (max(s, key=lambda found: found.time) for s in self.recall.by_gpu.values() if s)
        return list({r.key: r for found in newest for r in found.results}.values())

    @cached_property
    def local(self) -> dict[str, GpuRecord]:
        """For each GPU, the record of the local validators that counts."""
        records: dict[str, GpuRecord] = {}
        for gpu in self.gpus if self.recall.tables else ():
            known = list(filter(None, [self._posted_record(gpu)]))
            known += ((here.time, self._record_of(gpu, here)) for here in self.recall.by_gpu[gpu])
            for _, record in sorted(known, key=lambda dated: dated[0]):
                records[gpu] = prevailing(records[gpu], record) if gpu in records else record
        return records

    @cached_property
    def left_for_elsewhere(self) -> list[str]:
        """The local validators that no machine so far could build."""
        masks = (record.not_run_mask for record in self.local.values())
        return codec.masked(reduce(or_, masks, 0), list(self.recall.tables))

    def run_of(self, name: str) -> RunRecord | None:
        """A remote validator's run on all of its GPUs."""
        table = self.remote_tables[name]
        gpus = table.covered(self.gpus)
        return newest_record(self.statuses, codec.context(name), table, gpus)

    @cached_property
    def validation(self) -> Validation:
        """The local records and the remote runs, judged together."""
        results = [
            *self._local_results(),
            *(r for n in self.remote_tables for r in self._remote(n)),
        ]
        floor = self.required or Level(self.fork.config.validation.require)
        whole = self._judged(self.gpus, results, floor)
        # A remote run builds the commit in its own way, and answers for that.
        is_unchecked = any(record.change_is_unchecked for record in self.local.values())
        return replace(whole, change_is_unchecked=is_unchecked and not self.remote_tables)

    def results_on(self, gpu: str) -> tuple[Result, ...]:
        """The results for one GPU, and those that hold for all."""
        return tuple(result for result in self.validation.results if result.arch in (gpu, None))

    def new_statuses(self) -> Iterator[CommitStatus]:
        """Each GPU's status, where GitHub does not show it yet."""
        has_run = any(map(self.run_of, self.remote_tables))
        for gpu in (gpu for gpu in self.gpus if gpu in self.local or has_run):
            own = self.results_on(gpu)
            whole = replace(self.validation, gpus=(gpu,), results=own)
            words = whole.verdict.title()
            if whole.verdict is Verdict.PASSED:
                words += f" at level {whole.levels[gpu]}"
            if record := self.local.get(gpu):
                cells = [f"{column} {cell}" for column, cell in record.tally.items()]
                tally = ", ".join([*cells, *record.mix_words])
                words = f"{words}: {tally}" if tally else words
                words = codec.write_gpu(words, record)
            url = next((result.url for result in own if result.url), None)
            status = CommitStatus(codec.context(gpu), _STATES[whole.verdict], words, url)
            posted = self._statuses_of(gpu)
            if not posted or status != replace(posted[-1], created=0):
                yield status

    def _judged(self, gpus: tuple[str, ...], results: Sequence[Result], floor: Level) -> Validation:
        commit, facts = self.commit, ToolchainFacts()
        return Validation("", commit.id, commit.tree, floor, gpus, gpus, facts, tuple(results))

    def _statuses_of(self, gpu: str) -> list[CommitStatus]:
        return [status for status in self.statuses if status.context == codec.context(gpu)]

    def _posted_record(self, gpu: str) -> tuple[float, GpuRecord] | None:
        recall, own = self.recall, self._statuses_of(gpu)
        if not own or not recall.outdated.isdisjoint((gpu, None)):
            return None
        posted = [(status.created, codec.read_gpu(status.description)) for status in own]
        return newest_posted(posted, recall.settings, recall.settings_v1)

    def _record_of(self, gpu: str, found: "GpuResults") -> GpuRecord:
        # The record has fields of its own for what is left out here, and the GPU's level is judged
        # later, together with the remote runs.
        ran = [result for result in found.results if not result.could_not_be_built]
        whole = replace(self._judged((), ran, Level.COMPILED), allows_less=True)
        changes = self.recall.changes
        counted = [
            r
            for r in found.results
            if r.status is not Status.NOT_APPLICABLE and not (r.known or r.optional)
        ]
        total = Counter(str(result.operation or result.validator) for result in counted)
        passed = Counter(
            str(r.operation or r.validator) for r in counted if r.status is Status.PASSED
        )
        unchecked = codec.mask_of([item.path for item in found.unchecked], changes.files)
        not_run = [result.validator for result in found.results if result.could_not_be_built]
        record = GpuRecord(
            self.recall.settings,
            Status.ERROR,
            None,
            tally={column: f"{passed[column]}/{number}" for column, number in total.items()},
            inherited=sum(result.inherited for result in found.results),
            unchecked=unchecked.bit_count(),
            unchecked_mask=unchecked,
            change_is_unchecked=found.change_is_unchecked,
            not_run_mask=codec.mask_of(not_run, list(self.recall.tables)),
            checked_less=sum(bool(result.fell_from) for result in found.results),
            changed_kernels=changed_kernels(found.results),
        )
        if whole.verdict is Verdict.FAILED:
            return replace(record, status=Status.FAILED, level=Level.GPU if found.had_gpu else None)
        if whole.verdict is not Verdict.PASSED:
            return record
        level = replace(whole, gpus=(gpu,)).levels[gpu]
        reached = Counter(result.level for result in counted if result.arch and result.level)
        mix = dict(reached) if len(reached) > 1 else {}
        return replace(record, status=Status.PASSED, level=level, mix=mix)

    def _local_results(self) -> Iterator[Result]:
        allows_less = self.required is Level.COMPILED
        for name in self.left_for_elsewhere:
            detail = "left for a machine that can build it"
            yield Result(name, None, name, Status.NOT_RUN, detail=detail, pending="waiting")
        for gpu in self.gpus if self.recall.tables else ():
            if (record := self.local.get(gpu)) is None:
                detail = "nothing built from this tree has been validated as the config asks now"
                yield Result(LOCAL, gpu, LOCAL, Status.NOT_RUN, detail=detail)
            elif record.status is Status.PASSED and record.checked_less and not allows_less:
                detail = "a kernel was checked less than on the target"
                yield Result(LOCAL, gpu, LOCAL, Status.ERROR, detail=detail)
            elif record.status is Status.PASSED:
                detail = ", ".join(record.mix_words)
                yield Result(LOCAL, gpu, LOCAL, record.status, record.level, detail)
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
        for ended in (run, *narrowed_records(self.statuses, name, self.remote_tables[name])):
            if ended and ended.phase == "failed":
                yield Result(name, None, name, Status.FAILED, detail=ended.words, url=ended.url)
            elif ended and ended.phase == "passed":
                for gpu in ended.passed_on:
                    yield Result(name, gpu, name, Status.PASSED, ended.level, url=ended.url)
