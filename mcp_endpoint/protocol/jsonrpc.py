"""JSON-RPC as MCP restricts it: reading a client's messages, and writing ours.

JSON from strangers.

Reading the params of a request. Whatever is missing or mistyped is `InvalidParams`.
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


def parse_json(data: bytes, limits: Limits) -> Any:
    """Parse UTF-8 JSON, with or without a byte order mark.

    Raises `MalformedJson`, `JsonTooDeep` or `BodyTooLarge`. `[]` is one level deep.
    """
    # Counted before parsing, which for millions of tiny lists takes seconds and holds the GIL.
    if _holds_more(data, limits.json_values.value):
        raise BodyTooLarge(f"the JSON holds more than {limits.json_values.describe('values')}")
    try:
        value = orjson.loads(data.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise MalformedJson(f"invalid JSON: {error}") from None
    if _nests_deeper(value, limits.json_depth.value):
        raise JsonTooDeep(f"the JSON nests deeper than {limits.json_depth.describe('levels')}")
    return value


def _holds_more(data: bytes, values: int) -> bool:
    """Each value follows a comma or an opening bracket that is not in a string."""
    if len(data) <= values or _count_openers(data) <= values:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * values:  # Two for each value, and two for its name.
        return True
    return _count_openers(b"".join(unescaped.split(b'"')[::2])) > values


def _count_openers(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")


def _nests_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        # Lists the members of a whole level in C. A Python loop over so many values
        # would hold the event loop several times longer than parsing them did.
        level = gc.get_referents(*level)
        if not level:
            return False
    return not {list, dict}.isdisjoint(map(type, level))


PROTOCOL_VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"

_LONGEST_CLIENT_NAME = 200


def required_text(params: JsonObject, name: str) -> str:
    value = params.get(name)
    if not isinstance(value, str):
        raise InvalidParams(f'"{name}" is required, and must be a string')
    return value


def optional_text(params: JsonObject, name: str) -> str | None:
    value = params.get(name)
    if value is not None and not isinstance(value, str):
        raise InvalidParams(f'"{name}" must be a string')
    return value


def optional_texts(params: JsonObject, name: str) -> Sequence[str]:
    """A list that is absent or null reads as an empty one."""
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
    """An object that is absent or null reads as an empty one."""
    value = params.get(name)
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InvalidParams(f'"{name}" must be an object')
    return value


def text_arguments(params: JsonObject) -> Mapping[str, str]:
    """The arguments of a prompt or a completion, which the protocol limits to strings."""
    arguments = optional_object(params, "arguments")
    for name, value in arguments.items():
        if not isinstance(value, str):
            raise InvalidParams(f"the argument {quote(name)} must be a string")
    return arguments


def log_level(params: JsonObject, name: str) -> LogLevel:
    value = params.get(name)
    if not isinstance(value, str) or value not in SEVERITY:
        raise InvalidParams(f'"{name}" must be one of {", ".join(SEVERITY)}')
    return cast(LogLevel, value)


def progress_token(meta: JsonObject) -> RequestId | None:
    token = meta.get("progressToken")
    if token is None:
        return None
    if not is_id(token):
        raise InvalidParams('"progressToken" must be a string or an integer')
    return token


def client_info(params: JsonObject, name: str) -> ClientInfo | None:
    """It is only for display, so an incomplete one is no reason to refuse a request."""
    info = optional_object(params, name)
    client, version = info.get("name"), info.get("version")
    if not isinstance(client, str):
        return None
    version = version if isinstance(version, str) else ""
    return ClientInfo(client[:_LONGEST_CLIENT_NAME], version[:_LONGEST_CLIENT_NAME])
