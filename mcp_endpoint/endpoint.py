"""The MCP endpoint: request dispatch for one catalogue, in every protocol version.

A transport parses a message, validates it with `Endpoint.validate`, and sends back the response
that `Endpoint.answer` returns.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self, get_args

from mcp_endpoint.api.catalogue import Catalogue
from mcp_endpoint.api.context import NULL_CHANNEL, ClientInfo, Context
from mcp_endpoint.api.types import Capability, ServerInfo
from mcp_endpoint.errors import (
    Overloaded,
    ProtocolError,
    ResourceNotFound,
    UnsupportedVersion,
    masked_internal_error,
    quote,
)
from mcp_endpoint.input_requests import SessionInput, StatelessInput, StateSigner
from mcp_endpoint.limits import Limits
from mcp_endpoint.methods import SERVER_INFO, MethodTable
from mcp_endpoint.protocol import jsonrpc
from mcp_endpoint.protocol.jsonrpc import (
    EncodedResponse,
    JsonObject,
    Request,
    encode_error,
    encode_result,
)
from mcp_endpoint.protocol.session import (
    Invocation,
    Method,
    OwnerOf,
    RequestChannel,
    SessionStore,
    TransportChannel,
)
from mcp_endpoint.protocol.validation import Headers, RequestValidator, ValidatedRequest
from mcp_endpoint.subscriptions import Subscriptions
from mcp_endpoint.tasks.registry import TaskRegistry
from mcp_endpoint.tasks.runner import TaskRelay
from mcp_endpoint.tasks.state import MemoryTaskStore, TaskStore
from mcp_endpoint.versions import Era, Revision, ServedRevisions

logger = logging.getLogger(__name__)

_METHODS_WITH_INPUT = frozenset({"tools/call", "prompts/get", "resources/read"})
_INPUT_CAPABILITIES = frozenset(get_args(Capability))


@dataclass(slots=True)
class Served:
    """A record of one finished request, for metrics and logs.

    Only `client` and `refused_version` hold client-controlled text, so the other strings are safe
    as metric labels.
    """

    revision: str
    principal: object
    method: str | None = None
    """The method's name, or `None` if the revision has no such method."""
    tool: str | None = None
    """The called tool's name, or `None` if the catalogue has no such tool."""
    client: ClientInfo | None = None
    outcome: Literal["ok", "tool_error", "error", "cancelled"] = "cancelled"
    seconds: float = 0.0
    refused_version: str | None = None
    """The protocol version for which the request was refused. It then has no `revision`."""


Observer = Callable[[Served], None]
"""A callback for finished requests. It runs inline, so it must be fast and must not raise."""


class Endpoint:
    """An MCP server for one catalogue. Pass it to `add_routes` or `serve_stdio`.

    Serve it inside `async with`, which stops its tasks and subscriptions on exit.

    - `pin` restricts the server to one era. An unknown pin raises `ValueError`.
    - `state_key` signs `requestState`, and is random by default. Endpoints that share it can
      finish each other's multi round-trip requests.
    - `task_store` is in memory by default. Endpoints that share it and a `task_relay` can update
      and cancel each other's tasks.
    - `session_store` lets the endpoints that share it serve each other's Streamable HTTP sessions.
    - `owner_of` maps a principal to a name that is the same in every process. A task or a
      `requestState` is valid only for the name that it was created for.
    - `observer` is called as each request finishes.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        info: ServerInfo,
        *,
        instructions: str | None = None,
        pin: str | None = None,
        limits: Limits | None = None,
        state_key: bytes | None = None,
        task_store: TaskStore | None = None,
        task_relay: TaskRelay | None = None,
        session_store: SessionStore | None = None,
        owner_of: OwnerOf = repr,
        observer: Observer = lambda served: None,
    ) -> None:
        self.revisions = ServedRevisions(pin)
        self.limits = limits or Limits()
        self.validator = RequestValidator(self.revisions, catalogue, self.limits.batch_messages)
        self.catalogue = catalogue
        self.session_store = session_store
        self.owner_of = owner_of
        self._observer = observer
        self._signer = StateSigner(
            secrets.token_bytes(32) if state_key is None else state_key, self.limits.answer_seconds
        )
        store = MemoryTaskStore(self.limits) if task_store is None else task_store
        self._tasks = TaskRegistry(store, task_relay, self.limits, owner_of)
        self.subscriptions = Subscriptions(catalogue, self._tasks, self.limits)
        self._methods = MethodTable(
            catalogue,
            info,
            instructions=instructions,
            served=self.revisions,
            tasks=self._tasks,
            subscriptions=self.subscriptions,
            limits=self.limits,
        )
        self._result_meta = {SERVER_INFO: {"name": info.name, "version": info.version}}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            await self._tasks.close()
        finally:
            self.subscriptions.close()

    def validate(self, request: Request, headers: Headers | None = None) -> ValidatedRequest:
        """Validate a request and choose its revision. Raises a `ProtocolError` to reject it."""
        try:
            return self.validator.validate(request, headers)
        except UnsupportedVersion as error:
            # Some handshake clients hide the error body, so this log line is the only clue.
            if not self.revisions.handshake:
                logger.warning("Refused %s. %s", quote(request.method), error.message)
            client, version = _declared_client(request), error.requested
            self._observer(Served("", None, None, None, client, "error", refused_version=version))
            raise

    async def answer(self, call: ValidatedRequest, channel: TransportChannel) -> EncodedResponse:
        """Run a validated request. Every exception but cancellation becomes an error response."""
        request, era = call.request, call.revision.era
        revision = (channel.session.revision if era.has_sessions else None) or call.revision
        served, started = Served(revision.name, channel.principal), time.perf_counter()
        try:
            return await self._dispatch(request, revision, channel, served)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A handler may also leak the CancelledError of another task that it awaited.
            if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
                raise
            logger.exception("%s failed", request.method)
            served.outcome = "error"
            return _method_error_response(request, era, masked_internal_error())
        finally:
            if era.has_sessions:  # Read these last, because `initialize` sets them.
                served.client = channel.session.client
                served.revision = (channel.session.revision or revision).name
            served.seconds = time.perf_counter() - started
            self._observer(served)

    async def _dispatch(
        self, request: Request, revision: Revision, channel: TransportChannel, served: Served
    ) -> EncodedResponse:
        try:
            method = self._methods.find(request.method, revision)
            served.method, served.tool = request.method, self._find_tool_name(request)
            context = _create_context(request, revision, channel)
            served.client = context.client
            call = Invocation(request, revision, channel, context)
            try:
                result = await (
                    self._run_with_input(method, call) if _may_request_input(call) else method(call)
                )
            finally:
                context.link = NULL_CHANNEL  # Work that outlives the request may hold the context.
        except ProtocolError as error:
            served.outcome = "error"
            return _method_error_response(request, revision.era, error)
        served.outcome = "tool_error" if result.get("isError") else "ok"
        result = self._add_era_members(result, request.method, revision.era)
        return EncodedResponse(
            encode_result(request.id, result), trailing_message=call.trailing_message
        )

    def _find_tool_name(self, request: Request) -> str | None:
        name = request.params.get("name") if request.method == "tools/call" else None
        return name if isinstance(name, str) and self.catalogue.tools.find(name) else None

    def _run_with_input(self, method: Method, call: Invocation) -> Awaitable[JsonObject]:
        if call.revision.era.uses_round_trips:
            round_trip = call.context.link = StatelessInput(call, self._signer, self.owner_of)
            return round_trip.run(method)
        call.context.link = SessionInput(call, self.limits.answer_seconds)
        return method(call)

    def _add_era_members(self, result: JsonObject, method: str, era: Era) -> JsonObject:
        if not era.has_result_type:
            return result
        is_complete = "resultType" not in result
        return {
            "resultType": "complete",
            **(era.cache_hints.get(method, {}) if is_complete else {}),
            **result,
            "_meta": self._result_meta | result.get("_meta", {}),
        }


def _may_request_input(call: Invocation) -> bool:
    """Return whether input requests are possible. Most clients allow none, and skip the setup."""
    return call.request.method in _METHODS_WITH_INPUT and (
        not _INPUT_CAPABILITIES.isdisjoint(call.context.client_capabilities)
        or "requestState" in call.params
    )


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _declared_client(request: Request) -> ClientInfo | None:
    """Return the client that a request names in either era's way, if it names one validly."""
    with suppress(ProtocolError):
        meta = jsonrpc.optional_object(request.params, "_meta")
        in_meta = jsonrpc.parse_client_info(meta, jsonrpc.CLIENT_INFO)
        return in_meta or jsonrpc.parse_client_info(request.params, "clientInfo")
    return None


def _create_context(request: Request, revision: Revision, channel: TransportChannel) -> Context:
    meta = jsonrpc.optional_object(request.params, "_meta")
    if revision.era.has_sessions:
        session = channel.session
        client, capabilities, log_level = session.client, session.capabilities, session.log_level
    else:
        client = jsonrpc.parse_client_info(meta, jsonrpc.CLIENT_INFO)
        capabilities = meta[jsonrpc.CLIENT_CAPABILITIES]
        wants_logs = meta.get(jsonrpc.LOG_LEVEL) is not None
        log_level = jsonrpc.parse_log_level(meta, jsonrpc.LOG_LEVEL) if wants_logs else None
    return Context(
        revision=revision.name,
        transport=channel.transport,
        principal=channel.principal,
        client=client,
        session=channel.session if revision.era.has_sessions else None,
        client_capabilities=capabilities,
        log_level=log_level,
        progress_token=jsonrpc.parse_progress_token(meta),
        link=RequestChannel(channel),
    )


def _method_error_response(request: Request, era: Era, error: ProtocolError) -> EncodedResponse:
    code = era.resource_not_found_code if isinstance(error, ResourceNotFound) else error.code
    body = encode_error(request.id, code, error.message, error.data)
    status = error.status if era.errors_set_status else 200
    return EncodedResponse(body, status, is_overload=isinstance(error, Overloaded))
