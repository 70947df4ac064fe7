"""The endpoint's tasks, kept in the database so that any process answers for them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from mcp_endpoint import InternalError, Overloaded, TaskRecord
from mddbd.operations.operation import Database, Operation, RequestT, ResultT
from mddbd.operations.server import protocol_state as stored
from storage import errors
from storage.concurrency.supervisor import supervise
from storage.ongoing.tasks import Task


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
        await self._call(stored.save_task, stored.SaveTask(task=task))

    async def load(self, task_id: str) -> TaskRecord | None:
        found = await self._call(stored.load_task, stored.LoadTask(task_id=task_id))
        return next(iter(_records(found)), None)

    async def owned_by(self, owner: str, *, after: str, limit: int) -> Sequence[TaskRecord]:
        request = stored.ListTasks(owner=owner, after=after, limit=limit)
        return _records(await self._call(stored.list_tasks, request))

    async def send(self, task_id: str, wish: str) -> str:
        request = stored.SendErrand(task_id=task_id, wish=wish)
        return (await self._call(stored.send_errand, request)).reply

    async def attend(self, grant: Callable[[str, str], Awaitable[str]]) -> None:
        call = self._database.call

        async def relay_commands() -> None:
            while True:
                request = stored.AwaitErrand(runner=self._runner)
                found = await call(stored.await_errand, request, stored.ENDPOINT)
                errand_id, task_id, wish = found.errand
                reply = stored.ReplyToErrand(errand_id=errand_id, reply=await grant(task_id, wish))
                await call(stored.reply_to_errand, reply, stored.ENDPOINT)

        await supervise("task commands", relay_commands)

    async def _call(self, operation: Operation[RequestT, ResultT], request: RequestT) -> ResultT:
        try:
            return await self._database.call(operation, request, stored.ENDPOINT)
        except errors.Overloaded as failure:
            raise Overloaded(str(failure)) from None
        except errors.Failure as failure:
            raise InternalError(str(failure)) from None


def _records(found: stored.StoredTasks) -> list[TaskRecord]:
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
