"""A commit that is planned before its transaction leaves what one planned inside it would."""

import asyncio

import pytest

from storage.documents import Delete, DocumentRef, Move, Put, SetExpiry, Update
from storage.errors import NotFound
from storage.store import Store, StoreOptions
from storage.write import commit
from storage.write.compaction import Compactor
from storage.write.plan_ahead import PlannedCommit
from tests.support.storage import AUTHOR, at

pytestmark = pytest.mark.sqlite_only("it compares two database files")

TABLES = (
    *("documents", "revisions", "bodies", "models", "changes"),
    *("document_meta", "links", "link_names"),
)
WRITES = [
    Update(at("a.md"), b"---\ntag: x\naliases: [y]\n---\n[[b]]", ttl=50),
    Put(at("new.md"), b"[a](a.md)"),
    Update(at("new.md"), meta={"k": ["v"]}),
    Move(at("b.md"), "deleted.md"),
    Put(at("same.md"), b"same", skip_unchanged=True),
    SetExpiry(at("brief.md"), 70),
    Delete(at("new.md")),
    Update(at("missing.md"), b""),
]


async def outcome(path, interlude, *, is_planned_ahead):
    now = [1_800_000_000.25]
    async with Store.open(path, StoreOptions(clock=lambda: now[0], sweep_interval=3600)) as store:
        keys = ("a.md", "a.md", "b.md", "deleted.md", "same.md")
        first = [Put(at(key), b"same") for key in keys]
        await store.write(
            [*first, Delete(at("deleted.md")), Put(at("brief.md"), b"", ttl=20)], AUTHOR
        )
        prepared = await store.writer.prepare(WRITES, AUTHOR)
        planned = await PlannedCommit.plan(store.reader, prepared, store.options)
        await store.write([Put(DocumentRef("other", key), b"") for key in keys], AUTHOR)
        now[0] += 40.5 if interlude == "expiry" else 3.5
        if interlude == "truncation":
            await store.truncate("notes", 1, AUTHOR)

        async def apply(transaction):
            results = await (
                planned.apply(transaction)
                if is_planned_ahead
                else commit.apply(transaction, prepared, store.options)
            )
            return results, {
                table: await transaction.fetch(f"SELECT * FROM {table}") for table in TABLES
            }

        results, tables = await store.writer.run(apply)
        assert isinstance(results[-1], NotFound)
        assert isinstance(results[5], NotFound) == (interlude == "expiry")
        return [str(result) for result in results], tables, store.log.head


@pytest.mark.parametrize("interlude", ["other writes", "expiry", "truncation"])
async def test_the_tables_and_the_results_are_the_same(tmp_path, monkeypatch, interlude):
    async def never(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr(commit, "new_commit_id", lambda: 1)
    monkeypatch.setattr(Compactor, "run", never)
    inside = await outcome(tmp_path / "a.db", interlude, is_planned_ahead=False)
    assert await outcome(tmp_path / "b.db", interlude, is_planned_ahead=True) == inside
