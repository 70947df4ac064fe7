import json

import pytest

from tests.support.client import ToolFailed

NOTES = {"collection": "notes"}
GUIDE = "---\ntitle: Field guide\naliases: [Handbook]\n---\n"
GUIDE += "# Bees\nBuzz.\n## Wax\nSoft.\n# Ants\nSmall.\n"


def texts(result):
    return [part.get("content_md", part.get("contentMd")) for part in result["documents"]]


async def test_keys_and_sections_come_in_order_and_a_failure_costs_no_other(either_client):
    client = either_client
    await client.add("a.md", GUIDE)
    await client.add("C#/b.md", "# Ants\nMany.\n")
    keys = [
        "a.md#Bees#Wax",
        "gone.md",
        "C#/b.md",
        "C#/b.md#ants",
        "a.md#Wasps",
        "[[Handbook#Ants|x]]",
    ]
    expected = ["## Wax\nSoft.\n", None, *["# Ants\nMany.\n"] * 2, None, "# Ants\nSmall.\n"]

    rest = await client.ok("get", **NOTES, keys=keys)
    tool = await client.tool("get_document", **NOTES, key=keys)

    assert texts(rest) == texts(tool) == expected
    assert rest["documents"][1].items() >= {"key": "gone.md", "code": "not_found"}.items()
    assert "there is no section 'Wasps'" in tool["documents"][4]["error"]
    each = await client.tool("get_document", **NOTES, keys=["a.md", "C#/b.md"], section="Ants")
    assert texts(each) == ["# Ants\nSmall.\n", "# Ants\nMany.\n"]
    both = await client.ok("get", **NOTES, key="a.md", sections=["Ants", "Wax"])
    assert [part["startLine"] for part in both["documents"]] == [9, 7]


async def test_a_name_is_found_only_if_one_document_has_it_and_never_for_a_write(client):
    await client.add("x/a.md", GUIDE)
    await client.add("x/Cafe\u0301.md", "# Ärger\n")
    await client.add("y/Café.md", "Coffee.\n")
    await client.add("users/42", "An entry.")
    await client.add("README", "# README")
    await client.add("x/a.md", GUIDE, lang="de")

    for name, key in [
        ("field  GUIDE", "x/a.md"),
        ("handbook", "x/a.md"),
        ("X/a", "x/a.md"),
        ("ärger", "x/Cafe\u0301.md"),
        ("y/Café", "y/Café.md"),
    ]:
        found = await client.ok("get", **NOTES, key=name, byName=True)
        assert (found["key"], found["lang"], "by name" in found["hint"]) == (key, "en", True)
    assert (await client.ok("get", **NOTES, keys=["Handbook"], lang="de"))["documents"][0][
        "lang"
    ] == "de"
    assert (await client.tool("get_document", **NOTES, key="a"))["key"] == "x/a.md"
    with pytest.raises(ToolFailed, match="not found"):
        await client.tool("get_document", **NOTES, key="42")
    with pytest.raises(ToolFailed, match=r"choose from 'x/Cafe\u0301.md', 'y/Café.md'"):
        await client.tool("get_document", **NOTES, key="Café")
    for body in [{"key": "a"}, {"key": "Readme", "byName": True}, {"key": "Handbook"}]:
        assert (await client.rest("get", NOTES | body)).status == 404
    for route, body in [("delete", {}), ("update", {"contentMd": "x"}), ("move", {"newKey": "b"})]:
        assert (await client.rest(route, NOTES | {"key": "Handbook"} | body)).status == 404

    await client.add("Handbook", "Its own.")
    await client.ok("delete", **NOTES, key="Handbook")
    with pytest.raises(ToolFailed, match="it is deleted"):
        await client.tool("get_document", **NOTES, key="Handbook")


async def test_the_budget_is_shared_fairly_and_every_text_can_be_continued(start):
    client = await start(mcp_max_result_bytes=3000)
    stored = {
        "long.md": "A line of text.\n" * 900,
        "short.md": "Short.\n",
        "wide.md": "蜂" * 5000,
        "also.md": 'A "quoted" line.\r\n' * 300,
    }
    for key, text in stored.items():
        await client.add(key, text)

    tool = await client.tool("get_document", **NOTES, keys=list(stored))
    assert 2800 < client.result_bytes <= 3000
    rest = await client.ok("get", **NOTES, keys=list(stored), maxChars=1207)

    assert [len(text) for text in texts(rest)] == [400, 7, 400, 396]
    for result, line, column in [
        (tool, "next_line", "next_column"),
        (rest, "nextLine", "nextColumn"),
    ]:
        assert result["truncated"]
        assert line in result["hint"]
        lengths = sorted(map(len, texts(result)))
        assert lengths[3] - lengths[1] < 20
        for part, text in zip(result["documents"], texts(result), strict=True):
            where = {
                "key": part["key"],
                "startLine": part.get(line),
                "startColumn": part.get(column),
            }
            more = (await client.ok("get", **NOTES, **where))["contentMd"] if line in part else ""
            assert text + more == stored[part["key"]]

    limited = await client.tool("get_document", **NOTES, key="wide.md", max_chars=600)
    assert 550 < len(json.dumps(limited, ensure_ascii=False, separators=(",", ":"))) <= 600
    many = await client.tool("get_document", **NOTES, keys=[f"{n}.md" for n in range(100)])
    assert f"last {100 - len(many['documents'])} parts" in many["hint"]
    outlines = await client.tool("get_document", **NOTES, keys=list(stored), outline=True)
    assert [part["outline"] for part in outlines["documents"]] == [[]] * 4


async def test_a_tool_repeats_nothing_that_the_text_says(client):
    await client.add("a.md", GUIDE, meta={"owner": ["ann"]})
    read = await client.tool("get_document", **NOTES, key="a.md")
    assert (read["meta"], read.keys() & {"id", "title"}) == ({"owner": ["ann"]}, set())
    asked = await client.tool("get_document", **NOTES, key="a.md", section="Wax", include_meta=True)
    assert asked["meta"]["aliases"] == ["Handbook"]


async def test_embeds_are_expanded_in_place(either_client):
    client = either_client
    await client.add("x/b.md", "---\na: b\n---\n# One\nÜber ![[c#^id]]\n# Two\nSecond.\n")
    await client.add("c.md", "First.\n\nA block. ^id\n")
    await client.add("secret.md", "Hidden.", collection="other")
    text = (
        "é `![[b]]` [[b]] ![[p.png]]\n\n> ![[b#One|x]]\n\n![c](c.md)\n\n![[secret]] ![[b#Nine]]\n"
    )
    await client.add("a.md", text)

    rest = await client.ok("get", **NOTES, key="a.md", expandEmbeds=True)
    tool = await client.tool("get_document", **NOTES, key="a.md", expand_embeds=True)

    assert rest["contentMd"] == tool["content_md"]
    assert rest["contentMd"].splitlines() == [
        *("é `![[b]]` [[b]] ![[p.png]]", ""),
        *("> <!-- embed: x/b.md#One -->", "> # One", "> Über <!-- embed: c.md#^id -->"),
        *("> A block. ^id", "> <!-- end of embed -->", "> <!-- end of embed -->", ""),
        *("<!-- embed: c.md -->", "First.", "", "A block. ^id", "<!-- end of embed -->", ""),
        "![[secret]] ![[b#Nine]]",
    ]
    assert tool["hint"] == (
        "![[secret]] is not expanded: there is no such note; "
        "![[b#Nine]] is not expanded: there is no such section"
    )
    assert (await client.ok("get", **NOTES, key="a.md"))["contentMd"] == text


async def test_cycles_depth_number_and_size_of_embeds_are_bounded(start):
    client = await start(mcp_max_result_bytes=3000)
    await client.add("self.md", "# A\n![[#B]]\n# B\nOnce. ![[self#A]]\n")
    await client.add("big.md", "A line.\n" * 5000)
    await client.add("host.md", "Before.\n\n![[big]]\n\nAfter.\n")
    for level in range(7):
        await client.add(f"n{level}.md", f"![[n{level + 1}]]\n\n" * 10)

    async def read(key):
        return await client.tool("get_document", **NOTES, key=key, expand_embeds=True)

    cyclic, host = await read("self.md#A"), await read("host.md")
    assert (cyclic["content_md"].count("Once."), "contain itself" in cyclic["hint"]) == (1, True)
    assert host["content_md"].endswith("is cut: read its source for the rest -->\n\nAfter.\n")
    assert host["truncated"]
    deep = await client.ok("get", **NOTES, key="n0.md", expandEmbeds=True)
    assert "embed: n4.md" in deep["contentMd"]
    assert "embed: n5.md" not in deep["contentMd"]
    assert deep["contentMd"].count("<!-- embed") <= 100


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({}, "missing field key"),
        ({"keys": list("abcdefghijk"), "sections": list("abcdefghij")}, "110 parts"),
        ({"keys": ["a", "b"], "revision": 1}, "give one key"),
    ],
)
async def test_a_bad_request_is_refused(client, body, complaint):
    assert complaint in (await client.rest("get", NOTES | body)).json["error"]
