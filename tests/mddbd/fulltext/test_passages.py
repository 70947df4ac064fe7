"""The `passages` format: the text that answers, within one budget, through tools and REST."""

import json

import pytest

from tests.support.client import ToolFailed

FILLER = "This sentence is about nothing in particular, and goes on for a while. "


def size(result):
    return len(json.dumps(result, ensure_ascii=False, separators=(",", ":")))


async def test_every_budget_is_kept_and_paging_reaches_every_hit(client):
    keys = [f"guides/{number:02}.md" for number in range(12)]
    for key in keys:
        text = f'# Hive\n\n## "Care"\n\n{FILLER * 5}Feed the "bees"\\. {FILLER * 5}\n\n' * 3
        await client.add(key, text, meta={"tag": [key]})
    default = await client.tool("full_text_search", query="feed bees")
    assert 3500 < size(default) <= 4000
    assert (default["total"], default["totalMatches"]) == (10, 12)
    assert default == await client.ok("fts", query="feed bees", format="passages")
    for max_chars in (400, 700, 1500, 12_000):
        found, offset = [], 0
        while offset is not None:
            asked = {"query": "feed bees", "limit": 12, "offset": offset, "max_chars": max_chars}
            page = await client.tool("full_text_search", **asked)
            assert size(page) <= max_chars
            assert "bees" in page["results"][0]["highlights"][0]["fragment"]
            found += [hit["document"]["key"] for hit in page["results"]]
            offset = page.get("next_offset")
        assert found == keys
    faceted = await client.ok("fts", query="bees", maxChars=700, facetBy=["tag"], fields=["tag"])
    assert size(faceted) <= 700
    assert 0 < len(faceted["facets"]["tag"]) < 12
    assert faceted["results"][0]["document"]["meta"] == {"tag": [keys[0]]}


async def test_lower_hits_say_where_to_read_and_a_fragment_can_be_edited(client):
    await client.add("best.md", f"# Swarms\r\n\r\n{'A swarm leaves in **May**. ' * 60}\r\n")
    await client.add("other.md", f"# Other\n\nNo.\n\n## Aside\n\n{FILLER * 9}A swarm.\n", lang="de")
    found = await client.tool("full_text_search", query="swarm leaves", max_chars=900)
    assert found["results"][1] == {
        "document": {"collection": "notes", "key": "other.md", "lang": "de"},
        "highlights": [{"fragment": "", "heading": "Aside", "startLine": 7, "endLine": 7}],
    }
    assert "get_document" in found["hint"]

    await client.add("c.md", "# C\r\n\r\nWax melts\\. Keep it\r\n*cool*, in `jars`.\r\n")
    [hit] = (await client.tool("full_text_search", query="wax"))["results"]
    edit = {"action": "replace", "find": hit["highlights"][0]["fragment"], "text": "Gone."}
    await client.tool("edit_document", collection="notes", key="c.md", edits=[edit])
    assert (await client.ok("get", collection="notes", key="c.md"))["contentMd"] == (
        "# C\r\n\r\nGone.\r\n"
    )


async def test_thai_gets_as_many_characters_as_english_within_a_limit_in_bytes(start):
    client = await start(mcp_max_result_bytes=8000)
    await client.add(text="ผึ้งบินออกจากรังในเดือนพฤษภาคมของทุกปี " * 300, lang="th")
    found = await client.tool("full_text_search", query="ผึ้ง", max_chars=2000)
    assert 1800 < size(found) <= 2000
    found = await client.tool("full_text_search", query="ผึ้ง")
    assert 6500 < client.result_bytes <= 8000
    assert "truncated" not in found


async def test_snippet_and_content_options_select_the_documents_format(client):
    await client.add(text="# Hive\n\nFeed the bees.\n")
    [marked] = (await client.tool("full_text_search", query="bees", highlight_tag="*"))["results"]
    assert "the *bees*" in marked["highlights"][0]["fragment"]
    assert marked["matchedTerms"] == ["bee"]
    [whole] = (await client.tool("full_text_search", query="bees", include_content=True))["results"]
    assert whole["document"]["content_md"] == "# Hive\n\nFeed the bees.\n"
    corrected = await client.tool("full_text_search", query="feed beees")
    assert "bees for beees" in corrected["warnings"][0]


async def test_a_budget_too_small_for_one_hit_is_refused(client):
    await client.add("k" * 250, "Bees.")
    with pytest.raises(ToolFailed, match="raise max_chars"):
        await client.tool("full_text_search", query="bees", max_chars=200)
