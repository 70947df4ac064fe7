"""Two databases with the same accounts, which differ only in one private collection."""

import asyncio
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.http import jwt
from mddbd.operations.base import Caller
from mddbd.rest.routes import ROUTES
from storage.auth.accounts import Credential
from storage.backup.copy import copy_database
from storage.db.file_locks import side_path
from tests.support.accounts import PASSWORD
from tests.support.oauth import authorize
from tests.support.postgres import query_postgres, url_for
from tests.support.samples import (
    COLLECTION,
    PROVIDER,
    REACHABLE,
    STORED_ONLY,
    VALUES,
    WEBHOOK_SECRET,
    call,
    create_sample_backup,
    create_sample_job,
    create_sample_proposal,
    create_sample_session,
    fill,
)
from tests.support.storage import query

SETTINGS = {
    "auth_enabled": True,
    "auth_jwt_secret": "s" * 32,
    "git_webhook_secret": WEBHOOK_SECRET,
    "mcp_toolsets": "all",
    "mcp_subscriptions": True,
    **PROVIDER,
    **REACHABLE,
}
OTHER_COLLECTION = "wasps"
GRANTS = {
    "admin": {"collection": "*", "admin": True},
    "reader": {"collection": COLLECTION, "read": True},
    "blind writer": {"collection": COLLECTION, "write": True},
    "other writer": {"collection": OTHER_COLLECTION, "read": True, "write": True},
    "other admin": {"collection": OTHER_COLLECTION, "admin": True},
    "spare": {"collection": OTHER_COLLECTION, "read": True},
}
OAUTH_CONSENTS = {
    "reading client": ("read", ["*"]),
    "other client": ("write", [OTHER_COLLECTION]),
    "spare-client": ("read", [OTHER_COLLECTION]),
}
"""The OAuth clients of the admin, whose own rights must never show through."""
for_every_route = pytest.mark.parametrize("route", ROUTES, ids=lambda r: f"{r.method} {r.path}")


@dataclass
class AccessDatabases:
    full: Path
    """The database with the collection that the samples name."""
    bare: Path
    """The database without it, which has had as many writes to another collection."""
    keys: dict
    own_values: dict


async def make_accounts(database):
    keys = {None: None}
    await call(database, "create_group", name=VALUES["group"])
    for name, grant in GRANTS.items():
        await call(database, "register", username=name, password=PASSWORD)
        await call(database, "grant_to_user", username=name, **grant)
        user = await call(database, "login", username=name, password=PASSWORD)
        found = await call(
            database, "verify_credentials", credentials=[Credential("", name, user.token_subject)]
        )
        caller = Caller("python", "wr", found.admissions[0].principal)
        keys[name] = (await call(database, "create_api_key", caller)).key
        if name == "admin":  # Only a token may do everything.
            keys[name] = jwt.issue(user, Settings(**SETTINGS)).text
            spare_hash = (await call(database, "create_api_key", caller)).key_hash
            for client, consent in OAUTH_CONSENTS.items():
                keys[client] = (await authorize(database, caller, client, *consent)).access_token
    model = {"provider": "voyage", "api_url": PROVIDER["embedding_api_url"], "api_key": STORED_ONLY}
    await call(database, "create_embedding_config", id="spare", **model)
    reading = await call(database, "create_key", name="r", collections=[COLLECTION], read_only=True)
    other = await call(database, "create_key", name="o", collections=[OTHER_COLLECTION])
    spare = {"key": (await call(database, "create_key", name="spare")).fingerprint}
    own_values = {"delete_api_key": {"key_hash": spare_hash}, "delete_key": spare}
    keys |= {"reading key": reading.key, "other key": other.key}
    return keys, own_values | {"disable_key": spare}


async def make_databases(folder):
    full, bare = folder / "full.db", folder / "bare.db"
    async with SharedDatabase.open(Settings(path=full)) as database:
        keys, own_values = await make_accounts(database)
    shutil.copy(full, bare)
    async with SharedDatabase.open(Settings(path=full)) as database:
        await fill(database)
        own_values |= await create_sample_proposal(database)
        await create_sample_job(database)
        await create_sample_session(database)
        head = (await call(database, "list_changes")).head
        await call(
            database, "add_document", collection=OTHER_COLLECTION, key="a.md", content_md="A swarm."
        )
    async with SharedDatabase.open(Settings(path=bare)) as database:
        for _ in range(head):
            await call(database, "add_document", collection="elsewhere", key="other.md")
        await call(
            database, "add_document", collection=OTHER_COLLECTION, key="a.md", content_md="A swarm."
        )
    for path in (full, bare):  # Or embedding would change them while they are compared.
        async with SharedDatabase.open(Settings(path=path, **PROVIDER)) as database:
            for collection in (await call(database, "get_stats")).collections:
                await call(database, "vector_reindex", collection=collection.name)
            await call(database, "full_text_search", query="swarm")  # Waits for the index.
    return AccessDatabases(full, bare, keys, own_values)


@pytest.fixture(scope="session")
def access_databases(tmp_path_factory):
    return asyncio.run(make_databases(tmp_path_factory.mktemp("access")))


async def clone_database(source, folder):
    """Copy a database with its index and its backups to the engine under test. Return its path."""
    create_sample_backup(source, folder)
    path = folder / source.name
    shutil.copytree(side_path(source, ".derived") / "text", side_path(path, ".derived") / "text")
    if url := url_for(path):
        await copy_database(source, url)
        [(identity,)] = query(source, "SELECT identity FROM store")
        query_postgres(url, f"UPDATE store SET identity = '{identity}'")
    else:
        shutil.copy(source, path)
    return path
