"""The OpenAPI document, generated from the routes and the types of their operations."""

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
from mddbd.operations.arguments import Schema, public_fields
from mddbd.operations.base import Access, Request
from mddbd.rest.route import ENABLED_ROUTES, JSON, Content, Route, RouteCall

_SCHEMA_REF_PREFIX = "#/components/schemas/"
_NULL = {"type": "null"}
_QUERY_TYPES = ("string", "integer", "boolean")
_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A JWT or an API key."},
    "key": {"type": "apiKey", "in": "header", "name": KEY_HEADER},
}
_ERROR_SCHEMA = {
    "type": "object",
    "properties": {
        "error": {"type": "string", "description": "The cause, and how to fix it."},
        "code": {"type": "string", "enum": list(STATUSES)},
        "retryAfter": {"type": "integer", "description": "Seconds to wait before a retry."},
    },
    "required": ["error", "code"],
}
_RETRY_AFTER = {str(hdrs.RETRY_AFTER): {"required": True, "schema": {"type": "integer"}}}
_ERROR_HEADERS = {429: _RETRY_AFTER, 503: _RETRY_AFTER}


class OpenApiCache:
    """One application's serialized OpenAPI document, generated on the first request."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.body = b""


OPENAPI_CACHE = web.AppKey("openapi_cache", OpenApiCache)


async def openapi_response(_: object, call: RouteCall[Any]) -> web.Response:
    cache, routes = call.http.app[OPENAPI_CACHE], call.http.app[ENABLED_ROUTES]
    async with cache.lock:
        if not cache.body:
            generated = await asyncio.to_thread(
                build_openapi_document, routes, requires_auth=call.settings.auth_enabled
            )
            cache.body = orjson.dumps(generated)
    return json_response(cache.body)


def build_openapi_document(routes: Sequence[Route[Any, Any]], *, requires_auth: bool) -> Schema:
    """Generate the OpenAPI 3.1 document of the routes."""
    types = _SchemaRegistry(routes)
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _describe_operation(
            route, types, requires_auth
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "mddbd", "version": __version__},
        "paths": paths,
        "security": [{name: []} for name in _SECURITY_SCHEMES] if requires_auth else [],
        "components": {
            "schemas": types.definitions | {"Error": _ERROR_SCHEMA},
            "responses": {
                str(status): _describe_error(status) for status in _error_statuses(requires_auth)
            },
            "securitySchemes": _SECURITY_SCHEMES if requires_auth else {},
        },
    }


class _WireSchemaGenerator(GenerateJsonSchema):
    """Describes models as REST sends them: with camelCase names, and without null values."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: ModelSchema) -> Schema:
        described, model = super().model_schema(schema), schema["cls"]
        fields = described["properties"]
        required = set(described.pop("required", ()))
        required |= {name for name, field in fields.items() if field.pop("x-required", False)}
        if issubclass(model, Request):
            fields = {to_camel(name): fields[name] for name in public_fields(model)}
            required = set(map(to_camel, required))
        else:
            required = {
                name for name, field in fields.items() if _NULL not in field.get("anyOf", ())
            }
        described["properties"] = {name: _without_null(field) for name, field in fields.items()}
        if required:
            described["required"] = [name for name in fields if name in required]
        return described


def _without_null(field: Schema) -> Schema:
    field = {keyword: value for keyword, value in field.items() if value is not None}
    choices = [choice for choice in field.pop("anyOf", ()) if choice != _NULL]
    if len(choices) > 1:
        return field | {"anyOf": choices}
    return choices[0] | field if choices else field


class _SchemaRegistry:
    """The schemas of all request and response types of the routes, with shared definitions."""

    def __init__(self, routes: Sequence[Route[Any, Any]]) -> None:
        types_and_modes = dict.fromkeys(pair for route in routes for pair in _route_types(route))
        self._schemas, shared = TypeAdapter.json_schemas(
            [(kind, mode, TypeAdapter(kind)) for kind, mode in types_and_modes],
            ref_template=_SCHEMA_REF_PREFIX + "{model}",
            schema_generator=_WireSchemaGenerator,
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
        return self.resolve(self._schemas[request_type, "validation"])

    def resolve(self, schema: Schema) -> Schema:
        name = schema.get("$ref", "").removeprefix(_SCHEMA_REF_PREFIX)
        return dict(self.definitions[name] if name else schema)


def _route_types(route: Route[Any, Any]) -> Iterator[tuple[Any, JsonSchemaMode]]:
    requests = [route.operation.request_type, *(route.request_content or {}).values()]
    yield from ((kind, "validation") for kind in requests if not isinstance(kind, Mapping))
    responses = _response_content(route).values()
    yield from ((kind, "serialization") for kind in responses if not isinstance(kind, Mapping))


def _response_content(route: Route[Any, Any]) -> Content:
    return (
        {JSON: route.operation.result_type}
        if route.response_content is None
        else route.response_content
    )


def _describe_operation(
    route: Route[Any, Any], types: _SchemaRegistry, requires_auth: bool
) -> Schema:
    success = {
        "description": HTTPStatus(route.status).phrase,
        "content": types.content(_response_content(route), "serialization"),
    }
    errors = {
        str(status): {"$ref": f"#/components/responses/{status}"}
        for status in _error_statuses(requires_auth)
    }
    described = {
        "operationId": "_".join([route.method.lower(), *re.findall("[A-Za-z0-9]+", route.path)]),
        "summary": route.summary,
        **_describe_inputs(route, types),
        "responses": {str(route.status): success} | errors,
    }
    return described | {"security": []} if route.operation.access is Access.ANYONE else described


def _describe_inputs(route: Route[Any, Any], types: _SchemaRegistry) -> Schema:
    request_type = route.operation.request_type
    request = types.request(request_type)
    fields, required = dict(request["properties"]), request.get("required", ())
    in_path = re.findall(r"\{(\w+)\}", route.path)
    parameters = [_describe_parameter(name, fields.pop(name), "path", True) for name in in_path]
    scalars = {
        name: field
        for name, field in fields.items()
        if types.resolve(field).get("type") in _QUERY_TYPES
    }
    body: Content | None = None
    if route.request_content:
        body = route.request_content
    elif route.method == "GET" or (route.method == "DELETE" and scalars == fields):
        parameters += [
            _describe_parameter(name, field, "query", name in required)
            for name, field in scalars.items()
        ]
    elif in_path:
        required_in_body = [name for name in required if name in fields]
        body = {JSON: request | {"properties": fields, "required": required_in_body}}
    elif fields:
        body = {JSON: request_type}
    inputs: Schema = {"parameters": parameters} if parameters else {}
    if body:
        inputs["requestBody"] = {"required": True, "content": types.content(body, "validation")}
    return inputs


def _describe_parameter(name: str, field: Schema, location: str, is_required: bool) -> Schema:
    parameter: Schema = {
        "name": name,
        "in": location,
        "required": is_required,
        "schema": dict(field),
    }
    return parameter | {"description": parameter["schema"].pop("description", "")}


def _error_statuses(requires_auth: bool) -> list[int]:
    impossible = {405} if requires_auth else {401, 405}
    return sorted(set(STATUSES.values()) - impossible)


def _describe_error(status: int) -> Schema:
    codes = ", ".join(f"`{code}`" for code in STATUSES if STATUSES[code] == status)
    return {
        "description": f"{HTTPStatus(status).phrase}: {codes}.",
        "headers": _ERROR_HEADERS.get(status, {}),
        "content": {JSON: {"schema": {"$ref": f"{_SCHEMA_REF_PREFIX}Error"}}},
    }
