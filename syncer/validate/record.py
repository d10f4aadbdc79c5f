"""A validation as a report: the JSON that is printed, stored and read, and the merge of several."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from syncer.errors import UsageError
from syncer.files import digest, read_text
from syncer.git.objects import short
from syncer.phrases import listing
from syncer.validate.results import (
    MAX_SHARDS,
    NO_VALIDATOR,
    Level,
    Result,
    Shard,
    Status,
    Unchecked,
    Validation,
    grouped,
    worst_of_each,
)
from syncer.validate.validator import Job

MAX_MEBIBYTES = 512

_NO_GPU = ""
_VALIDATION = TypeAdapter(Validation)
_RESULT_FIELDS = [field.name for field in fields(Result)]


class _Envelope(BaseModel):
    version: Literal[1] = Field(alias="schema")


def to_data(validation: Validation) -> dict[str, object]:
    return {
        "verdict": validation.verdict,
        **{field.name: getattr(validation, field.name) for field in fields(validation)},
        "toolchain": asdict(validation.toolchain),
        "shard": validation.shard and asdict(validation.shard),
        "unchecked": list(map(asdict, validation.unchecked)),
        "levels": validation.levels,
        "gaps": validation.gaps,
        "results": [result_data(result) for result in validation.results],
    }


def result_data(result: Result) -> dict[str, object]:
    data = {name: getattr(result, name) for name in _RESULT_FIELDS}
    data["resources"] = result.resources and asdict(result.resources)
    return data


def read_reports(places: Sequence[Path]) -> list[Validation]:
    paths = [file for p in places for file in (sorted(p.rglob("*.json")) if p.is_dir() else [p])]
    advice = "`syncer validate --report FILE` writes one."
    if not paths:
        raise UsageError(f"There is no JSON report in {places[0]}. {advice}")
    return [from_json(read_text(path, MAX_MEBIBYTES, advice), str(path)) for path in paths]


def from_json(text: str | bytes, source: str) -> Validation:
    """Read a report. Its verdict is worked out again, and never taken on trust."""
    try:
        _Envelope.model_validate_json(text)
        found = _VALIDATION.validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise UsageError(
            f"{source} is not a report that this syncer can read ({place or 'it'}: "
            f"{problem['msg']}). `syncer validate --report FILE` writes one."
        ) from None
    if found.shard and not 1 <= found.shard.index <= found.shard.count <= MAX_SHARDS:
        raise UsageError(f"{source} names a shard that cannot exist, {found.shard}. Run it again.")
    return found


def case_lists(jobs: Iterable[Job]) -> dict[str, str]:
    """A digest of each GPU's jobs, by which a merge tells that its shards had the same cases."""
    by_gpu = grouped(jobs, lambda job: job.arch or _NO_GPU)
    return {gpu: digest([job.case for job in own]) for gpu, own in by_gpu.items()}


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
        unchecked=_unchecked_by_all(reports),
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


def _unchecked_by_all(reports: Sequence[Validation]) -> tuple[Unchecked, ...]:
    """What is unchecked once these parts of a validation are merged."""
    everywhere = set.intersection(*({item.path for item in r.unchecked} for r in reports))
    items = [item for report in reports for item in report.unchecked]
    # Only the part that was dealt a test knows why it did not run.
    kept = {item.path: item for item in items if item.path in everywhere}
    tests = (item for item in items if item.kind == "test")
    kept |= {test.path: test for test in tests if not test.reason.startswith(NO_VALIDATOR)}
    return tuple(kept.values())
