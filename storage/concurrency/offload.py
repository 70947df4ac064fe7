"""Keeping long work from holding up the event loop, without taxing short work."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_TURN_SECONDS = 0.002
_PAUSE_SECONDS = 0.001
"""Not 0: a loop that never waits takes the GIL back before SQLite's threads can wake to it."""


async def offload_if(is_long: bool, work: Callable[[], _Result]) -> _Result:
    """For work that cannot be cut into pieces."""
    return await asyncio.to_thread(work) if is_long else work()


async def map_in_turns(
    work: Callable[[_Item], _Result],
    items: Iterable[_Item],
    is_long: Callable[[_Item], bool] = lambda item: False,
) -> list[_Result]:
    """For many small pieces of work: they run on the loop, and pause now and then.

    A thread would be worse. Each time that a request let go of the GIL, for a socket or inside
    NumPy, it would wait 5 ms to get it back.
    """
    results = []
    turn_ends = time.perf_counter() + _TURN_SECONDS
    for item in items:
        results.append(await asyncio.to_thread(work, item) if is_long(item) else work(item))
        if time.perf_counter() > turn_ends:
            await asyncio.sleep(_PAUSE_SECONDS)
            turn_ends = time.perf_counter() + _TURN_SECONDS
    return results
