from storage.auth import api_keys
from storage.auth.accounts import Credential
from storage.auth.permissions import UNSCOPED_GRANT
from storage.auth.rate_limit import FixedWindowCounter


async def test_a_key_expires_even_though_it_is_cached(store, clock):
    made = await store.accounts.change(
        lambda transaction, now: api_keys.create_standalone(
            transaction, "ci", [UNSCOPED_GRANT], now, now + 60
        )
    )
    credential = Credential(made.key.hash)
    clock.now = made.key.expires_at - 1
    assert (await store.accounts.verify(credential)).principal.name == "key:ci"
    clock.now = made.key.expires_at
    assert await store.accounts.verify(credential) is None


def test_reading_a_window_counts_nothing_and_sees_it_end(clock):
    counter = FixedWindowCounter(60, 10, lambda: clock.now)
    counter.increment("a")
    clock.now += 59
    assert [counter.get(key) for key in "aab"] == [(1, 1), (1, 1), (0, 0)]
    clock.now += 1
    assert counter.get("a") == (0, 0)


def test_a_window_closes_when_its_last_event_is_taken_back(clock):
    counter = FixedWindowCounter(60, 10, lambda: clock.now)
    for key in "aab":
        counter.increment(key)
    for key in "abc":
        counter.decrement(key)
    assert (len(counter), counter.get("a")) == (1, (1, 60))
