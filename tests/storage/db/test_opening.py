import pytest

from storage.db.file_locks import AlreadyOwned
from storage.errors import Unavailable
from storage.store import Store
from tests.support.storage import at, put, query

pytestmark = pytest.mark.sqlite_only("it tests the database's file")


async def open_error(path):
    with pytest.raises(Unavailable) as refused:
        async with Store.open(path):
            pass
    return str(refused.value)


async def test_a_database_opens_again_as_it_was_left(path):
    async with Store.open(path) as store:
        written, identity = await put(store), store.log.identity
    async with Store.open(path) as store:
        assert await store.documents.get(at()) == written
        assert (store.log.identity, store.log.head) == (identity, 1)


async def test_every_commit_is_synced(store):
    async with store._engine.transaction() as transaction:
        assert await transaction.fetch("PRAGMA journal_mode") == [("wal",)]
        assert await transaction.fetch("PRAGMA synchronous") == [(2,)]


async def test_a_file_has_one_owner_by_whichever_name(store, path):
    link = path.with_name("link.db")
    link.symlink_to(path)
    with pytest.raises(AlreadyOwned):
        async with Store.open(link):
            pass


async def test_a_newer_format_is_refused_untouched(path):
    async with Store.open(path):
        pass
    query(path, "PRAGMA user_version = 999")
    before = path.read_bytes()
    assert "newer release" in await open_error(path)
    assert path.read_bytes() == before


async def test_another_program_s_database_is_refused_untouched(path):
    query(path, "CREATE TABLE theirs (a)")
    before = path.read_bytes()
    assert "another program" in await open_error(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"x", b"# Notes\n", b"# Notes\n" * 1000], ids=len)
async def test_a_file_that_is_no_database_is_refused_untouched(path, content):
    path.write_bytes(content)
    assert "not an mddbd database" in await open_error(path)
    assert path.read_bytes() == content


async def test_a_path_that_cannot_hold_a_database_is_named(path):
    path.write_text("")
    assert str(path) in await open_error(path / "under-a-file.db")
    assert "is a folder" in await open_error(path.parent)
