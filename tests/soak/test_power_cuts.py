"""A power cut at any fsync loses no acknowledged write, file or backup, and tears none.

Each scenario runs in a process of its own, which prints its state after each step. Every cut must
recover to the last state printed, or to the next. With syncing off, each scenario must fail.
"""

import ast
import asyncio
import hashlib
import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from storage.backup.backups import stage_backup
from storage.db import sqlite, sqlite_engine
from storage.documents import Delete, Move, Put
from storage.store import Store, StoreOptions
from storage.write import compaction
from tests.support.folders import EDITOR, files_in, texts_in, watching, write
from tests.support.history import create_format_1, read_history
from tests.support.power_cut import build_shim, record_cuts
from tests.support.storage import AUTHOR, at, put


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


async def acknowledge(state):
    print(state, flush=True)
    await asyncio.to_thread(input)


class Database:
    """Creation in a new folder, writes, compaction, truncation and shrinking."""

    name = "new/a.db"

    async def prepare(self, root):
        pass

    async def run(self, root):
        await acknowledge(digest({}))
        async with Store.open(root / self.name) as store:
            large = random.Random(0).randbytes(150_000).hex()
            for step in (
                lambda: put(store, text=large),
                lambda: store.write([Put(at(key), key.encode()) for key in ("a.md", "b")], AUTHOR),
                store.compactor.compact,
                lambda: store.truncate("notes", 1, AUTHOR),
                store.compactor.compact,
                lambda: put(store, text="last"),
            ):
                await step()
                await acknowledge(digest(await read_history(store)))

    async def check(self, root, states):
        async with Store.open(root / self.name) as store:
            assert digest(await read_history(store)) in states, "lost"
            assert await store.checker.find_problems() == []


class Migration(Database):
    """The backup, the migration, the rewrite and the compaction of a database of format 1."""

    name = "a.db"

    async def prepare(self, root):
        self.history = await create_format_1(root / "a.db", is_live=True)

    async def run(self, root):
        await acknowledge("started")
        async with Store.open(root / "a.db") as store:
            await store.rederiver.complete()
            await store.compactor.compact()

    async def check(self, root, states):
        await super().check(root, [digest(self.history)])


class WriteBack:
    """Edits, additions, moves and deletions of a watched folder's files."""

    async def prepare(self, root):
        write(root / "files", {"a.md": "first", "b.md": "doomed"})

    async def run(self, root):
        async with Store.open(root / "a.db") as store, watching(store, root / "files"):
            await acknowledge(repr(await texts_in(store)))
            for change in (
                Put(at("a.md"), b"second"),
                Put(at("new/deep/c.md"), b"added"),
                Move(at("a.md"), "renamed.md"),
                Move(at("renamed.md"), "moved/a.md"),
                Delete(at("b.md")),
            ):
                await store.write_one(change, EDITOR)
                await acknowledge(repr(await texts_in(store)))

    async def check(self, root, states):
        def visible_files():
            found = files_in(root / "files").items()
            return {key: text for key, text in found if not Path(key).name.startswith(".")}

        def assert_old_or_new(texts):
            for key in {*texts, *old, *new}:
                assert texts.get(key) in (old.get(key), new.get(key)), "lost"
            assert len(texts) >= min(len(old), len(new)), "lost"

        old, new = map(ast.literal_eval, (states[0], states[-1]))
        assert_old_or_new(visible_files())
        async with Store.open(root / "a.db") as store, watching(store, root / "files"):
            assert await texts_in(store) == visible_files()
            assert_old_or_new(visible_files())


class Backups:
    """Backups into a folder whose parents do not exist yet, and a restore."""

    async def prepare(self, root):
        async with Store.open(root / "a.db") as store:
            await put(store, text="first")

    async def run(self, root):
        options = StoreOptions(backup_folder=root / "new/nested/backups")
        async with Store.open(root / "a.db", options) as store:
            for step in (
                store.sweep,
                lambda: store.backups.create("first.db"),
                lambda: put(store, text="second"),
                lambda: store.backups.restore("first.db"),
            ):
                await step()
                names = [backup.path.name for backup in await store.backups.list_all()]
                await acknowledge(repr((names, await texts_in(store))))

    async def check(self, root, states):
        (names, old), (_, new) = map(ast.literal_eval, (states[0], states[-1]))
        found = list((root / "new/nested/backups").glob("*.db"))
        assert set(names) <= {backup.name for backup in found}, "lost"
        for backup in found:
            async with stage_backup(backup, root / "a.db"):  # This verifies it.
                pass
        async with Store.open(root / "a.db") as store:
            assert await texts_in(store) in (old, new), "lost"


SCENARIOS = {scenario.__name__: scenario for scenario in (Database, Migration, WriteBack, Backups)}


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    return build_shim(tmp_path_factory.mktemp("shim"))


async def check_cuts(name, shim, folder, unsynced=""):
    """Run a scenario, recover from each cut in its folder, and return how many there were."""
    scenario, root = SCENARIOS[name](), folder / "root"
    root.mkdir()
    await scenario.prepare(root)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, __file__, name, root, unsynced]
    states, cuts = await record_cuts(command, root, shim, environment)
    cuts = [cut for cut in cuts if cut.acknowledged]
    for cut in cuts:
        shutil.rmtree(root)
        cut.write_to(root)
        await scenario.check(root, states[cut.acknowledged - 1 : cut.acknowledged + 1])
    return len(cuts)


@pytest.mark.parametrize("name", SCENARIOS)
async def test_every_cut_recovers(name, shim, tmp_path, figures):
    figures(cuts=(cuts := await check_cuts(name, shim, tmp_path)))
    assert cuts > 5


@pytest.mark.parametrize(
    ("name", "unsynced"), [("Database", "commits"), ("WriteBack", "files"), ("Backups", "files")]
)
async def test_data_is_lost_with_syncing_off(name, unsynced, shim, tmp_path):
    with pytest.raises(AssertionError, match=r"^lost"):
        await check_cuts(name, shim, tmp_path, unsynced)


if __name__ == "__main__":
    scenario_name, root_name, unsynced_part = sys.argv[1:]
    compaction._DELAY_SECONDS = 3600
    if unsynced_part == "commits":
        sqlite.make_durable = sqlite_engine.make_durable = lambda database: database.execute(
            "PRAGMA synchronous = NORMAL"
        )
    elif unsynced_part == "files":
        os.fsync = lambda descriptor: None
    asyncio.run(SCENARIOS[scenario_name]().run(Path(root_name)))
