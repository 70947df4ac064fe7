"""Input schemas of the plain kind that every model vendor takes: no `$ref`, union or null."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from functools import cache
from typing import Any

from mddbd.operations.arguments import offered_fields
from mddbd.operations.operation import Request

Schema = dict[str, Any]

_KEPT = ("type", "description", "enum")


def input_schema(
    request_type: type[Request],
    *,
    hidden: Collection[str] = (),
    required: Collection[str] = (),
    defaults: Mapping[str, object] | None = None,
) -> Schema:
    full = deepcopy(_full_schema(request_type))
    offered = [name for name in offered_fields(request_type) if name not in hidden]
    full["properties"] = {name: full["properties"][name] for name in offered}
    defaults = defaults or {}
    for name in defaults.keys() & offered:
        full["properties"][name]["default"] = defaults[name]
    needed = [name for name in full.get("required", ()) if name not in defaults]
    full["required"] = list(dict.fromkeys([*needed, *required]))
    schema = _plain(full, full.get("$defs", {}))
    schema.pop("description", None)
    return schema


@cache
def json_types(request_type: type[Request]) -> Mapping[str, str]:
    """The type that each field has in JSON."""
    properties = input_schema(request_type).get("properties", {})
    return {name: each["type"] for name, each in properties.items()}


@cache
def _full_schema(request_type: type[Request]) -> Schema:
    return request_type.model_json_schema()


def _plain(schema: Schema, definitions: Mapping[str, Schema]) -> Schema:
    if "anyOf" in schema:
        [choice] = (each for each in schema["anyOf"] if each.get("type") != "null")
        schema = choice | schema
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema

    plain = {keyword: schema[keyword] for keyword in _KEPT if keyword in schema}
    if schema.get("default"):  # An empty, zero or false default goes without saying.
        plain["default"] = schema["default"]
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            plain[keyword] = _plain(schema[keyword], definitions)
    if "properties" in schema:
        properties = schema["properties"]
        plain["properties"] = {name: _plain(each, definitions) for name, each in properties.items()}
        marked = [name for name, each in properties.items() if each.get("x-required")]
        if required := [*schema.get("required", ()), *marked]:
            plain["required"] = required
    return plain
