"""What MCP keeps in the database. The endpoint calls these for itself, and no client can.

The handshake sessions that replicas share. The endpoint calls these, and no client can.
"""

from mddbd.operations.base import (
    Access,
    Caller,
    EmptyRequest,
    OperationContext,
    Request,
    Result,
    operation,
)
from storage.mcp_sessions import Amendment, Stamp, StoredSession, SubscriptionLimits
from storage.tasks import Task, TaskCommandRow
from storage.write.invalidation import CacheName

ENDPOINT = Caller("endpoint", "wr")
"""Read mode binds its clients, and not its own bookkeeping."""


class SaveTask(Request):
    task: Task


class LoadTask(Request):
    task_id: str


class ListTasks(Request):
    owner: str
    after: str
    limit: int


class StoredTasks(Result):
    tasks: list[Task]
    abandoned: list[str]
    """The ids of those whose runner has gone."""


class SendErrand(Request):
    task_id: str
    wish: str


class AwaitErrand(Request):
    runner: int


class ReplyToErrand(Request):
    errand_id: str
    reply: str


class NextErrand(Result):
    errand: TaskCommandRow


class ErrandReply(Result):
    reply: str


class StateKey(Result):
    key: str


@operation(Access.ADMIN)
async def save_task(request: SaveTask, scope: OperationContext) -> Result:
    """Store a task's state."""
    await scope.store.tasks.save(request.task)
    return Result()


@operation(Access.ADMIN, writes=False)
async def load_task(request: LoadTask, scope: OperationContext) -> StoredTasks:
    """The task with that id, or none."""
    return await _stored(await scope.store.tasks.load(request.task_id), scope)


@operation(Access.ADMIN, writes=False)
async def list_tasks(request: ListTasks, scope: OperationContext) -> StoredTasks:
    """A page of one owner's tasks, by id."""
    tasks = await scope.store.tasks.owned_by(request.owner, request.after, request.limit)
    return await _stored(tasks, scope)


@operation(Access.ADMIN, repeatable=False)
async def send_errand(request: SendErrand, scope: OperationContext) -> ErrandReply:
    """Pass a client's wish to the process that runs its task, and wait for the reply."""
    return ErrandReply(reply=await scope.store.task_commands.send(request.task_id, request.wish))


@operation(Access.ADMIN, writes=False)
async def await_errand(request: AwaitErrand, scope: OperationContext) -> NextErrand:
    """A wish for one of the runner's tasks, as soon as there is one."""
    return NextErrand(errand=await scope.store.task_commands.next_for(request.runner))


@operation(Access.ADMIN)
async def reply_to_errand(request: ReplyToErrand, scope: OperationContext) -> Result:
    """Answer a wish."""
    await scope.store.task_commands.reply(request.errand_id, request.reply)
    return Result()


@operation(Access.ADMIN, writes=False)
async def get_state_key(request: EmptyRequest, scope: OperationContext) -> StateKey:
    """The secret that was made with the database, for signing what clients hand back."""
    return StateKey(key=await scope.store.secret())


async def _stored(tasks: list[Task], scope: OperationContext) -> StoredTasks:
    gone = [task.id for task in tasks if await scope.store.tasks.is_abandoned(task)]
    return StoredTasks(tasks=tasks, abandoned=gone)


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
    room: SubscriptionLimits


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
async def open_mcp_session(request: OpenMcpSession, scope: OperationContext) -> Result:
    """Store a new handshake session, if there is room."""
    await scope.store.mcp_sessions.open(
        request.session_id, request.owner, request.terms, request.expires_at, most=request.most
    )
    return Result()


@operation(Access.ADMIN, writes=False)
async def stamp_mcp_sessions(request: McpSessionIds, scope: OperationContext) -> Stamps:
    """The owner, version and expiry of each that has not ended."""
    return Stamps(stamps=await scope.store.mcp_sessions.stamps(request.ids))


@operation(Access.ADMIN, writes=False)
async def load_mcp_session(request: LoadMcpSession, scope: OperationContext) -> LoadedSession:
    """The session, unless it has ended."""
    sessions = scope.store.mcp_sessions
    return LoadedSession(session=await sessions.load(request.session_id, request.after))


@operation(Access.ADMIN)
async def amend_mcp_session(request: AmendMcpSession, scope: OperationContext) -> Result:
    """Change a session's log level or subscriptions, or leave a message in it."""
    sessions = scope.store.mcp_sessions
    await sessions.amend(request.session_id, request.kind, request.value, request.room)
    return Result()


@operation(Access.ADMIN)
async def renew_mcp_sessions(request: RenewMcpSessions, scope: OperationContext) -> Result:
    """Put off their expiry."""
    await scope.store.mcp_sessions.renew(request.ids, request.expires_at)
    return Result()


@operation(Access.ADMIN)
async def end_mcp_session(request: OneMcpSession, scope: OperationContext) -> Result:
    """End it on every replica."""
    await scope.store.mcp_sessions.end(request.session_id)
    return Result()


@operation(Access.ADMIN, writes=False)
async def await_mcp_sessions(request: AwaitMcpSessions, scope: OperationContext) -> SessionsVersion:
    """The version of all sessions together, as soon as it is past the one given."""
    topics = scope.store.caches
    if request.after is not None:
        await topics.wait_past(CacheName.MCP_SESSIONS, request.after)
    return SessionsVersion(version=topics.version(CacheName.MCP_SESSIONS))
