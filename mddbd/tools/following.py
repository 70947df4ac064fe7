"""Acting on what is written to the database, by whichever process or replica."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from mddbd.operations.events.following import AwaitChanges, Changed, await_changes
from mddbd.operations.operation import Database
from mddbd.operations.server.protocol_state import ENDPOINT

logger = logging.getLogger(__name__)

Follower = Callable[[Changed], Awaitable[None]]

_RETRY_SECONDS = 1


@asynccontextmanager
async def following(database: Database, react: Follower) -> AsyncIterator[None]:
    """It reacts once before the block begins. What it fails on, it is given again."""

    async def step(after: int | None) -> int:
        changed = await database.call(await_changes, AwaitChanges(after=after), ENDPOINT)
        await react(changed)
        return changed.position

    async def run(position: int) -> None:
        while True:
            try:
                position = await step(position)
            except Exception as error:
                logger.warning("changes are not being passed on: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    running = asyncio.create_task(run(await step(None)))
    try:
        yield
    finally:
        running.cancel()
        await asyncio.wait([running])
