"""The JSON Schema of syncer.toml, for editors. `make schema` writes it to config/."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from syncer.config.tables import Config
from syncer.config.validators import KINDS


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
