"""Reading a client's JSON as a request, with errors in the client's own spelling.

Input schemas of the plain kind that every model vendor takes: no `$ref`, union or null.
"""

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from mddbd.operations.base import Mark, Request, RequestT
from mddbd.operations.fields import check_batch_size
from storage.errors import Invalid

_MAX_FAULTS = 5
_MAX_QUOTED = 80

_Path = Sequence[str | int]


@dataclass(frozen=True, slots=True)
class Dialect:
    """How a transport names fields."""

    spell: Callable[[str], str]
    fold: Callable[[str], str] = str
    """Two names are the same if they fold to the same."""


CAMEL_CASE = Dialect(spell=to_camel, fold=str.lower)
"""MDDB's, in REST and in an export."""


class _Field(NamedTuple):
    name: str
    blank_is_absent: bool
    item_type: type[Request] | None
    """Of the object that it holds, or of those in its list."""


def from_camel_case(request_type: type[RequestT], data: object, *, max_items: int = 0) -> RequestT:
    """`max_items` bounds each list of objects."""
    given = given_fields(request_type, data, CAMEL_CASE, max_items=max_items)
    return validate(request_type, given, CAMEL_CASE)


def offered_fields(request_type: type[Request]) -> list[str]:
    fields = request_type.model_fields
    return [name for name, field in fields.items() if Mark.INTERNAL not in field.metadata]


def given_fields(
    request_type: type[Request],
    data: object,
    dialect: Dialect,
    *,
    max_items: int,
    hidden: Collection[str] = (),
    path: _Path = (),
) -> dict[str, Any]:
    """The client's values by field name. Null is absent, and an unknown name is an error."""
    if isinstance(data, str):
        declared = request_type.model_fields.items()
        if shorthand := {name: data for name, each in declared if Mark.SHORTHAND in each.metadata}:
            return shorthand
    if not isinstance(data, dict):
        raise Invalid(f"{_describe(path) or 'the request'} should be a JSON object")
    fields = _fields(request_type, dialect)
    given: dict[str, Any] = {}
    for sent, value in data.items():
        field = fields.get(dialect.fold(sent))
        if field is None or field.name in hidden:
            known = [
                dialect.spell(each.name) for each in fields.values() if each.name not in hidden
            ]
            raise Invalid(_unknown(sent, known, path))
        if field.name in given:
            raise Invalid(f"{_describe((*path, sent))} is given twice, in different spellings")
        if value is None or (field.blank_is_absent and _is_blank(value)):
            continue
        if field.item_type and isinstance(value, list):
            check_batch_size(len(value), max_items)  # Now, since each item takes time to read.
            read_item = partial(given_fields, field.item_type, max_items=max_items)
            value = [
                read_item(item, dialect, path=(*path, sent, n)) for n, item in enumerate(value)
            ]
        elif field.item_type and isinstance(value, dict):
            within = (*path, sent)
            value = given_fields(field.item_type, value, dialect, max_items=max_items, path=within)
        given[field.name] = value
    return given


def validate(
    request_type: type[RequestT],
    given: Mapping[str, Any],
    dialect: Dialect,
    *,
    from_text: bool = False,
) -> RequestT:
    """`from_text` is for a source in which numbers and booleans are text too."""
    try:
        return request_type.model_validate(given, strict=False if from_text else None)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)[:_MAX_FAULTS]
        raise Invalid("; ".join(_explain(each, request_type, dialect) for each in faults)) from None


@cache
def _fields(request_type: type[Request], dialect: Dialect) -> dict[str, _Field]:
    fields = {}
    for name in offered_fields(request_type):
        info = request_type.model_fields[name]
        items = (each for each in get_args(info.annotation) if _is_request_type(each))
        field = _Field(name, Mark.BLANK_IS_ABSENT in info.metadata, next(items, None))
        fields[dialect.fold(dialect.spell(name))] = field
    return fields


def _is_request_type(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Request)


def _is_blank(value: object) -> bool:
    return value == "" or (type(value) is int and value < 1)


def _unknown(sent: str, known: list[str], path: _Path) -> str:
    sent = sent[:_MAX_QUOTED]
    where = f" in {_describe(path)}" if path else ""
    if not known:
        return f"unknown field {sent!r}{where}: there are no fields"
    lowered = {name.lower(): name for name in known}
    [nearest] = difflib.get_close_matches(sent.lower(), lowered, n=1, cutoff=0)
    return (
        f"unknown field {sent!r}{where}: the nearest is {lowered[nearest]!r}. "
        f"The fields are {', '.join(known)}"
    )


def _explain(fault: ErrorDetails, request_type: type[Request], dialect: Dialect) -> str:
    path: list[str | int] = []
    within: type[Request] | None = request_type
    for step in fault["loc"]:
        # Past the last model come the client's own names, such as those of meta.
        if within and isinstance(step, str):
            path.append(dialect.spell(step))
            within = _fields(within, dialect)[dialect.fold(dialect.spell(step))].item_type
        else:
            path.append(step)
    if fault["type"] == "missing":
        return f"missing field {_describe(path)}"
    rule = fault["msg"].replace("valid dictionary", "JSON object").replace("a valid i", "an i")
    return f"{_describe(path)} {rule.removeprefix('Input ').replace('valid ', '')}"


def _describe(path: _Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:_MAX_QUOTED]}" for step in path)
    return "".join(steps).removeprefix(".")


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
