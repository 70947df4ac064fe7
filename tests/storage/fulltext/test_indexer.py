"""The index agrees with the database, whatever happens to either."""

import asyncio
import random
import shutil
import signal
import zlib
from contextlib import suppress

import orjson
import pytest

from storage.documents import DocumentRef, Move, SetExpiry
from storage.errors import Indexing, Unavailable
from storage.fulltext.indexer import indexer, worker
from storage.fulltext.search import postings
from storage.fulltext.types import HighlightOptions
from tests.support.fulltext import LARGE, IndexedStore, delete, filler, paused_rebuilds, put
from tests.support.waiting import TIMEOUT, eventually

WORDS = ["amber", "birch", "cedar", "dune", "elm", "fern", "gorse", "heath"]


@pytest.mark.parametrize("seed", range(3))
async def test_random_operations_agree_with_a_dict(indexed, seed):
    rng = random.Random(seed)
    model = {}

    def random_write():
        key = f"n{rng.randrange(150)}"
        if key in model and rng.random() < 0.3:
            del model[key]
            return delete(key, purge=rng.random() < 0.5)
        model[key] = rng.choices(WORDS, k=rng.randint(0, 5))
        return put(key, " ".join(model[key]), meta={"size": [str(len(model[key]))]})

    for _ in range(80):
        [size] = rng.choices([0, 1, 10, LARGE], [1, 20, 6, 3])
        if size:
            await indexed.write(*(random_write() for _ in range(size)))
        else:
            await indexed.reopen_index()
        if rng.random() < 0.6:
            first, second = rng.sample(WORDS, 2)
            assert await indexed.found(first) == {k for k in model if first in model[k]}
            assert await indexed.found(f"{first} {second}", mode="phrase") == {
                key for key in model if f"{first} {second}" in " ".join(model[key])
            }

    options = {"limit": 1000, "highlight": HighlightOptions(), "facet_by": ["size"]}
    incremental = await indexed.search("amber birch", **options)
    await indexed.close_index()
    shutil.rmtree(indexed.folder)
    await indexed.open_index()
    rebuilt = await indexed.search("amber birch", **options)
    assert indexed.index.status.documents == len(model)
    assert incremental.facets == rebuilt.facets
    assert [
        (hit.document, hit.highlights, pytest.approx(hit.score)) for hit in incremental.hits
    ] == [(hit.document, hit.highlights, hit.score) for hit in rebuilt.hits]


async def test_several_processes_share_a_large_write(indexed, monkeypatch):
    monkeypatch.setattr(worker, "_MIN_SHARE_BYTES", 1000)
    monkeypatch.setattr(worker.os, "cpu_count", lambda: 3)
    await indexed.reopen_index()
    await indexed.wait_for_index()
    keys = {f"n{number}" for number in range(LARGE)}

    for word in ("amber", "birch"):
        await indexed.write(*(put(key, f"{word} {key}") for key in keys))

        assert len(indexed.index._indexer._disk.views) == 3
        assert await indexed.found(word) == keys
    assert not await indexed.found("amber")
    assert await indexed.index.check() == []


async def test_decoding_only_some_positions_changes_no_result(indexed, monkeypatch):
    chance = random.Random(0)
    for batch in range(3):
        texts = (
            " ".join(chance.choices([*WORDS, "elms"], k=chance.randint(1, 300))) for _ in range(30)
        )
        await indexed.write_to_disk(*(put(f"{batch}-{n}", text) for n, text in enumerate(texts)))

    async def results():
        await indexed.reopen_index()
        options = {"limit": 3, "max_passages": 2, "highlight": HighlightOptions()}
        queries = ("elm", "elm fern", '"amber birch elms"', "e* dune")
        return [
            (hit.document.key, hit.highlights, [list(p.matches) for p in hit.passages])
            for query in queries
            for hit in (await indexed.search(query, **options)).hits
        ]

    expected = await results()
    assert len(expected) == 12
    monkeypatch.setattr(postings, "_MAX_DECODED_POSITIONS", 0)
    assert await results() == expected


async def test_each_of_many_writers_finds_its_own_write(indexed):
    async def writer(name):
        for step in range(25):
            await indexed.write(put(name, f"{name}x{step}x " + "padding " * 500))
            assert await indexed.keys(f"{name}x{step}x") == [name]
            assert await indexed.keys(f"{name}x{step - 1}x", mode="phrase") == []

    async def bulk_writer():
        for step in range(5):
            await indexed.write(*filler(prefix=f"bulk{step}/", collection="notes"))
            assert len(await indexed.found("padding", key_prefix=f"bulk{step}/")) == LARGE

    await asyncio.gather(bulk_writer(), *(writer(name) for name in WORDS))


async def test_merging_keeps_results_and_drops_files(indexed):
    for batch in range(30):
        await indexed.write_to_disk(put(f"n{batch}", f"kiln number {batch}", lang="de"))

    assert await indexed.found("kiln") == {f"n{batch}" for batch in range(30)}
    assert (await indexed.passages('"number 7"', tag="*"))[0].fragment == "kiln *number* *7*"
    assert len(list(indexed.folder.iterdir())) < 30


async def test_documents_without_words_are_indexed(indexed):
    await indexed.write(*(put("-" * (n + 1), "") for n in range(LARGE)))
    await indexed.write(put("!", "..."))

    assert await indexed.keys("kiln", fuzzy=1) == []
    assert (await indexed.search("NOT kiln", mode="expression")).total_matches == LARGE + 1


async def test_a_change_that_has_no_result_reaches_the_index_too(indexed):
    await indexed.write_to_disk(put("expired", "kiln", ttl=1), put("moved", "glaze"))
    count = indexed.index.status.documents
    indexed.now += 2

    # The move also logs the removal of the expired document that had its new key.
    await indexed.write(put("other", "glaze"), Move(DocumentRef("notes", "moved"), "expired"))

    assert await indexed.found("glaze") == {"expired", "other"}
    assert indexed.index.status.documents == count


async def test_small_writes_are_flushed_once_they_add_up(indexed, monkeypatch):
    await indexed.write_to_disk(put("gone", "kiln"), put("changed", "kiln"), put("kept", "kiln"))
    await indexed.write(delete("gone"), put("changed", "glaze"))
    monkeypatch.setattr(indexer, "_FLUSH_COST", 1)
    await indexed.add(new="kiln")

    await eventually(lambda: indexed.index.status.backlog == 0)
    assert await indexed.found("kiln") == {"kept", "new"}
    assert await indexed.found("glaze") == {"changed"}
    assert await indexed.index.check() == []


async def test_a_document_is_hidden_the_moment_it_expires(indexed):
    await indexed.write_to_disk(put("old", "kiln", ttl=10), put("renewed", "kiln", ttl=10))
    await indexed.write(
        put("new", "kiln", ttl=10), SetExpiry(DocumentRef("notes", "renewed"), None)
    )

    indexed.now += 10
    assert await indexed.found("kiln") == {"old", "renewed", "new"}
    indexed.now += 1
    assert await indexed.found("kiln") == {"renewed"}


@pytest.mark.sqlite_only("on a replica, searches wait for a large write to their collection")
async def test_a_large_write_blocks_only_its_writer(indexed):
    await indexed.write_to_disk(put("first", "kiln"))
    worker = indexed.worker
    worker.send_signal(signal.SIGSTOP)
    position = await indexed.commit(put("large", "kiln"), *filler(collection="notes"))
    waiting = asyncio.create_task(indexed.index.wait_until_indexed(position))

    assert await indexed.found("kiln") == {"first"}
    await indexed.add(small="kiln")
    assert await indexed.found("kiln") == {"first", "small"}
    assert not waiting.done()

    worker.send_signal(signal.SIGCONT)
    await waiting
    assert await indexed.found("kiln") == {"first", "small", "large"}


@pytest.mark.sqlite_only("on a replica, searches wait for a large write to their collection")
async def test_a_write_that_changes_nothing_waits_for_the_large_one_that_it_repeats(indexed):
    await indexed.write_to_disk(put("first", "kiln"))
    worker = indexed.worker
    worker.send_signal(signal.SIGSTOP)
    large = await indexed.commit(put("large", "kiln"), *filler(collection="notes"))
    waiting = asyncio.create_task(indexed.index.wait_until_indexed(large))
    assert await indexed.found("kiln") == {"first"}
    await indexed.add(small="kiln")

    repeated = await indexed.commit(put("large", "kiln", skip_unchanged=True))
    repeating = asyncio.create_task(
        indexed.index.wait_until_indexed(repeated, indexed.store.log.head)
    )
    assert await indexed.found("kiln") == {"first", "small"}
    assert not repeating.done()

    worker.send_signal(signal.SIGCONT)
    await repeating
    assert await indexed.found("kiln") == {"first", "small", "large"}
    await waiting


async def test_a_search_waits_only_for_large_writes_to_its_own_collections(indexed):
    await indexed.write_to_disk(put("first", "kiln"))
    worker = indexed.worker
    worker.send_signal(signal.SIGSTOP)
    try:
        # No writer waits for this commit, as when another replica has made and acknowledged it.
        bulk = [put("large", "kiln", collection="bulk"), *filler(collection="bulk")]
        await indexed.commit(*bulk, put("small", "kiln"))
        own = asyncio.create_task(indexed.found("kiln", collections=["bulk"]))
        everywhere = asyncio.create_task(indexed.found("kiln", collections=None))

        assert await indexed.found("kiln") == {"first", "small"}
        assert [item.word for item in await indexed.index.complete("notes", "ki", None, 5)] == [
            "kiln"
        ]
        assert not own.done()
        assert not everywhere.done()
    finally:
        worker.send_signal(signal.SIGCONT)
    assert await own == {"large"}
    assert await everywhere == {"first", "small", "large"}
    assert (await indexed.search("kiln")).total_matches == 2


async def test_a_small_write_does_not_wait_for_another_collection(indexed):
    await indexed.write_to_disk(put("first", "kiln"))
    worker = indexed.worker
    worker.send_signal(signal.SIGSTOP)
    try:
        async with indexed.index._indexer._routing_lock:  # Both commits are then routed as one.
            large = await indexed.commit(*filler(collection="bulk"))
            small = await indexed.commit(put("small", "kiln"))
        waiting = asyncio.create_task(indexed.index.wait_until_indexed(large))
        await asyncio.wait_for(indexed.index.wait_until_indexed(small), TIMEOUT)

        assert await indexed.found("kiln") == {"first", "small"}
        assert not waiting.done()
    finally:
        worker.send_signal(signal.SIGCONT)
    await waiting


async def test_erased_text_is_expunged_from_the_files(indexed):
    def words_on_disk():
        content = b""
        for path in indexed.folder.iterdir():
            with suppress(FileNotFoundError):
                content += path.read_bytes()
        return {word for word in WORDS[:4] if word.encode() in content}

    await indexed.write_to_disk(*(put(f"n{n}", f"# {word}") for n, word in enumerate(WORDS[:4])))
    await indexed.write(delete("n1"), put("n2", "kiln"))
    await indexed.reopen_index(expunge_seconds=0.05)
    await indexed.wait_for_index()
    assert words_on_disk() == set(WORDS[:4])  # Their history still has these texts.

    await indexed.write(delete("n0", purge=True))
    await eventually(words_on_disk, lambda words: words == {"dune"})

    assert await indexed.found("kiln dune") == {"n2", "n3"}
    assert await indexed.index.check() == []


async def test_writes_made_while_it_was_closed_are_found(indexed):
    await indexed.write_to_disk(put("gone", "kiln"))
    await indexed.close_index()
    await indexed.commit(delete("gone"), put("new", "kiln"), *filler())
    await indexed.open_index()

    assert await indexed.keys("kiln") == ["new"]


async def test_an_intact_index_is_not_rebuilt(indexed):
    await indexed.write_to_disk(put("n", "kiln"))
    files = set(indexed.folder.iterdir())

    await indexed.reopen_index()

    assert await indexed.keys("kiln") == ["n"]
    assert set(indexed.folder.iterdir()) == files


async def test_closing_flushes_the_memtable(indexed):
    await indexed.write_to_disk(put("gone", "kiln"), put("changed", "kiln"), put("kept", "kiln"))
    await indexed.write(delete("gone"), put("changed", "glaze"), put("new", "kiln"))
    assert indexed.index.status.backlog == 3
    await indexed.close_index()
    files = set(indexed.folder.iterdir())

    await indexed.open_index()

    assert await indexed.found("kiln") == {"kept", "new"}
    assert await indexed.found("glaze") == {"changed"}
    assert indexed.index.status.backlog == 0
    assert set(indexed.folder.iterdir()) == files


async def test_closing_flushes_a_write_made_before_the_index_was_ready(tmp_path):
    async with IndexedStore(tmp_path) as indexed:
        await indexed.add(n="kiln")

    async with indexed:
        assert await indexed.keys("kiln") == ["n"]
        assert indexed.index.status.backlog == 0


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def overwrite(path):
    path.write_bytes(b"\xff" * 100_000)


def truncate(path):
    path.write_bytes(path.read_bytes()[:40])


def remove(path):
    path.unlink()


@pytest.mark.parametrize("corrupt", [flip_a_bit, truncate, remove])
@pytest.mark.parametrize("pattern", ["*.arrays", "*.toc", "*.json"])
async def test_corruption_is_repaired_on_opening(indexed, pattern, corrupt):
    await indexed.write_to_disk(put("n", "kiln"))
    await indexed.close_index()
    [segment] = indexed.folder.glob("*.arrays")
    corrupt(*indexed.folder.glob(pattern))

    await indexed.open_index()

    assert await indexed.keys("kiln") == ["n"]
    assert not segment.exists()


@pytest.mark.parametrize("corrupt", [overwrite, truncate, remove])
async def test_corruption_is_repaired_while_open(indexed, corrupt):
    await indexed.write_to_disk(put("n", "kiln"))

    corrupt(*indexed.folder.glob("*.arrays"))

    assert await indexed.keys("kiln") == ["n"]


async def test_the_folder_can_be_deleted_while_open(indexed):
    await indexed.write_to_disk(put("before", "kiln"))
    shutil.rmtree(indexed.folder)
    await indexed.write_to_disk(put("after", "kiln"))

    assert await indexed.found("kiln") == {"before", "after"}
    await indexed.reopen_index()
    assert await indexed.found("kiln") == {"before", "after"}


async def test_the_index_of_another_database_is_not_used(indexed, tmp_path_factory):
    await indexed.write_to_disk(put("theirs", "glaze"))
    async with IndexedStore(tmp_path_factory.mktemp("other")) as other:
        await other.write_to_disk(put("ours", "kiln"))
        await other.close_index()
        shutil.rmtree(other.folder)
        shutil.copytree(indexed.folder, other.folder)
        await other.open_index()

        assert await other.keys("kiln") == ["ours"]
        assert await other.keys("glaze") == []


@pytest.mark.sqlite_only("it puts an older file in place")
async def test_an_index_ahead_of_its_database_is_not_used(tmp_path):
    indexed = IndexedStore(tmp_path)
    async with indexed:
        await indexed.add(n="kiln")
    backup = indexed.database.read_bytes()
    async with indexed:
        await indexed.write_to_disk(put("n", "glaze"))
    indexed.database.write_bytes(backup)

    async with indexed:
        assert await indexed.keys("kiln") == ["n"]


async def test_an_index_behind_a_truncated_log_is_rebuilt(indexed):
    await indexed.close_index()
    await indexed.commit(put("missed", "kiln"))
    indexed.now += 365 * 24 * 3600
    await indexed.commit(put("recent", "kiln"))
    await indexed.store.sweep()
    await indexed.open_index()

    assert await indexed.found("kiln") == {"missed", "recent"}


async def test_a_new_default_language_rebuilds(indexed):
    await indexed.write_to_disk(put("n", "Häuser", lang="unknown"))
    await indexed.reopen_index(default_language="de")

    assert await indexed.keys("Haus") == ["n"]


async def test_a_long_rebuild_reports_progress_and_blocks_no_write(indexed):
    await indexed.close_index()
    await indexed.commit(*filler(6000))
    shutil.rmtree(indexed.folder)
    with paused_rebuilds():
        await indexed.open_index()
        with pytest.raises(Indexing, match="0 documents are indexed and 6,000 documents remain"):
            await indexed.search("kiln")
        await indexed.add(n="kiln")
        assert not indexed.index.status.ready

    await indexed.wait_for_index()
    assert await indexed.keys("kiln") == ["n"]


async def test_an_unusable_folder_is_reported_until_it_is_repaired(tmp_path):
    indexed = IndexedStore(tmp_path)
    indexed.folder.write_text("not a folder")
    async with indexed:
        await indexed.write(put("n", "kiln"), *filler())
        with pytest.raises(Unavailable, match=r"cannot be built.*Not a directory"):
            await indexed.search("kiln")

        indexed.folder.unlink()
        await indexed.wait_for_index()
        assert await indexed.keys("kiln") == ["n"]


@pytest.mark.parametrize(
    "renamed", [(b"whoosh_codec", b"moved_module"), (b"TocSegment", b"OtherClass")]
)
async def test_an_index_that_cannot_be_unpickled_is_rebuilt(indexed, renamed):
    """As after an upgrade that has moved or renamed a class. The checksum still matches."""
    await indexed.write_to_disk(put("a", "amber"))
    await indexed.close_index()
    [toc] = indexed.folder.glob("*.toc")
    assert renamed[0] in toc.read_bytes()
    toc.write_bytes(toc.read_bytes().replace(*renamed))
    record = orjson.loads((checkpoint := indexed.folder / "checkpoint.json").read_bytes())
    record["checksum"] = zlib.crc32(orjson.dumps(record["state"]) + toc.read_bytes())
    checkpoint.write_bytes(orjson.dumps(record))

    await indexed.open_index()

    assert await indexed.keys("amber") == ["a"]


async def test_a_search_of_one_language_leaves_the_word_forms_of_another_findable(indexed):
    await indexed.write_to_disk(
        put("hose", "Schlauch is German for hose", collection="english"),
        put("garten", "Der Gartenschlauch im Garten", collection="german", lang="de"),
    )

    assert await indexed.found("Schlauch", collections=["english"]) == {"hose"}
    assert await indexed.found("Schlauch", collections=["german"]) == {"garten"}
    assert await indexed.found("Schlauch", collections=None) == {"hose", "garten"}
