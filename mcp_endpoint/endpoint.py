"""One catalogue, served in every revision.

A transport reads a message, has the endpoint `admit` it, and sends back what `answer` returns.

What an application is told of each request, for its metrics and its log.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, Self, get_args

from mcp_endpoint.api.catalogue import Catalogue
from mcp_endpoint.api.context import UNLINKED, ClientInfo, Context
from mcp_endpoint.api.types import Capability, ServerInfo
from mcp_endpoint.errors import (
    Overloaded,
    ProtocolError,
    ResourceNotFound,
    UnsupportedVersion,
    quote,
    unexplained,
)
from mcp_endpoint.input_requests import SessionInput, StatelessInput, StateSigner
from mcp_endpoint.limits import Limits
from mcp_endpoint.methods import SERVER_INFO, Methods
from mcp_endpoint.protocol import jsonrpc
from mcp_endpoint.protocol.jsonrpc import JsonObject, Reply, Request, encode_error, encode_result
from mcp_endpoint.protocol.session import (
    Channel,
    Invocation,
    Method,
    OwnerOf,
    RequestLink,
    SessionStore,
)
from mcp_endpoint.protocol.validation import Admission, Call, Headers
from mcp_endpoint.subscriptions import Subscriptions
from mcp_endpoint.tasks.registry import Tasks
from mcp_endpoint.tasks.runner import TaskRelay
from mcp_endpoint.tasks.state import MemoryTaskStore, TaskStore
from mcp_endpoint.versions import Era, Revision, ServedRevisions


@dataclass(slots=True)
class Served:
    """A request that was admitted and has ended. Only `client` is text of the client's choosing."""

    revision: str
    principal: object
    method: str | None = None
    """None unless the revision has it."""
    tool: str | None = None
    """None unless the catalogue has it."""
    client: ClientInfo | None = None
    outcome: Literal["ok", "tool_error", "error", "cancelled"] = "cancelled"
    seconds: float = 0.0


Observer = Callable[[Served], None]
"""Runs in the request's task, so it must be quick and must not raise."""


logger = logging.getLogger(__name__)

_ASKING_METHODS = frozenset({"tools/call", "prompts/get", "resources/read"})
_ASKABLE = frozenset(get_args(Capability))


class Endpoint:
    """A catalogue ready to be served: hand it to `add_routes` or `serve_stdio`.

    Serve it inside `async with`, whose end stops its tasks and subscriptions.

    `state_key` signs `requestState`, and endpoints that share it can finish each other's round
    trips. By default it is random, and tasks are kept in memory. `owner_of` names a principal,
    in the same way in every process: a task or a state serves only the name it was made for.
    Endpoints that share a `session_store` serve each other's Streamable HTTP sessions, and those
    that share a `task_store` and a `task_relay` update and cancel each other's tasks.
    `observer` is told of each request as it ends. An unknown pin is a `ValueError`.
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
        self.admission = Admission(self.revisions, catalogue, self.limits.batch_messages)
        self.catalogue = catalogue
        self.session_store = session_store
        self.owner_of = owner_of
        self._observer = observer
        self._signer = StateSigner(
            secrets.token_bytes(32) if state_key is None else state_key, self.limits.answer_seconds
        )
        store = MemoryTaskStore(self.limits) if task_store is None else task_store
        self._tasks = Tasks(store, task_relay, self.limits, owner_of)
        self.subscriptions = Subscriptions(catalogue, self._tasks, self.limits)
        self._methods = Methods(
            catalogue,
            info,
            instructions=instructions,
            served=self.revisions,
            tasks=self._tasks,
            subscriptions=self.subscriptions,
            limits=self.limits,
        )
        self._signature = {SERVER_INFO: {"name": info.name, "version": info.version}}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            await self._tasks.close()
        finally:
            self.subscriptions.close()

    def admit(self, request: Request, headers: Headers | None = None) -> Call:
        """Choose the request's revision, or raise the `ProtocolError` that refuses it."""
        try:
            return self.admission.admit(request, headers)
        except UnsupportedVersion as error:
            # Some handshake clients hide the body of a refusal, which leaves only this line.
            if not self.revisions.handshake:
                logger.warning("Refused %s. %s", quote(request.method), error.message)
            raise

    async def answer(self, call: Call, channel: Channel) -> Reply:
        """Run an admitted request. Whatever goes wrong becomes a reply, except cancellation."""
        request, era = call.request, call.revision.era
        revision = (channel.session.revision if era.has_sessions else None) or call.revision
        served, started = Served(revision.name, channel.principal), time.perf_counter()
        try:
            return await self._run(request, revision, channel, served)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A handler may also let slip the cancellation of something that it waited for.
            if isinstance(error, asyncio.CancelledError) and _being_cancelled():
                raise
            logger.exception("%s failed", request.method)
            served.outcome = "error"
            return _failure(request, era, unexplained())
        finally:
            if era.has_sessions:  # Only now has `initialize` settled them.
                served.client = channel.session.client
                served.revision = (channel.session.revision or revision).name
            served.seconds = time.perf_counter() - started
            self._observer(served)

    async def _run(
        self, request: Request, revision: Revision, channel: Channel, served: Served
    ) -> Reply:
        try:
            method = self._methods.find(request.method, revision)
            served.method, served.tool = request.method, self._tool_of(request)
            context = _context_for(request, revision, channel)
            served.client = context.client
            call = Invocation(request, revision, channel, context)
            try:
                result = await (self._let_ask(method, call) if _may_ask(call) else method(call))
            finally:
                context.link = UNLINKED  # Work that outlives the request may hold the context.
        except ProtocolError as error:
            served.outcome = "error"
            return _failure(request, revision.era, error)
        served.outcome = "tool_error" if result.get("isError") else "ok"
        labelled = self._label(result, request.method, revision.era)
        return Reply(encode_result(request.id, labelled), afterword=call.afterword)

    def _tool_of(self, request: Request) -> str | None:
        name = request.params.get("name") if request.method == "tools/call" else None
        return name if isinstance(name, str) and self.catalogue.tools.find(name) else None

    def _let_ask(self, method: Method, call: Invocation) -> Awaitable[JsonObject]:
        if call.revision.era.asks_by_retry:
            trip = call.context.link = StatelessInput(call, self._signer, self.owner_of)
            return trip.run(method)
        call.context.link = SessionInput(call, self.limits.answer_seconds)
        return method(call)

    def _label(self, result: JsonObject, method: str, era: Era) -> JsonObject:
        if not era.labels_results:
            return result
        is_complete = "resultType" not in result
        return {
            "resultType": "complete",
            **(era.cache_hints.get(method, {}) if is_complete else {}),
            **result,
            "_meta": self._signature | result.get("_meta", {}),
        }


def _may_ask(call: Invocation) -> bool:
    """Most clients can be asked nothing, and their requests are spared the preparation."""
    return call.request.method in _ASKING_METHODS and (
        not _ASKABLE.isdisjoint(call.context.client_capabilities) or "requestState" in call.params
    )


def _being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _context_for(request: Request, revision: Revision, channel: Channel) -> Context:
    meta = jsonrpc.optional_object(request.params, "_meta")
    if revision.era.has_sessions:
        session = channel.session
        client, capabilities, log_level = session.client, session.capabilities, session.log_level
    else:
        client = jsonrpc.client_info(meta, jsonrpc.CLIENT_INFO)
        capabilities = meta[jsonrpc.CLIENT_CAPABILITIES]
        wants_logs = meta.get(jsonrpc.LOG_LEVEL) is not None
        log_level = jsonrpc.log_level(meta, jsonrpc.LOG_LEVEL) if wants_logs else None
    return Context(
        revision=revision.name,
        transport=channel.transport,
        principal=channel.principal,
        client=client,
        client_capabilities=capabilities,
        log_level=log_level,
        progress_token=jsonrpc.progress_token(meta),
        link=RequestLink(channel),
    )


def _failure(request: Request, era: Era, error: ProtocolError) -> Reply:
    code = era.resource_not_found_code if isinstance(error, ResourceNotFound) else error.code
    body = encode_error(request.id, code, error.message, error.data)
    status = error.status if era.errors_set_status else 200
    return Reply(body, status, is_overload=isinstance(error, Overloaded))
