"""The endpoint's handshake sessions, kept in the database so that any replica serves them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mcp_endpoint import Limits, Overloaded, SessionRecord, SessionStamp
from mddbd.operations.events.following import AwaitChanges, await_changes
from mddbd.operations.operation import Database, Operation, RequestT, ResultT
from mddbd.operations.server import mcp_sessions as stored
from mddbd.operations.server.protocol_state import ENDPOINT
from storage.errors import Failure
from storage.ongoing.mcp_sessions import Amendment, Room


@dataclass(frozen=True, slots=True)
class DatabaseSessionStore:
    _database: Database
    _limits: Limits

    async def open(self, session_id: str, owner: str, terms: str, expires_at: float) -> None:
        most = self._limits.sessions.value
        request = stored.OpenMcpSession(
            session_id=session_id, owner=owner, terms=terms, expires_at=expires_at, most=most
        )
        await self._call(stored.open_mcp_session, request)

    async def stamps(self, ids: Sequence[str]) -> Mapping[str, SessionStamp]:
        if not ids:
            return {}
        found = await self._call(stored.stamp_mcp_sessions, stored.McpSessionIds(ids=list(ids)))
        return {session_id: SessionStamp(*stamp) for session_id, stamp in found.stamps.items()}

    async def load(self, session_id: str, after: int) -> SessionRecord | None:
        request = stored.LoadMcpSession(session_id=session_id, after=after)
        found = await self._call(stored.load_mcp_session, request)
        return SessionRecord(*found.session) if found.session else None

    async def amend(self, session_id: str, kind: Amendment, value: str) -> None:
        room = Room(self._limits.client_subscriptions.value, self._limits.subscriptions.value)
        request = stored.AmendMcpSession(session_id=session_id, kind=kind, value=value, room=room)
        await self._call(stored.amend_mcp_session, request)

    async def renew(self, ids: Sequence[str], expires_at: float) -> None:
        request = stored.RenewMcpSessions(ids=list(ids), expires_at=expires_at)
        await self._call(stored.renew_mcp_sessions, request)

    async def end(self, session_id: str) -> None:
        await self._call(stored.end_mcp_session, stored.OneMcpSession(session_id=session_id))

    async def position(self) -> int:
        return (await self._call(await_changes, AwaitChanges())).position

    async def until_changed(self, mark: int | None) -> int:
        request = stored.AwaitMcpSessions(after=mark)
        return (await self._call(stored.await_mcp_sessions, request)).version

    async def _call(self, operation: Operation[RequestT, ResultT], request: RequestT) -> ResultT:
        try:
            return await self._database.call(operation, request, ENDPOINT)
        except Failure as failure:
            raise Overloaded(str(failure)) from None
