"""Quantized matrices and their checkpoint, at a size that a few documents reach."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import numpy as np
import pytest

from storage.semantic import checkpoint, indexer, matrix
from storage.semantic.tables import VectorTables
from tests.support.semantic import add_all, embed_backlog, keys, vector_search
from tests.support.storage import tamper
from tests.support.waiting import TIMEOUT, eventually

NOTES = {"collection": "notes"}
TEXTS = {word: f"{word} and tax" for word in ("car", "boat", "plane", "doctor", "law", "sea")}


@pytest.fixture(autouse=True)
def _low_thresholds(monkeypatch):
    monkeypatch.setattr(matrix, "EXACT_ROWS", 3)
    monkeypatch.setattr(indexer, "_MIN_CHECKPOINT_ROWS", 3)
    monkeypatch.setattr(indexer, "_CHECKPOINT_WAIT_SECONDS", TIMEOUT)


@pytest.fixture
def rows_read(monkeypatch):
    """The vectors that were loaded from the database since the latest start."""
    rows, iter_vectors = [], VectorTables.iter_vectors

    async def recording(*arguments):
        async for page in iter_vectors(*arguments):
            rows.extend(page)
            yield page

    monkeypatch.setattr(VectorTables, "iter_vectors", recording)
    return rows


@pytest.fixture
def running(start, provider, rows_read):
    @asynccontextmanager
    async def run(**settings):
        rows_read.clear()
        client = await start(**provider.settings() | settings)
        yield client
        await client.stop()

    return run


@pytest.fixture
async def file(running, tmp_path):
    async with running() as client:
        await add_all(client, TEXTS)
    [path] = tmp_path.glob("*.derived/vectors.checkpoint")
    return path


async def ranking(client, query="car and boat and boat", **fields):
    hits = await vector_search(client, query, **{"topK": 20} | fields)
    return {hit["chunkText"]: round(hit["score"], 5) for hit in hits}


@pytest.mark.parametrize(
    "fields", [{}, {"topK": 2}, {"topK": 2, "mmr": True}, {"threshold": 0.5}, {"keyPrefix": "b"}]
)
async def test_quantization_changes_no_result(running, monkeypatch, fields):
    async with running() as client:
        await add_all(
            client, {key: f"{text} {key[0] * 2}" * len(key) for key, text in TEXTS.items()}
        )
        quantized = await ranking(client, **fields)
    monkeypatch.setattr(matrix, "EXACT_ROWS", 1000)
    async with running(embedding_chunk_size=1400) as client:
        await embed_backlog(client)
        assert await ranking(client, **fields) == quantized != {}


async def test_a_restart_reads_no_vector_and_the_matrix_still_grows(running, file, rows_read):
    assert file.stat().st_mode & 0o777 == 0o600
    async with running() as client:
        assert set(await ranking(client)) == set(TEXTS.values())
        assert rows_read == []
        await add_all(client, {f"new {n}": f"ship {n}" for n in range(12)})
        assert len(await ranking(client)) == 18


async def test_a_start_after_a_crash_reads_only_what_changed(running, file, rows_read):
    old = file.read_bytes()
    async with running() as client:
        await client.ok("delete", **NOTES, key="law")
        await client.ok("delete", **NOTES, key="sea", purge=True)
        await add_all(client, {"car": "boat", "new": "automobile"})
        expected = await ranking(client)
    file.write_bytes(old)
    async with running() as client:
        assert await ranking(client) == expected
        assert await ranking(client, "law and tax", topK=1) != {}
        assert len(rows_read) == 2


async def test_vectors_that_were_stored_after_the_checkpoint_are_loaded(running, file, rows_read):
    old = file.read_bytes()
    async with running() as client:
        await client.ok("vector-reindex", **NOTES, force=True)
    file.write_bytes(old)
    async with running() as client:
        assert len(await ranking(client, retrievalMode="chunk", topK=6)) == len(rows_read) == 6


async def test_a_document_that_lost_its_vectors_is_embedded_again(running, file, tmp_path):
    await tamper(tmp_path / "test.db", "DELETE FROM embedded")
    async with running() as client:
        assert (await embed_backlog(client))["totalChunks"] == 6
        assert len(await ranking(client, retrievalMode="chunk", topK=6)) == 6


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: bytes(len(data)),
        lambda data: data[:-1],
        lambda data: data.replace(b"notes", b"nodes"),
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    ],
    ids=["empty", "zeros", "truncated", "header", "arrays"],
)
async def test_a_damaged_checkpoint_is_replaced(running, file, rows_read, damage):
    file.write_bytes(damage(file.read_bytes()))
    for expected in (6, 0):
        async with running() as client:
            assert set(await ranking(client, **NOTES)) == set(TEXTS.values())
            assert len(rows_read) == expected


async def test_a_checkpoint_of_another_model_is_not_used(running, file, provider):
    provider.dimensions = 64
    async with running(embedding_model="voyage-4-lite") as client:
        await embed_backlog(client)
        assert set(await ranking(client)) == set(TEXTS.values())


async def test_a_server_that_can_purge_and_has_no_model_deletes_the_checkpoint(start, file):
    for mode, is_kept in (("read", True), ("wr", False)):
        client = await start(mode=mode)
        await client.stop()
        assert file.exists() == is_kept


@pytest.mark.sqlite_only("it copies the database file")
async def test_a_checkpoint_of_a_diverged_history_is_not_used(running, file, tmp_path, rows_read):
    shutil.copy(tmp_path / "test.db", tmp_path / "copy")
    async with running() as client:
        await add_all(client, {"new": "physician"})
    other_history = file.read_bytes()
    shutil.copy(tmp_path / "copy", tmp_path / "test.db")
    async with running() as client:
        await add_all(client, {"new": "zebra"})
    file.write_bytes(other_history)
    async with running() as client:
        assert keys(await vector_search(client, "zebra", topK=1)) == ["new"]
        assert len(rows_read) == 7


async def test_a_restore_discards_the_checkpoint(running, file):
    async with running() as client:
        backup = (await client.ok("backup", to="one.db"))["backup"]
        await add_all(client, {"car": "ship", "new": "ship"})
    async with running() as client:
        await client.ok("restore", **{"from": backup})
        assert set(await ranking(client)) == set(TEXTS.values())
        assert not file.exists()


async def test_a_purge_erases_vectors_from_the_checkpoint(running, file, monkeypatch):
    monkeypatch.setattr(indexer, "_CHECKPOINT_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(indexer, "_CHECKPOINT_CHANGED_SHARE", 10)
    size = file.stat().st_size
    async with running() as client:
        await client.ok("delete", **NOTES, key="sea", purge=True)
        await eventually(lambda: file.stat().st_size < size - 256)
        await client.ok("delete-collection", **NOTES)
        await eventually(lambda: not file.exists())


def saved_revisions(file):
    try:
        return set(checkpoint.read(file)[1]["notes"]["revisions"].tolist())
    except FileNotFoundError:
        return set()


@pytest.mark.parametrize("erasure", ["delete, then purge", "replace, then truncate"])
async def test_an_erasure_that_is_not_logged_reaches_the_checkpoint(
    running, file, monkeypatch, erasure
):
    monkeypatch.setattr(indexer, "_CHECKPOINT_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(indexer, "_CHECKPOINT_CHANGED_SHARE", 10)
    async with running() as client:
        revision = (await client.ok("get", **NOTES, key="sea"))["revision"]
        assert revision in saved_revisions(file)
        if erasure == "delete, then purge":
            await client.ok("delete", **NOTES, key="sea")
            await client.ok("delete", **NOTES, key="sea", lang="en", purge=True)
        else:
            await add_all(client, {"sea": "ship"})
            await client.ok("truncate", **NOTES, keepRevs=1)
        await eventually(lambda: revision not in saved_revisions(file))


async def test_a_purge_just_before_a_stop_reaches_the_checkpoint(running, file, monkeypatch):
    stopping, apply_changes = asyncio.Event(), indexer.VectorIndexer._apply_changes
    catch_up = indexer.VectorIndexer.catch_up

    async def lagging(self):
        await stopping.wait()
        await apply_changes(self)

    async def releasing(self):
        stopping.set()
        await catch_up(self)

    monkeypatch.setattr(indexer.VectorIndexer, "_apply_changes", lagging)
    async with running() as client:
        await ranking(client)
        await client.ok("delete", **NOTES, key="sea", purge=True)
        monkeypatch.setattr(indexer.VectorIndexer, "catch_up", releasing)
    assert len(saved_revisions(file)) == len(TEXTS) - 1


@pytest.mark.parametrize("removed", [range(30, 31), range(20, 31), range(3, 9)])
def test_the_saved_arrays_do_not_depend_on_removed_vectors(removed):
    def arrays_after_removal(sign):
        vectors = np.random.default_rng(0).normal(size=(31, 256)).astype(np.float32)
        filled, labels = matrix.VectorMatrix(256), np.arange(31).repeat(3).reshape(31, 3)
        filled.add(labels, vectors)  # These fix the centroids.
        filled.remove(removed)
        filled.add(labels[removed], sign * vectors[removed])
        filled.remove(removed)
        return filled.to_arrays()

    np.testing.assert_equal(arrays_after_removal(1), arrays_after_removal(-1))


async def test_a_checkpoint_that_cannot_be_written_stops_nothing(running, file, caplog):
    file.unlink()
    file.mkdir()
    async with running() as client:
        assert set(await ranking(client)) == set(TEXTS.values())
    assert "the vector checkpoint cannot be written" in caplog.text
