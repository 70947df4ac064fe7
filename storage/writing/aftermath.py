"""Work outside the database that depends on how a transaction ends."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

Step = Callable[[], Awaitable[object]]


class Aftermath:
    """Steps are added from within a transaction, and run before the next one begins.

    A step must not raise: by then the transaction's fate is settled.
    """

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._if_committed: list[Step] = []
        self._if_undone: list[Step] = []

    def if_committed(self, step: Step) -> None:
        self._if_committed.append(step)

    def if_undone(self, step: Step) -> None:
        self._if_undone.append(step)

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Goes around a transaction."""
        async with self._turn:
            steps = self._if_undone
            try:
                yield
                steps = self._if_committed
            finally:
                self._if_committed, self._if_undone = [], []
                for step in steps:
                    await step()
