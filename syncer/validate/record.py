"""A validation as JSON: what `--json` prints, `--report` stores, and `syncer report` reads."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from syncer.errors import UsageError
from syncer.files import read_text
from syncer.validate.results import Result, Validation
from syncer.validate.shards import MAX_SHARDS

MAX_MEBIBYTES = 512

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
