"""In any vault, any move leaves every link pointing at the same document, and the code alone."""

from random import Random

import pytest

from tests.support import vault_generator

VAULT = {"collection": "vault"}
NOTES = 12
MOVES = 8


async def texts_of(client):
    return {each["key"]: each["contentMd"] for each in await client.ok("search", **VAULT)}


def links_in(notes, texts):
    """Where each link leads, and where Obsidian takes it, by its note and its line."""
    return {
        (key, line): [
            vault_generator.destination(key, each, path, notes) for each in (style, "wiki")
        ]
        for key, note in notes.items()
        for line, style, path in note.links(texts[key])
    }


async def assert_listed(client, links, key):
    listed = await client.tool("get_links", **VAULT, kind="outgoing", limit=1000)
    assert {(each["key"], each["line"]): each.get("to_key") for each in listed["outgoing"]} == {
        place: to for place, (to, _) in links.items()
    }
    broken = (await client.tool("get_links", **VAULT, limit=1000))["broken"]
    assert [(each["key"], each["line"]) for each in broken] == sorted(
        place for place, (to, _) in links.items() if to is None
    )
    backlinks = (await client.tool("get_links", **VAULT, key=key, limit=1000))["backlinks"]
    assert {(each["key"], each["line"]) for each in backlinks} == {
        place for place, (to, _) in links.items() if to == key != place[0]
    }


@pytest.mark.parametrize("seed", range(12))
async def test_moves_keep_every_link(client, seed):
    random = Random(seed)
    notes = vault_generator.generate(random, NOTES)
    texts = {key: note.text for key, note in notes.items()}
    documents = [{"key": key, "contentMd": text} for key, text in texts.items()]
    await client.ok("add-batch", **VAULT, documents=documents)

    for _ in range(MOVES):
        before, old_texts = links_in(notes, texts), texts
        old = new = random.choice(list(notes))
        while new == old or not vault_generator.is_free(new, notes.keys() - {old}):
            new = vault_generator.random_key(random)
        await assert_listed(client, before, old)

        moved = await client.tool("move_document", **VAULT, key=old, new_key=new)

        notes[new] = notes.pop(old)
        texts = await texts_of(client)
        after = links_in(notes, texts)
        renamed = {key: key for key in old_texts} | {old: new}
        for (key, line), (to, in_obsidian) in before.items():
            now, now_in_obsidian = after[renamed[key], line]
            # A broken link may be mended by the move, but leads to no other document.
            assert now == renamed[to] if to else now in (None, new), (old, new, key, line)
            if to and to == in_obsidian:
                assert now_in_obsidian == now, (old, new, key, line)
        changed = [key for key in sorted(texts) if key != new and texts[key] != old_texts[key]]
        assert [each["key"] for each in moved["rewritten"]] == changed
