"""Replies that are checked against GitHub's OpenAPI description."""

import types
import typing
from datetime import datetime

from pydantic import BaseModel

NOT_FOUND = 404, {"message": "Not Found"}, {}


class QueryError(Exception):
    """An error in a GraphQL reply, with the `type` that GitHub adds."""

    def __init__(self, kind, message):
        super().__init__(message)
        self.type = kind


def reply(model, facts):
    body = _filled(model, facts)
    model.model_validate(body)
    return body


def _filled(kind, facts=None):
    """`facts`, which must be in the schema, and a blank for every other required field."""
    options = typing.get_args(kind)
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        if facts is None and type(None) in options:
            return None
        # An optional field's first option is the literal that stands for "left out".
        kinds = [o for o in options if o is not type(None)]
        models = [o for o in kinds if isinstance(facts, dict) and hasattr(o, "model_fields")]
        return _filled((models or kinds)[0], facts)
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        kind.model_rebuild()
        fields, facts = {f.alias or name: f for name, f in kind.model_fields.items()}, facts or {}
        assert set(facts) <= set(fields), f"not in {kind.__name__}: {set(facts) - set(fields)}"
        return {
            name: _filled(field.annotation, facts.get(name))
            for name, field in fields.items()
            if field.is_required() or name in facts
        }
    if facts is not None:
        return facts
    if typing.get_origin(kind) is typing.Literal:
        return options[0]
    return "2025-01-01T00:00:00Z" if kind is datetime else (typing.get_origin(kind) or kind)()
