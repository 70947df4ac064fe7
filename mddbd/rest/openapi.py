"""The OpenAPI document, which derives from the routes and the types of their operations."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any

import orjson
from aiohttp import hdrs, web
from pydantic import TypeAdapter
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core.core_schema import ModelSchema

from mddbd import __version__
from mddbd.http.auth import KEY_HEADER
from mddbd.http.errors import STATUSES, json_response
from mddbd.operations.arguments import Schema, offered_fields
from mddbd.operations.base import Access, Request
from mddbd.rest.route import JSON, OFFERED, Call, Content, Route

_SCHEMAS = "#/components/schemas/"
_NULL = {"type": "null"}
_FITS_IN_A_URL = ("string", "integer", "boolean")
_CREDENTIALS = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A token, or a key."},
    "key": {"type": "apiKey", "in": "header", "name": KEY_HEADER},
}
_ERROR = {
    "type": "object",
    "properties": {
        "error": {"type": "string", "description": "The cause, and the way out."},
        "code": {"type": "string", "enum": list(STATUSES)},
        "retryAfter": {"type": "integer", "description": "The seconds to wait."},
    },
    "required": ["error", "code"],
}
_RETRY_AFTER = {str(hdrs.RETRY_AFTER): {"required": True, "schema": {"type": "integer"}}}
_ERROR_HEADERS = {429: _RETRY_AFTER, 503: _RETRY_AFTER}


class Published:
    """The document of one application, made when it is first asked for."""

    def __init__(self) -> None:
        self.making = asyncio.Lock()
        self.body = b""


PUBLISHED = web.AppKey("published", Published)


async def respond(_: object, call: Call[Any]) -> web.Response:
    published, routes = call.http.app[PUBLISHED], call.http.app[OFFERED]
    async with published.making:
        if not published.body:
            made = await asyncio.to_thread(
                document, routes, requires_auth=call.settings.auth_enabled
            )
            published.body = orjson.dumps(made)
    return json_response(published.body)


def document(routes: Sequence[Route[Any, Any]], *, requires_auth: bool) -> Schema:
    types = _Types(routes)
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(
            route, types, requires_auth
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "mddbd", "version": __version__},
        "paths": paths,
        "security": [{name: []} for name in _CREDENTIALS] if requires_auth else [],
        "components": {
            "schemas": types.definitions | {"Error": _ERROR},
            "responses": {str(status): _failure(status) for status in _failures(requires_auth)},
            "securitySchemes": _CREDENTIALS if requires_auth else {},
        },
    }


class _AsOnTheWire(GenerateJsonSchema):
    """REST spells names in camelCase, and leaves out what is None."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: ModelSchema) -> Schema:
        described, model = super().model_schema(schema), schema["cls"]
        fields = described["properties"]
        required = set(described.pop("required", ()))
        required |= {name for name, each in fields.items() if each.pop("x-required", False)}
        if issubclass(model, Request):
            fields = {to_camel(name): fields[name] for name in offered_fields(model)}
            required = set(map(to_camel, required))
        else:
            required = {name for name, each in fields.items() if _NULL not in each.get("anyOf", ())}
        described["properties"] = {name: _never_null(each) for name, each in fields.items()}
        if required:
            described["required"] = [name for name in fields if name in required]
        return described


def _never_null(field: Schema) -> Schema:
    field = {keyword: value for keyword, value in field.items() if value is not None}
    choices = [each for each in field.pop("anyOf", ()) if each != _NULL]
    if len(choices) > 1:
        return field | {"anyOf": choices}
    return choices[0] | field if choices else field


class _Types:
    """The schemas of every type that the routes take and give, with their shared definitions."""

    def __init__(self, routes: Sequence[Route[Any, Any]]) -> None:
        wanted = dict.fromkeys(each for route in routes for each in _types_of(route))
        self._schemas, shared = TypeAdapter.json_schemas(
            [(kind, mode, TypeAdapter(kind)) for kind, mode in wanted],
            ref_template=_SCHEMAS + "{model}",
            schema_generator=_AsOnTheWire,
        )
        self.definitions: Schema = shared["$defs"]
        # pydantic tells apart two classes of one name by their module paths.
        if clashes := [name for name in self.definitions if not name.isalnum() or name == "Error"]:
            raise TypeError(f"each OpenAPI schema needs a class name of its own: {clashes}")

    def content(self, content: Content, mode: JsonSchemaMode) -> Schema:
        return {
            media_type: {"schema": kind if isinstance(kind, Mapping) else self._schemas[kind, mode]}
            for media_type, kind in content.items()
        }

    def request(self, request_type: type[Request]) -> Schema:
        return self.resolved(self._schemas[request_type, "validation"])

    def resolved(self, schema: Schema) -> Schema:
        name = schema.get("$ref", "").removeprefix(_SCHEMAS)
        return dict(self.definitions[name] if name else schema)


def _types_of(route: Route[Any, Any]) -> Iterator[tuple[Any, JsonSchemaMode]]:
    taken = [route.operation.request_type, *(route.takes or {}).values()]
    yield from ((each, "validation") for each in taken if not isinstance(each, Mapping))
    given = _answer_of(route).values()
    yield from ((each, "serialization") for each in given if not isinstance(each, Mapping))


def _answer_of(route: Route[Any, Any]) -> Content:
    return {JSON: route.operation.result_type} if route.gives is None else route.gives


def _operation(route: Route[Any, Any], types: _Types, is_closed: bool) -> Schema:
    answer = {
        "description": HTTPStatus(route.status).phrase,
        "content": types.content(_answer_of(route), "serialization"),
    }
    failures = {str(n): {"$ref": f"#/components/responses/{n}"} for n in _failures(is_closed)}
    described = {
        "operationId": "_".join([route.method.lower(), *re.findall("[A-Za-z0-9]+", route.path)]),
        "summary": route.summary,
        **_inputs(route, types),
        "responses": {str(route.status): answer} | failures,
    }
    return described | {"security": []} if route.operation.access is Access.ANYONE else described


def _inputs(route: Route[Any, Any], types: _Types) -> Schema:
    request_type = route.operation.request_type
    request = types.request(request_type)
    fields, required = dict(request["properties"]), request.get("required", ())
    in_path = re.findall(r"\{(\w+)\}", route.path)
    parameters = [_parameter(name, fields.pop(name), "path", True) for name in in_path]
    simple = {n: f for n, f in fields.items() if types.resolved(f).get("type") in _FITS_IN_A_URL}
    body: Content | None = None
    if route.takes:
        body = route.takes
    elif route.method == "GET" or (route.method == "DELETE" and simple == fields):
        parameters += [_parameter(n, each, "query", n in required) for n, each in simple.items()]
    elif in_path:
        left = [name for name in required if name in fields]
        body = {JSON: request | {"properties": fields, "required": left}}
    elif fields:
        body = {JSON: request_type}
    inputs: Schema = {"parameters": parameters} if parameters else {}
    if body:
        inputs["requestBody"] = {"required": True, "content": types.content(body, "validation")}
    return inputs


def _parameter(name: str, field: Schema, place: str, is_required: bool) -> Schema:
    parameter: Schema = {"name": name, "in": place, "required": is_required, "schema": dict(field)}
    return parameter | {"description": parameter["schema"].pop("description", "")}


def _failures(is_closed: bool) -> list[int]:
    impossible = {405} if is_closed else {401, 405}
    return sorted(set(STATUSES.values()) - impossible)


def _failure(status: int) -> Schema:
    codes = ", ".join(f"`{code}`" for code, each in STATUSES.items() if each == status)
    return {
        "description": f"{HTTPStatus(status).phrase}: {codes}.",
        "headers": _ERROR_HEADERS.get(status, {}),
        "content": {JSON: {"schema": {"$ref": f"{_SCHEMAS}Error"}}},
    }
