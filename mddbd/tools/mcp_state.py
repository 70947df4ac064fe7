"""The MCP endpoint's task and session stores, backed by the database.

With them, any process can answer for a task, and any replica can serve a handshake session.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mcp_endpoint import InternalError, Limits, Overloaded, SessionRecord, SessionStamp, TaskRecord
from mddbd.operations import mcp_state
from mddbd.operations.base import Database
from mddbd.operations.changes import AwaitChanges, await_changes
from storage import errors
from storage.mcp_sessions import SessionUpdate, SubscriptionLimits
from storage.supervisor import supervise
from storage.tasks import Task


@dataclass(frozen=True, slots=True)
class DatabaseTaskStore:
    """Implements the endpoint's `TaskStore` and `TaskRelay`."""

    _database: Database
    _runner_id: int
    """Identifies this process as the runner of the tasks that it saves."""

    async def save(self, record: TaskRecord) -> None:
        data, runner = record.data.decode(), self._runner_id
        task = Task(
            record.id, record.owner, record.expires_at, record.finished, data, runner=runner
        )
        with _as_task_store_errors():
            await mcp_state.save_task.call(self._database, task)

    async def load(self, task_id: str) -> TaskRecord | None:
        with _as_task_store_errors():
            tasks = await mcp_state.load_task.call(self._database, task_id)
        return _to_record(*tasks[0]) if tasks else None

    async def owned_by(self, owner: str, *, after: str, limit: int) -> Sequence[TaskRecord]:
        with _as_task_store_errors():
            tasks = await mcp_state.list_tasks.call(self._database, owner, after, limit)
        return [_to_record(task, is_abandoned) for task, is_abandoned in tasks]

    async def send(self, task_id: str, wish: str) -> str:
        with _as_task_store_errors():
            return await mcp_state.send_task_command.call(self._database, task_id, wish)

    async def attend(self, grant: Callable[[str, str], Awaitable[str]]) -> None:
        async def relay_commands() -> None:
            while True:
                row = await mcp_state.await_task_command.call(self._database, self._runner_id)
                command_id, task_id, command = row
                reply = await grant(task_id, command)
                await mcp_state.reply_to_task_command.call(self._database, command_id, reply)

        await supervise("task commands", relay_commands)


@dataclass(frozen=True, slots=True)
class DatabaseSessionStore:
    """Implements the endpoint's `SessionStore`."""

    _database: Database
    _limits: Limits

    async def open(self, session_id: str, owner: str, negotiated: str, expires_at: float) -> None:
        with _as_session_store_errors():
            await mcp_state.open_mcp_session.call(
                self._database,
                session_id,
                owner,
                negotiated,
                expires_at,
                self._limits.sessions.value,
            )

    async def stamps(self, ids: Sequence[str]) -> Mapping[str, SessionStamp]:
        if not ids:
            return {}
        with _as_session_store_errors():
            sessions = await mcp_state.check_mcp_sessions.call(self._database, list(ids))
        return {session_id: SessionStamp(*session) for session_id, session in sessions.items()}

    async def load(self, session_id: str, after: int) -> SessionRecord | None:
        with _as_session_store_errors():
            session = await mcp_state.load_mcp_session.call(self._database, session_id, after)
        return SessionRecord(*session) if session else None

    async def amend(self, session_id: str, kind: SessionUpdate, value: str) -> None:
        limits = SubscriptionLimits(
            self._limits.client_subscriptions.value, self._limits.subscriptions.value
        )
        with _as_session_store_errors():
            await mcp_state.amend_mcp_session.call(self._database, session_id, kind, value, limits)

    async def renew(self, ids: Sequence[str], expires_at: float) -> None:
        with _as_session_store_errors():
            await mcp_state.renew_mcp_sessions.call(self._database, list(ids), expires_at)

    async def end(self, session_id: str) -> None:
        with _as_session_store_errors():
            await mcp_state.end_mcp_session.call(self._database, session_id)

    async def position(self) -> int:
        with _as_session_store_errors():
            changed = await self._database.call(await_changes, AwaitChanges(), mcp_state.ENDPOINT)
        return changed.position

    async def until_changed(self, mark: int | None) -> int:
        with _as_session_store_errors():
            return await mcp_state.await_mcp_sessions.call(self._database, mark)


def _to_record(task: Task, is_abandoned: bool) -> TaskRecord:
    return TaskRecord(
        id=task.id,
        owner=task.owner,
        expires_at=task.expires_at,
        finished=task.finished,
        data=task.data.encode(),
        abandoned=is_abandoned,
    )


@contextmanager
def _as_task_store_errors() -> Iterator[None]:
    try:
        yield
    except errors.Overloaded as failure:
        raise Overloaded(str(failure)) from None
    except errors.Failure as failure:
        raise InternalError(str(failure)) from None


@contextmanager
def _as_session_store_errors() -> Iterator[None]:
    """Raise `Overloaded` for any failure, so that a client retries and keeps its session."""
    try:
        yield
    except errors.Failure as failure:
        raise Overloaded(str(failure)) from None
