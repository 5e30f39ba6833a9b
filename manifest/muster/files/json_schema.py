"""Building blocks of the JSON Schemas that editors use."""

from collections.abc import Iterable
from typing import Any

Schema = dict[str, Any]
#: For each key of a mapping, its value's schema and its description.
Properties = dict[str, tuple[Schema, str]]

TEXT: Schema = {"type": ["string", "number"]}
NULL: Schema = {"type": "null"}


def either(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def list_of(item: Schema) -> Schema:
    """A list, or one value that stands for a list of one."""
    return either(item, {"type": "array", "items": either(item, NULL)})


def named(value: Schema) -> Schema:
    """A mapping whose keys are names of the user's choice."""
    return {"type": "object", "propertyNames": {"pattern": r"^[A-Za-z_]\w*$"}, "additionalProperties": value}


def such_as(examples: Iterable[object]) -> Schema:
    return {"type": "string", "examples": list(map(str, examples))}


def mapping(keys: Properties, *required: str, other: Schema | None = None) -> Schema:
    """A mapping with known keys. Any value may also be `other`, and an optional one may be left empty."""
    properties = {}
    for key, (schema, description) in keys.items():
        choices = [schema, other] if other else [schema]
        if key not in required:
            choices.append(NULL)
        properties[key] = {"description": description} | either(*choices)
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }
