import asyncio

import pytest

from storage.links.extract import MAX_LINKS
from tests.support.access_databases import SETTINGS, clone_database
from tests.support.links import NOTES, add_all, links
from tests.support.samples import COLLECTION


async def test_a_document_has_outgoing_links_and_backlinks(either_client):
    client = either_client
    text = "# A\n[[b#Two]]\n[[b#Three]]\n[x](gone.md)\n![](a.png) [up](#a)"
    await add_all(client, {"a.md": text, "sub/b.md": "## Two\n\n[back](../a.md)"})
    assert await links(client, "a.md") == NOTES | {
        "outgoing": [
            {"line": 2, "target": "b#Two", "to_key": "sub/b.md"},
            {"line": 3, "target": "b#Three", "to_key": "sub/b.md", "missing": "anchor"},
            {"line": 4, "target": "gone.md", "missing": "document"},
            {"line": 5, "target": "a.png", "missing": "attachment"},
            {"line": 5, "target": "#a", "to_key": "a.md"},
        ],
        "backlinks": [{"key": "sub/b.md", "line": 3, "target": "../a.md"}],
    }
    assert [link["line"] for link in (await links(client))["broken"]] == [3, 4, 5]
    assert (await links(client, key_prefix="sub/"))["broken"] == []
    into_folder = await links(client, key_prefix="sub/", kind="backlinks")
    assert [(link["key"], link["line"]) for link in into_folder["backlinks"]] == [
        ("a.md", 2),
        ("a.md", 3),
    ]
    response = await client.rest("links?collection=notes&key=a.md&kind=backlinks")
    assert response.json["backlinks"] == [
        {"key": "sub/b.md", "line": 3, "target": "../a.md", "toKey": "a.md"}
    ]


@pytest.mark.parametrize(
    ("source", "link", "to"),
    [
        ("a/from.md", "[[Top]]", "Top.md"),
        ("a/from.md", "[x](Top.md)", "a/Top.md"),
        ("a/from.md", "[[./Top]]", "a/Top.md"),
        ("a/from.md", "[x](/top)", "Top.md"),
        ("long/from.md", "[[note]]", "long/Note.md"),
        ("a/from.md", "[[Note]]", "a/b/Note.md"),
        ("long/deep/from.md", "[[Note]]", "b/Note.md"),
        ("a/from.md", "[[b/Note]]", "b/Note.md"),
        ("a/from.md", "[[./Note]]", None),
        ("a/from.md", "[[ng/Note]]", None),
        ("a/from.md", "[[Nickname]]", "Top.md"),
    ],
)
async def test_a_link_resolves_among_documents_with_the_same_name(client, source, link, to):
    keys = ["Top.md", "a/Top.md", "b/Note.md", "a/b/Note.md", "long/Note.md"]
    await add_all(client, dict.fromkeys(keys, "---\naliases: [Nickname]\n---\n") | {source: link})
    [found] = (await links(client, source))["outgoing"]
    assert found.get("to_key") == to


async def test_broken_links_are_the_outgoing_links_with_a_missing_target(client):
    good = ["a", "A", "a.markdown", "x/a", "b.md.md", "C", "e\u0301"]
    bad = ["a.md", "y/a", "./a", "b", "b.md", "y", "d"]
    text = " ".join(f"[[{target}]] []({target})" for target in good + bad)
    await add_all(client, dict.fromkeys(["x/a.markdown", "b.md.md", "c", "é.md"], "") | {"f": text})
    missing = [link for link in (await links(client, "f"))["outgoing"] if "missing" in link]
    assert (await links(client, "f", kind="broken"))["broken"] == missing
    assert [link["target"] for link in missing[::2]] == bad


async def test_anchors_by_text_slug_block_and_id(client):
    target = '# Set up: C++\n## Linux\n## Linux\nText ^b1\n\n<a id="old"></a>\n\n```\n# Code\n```'
    good = ["Set up C", "set-up-c", "Set up: C++#Linux", "linux-1", "^b1", "old"]
    bad = ["Code", "linux-2", "^b2"]
    await add_all(client, {"t.md": target, "a.md": " ".join(f"[[t#{a}]]" for a in good + bad)})
    assert [link["target"] for link in (await links(client))["broken"]] == [f"t#{a}" for a in bad]


async def test_links_to_what_the_collection_cannot_hold_are_never_broken(client):
    await client.add(text="![](/a.png) ![](../b.pdf) [x](src/) [x](../out.md) [x](run.py#L1)")
    assert (await links(client))["broken"] == []


async def test_a_link_prefers_its_own_language_and_stays_in_its_collection(client):
    await client.add("b.md")
    await client.add("b.md", lang="de")
    await client.add("c.md", collection="other")
    for lang in ("de", "fr"):
        await client.add(text="[[b]] [[c]]", lang=lang)
    listed = (await links(client, kind="outgoing"))["outgoing"]
    assert [(link["lang"], link.get("to_key"), link.get("to_lang")) for link in listed] == [
        ("de", "b.md", "de"),
        ("de", None, None),
        ("fr", "b.md", None),
        ("fr", None, None),
    ]


async def test_links_follow_every_kind_of_write(client):
    async def broken():
        return [link["target"] for link in (await links(client))["broken"]]

    await client.add(text="[[b]]")
    await client.ok("update", **NOTES, key="a.md", meta={"tag": "x"})
    assert await broken() == ["b"]
    await client.add("b.md")
    assert await broken() == []
    await client.ok("delete", **NOTES, key="b.md")
    assert await broken() == ["b"]
    await client.add(text="No links.")
    assert await broken() == []
    await client.tool("restore_revision", **NOTES, key="a.md", revision=1)
    assert await broken() == ["b"]
    await client.ok("delete", **NOTES, key="a.md")
    assert await broken() == []
    await client.add(text="[[c]]")
    await client.ok("delete-collection", **NOTES)
    assert "empty" in (await links(client))["hint"]


@pytest.mark.parametrize("key", ["hub.md", None])
async def test_pages_within_the_budget_give_every_link_once(start, key):
    client = await start(mcp_max_result_bytes=16_384)
    await add_all(client, {"hub.md": "[[gone]]\n" * 1100, "spoke.md": "[[hub#gone]]\n" * 1100})
    lines, offset = [], 0
    while offset is not None:
        page = await links(client, key, limit=1000, offset=offset)
        assert client.result_bytes <= 16_384
        assert [] not in page.values()
        kinds = ("outgoing", "backlinks", "broken")
        lines += [link["line"] for kind in kinds for link in page.get(kind, [])]
        offset = page.get("next_offset")
    assert lines == [*range(1, 1101)] * 2


async def test_too_many_links_are_stored_with_a_warning(client):
    [warning] = (await client.add(text="[[a]]\n\n" * (MAX_LINKS + 1)))["warnings"]
    assert "split the document" in warning


async def test_a_write_warns_of_the_links_that_it_breaks(client):
    async def warning_of(route, key, **fields):
        return "".join((await client.ok(route, **NOTES, key=key, **fields)).get("warnings", []))

    text = "---\nslug: one\n---\n# Part\n\n[[gone]] [up](#part)\n"
    assert await warning_of("add", "a.md", contentMd=text) == ""
    await client.add("b.md", "[[a#Part]] [[a#Never]]\n[x](/one/)")
    assert await warning_of("add", "a.md", contentMd=text + "More.") == ""
    assert await warning_of("add", "a.md", contentMd=text + "[[new]]") == (
        "a.md: a link in it is now broken: 'new' at line 7 (no such document)"
    )
    assert await warning_of("update", "a.md", contentMd=text.replace("# Part", "# Other")) == (
        "a.md: a link in it is now broken: '#part' at line 6 (no such anchor); "
        "a link to it is now broken: 'a#Part' at line 1 of 'b.md'"
    )
    assert await warning_of("add", "a.md", contentMd=text.replace(": one", ": two")) == (
        "a.md: a link to it is now broken: '/one/' at line 2 of 'b.md'"
    )
    assert "2 links to it are now broken" in await warning_of("delete", "a.md")


@pytest.mark.parametrize(
    ("old", "new", "link", "is_broken"),
    [
        ("# Part", "# Other", "[[a#Part]]", True),
        ("# Part", "# New\n\n# Part", "[[a#Part]]", False),
        ("# Part\n\n# Part", "# Part", "[x](a.md#part-1)", True),
        ("# Part {#one}", "# Part {#two}", "[x](a.md#one)", True),
        ("Text. ^block", "Text.", "[[a#^block]]", True),
        ("A[^n]\n\n[^n]: Note.", "A", "[x](a.md#fn:n)", True),
        ("---\naliases: [old]\n---\n", "---\naliases: [new]\n---\n", "[[old]]", True),
        ("---\naliases: [old]\n---\n# Part", "---\naliases: [old]\n---\n", "[[old#Part]]", True),
    ],
)
async def test_updates_of_notes_without_links_warn_of_those_to_them(
    client, old, new, link, is_broken
):
    await add_all(client, {"a.md": old, "b.md": link, "c.md": "# Part", "d.md": "# Part"})
    updates = {"c.md": "# Other", "a.md": new, "d.md": "# Other"}

    written = await asyncio.gather(
        *(client.ok("add", **NOTES, key=key, contentMd=text) for key, text in updates.items())
    )

    assert ["warnings" in document for document in written] == [False, is_broken, False]


async def test_an_agent_is_warned_of_the_mistaken_links_in_a_new_document(client):
    await client.add("b.md", "# Part")
    text = "[[Planned]] ![](later.png) [x](b.md#part)\n[x](typo.md) [[b#Prat]]"
    added = await client.tool("add_document", **NOTES, key="a.md", content_md=text)
    assert added["warnings"] == [
        "a.md: 2 links in it are now broken: 'typo.md' at line 2 (no such document), "
        "'b#Prat' at line 2 (no such anchor)"
    ]


async def test_a_restored_text_warns_of_targets_that_have_moved(client):
    await add_all(client, {"a.md": "[[b]]", "b.md": ""})
    await client.tool("move_document", **NOTES, key="b.md", new_key="c.md")
    restored = await client.tool("restore_revision", **NOTES, key="a.md", revision=1)
    assert "'b' at line 1" in restored["warnings"][0]


async def test_a_caller_who_cannot_read_learns_of_no_broken_link(access_databases, start, tmp_path):
    client = await start(path=await clone_database(access_databases.full, tmp_path), **SETTINGS)
    for caller, is_warned in (("admin", True), ("blind writer", False)):
        writer, document = (
            client.using(access_databases.keys[caller]),
            {"collection": COLLECTION, "key": "new.md"},
        )
        await writer.ok("add", **document, contentMd="Text.")
        written = await writer.ok("add", **document, contentMd="[[gone]]")
        assert ("warnings" in written) is is_warned
