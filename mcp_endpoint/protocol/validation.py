"""Which revision a request is in, and whether the server will take it.

The checks run in a fixed order: required `_meta`, mirrored headers, then the version.
`headers` is `None` on a transport that has none.

The HTTP headers that mirror a stateless request's body.

A proxy may route or authorise a request by these headers alone, so the body has to agree
with them: otherwise one call could be let in and another performed.
"""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from mcp_endpoint.api.catalogue import Catalogue, MirroredArgument
from mcp_endpoint.errors import (
    HeaderMismatch,
    InvalidParams,
    InvalidRequest,
    UnsupportedVersion,
    quote,
)
from mcp_endpoint.limits import Limit
from mcp_endpoint.protocol.jsonrpc import CLIENT_CAPABILITIES, PROTOCOL_VERSION, JsonObject, Request
from mcp_endpoint.versions import (
    BATCH_REVISION,
    HANDSHAKE,
    HANDSHAKE_REVISION,
    REVISIONS,
    STATELESS,
    STATELESS_REVISION,
    Revision,
    ServedRevisions,
)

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


_STATELESS_ONLY = STATELESS.methods - HANDSHAKE.methods


@dataclass(slots=True)
class Call:
    """An admitted request. In a session, the revision agreed there overrides this one."""

    request: Request
    revision: Revision


def is_stateless(method: object, params: object) -> bool:
    """Whether the body of a message puts it in the stateless era."""
    meta = params.get("_meta") if isinstance(params, dict) else None
    if isinstance(meta, dict) and PROTOCOL_VERSION in meta:
        return True
    return isinstance(method, str) and method in _STATELESS_ONLY


class Admission:
    """The checks that a request passes before any method sees it. Each raises a `ProtocolError`."""

    def __init__(self, served: ServedRevisions, catalogue: Catalogue, batch: Limit[int]) -> None:
        self._served = served
        self._mirrored = catalogue.mirrored_arguments
        self._batch_limit = batch

    def admit(self, request: Request, headers: Headers | None) -> Call:
        if is_stateless(request.method, request.params):
            return self._admit_stateless(request, headers)
        announced = self.announced(headers)
        if request.method == "initialize":
            requested = request.params.get("protocolVersion")
            self._require_handshake(requested if isinstance(requested, str) else None)
            return Call(request, REVISIONS[HANDSHAKE_REVISION])
        if announced and announced.era is STATELESS:
            # To serve it in the other era would skip the header checks that a proxy relies on.
            return self._admit_stateless(request, headers)
        self._require_handshake(announced.name if announced else None)
        return Call(request, announced or REVISIONS[HANDSHAKE_REVISION])

    def admit_batch(
        self, members: Sequence[Any], headers: Headers | None, agreed: Revision | None
    ) -> Revision:
        """The revision that the members are served in. `agreed` is that of the session."""
        announced = self.announced(headers)
        for revision in (announced, agreed):
            if revision and revision.name != BATCH_REVISION:
                raise InvalidRequest(
                    f"MCP {revision.name} has no batches: send each message by itself"
                )
        if not members:
            raise InvalidRequest("the batch is empty")
        if len(members) > self._batch_limit.value:
            raise InvalidRequest(f"the batch is over {self._batch_limit.describe('messages')}")
        if any(map(_must_travel_alone, members)):
            raise InvalidRequest("initialize and stateless requests cannot be part of a batch")
        self._require_handshake(BATCH_REVISION)
        return REVISIONS[BATCH_REVISION]

    def announced(self, headers: Headers | None) -> Revision | None:
        """The revision that the version header names, if there is one."""
        name = None if headers is None else single_header(headers, VERSION_HEADER)
        if name is None:
            return None
        if name not in REVISIONS:
            raise self._unsupported(name)
        return REVISIONS[name]

    def _admit_stateless(self, request: Request, headers: Headers | None) -> Call:
        version = self._declared_version(request.params)
        if headers is not None:
            check_mirrors(request, version, headers, self._mirrored)
        revision = REVISIONS.get(version)
        if revision is None or not self._served.serves(revision.era):
            raise self._unsupported(version)
        if revision.era is not STATELESS:
            raise UnsupportedVersion(
                f"MCP {version} is not declared in _meta: open a session with initialize",
                requested=version,
                supported=self._served.supported,
            )
        return Call(request, revision)

    def _declared_version(self, params: JsonObject) -> str:
        meta = params.get("_meta")
        if not isinstance(meta, dict):
            meta = {}
        version = meta.get(PROTOCOL_VERSION)
        if not isinstance(version, str):
            if not self._served.serves(STATELESS):  # Adding the field would not help.
                raise self._unsupported(STATELESS_REVISION)
            raise InvalidParams(f'params._meta must have "{PROTOCOL_VERSION}", a string')
        if not isinstance(meta.get(CLIENT_CAPABILITIES), dict):
            raise InvalidParams(f'params._meta must have "{CLIENT_CAPABILITIES}", an object')
        return version

    def _require_handshake(self, requested: str | None) -> None:
        if not self._served.serves(HANDSHAKE):
            raise UnsupportedVersion(
                f"Unsupported protocol version: this server is pinned to MCP {self._served.pin}, "
                "which has no initialize; each request declares its version in params._meta",
                requested=requested or HANDSHAKE_REVISION,
                supported=self._served.supported,
            )

    def _unsupported(self, requested: str) -> UnsupportedVersion:
        supported = self._served.supported
        return UnsupportedVersion(
            f"Unsupported protocol version {quote(requested)}: use {' or '.join(supported)}",
            requested=requested,
            supported=supported,
        )


def _must_travel_alone(member: object) -> bool:
    if not isinstance(member, dict):
        return False
    method = member.get("method")
    return method == "initialize" or is_stateless(method, member.get("params"))
