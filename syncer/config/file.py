"""Reading syncer.toml, what to say of a mistake in it, and its JSON Schema for editors."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from syncer.config.tables import Config
from syncer.config.validators import KINDS, RecipeTable
from syncer.errors import UsageError
from syncer.files import read_text
from syncer.phrases import shortened

FILE_NAME = "syncer.toml"
MAX_BYTES = 1 << 20

_LISTS_OF_TABLES = ("track", "decline", "watch", "known_failure")


def load_config(path: Path) -> Config:
    return parse_config(read_config(path), path)


def read_config(path: Path) -> str:
    return read_text(path, MAX_BYTES >> 20, "`syncer init` writes one.")


def parse_config(text: str, path: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = _mark_of_pasting(text, str(error)) or "Fix that line."
        raise UsageError(f"{path} is not valid TOML: {shortened(str(error))}. {advice}") from None
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UsageError(f"{path}: {shortened(_explain(first))}") from None
    except ValueError:  # from int(), which tomllib lets through
        raise UsageError(f"{path} has a number of thousands of digits. Correct it.") from None


def _mark_of_pasting(text: str, complaint: str) -> str | None:
    """What to do about a mistake that is hard to see, at the place that tomllib names."""
    if not (place := re.search(r"at line (\d+), column (\d+)", complaint)):
        return None
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
    if rest.startswith("```"):
        return "Remove the lines of backticks, which are Markdown's."
    if "'\\r'" in complaint:
        return "Its lines end in CR alone. Save it again with LF."
    if rest and not rest[0].isascii():
        name = unicodedata.name(rest[0], ascii(rest[0]))
        return f"There is a {name} there. Type it again as plain ASCII."
    return None


def _explain(problem: Mapping[str, Any]) -> str:
    names = [part for part in problem["loc"] if isinstance(part, str) and part != "[key]"]
    # pydantic puts a validator's kind after its name.
    kind = names.pop(2) if names[:1] == ["validator"] and len(names) > 2 else None
    key = ".".join(names)
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key `{key}`. {_suggestion(names, kind)}"
        case "missing":
            return f"`{key}` is missing. Add it, or see what `syncer init` would write."
        case "model_type" | "model_attributes_type" | "dict_type":
            return f"`{key}` must be a table. Write [{key}], with its keys below."
        case "tuple_type" if key in _LISTS_OF_TABLES:
            return f"each entry needs its own [[{key}]], with double brackets."
        case "tuple_type" if key.endswith(("build.commands", "build.needs")):
            return f'`{key}` must be a list of lists, such as [["cmake", "."], ["ninja"]].'
        case "tuple_type":
            return f'`{key}` must be a list, such as ["one", "two"].'
        case "union_tag_invalid":
            return f"`{key}` needs a `kind`, which is one of {', '.join(KINDS)}."
    complaint = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"`{key}` is wrong: {complaint}." if key else f"{complaint}."


def _suggestion(names: Sequence[str], kind: str | None) -> str:
    fields = {field.alias or name: field.annotation for name, field in Config.model_fields.items()}
    tables = {
        name: list(model.model_fields)
        for name, annotation in fields.items()
        for model in (annotation, *get_args(annotation))
        if isinstance(model, type) and issubclass(model, BaseModel)
    }
    wrong = names[-1].lower()
    if kind:
        known = list((RecipeTable if names[3:] else KINDS[kind]).model_fields)
    else:
        known = list(tables[names[0]] if names[1:] else fields)
    if near := difflib.get_close_matches(wrong, known, n=1):
        return f"Did you mean `{near[0]}`?"
    if homes := [f"[{table}]" for table, keys in tables.items() if wrong in keys]:
        return f"It belongs in {' or '.join(homes)}."
    return f"The keys here are {', '.join(known)}."


class _ForToml(GenerateJsonSchema):
    """Describes what a person may write, which is more than the values that it is read into."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        # TOML has no null: such a key is left out.
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        return {k: value for k, value in described.items() if (k, value) != ("default", None)}

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        # A number is read as its text, as in `ref = 161996`.
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def config_schema() -> dict[str, Any]:
    """The schema, made from the config's types. It lacks the checks that span several keys."""
    schema = Config.model_json_schema(schema_generator=_ForToml)
    tables = {kind: {"$ref": f"#/$defs/{table.__name__}"} for kind, table in KINDS.items()}
    with_kind = {"required": ["kind"], "anyOf": list(tables.values())}
    # A validator's kind is its name, unless it says otherwise.
    schema["properties"]["validator"] = {
        "type": "object",
        "properties": {kind: {"anyOf": [table, with_kind]} for kind, table in tables.items()},
        "additionalProperties": with_kind,
    }
    return {"$schema": _ForToml.schema_dialect, **schema, "title": "syncer.toml"}
