"""Reading the params of a request. Whatever is missing or mistyped is `InvalidParams`."""

from collections.abc import Mapping, Sequence
from typing import cast

from mcp_endpoint.errors import InvalidParams, quote
from mcp_endpoint.handlers.context import SEVERITY, ClientInfo, LogLevel
from mcp_endpoint.protocol.messages import JsonObject, RequestId, is_id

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
