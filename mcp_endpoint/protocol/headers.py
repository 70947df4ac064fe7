"""The HTTP headers that mirror a stateless request's body.

A proxy may route or authorise a request by these headers alone, so the body has to agree
with them: otherwise one call could be let in and another performed.
"""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

from mcp_endpoint.errors import HeaderMismatch, quote
from mcp_endpoint.handlers.header_marks import MirroredArgument
from mcp_endpoint.protocol.messages import Request

Headers = Callable[[str], Sequence[str]]
"""Gives every value that was sent under a name, ignoring the name's case."""

VERSION_HEADER = "MCP-Protocol-Version"
METHOD_HEADER = "Mcp-Method"
NAME_HEADER = "Mcp-Name"
SESSION_HEADER = "Mcp-Session-Id"

_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}

_LARGEST_SAFE_INTEGER = 2**53 - 1

_PLAIN_TEXT = re.compile(r"[\t -~]*")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def single_header(headers: Headers, name: str) -> str | None:
    values = headers(name)
    if len(values) > 1:
        raise HeaderMismatch(f"the {name} header was sent more than once")
    return values[0].strip(" \t") if values else None


def check_mirrors(
    request: Request,
    version: str,
    headers: Headers,
    arguments_by_tool: Mapping[str, Sequence[MirroredArgument]],
) -> None:
    """Raise `HeaderMismatch` unless the headers say what the body says."""
    _compare(VERSION_HEADER, single_header(headers, VERSION_HEADER), version)
    _compare(METHOD_HEADER, single_header(headers, METHOD_HEADER), request.method)
    if request.method not in _NAMED_BY:
        return
    name = request.params.get(_NAMED_BY[request.method])
    _compare(NAME_HEADER, _decoded_header(headers, NAME_HEADER), name)
    if request.method == "tools/call" and isinstance(name, str):
        for argument in arguments_by_tool.get(name, ()):
            value = _follow(request.params.get("arguments"), argument.path)
            _compare(argument.header, _decoded_header(headers, argument.header), value)


def _follow(value: object, path: Sequence[str]) -> object:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _decoded_header(headers: Headers, name: str) -> str | None:
    value = single_header(headers, name)
    if value is None:
        return None
    if not _PLAIN_TEXT.fullmatch(value):
        raise HeaderMismatch(f"the {name} header is not plain ASCII: send it as =?base64?...?=")
    wrapped = _WRAPPED.fullmatch(value)
    if wrapped is None:
        return value
    try:
        return base64.b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        raise HeaderMismatch(f"the {name} header is not padded Base64 of UTF-8 text") from None


def _compare(name: str, header: str | None, value: object) -> None:
    if not isinstance(value, str | int | float):
        if header is not None:
            raise HeaderMismatch(f"the {name} header mirrors nothing in the body")
    elif header is None:
        raise HeaderMismatch(f"the {name} header is missing: it must be {quote(_spelt(value))}")
    elif not _agrees(header, value):
        raise HeaderMismatch(
            f"the {name} header says {quote(header)}, but the body says {quote(_spelt(value))}"
        )


def _agrees(header: str, value: str | float) -> bool:
    if isinstance(value, str | bool):
        return header == _spelt(value)
    return (
        abs(value) <= _LARGEST_SAFE_INTEGER
        and _NUMBER.fullmatch(header) is not None
        and Decimal(header) == Decimal(str(value))
    )


def _spelt(value: str | float) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
