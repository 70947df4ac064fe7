"""Resuming an event stream on a copy of the database whose history has since diverged."""

import shutil

import pytest

from tests.support.events import following

pytestmark = pytest.mark.sqlite_only("it copies the database's file")


async def test_an_id_of_a_diverged_history_is_a_gap(start, tmp_path):
    client = await start()
    await client.add("shared.md")
    await client.stop()
    shutil.copy(tmp_path / "test.db", tmp_path / "copy.db")
    original, copy = await start(), await start(path=tmp_path / "copy.db")
    async with following(original) as stream:
        shared = stream.last_id
        await original.add("lost.md")
        await stream.next()
    for key in ("a.md", "b.md"):
        await copy.add(key)

    async with following(copy, stream.last_id) as resumed:
        assert (await resumed.next())["event"] == "gap"
    for last_id in (shared, f"{shared[:8]}-1"):  # The latter is as earlier releases sent it.
        async with following(copy, last_id) as resumed:
            assert (await resumed.next())["key"] == "a.md"
