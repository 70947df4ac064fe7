"""Request parsing and input schemas.

A client's JSON is validated into a request, with errors that spell field names as the client does.
Input schemas use only the subset of JSON Schema that every model vendor accepts: no `$ref`, union
or null.
"""

import difflib
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from mddbd.operations.base import Alias, FieldMark, Request, RequestT
from mddbd.operations.fields import FetchedDocument, check_batch_size
from storage.errors import Invalid

_MAX_ERRORS = 5
_MAX_QUOTED_LENGTH = 80

_KEPT_KEYWORDS = ("type", "description", "enum")

_DOCUMENT_FIELDS = (
    *("id", "collection", "title", "revision", "size", "url", "hint", "warnings", "replaced"),
    *("added_at", "updated_at", "expires_at", "deleted_at", "meta", "content_md"),
    *("start_line", "end_line", "total_lines"),
)
"""The fields that a whole document may have in a response, besides its key and language."""

Schema = dict[str, Any]

_Path = Sequence[str | int]


@dataclass(frozen=True, slots=True)
class Dialect:
    """A transport's naming convention for fields, such as camelCase."""

    spell: Callable[[str], str]
    """Converts a Python field name to the name that clients use."""
    fold: Callable[[str], str] = str
    """Normalizes a name for comparison: two names match if they fold to the same string."""


CAMEL_CASE = Dialect(spell=to_camel, fold=str.lower)
"""MDDB's naming convention, which REST and exports use."""


class _FieldSpec(NamedTuple):
    name: str
    marks: frozenset[FieldMark]
    item_type: type[Request] | None
    """The request type of the field's nested object, or of the objects in its list."""


def from_camel_case(request_type: type[RequestT], data: object, *, max_items: int = 0) -> RequestT:
    """Parse camelCase JSON into a request. `max_items` limits each list of objects."""
    given = parse_fields(request_type, data, CAMEL_CASE, max_items=max_items)
    return validate(request_type, given, CAMEL_CASE)


def public_fields(request_type: type[Request]) -> list[str]:
    """Return the names of the fields that a client may set."""
    fields = request_type.model_fields
    return [name for name, field in fields.items() if FieldMark.INTERNAL not in field.metadata]


def parse_fields(
    request_type: type[Request],
    data: object,
    dialect: Dialect,
    *,
    max_items: int,
    hidden: Collection[str] = (),
    path: _Path = (),
) -> dict[str, Any]:
    """Return the client's values by Python field name.

    A null counts as absent, and an unknown name is an error.
    """
    if isinstance(data, str):
        declared = request_type.model_fields.items()
        if shorthand := {
            name: data for name, info in declared if FieldMark.SHORTHAND in info.metadata
        }:
            return shorthand
    if not isinstance(data, dict):
        raise Invalid(f"{_format_path(path) or 'the request'} should be a JSON object")
    fields = _field_specs(request_type, dialect)
    # Without an `id`, a `title` or a `revision` is meant to have an effect, so it stays an error.
    if "id" in data and issubclass(request_type, FetchedDocument):
        data = _drop_document_fields(data, fields, dialect)
    given: dict[str, Any] = {}
    for client_name, value in data.items():
        field = fields.get(dialect.fold(client_name))
        if field is None or field.name in hidden:
            offered = (name for name in public_fields(request_type) if name not in hidden)
            known = list(map(dialect.spell, offered))
            raise Invalid(_unknown_field_message(client_name, known, path))
        if field.name in given:
            raise Invalid(
                f"{_format_path((*path, client_name))} is given twice, in different spellings"
            )
        if _is_absent(value, field):
            continue
        if field.item_type and isinstance(value, list):
            check_batch_size(len(value), max_items)  # First, since parsing each item takes time.
            read_item = partial(parse_fields, field.item_type, max_items=max_items)
            value = [
                read_item(item, dialect, path=(*path, client_name, index))
                for index, item in enumerate(value)
            ]
        elif field.item_type and isinstance(value, dict):
            nested_path = (*path, client_name)
            value = parse_fields(
                field.item_type, value, dialect, max_items=max_items, path=nested_path
            )
        given[field.name] = value
    return given


def validate(
    request_type: type[RequestT],
    given: Mapping[str, Any],
    dialect: Dialect,
    *,
    from_text: bool = False,
) -> RequestT:
    """Build a request from parsed values, or raise `Invalid` with the first few errors.

    Set `from_text` for a source, such as a query string, that gives numbers and booleans as text.
    """
    try:
        return request_type.model_validate(given, strict=False if from_text else None)
    except ValidationError as error:
        errors = error.errors(include_url=False, include_input=False)[:_MAX_ERRORS]
        raise Invalid(
            "; ".join(_format_error(details, request_type, dialect) for details in errors)
        ) from None


@cache
def _field_specs(request_type: type[Request], dialect: Dialect) -> dict[str, _FieldSpec]:
    fields = {}
    for name in public_fields(request_type):
        info = request_type.model_fields[name]
        items = (argument for argument in get_args(info.annotation) if _is_request_type(argument))
        marks = frozenset(mark for mark in info.metadata if isinstance(mark, FieldMark))
        field = _FieldSpec(name, marks, next(items, None))
        for each in (name, *(mark.name for mark in info.metadata if isinstance(mark, Alias))):
            fields[dialect.fold(dialect.spell(each))] = field
    return fields


def _is_request_type(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Request)


def _drop_document_fields(
    document: dict[str, Any], fields: Container[str], dialect: Dialect
) -> dict[str, Any]:
    """Turn a document that was read into a request about it. An excerpt cannot be written."""
    names = {dialect.fold(dialect.spell(name)): name for name in _DOCUMENT_FIELDS}
    kept, dropped = {}, {}
    for client_name, value in document.items():
        if (folded := dialect.fold(client_name)) in names and folded not in fields:
            dropped[names[folded]] = value
        else:
            kept[client_name] = value
    lines = dropped.get("start_line", 1), dropped.get("end_line")
    writes_text = dialect.fold(dialect.spell("content_md")) in fields
    if writes_text and lines != (1, dropped.get("total_lines")):
        raise Invalid(
            "this is only some lines of a document, and would replace its whole text: read the "
            "whole document, or use an edit"
        )
    return kept


def _is_absent(value: object, field: _FieldSpec) -> bool:
    if value is None:
        return FieldMark.NULL_IS_VALUE not in field.marks
    is_blank = value == "" or (type(value) is int and value < 1)
    return is_blank and FieldMark.BLANK_IS_ABSENT in field.marks


def _unknown_field_message(client_name: str, known: list[str], path: _Path) -> str:
    client_name = client_name[:_MAX_QUOTED_LENGTH]
    where = f" in {_format_path(path)}" if path else ""
    if not known:
        return f"unknown field {client_name!r}{where}: there are no fields"
    lowered = {name.lower(): name for name in known}
    [nearest] = difflib.get_close_matches(client_name.lower(), lowered, n=1, cutoff=0)
    return (
        f"unknown field {client_name!r}{where}: the nearest is {lowered[nearest]!r}. "
        f"The fields are {', '.join(known)}"
    )


def _format_error(error: ErrorDetails, request_type: type[Request], dialect: Dialect) -> str:
    path: list[str | int] = []
    model: type[Request] | None = request_type
    for part in error["loc"]:
        # Past the last model come the client's own names, such as those of meta.
        if model and isinstance(part, str):
            path.append(dialect.spell(part))
            model = _field_specs(model, dialect)[dialect.fold(dialect.spell(part))].item_type
        else:
            path.append(part)
    if error["type"] == "missing":
        return f"missing field {_format_path(path)}"
    rule = error["msg"].replace("valid dictionary", "JSON object").replace("a valid i", "an i")
    return f"{_format_path(path)} {rule.removeprefix('Input ').replace('valid ', '')}"


def _format_path(path: _Path) -> str:
    parts = (
        f"[{part}]" if isinstance(part, int) else f".{part[:_MAX_QUOTED_LENGTH]}" for part in path
    )
    return "".join(parts).removeprefix(".")


def input_schema(
    request_type: type[Request],
    *,
    hidden: Collection[str] = (),
    required: Collection[str] = (),
    defaults: Mapping[str, object] | None = None,
    include_unlisted: bool = False,
) -> Schema:
    """Return a request's simplified JSON Schema, without its internal and `hidden` fields."""
    full = _full_schema(request_type)  # Cached, so it must not be changed.
    offered = [name for name in public_fields(request_type) if name not in hidden]
    properties = {name: full["properties"][name] for name in offered}
    defaults = defaults or {}
    for name in defaults.keys() & offered:
        properties[name] = properties[name] | {"default": defaults[name]}
    needed = [name for name in full.get("required", ()) if name not in defaults]
    chosen = {"properties": properties, "required": list(dict.fromkeys([*needed, *required]))}
    schema = _simplify(full | chosen, full.get("$defs", {}), include_unlisted)
    schema.pop("description", None)
    return schema


@cache
def json_types(request_type: type[Request]) -> Mapping[str, str]:
    """Return the JSON type of each field."""
    properties = input_schema(request_type, include_unlisted=True).get("properties", {})
    return {name: field["type"] for name, field in properties.items()}


@cache
def _full_schema(request_type: type[Request]) -> Schema:
    return request_type.model_json_schema()


def _simplify(schema: Schema, definitions: Mapping[str, Schema], include_unlisted: bool) -> Schema:
    """Inline references, reduce each union to its first type, and keep the portable keywords."""
    if "anyOf" in schema:
        choice = next(option for option in schema["anyOf"] if option.get("type") != "null")
        schema = choice | schema
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema

    simple = {keyword: schema[keyword] for keyword in _KEPT_KEYWORDS if keyword in schema}
    if schema.get("default"):  # An empty, zero or false default goes without saying.
        simple["default"] = schema["default"]
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            simple[keyword] = _simplify(schema[keyword], definitions, include_unlisted)
    if "properties" in schema:
        properties = schema["properties"]
        simple["properties"] = {
            name: _simplify(field, definitions, include_unlisted)
            for name, field in properties.items()
            if include_unlisted or not field.get("x-unlisted")
        }
        marked = [name for name, field in properties.items() if field.get("x-required")]
        if required := [*schema.get("required", ()), *marked]:
            simple["required"] = required
    return simple
