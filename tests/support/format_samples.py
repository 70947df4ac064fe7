"""Make the sample database of the current format, once: `python -m tests.support.format_samples`.

Never regenerate a released sample: its value is that the release wrote it.
"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from config.settings import Settings
from mddbd.database.local import open_local_database
from mddbd.operations.base import Caller
from storage.auth.accounts import Credential
from storage.db.schema import MIGRATIONS
from tests.support.oauth import authorize
from tests.support.samples import IMAGE, call, create_sample_proposal
from tests.support.wire import PROJECT_ROOT

CENTURY = "36500d"
PASSWORD = "correct horse"
NOTES = {"collection": "notes"}
FIRST = "---\r\ntags: [bees]\r\n---\r\n# Hives\r\n\r\nA swarm\0 leaves with the [[queen]].\r\n"
SECOND = FIRST + "\r\nThe keeper follows it.\r\n"
FAR_FUTURE = 4e9


def sample_path(number):
    return PROJECT_ROOT / "tests" / "formats" / f"format-{number}.db"


async def _add_documents(database):
    def add(key, text, **fields):
        return call(database, "add_document", **NOTES, key=key, content_md=text, **fields)

    await add("hives.md", FIRST)
    await add("hives.md", SECOND, meta={"owner": ["keepers"]})
    await add("hives.md", "# Bienenstöcke", lang="de")
    await add("monarch.md", "# Queen\n\nShe lays the eggs.", ttl=2_000_000_000)
    await call(database, "move_document", **NOTES, key="monarch.md", new_key="queen.md")
    await add("gone.md", "Deleted, and not purged.")
    once = Caller("python", "wr", idempotency_key="once")
    await call(database, "delete_document", once, **NOTES, key="gone.md")
    batch = [{"key": "wax.md"}, {"key": "honey.md"}]
    await call(database, "add_batch", collection="pantry", documents=batch)
    await call(database, "import_attachments", collection="pantry", contents={"a/jar.png": b"jar"})
    await call(database, "move_document", collection="pantry", key="a/", new_key="b/")
    await call(database, "add_synonym", **NOTES, term="colony", synonyms=["swarm"])
    await call(database, "add_stopwords", **NOTES, words=["buzz"])
    await call(database, "set_collection_config", **NOTES, description="Of bees.", max_revisions=9)
    await call(database, "set_schema", **NOTES, schema={"properties": {"tags": {"maxItems": 1}}})
    await call(database, "import_files", **NOTES, source="/imported", texts={"imported.md": "Wax"})
    await call(database, "import_attachments", **NOTES, contents={"comb.png": IMAGE})
    await call(database, "vector_reindex", **NOTES)
    await call(database, "add_document", collection="pantry", key="honey.md", content_md="Sweet")


async def _add_accounts(database):
    await call(database, "ensure_admin", username="admin", password=PASSWORD)
    await call(database, "register", username="keeper", password=PASSWORD)
    await call(database, "create_group", name="keepers", members=["keeper"])
    await call(database, "grant_to_group", group_name="keepers", **NOTES, read=True)
    user = await call(database, "login", username="keeper", password=PASSWORD)
    found = await call(
        database, "verify_credentials", credentials=[Credential("", "keeper", user.token_subject)]
    )
    keeper = Caller("python", "wr", found.admissions[0].principal)
    await call(database, "logout", keeper, token_id="0" * 32, token_expires_at=int(FAR_FUTURE))
    identity = {"issuer": "https://provider.invalid", "subject": "1", "reserved_name": "admin"}
    await call(database, "sign_in_identity", **identity, name="visitor", groups=[])
    await authorize(database, keeper, "agent", "read", ["notes"])
    keys = {
        "api": await call(database, "create_api_key", keeper),
        "mcp": await call(database, "create_key", name="agent", collections=["notes"]),
    }
    for name, made in keys.items():  # They open nothing but this sample.
        await call(database, "add_document", collection="keys", key=name, content_md=made.key)


async def _add_work_in_progress(database):
    accepted = await create_sample_proposal(database, "pantry")
    await call(database, "accept_proposal", **accepted["accept_proposal"])
    await create_sample_proposal(database, "larder")
    await call(database, "submit_job", collection="jobs", documents=[{"key": "late.md"}])
    # An event that never occurs, so that nothing is ever sent.
    hook = {"url": "http://receiver.invalid/", "events": ["ops.panic_recovered"]}
    await call(database, "register_webhook", **hook)
    await call(database, "create_embedding_config", id="spare", provider="ollama")
    session = {"session_id": "session"}
    details = {"owner": "local", "negotiated": "{}", "expires_at": FAR_FUTURE, "limit": 1}
    await call(database, "open_mcp_session", **session, **details)
    for kind, value in (("subscribe", "mddb://notes"), ("message", "{}")):
        await call(
            database, "amend_mcp_session", **session, kind=kind, value=value, limits=(9, 999)
        )


async def _fill(path):
    (files := path.with_name("files")).mkdir()
    (files / "file.md").write_text("# From a file\n\n![](comb.png)")
    (files / "comb.png").write_bytes(IMAGE)
    for name in ("index.md", "index.de.md", "index.ja.md", "file.de.md", "file.ja.md"):
        (files / name).write_text("---\naliases: [/start/]\n---\n")
    settings = Settings(path=path, embedding_provider="local")
    async with open_local_database(
        settings, is_command=True
    ) as database:  # So that the job stays queued.
        await _add_documents(database)
        await _add_accounts(database)
        await _add_work_in_progress(database)
        await call(database, "bind_folders", paths={b"files": bytes(files)}, lang=None)
        await call(database, "wait_for_folders")
        await call(database, "create_backup")
        await call(database, "set_backup_schedule", interval_seconds=0, keep=3)


def make():
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(_fill(path := Path(folder) / "sample.db"))
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("UPDATE folders SET path = ?", (b"/nonexistent/files",))
            # Rows that last only moments, unless their process dies.
            database.execute("INSERT INTO errands SELECT 'errand', id, '{}', NULL FROM tasks")
            database.execute(
                "INSERT INTO folder_outbox SELECT collection, key, stamp, NULL, NULL, NULL "
                "FROM folder_files"
            )
            database.execute(
                "INSERT INTO git_remotes VALUES ('site', '/nonexistent/site.git', '', '', '', "
                "'en', 0, '{}', 0)"
            )
            database.execute(
                "INSERT INTO git_outbox VALUES ('site', 0, 't', 'me', 1, 1, 'a.md', NULL, ?, NULL)",
                (b"Deleted.",),
            )
            database.execute(
                "INSERT INTO git_attributions SELECT max(revision), ?, 'keeper', 1, 'Add a file' "
                "FROM revisions",
                ("0" * 40,),
            )
            of_empty_text = "FROM deltas WHERE body IN (SELECT body FROM revisions WHERE size = 0)"
            database.execute(f"INSERT INTO compaction_queue SELECT body, base_body {of_empty_text}")
            database.execute(f"INSERT INTO bodies SELECT body, x'' {of_empty_text}")
            database.execute(f"DELETE {of_empty_text}")
            database.execute("VACUUM INTO ?", (str(sample_path(len(MIGRATIONS))),))


if __name__ == "__main__":
    make()
