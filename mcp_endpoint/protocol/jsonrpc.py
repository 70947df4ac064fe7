"""JSON-RPC 2.0 as MCP restricts it: message types, parsing, encoding and params validation.

Input is untrusted, so `parse_json` limits its nesting depth and its number of values.
"""

import codecs
import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard, cast

import orjson

from mcp_endpoint.api.context import SEVERITY, ClientInfo, LogLevel
from mcp_endpoint.errors import (
    BodyTooLarge,
    InvalidParams,
    InvalidRequest,
    JsonTooDeep,
    MalformedJson,
    Overloaded,
    ProtocolError,
    quote,
)
from mcp_endpoint.limits import Limits

RequestId = str | int
JsonObject = dict[str, Any]

# Reserved keys in the `_meta` of a stateless request.
PROTOCOL_VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"

_MAX_CLIENT_INFO_LENGTH = 200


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
    """A client's response to a server-to-client request.

    The field names are a stored format: replicas relay responses through the session store.
    """

    id: RequestId | None
    result: object
    error: str | None
    """The error message, if this is an error response."""


Message = Request | Notification | Response


@dataclass(slots=True)
class EncodedResponse:
    """The server's response as one line of JSON, with its HTTP status."""

    body: bytes
    status: int = 200
    trailing_message: bytes | None = None
    """A message to send after the response on a stream that many requests share.

    Such a stream stays open, so its end cannot signal that the request is over.
    """
    is_overload: bool = False


def parse_json(data: bytes, limits: Limits) -> Any:
    """Parse UTF-8 JSON, with or without a byte order mark.

    Raises `MalformedJson`, `JsonTooDeep` or `BodyTooLarge`. `[]` is one level deep.
    """
    # Count before parsing: parsing millions of tiny lists holds the GIL for seconds.
    if _has_too_many_values(data, limits.json_values.value):
        raise BodyTooLarge(f"the JSON holds more than {limits.json_values.describe('values')}")
    try:
        value = orjson.loads(data.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise MalformedJson(f"invalid JSON: {error}") from None
    if _is_too_deep(value, limits.json_depth.value):
        raise JsonTooDeep(f"the JSON nests deeper than {limits.json_depth.describe('levels')}")
    return value


def _has_too_many_values(data: bytes, limit: int) -> bool:
    """Count values without parsing: each follows a comma or opening bracket outside a string."""
    if len(data) <= limit or _count_delimiters(data) <= limit:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * limit:  # Two for each value, and two for its name.
        return True
    return _count_delimiters(b"".join(unescaped.split(b'"')[::2])) > limit


def _count_delimiters(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")


def _is_too_deep(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        # Lists the members of a whole level in C. A Python loop over so many values
        # would hold the event loop several times longer than parsing them did.
        level = gc.get_referents(*level)
        if not level:
            return False
    return not {list, dict}.isdisjoint(map(type, level))


def is_valid_id(value: object) -> TypeGuard[RequestId]:
    """Return whether the value is a valid request id or progress token. A boolean is not."""
    return type(value) is int or type(value) is str


def get_request_id(value: object) -> RequestId | None:
    """Return the id of a possibly malformed request, if it is valid enough to echo."""
    request_id = value.get("id") if isinstance(value, dict) else None
    return request_id if is_valid_id(request_id) else None


def parse_message(value: object) -> Message:
    """Parse a JSON value as one JSON-RPC message. Raises `InvalidRequest`."""
    if not isinstance(value, dict):
        raise InvalidRequest("a message must be a JSON object")
    if value.get("jsonrpc") != "2.0":
        raise InvalidRequest('a message must have "jsonrpc": "2.0"')
    method = value.get("method")
    if not isinstance(method, str):
        if "method" not in value and ("result" in value or "error" in value):
            return Response(
                get_request_id(value), value.get("result"), _error_message(value.get("error"))
            )
        raise InvalidRequest('a request must have a "method" that is a string')
    params = value.get("params")
    if params is None:
        params = {}
    elif not isinstance(params, dict):
        raise InvalidRequest('"params" must be an object')
    if "id" not in value:
        return Notification(method, params)
    if not is_valid_id(value["id"]):
        raise InvalidRequest('"id" must be a string or an integer that fits in 64 bits')
    return Request(value["id"], method, params)


def encode(value: object) -> bytes:
    """Serialize to compact JSON. Raises `TypeError` for a value that is not serializable."""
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


def error_response(error: ProtocolError, request_id: RequestId | None = None) -> EncodedResponse:
    """Build the response to a message rejected before dispatch. It is the same in both eras."""
    body = encode_error(request_id, error.code, error.message, error.data)
    return EncodedResponse(body, error.status, is_overload=isinstance(error, Overloaded))


def _error_message(error: object) -> str | None:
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


# Accessors for a request's params. Each raises `InvalidParams` for a missing or mistyped value.


def required_string(params: JsonObject, name: str) -> str:
    value = params.get(name)
    if not isinstance(value, str):
        raise InvalidParams(f'"{name}" is required, and must be a string')
    return value


def optional_string(params: JsonObject, name: str) -> str | None:
    value = params.get(name)
    if value is not None and not isinstance(value, str):
        raise InvalidParams(f'"{name}" must be a string')
    return value


def optional_strings(params: JsonObject, name: str) -> Sequence[str]:
    """Return a list of strings, which is empty if the param is absent or null."""
    values = params.get(name)
    if values is None:
        return ()
    if not isinstance(values, list) or not set(map(type, values)) <= {str}:
        raise InvalidParams(f'"{name}" must be a list of strings')
    return values


def required_object(params: JsonObject, name: str) -> JsonObject:
    value = params.get(name)
    if not isinstance(value, dict):
        raise InvalidParams(f'"{name}" is required, and must be an object')
    return value


def optional_object(params: JsonObject, name: str) -> JsonObject:
    """Return an object, which is empty if the param is absent or null."""
    value = params.get(name)
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InvalidParams(f'"{name}" must be an object')
    return value


def string_arguments(params: JsonObject) -> Mapping[str, str]:
    """Return the arguments of a prompt or a completion, which the protocol limits to strings."""
    arguments = optional_object(params, "arguments")
    for name, value in arguments.items():
        if not isinstance(value, str):
            raise InvalidParams(f"the argument {quote(name)} must be a string")
    return arguments


def parse_log_level(params: JsonObject, name: str) -> LogLevel:
    value = params.get(name)
    if not isinstance(value, str) or value not in SEVERITY:
        raise InvalidParams(f'"{name}" must be one of {", ".join(SEVERITY)}')
    return cast(LogLevel, value)


def parse_progress_token(meta: JsonObject) -> RequestId | None:
    token = meta.get("progressToken")
    if token is None:
        return None
    if not is_valid_id(token):
        raise InvalidParams('"progressToken" must be a string or an integer')
    return token


def parse_client_info(params: JsonObject, name: str) -> ClientInfo | None:
    """Parse `clientInfo` leniently: it is only for display, so it may be incomplete."""
    info = optional_object(params, name)
    client, version = info.get("name"), info.get("version")
    if not isinstance(client, str):
        return None
    version = version if isinstance(version, str) else ""
    return ClientInfo(client[:_MAX_CLIENT_INFO_LENGTH], version[:_MAX_CLIENT_INFO_LENGTH])
