"""In a random vault, any move keeps every link's target, and leaves code blocks unchanged."""

from random import Random

import pytest

from tests.support import vault_generator

VAULT = {"collection": "vault"}
NOTES = 12
MOVES = 8


async def read_texts(client):
    return {
        document["key"]: document["contentMd"] for document in await client.ok("search", **VAULT)
    }


def resolve_links(notes, texts):
    """Map each (note, line) to its link's target, in the link's own style and as Obsidian does."""
    return {
        (key, line): [
            vault_generator.destination(key, syntax, path, notes) for syntax in (style, "wiki")
        ]
        for key, note in notes.items()
        for line, style, path in note.links(texts[key])
    }


async def assert_listed(client, links, key):
    listed = await client.tool("get_links", **VAULT, kind="outgoing", limit=1000)
    assert {(link["key"], link["line"]): link.get("to_key") for link in listed["outgoing"]} == {
        location: target for location, (target, _) in links.items()
    }
    broken = (await client.tool("get_links", **VAULT, limit=1000))["broken"]
    assert [(link["key"], link["line"]) for link in broken] == sorted(
        location for location, (target, _) in links.items() if target is None
    )
    backlinks = (await client.tool("get_links", **VAULT, key=key, limit=1000))["backlinks"]
    assert {(link["key"], link["line"]) for link in backlinks} == {
        location for location, (target, _) in links.items() if target == key != location[0]
    }


@pytest.mark.parametrize("seed", range(12))
async def test_moves_keep_every_link(client, seed):
    random = Random(seed)
    notes = vault_generator.generate(random, NOTES)
    texts = {key: note.text for key, note in notes.items()}
    documents = [{"key": key, "contentMd": text} for key, text in texts.items()]
    await client.ok("add-batch", **VAULT, documents=documents)

    for _ in range(MOVES):
        before, old_texts = resolve_links(notes, texts), texts
        old = new = random.choice(list(notes))
        while new == old or not vault_generator.is_free(new, notes.keys() - {old}):
            new = vault_generator.random_key(random)
        await assert_listed(client, before, old)

        moved = await client.tool("move_document", **VAULT, key=old, new_key=new)

        notes[new] = notes.pop(old)
        texts = await read_texts(client)
        after = resolve_links(notes, texts)
        folder_urls = {
            (key, line)
            for key, note in notes.items()
            for line, style, path in note.links(texts[key])
            if style != "wiki"
            and str(after[key, line][0]).endswith("index.md")
            and not path.lower().endswith(("index", ".md"))
        }
        renamed = {key: key for key in old_texts} | {old: new}
        for (key, line), (target, in_obsidian) in before.items():
            now, now_in_obsidian = after[renamed[key], line]
            # A broken link may be repaired by the move, but leads to no other document.
            assert now == renamed[target] if target else now in (None, new), (old, new, key, line)
            # On a site, the URL of an index page is its folder's, which Obsidian cannot follow.
            if target and target == in_obsidian and (renamed[key], line) not in folder_urls:
                assert now_in_obsidian == now, (old, new, key, line)
        changed = [key for key in sorted(texts) if key != new and texts[key] != old_texts[key]]
        assert [document["key"] for document in moved["rewritten"]] == changed
