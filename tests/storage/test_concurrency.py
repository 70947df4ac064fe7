import asyncio
from itertools import chain, count, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.concurrency import Coalescer, QueueLimit, batched, wait_at_most
from storage.errors import Overloaded


@pytest.mark.parametrize(
    ("sizes", "max_count", "batches"),
    [
        ([], None, []),
        ([4, 6, 1], None, [[4, 6], [1]]),
        ([11, 0, 1, 12], None, [[11], [0, 1], [12]]),
        ([1, 1, 1, 1], 2, [[1, 1], [1, 1]]),
        ([1, 1, 9, 9], 2, [[1, 1], [9], [9]]),
    ],
)
def test_batched_splits_by_bytes_and_by_count(sizes, max_count, batches):
    assert list(batched(sizes, int, 10, max_count)) == batches


@given(st.lists(st.integers(0, 15)), st.none() | st.integers(1, 5))
def test_batches_keep_the_order_and_are_as_full_as_the_limits_allow(sizes, max_count):
    batches = list(batched(sizes, int, 10, max_count))
    assert list(chain.from_iterable(batches)) == sizes
    for batch in batches:
        assert 1 <= len(batch) <= (max_count or len(sizes))
        assert sum(batch) <= 10 or len(batch) == 1
    for batch, following in pairwise(batches):
        assert len(batch) == max_count or sum(batch) + following[0] > 10


@pytest.mark.parametrize(
    ("max_count", "first", "unread"), [(None, [1, 2, 3, 4], 6), (2, [1, 2], 3)]
)
def test_batched_reads_no_further_than_it_must(max_count, first, unread):
    sizes = count(1)
    assert next(batched(sizes, int, 10, max_count)) == first
    assert next(sizes) == unread


def test_a_full_queue_rejects_callers_until_one_leaves():
    queue = QueueLimit(2, "too many are waiting")
    with queue.admit():
        for _ in range(2):  # A rejection must neither take a slot nor free one.
            with queue.admit(), pytest.raises(Overloaded, match="too many are waiting"):
                queue.admit().__enter__()


@pytest.mark.parametrize("error", [RuntimeError, asyncio.CancelledError])
def test_a_caller_that_fails_frees_its_slot(error):
    queue = QueueLimit(1, "too many are waiting")
    for _ in range(2):
        with pytest.raises(error), queue.admit():
            raise error


async def test_wait_at_most_is_true_if_the_awaitable_finishes():
    assert await wait_at_most(60, asyncio.sleep(0)) is True


async def test_wait_at_most_cancels_the_awaitable_on_timeout():
    pending = asyncio.get_running_loop().create_future()
    assert await wait_at_most(0.01, pending) is False
    assert pending.cancelled()


async def test_wait_at_most_propagates_the_error_of_the_awaitable():
    async def fail():
        raise Overloaded("busy")

    with pytest.raises(Overloaded):
        await wait_at_most(60, fail())


async def test_wait_at_most_does_not_mistake_cancellation_for_a_timeout():
    waiter = asyncio.create_task(wait_at_most(60, asyncio.Event().wait()))
    await asyncio.sleep(0)
    waiter.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiter


async def test_eager_lookups_share_a_call_once_they_overlap():
    batches = []

    async def fetch(keys):
        batches.append(list(keys))
        await asyncio.sleep(0)
        return {key: -key for key in keys}

    lookups = Coalescer(fetch)
    for _ in range(2):
        assert await asyncio.gather(*map(lookups.get_eagerly, (1, 2, 3))) == [-1, -2, -3]
    assert batches == [[1], [2, 3], [1, 2, 3]]
