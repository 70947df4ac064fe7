"""Carrying a client's wish to the process that runs its task, and the reply back."""

import asyncio
import secrets
from contextlib import suppress
from typing import NamedTuple

from storage.engines.engine import Reader, Row, Transaction
from storage.errors import Failure, TimedOut
from storage.writer import Writer
from storage.writing.topics import Topic, Topics

REPLY_SECONDS = 10

_INSERT = "INSERT INTO errands VALUES (?, ?, ?, NULL)"


class Errand(NamedTuple):
    id: str
    task_id: str
    wish: str
    """Opaque here, as the reply is. An empty one says that the task has been given up for lost."""


async def leave_word_of_loss(transaction: Transaction, topics: Topics, task_id: str) -> None:
    """For the task's runner, in case it comes back."""
    await transaction.execute(_INSERT, Errand(secrets.token_hex(16), task_id, ""))
    await topics.announce(transaction, Topic.ERRANDS)


class Errands:
    """A row lasts as long as its sender waits. If the sender dies, it goes with its task."""

    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def send(self, task_id: str, wish: str) -> str:
        """Returns the reply. Raises `TimedOut`."""
        errand = Errand(secrets.token_hex(16), task_id, wish)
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

    async def next_for(self, runner: int) -> Errand:
        """Waits for one that has no reply."""
        [row] = await self._until_found(
            """SELECT errands.id, task_id, wish FROM errands JOIN tasks ON tasks.id = task_id
            WHERE runner = ? AND reply IS NULL LIMIT 1""",
            runner,
        )
        return Errand(*row)

    async def reply(self, errand_id: str, reply: str) -> None:
        await self._change("UPDATE errands SET wish = '', reply = ? WHERE id = ?", reply, errand_id)

    async def _change(self, sql: str, *parameters: object) -> None:
        async def change(transaction: Transaction) -> None:
            await transaction.execute(sql, parameters)
            await self._writer.topics.announce(transaction, Topic.ERRANDS)

        await self._writer.run(change)

    async def _until_found(self, sql: str, *parameters: object) -> list[Row]:
        topics = self._writer.topics
        while True:
            version = topics.version(Topic.ERRANDS)
            if rows := await self._database.fetch(sql, parameters):
                return rows
            await topics.wait_past(Topic.ERRANDS, version)
