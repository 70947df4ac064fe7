"""Internal operations on MCP's stored state: tasks, task commands and shared sessions.

The MCP endpoint calls these for itself, by RPC if it runs in a guest process. No route or tool
exposes them, so their request and result types are derived from the functions' signatures.
"""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from pydantic import create_model

from mddbd.operations.base import (
    Access,
    Caller,
    Database,
    EmptyRequest,
    Operation,
    OperationContext,
    Request,
    Result,
    operation,
)
from storage.mcp_sessions import SessionUpdate, SessionVersion, StoredSession, SubscriptionLimits
from storage.tasks import Task, TaskCommandRow
from storage.write.invalidation import CacheName

Params = ParamSpec("Params")
ValueT = TypeVar("ValueT")

ENDPOINT = Caller("endpoint", "wr")
"""The server as a caller. Read-only mode restricts its clients, and not its own bookkeeping."""


class _ReturnValue(Result):
    value: Any


class InternalOperation(Operation[Request, _ReturnValue], Generic[Params, ValueT]):
    """An admin-only operation that is called like the function that declares it."""

    async def call(
        self, database: Database, /, *args: Params.args, **kwargs: Params.kwargs
    ) -> ValueT:
        """Perform the operation as `ENDPOINT`, in whichever process owns the database."""
        positional = dict(zip(self.request_type.model_fields, args, strict=False))
        request = self.request_type(**positional, **kwargs)
        value: ValueT = (await database.call(self, request, ENDPOINT)).value
        return value


def _internal(
    *, writes: bool, repeatable: bool = True
) -> Callable[
    [Callable[Concatenate[OperationContext, Params], Awaitable[ValueT]]],
    InternalOperation[Params, ValueT],
]:
    """Declare an internal operation. Its parameters after the context are its request's fields."""

    def declare(function: Callable[..., Awaitable[ValueT]]) -> InternalOperation[Params, ValueT]:
        name, signature = function.__name__, inspect.signature(function)
        _, *parameters = signature.parameters.values()
        fields: dict[str, Any] = {parameter.name: parameter.annotation for parameter in parameters}
        request_type = create_model(f"{name}_request", __base__=Request, **fields)
        result_type = create_model(
            f"{name}_result", __base__=_ReturnValue, value=(signature.return_annotation, ...)
        )

        async def run(request: Request, context: OperationContext) -> _ReturnValue:
            return result_type(value=await function(context, **dict(request)))

        return InternalOperation(
            name=name,
            summary=inspect.getdoc(function) or "",
            access=Access.ADMIN,
            writes=writes,
            is_repeatable=repeatable,
            uses_store=True,
            is_proposable=False,
            has_deadline=False,
            request_type=request_type,
            result_type=result_type,
            _page_size_fields=(),
            _run=run,
        )

    return declare


class StateKey(Result):
    key: str


@operation(Access.ADMIN, writes=False)
async def get_state_key(request: EmptyRequest, context: OperationContext) -> StateKey:
    """Get the secret that was created with the database, which signs state held by clients."""
    return StateKey(key=await context.store.secret())


@_internal(writes=True)
async def save_task(context: OperationContext, task: Task) -> None:
    await context.store.tasks.save(task)


@_internal(writes=False)
async def load_task(context: OperationContext, task_id: str) -> list[tuple[Task, bool]]:
    """Return the task, if it exists, with whether its runner has abandoned it."""
    tasks = context.store.tasks
    return [(task, await tasks.is_abandoned(task)) for task in await tasks.load(task_id)]


@_internal(writes=False)
async def list_tasks(
    context: OperationContext, owner: str, after: str, limit: int
) -> list[tuple[Task, bool]]:
    """Return a page of an owner's tasks by ID, each with whether its runner has abandoned it."""
    tasks = context.store.tasks
    page = await tasks.list_owned(owner, after, limit)
    return [(task, await tasks.is_abandoned(task)) for task in page]


@_internal(writes=True, repeatable=False)
async def send_task_command(context: OperationContext, task_id: str, command: str) -> str:
    """Relay a command to the process that runs the task, and return its reply."""
    return await context.store.task_commands.send(task_id, command)


@_internal(writes=False)
async def await_task_command(context: OperationContext, runner: int) -> TaskCommandRow:
    """Wait for the next command for one of the runner's tasks."""
    return await context.store.task_commands.wait_for_command(runner)


@_internal(writes=True)
async def reply_to_task_command(context: OperationContext, command_id: str, reply: str) -> None:
    await context.store.task_commands.reply(command_id, reply)


@_internal(writes=True)
async def open_mcp_session(
    context: OperationContext,
    session_id: str,
    owner: str,
    negotiated: str,
    expires_at: float,
    limit: int,
) -> None:
    """Store a new handshake session, unless there are `limit` sessions already."""
    await context.store.mcp_sessions.open(session_id, owner, negotiated, expires_at, limit=limit)


@_internal(writes=False)
async def check_mcp_sessions(
    context: OperationContext, ids: list[str]
) -> dict[str, SessionVersion]:
    """Return the owner, version and expiry of each of the sessions that has not ended."""
    return await context.store.mcp_sessions.get_versions(ids)


@_internal(writes=False)
async def load_mcp_session(
    context: OperationContext, session_id: str, after: int
) -> StoredSession | None:
    """Return the session with its messages after that version, or None if it has ended."""
    return await context.store.mcp_sessions.load(session_id, after)


@_internal(writes=True)
async def amend_mcp_session(
    context: OperationContext,
    session_id: str,
    kind: SessionUpdate,
    value: str,
    limits: SubscriptionLimits,
) -> None:
    """Change a session's log level or subscriptions, or queue a message in it."""
    await context.store.mcp_sessions.update(session_id, kind, value, limits)


@_internal(writes=True)
async def renew_mcp_sessions(context: OperationContext, ids: list[str], expires_at: float) -> None:
    await context.store.mcp_sessions.renew(ids, expires_at)


@_internal(writes=True)
async def end_mcp_session(context: OperationContext, session_id: str) -> None:
    await context.store.mcp_sessions.end(session_id)


@_internal(writes=False)
async def await_mcp_sessions(context: OperationContext, after: int | None) -> int:
    """Return the sessions' cache version once it is past `after`, or at once if that is None."""
    caches = context.store.caches
    if after is not None:
        await caches.wait_past(CacheName.MCP_SESSIONS, after)
    return caches.version(CacheName.MCP_SESSIONS)
