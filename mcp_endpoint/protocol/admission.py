"""Which revision a request is in, and whether the server will take it.

The checks run in a fixed order: required `_meta`, mirrored headers, then the version.
`headers` is `None` on a transport that has none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mcp_endpoint.eras import HANDSHAKE, STATELESS
from mcp_endpoint.errors import InvalidParams, InvalidRequest, UnsupportedVersion, quote
from mcp_endpoint.handlers.catalogue import Catalogue
from mcp_endpoint.limits import Limit
from mcp_endpoint.protocol.headers import (
    VERSION_HEADER,
    Headers,
    check_mirrors,
    single_header,
)
from mcp_endpoint.protocol.messages import JsonObject, Request
from mcp_endpoint.protocol.params import CLIENT_CAPABILITIES, PROTOCOL_VERSION
from mcp_endpoint.revisions import (
    BATCH_REVISION,
    HANDSHAKE_REVISION,
    REVISIONS,
    STATELESS_REVISION,
    Revision,
    ServedRevisions,
)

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
