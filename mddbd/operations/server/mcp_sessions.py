"""The handshake sessions that replicas share. The endpoint calls these, and no client can."""

from mddbd.operations.operation import Access, Request, Result, Scope, operation
from storage.ongoing.mcp_sessions import Amendment, Room, Stamp, StoredSession
from storage.writing.topics import Topic


class OneMcpSession(Request):
    session_id: str


class OpenMcpSession(OneMcpSession):
    owner: str
    terms: str
    expires_at: float
    most: int


class LoadMcpSession(OneMcpSession):
    after: int


class AmendMcpSession(OneMcpSession):
    kind: Amendment
    value: str
    room: Room


class McpSessionIds(Request):
    ids: list[str]


class RenewMcpSessions(McpSessionIds):
    expires_at: float


class AwaitMcpSessions(Request):
    after: int | None = None
    """Without it, the answer comes at once."""


class Stamps(Result):
    stamps: dict[str, Stamp]


class LoadedSession(Result):
    session: StoredSession | None = None


class SessionsVersion(Result):
    version: int


@operation(Access.ADMIN)
async def open_mcp_session(request: OpenMcpSession, scope: Scope) -> Result:
    """Store a new handshake session, if there is room."""
    await scope.store.mcp_sessions.open(
        request.session_id, request.owner, request.terms, request.expires_at, most=request.most
    )
    return Result()


@operation(Access.ADMIN, writes=False)
async def stamp_mcp_sessions(request: McpSessionIds, scope: Scope) -> Stamps:
    """The owner, version and expiry of each that has not ended."""
    return Stamps(stamps=await scope.store.mcp_sessions.stamps(request.ids))


@operation(Access.ADMIN, writes=False)
async def load_mcp_session(request: LoadMcpSession, scope: Scope) -> LoadedSession:
    """The session, unless it has ended."""
    sessions = scope.store.mcp_sessions
    return LoadedSession(session=await sessions.load(request.session_id, request.after))


@operation(Access.ADMIN)
async def amend_mcp_session(request: AmendMcpSession, scope: Scope) -> Result:
    """Change a session's log level or subscriptions, or leave a message in it."""
    sessions = scope.store.mcp_sessions
    await sessions.amend(request.session_id, request.kind, request.value, request.room)
    return Result()


@operation(Access.ADMIN)
async def renew_mcp_sessions(request: RenewMcpSessions, scope: Scope) -> Result:
    """Put off their expiry."""
    await scope.store.mcp_sessions.renew(request.ids, request.expires_at)
    return Result()


@operation(Access.ADMIN)
async def end_mcp_session(request: OneMcpSession, scope: Scope) -> Result:
    """End it on every replica."""
    await scope.store.mcp_sessions.end(request.session_id)
    return Result()


@operation(Access.ADMIN, writes=False)
async def await_mcp_sessions(request: AwaitMcpSessions, scope: Scope) -> SessionsVersion:
    """The version of all sessions together, as soon as it is past the one given."""
    topics = scope.store.topics
    if request.after is not None:
        await topics.wait_past(Topic.MCP_SESSIONS, request.after)
    return SessionsVersion(version=topics.version(Topic.MCP_SESSIONS))
