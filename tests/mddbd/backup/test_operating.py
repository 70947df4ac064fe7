"""Scheduled backups, downloads, uploads and deletion, and the backup before a migration."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from storage.backup.copy import copy_database
from storage.backup.offline import restore_offline
from storage.db import sqlite, sqlite_engine
from storage.db.file_locks import is_backup
from storage.errors import Unavailable
from storage.store import Store, StoreOptions
from tests.support.accounts import AUTH, log_in, register
from tests.support.client import restore
from tests.support.format_samples import sample_path
from tests.support.storage import query
from tests.support.waiting import eventually


async def names(client):
    return [backup["name"] for backup in (await client.ok("backups"))["backups"]]


def files_in(folder):
    return sorted(path.name for path in folder.iterdir())


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone(), sorted(database.iterdump())


@pytest.fixture
def old_database(tmp_path):
    (tmp_path / "old").mkdir()
    path = shutil.copy(sample_path(1), tmp_path / "old" / "live.db")
    with closing(sqlite3.connect(path)) as sample:
        sample.execute("PRAGMA journal_mode = WAL")
    return path


async def test_the_schedule_deletes_only_its_own_oldest_backups(tmp_path):
    now, folder = 1.8e9, tmp_path / "backups"
    options = StoreOptions(backup_interval=3600, backup_keep=2, clock=lambda: now)
    async with Store.open(tmp_path / "a.db", options) as store:
        await store.backups.create("scheduled-1.db")
        for _ in range(2):
            now += 1
            await store.backup_schedule.back_up()
        (folder / "scheduled-1800000002.db").unlink()
        shutil.copy2(sample_path(1), folder / "scheduled-1800000002.db")  # A person's own file.
    await copy_database(tmp_path / "a.db", tmp_path / "copy.db")
    async with Store.open(tmp_path / "copy.db", options) as copy:  # It shares the folder.
        now += 10
        await copy.backup_schedule.back_up()
    assert len(files_in(folder)) == 4
    async with Store.open(tmp_path / "a.db", options) as store:
        for _ in range(3):
            now += 1
            await store.backup_schedule.back_up()
        kept = [int(name[10:-3]) % 100 for name in files_in(folder)]
        assert kept == [1, 2, 12, 14, 15]
        assert await store.backup_schedule.status() == (now, False, False)
        now += 7200
        assert (await store.backup_schedule.status()).is_overdue


async def test_health_and_metrics_follow_a_schedule_that_fails_and_recovers(start, tmp_path):
    (blocker := tmp_path / "backups").write_text("A file in the folder's place.")
    client = await start(backup_interval=0.2, backup_keep=1)
    health = await eventually(lambda: client.ok("health"), lambda found: "problems" in found)
    assert (health["problems"], health.get("lastBackupAgeSeconds")) == (["backup_failing"], None)
    assert "backups" in (await client.ok("health/causes"))["causes"]["backup_failing"]
    assert b"mddb_backup_failing 1" in (await client.send("GET", f"{client.rest_url}/metrics")).body
    blocker.unlink()
    health = await eventually(lambda: client.ok("health"), lambda found: "problems" not in found)
    assert health["lastBackupAgeSeconds"] >= 0
    assert (
        b"\nmddb_backup_age_seconds "
        in (await client.send("GET", f"{client.rest_url}/metrics")).body
    )


async def test_an_admin_sets_a_schedule_which_lasts_unless_a_setting_overrides_it(start):
    async def put(**fields):
        return await client.rest("backup-schedule", fields, method="PUT")

    client = await start()
    assert "nextAt" not in await client.ok("backup-schedule")
    assert (await put(intervalSeconds=59)).status == 400
    assert (await put(intervalSeconds=3600, keep=2)).json["fixedBy"] == []
    done = await eventually(lambda: client.ok("backup-schedule"), lambda now: "lastGoodAt" in now)
    assert (await client.ok("backup-schedule"))["nextAt"] - done["lastGoodAt"] in range(3599, 3660)
    await client.stop()
    client = await start(backup_interval=0)
    assert (await put(intervalSeconds=60)).status == 409
    overridden = (await put(keep=3)).json
    assert (overridden["intervalSeconds"], overridden["fixedBy"]) == (0, ["MDDB_BACKUP_INTERVAL"])
    await client.stop()
    client = await start()
    stored = await client.ok("backup-schedule")
    assert (stored["intervalSeconds"], stored["keep"], len(await names(client))) == (3600, 3, 1)


async def test_an_owner_without_the_setting_keeps_as_many_backups_as_the_daemon(start):
    client = await start(backup_keep=30)
    await client.rest("backup-schedule", {"intervalSeconds": 3600}, method="PUT")
    await client.stop()
    assert (await (await start()).ok("backup-schedule"))["keep"] == 30


async def test_a_restart_makes_no_backup_before_it_is_due(start):
    client = await start(backup_interval="1h")
    await eventually(lambda: client.ok("health"), lambda found: "lastBackupAgeSeconds" in found)
    await client.stop()
    client = await start(backup_interval="1h")
    await client.ok("backup", to="mine.db")  # It would wait for a scheduled one.
    assert len(await names(client)) == 2


async def test_a_request_waits_for_a_scheduled_backup_and_precedes_its_retention(tmp_path):
    async with Store.open(tmp_path / "a.db", StoreOptions(backup_keep=1)) as store:
        await store.backup_schedule.back_up()
        [oldest] = files_in(tmp_path / "backups")
        await asyncio.gather(store.backup_schedule.back_up(), store.backups.restore(oldest))
    kinds = [name.partition("-")[0] for name in files_in(tmp_path / "backups")]
    assert kinds == ["before", "scheduled"]


@pytest.mark.parametrize("table", ["audit_events", "users"])
async def test_damage_to_the_log_or_to_the_accounts_does_not_lose_the_other(start, tmp_path, table):
    admin = await log_in(await start(**AUTH, path=(path := tmp_path / "a.db"), database_url=None))
    await admin.ok("backup", to="early.db")
    await register(admin)
    await admin.stop()
    [(page,)] = query(path, f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'")
    [(page_size,)] = query(path, "PRAGMA page_size")
    with path.open("r+b") as file:
        file.seek((page - 1) * page_size)
        file.write(b"\xff" * page_size)

    await restore_offline(path, "early.db", StoreOptions(), with_accounts=False)

    has_user = bool(query(path, "SELECT 1 FROM users WHERE name = 'ann'"))
    has_event = bool(query(path, "SELECT 1 FROM audit_events WHERE action = 'account.register'"))
    assert (has_user, has_event) == (table != "users", table == "users")


async def test_a_backup_is_downloaded_deleted_uploaded_and_restored(either_client, tmp_path):
    client = either_client
    await client.add("a.md", "large " * 300_000)
    made = (await client.rest("backup?to=first.db")).json
    assert all(isinstance(value, str) for value in made.values())
    download = await client.rest("backups/first.db")
    assert download.body == (tmp_path / "backups" / "first.db").read_bytes()
    assert (await client.rest("backups/first.db", method="DELETE")).status == 200
    assert "lastBackupAgeSeconds" not in await client.ok("health")
    await client.add("a.md", "changed")

    uploaded = await client.rest("backups/again.db", download.body, method="PUT")
    assert (uploaded.status, uploaded.json["size"]) == (200, len(download.body))
    assert (await client.rest("backups/again.db", b"other", method="PUT")).status == 409
    assert files_in(tmp_path / "backups") == ["again.db"]
    assert (tmp_path / "backups" / "again.db").stat().st_mode & 0o777 == 0o600
    await restore(client, "again.db")
    assert (await client.ok("get", collection="notes", key="a.md"))["contentMd"].startswith("large")


async def test_a_bad_upload_leaves_nothing(start, tmp_path):
    good = sample_path(1).read_bytes()
    client = await start(max_backup_upload_bytes=len(good))

    async def endless():
        for _ in range(len(good) // 1000 + 100):
            yield b"x" * 1000

    altered = good.replace(b"The keeper follows", b"The keeper fellows")
    for body in (b"", b"# Markdown", good[: len(good) // 2], altered):
        assert (await client.rest("backups/new.db", body, method="PUT")).status == 400
    async with client.session.put(f"{client.rest_url}/v1/backups/new.db", data=endless()) as answer:
        assert answer.status == 413
    for name in ("..%2Fnew.db", ".hidden"):
        assert (await client.rest(f"backups/{name}", b"x", method="PUT")).status == 400
    assert files_in(tmp_path / "backups") == []


async def test_a_file_that_is_no_backup_is_not_listed_served_or_deleted(client, tmp_path):
    await client.ok("backup", to="real.db")
    folder = tmp_path / "backups"
    (folder / "notes.txt").write_text("Private.")
    (folder / "cut.db").write_bytes((folder / "real.db").read_bytes()[:8192])
    (folder / "latest.db").symlink_to("real.db")
    assert await names(client) == ["real.db"]
    for name in ("notes.txt", "cut.db", "missing.db"):
        for method in ("GET", "DELETE"):
            assert (await client.rest(f"backups/{name}", method=method)).status == 404
    assert (await client.rest("backups/latest.db", method="DELETE")).status == 400
    assert len(files_in(folder)) == 4


async def test_a_migration_first_makes_one_backup_in_the_old_format(old_database):
    for _ in range(2):
        async with Store.open(old_database):
            pass
    [backup] = old_database.with_name("backups").iterdir()
    assert (backup.name, is_backup(backup)) == ("before-format-2.db", True)
    assert dump(backup) == dump(sample_path(1))


async def test_without_room_for_the_backup_nothing_is_migrated(old_database):
    before = old_database.read_bytes()
    old_database.with_name("backups").write_text("A file in the folder's place.")
    with pytest.raises(Unavailable, match=r"left unchanged.*MDDB_BACKUP_DIR"):
        async with Store.open(old_database):
            pass
    assert old_database.read_bytes() == before
    async with Store.open(old_database, StoreOptions(backup_before_migration=False)):
        pass


async def test_a_migration_that_fills_the_disk_leaves_no_backup(old_database, monkeypatch):
    migrate = sqlite.migrate

    async def migrate_on_a_full_disk(connection, version):
        await connection.execute("PRAGMA max_page_count = 1")
        await migrate(connection, version)

    monkeypatch.setattr(sqlite_engine, "migrate", migrate_on_a_full_disk)
    with pytest.raises(Unavailable, match="free some space"):
        async with Store.open(old_database):
            pass
    assert files_in(old_database.with_name("backups")) == []
    assert dump(old_database) == dump(sample_path(1))
