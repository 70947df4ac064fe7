"""The polling helpers, on which most tests of background work depend."""

import asyncio
from itertools import count

import pytest

from tests.support.waiting import eventually, eventually_sync


async def test_the_first_value_that_satisfies_the_condition_is_returned():
    numbers = count()

    assert await eventually(lambda: asyncio.sleep(0, next(numbers)), lambda n: n > 2) == 3
    assert eventually_sync(lambda: next(numbers), lambda n: n > 5) == 6


async def test_a_timeout_says_what_was_awaited_and_what_was_last_seen():
    message = r'(?s)state == "ready".*Last seen: .starting.'

    with pytest.raises(pytest.fail.Exception, match=message):
        await eventually(lambda: "starting", lambda state: state == "ready", timeout=0.02)
    with pytest.raises(pytest.fail.Exception, match=message):
        eventually_sync(lambda: "starting", lambda state: state == "ready", timeout=0.02)
