"""What MCP keeps in the database. The endpoint calls these for itself, and no client can."""

from mddbd.operations.operation import Access, Caller, Nothing, Request, Result, Scope, operation
from storage.ongoing.errands import Errand
from storage.ongoing.tasks import Task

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
    errand: Errand


class ErrandReply(Result):
    reply: str


class StateKey(Result):
    key: str


@operation(Access.ADMIN)
async def save_task(request: SaveTask, scope: Scope) -> Result:
    """Store a task's state."""
    await scope.store.tasks.save(request.task)
    return Result()


@operation(Access.ADMIN, writes=False)
async def load_task(request: LoadTask, scope: Scope) -> StoredTasks:
    """The task with that id, or none."""
    return await _stored(await scope.store.tasks.load(request.task_id), scope)


@operation(Access.ADMIN, writes=False)
async def list_tasks(request: ListTasks, scope: Scope) -> StoredTasks:
    """A page of one owner's tasks, by id."""
    tasks = await scope.store.tasks.owned_by(request.owner, request.after, request.limit)
    return await _stored(tasks, scope)


@operation(Access.ADMIN, repeatable=False)
async def send_errand(request: SendErrand, scope: Scope) -> ErrandReply:
    """Pass a client's wish to the process that runs its task, and wait for the reply."""
    return ErrandReply(reply=await scope.store.errands.send(request.task_id, request.wish))


@operation(Access.ADMIN, writes=False)
async def await_errand(request: AwaitErrand, scope: Scope) -> NextErrand:
    """A wish for one of the runner's tasks, as soon as there is one."""
    return NextErrand(errand=await scope.store.errands.next_for(request.runner))


@operation(Access.ADMIN)
async def reply_to_errand(request: ReplyToErrand, scope: Scope) -> Result:
    """Answer a wish."""
    await scope.store.errands.reply(request.errand_id, request.reply)
    return Result()


@operation(Access.ADMIN, writes=False)
async def get_state_key(request: Nothing, scope: Scope) -> StateKey:
    """The secret that was made with the database, for signing what clients hand back."""
    return StateKey(key=await scope.store.secret())


async def _stored(tasks: list[Task], scope: Scope) -> StoredTasks:
    gone = [task.id for task in tasks if await scope.store.tasks.is_abandoned(task)]
    return StoredTasks(tasks=tasks, abandoned=gone)
