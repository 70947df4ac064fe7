"""JSON-RPC as MCP restricts it: reading a client's messages, and writing ours."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

import orjson

from mcp_endpoint.errors import InvalidRequest, Overloaded, ProtocolError

RequestId = str | int
JsonObject = dict[str, Any]


@dataclass(slots=True)
class Request:
    id: RequestId
    method: str
    params: JsonObject


@dataclass(slots=True)
class Notification:
    method: str
    params: JsonObject


@dataclass(slots=True)
class Response:
    """A client's answer to a request from the server."""

    id: RequestId | None
    result: object
    error: str | None
    """The message, if it is an error."""


Message = Request | Notification | Response


@dataclass(slots=True)
class Reply:
    """An answer as one line of JSON, with the status that it has over HTTP."""

    body: bytes
    status: int = 200
    afterword: bytes | None = None
    """A message to follow it where requests share one stream, whose end cannot speak for it."""
    is_overload: bool = False


def is_id(value: object) -> TypeGuard[RequestId]:
    """Whether the value can be a request's id or a progress token. A boolean cannot."""
    return type(value) is int or type(value) is str


def id_of(value: object) -> RequestId | None:
    """The id of something that was meant as a request, if it has one that can be echoed."""
    found = value.get("id") if isinstance(value, dict) else None
    return found if is_id(found) else None


def read_message(value: object) -> Message:
    """Raises `InvalidRequest` if the JSON value is not one JSON-RPC message."""
    if not isinstance(value, dict):
        raise InvalidRequest("a message must be a JSON object")
    if value.get("jsonrpc") != "2.0":
        raise InvalidRequest('a message must have "jsonrpc": "2.0"')
    method = value.get("method")
    if not isinstance(method, str):
        if "method" not in value and ("result" in value or "error" in value):
            return Response(id_of(value), value.get("result"), _message_of(value.get("error")))
        raise InvalidRequest('a request must have a "method" that is a string')
    params = value.get("params")
    if params is None:
        params = {}
    elif not isinstance(params, dict):
        raise InvalidRequest('"params" must be an object')
    if "id" not in value:
        return Notification(method, params)
    if not is_id(value["id"]):
        raise InvalidRequest('"id" must be a string or an integer that fits in 64 bits')
    return Request(value["id"], method, params)


def encode(value: object) -> bytes:
    """Compact JSON. Raises `TypeError` for what JSON cannot carry."""
    return orjson.dumps(value, default=_as_dict)


def encode_result(request_id: RequestId, result: JsonObject) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def encode_request(request_id: RequestId, method: str, params: JsonObject) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def encode_notification(method: str, params: JsonObject) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method, "params": params})


def encode_error(
    request_id: RequestId | None, code: int, message: str, data: Mapping[str, Any] | None
) -> bytes:
    error: JsonObject = {"code": code, "message": message}
    if data is not None:
        error["data"] = data
    if request_id is None:  # Unlike JSON-RPC, MCP forbids a null id.
        return encode({"jsonrpc": "2.0", "error": error})
    return encode({"jsonrpc": "2.0", "id": request_id, "error": error})


def refusal(error: ProtocolError, request_id: RequestId | None = None) -> Reply:
    """The answer to a message that never reached a method. It is the same in both eras."""
    body = encode_error(request_id, error.code, error.message, error.data)
    return Reply(body, error.status, is_overload=isinstance(error, Overloaded))


def _message_of(error: object) -> str | None:
    match error:
        case None:
            return None
        case {"message": str(message)}:
            return message
        case _:
            return "no reason was given"


def _as_dict(value: object) -> JsonObject:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError
