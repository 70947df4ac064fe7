"""Filters and facets on `tags` see every way of writing a tag, and `meta` stays as written."""

from storage.documents import Put, Update
from storage.read.aggregates import FacetOrder
from storage.read.selection import Selection
from tests.support.storage import AUTHOR, at, put

CASES = [
    ("---\ntags: compost, Worms\n---\n", {}, {"compost", "worms"}),
    ("---\ntags: compost worms\n---\n", {}, {"compost", "worms"}),
    ("---\ntags: raised beds, worms,\n---\n", {}, {"raised beds", "worms"}),
    ("---\ntags: [raised beds]\n---\n", {}, {"raised beds"}),
    ("---\nTags:\n- '#one #two'\n- C#\n---\n", {}, {"one", "two", "c#"}),
    ("---\ntag: '#one [[Two, three|shown]]'\n---\n", {}, {"one", "two, three"}),
    ("---\ntags: 堆肥\uff0c蚯蚓\n---\n", {}, {"堆肥", "蚯蚓"}),
    ("---\ntags: [Cafe\u0301, '#']\n---\n", {}, {"café"}),
    ("---\ntags: one, #two\n---\n", {}, {"one", "two"}),
    ("---\ntags: one #two\n---\n", {}, {"one", "two"}),
    ("---\ntags: one # a comment\n---\n", {}, {"one"}),
    ("---\ntags: İzmir; raised beds\n---\n", {}, {"izmir", "raised beds"}),
    ("---\ntags:\n- label: Raised beds\n  permalink: /a\n---\n", {}, {"raised beds"}),
    ("+++\ntags = ['raised beds']\n+++\n", {}, {"raised beds"}),
    ("tags:: [[raised beds]], #worms\n\n- Dig\n", {}, {"raised beds", "worms"}),
    ("Fix it. #Project/roof/slate", {}, {"project", "project/roof", "project/roof/slate"}),
    ("`#code` and issue #12", {}, set()),
    ("", {"tags": ["raised beds", "#One, two"]}, {"raised beds", "one", "two"}),
    ("---\ntags: one two\n---\n#inline", {"tags": ["given"]}, {"given", "inline"}),
]


async def facet(store, collection="notes"):
    selection = Selection([collection])
    return dict(
        await store.aggregates.facet(selection, "tags", FacetOrder.VALUE, limit=50, offset=0)
    )


async def keys_with(store, **filter_meta):
    keys = await store.documents.keys(Selection(["notes"], filter_meta), 10)
    assert len(await store.documents.sizes_after(0, "notes", filter_meta, 10)) == len(keys)
    return keys


async def test_ways_of_writing_tags(store):
    for number, (text, meta, tags) in enumerate(CASES):
        await put(store, text=text, meta=meta, collection=str(number))
        assert set(await facet(store, str(number))) == tags, text
    assert await store.checker.find_problems() == []


async def test_a_filter_ignores_case_and_marks_and_a_parent_matches_its_children(store):
    await put(store, "child.md", "Slates. #Project/Roof")
    await put(store, "parent.md", meta={"tag": ["PROJECT"]})
    await put(store, "other.md", "---\ntags: projects\n---\n")
    for wanted in ("project", "#Project", "[[project]]", "project/"):
        assert await keys_with(store, tags=[wanted]) == ["child.md", "parent.md"]
    assert await keys_with(store, tags=["project/roof"]) == ["child.md"]
    assert await keys_with(store, tags=["Projects, project/roof"]) == ["child.md", "other.md"]
    assert await keys_with(store, tags=["roof", "#"]) == []
    assert await keys_with(store, tag=["PROJECT"]) == ["parent.md"]
    assert await keys_with(store, tag=["project"]) == []
    assert await facet(store) == {"project": 2, "project/roof": 1, "projects": 1}


async def test_inline_tags_survive_a_meta_update_and_never_become_explicit(store):
    fetched = await put(store, text="---\ntags: One, two\n---\nMend it. #inline")
    assert fetched.meta == {"tags": ["One, two"]}
    await store.write_one(Update(at(), meta=fetched.meta | {"state": ["open"]}), AUTHOR)
    assert set(await facet(store)) == {"one", "two", "inline"}
    await store.write_one(Put(at(), b"---\ntags: three\n---\nMended.", fetched.meta), AUTHOR)
    assert set(await facet(store)) == {"three"}


async def test_tags_is_a_listed_name_unless_it_only_repeats_the_field_tag(store):
    async def names():
        return await store.aggregates.meta_names(Selection(["notes"]), limit=10, offset=0)

    await put(store, meta={"tag": ["Faq"]})
    assert await names() == {"tag": 1}
    await put(store, text="#inline", meta={"tag": ["Faq"]})
    assert await names() == {"tag": 1, "tags": 2}
