"""Polling for a condition, with a timeout and a failure that says what was last seen."""

import asyncio
import inspect
import time

import pytest

TIMEOUT = 30
"""Seconds that a test waits for anything before it fails, so that nothing hangs."""

_POLL_SECONDS = 0.01
_NO_VALUE = "<the probe never returned>"


async def eventually(probe, condition=bool, *, timeout=TIMEOUT, interval=_POLL_SECONDS):
    """Call `probe` until its value satisfies `condition`, and return that value.

    `probe` is a plain or async function, or an `asyncio.Event`, which is awaited until it is set.
    """
    __tracebackhide__ = True
    if isinstance(probe, asyncio.Event):
        probe = probe.wait
    value = _NO_VALUE
    try:
        async with asyncio.timeout(timeout) as deadline:
            while True:
                result = probe()
                value = await result if inspect.isawaitable(result) else result
                if condition(value):
                    return value
                await asyncio.sleep(interval)
    except TimeoutError:
        if not deadline.expired():
            raise
    pytest.fail(_describe_timeout(probe, condition, timeout, value))


def eventually_sync(probe, condition=bool, *, timeout=4 * TIMEOUT, interval=_POLL_SECONDS):
    """The blocking `eventually`. It waits longer, because its callers wait for other processes."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not condition(value := probe()):
        if time.monotonic() > deadline:
            pytest.fail(_describe_timeout(probe, condition, timeout, value))
        time.sleep(interval)
    return value


def _describe_timeout(probe, condition, timeout, value):
    functions = [probe] if condition is bool else [probe, condition]
    awaited = "\n".join(dict.fromkeys(map(_describe_function, functions)))
    return f"Timed out after {timeout} s waiting for:\n{awaited}\nLast seen: {value!r}"


def _describe_function(function):
    return inspect.getsource(function).strip() if inspect.isfunction(function) else repr(function)
