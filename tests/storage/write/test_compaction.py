"""Replaced texts become deltas, every revision stays byte for byte, and the file shrinks."""

import asyncio
import random
import sqlite3
import subprocess
from contextlib import asynccontextmanager

import pytest

from storage.db import sqlite_engine
from storage.documents import Delete, Move, Put, Update
from storage.errors import Unavailable
from storage.read import deltas
from storage.store import Store
from storage.write import compaction
from tests.support.history import edited, page, read_history
from tests.support.storage import AUTHOR, assert_consistent, at, open_store, put, query, tamper
from tests.support.waiting import eventually


@pytest.fixture
def no_background(monkeypatch):
    """Leave compaction to the test. It must come before `store`."""
    monkeypatch.setattr(compaction, "_DELAY_SECONDS", 3600)


async def write_versions(store, count, *, lines=40, key="a.md", seed=0):
    """Write a page and edit it, and return its texts by revision."""
    chooser = random.Random(seed)
    texts = [page(chooser, lines)]
    while len(texts) < count:
        texts.append(edited(chooser, texts[-1]))
    results = await store.write([Put(at(key), text) for text in texts], AUTHOR)
    return {result.document.revision: text for result, text in zip(results, texts, strict=True)}


def count(path, table):
    [(rows,)] = query(path, f"SELECT count(*) FROM {table}")
    return rows


def longest_chain(path):
    bases = dict(query(path, "SELECT body, base_body FROM deltas"))
    lengths = {}
    for body in sorted(bases, reverse=True):
        lengths[body] = 1 + lengths.get(bases[body], 0)
    return max(lengths.values())


def file_bytes(path):
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*") if file.is_file())


@pytest.mark.parametrize("seed", range(4))
async def test_random_operations_agree_with_a_dict(no_background, store, path, monkeypatch, seed):
    monkeypatch.setattr(compaction, "MAX_CHAIN_LENGTH", 5)
    monkeypatch.setattr(compaction, "_BATCH_TEXTS", 3)
    chooser = random.Random(seed)
    histories, live, backup, most_deltas = {}, set(), None, 0

    def latest(key):
        return histories[key][max(histories[key])]

    def record(key, result, text):
        histories.setdefault(key, {})[result.document.revision] = text
        live.add(key)

    for _ in range(150):
        key, other = chooser.sample("abc", 2)
        action = chooser.choices(
            ("edit", "rewrite", "meta", "move", "delete", "purge", "truncate", "compact", "backup"),
            (20, 2, 3, 5, 3, 0.5, 1.5, 6, 0.7),
        )[0]
        if action == "rewrite" or key not in histories:
            text = chooser.choice([b"", b"\0", page(chooser, 30)])
            record(key, await store.write_one(Put(at(key), text), AUTHOR), text)
        elif action == "edit":
            texts = [edited(chooser, latest(key)) for _ in range(chooser.randint(1, 3))]
            results = await store.write([Put(at(key), text) for text in texts], AUTHOR)
            for result, text in zip(results, texts, strict=True):
                record(key, result, text)
        elif action == "meta" and key in live:
            update = Update(at(key), meta={"n": [str(chooser.random())]})
            record(key, await store.write_one(update, AUTHOR), latest(key))
        elif action == "move" and key in live and other not in live:
            result, text = await store.write_one(Move(at(key), other), AUTHOR), latest(key)
            histories[other] = histories.get(other, {}) | histories.pop(key)
            live.remove(key)
            record(other, result, text)
        elif action == "delete" and key in live:
            await store.write_one(Delete(at(key)), AUTHOR)
            live.remove(key)
        elif action == "purge":
            await store.write_one(Delete(at(key, "en"), purge=True), AUTHOR)
            live.discard(key)
            del histories[key]
        elif action == "truncate":
            await store.truncate("notes", keep := chooser.randint(1, 12), AUTHOR)
            histories = {key: dict(sorted(old.items())[-keep:]) for key, old in histories.items()}
        elif action == "compact":
            await store.compactor.compact()
            assert await read_history(store) == histories
            most_deltas = max(most_deltas, count(path, "deltas"))
        elif action == "backup" and not backup:
            copied = {key: dict(history) for key, history in histories.items()}
            backup = (await store.backups.create()).path.name, copied, set(live)
        elif action == "backup":
            (name, histories, live), backup = backup, None
            await store.backups.restore(name)
            await store.caches.catch_up()

    await store.compactor.compact()
    assert await read_history(store) == histories
    assert await store.checker.find_problems() == []
    assert (count(path, "bodies"), count(path, "compaction_queue")) == (len(histories), 0)
    assert most_deltas > 10
    assert longest_chain(path) <= 5


async def test_history_is_compacted_in_the_background(store, path):
    texts = await write_versions(store, 120, lines=200)
    await eventually(lambda: count(path, "bodies") == 1)
    [(stored,)] = query(path, "SELECT sum(length(delta)) FROM deltas")
    assert stored < sum(map(len, texts.values())) / 40
    assert longest_chain(path) == compaction.MAX_CHAIN_LENGTH

    latest = (await store.histories.get(at())).latest
    for revision in (1, 50, 51, 119):
        assert (await store.histories.at_revision(latest, revision)).body == texts[revision]
    assert (await store.histories.previous_revision(latest)).body == texts[119]
    [old] = await store.documents.at_revisions([7], with_model=True)
    assert old.body == texts[7]
    assert old.packed_model


async def test_closing_compacts_what_a_short_lived_process_wrote(no_background, path, monkeypatch):
    monkeypatch.setattr(compaction, "_CLOSING_SECONDS", 30)
    async with Store.open(path) as store:
        await write_versions(store, 3)
    assert count(path, "bodies") == 1


def test_a_small_change_anywhere_in_a_large_text_gives_a_small_delta():
    base = random.Random(0).randbytes(3 << 20).hex().encode()
    text = b"A new first line\n" + base[: 1 << 20] + base[(1 << 20) + 50 :]
    delta = deltas.compress(text, base)
    assert len(delta) < 10_000
    assert deltas.decompress(delta, base) == text


async def test_the_chains_of_large_texts_are_shorter(no_background, store, path, monkeypatch):
    texts = await write_versions(store, 20)
    monkeypatch.setattr(compaction, "_CHAIN_BYTES", int(6.5 * len(texts[1])))
    await store.compactor.compact()
    assert longest_chain(path) == 6


async def test_a_revision_limit_erases_deltas_and_leaves_the_rest_readable(store, path):
    await store.collection_configs.configure("notes", lambda old: {"max_revisions": 3})
    texts = {}
    for seed in range(5):
        texts |= await write_versions(store, 2, seed=seed)
        await store.compactor.compact()
    assert await read_history(store) == {"a.md": dict(sorted(texts.items())[-3:])}
    assert (count(path, "bodies"), count(path, "deltas")) == (1, 2)


async def test_no_remaining_row_holds_an_erased_text(no_background, store, path):
    secret = random.Random(1).randbytes(30).hex().encode()
    for text in (b"first " + secret, b"second " + secret, b"third", b"fourth"):
        await store.write_one(Put(at(), text), AUTHOR)
    await store.compactor.compact()
    await store.truncate("notes", 2, AUTHOR)
    [(body, base_body, delta)] = query(path, "SELECT body, base_body, delta FROM deltas")
    assert (body, base_body, deltas.decompress(delta, b"fourth")) == (3, 4, b"third")
    assert query(path, "SELECT text FROM bodies") == [(b"fourth",)]


@pytest.mark.parametrize("interruption", ["purge", "truncate", "restore"])
async def test_a_text_is_not_swapped_if_it_changed_state_while_being_compressed(
    no_background, store, path, monkeypatch, interruption
):
    await put(store, text="first")
    await store.backups.create("first.db")
    await put(store, text="second")
    run = store.writer.run

    async def interrupt_then_run(procedure):
        monkeypatch.setattr(store.writer, "run", run)
        if interruption == "purge":
            await store.purge_collection("notes", AUTHOR)
        elif interruption == "truncate":
            await store.truncate("notes", 1, AUTHOR)
        else:
            await store.backups.restore("first.db")
        return await run(procedure)

    monkeypatch.setattr(store.writer, "run", interrupt_then_run)
    await store.compactor.compact()
    expected = {"purge": [], "truncate": [(b"second",)], "restore": [(b"first",)]}[interruption]
    assert (query(path, "SELECT text FROM bodies"), count(path, "deltas")) == (expected, 0)


async def test_reads_are_right_while_compaction_runs(no_background, store, monkeypatch):
    monkeypatch.setattr(compaction, "_BATCH_TEXTS", 1)
    texts = await write_versions(store, 40)
    compacting = asyncio.create_task(store.compactor.compact())
    while not compacting.done():
        assert await read_history(store) == {"a.md": texts}
    await compacting


async def test_a_restore_into_another_database_renumbers_the_chains(no_background, store, path):
    async with open_store(path.with_name("other.db")) as other:
        texts = await write_versions(other, 4)
        await other.compactor.compact()
        texts |= await write_versions(other, 2, seed=1)
        await other.backups.create("other.db")
    await put(store)
    await store.backups.restore("other.db")
    await store.compactor.compact()
    history = (await read_history(store))["a.md"]
    assert min(history) > 6
    assert list(history.values()) == list(texts.values())
    assert query(path, "SELECT count(base_body) FROM deltas") == [(5,)]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE deltas SET delta = 'rot' WHERE body = 2",
        "UPDATE deltas SET delta = substr(delta, 1, 12) WHERE body = 2",
        "UPDATE deltas SET delta = (SELECT delta FROM deltas WHERE body = 3) WHERE body = 2",
        "UPDATE deltas SET base_body = 1 WHERE body = 2",
        "UPDATE deltas SET base_body = NULL WHERE body = 2",
    ],
)
async def test_a_damaged_delta_is_reported_and_never_served(path, damage):
    async with open_store(path) as store:
        texts = await write_versions(store, 4)
        await store.compactor.compact()
        await tamper(path, damage)
        [problem] = await store.checker.find_problems()
        assert problem.description.startswith("a compressed text that does not match its digest")
        assert not problem.is_repairable
        with pytest.raises(Unavailable, match="revision 2 is damaged"):
            await store.documents.at_revisions([2])
        with pytest.raises(Unavailable, match="failed its integrity check"):
            await store.backups.create()
        assert (await store.documents.at_revisions([3]))[0].body == texts[3]


@asynccontextmanager
async def with_large_history(path):
    """Open an SQLite store with 3 MB of history that no delta makes much smaller."""
    async with Store.open(path) as store:
        for seed in range(30):
            await put(store, text=f"```\n{random.Random(seed).randbytes(100_000).hex()}")
        await put(store)
        await store.compactor.compact()
        assert file_bytes(path) > 3_000_000
        yield store
    assert_consistent(path)


@pytest.mark.parametrize("erasure", ["truncate", "purge", "purge a collection"])
async def test_the_file_shrinks(path, erasure):
    async with with_large_history(path) as store:
        if erasure == "truncate":
            await store.truncate("notes", 1, AUTHOR)
        elif erasure == "purge":
            await store.write_one(Delete(at(), purge=True), AUTHOR)
        else:
            await store.purge_collection("notes", AUTHOR)
        await eventually(lambda: file_bytes(path) < 700_000)


async def test_a_long_read_delays_shrinking_and_blocks_no_write(path):
    async with with_large_history(path) as store:
        async with store.reader.snapshot() as snapshot:
            before = await snapshot.fetch("SELECT * FROM deltas")
            await store.truncate("notes", 1, AUTHOR)
            assert not await store.reader.shrink(0)
            await put(store, "b.md")
            assert await snapshot.fetch("SELECT * FROM deltas") == before
        await eventually(lambda: file_bytes(path) < 700_000)


async def test_the_wal_is_emptied_when_writes_pause(path):
    async with Store.open(path) as store:
        await store.writer.run(
            lambda transaction: transaction.execute(
                "INSERT INTO receipts VALUES ('large', 4e9, zeroblob(2000000))"
            )
        )
        await put(store)
        await eventually(lambda: path.with_name("test.db-wal").stat().st_size == 0)


@pytest.mark.parametrize("erasure", ["truncate", "purge"])
async def test_a_small_erased_text_leaves_the_file_and_the_wal(
    no_background, path, monkeypatch, erasure
):
    def connect_without_secure_delete(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA secure_delete = OFF")  # As most builds of SQLite have it.
        return connection

    def is_on_disk():
        # Reading the file in this process would drop its locks.
        return b"hunter2" in subprocess.check_output(["cat", path, f"{path}-wal"])

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", connect_without_secure_delete)
    monkeypatch.setattr(sqlite_engine, "_KEPT_WAL_SECONDS", 0)
    async with Store.open(path) as store:
        await put(store, text="# Key hunter2\n\n" + "The password is [[hunter2]]. " * 500)
        await store.compactor.compact()
        assert is_on_disk()
        if erasure == "purge":
            await store.write_one(Delete(at(), purge=True), AUTHOR)
        else:
            await put(store)
            await store.truncate("notes", 1, AUTHOR)

        async def compact_and_look():
            await store.compactor.compact()
            return not is_on_disk()

        await eventually(compact_and_look)
