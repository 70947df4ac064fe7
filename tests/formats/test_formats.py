"""A database of every format opens intact, on both engines, and holds what was put in it."""

import hashlib
import shutil
import sqlite3
from contextlib import closing

import pytest

from storage.backup.copy import copy_database
from storage.db.schema import MIGRATIONS, for_postgres, for_sqlite
from tests.support.format_samples import CENTURY, FIRST, NOTES, PASSWORD, SECOND, sample_path
from tests.support.waiting import eventually

DIGESTS = {1: "87b141c4ff5a3d66", 2: "1606f232f84a752d"}
"""The digest of each format's statements, which can never change once a database has run them."""
HIVES = NOTES | {"key": "hives.md", "lang": "en"}

pytestmark = pytest.mark.parametrize("number", range(1, len(MIGRATIONS) + 1))


@pytest.fixture(params=["sqlite", "postgres"])
async def opened(request, number, start, tmp_path):
    path = shutil.copy(sample_path(number), tmp_path / "sample.db")
    with closing(sqlite3.connect(path)) as sample:
        sample.execute("PRAGMA journal_mode = WAL")  # Makes it a live database, and not a backup.
    settings = {"path": path, "deleted_retention": CENTURY, "change_retention": CENTURY}
    if request.param == "postgres":
        settings["database_url"] = request.getfixturevalue("postgres").url()
        await copy_database(path, settings["database_url"])
        path.unlink()
    return lambda **more: start(**settings, **more)


def test_a_migration_is_never_edited(number):
    migration = [MIGRATIONS[number - 1]]
    words = " ".join([*for_sqlite(migration), *for_postgres(migration)]).split()
    assert hashlib.sha256(" ".join(words).encode()).hexdigest()[:16] == DIGESTS[number]


def test_the_sample_is_of_its_format_and_uses_every_table(number):
    with closing(
        sqlite3.connect(f"{sample_path(number).as_uri()}?immutable=1", uri=True)
    ) as sample:
        assert sample.execute("PRAGMA user_version").fetchone() == (number,)
        for (table,) in sample.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            assert sample.execute(f"SELECT 1 FROM {table}").fetchone(), table


async def test_documents_and_their_history(opened):
    client = await opened()
    hives = await client.ok("get", **HIVES)
    assert (hives["contentMd"], hives["title"]) == (SECOND, "Hives")
    assert hives["meta"] == {"tags": ["bees"], "owner": ["keepers"]}
    assert (await client.ok("get", **HIVES, revision=1))["contentMd"] == FIRST
    assert (await client.ok("get", **HIVES | {"lang": "de"}))["contentMd"] == "# Bienenstöcke"
    assert (await client.ok("get", **NOTES, key="queen.md"))["expiresAt"] > 3e9
    assert (await client.ok("get", collection="files", key="file.md"))["title"] == "From a file"

    [link] = (await client.tool("get_links", **NOTES, key="queen.md"))["backlinks"]
    assert link["key"] == "hives.md"
    changes = (await client.tool("list_changes", **NOTES, after=0))["changes"]
    assert {"moved", "deleted"} <= {change["kind"] for change in changes}
    restored = await client.ok("revisions/restore", **NOTES, key="gone.md", revision=6)
    assert restored["contentMd"] == "Deleted, and not purged."
    assert restored["revision"] > max(change["position"] for change in changes)


async def test_collection_and_server_config_survives(opened):
    client = await opened()
    [hit] = (await client.ok("fts", **NOTES, query="colony"))["results"]
    assert hit["document"]["key"] == "hives.md"
    assert b'"buzz"' in (await client.rest("stopwords", params=NOTES)).body
    assert b"Of bees." in (await client.rest("collection-config", params=NOTES)).body
    refused = await client.rest("add", NOTES | {"key": "a.md", "meta": {"tags": ["1", "2"]}})
    assert (refused.status, "tags" in refused.json["error"]) == (400, True)
    assert [webhook["url"] for webhook in await client.ok("webhooks")] == [
        "http://receiver.invalid/"
    ]
    assert (await client.ok("embedding-configs/spare"))["provider"] == "ollama"


async def test_a_queued_job_is_completed(opened):
    client = await opened()
    await eventually(
        lambda: client.ok("bulk-ingest-jobs"),
        lambda listed: listed["jobs"][0]["status"] == "completed",
    )
    await client.ok("get", collection="jobs", key="late.md")


async def test_passwords_keys_and_grants(opened):
    client = await opened()
    keys = [await client.ok("get", collection="keys", key=name) for name in ("api", "mcp")]
    await client.stop()
    client = await opened(auth_enabled=True, auth_jwt_secret="s" * 32)
    token = (await client.ok("auth/login", username="keeper", password=PASSWORD))["token"]
    for secret in (token, *(key["contentMd"] for key in keys)):
        stats = await client.using(secret).tool("get_stats")
        assert [collection["name"] for collection in stats["collections"]] == ["notes"]


@pytest.mark.needs_extra("embeddings")
async def test_vectors(opened):
    client = await opened(embedding_provider="local")
    found = await client.ok("vector-search", **NOTES, query="royal insect reproduction", topK=1)
    assert [hit["document"]["key"] for hit in found["results"]] == ["queen.md"]
    assert (await client.ok("vector-reindex", **NOTES))["embedded"] == 0
