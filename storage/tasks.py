"""Durable state of MCP tasks and of jobs, and the queue of task commands.

A task's state outlives the process that runs it. A task command (`tasks/update` or `tasks/cancel`)
that reaches another process is relayed to the runner through a table, and so is the reply.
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

REPLY_TIMEOUT_SECONDS = 10
NEVER_EXPIRES = 1e18
"""The expiry of a job until it has ended, so that no delay or downtime loses its documents."""

_INSERT_COMMAND = "INSERT INTO errands VALUES (?, ?, ?, NULL)"
_DEPENDENT_TABLES = ("errands", "job_orders", "job_steps")
_ABANDONED = 0
"""The `replica` of a task whose runner was declared dead. No replica has this ID."""


class Task(NamedTuple):
    """A row of the `tasks` table. The field names are its column names."""

    id: str
    owner: str
    expires_at: float
    finished: bool
    data: str
    """The serialized state, which storage does not interpret."""
    collection: str | None = None
    """The collection that a job writes to. None for an MCP task."""
    runner: int | None = None
    """The liveness lock of the process that runs it. None for a job, which any can resume."""
    replica: int | None = None
    """The ID of the replica through which the runner last saved the task."""


class TaskCommandRow(NamedTuple):
    """A queued command for a task."""

    id: str
    task_id: str
    command: str
    """The serialized command, which storage does not interpret. Empty if the task is abandoned."""


class Tasks:
    """Stores tasks until they expire, and detects those whose runner has died."""

    def __init__(self, path: Path, engine: Engine, writer: Writer, options: StoreOptions) -> None:
        self._path = path
        self._database = engine
        self._writer = writer
        self._options = options
        self._replica = engine.cluster.replica_id if engine.cluster else None

    async def save(self, task: Task) -> None:
        """Save a task, unless it is abandoned. Raises `Overloaded` for a new task too many."""
        task = task._replace(replica=self._replica)

        async def save(transaction: Transaction) -> None:
            saved_by = await transaction.fetch("SELECT replica FROM tasks WHERE id = ?", (task.id,))
            if not saved_by:
                await self.ensure_capacity(transaction)
            if saved_by != [(_ABANDONED,)]:
                await put_task(transaction, task)

        await self._writer.run(save)

    async def ensure_capacity(self, transaction: Transaction) -> None:
        """Delete expired tasks, and raise `Overloaded` if one more would still exceed the limit."""
        await self._delete_expired(transaction)
        [(count,)] = await transaction.fetch("SELECT count(*) FROM tasks")
        if count >= (limit := self._options.max_stored_tasks):
            raise Overloaded(
                f"{limit:,} tasks are stored, which is the limit "
                "(MDDB_MAX_STORED_TASKS): try again when some have expired"
            )

    async def load(self, task_id: str) -> list[Task]:
        """Return a list that holds the task, or is empty if there is none."""
        return await select_tasks(self._database, "id = ?", task_id)

    async def list_owned(self, owner: str, after: str, limit: int) -> list[Task]:
        condition = "owner = ? AND id > ? AND expires_at > ? ORDER BY id LIMIT ?"
        now = self._options.clock()
        return await select_tasks(self._database, condition, owner, after, now, limit)

    async def is_abandoned(self, task: Task) -> bool:
        """Return whether the runner of an unfinished task has died.

        The answer is final, even if a replica that was only disconnected comes back.
        """
        if task.finished or task.runner is None:
            return False
        if task.replica == _ABANDONED:
            return True
        if file_locks.is_runner_alive(self._path, task.runner):
            return False
        cluster = self._database.cluster
        if not (cluster and task.replica) or task.replica == cluster.replica_id:
            return await self.load(task.id) == [task]  # It may have finished as its runner exited.
        if await cluster.is_alive(task.replica):
            return False

        async def abandon(transaction: Transaction) -> bool:
            if await select_tasks(transaction, "id = ?", task.id) != [task]:
                return False
            await put_task(transaction, task._replace(replica=_ABANDONED))
            await mark_abandoned(transaction, self._writer.caches, task.id)
            return True

        return await self._writer.run(abandon)

    async def list_jobs(
        self, owner: str | None, collection: str | None, *, limit: int, offset: int
    ) -> tuple[list[Task], int]:
        """Return a page of jobs by descending ID, and the total. A filter of None matches all."""
        condition = """collection = coalesce(?, collection) AND owner = coalesce(?, owner)
            AND expires_at > ?"""
        parameters = (collection, owner, self._options.clock())
        page = f"{condition} ORDER BY id DESC LIMIT ? OFFSET ?"
        tasks = await select_tasks(self._database, page, *parameters, limit, offset)
        [(total,)] = await self._database.fetch(
            f"SELECT count(*) FROM tasks WHERE {condition}", parameters
        )
        return tasks, total

    async def sweep(self) -> None:
        """Delete expired tasks, with their commands and job rows."""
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


class TaskCommandQueue:
    """Relays commands to the process that runs a task, and its replies back.

    A row lasts while its sender waits. If the sender dies, the row is deleted with its task.
    """

    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def send(self, task_id: str, command: str) -> str:
        """Queue a command and return the runner's reply. Raises `TimedOut`."""
        row = TaskCommandRow(secrets.token_hex(16), task_id, command)
        try:
            await self._execute(_INSERT_COMMAND, *row)
            async with asyncio.timeout(REPLY_TIMEOUT_SECONDS):
                [(reply,)] = await self._wait_for_rows(
                    "SELECT reply FROM errands WHERE id = ? AND reply IS NOT NULL", row.id
                )
            return str(reply)
        except TimeoutError:
            raise TimedOut("the process that runs the task does not respond: try again") from None
        finally:
            with suppress(Failure):
                await self._execute("DELETE FROM errands WHERE id = ?", row.id)

    async def wait_for_command(self, runner: int) -> TaskCommandRow:
        """Wait for an unanswered command for any of a runner's tasks."""
        [row] = await self._wait_for_rows(
            """SELECT errands.id, task_id, wish FROM errands JOIN tasks ON tasks.id = task_id
            WHERE runner = ? AND reply IS NULL LIMIT 1""",
            runner,
        )
        return TaskCommandRow(*row)

    async def reply(self, command_id: str, reply: str) -> None:
        await self._execute(
            "UPDATE errands SET wish = '', reply = ? WHERE id = ?", reply, command_id
        )

    async def _execute(self, sql: str, *parameters: object) -> None:
        async def change(transaction: Transaction) -> None:
            await transaction.execute(sql, parameters)
            await self._writer.caches.invalidate(transaction, CacheName.TASK_COMMANDS)

        await self._writer.run(change)

    async def _wait_for_rows(self, sql: str, *parameters: object) -> list[Row]:
        caches = self._writer.caches
        while True:
            version = caches.version(CacheName.TASK_COMMANDS)
            if rows := await self._database.fetch(sql, parameters):
                return rows
            await caches.wait_past(CacheName.TASK_COMMANDS, version)


async def put_task(transaction: Transaction, task: Task) -> None:
    await transaction.execute(
        """INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
        SET expires_at = excluded.expires_at, finished = excluded.finished,
            data = excluded.data, replica = excluded.replica""",
        task,
    )


async def select_tasks(database: Reader, condition: str, *parameters: object) -> list[Task]:
    rows = await database.fetch(
        f"SELECT {', '.join(Task._fields)} FROM tasks WHERE {condition}", parameters
    )
    return [task._replace(finished=bool(task.finished)) for task in map(Task._make, rows)]


async def mark_abandoned(transaction: Transaction, caches: CacheVersions, task_id: str) -> None:
    """Queue an empty command, which tells the task's runner to stop if it comes back."""
    await transaction.execute(_INSERT_COMMAND, TaskCommandRow(secrets.token_hex(16), task_id, ""))
    await caches.invalidate(transaction, CacheName.TASK_COMMANDS)
