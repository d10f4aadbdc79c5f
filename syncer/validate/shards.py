"""Dividing jobs among shards, and merging the shards' reports into one."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from syncer.errors import UsageError
from syncer.files import digest
from syncer.git.objects import short
from syncer.phrases import listing
from syncer.validate.checklist import unchecked_by_all
from syncer.validate.results import Level, Result, Shard, Status, Validation, grouped, worst_of_each
from syncer.validate.validator import Job

MAX_SHARDS = 1000

_NO_GPU = ""


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise UsageError(f"Write --shard as I/N, such as 2/4, where 1 <= I <= N <= {MAX_SHARDS}.")
    return Shard(int(found[1]), int(found[2]))


def case_lists(jobs: Iterable[Job]) -> dict[str, str]:
    """A digest of each GPU's jobs, by which a merge tells that its shards had the same cases."""
    return {gpu: digest([job.case for job in own]) for gpu, own in _by_gpu(jobs).items()}


def jobs_of(jobs: Sequence[Job], shard: Shard) -> list[Job]:
    """A shard's jobs. A GPU's cases are divided alike, whichever other GPUs are asked for."""
    mine = {
        job
        for gpu, own in _by_gpu(jobs).items()
        for place, job in enumerate(own, zlib.crc32(gpu.encode()))
        if place % shard.count == shard.index - 1
    }
    return [job for job in jobs if job in mine]


def merge(
    reports: Sequence[Validation], gpus: Sequence[str], required: Level, allows_less: bool = False
) -> Validation:
    """One report on these GPUs. Whatever no report covers is `not-run`."""
    first = reports[0]
    lists: dict[str, dict[str, str]] = defaultdict(dict)
    shards: dict[tuple[str, str], set[Shard]] = defaultdict(set)
    for report in reports:
        if report.tree != first.tree:
            raise UsageError(
                f"These reports are about different trees, those of {short(first.commit)} and "
                f"{short(report.commit)}. Leave out the stale ones."
            )
        for name, by_gpu in report.case_lists.items():
            for gpu, cases in by_gpu.items():
                if lists[name].setdefault(gpu, cases) != cases:
                    raise UsageError(f"These reports ran different case lists of {name}. Use one.")
                shards[name, gpu].add(report.shard or Shard(1, 1))
    wanted = (*gpus, None)
    results = [r for report in reports for r in report.results if r.arch in wanted]
    for (name, gpu), found in shards.items():
        if (gpu or None) in wanted:
            results += (_missing(name, gpu or None, f"shard {s}") for s in _missing_shards(found))
    for name in (name for name in lists if set(lists[name]) != {_NO_GPU}):
        reported = {gpu for report in reports if name in report.case_lists for gpu in report.gpus}
        results += (_missing(name, gpu, "any shard") for gpu in gpus if gpu not in reported)
    if len(versions := {r.toolchain.version or "?" for r in reports if r.toolchain.path}) > 1:
        raise UsageError(f"These reports are of different toolchains: {listing(sorted(versions))}.")
    return replace(
        first,
        required=required,
        gpus=tuple(gpus),
        # One report from a toolchain of unknown origin spoils the whole.
        toolchain=min((r.toolchain for r in reports), key=lambda facts: bool(facts.built_from)),
        results=tuple(worst_of_each(results).values()),
        case_lists={
            name: {g: c for g, c in own.items() if (g or None) in wanted}
            for name, own in lists.items()
        },
        shard=None,
        allows_less=allows_less,
        only_own_kernels=all(report.only_own_kernels for report in reports),
        unchecked=unchecked_by_all(reports),
        change_is_unchecked=all(report.change_is_unchecked for report in reports),
        left_out=tuple(dict.fromkeys(n for r in reports for n in r.left_out if n not in lists)),
    )


def _missing_shards(found: set[Shard]) -> list[Shard]:
    """The shards that are missing from the division that is nearest to whole."""
    divisions = (
        [shard for index in range(1, count + 1) if (shard := Shard(index, count)) not in found]
        for count in sorted({shard.count for shard in found})
    )
    return min(divisions, key=len)


def _missing(validator: str, gpu: str | None, what: str) -> Result:
    return Result(validator, gpu, what, Status.NOT_RUN, detail=f"there is no report of {what}")


def _by_gpu(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    return grouped(jobs, lambda job: job.arch or _NO_GPU)
