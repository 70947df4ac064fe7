"""Running coroutines side by side, so that none is left behind.

Unlike a task group, these raise a failure as itself, where `except` can still match it.
"""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

Result = TypeVar("Result")


async def first_of(*coroutines: Coroutine[Any, Any, Result]) -> Result:
    """The outcome of the first to end. In a tie, that of the one given first."""
    ended = await _run(coroutines, asyncio.FIRST_COMPLETED)
    return ended[0].result()


async def all_of(*coroutines: Coroutine[Any, Any, Result]) -> list[Result]:
    """Every result, in order, or the first failure."""
    ended = await _run(coroutines, asyncio.FIRST_EXCEPTION) if coroutines else []
    return [task.result() for task in ended]


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancel the tasks, and wait until each has ended, in whatever way."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _run(
    coroutines: Sequence[Coroutine[Any, Any, Result]], until: str
) -> list[asyncio.Task[Result]]:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=until)
    finally:
        await stop(*tasks)
    return [task for task in tasks if task in ended]
