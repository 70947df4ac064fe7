"""The endpoint's tasks, kept in the database so that any process answers for them.

The endpoint's handshake sessions, kept in the database so that any replica serves them.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from mcp_endpoint import InternalError, Limits, Overloaded, SessionRecord, SessionStamp, TaskRecord
from mddbd.operations import mcp_state
from mddbd.operations.base import Database, Operation, RequestT, ResultT
from mddbd.operations.changes import AwaitChanges, await_changes
from mddbd.operations.mcp_state import ENDPOINT
from storage import errors
from storage.errors import Failure
from storage.mcp_sessions import Amendment, SubscriptionLimits
from storage.supervisor import supervise
from storage.tasks import Task


@dataclass(frozen=True, slots=True)
class DatabaseTaskStore:
    """A `TaskStore` and a `TaskRelay`."""

    _database: Database
    _runner: int

    async def save(self, record: TaskRecord) -> None:
        data = record.data.decode()
        task = Task(
            record.id, record.owner, record.expires_at, record.finished, data, runner=self._runner
        )
        await self._call(mcp_state.save_task, mcp_state.SaveTask(task=task))

    async def load(self, task_id: str) -> TaskRecord | None:
        found = await self._call(mcp_state.load_task, mcp_state.LoadTask(task_id=task_id))
        return next(iter(_records(found)), None)

    async def owned_by(self, owner: str, *, after: str, limit: int) -> Sequence[TaskRecord]:
        request = mcp_state.ListTasks(owner=owner, after=after, limit=limit)
        return _records(await self._call(mcp_state.list_tasks, request))

    async def send(self, task_id: str, wish: str) -> str:
        request = mcp_state.SendErrand(task_id=task_id, wish=wish)
        return (await self._call(mcp_state.send_errand, request)).reply

    async def attend(self, grant: Callable[[str, str], Awaitable[str]]) -> None:
        call = self._database.call

        async def relay_commands() -> None:
            while True:
                request = mcp_state.AwaitErrand(runner=self._runner)
                found = await call(mcp_state.await_errand, request, mcp_state.ENDPOINT)
                errand_id, task_id, wish = found.errand
                reply = mcp_state.ReplyToErrand(
                    errand_id=errand_id, reply=await grant(task_id, wish)
                )
                await call(mcp_state.reply_to_errand, reply, mcp_state.ENDPOINT)

        await supervise("task commands", relay_commands)

    async def _call(self, operation: Operation[RequestT, ResultT], request: RequestT) -> ResultT:
        try:
            return await self._database.call(operation, request, mcp_state.ENDPOINT)
        except errors.Overloaded as failure:
            raise Overloaded(str(failure)) from None
        except errors.Failure as failure:
            raise InternalError(str(failure)) from None


def _records(found: mcp_state.StoredTasks) -> list[TaskRecord]:
    return [
        TaskRecord(
            id=task.id,
            owner=task.owner,
            expires_at=task.expires_at,
            finished=task.finished,
            data=task.data.encode(),
            abandoned=task.id in found.abandoned,
        )
        for task in found.tasks
    ]


@dataclass(frozen=True, slots=True)
class DatabaseSessionStore:
    _database: Database
    _limits: Limits

    async def open(self, session_id: str, owner: str, terms: str, expires_at: float) -> None:
        most = self._limits.sessions.value
        request = mcp_state.OpenMcpSession(
            session_id=session_id, owner=owner, terms=terms, expires_at=expires_at, most=most
        )
        await self._call(mcp_state.open_mcp_session, request)

    async def stamps(self, ids: Sequence[str]) -> Mapping[str, SessionStamp]:
        if not ids:
            return {}
        found = await self._call(
            mcp_state.stamp_mcp_sessions, mcp_state.McpSessionIds(ids=list(ids))
        )
        return {session_id: SessionStamp(*stamp) for session_id, stamp in found.stamps.items()}

    async def load(self, session_id: str, after: int) -> SessionRecord | None:
        request = mcp_state.LoadMcpSession(session_id=session_id, after=after)
        found = await self._call(mcp_state.load_mcp_session, request)
        return SessionRecord(*found.session) if found.session else None

    async def amend(self, session_id: str, kind: Amendment, value: str) -> None:
        room = SubscriptionLimits(
            self._limits.client_subscriptions.value, self._limits.subscriptions.value
        )
        request = mcp_state.AmendMcpSession(
            session_id=session_id, kind=kind, value=value, room=room
        )
        await self._call(mcp_state.amend_mcp_session, request)

    async def renew(self, ids: Sequence[str], expires_at: float) -> None:
        request = mcp_state.RenewMcpSessions(ids=list(ids), expires_at=expires_at)
        await self._call(mcp_state.renew_mcp_sessions, request)

    async def end(self, session_id: str) -> None:
        await self._call(mcp_state.end_mcp_session, mcp_state.OneMcpSession(session_id=session_id))

    async def position(self) -> int:
        return (await self._call(await_changes, AwaitChanges())).position

    async def until_changed(self, mark: int | None) -> int:
        request = mcp_state.AwaitMcpSessions(after=mark)
        return (await self._call(mcp_state.await_mcp_sessions, request)).version

    async def _call(self, operation: Operation[RequestT, ResultT], request: RequestT) -> ResultT:
        try:
            return await self._database.call(operation, request, ENDPOINT)
        except Failure as failure:
            raise Overloaded(str(failure)) from None
