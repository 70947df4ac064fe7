import pytest

from storage.semantic import tables
from storage.semantic.chunking import Chunk
from storage.semantic.tables import ChunkLayout, Span, VectorTables, read_spans
from storage.semantic.types import ChunkMatch
from tests.support.storage import put, query


async def test_chunks_are_not_stored_once_a_restore_has_removed_their_vectors(store, path):
    document = await put(store)
    chunks = [Chunk(0, 4, 1, 1, (), "text")]
    layout = ChunkLayout(document.number, document.revision, chunks, [b"digest"])
    await VectorTables(store.reader, store.writer).save({}, [layout], "fingerprint")
    assert query(path, "SELECT * FROM embedded") == []
    await VectorTables(store.reader, store.writer).save(
        {(document.number, b"digest"): b"\0\0"}, [layout], "fingerprint"
    )
    assert query(path, "SELECT chunk_count FROM embedded") == [(1,)]


@pytest.mark.parametrize(("padding", "calls"), [(0, 1), (20_000, 2)])
async def test_hits_in_small_documents_take_one_call(store, padding, calls):
    document = await put(store, "a", "żó łć" + "." * padding)
    number, revision = document.number, document.revision
    chunks = [Chunk(0, 4, 1, 1, (), "żó"), Chunk(5, 9, 1, 1, (), "łć")]
    layout = ChunkLayout(number, revision, chunks, [b"digest"] * 2)
    await VectorTables(store.reader, store.writer).save(
        {(number, b"digest"): b"\0\0"}, [layout], "fingerprint"
    )
    statements = []

    class Recording:
        async def fetch(self, sql, parameters):
            statements.append(sql)
            return await store.reader.fetch(sql, parameters)

    stale = ChunkMatch(number, revision - 1, 0, 0.7)
    matches = [ChunkMatch(number, revision, 1, 0.9), stale, ChunkMatch(number, revision, 0, 0.5)]
    found = await VectorTables(Recording(), None).read_hits(matches, 0, "fingerprint")
    hits = [(hit.document.key, hit.score, hit.excerpt.text) for hit in found]
    assert (hits, len(statements)) == ([("a", 0.9, "łć"), ("a", 0.5, "żó")], calls)


async def test_each_body_is_read_once_and_only_a_few_at_a_time(store, path, monkeypatch):
    monkeypatch.setattr(tables, "_BATCH_BYTES", 16)
    for key in "abc":
        await put(store, key, f"é{key}0123456789")
    bodies = [body for (body,) in query(path, "SELECT body FROM bodies ORDER BY body")]
    results = []

    class Recording:
        async def fetch(self, sql, parameters):
            results.append(await store.reader.fetch(sql, parameters))
            return results[-1]

    wanted = [Span(body, *part) for body in bodies for part in ((8, 10), (2, 4))]
    texts = await read_spans(Recording(), [*wanted, Span(0, 0, 1)])
    assert [texts.pop(span) for span in wanted] == ["56", "a0", "56", "b0", "56", "c0"]
    assert (texts, list(map(len, results))) == ({}, [2, 1])


@pytest.mark.sqlite_only("it reads SQLite's plans")
@pytest.mark.parametrize("count", [1, 100, 1000])
async def test_reading_hits_scans_no_table(store, count):
    steps = []

    class Explaining:
        async def fetch(self, sql, parameters):
            plan = await store.reader.fetch(f"EXPLAIN QUERY PLAN {sql}", parameters)
            steps.extend(step for *_, step in plan)
            return []

    matches = [ChunkMatch(n, n, 0, 1) for n in range(count)]
    await VectorTables(Explaining(), None).read_hits(matches, 1, "fingerprint")
    await read_spans(Explaining(), [Span(n, 0, 1) for n in range(count)])
    assert {step for step in steps if "SCAN" in step and "CONSTANT" not in step} == {"SCAN w"}
