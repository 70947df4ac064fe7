import pytest

from tests.support.client import ToolFailed
from tests.support.links import NOTES, add_all

PLAN = """---
status: open
---
- [ ] first
# Plan

## Garden
- [x] dig
- [ ] sow
```sh
# no heading
- [ ] in code
```
## Garden
- [ ] reap
"""


async def grep(client, pattern, **arguments):
    return await client.tool("grep_documents", **NOTES, pattern=pattern, **arguments)


async def test_lines_are_grouped_by_key_under_sections_that_can_be_read(client):
    await add_all(client, {"plan.md": PLAN, "other.md": "[ ]"})
    assert await grep(client, "- [ ]") == {
        "matches": {
            "plan.md": [
                "4:- [ ] first",
                *("# Garden (1)", "9:- [ ] sow", "12:- [ ] in code"),
                *("# Garden (2)", "15:- [ ] reap"),
            ]
        },
        "total_documents": 1,
        "total_lines": 4,
    }
    section = await client.tool("get_document", **NOTES, key="plan.md", section="Garden (2)")
    assert "reap" in section["content_md"]
    around = await grep(client, "^# P", regex=True, context=1)
    assert around["matches"] == {"plan.md": ["4-- [ ] first", "5:# Plan", "6-"]}
    in_url = await client.rest("grep?pattern=REAP&ignoreCase=true", method="GET")
    assert in_url.status == 200
    assert (await client.ok("grep", **NOTES, pattern="REAP", ignoreCase=True, context=1)) == {
        "documents": [
            {
                "key": "plan.md",
                "lines": [
                    {"line": 14, "text": "## Garden", "section": "Garden (2)", "isContext": True},
                    {"line": 15, "text": "- [ ] reap", "section": "Garden (2)"},
                ],
            }
        ],
        "totalDocuments": 1,
        "totalLines": 1,
    }


async def test_the_scope_is_the_live_documents_that_pass_every_filter(clock, client):
    for key, year in {"a/x.md": 2019, "a/y.mdx": 2021, "b/z.md": 2022}.items():
        await client.add(key, "old")
        await client.add(key, "bee\nbee", meta={"year": [str(year)]})
    await client.add("a/x.md", "bee", lang="de")
    await client.add("c.md", "bee", collection="other")
    await client.add("expired.md", "bee", ttl=1)
    await client.add("deleted.md", "bee")
    await client.ok("delete", **NOTES, key="deleted.md")
    clock[0] += 5

    async def keys(**scope):
        return (await grep(client, "bee", output="keys", **scope))["keys"]

    assert await keys() == ["a/x.md [de]", "a/x.md [en]", "a/y.mdx", "b/z.md"]
    assert await keys(key_prefix="a/", glob="*.md", langs=["en"]) == ["a/x.md [en]"]
    assert await keys(filter={"year": {"gt": 2020}}) == ["a/y.mdx", "b/z.md"]
    assert await keys(filter_meta={"year": ["2022"]}) == ["b/z.md"]
    assert (await grep(client, "old"))["matches"] == {}
    everywhere = await client.tool("grep_documents", pattern="bee", output="counts", glob="!a")
    assert everywhere["counts"] == {"notes": {"b/z.md": 2}, "other": {"c.md": 1}}
    assert (await grep(client, "bee", output="keys", limit=1))["total_documents"] == 4


@pytest.mark.parametrize("options", [{}, {"limit": 7}, {"context": 1}, {"output": "counts"}])
async def test_a_pattern_that_matches_everything_is_cut_and_paged(start, options):
    client = await start(mcp_max_result_bytes=1024)
    keys = [f"a rather long folder name/{number:02}.md" for number in range(40)]
    await add_all(client, dict.fromkeys(keys, '# "Title"\n\none\ntwo\n\n\n\nthree'))
    found, offset = [], 0
    while offset is not None:
        page = await grep(client, ".", regex=True, offset=offset, **options)
        offset = page.get("next_offset")
        assert client.result_bytes <= 1024
        assert page.get("truncated", False) == (offset is not None)
        found += page.get("counts", {}).items()
        for key, lines in page.get("matches", {}).items():
            found += [(key, int(line[0])) for line in lines if line[1] == ":"]
    numbers = [4] if "output" in options else [1, 3, 4, 8]
    assert found == [(key, number) for key in keys for number in numbers]


async def test_an_empty_result_names_its_likely_cause(client):
    await client.add(text="abc")
    assert "hint" not in await grep(client, "abd")
    assert "set regex" in (await grep(client, "a.*c"))["hint"]
    assert "nothing was searched" in (await grep(client, "abc", glob="*.txt"))["hint"]
    assert "try 'notes'" in (await client.ok("grep", collection="note", pattern="abc"))["hint"]


async def test_bad_input(client):
    with pytest.raises(ToolFailed, match=r"at character 3, `\(c`: missing \)"):
        await grep(client, "ab(c", regex=True)
    for fields in ({"pattern": ""}, {"context": 101}, {"glob": "[a"}, {"limit": 1001}):
        assert (await client.rest("grep", {"pattern": "a"} | fields)).status == 400
    await client.add(text="a\0")
    for query in ("grep?pattern=%ED%A0%80", "grep?pattern=%00&glob=%00/*", "browse?keyPrefix=%00"):
        depth = "&depth=1" * query.startswith("browse")
        assert (await client.rest(f"{query}&collection=notes{depth}")).status in (200, 400)
