"""Structured concurrency helpers: no coroutine outlives the call that started it.

Unlike `asyncio.TaskGroup`, they raise an exception unwrapped, so a plain `except` matches it.
"""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

Result = TypeVar("Result")


async def first_of(*coroutines: Coroutine[Any, Any, Result]) -> Result:
    """Return the result of the first coroutine to finish, and cancel the others.

    If several finish together, the earliest argument wins.
    """
    done = await _run_until(coroutines, asyncio.FIRST_COMPLETED)
    return done[0].result()


async def all_of(*coroutines: Coroutine[Any, Any, Result]) -> list[Result]:
    """Return all results in order, or raise the first exception and cancel the others."""
    done = await _run_until(coroutines, asyncio.FIRST_EXCEPTION) if coroutines else []
    return [task.result() for task in done]


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Cancel the tasks and wait until all have finished, ignoring their results and errors."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _run_until(
    coroutines: Sequence[Coroutine[Any, Any, Result]], return_when: str
) -> list[asyncio.Task[Result]]:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=return_when)
    finally:
        await cancel_and_wait(*tasks)
    return [task for task in tasks if task in done]
