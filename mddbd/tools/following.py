"""Acting on what is written to the database, by whichever process or replica."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from mddbd.operations.events.following import AwaitChanges, Changed, await_changes
from mddbd.operations.operation import Database
from mddbd.operations.server.protocol_state import ENDPOINT
from storage.concurrency.supervisor import supervised

Follower = Callable[[Changed], Awaitable[None]]


@asynccontextmanager
async def following(database: Database, react: Follower) -> AsyncIterator[None]:
    """It reacts once before the block begins. What it fails on, it is given again."""

    async def step(after: int | None) -> int:
        changed = await database.call(await_changes, AwaitChanges(after=after), ENDPOINT)
        await react(changed)
        return changed.position

    position = await step(None)

    async def run() -> None:
        nonlocal position
        while True:
            position = await step(position)

    async with supervised("change notifications", run):
        yield
