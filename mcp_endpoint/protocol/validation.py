"""Request validation: the protocol version, the required `_meta`, and the mirrored HTTP headers.

The checks run in a fixed order: required `_meta`, mirrored headers, then the version. `headers` is
`None` on a transport that has no headers.

A proxy may route or authorize a stateless request by its headers alone, so the body must match
them. Otherwise the proxy could allow one call while the server runs another.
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
"""A case-insensitive lookup that returns all the values of an HTTP header."""

VERSION_HEADER = "MCP-Protocol-Version"
METHOD_HEADER = "Mcp-Method"
NAME_HEADER = "Mcp-Name"
SESSION_HEADER = "Mcp-Session-Id"

# The param that the Mcp-Name header mirrors, by method.
_NAME_PARAMS = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}

_STATELESS_ONLY_METHODS = STATELESS.methods - HANDSHAKE.methods

_MAX_SAFE_INTEGER = 2**53 - 1

_PRINTABLE_ASCII = re.compile(r"[\t -~]*")
_BASE64_SENTINEL = re.compile(r"=\?base64\?(.*)\?=")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass(slots=True)
class ValidatedRequest:
    """A request that passed validation. A session's negotiated revision overrides `revision`."""

    request: Request
    revision: Revision


def is_stateless(method: object, params: object) -> bool:
    """Return whether the body of a message puts it in the stateless era."""
    meta = params.get("_meta") if isinstance(params, dict) else None
    if isinstance(meta, dict) and PROTOCOL_VERSION in meta:
        return True
    return isinstance(method, str) and method in _STATELESS_ONLY_METHODS


class RequestValidator:
    """Validates requests before dispatch, and raises a `ProtocolError` to reject one."""

    def __init__(self, served: ServedRevisions, catalogue: Catalogue, batch: Limit[int]) -> None:
        self._served = served
        self._mirrored_arguments = catalogue.mirrored_arguments
        self._batch_limit = batch

    def validate(self, request: Request, headers: Headers | None) -> ValidatedRequest:
        """Validate a single request, and choose its revision."""
        if is_stateless(request.method, request.params):
            return self._validate_stateless(request, headers)
        from_header = self.parse_version_header(headers)
        if request.method == "initialize":
            requested = request.params.get("protocolVersion")
            self._require_handshake(requested if isinstance(requested, str) else None)
            return ValidatedRequest(request, REVISIONS[HANDSHAKE_REVISION])
        if from_header and not from_header.era.has_sessions:
            # Serving it in the handshake era would skip the header checks that a proxy relies on.
            return self._validate_stateless(request, headers)
        self._require_handshake(from_header.name if from_header else None)
        return ValidatedRequest(request, from_header or REVISIONS[HANDSHAKE_REVISION])

    def validate_batch(
        self, members: Sequence[Any], headers: Headers | None, negotiated: Revision | None
    ) -> Revision:
        """Validate a JSON-RPC batch, and return its revision. `negotiated` is the session's."""
        from_header = self.parse_version_header(headers)
        for revision in (from_header, negotiated):
            if revision and not revision.has_batches:
                raise InvalidRequest(
                    f"MCP {revision.name} has no batches: send each message separately"
                )
        if not members:
            raise InvalidRequest("the batch is empty")
        if len(members) > self._batch_limit.value:
            raise InvalidRequest(f"the batch is over {self._batch_limit.describe('messages')}")
        if any(map(_is_unbatchable, members)):
            raise InvalidRequest("initialize and stateless requests cannot be part of a batch")
        self._require_handshake(BATCH_REVISION)
        return REVISIONS[BATCH_REVISION]

    def parse_version_header(self, headers: Headers | None) -> Revision | None:
        """Return the revision in the version header, if any. Raises `UnsupportedVersion`."""
        name = None if headers is None else get_single_header(headers, VERSION_HEADER)
        if name is None:
            return None
        if name not in REVISIONS:
            raise self._unsupported_version(name)
        return REVISIONS[name]

    def _validate_stateless(self, request: Request, headers: Headers | None) -> ValidatedRequest:
        version = self._parse_meta_version(request.params)
        if headers is not None:
            _check_mirrored_headers(request, version, headers, self._mirrored_arguments)
        revision = REVISIONS.get(version)
        if revision is None or not self._served.serves(revision.era):
            raise self._unsupported_version(version)
        if revision.era.has_sessions:
            raise UnsupportedVersion(
                f"MCP {version} is not declared in _meta: open a session with initialize",
                requested=version,
                supported=self._served.supported,
            )
        return ValidatedRequest(request, revision)

    def _parse_meta_version(self, params: JsonObject) -> str:
        meta = params.get("_meta")
        if not isinstance(meta, dict):
            meta = {}
        version = meta.get(PROTOCOL_VERSION)
        if not isinstance(version, str):
            if not self._served.serves(STATELESS):  # Adding the field would not help.
                raise self._unsupported_version(STATELESS_REVISION)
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

    def _unsupported_version(self, requested: str) -> UnsupportedVersion:
        supported = self._served.supported
        return UnsupportedVersion(
            f"Unsupported protocol version {quote(requested)}: use {' or '.join(supported)}",
            requested=requested,
            supported=supported,
        )


def _is_unbatchable(member: object) -> bool:
    if not isinstance(member, dict):
        return False
    method = member.get("method")
    return method == "initialize" or is_stateless(method, member.get("params"))


def get_single_header(headers: Headers, name: str) -> str | None:
    """Return a header's value, if it was sent. Raises `HeaderMismatch` if it is repeated."""
    values = headers(name)
    if len(values) > 1:
        raise HeaderMismatch(f"the {name} header was sent more than once")
    return values[0].strip(" \t") if values else None


def _check_mirrored_headers(
    request: Request,
    version: str,
    headers: Headers,
    arguments_by_tool: Mapping[str, Sequence[MirroredArgument]],
) -> None:
    """Raise `HeaderMismatch` unless the mirrored headers match the body."""
    _check_header(VERSION_HEADER, get_single_header(headers, VERSION_HEADER), version)
    _check_header(METHOD_HEADER, get_single_header(headers, METHOD_HEADER), request.method)
    if request.method not in _NAME_PARAMS:
        return
    name = request.params.get(_NAME_PARAMS[request.method])
    _check_header(NAME_HEADER, _decode_header(headers, NAME_HEADER), name)
    if request.method == "tools/call" and isinstance(name, str):
        for argument in arguments_by_tool.get(name, ()):
            value = _value_at_path(request.params.get("arguments"), argument.path)
            _check_header(argument.header, _decode_header(headers, argument.header), value)


def _value_at_path(value: object, path: Sequence[str]) -> object:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _decode_header(headers: Headers, name: str) -> str | None:
    value = get_single_header(headers, name)
    if value is None:
        return None
    if not _PRINTABLE_ASCII.fullmatch(value):
        raise HeaderMismatch(f"the {name} header is not plain ASCII: send it as =?base64?...?=")
    encoded = _BASE64_SENTINEL.fullmatch(value)
    if encoded is None:
        return value
    try:
        return base64.b64decode(encoded[1], validate=True).decode()
    except ValueError:
        raise HeaderMismatch(f"the {name} header is not padded Base64 of UTF-8 text") from None


def _check_header(name: str, header: str | None, value: object) -> None:
    if header == value:  # Both are absent, or they are the same string.
        return
    if not isinstance(value, str | int | float):
        if header is not None:
            raise HeaderMismatch(f"the {name} header mirrors nothing in the body")
    elif header is None:
        raise HeaderMismatch(
            f"the {name} header is missing: it must be {quote(_format_value(value))}"
        )
    elif not _header_matches(header, value):
        raise HeaderMismatch(
            f"the {name} header says {quote(header)}, "
            f"but the body says {quote(_format_value(value))}"
        )


def _header_matches(header: str, value: str | float) -> bool:
    if isinstance(value, str | bool):
        return header == _format_value(value)
    return (
        abs(value) <= _MAX_SAFE_INTEGER
        and _NUMBER.fullmatch(header) is not None
        and Decimal(header) == Decimal(str(value))
    )


def _format_value(value: str | float) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
