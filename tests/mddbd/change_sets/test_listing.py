import pytest

from tests.support.links import NOTES, add_all


async def test_the_tool_groups_change_sets_and_the_route_does_on_request(client):
    await add_all(client, {"a.md": "", "b/c.md": "", "b/d.md": ""})
    await client.add("e.md")
    single, batch = (await client.tool("list_changes"))["changes"]
    assert "change_set" not in single
    assert (batch["position"], batch["change_set"], batch["summary"]) == (1, 1, "3 added")
    listed = (await client.ok("changes"))["changes"]
    assert [change.get("changeSet") for change in listed] == [None, 1, 1, 1]
    [in_folder] = (await client.ok("changes?group=true&keyPrefix=b/"))["changes"]
    assert (in_folder["key"], in_folder["count"]) == ("b/c.md", 2)
    members = (await client.tool("list_changes", **NOTES, change_set=1))["changes"]
    assert [change["key"] for change in members] == ["b/d.md", "b/c.md", "a.md"]


@pytest.mark.parametrize("cursor", ["after", "before"])
async def test_pages_of_change_sets_miss_and_repeat_none(notes_of, cursor):
    notes, sizes = await notes_of(), [1, 7, 2, 1, 1, 3]
    for size in sizes:
        for author in ("ann", "bo"):
            await notes.by(author)("add_batch", documents=[{"key": f"{n}"} for n in range(size)])
    listed, position = [], 0 if cursor == "after" else None
    while not listed or position:
        page = await notes("list_changes", group=True, author="bo", limit=2, **{cursor: position})
        listed += [(entry.author, entry.count or 1) for entry in page.changes]
        position = getattr(page, f"next_{cursor}")
    assert listed == [("bo", size) for size in sizes][:: 1 if cursor == "after" else -1]
