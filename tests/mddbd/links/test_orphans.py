from random import Random

import pytest

from storage.links import orphans, queries
from tests.support import vault_generator
from tests.support.links import NOTES, add_all, links


async def test_an_orphan_has_no_link_from_another_live_document(client):
    await add_all(
        client,
        {
            "self.md": "# A\n[[self]] [here](#a) [[Other name]] ![[embedded]] [[a/same]]",
            "aliased.md": "---\naliases: [Other name]\n---\n`[[in code]]`",
            "embedded.md": "",
            "in code.md": "",
            "a/same.md": "[up](../)",
            "a/index.md": "",
            "b/same.md": "",
            "deleted.md": "[[b/same]]",
        },
    )
    await client.add("embedded.md", lang="de")
    await client.ok("delete", **NOTES, key="deleted.md")
    keys = ["b/same.md", "in code.md", "self.md"]
    assert await links(client, kind="orphans") == NOTES | {"orphans": keys}
    assert (await links(client, kind="orphans", key_prefix="b/"))["orphans"] == keys[:1]
    page = (await client.rest("links?collection=notes&kind=orphans&limit=1&offset=1")).json
    assert page == NOTES | {"orphans": keys[1:2], "nextOffset": 2}
    assert (await client.rest("links?collection=notes&kind=orphans&key=self.md")).status == 400


@pytest.mark.parametrize("seed", range(4))
async def test_orphans_are_the_documents_without_backlinks(client, monkeypatch, seed):
    notes = vault_generator.generate(Random(seed), 20)
    unlinked = {f"more/{key}": "" for key in notes}
    await add_all(client, {key: note.text for key, note in notes.items()} | unlinked)
    backlinks = (await client.ok("links", **NOTES, kind="backlinks", limit=1000))["backlinks"]
    expected = sorted({*notes, *unlinked} - {link["toKey"] for link in backlinks})
    assert 0 < len(expected) < 40
    monkeypatch.setattr(queries, "_PAGE_SIZE", 3)
    assert (await links(client, kind="orphans"))["orphans"] == expected
    monkeypatch.setattr(orphans, "_MANY_DOCUMENTS", 0)
    assert (await links(client, kind="orphans"))["orphans"] == expected


async def test_a_large_collection_has_the_same_orphans(client, monkeypatch):
    await add_all(
        client,
        {
            "a/self.md": "[1](self.md) [2](../a/self.md) [3](b.md) [4](../up.md) [5](/root.md)",
            "a/b.md": "[both](./both.md)",
            "A/b.md": "",
            "a/both.md": "[itself](./both.md)",
            "a/root.md": "",
            "root.md": "",
            "up.md": "",
            "gone.md": "[lost](lost.md)",
            "lost.md": "",
        },
    )
    await client.ok("delete", **NOTES, key="gone.md")
    expected = ["a/b.md", "a/root.md", "a/self.md", "lost.md"]
    assert (await links(client, kind="orphans"))["orphans"] == expected
    monkeypatch.setattr(orphans, "_MANY_DOCUMENTS", 0)
    assert (await links(client, kind="orphans"))["orphans"] == expected
    assert (await links(client, kind="orphans", key_prefix="a/"))["orphans"] == expected[:3]
