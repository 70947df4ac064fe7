"""The origins of imported documents, and how a watcher takes them over."""

import sqlite3
from contextlib import closing

import pytest

from storage.db.schema import MIGRATIONS, for_sqlite
from storage.documents import KEEP, Author, Delete, Move, Put, SetExpiry, Timestamps, Update
from storage.errors import Conflict, NotFound
from storage.folders.importer import ImportSource
from storage.folders.provenance import source_name
from storage.read.deltas import decompress
from tests.support.folders import opened, texts_in, wait_for_texts, watched, watching, write
from tests.support.storage import AUTHOR, at, put, query

IMPORT = Author("tester", "cli")
FOLDER = ImportSource("/folder", "notes")


async def import_files(store, texts, source=FOLDER, author=IMPORT):
    puts = [Put(at(k), text.encode(), KEEP, KEEP, skip_unchanged=True) for k, text in texts.items()]
    return await store.folders.importer.store(source, puts, author)


async def import_line(store, text, meta, expires_at=None):
    line = Put(at(), text, meta, skip_unchanged=True, timestamps=Timestamps(expires_at=expires_at))
    [stored] = await store.folders.importer.store(FOLDER, [line], IMPORT)
    return stored


@pytest.mark.parametrize(
    "edit", [Update(at(), b"mine"), Update(at(), meta={}), SetExpiry(at(), None)], ids=repr
)
async def test_an_export_replaces_its_own_values_but_no_edit(store, edit):
    await import_line(store, b"one", {"by": ["one"]}, 4 * 10**9)
    assert (await import_line(store, b"two", {"by": ["two"]}, 5 * 10**9)).kind == "updated"
    await store.write_one(edit, AUTHOR)
    head = store.log.head
    assert (await import_line(store, b"two", {"by": ["two"]}, 5 * 10**9)).is_kept
    assert store.log.head == head


async def test_deletes_and_moves_are_undone_only_on_request(store):
    files = {"a.md": "a", "cafe\u0301.md": "b", "c.md": "c"}
    await import_files(store, files)
    await store.write_one(Delete(at()), AUTHOR)
    await store.write_one(Move(at("caf\xe9.md"), "moved.md"), AUTHOR)
    await store.write_one(Move(at("c.md"), "d.md"), AUTHOR)
    await store.write_one(Delete(at("d.md")), AUTHOR)
    assert [stored.is_kept for stored in await import_files(store, files)] == [True] * 3
    assert await texts_in(store) == {"moved.md": "b"}
    results = await import_files(store, files, FOLDER._replace(overwrite=True))
    assert [stored.kind for stored in results] == ["added", "updated", "added"]
    assert await texts_in(store) == files
    assert not any(stored.is_kept for stored in await import_files(store, files))


async def test_a_purged_or_pruned_document_is_imported_again(store):
    await import_files(store, files := {"a.md": "a", "b.md": "b"})
    await store.write_one(Delete(at(), purge=True), AUTHOR)
    await store.folders.importer.prune(FOLDER, {"b.md": False}, IMPORT)
    assert [stored.kind for stored in await import_files(store, files)] == ["added"] * 2


async def test_an_expired_document_returns_unless_the_api_set_its_ttl(path):
    now = [1000]
    async with opened(path, clock=lambda: now[0]) as store:
        await import_line(store, b"text", {}, 1010)
        now[0] = 2000
        assert (await import_line(store, b"text", {}, 9000)).kind == "added"
        await store.write_one(SetExpiry(at(), 10), AUTHOR)
        now[0] = 3000
        assert (await import_line(store, b"text", {}, 9000)).is_kept


@pytest.mark.parametrize("passing", ["", "---\nstatus: draft\ntags: [a\n---\n"])
@pytest.mark.parametrize(("value", "expected"), [("draft", "done"), ("final", "final")])
async def test_explicit_meta_outlasts_an_empty_or_invalid_text(store, passing, value, expected):
    await import_files(store, {"a.md": "---\nstatus: draft\n---\n"})
    await store.write_one(Update(at(), meta={"status": ["done"]}), AUTHOR)
    await import_files(store, {"a.md": passing})
    await store.write_one(Update(at(), ttl=1000), AUTHOR)
    await store.truncate("notes", 0, AUTHOR)
    await import_files(store, {"a.md": f"---\nstatus: {value}\n---\nrepaired"})
    assert (await store.documents.get(at())).meta == {"status": [expected]}


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_undoing_an_ignore_rule_restores_explicit_meta_and_age(path, root, caplog):
    write(root, files := {"a.md": "a", "b.md": "b"})
    async with opened(path) as store:
        tagged = Put(at(), b"a", {"by": ["me"]}, timestamps=Timestamps(added_at=1000))
        await store.write_one(tagged, AUTHOR)
        async with watching(store, root):
            write(root, {".gitignore": "a.md"})
            await wait_for_texts(store, {"b.md": "b"})
            write(root, {".gitignore": ""})
            await wait_for_texts(store, files)
            document = await store.documents.get(at())
    assert (document.meta, document.added_at) == ({"by": ["me"]}, 1000)
    assert "ignore rules deleted 1 of its documents" in caplog.text


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_a_file_takes_over_the_document_with_an_equivalent_key(path, root):
    write(root, files := {"cafe\u0301.md": "file"})
    async with opened(path) as store:
        added = await put(store, "caf\xe9.md", "mine")
        async with watching(store, root):
            copy = {f"cafe\u0301.conflict-{added.revision}.md": "mine"}
            assert await texts_in(store) == files | copy
            assert (await store.documents.get(at("caf\xe9.md"))).number == added.number


async def test_an_edit_is_recognized_without_any_history(store):
    await import_files(store, {"a.md": "1", "caf\xe9.md": "1"})
    await store.write_one(Update(at(), meta={"by": ["me"]}), AUTHOR)
    await put(store, "caf\xe9.md", "mine")
    await store.truncate("notes", 0, AUTHOR)
    await import_files(store, {"a.md": "2", "cafe\u0301.md": "2"})
    assert await texts_in(store) == {"a.md": "2", "caf\xe9.md": "mine"}


async def test_a_moved_folder_updates_its_documents_and_origins_stay_bounded(store, path):
    for turn in range(20):
        [stored] = await import_files(store, {"a.md": str(turn)}, ImportSource(f"/{turn}", "notes"))
    assert "imported from /18" in stored.warning
    assert query(path, "SELECT count(*) FROM import_origins") == [(16,)]
    await store.write_one(Delete(at(), purge=True), AUTHOR)
    assert query(path, "SELECT count(*) FROM import_origins") == [(0,)]


async def test_a_retry_with_the_same_idempotency_key_gets_the_first_result(store):
    author = IMPORT._replace(idempotency_key="import")
    first = await import_files(store, {"a.md": "a", "": "bad"}, author=author)
    assert await import_files(store, {"a.md": "a", "": "bad"}, author=author) == first
    request = (FOLDER, {"a.md": False}, IMPORT._replace(idempotency_key="prune"))
    for _ in range(2):
        assert (await store.folders.importer.prune(*request)).deleted == ["a.md"]


async def test_no_other_write_takes_over_a_hidden_history(store):
    await import_files(store, {"a.md": "secret", "b.md": "b"})
    await store.folders.importer.prune(FOLDER, {"a.md": True}, IMPORT)
    for takeover in (Put(at(), b"new"), Move(at("b.md"), "a.md")):
        with pytest.raises(Conflict, match="hidden history"):
            await store.write_one(takeover, AUTHOR)
    [refused] = await import_files(store, {"a.md": "new"}, ImportSource("/other", "notes"))
    assert "hidden history" in refused.error
    with pytest.raises(NotFound):
        await store.histories.get(at())
    assert await store.documents.at_revisions([1]) == []
    await store.write_one(Delete(at(lang="en"), purge=True), AUTHOR)
    await put(store)
    assert (await store.histories.get(at())).length == 1


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_imported_documents_follow_their_files_once_watched(path, root):
    names = ("changed.md", "gone.md", "ignored.md", "edited.md", "edited and gone.md", "page.txt")
    async with opened(path) as store:
        await import_files(
            store, dict.fromkeys(names, "old"), ImportSource(source_name(root), "notes")
        )
        await import_files(store, {"other.md": "other"})
        edit = await put(store, "edited.md", "mine")
        await put(store, "edited and gone.md", "mine")
        files = {"changed.md": "new", "edited.md": "new"}
        write(root, files | {"ignored.md": "old", ".gitignore": "ignored.md"})
        kept = {"other.md": "other", "page.txt": "old", "edited and gone.md": "mine"}
        copy = {f"edited.conflict-{edit.revision}.md": "mine"}
        async with watching(store, root):
            assert await texts_in(store) == files | kept | copy
            (root / "changed.md").unlink()
            await wait_for_texts(store, {"edited.md": "new"} | kept | copy)
            write(root, {".gitignore": "edited.md"})
            await wait_for_texts(store, {"ignored.md": "old"} | kept)
            await store.write_one(Delete(at("other.md")), AUTHOR)


def downgrade_to_format_1(path):
    """Keeps the rows and columns that format 1 has."""
    with closing(
        sqlite3.connect(old := path.with_name("old.db"), isolation_level=None)
    ) as database:
        for statement in for_sqlite(MIGRATIONS[:1]):
            database.execute(statement)
        database.execute("ATTACH ? AS new", (str(path),))
        tables = "SELECT name FROM main.sqlite_master WHERE type = 'table'"
        for (table,) in database.execute(tables).fetchall():
            columns = ", ".join(row[1] for row in database.execute(f"PRAGMA table_info({table})"))
            columns = columns.replace("is_wiki", "kind")
            database.execute(f"DELETE FROM main.{table}")
            database.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
        deltas = "SELECT body, base_body, delta FROM new.deltas ORDER BY body DESC"
        for body, base_body, delta in database.execute(deltas).fetchall():
            texts = dict(database.execute("SELECT * FROM main.bodies"))
            text = decompress(delta, texts.get(base_body))
            database.execute("INSERT INTO main.bodies VALUES (?, ?)", (body, text))
        [(application,)] = database.execute("PRAGMA new.application_id")
        database.execute(f"PRAGMA application_id = {application}")
        database.execute("PRAGMA user_version = 1")
        database.execute("PRAGMA main.journal_mode = WAL")
    return old


@pytest.mark.sqlite_only("the old format is made in a file")
async def test_imports_of_format_1_are_distinguished_from_edits(path):
    async with opened(path) as store:
        await import_files(store, dict.fromkeys(("a.md", "edited.md", "gone.md"), "old"))
        await put(store, "edited.md", "mine")
        await put(store, "added.md", "mine")
    async with opened(downgrade_to_format_1(path)) as store:
        results = await import_files(store, dict.fromkeys(("a.md", "edited.md", "added.md"), "new"))
        assert [stored.is_kept for stored in results] == [False, True, True]
        page, _ = await store.folders.importer.list_page(FOLDER, "")
        known = {imported.key: imported.is_source_known for imported in page}
        assert known == {"a.md": True, "edited.md": False, "gone.md": False}


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_what_format_1_left_readable_is_gone_before_serving(path, root):
    write(root, dict.fromkeys(("a.md", "stuck.md", "secret.md"), "file"))
    async with opened(path) as store:
        await import_files(store, {"stuck.md": "imported"})
        async with watching(store, root):
            (root / "secret.md").unlink()
            await wait_for_texts(store, {"a.md": "file", "stuck.md": "file"})
    query(path, "DELETE FROM folder_files WHERE key = 'stuck.md'")
    (root / "stuck.md").unlink()
    write(root, {"secret.md": "file", ".gitignore": "secret.md"})

    async with opened(old := downgrade_to_format_1(path)) as store, store.folders.watching():
        assert query(old, "SELECT key FROM documents WHERE is_ignored != 0") == [("secret.md",)]
    async with watched(old) as store:
        assert await texts_in(store) == {"a.md": "file"}
