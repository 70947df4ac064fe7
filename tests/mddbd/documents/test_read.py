import pytest

from tests.support.client import ToolFailed

A = {"collection": "notes", "key": "a.md"}
PAGE = """\
---
# not a heading
title: Guide
---
# Install
## Linux
```sh
# nor this
```
### Packages
apt
# Upgrade
## Linux
Stop the daemon."""
LINES = PAGE.splitlines(keepends=True)


@pytest.mark.parametrize(
    ("fields", "first", "last"),
    [
        ({}, 1, 14),
        ({"section": "Install"}, 5, 11),
        ({"section": "Install > Linux"}, 6, 11),
        ({"section": "#linux-1"}, 13, 14),
        ({"section": "Linux", "start_line": 14}, 14, 14),
        ({"section": "Packages", "start_line": 1, "end_line": 99}, 10, 11),
        ({"start_line": 7, "end_line": 9}, 7, 9),
        ({"section": "", "start_line": 0, "end_line": 0, "revision": 0}, 1, 14),
    ],
)
async def test_a_section_or_range_is_returned_with_its_line_numbers(client, fields, first, last):
    await client.add(text=PAGE)
    part = await client.tool("get_document", **A, **fields)
    assert part["content_md"] == "".join(LINES[first - 1 : last])
    assert (part["start_line"], part["end_line"], part["total_lines"]) == (first, last, 14)


async def test_the_outline_gives_levels_lines_and_sizes(either_client):
    await either_client.add(text=PAGE)
    result = await either_client.ok("get", **A, outline=True)
    assert "contentMd" not in result
    assert [tuple(heading.values()) for heading in result["outline"]] == [
        (1, "Install", 5, 11, 57),
        (2, "Linux (1)", 6, 11, 47),
        (3, "Packages", 10, 11, 17),
        (1, "Upgrade", 12, 14, 35),
        (2, "Linux (2)", 13, 14, 25),
    ]


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"section": "Linux"}, 400, "'Linux (2)' (line 13, under 'Upgrade')"),
        ({"section": "nor this"}, 404, "'Packages' (line 10"),
        ({"startLine": 15}, 400, "has 14 lines"),
        ({"startLine": 5, "endLine": 4}, 400, "before its start"),
        ({"revision": 9}, 404, "whose latest is 1"),
        ({"key": "a"}, 404, "try 'a.md'"),
        ({"collection": "note"}, 404, "try 'notes'"),
    ],
)
async def test_a_failed_lookup_suggests_what_exists(client, fields, status, message):
    await client.add(text=PAGE)
    response = await client.rest("get", A | fields)
    assert (response.status, message in response.json["error"]) == (status, True), response.json


async def test_a_past_revision_is_read_by_section_also_after_a_delete(client):
    await client.add(text=PAGE)
    await client.add(text="rewritten")
    await client.ok("delete", **A)
    past = await client.tool("get_document", **A, revision=1, section="Packages")
    assert (past["content_md"], past["revision"]) == ("### Packages\napt\n", 1)
    with pytest.raises(ToolFailed, match="restoring revision 2 brings it back"):
        await client.tool("get_document", **A)


@pytest.mark.parametrize("heading", ["Notes", "A *long* heading " * 30], ids=len)
async def test_a_search_hits_heading_selects_its_own_section(client, heading):
    await client.add(text=f"# {heading}\n\nbread\n\n# {heading}\n\nhoney\n")
    [hit] = (await client.tool("full_text_search", query="honey"))["results"]
    [snippet] = hit["highlights"]
    section = await client.tool("get_document", **A, section=snippet["heading"])
    assert section["content_md"] == f"# {heading}\n\nhoney\n"
    assert section["start_line"] <= snippet["startLine"] <= snippet["endLine"] == 7


async def test_a_long_text_is_truncated_with_an_outline_by_the_tool_but_not_by_rest(client):
    text = "".join(f"# Part {n}\n" + "Some words.\n" * 500 for n in range(20))
    await client.add(text=text)
    first = await client.tool("get_document", **A)
    assert client.result_bytes <= 32 * 1024
    assert [heading["heading"] for heading in first["outline"]] == [f"Part {n}" for n in range(20)]
    assert "next_line" in first["hint"]
    rest = await client.ok("get", **A, startLine=first["next_line"])
    assert first["content_md"] + rest["contentMd"] == text
    assert (await client.ok("get", **A))["contentMd"] == text


async def test_a_long_outline_is_paged_and_every_heading_selects_its_section(start):
    client = await start(mcp_max_result_bytes=2000)
    await client.add(text=f"# Step\n## {'long ' * 60}\n" * 15)
    headings, line = [], 1
    while line:
        page = await client.tool("get_document", **A, outline=True, start_line=line)
        assert client.result_bytes <= 2000
        headings += page["outline"]
        line = page.get("next_line")
    sections = [await client.ok("get", **A, section=entry["heading"]) for entry in headings]
    assert [section["startLine"] for section in sections] == list(range(1, 31))


async def test_live_and_deleted_documents_are_listed_by_key_prefix(client):
    for key in ("a/1.md", "a/b/2.md", "a/b/3.md", "a/gone.md", "a_/4.md", "A/5.md"):
        await client.add(key)
    await client.ok("delete", collection="notes", key="a/gone.md")
    page = await client.tool("search_documents", collection="notes", key_prefix="a/", limit=1)
    assert (page["documents"][0]["key"], page["total"]) == ("a/1.md", 3)
    assert page["folders"] == {"a/b/": 2}
    [gone] = await client.ok("search", keyPrefix="a/", deleted=True)
    assert (gone["key"], "deletedAt" in gone) == ("a/gone.md", True)
