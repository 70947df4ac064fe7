"""Opening, writing, querying and checking a store, on the engine under test."""

import asyncio
import sqlite3
from contextlib import closing

from storage.documents import Author, DocumentRef, Put
from storage.files import content_digest
from storage.integrity import INVARIANTS
from storage.store import Store
from tests.support.postgres import query_postgres, url_for

AUTHOR = Author("tester", "python")
DAY = 86400


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.5

    def __call__(self):
        return self.now


def at(key="a.md", lang=None, collection="notes"):
    return DocumentRef(collection, key, lang)


async def put(store, key="a.md", text="text", *, lang=None, collection="notes", **options):
    write = Put(at(key, lang, collection), text.encode(), **options)
    return (await store.write_one(write, AUTHOR)).document


def open_store(path, options=None):
    return Store.open(path, options, url=url_for(path))


def query_many(path, statements):
    if not path.exists() and (url := url_for(path)):
        return query_postgres(url, *statements)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.create_function("digest_of", 1, content_digest)
        return [connection.execute(sql).fetchall() for sql in statements]


def query(path, sql):
    return query_many(path, [sql])[0]


async def tamper(path, sql):
    """Run SQL on an open database, in a thread: it may wait for a lock that this loop holds."""
    await asyncio.to_thread(query, path, sql)


def assert_consistent(path):
    if path.exists() or not url_for(path):
        assert query(path, "PRAGMA integrity_check") == [("ok",)]
    found = query_many(path, [invariant.violations_sql for invariant in INVARIANTS])
    assert [
        invariant.problem for invariant, rows in zip(INVARIANTS, found, strict=True) if rows
    ] == []
