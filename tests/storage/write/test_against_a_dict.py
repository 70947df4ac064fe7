"""Model-based test: random batches of writes, expiry and reopening, compared with a dict."""

import random

import pytest

from storage.documents import KEEP, Delete, Put, SetExpiry, Update
from storage.errors import NotFound
from storage.read.documents import DocumentSort
from storage.read.selection import Selection
from storage.store import StoreOptions
from tests.support.storage import AUTHOR, assert_consistent, at, open_store


def random_write(rng):
    ref = at(rng.choice("abc"), rng.choice(["en", "de"]))
    text = rng.choice([b"one", b"two", b""])
    meta = rng.choice([{}, {"tag": ["x"]}, {"tag": ["y", "z"]}])
    ttl = rng.choice([None, None, 3])
    return rng.choice(
        [
            Put(ref, text, meta, ttl),
            Put(ref, text, meta, ttl),
            Update(ref, text=text),
            Update(ref, meta=meta),
            SetExpiry(ref, ttl),
            Delete(ref),
            Delete(ref, purge=True),
        ]
    )


def apply(model, write, now):
    """Apply a write to the model, and return whether it found its document."""
    old = model.get(write.ref)
    expiry = now + ttl if isinstance(ttl := getattr(write, "ttl", None), int) else None
    if isinstance(write, Put):
        model[write.ref] = (write.text, write.meta, expiry)
    elif old is None:
        return False
    elif isinstance(write, Delete):
        del model[write.ref]
    elif isinstance(write, SetExpiry):
        model[write.ref] = (*old[:2], expiry)
    else:
        parts = zip((write.text, write.meta, KEEP), old, strict=True)
        model[write.ref] = tuple(kept if new is KEEP else new for new, kept in parts)
    return True


async def contents(store):
    page = await store.documents.list_documents(
        Selection(), DocumentSort.KEY, ascending=True, limit=99, offset=0
    )
    documents = [await store.documents.get(at(listed.key, listed.lang)) for listed in page]
    return {
        at(document.key, document.lang): (document.body, document.meta, document.expires_at)
        for document in documents
    }


@pytest.mark.parametrize("seed", range(6))
async def test_the_store_agrees_with_a_dict(path, clock, seed):
    rng, model = random.Random(seed), {}
    for _ in range(3):
        async with open_store(path, StoreOptions(clock=clock, deleted_retention=5)) as store:
            for _ in range(20):
                clock.now += rng.randrange(3)
                now = int(clock.now)
                model = {ref: state for ref, state in model.items() if (state[2] or now) >= now}
                if rng.random() < 0.3:
                    await store.sweep()
                writes = [random_write(rng) for _ in range(rng.randrange(1, 8))]
                for write, result in zip(writes, await store.write(writes, AUTHOR), strict=True):
                    found = apply(model, write, now)
                    if not getattr(write, "purge", False):  # A purge also finds the deleted.
                        assert isinstance(result, NotFound) != found
                assert await contents(store) == model
        assert_consistent(path)
