"""A server in read mode applies no retention."""

import pytest

from config.settings import Settings
from mddbd.database.local import open_local_database
from storage.documents import Delete
from storage.store import Store
from tests.support.storage import AUTHOR, at, put, query


@pytest.mark.sqlite_only("it ages the rows in the file")
@pytest.mark.parametrize(
    ("modes", "is_kept"),
    [
        ({"mode": "read"}, True),
        ({"mcp_stdio": True, "mcp_mode": "read"}, True),
        ({"mode": "read", "api_mode": "wr"}, False),
    ],
    ids=str,
)
async def test_retention_applies_only_if_a_transport_can_write(tmp_path, modes, is_kept):
    async with Store.open(path := tmp_path / "a.db") as store:
        await put(store)
        await store.write_one(Delete(at()), AUTHOR)
    query(path, "UPDATE documents SET deleted_at = deleted_at - 100 * 86400")
    query(path, "UPDATE changes SET at = at - 100 * 86400")

    async with open_local_database(Settings(path=path, **modes), is_command=False) as owner:
        await owner._context.store.sweep()

    assert bool(query(path, "SELECT 1 FROM bodies")) == is_kept
    assert bool(query(path, "SELECT 1 FROM changes WHERE position = 1")) == is_kept
