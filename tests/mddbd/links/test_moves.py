import asyncio

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import Caller
from mddbd.operations.documents.move import MoveDocument, move_document
from tests.support.client import ToolFailed
from tests.support.links import NOTES, add_all, links


async def move(client, key, new_key, **arguments):
    return await client.tool("move_document", **NOTES, key=key, new_key=new_key, **arguments)


async def read_text(client, key, **arguments):
    return (await client.ok("get", **NOTES, key=key, **arguments))["contentMd"]


async def test_a_move_keeps_the_history_and_is_immediately_searchable(either_client):
    client = either_client
    await client.add(text="A draft.")
    await client.add(text="Bees swarm.", meta={"tag": "x"})
    await client.add("b.md", "[[a]]")
    assert await move(client, "a.md", "new/hive.md", expected_revision=2) == NOTES | {
        "key": "new/hive.md",
        "lang": "en",
        "old_key": "a.md",
        "revision": 4,
        "rewritten": [{"key": "b.md"}],
    }
    assert await read_text(client, "new/hive.md", revision=1) == "A draft."
    for query, prefix, key in [("swarm", "new/", "new/hive.md"), ("hive", "b", "b.md")]:
        found = await client.tool("full_text_search", query=query, key_prefix=prefix)
        assert [hit["document"]["key"] for hit in found["results"]] == [key]
    assert (await client.ok("get", **NOTES, key="new/hive.md"))["meta"] == {"tag": ["x"]}
    with pytest.raises(ToolFailed, match=r"moved to 'new/hive\.md'"):
        await move(client, "a.md", "c.md")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[[Old#Part|alias]]", "[[Né (2) b#Part|alias]]"),
        ("![[a/Old.md]]", "![[b/Né (2) b.md]]"),
        ("[[./Old]]", "[[../b/Né (2) b]]"),
        ("[Old](Old.md 'Old.md')", "[Old](../b/Né%20%282%29%20b.md 'Old.md')"),
        ("[x](<Old.md#Part>)", "[x](<../b/Né (2) b.md#Part>)"),
        ("[x]: /a/Old", "[x]: /b/Né%20%282%29%20b"),
        ("---\nup: '[[Old]]'\n---\n", "---\nup: '[[Né (2) b]]'\n---\n"),
    ],
)
async def test_a_link_keeps_its_style(client, before, after):
    await add_all(client, {"a/Old.md": "", "a/from.md": before})
    await move(client, "a/Old.md", "b/Né (2) b.md")
    assert await read_text(client, "a/from.md") == after


async def test_a_link_that_still_resolves_is_not_rewritten(client):
    await add_all(client, {"a/Note.md": "", "from.md": "[[note]]"})
    assert (await move(client, "a/Note.md", "b/Note.md"))["rewritten"] == []


async def test_a_move_captures_no_link_to_another_document(client):
    await add_all(client, {"a/Note.md": "", "x.md": "", "a/from.md": "[[Note]] [x](Note.md)"})
    await move(client, "x.md", "Note.md")
    assert await read_text(client, "a/from.md") == "[[a/Note]] [x](./Note.md)"


async def test_the_moved_document_still_finds_its_attachments_and_itself(client):
    await client.add("a/x.md", "![](i.png) ![[i.png]] [x](src/) [x](gone.md) [x](x.md#a) [x](#a)")
    await move(client, "a/x.md", "b/y.md")
    assert await read_text(client, "b/y.md") == (
        "![](../a/i.png) ![[i.png]] [x](../a/src/) [x](../a/gone.md) [x](y.md#a) [x](#a)"
    )


async def test_one_translation_moves_with_the_links_that_lead_to_it(client):
    for lang in ("en", "de"):
        await client.add(lang=lang)
        await client.add("from.md", "[[a]]", lang=lang)
    await move(client, "a.md", "z.md", lang="de")
    assert [await read_text(client, "from.md", lang=lang) for lang in ("en", "de")] == [
        "[[a]]",
        "[[z]]",
    ]


@pytest.mark.parametrize(
    ("new_key", "message"),
    [("C#.md", r"line 2 of 'c\.md'"), ("x" * 60 + ".md", r"'c\.md'.*MDDB_MAX_DOCUMENT_BYTES")],
)
async def test_a_move_that_cannot_keep_a_link_changes_nothing(start, new_key, message):
    client = await start(max_document_bytes=100)
    await add_all(client, {"a.md": "", "b.md": "[x](a.md)", "c.md": "Text\n[[a]] [[a]]"})
    with pytest.raises(ToolFailed, match=message):
        await move(client, "a.md", new_key)
    assert (await client.tool("list_changes"))["head"] == 3


async def test_a_long_list_of_rewritten_documents_is_truncated(client):
    await add_all(client, {"a.md": ""} | {f"weekly notes/{n}.md": "[[a]]" for n in range(200)})
    moved = await move(client, "a.md", "b.md")
    assert moved["truncated"]
    assert "200 other documents" in moved["hint"]
    assert len((await links(client, "b.md", limit=1000))["backlinks"]) == 200


async def test_concurrent_moves_and_edits_lose_nothing(client):
    numbers = range(10)
    await add_all(client, {f"{n}.md": "" for n in numbers})
    await client.add("hub.md", "".join(f"[[{n}]]\n" for n in numbers))
    edits = [[{"action": "append", "text": f"Line {n}"}] for n in numbers[:5]]
    await asyncio.gather(
        *(client.tool("edit_document", **NOTES, key="hub.md", edits=batch) for batch in edits),
        *(move(client, f"{n}.md", f"new {n}.md") for n in numbers),
    )
    assert set((await read_text(client, "hub.md")).splitlines()) == {
        *(f"[[new {n}]]" for n in numbers),
        *(edit["text"] for [edit] in edits),
    }


@pytest.mark.sqlite_only("only guest processes send idempotency keys")
async def test_a_move_retried_with_its_idempotency_key_returns_the_same_result(client, tmp_path):
    await add_all(client, {"a.md": "", "b.md": "[[a]]"})
    request = MoveDocument(**NOTES, key="a.md", new_key="c.md")
    caller = Caller("mcp", "wr", idempotency_key="once")
    async with SharedDatabase.open(Settings(path=tmp_path / "test.db")) as database:
        first = await database.call(move_document, request, caller)
        assert await database.call(move_document, request, caller) == first
    assert [document.key for document in first.rewritten] == ["b.md"]
