"""Documents that an older parser read are re-derived in place, and never served stale."""

import asyncio

import pytest

from storage.documents import Update
from storage.read.selection import Selection
from storage.store import StoreOptions
from storage.write.rederive import Rederiver
from tests.support.links import move_in_store
from tests.support.storage import AUTHOR, at, open_store, put, query, query_many
from tests.support.waiting import eventually

TEXT = '+++\ntitle = "Seed"\nstate = "draft"\n+++\n# Pods\n\nDry [them](b.md). #Autumn\n'
TABLES = ("documents", "revisions", "document_meta", "links", "models", "changes", "store")
AS_AN_OLDER_PARSER_LEFT_IT = [
    "UPDATE revisions SET heading = NULL, front_meta = '{}', text_tags = NULL",
    "UPDATE documents SET meta_count = 0, checksum = 0",
    "DELETE FROM document_meta",
    "DELETE FROM links",
    "UPDATE models SET version = 0",
    "DELETE FROM models WHERE document = 2",
]


def dump(path):
    return [sorted(rows) for rows in query_many(path, [f"SELECT * FROM {name}" for name in TABLES])]


@pytest.fixture
async def fresh_tables(path):
    """Make every document of a database stale, and return its tables as they were before."""
    async with open_store(path) as store:
        await put(store, "a.md", TEXT, meta={"state": ["done"]})
        await put(store, "b.md", "# Beans")
    tables = await asyncio.to_thread(dump, path)
    await asyncio.to_thread(query_many, path, AS_AN_OLDER_PARSER_LEFT_IT)
    return tables


@pytest.fixture
async def stale_store(fresh_tables, path, monkeypatch):
    """Open that database with a background worker that has yet to reach any document."""
    monkeypatch.setattr(Rederiver, "run", lambda *_: asyncio.Event().wait())
    async with open_store(path) as store:
        yield store


async def until_done(store):
    await eventually(store.rederiver.count_stale, lambda count: count == 0)


async def test_the_background_worker_leaves_the_tables_as_a_write_would(fresh_tables, path):
    async with open_store(path) as store:
        await until_done(store)
    assert dump(path) == fresh_tables


async def test_a_lowered_limit_does_not_stop_it_or_cost_any_meta(path):
    async with open_store(path) as store:
        before = await put(store, text=TEXT)
    query(path, "DELETE FROM models")
    options = StoreOptions(max_document_bytes=5, max_front_matter_bytes=5)
    async with open_store(path, options) as store:
        await until_done(store)
        assert await store.documents.get(at()) == before


async def test_a_restored_backup_is_rederived(stale_store, path, monkeypatch):
    backup = await stale_store.backups.create()
    await stale_store.rederiver.complete()
    monkeypatch.undo()
    worker = asyncio.create_task(stale_store.rederiver.run(stale_store.run_as_leader))
    await stale_store.backups.restore(backup.path.name)
    await eventually(lambda: stale_store.documents.get(at()), lambda found: found.title == "Seed")
    worker.cancel()


async def test_an_indexer_reads_what_will_be_derived(stale_store):
    [document, _] = await stale_store.documents.scan(0, 10, 1000, with_model=True)
    assert (document.title, document.filterable_meta["tags"]) == ("Seed", ["autumn"])
    assert document.packed_model
    assert await stale_store.rederiver.count_stale() == 2
    assert await stale_store.checker.find_problems() == []


async def test_a_filter_misses_nothing(stale_store):
    selection = Selection(["notes"], {"tags": ["autumn"]})
    assert await stale_store.documents.keys(selection, 10) == ["a.md"]


async def test_a_move_misses_no_link(stale_store):
    await move_in_store(stale_store, "notes", "b.md", "c.md")
    assert b"(c.md)" in (await stale_store.documents.get(at())).body


async def test_a_newly_read_field_is_not_taken_for_an_edit_of_it(stale_store):
    result = await stale_store.write_one(Update(at(), f"{TEXT}More.\n".encode()), AUTHOR)
    assert result.document.meta == {"title": ["Seed"], "state": ["done"]}


async def test_a_write_during_the_parse_is_not_overwritten(stale_store, monkeypatch):
    reparse = stale_store.parser.reparse

    async def reparse_and_be_overtaken(records):
        monkeypatch.setattr(stale_store.parser, "reparse", reparse)
        await put(stale_store, text="# Newer")
        return await reparse(records)

    monkeypatch.setattr(stale_store.parser, "reparse", reparse_and_be_overtaken)
    await stale_store.rederiver.complete()
    assert (await stale_store.documents.get(at())).title == "Newer"
    assert await stale_store.checker.find_problems() == []
