"""The state of MCP's tasks and of jobs, kept so that it outlives their process.

Carrying a client's wish to the process that runs its task, and the reply back.
"""

import asyncio
import secrets
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from storage.db import file_locks
from storage.db.engine import Engine, Reader, Row, Transaction
from storage.errors import Failure, Overloaded, TimedOut
from storage.options import StoreOptions
from storage.write.invalidation import CacheName, CacheVersions
from storage.write.writer import Writer

REPLY_SECONDS = 10

_INSERT = "INSERT INTO errands VALUES (?, ?, ?, NULL)"


class TaskCommandRow(NamedTuple):
    id: str
    task_id: str
    wish: str
    """Opaque here, as the reply is. An empty one says that the task has been given up for lost."""


async def mark_abandoned(transaction: Transaction, topics: CacheVersions, task_id: str) -> None:
    """For the task's runner, in case it comes back."""
    await transaction.execute(_INSERT, TaskCommandRow(secrets.token_hex(16), task_id, ""))
    await topics.announce(transaction, CacheName.ERRANDS)


class TaskCommandQueue:
    """A row lasts as long as its sender waits. If the sender dies, it goes with its task."""

    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def send(self, task_id: str, wish: str) -> str:
        """Returns the reply. Raises `TimedOut`."""
        errand = TaskCommandRow(secrets.token_hex(16), task_id, wish)
        try:
            await self._change(_INSERT, *errand)
            async with asyncio.timeout(REPLY_SECONDS):
                [(reply,)] = await self._until_found(
                    "SELECT reply FROM errands WHERE id = ? AND reply IS NOT NULL", errand.id
                )
            return str(reply)
        except TimeoutError:
            raise TimedOut("the process that runs the task does not answer: try again") from None
        finally:
            with suppress(Failure):
                await self._change("DELETE FROM errands WHERE id = ?", errand.id)

    async def next_for(self, runner: int) -> TaskCommandRow:
        """Waits for one that has no reply."""
        [row] = await self._until_found(
            """SELECT errands.id, task_id, wish FROM errands JOIN tasks ON tasks.id = task_id
            WHERE runner = ? AND reply IS NULL LIMIT 1""",
            runner,
        )
        return TaskCommandRow(*row)

    async def reply(self, errand_id: str, reply: str) -> None:
        await self._change("UPDATE errands SET wish = '', reply = ? WHERE id = ?", reply, errand_id)

    async def _change(self, sql: str, *parameters: object) -> None:
        async def change(transaction: Transaction) -> None:
            await transaction.execute(sql, parameters)
            await self._writer.caches.announce(transaction, CacheName.ERRANDS)

        await self._writer.run(change)

    async def _until_found(self, sql: str, *parameters: object) -> list[Row]:
        topics = self._writer.caches
        while True:
            version = topics.version(CacheName.ERRANDS)
            if rows := await self._database.fetch(sql, parameters):
                return rows
            await topics.wait_past(CacheName.ERRANDS, version)


NEVER = 1e18
"""The expiry of a job until it has ended, so that no delay or downtime loses its documents."""

_DEPENDENT_TABLES = ("errands", "job_orders", "job_steps")
_GIVEN_UP = 0
"""In the place of a task's replica. No replica has this number."""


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
        self._replica = engine.cluster.number if engine.cluster else None

    async def save(self, task: Task) -> None:
        """Raises `Overloaded` for a new task if too many are kept."""
        task = task._replace(replica=self._replica)

        async def save(transaction: Transaction) -> None:
            saved_by = await transaction.fetch("SELECT replica FROM tasks WHERE id = ?", (task.id,))
            if not saved_by:
                await self.make_room(transaction)
            if saved_by != [(_GIVEN_UP,)]:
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
        """Once it is, it stays so, though a replica that was only cut off comes back."""
        if task.finished or task.runner is None:
            return False
        if task.replica == _GIVEN_UP:
            return True
        if file_locks.is_present(self._path, task.runner):
            return False
        peers = self._database.cluster
        if not (peers and task.replica) or task.replica == peers.number:
            return await self.load(task.id) == [task]  # Or it ended just before its runner did.
        if await peers.is_present(task.replica):
            return False

        async def give_up(transaction: Transaction) -> bool:
            if await tasks_where(transaction, "id = ?", task.id) != [task]:
                return False
            await put_task(transaction, task._replace(replica=_GIVEN_UP))
            await mark_abandoned(transaction, self._writer.caches, task.id)
            return True

        return await self._writer.run(give_up)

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
        SET expires_at = excluded.expires_at, finished = excluded.finished,
            data = excluded.data, replica = excluded.replica""",
        task,
    )


async def tasks_where(database: Reader, condition: str, *parameters: object) -> list[Task]:
    rows = await database.fetch(
        f"SELECT {', '.join(Task._fields)} FROM tasks WHERE {condition}", parameters
    )
    return [task._replace(finished=bool(task.finished)) for task in map(Task._make, rows)]
