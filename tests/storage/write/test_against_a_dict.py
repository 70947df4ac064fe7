"""Random batches of writes, with time passing and the store reopened, beside a plain dict."""

import random

import pytest

from storage.documents import KEEP, Delete, Put, SetExpiry, Update
from storage.errors import NotFound
from storage.read.documents import Selection, Sort
from storage.store import StoreOptions
from tests.support.storage import AUTHOR, assert_consistent, at, open_store


def random_write(chance):
    address = at(chance.choice("abc"), chance.choice(["en", "de"]))
    text = chance.choice([b"one", b"two", b""])
    meta = chance.choice([{}, {"tag": ["x"]}, {"tag": ["y", "z"]}])
    ttl = chance.choice([None, None, 3])
    return chance.choice(
        [
            Put(address, text, meta, ttl),
            Put(address, text, meta, ttl),
            Update(address, text=text),
            Update(address, meta=meta),
            SetExpiry(address, ttl),
            Delete(address),
            Delete(address, purge=True),
        ]
    )


def apply(model, write, now):
    """Whether the write found its document."""
    old = model.get(write.address)
    expiry = now + ttl if isinstance(ttl := getattr(write, "ttl", None), int) else None
    if isinstance(write, Put):
        model[write.address] = (write.text, write.meta, expiry)
    elif old is None:
        return False
    elif isinstance(write, Delete):
        del model[write.address]
    elif isinstance(write, SetExpiry):
        model[write.address] = (*old[:2], expiry)
    else:
        parts = zip((write.text, write.meta, KEEP), old, strict=True)
        model[write.address] = tuple(kept if new is KEEP else new for new, kept in parts)
    return True


async def contents(store):
    page = await store.documents.page(Selection(), Sort.KEY, ascending=True, limit=99, offset=0)
    documents = [await store.documents.get(at(each.key, each.lang)) for each in page]
    return {at(d.key, d.lang): (d.body, d.meta, d.expires_at) for d in documents}


@pytest.mark.parametrize("seed", range(6))
async def test_the_store_agrees_with_a_dict(path, clock, seed):
    chance, model = random.Random(seed), {}
    for _ in range(3):
        async with open_store(path, StoreOptions(clock=clock, deleted_retention=5)) as store:
            for _ in range(20):
                clock.now += chance.randrange(3)
                now = int(clock.now)
                model = {a: each for a, each in model.items() if (each[2] or now) >= now}
                if chance.random() < 0.3:
                    await store.sweep()
                writes = [random_write(chance) for _ in range(chance.randrange(1, 8))]
                for write, outcome in zip(writes, await store.write(writes, AUTHOR), strict=True):
                    found = apply(model, write, now)
                    if not getattr(write, "purge", False):  # A purge also finds the deleted.
                        assert isinstance(outcome, NotFound) != found
                assert await contents(store) == model
        assert_consistent(path)
