from random import Random

import pytest

from storage.links import queries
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
    orphans = ["b/same.md", "in code.md", "self.md"]
    assert await links(client, kind="orphans") == NOTES | {"orphans": orphans}
    assert (await links(client, kind="orphans", key_prefix="b/"))["orphans"] == orphans[:1]
    page = (await client.rest("links?collection=notes&kind=orphans&limit=1&offset=1")).json
    assert page == NOTES | {"orphans": orphans[1:2], "nextOffset": 2}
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
