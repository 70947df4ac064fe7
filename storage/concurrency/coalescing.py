"""Lookups that wait together share one call, as writes share a commit.

Each call to the database crosses to a thread and back, which costs far more than reading a row.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Generic, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_MAX_GROUP = 64


class Coalescer(Generic[_Key, _Value]):
    """A lookup never joins a call that has begun, so it sees all that was committed before it."""

    def __init__(self, fetch: Callable[[Sequence[_Key]], Awaitable[Mapping[_Key, _Value]]]) -> None:
        self._fetch = fetch
        self._waiting: deque[tuple[_Key, asyncio.Future[_Value | None]]] = deque()
        self._draining: asyncio.Task[None] | None = None

    async def get(self, key: _Key) -> _Value | None:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((key, answer))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        value: _Value | None = await answer
        return value

    async def _drain(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_GROUP))]
            try:
                found = await self._fetch([key for key, _ in group])
            except Exception as error:
                for _, answer in group:
                    if not answer.cancelled():
                        answer.set_exception(error)
            else:
                for key, answer in group:
                    if not answer.cancelled():
                        answer.set_result(found.get(key))
