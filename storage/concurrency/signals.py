"""Waking every task that waits for something to change."""

import asyncio
from collections.abc import Callable


class Signal:
    """Unlike with `asyncio.Condition`, announcing takes no lock, so plain functions can do it."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def announce(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self) -> None:
        """For the next announcement."""
        await self._event.wait()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._event.wait()
