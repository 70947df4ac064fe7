"""The state of MCP's tasks and of jobs, kept so that it outlives their process."""

from pathlib import Path
from typing import NamedTuple

from storage.engines.engine import Engine, Reader, Transaction
from storage.errors import Overloaded
from storage.ongoing import presence
from storage.options import StoreOptions
from storage.writer import Writer

_DEPENDENT_TABLES = ("errands", "job_orders", "job_steps")


class Task(NamedTuple):
    id: str
    owner: str
    expires_at: float
    finished: bool
    data: str
    """Opaque here."""
    collection: str | None = None
    """The one that a job writes to. Only a job has one."""
    runner: int | None = None
    """The `presence` of the process that runs it. A job has none, since any can go on with it."""
    replica: int | None = None
    """The one by which that process last saved it."""


class Tasks:
    def __init__(self, path: Path, engine: Engine, writer: Writer, options: StoreOptions) -> None:
        self._path = path
        self._database = engine
        self._writer = writer
        self._options = options
        self._replica = engine.peers.number if engine.peers else None

    async def save(self, task: Task) -> None:
        """Raises `Overloaded` for a new task if too many are kept."""
        task = task._replace(replica=self._replica)

        async def save(transaction: Transaction) -> None:
            if not await transaction.fetch("SELECT 1 FROM tasks WHERE id = ?", (task.id,)):
                await self.make_room(transaction)
            await put_task(transaction, task)

        await self._writer.run(save)

    async def make_room(self, transaction: Transaction) -> None:
        """For one more. Raises `Overloaded`."""
        await self._delete_expired(transaction)
        [(count,)] = await transaction.fetch("SELECT count(*) FROM tasks")
        if count >= (most := self._options.max_stored_tasks):
            raise Overloaded(
                f"{most:,} tasks are stored, which is the limit "
                "(MDDB_MAX_STORED_TASKS): try again when some have expired"
            )

    async def load(self, task_id: str) -> list[Task]:
        """That task, or none."""
        return await tasks_where(self._database, "id = ?", task_id)

    async def owned_by(self, owner: str, after: str, limit: int) -> list[Task]:
        condition = "owner = ? AND id > ? AND expires_at > ? ORDER BY id LIMIT ?"
        now = self._options.clock()
        return await tasks_where(self._database, condition, owner, after, now, limit)

    async def is_abandoned(self, task: Task) -> bool:
        if task.finished or task.runner is None:
            return False
        if task.replica == self._replica:
            return not presence.is_present(self._path, task.runner)
        peers = self._database.peers
        return not (peers and task.replica and await peers.is_present(task.replica))

    async def jobs(
        self, owner: str | None, collection: str | None, *, limit: int, offset: int
    ) -> tuple[list[Task], int]:
        """A page, by falling id, and how many there are. None stands for any."""
        condition = """collection = coalesce(?, collection) AND owner = coalesce(?, owner)
            AND expires_at > ?"""
        parameters = (collection, owner, self._options.clock())
        page = f"{condition} ORDER BY id DESC LIMIT ? OFFSET ?"
        tasks = await tasks_where(self._database, page, *parameters, limit, offset)
        [(total,)] = await self._database.fetch(
            f"SELECT count(*) FROM tasks WHERE {condition}", parameters
        )
        return tasks, total

    async def sweep(self) -> None:
        expired = "SELECT 1 FROM tasks WHERE expires_at <= ? LIMIT 1"
        if await self._database.fetch(expired, (self._options.clock(),)):
            await self._writer.run(self._delete_expired)

    async def _delete_expired(self, transaction: Transaction) -> None:
        expired, now = "FROM tasks WHERE expires_at <= ?", (self._options.clock(),)
        if await transaction.fetch(f"SELECT 1 {expired} LIMIT 1", now):
            for table in _DEPENDENT_TABLES:
                await transaction.execute(
                    f"DELETE FROM {table} WHERE task_id IN (SELECT id {expired})", now
                )
            await transaction.execute(f"DELETE {expired}", now)


async def put_task(transaction: Transaction, task: Task) -> None:
    await transaction.execute(
        """INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
        SET finished = excluded.finished, data = excluded.data, replica = excluded.replica""",
        task,
    )


async def tasks_where(database: Reader, condition: str, *parameters: object) -> list[Task]:
    rows = await database.fetch(
        f"SELECT {', '.join(Task._fields)} FROM tasks WHERE {condition}", parameters
    )
    return [task._replace(finished=bool(task.finished)) for task in map(Task._make, rows)]
