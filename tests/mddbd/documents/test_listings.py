import json

import pytest

from tests.support.client import ToolFailed

NOTES = {"collection": "notes"}


async def test_a_query_lists_keys_with_the_values_that_it_sorts_by(either_client):
    client = either_client
    for key, rating in [("a.md", 10), ("b.md", 9), ("c.md", 2)]:
        await client.add(key, f"---\nrating: {rating}\nby: ann\n---\n")
    query = {"filter": {"rating": {"gt": 5}}, "sort": "meta.rating", "asc": True}

    assert await client.tool("search_documents", **NOTES, **query) == {
        "documents": [
            {"key": "b.md", "meta": {"rating": ["9"]}},
            {"key": "a.md", "meta": {"rating": ["10"]}},
        ],
        "total": 2,
    }
    [best] = await client.ok("search", sort="meta.rating", limit=1, fields=["by"], query="*")
    assert best["meta"] == {"rating": ["10"], "by": ["ann"]}
    exported = await client.rest("export", NOTES | {"filter": query["filter"]})
    assert [json.loads(line)["key"] for line in exported.body.splitlines()] == ["a.md", "b.md"]
    assert (await client.ok("aggregate", **NOTES, filter=query["filter"]))["totalDocs"] == 2
    with pytest.raises(ToolFailed, match=r"such as 'meta\.rating'"):
        await client.tool("search_documents", sort="rating")
    with pytest.raises(ToolFailed, match="unknown operator 'above'"):
        await client.tool("search_documents", filter={"rating": {"above": 5}})


async def test_tags_are_counted(client):
    await client.add("a.md", "---\ntags: [Bees]\nyear: 2020\n---\n#work/roof")
    await client.add("b.md", "#bees `#code`")
    listed = await client.tool("list_items", **NOTES, kind="tags")
    assert listed == {"tags": {"bees": 2, "work": 1, "work/roof": 1}, "total": 3}
    query = {"kind": "tags", "filter": '{"year": {"exists": false}}'}
    assert (await client.rest("items", params=NOTES | query)).json["tags"] == {"bees": 1}


async def test_tasks_are_listed_by_state_with_what_it_takes_to_tick_one(either_client):
    client = either_client
    text = "\ufeff- [ ] Buy\r\n  - [x] Pay\r\n\r\n```\r\n- [ ] Code\r\n```\r\n> 1. [-] Drop\r\n"
    await client.add("a.md", text)
    await client.add("b.md", "- TODO Call\n- [link](a.md)\n- [ ]", lang="de")

    listed = await client.tool("list_items", **NOTES, kind="tasks", state="open")
    assert listed == {
        "tasks": {"a.md": {"1": "- [ ] Buy"}, "b.md (de)": {"1": "- TODO Call", "3": "- [ ]"}},
        "total": 3,
        "counts": {"open": 3, "done": 1, "other": 1},
    }
    page = await client.ok("items?collection=notes&kind=tasks&offset=2&limit=2")
    assert [(task["key"], task["line"], task["state"]) for task in page["tasks"]] == [
        ("a.md", 7, "other"),
        ("b.md", 1, "open"),
    ]
    assert page["nextOffset"] == 4
    edit = {"action": "replace", "find": listed["tasks"]["a.md"]["1"], "text": "- [x] Buy"}
    await client.tool("edit_document", **NOTES, key="a.md", edits=[edit])
    assert (await client.tool("list_items", **NOTES, kind="tasks", state="done"))["total"] == 2
    with pytest.raises(ToolFailed, match="one of open, done, other"):
        await client.tool("list_items", **NOTES, kind="tasks", state="missing")


async def test_translations_that_are_missing_or_older_are_listed(client):
    for key in ("loaded", "edited", "tagged"):
        await client.add(f"de/{key}.md", lang="de")
    await client.add("de/dated.md", "---\nlastmod: 2020-01-01\n---\n", lang="de")
    await client.add("en/dated.md", "---\nlastmod: 2021-01-01\n---\n")
    for key in ("loaded", "edited", "tagged", "new", "both"):
        await client.add(f"en/{key}.md")
    await client.add("en/edited.md", "Changed.")
    await client.ok("update", **NOTES, key="en/tagged.md", meta={"tag": ["a"]})
    together = [("de/both.md", "de"), ("en/both.md", "en")]
    documents = [{"key": key, "lang": lang, "contentMd": "New."} for key, lang in together]
    await client.ok("add-batch", **NOTES, documents=documents)

    assert await client.tool("list_items", **NOTES, kind="translations") == {
        "translations": {
            "de": {"outdated": ["de/dated.md", "de/edited.md"], "missing": ["en/new.md"]}
        },
        "total": 3,
        "counts": {"de": {"outdated": 2, "missing": 1}},
    }
    french = await client.ok("items?collection=notes&kind=translations&langs=fr&keyPrefix=en/n")
    assert french["translations"] == [{"key": "en/new.md", "lang": "fr", "state": "missing"}]
    await client.add("de/edited.md", "Geändert.", lang="de")
    outdated = await client.tool("list_items", **NOTES, kind="translations", state="outdated")
    assert outdated["translations"] == {"de": {"outdated": ["de/dated.md"]}}


async def test_a_filter_matches_a_value_in_nfc_and_in_nfd(client):
    await client.add("composed.md", "---\ndish: cr\u00e8me\n---\nbees")
    await client.add("decomposed.md", "---\ndish: cre\u0300me\n---\nbees")
    for dish in ("cr\u00e8me", "cre\u0300me"):
        assert (await client.tool("search_documents", filter={"dish": dish}))["total"] == 2
        assert (await client.tool("search_documents", filter={"dish": {"not": dish}}))["total"] == 0
        found = await client.tool("full_text_search", query="bees", filter={"dish": dish})
        assert len(found["results"]) == 2
