"""The index agrees with the database, whatever happens to either."""

import asyncio
import random
import shutil
import signal
import zlib

import orjson
import pytest

from storage.documents import DocumentRef, SetExpiry
from storage.errors import Indexing, Unavailable
from storage.fulltext.types import HighlightOptions
from tests.support.fulltext import LARGE, Library, delete, filler, put

WORDS = ["amber", "birch", "cedar", "dune", "elm", "fern", "gorse", "heath"]


@pytest.mark.parametrize("seed", range(3))
async def test_random_operations_agree_with_a_dict(library, seed):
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
            await library.write(*(random_write() for _ in range(size)))
        else:
            await library.reopen_index()
        if rng.random() < 0.6:
            first, second = rng.sample(WORDS, 2)
            assert await library.found(first) == {k for k in model if first in model[k]}
            assert await library.found(f"{first} {second}", mode="phrase") == {
                key for key in model if f"{first} {second}" in " ".join(model[key])
            }

    options = {"limit": 1000, "highlight": HighlightOptions(), "facet_by": ["size"]}
    incremental = await library.search("amber birch", **options)
    await library.close_index()
    shutil.rmtree(library.folder)
    await library.open_index()
    rebuilt = await library.search("amber birch", **options)
    assert library.index.status.documents == len(model)
    assert incremental.facets == rebuilt.facets
    assert [
        (hit.document, hit.highlights, pytest.approx(hit.score)) for hit in incremental.hits
    ] == [(hit.document, hit.highlights, hit.score) for hit in rebuilt.hits]


async def test_each_of_many_writers_finds_its_own_write(library):
    async def writer(name):
        for step in range(25):
            await library.write(put(name, f"{name}x{step}x " + "padding " * 500))
            assert await library.keys(f"{name}x{step}x") == [name]
            assert await library.keys(f"{name}x{step - 1}x", mode="phrase") == []

    async def bulk_writer():
        for step in range(5):
            await library.write(*filler(prefix=f"bulk{step}/", collection="notes"))
            assert len(await library.found("padding", key_prefix=f"bulk{step}/")) == LARGE

    await asyncio.gather(bulk_writer(), *(writer(name) for name in WORDS))


async def test_merging_keeps_results_and_drops_files(library):
    for batch in range(30):
        await library.write_to_disk(put(f"n{batch}", f"kiln number {batch}", lang="de"))

    assert await library.found("kiln") == {f"n{batch}" for batch in range(30)}
    assert (await library.passages('"number 7"', tag="*"))[0].fragment == "kiln *number* *7*"
    assert len(list(library.folder.iterdir())) < 30


async def test_documents_without_words_are_indexed(library):
    await library.write(*(put("-" * (n + 1), "") for n in range(LARGE)))
    await library.write(put("!", "..."))

    assert await library.keys("kiln", fuzzy=1) == []
    assert (await library.search("NOT kiln", mode="expression")).total_matches == LARGE + 1


async def test_a_document_is_hidden_the_moment_it_expires(library):
    await library.write_to_disk(put("old", "kiln", ttl=10), put("renewed", "kiln", ttl=10))
    await library.write(
        put("new", "kiln", ttl=10), SetExpiry(DocumentRef("notes", "renewed"), None)
    )

    library.now += 10
    assert await library.found("kiln") == {"old", "renewed", "new"}
    library.now += 1
    assert await library.found("kiln") == {"renewed"}


@pytest.mark.sqlite_only("on a replica, searches wait for every large write")
async def test_a_large_write_blocks_only_its_writer(library):
    await library.write_to_disk(put("first", "kiln"))
    worker = library.worker
    worker.send_signal(signal.SIGSTOP)
    position = await library.commit(put("large", "kiln"), *filler())
    waiting = asyncio.create_task(library.index.wait_until_indexed(position))

    assert await library.found("kiln") == {"first"}
    await library.add(small="kiln")
    assert await library.found("kiln") == {"first", "small"}
    assert not waiting.done()

    worker.send_signal(signal.SIGCONT)
    await waiting
    assert await library.found("kiln") == {"first", "small", "large"}


@pytest.mark.sqlite_only("on a replica, searches wait for every large write")
async def test_a_write_that_changes_nothing_waits_for_the_large_one_that_it_repeats(library):
    await library.write_to_disk(put("first", "kiln"))
    worker = library.worker
    worker.send_signal(signal.SIGSTOP)
    large = await library.commit(put("large", "kiln"), *filler())
    waiting = asyncio.create_task(library.index.wait_until_indexed(large))
    assert await library.found("kiln") == {"first"}
    await library.add(small="kiln")

    repeated = await library.commit(put("large", "kiln", skip_unchanged=True))
    repeating = asyncio.create_task(
        library.index.wait_until_indexed(repeated, library.store.log.head)
    )
    assert await library.found("kiln") == {"first", "small"}
    assert not repeating.done()

    worker.send_signal(signal.SIGCONT)
    await repeating
    assert await library.found("kiln") == {"first", "small", "large"}
    await waiting


async def test_writes_made_while_it_was_closed_are_found(library):
    await library.write_to_disk(put("gone", "kiln"))
    await library.close_index()
    await library.commit(delete("gone"), put("new", "kiln"), *filler())
    await library.open_index()

    assert await library.keys("kiln") == ["new"]


async def test_an_intact_index_is_not_rebuilt(library):
    await library.write_to_disk(put("n", "kiln"))
    files = set(library.folder.iterdir())

    await library.reopen_index()

    assert await library.keys("kiln") == ["n"]
    assert set(library.folder.iterdir()) == files


async def test_closing_flushes_the_memtable(library):
    await library.write_to_disk(put("gone", "kiln"), put("changed", "kiln"), put("kept", "kiln"))
    await library.write(delete("gone"), put("changed", "glaze"), put("new", "kiln"))
    assert library.index.status.backlog == 3
    await library.close_index()
    files = set(library.folder.iterdir())

    await library.open_index()

    assert await library.found("kiln") == {"kept", "new"}
    assert await library.found("glaze") == {"changed"}
    assert library.index.status.backlog == 0
    assert set(library.folder.iterdir()) == files


async def test_closing_flushes_a_write_made_before_the_index_was_ready(tmp_path):
    async with Library(tmp_path) as library:
        await library.add(n="kiln")

    async with library:
        assert await library.keys("kiln") == ["n"]
        assert library.index.status.backlog == 0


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
async def test_corruption_is_repaired_on_opening(library, pattern, corrupt):
    await library.write_to_disk(put("n", "kiln"))
    await library.close_index()
    [segment] = library.folder.glob("*.arrays")
    corrupt(*library.folder.glob(pattern))

    await library.open_index()

    assert await library.keys("kiln") == ["n"]
    assert not segment.exists()


@pytest.mark.parametrize("corrupt", [overwrite, truncate, remove])
async def test_corruption_is_repaired_while_open(library, corrupt):
    await library.write_to_disk(put("n", "kiln"))

    corrupt(*library.folder.glob("*.arrays"))

    assert await library.keys("kiln") == ["n"]


async def test_the_folder_can_be_deleted_while_open(library):
    await library.write_to_disk(put("before", "kiln"))
    shutil.rmtree(library.folder)
    await library.write_to_disk(put("after", "kiln"))

    assert await library.found("kiln") == {"before", "after"}
    await library.reopen_index()
    assert await library.found("kiln") == {"before", "after"}


async def test_the_index_of_another_database_is_not_used(library, tmp_path_factory):
    await library.write_to_disk(put("theirs", "glaze"))
    async with Library(tmp_path_factory.mktemp("other")) as other:
        await other.write_to_disk(put("ours", "kiln"))
        await other.close_index()
        shutil.rmtree(other.folder)
        shutil.copytree(library.folder, other.folder)
        await other.open_index()

        assert await other.keys("kiln") == ["ours"]
        assert await other.keys("glaze") == []


@pytest.mark.sqlite_only("it puts an older file in place")
async def test_an_index_ahead_of_its_database_is_not_used(tmp_path):
    library = Library(tmp_path)
    async with library:
        await library.add(n="kiln")
    backup = library.database.read_bytes()
    async with library:
        await library.write_to_disk(put("n", "glaze"))
    library.database.write_bytes(backup)

    async with library:
        assert await library.keys("kiln") == ["n"]


async def test_an_index_behind_a_truncated_log_is_rebuilt(library):
    await library.close_index()
    await library.commit(put("missed", "kiln"))
    library.now += 365 * 24 * 3600
    await library.commit(put("recent", "kiln"))
    await library.store.sweep()
    await library.open_index()

    assert await library.found("kiln") == {"missed", "recent"}


async def test_a_new_default_language_rebuilds(library):
    await library.write_to_disk(put("n", "Häuser", lang="unknown"))
    await library.reopen_index(default_language="de")

    assert await library.keys("Haus") == ["n"]


async def test_a_long_rebuild_reports_progress_and_blocks_no_write(library):
    await library.close_index()
    await library.commit(*filler(6000))
    shutil.rmtree(library.folder)
    await library.open_index()

    with pytest.raises(Indexing, match="0 documents are indexed and 6,000 documents remain"):
        await library.search("kiln")
    await library.add(n="kiln")
    assert not library.index.status.ready

    await library.wait_for_index()
    assert await library.keys("kiln") == ["n"]


async def test_an_unusable_folder_is_reported_until_it_is_repaired(tmp_path):
    library = Library(tmp_path)
    library.folder.write_text("not a folder")
    async with library:
        await library.write(put("n", "kiln"), *filler())
        with pytest.raises(Unavailable, match=r"cannot be built.*Not a directory"):
            await library.search("kiln")

        library.folder.unlink()
        await library.wait_for_index()
        assert await library.keys("kiln") == ["n"]


@pytest.mark.parametrize(
    "renamed", [(b"whoosh_codec", b"moved_module"), (b"TocSegment", b"OtherClass")]
)
async def test_an_index_that_cannot_be_unpickled_is_rebuilt(library, renamed):
    """As after an upgrade that has moved or renamed a class. The checksum still matches."""
    await library.write_to_disk(put("a", "amber"))
    await library.close_index()
    [toc] = library.folder.glob("*.toc")
    assert renamed[0] in toc.read_bytes()
    toc.write_bytes(toc.read_bytes().replace(*renamed))
    record = orjson.loads((checkpoint := library.folder / "checkpoint.json").read_bytes())
    record["checksum"] = zlib.crc32(orjson.dumps(record["state"]) + toc.read_bytes())
    checkpoint.write_bytes(orjson.dumps(record))

    await library.open_index()

    assert await library.keys("amber") == ["a"]
