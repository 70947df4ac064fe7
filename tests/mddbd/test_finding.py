"""What a search interface asks for: names, facets, plain snippets, collections and uploads."""

from tests.support import sample_files
from tests.support.links import NOTES, add_all
from tests.support.sample_images import png
from tests.support.samples import form


async def get(client, route, **parameters):
    return (await client.rest(route, params=parameters)).json


def marked(text, matches):
    return [text[start:end] for start, end in matches]


async def test_documents_are_suggested_by_name_title_alias_or_path(client):
    texts = {
        "a/Airplane.md": "",
        "a/Plan.md": "",
        "b/Plan.md": "",
        "Floor plans.md": "",
        "Planets.md": "",
        "x.md": "---\naliases: [Roadmap]\n---\n# Cafe\u0301 menu",
        "Plan gone.md": "",
    }
    await add_all(client, texts)
    await client.ok("delete", **NOTES, key="Plan gone.md")
    await client.add("Plan.md", collection="other")

    async def suggested(typed, field="key"):
        found = await get(client, "suggest", q=typed, **NOTES)
        return [document[field].removesuffix(".md") for document in found["documents"]]

    assert await suggested("PLAN") == ["a/Plan", "b/Plan", "Planets", "Floor plans", "a/Airplane"]
    assert await suggested("b/plan.md") == await suggested("plan b") == ["b/Plan"]
    assert await suggested("menu café") == await suggested("cafe") == ["x"]
    assert await suggested("road", "alias") == await suggested("raodmap", "alias") == ["Roadmap"]
    assert await suggested("%") == await suggested("/") == []
    [latest] = (await get(client, "suggest", limit=1))["documents"]
    assert (latest["collection"], latest["key"]) == ("other", "Plan.md")

    # The names are cached by now, and must follow each kind of change.
    await client.ok("move", **NOTES, key="a/Plan.md", newKey="a/Scheme.md")
    await client.ok("delete", **NOTES, key="Planets.md")
    await client.ok("revisions/restore", **NOTES, key="Plan gone.md")
    await client.add("x.md", "# Plane")
    assert await suggested("plan") == ["b/Plan", "x", "Plan gone", "Floor plans", "a/Airplane"]
    await client.add("Other.md", collection="other")
    assert (await suggested("sche"), await suggested("roadmap")) == (["a/Scheme"], [])


async def test_facets_are_the_fields_that_group_many_documents_under_labels(client):
    def meta(n):
        return {
            "shelf": "abc"[n % 3],
            "state": "done" if n < 20 else "open",
            "layout": "home" if n < 2 else "page",
            "summary": f"Text {n}",
            "weight": str(n % 3),
            "draft": ["true", "false"][n % 2],
            "commit": f"{n % 3}fe34ab",
            "date": f"2020-01-0{n % 3 + 1}T10:00:00Z",
        } | ({"style": "xy"[n % 2]} if n < 12 else {})

    documents = [{"key": f"{n}.md", "meta": meta(n)} for n in range(60)]
    await client.ok("add-batch", **NOTES, documents=documents)
    assert await get(client, "facets") == {"facets": ["tags", "shelf", "state"]}
    assert await get(client, "facets", collection="other") == {"facets": ["tags"]}


async def test_a_plain_snippet_has_no_markup_and_locates_its_matches(client):
    lines = [
        "# Été",
        "> [!tip]- 🐝 A [[Hive|**swarm**]] of",
        "> [bees](b.md). %%No%% ![[bees.png#icon]]",
        "",
        "==See== [[Hive#Roof]], [[Hive#^id]] or `[!tip]`.",
    ]
    await client.add(text="\r\n".join(lines))
    found = await client.ok(
        "fts", query="swarm bees", highlight=True, plainText=True, fragmentSize=400
    )
    [snippet] = found["results"][0]["highlights"]
    assert snippet["fragment"] == "Été\n🐝 A swarm of bees.\nSee Hive: Roof, Hive or [!tip]."
    assert marked(snippet["fragment"], snippet["code"]) == ["[!tip]"]
    assert marked(snippet["fragment"], snippet["matches"]) == ["swarm", "bees"]
    assert (snippet["startLine"], snippet["matchLine"]) == (1, 2)

    found = await client.ok("grep", pattern=r"sw\w+|BEE", regex=True, highlight=True)
    [line] = found["documents"][0]["lines"]
    assert marked(line["text"], line["matches"]) == ["swarm"]


async def test_a_collection_is_listed_while_a_document_can_be_restored(client):
    await client.add()
    await client.ok("delete", **NOTES, key="a.md")
    listed = {"name": "notes", "documentCount": 0, "deletedCount": 1, "isWatched": False}
    assert await get(client, "collections") == {"collections": [listed]}


async def test_an_upload_that_expects_no_revision_replaces_nothing(client):
    async def upload(name, content, **fields):
        body, headers = form({name: content}, **NOTES, **fields)
        return await client.rest("upload", body, headers=headers)

    await client.add("links.md", "![](a.png) [Paper](a.pdf)")
    pdfs = [sample_files.pdf(*[sample_files.WRITTEN_PAGE] * pages) for pages in (1, 2)]
    for name, (old, new) in {"a.png": (png(), png(padding=1)), "a.pdf": pdfs}.items():
        assert (await upload(name, old, expectedRevision=0)).status == 200
        refused = await upload(name, new, expectedRevision=0)
        assert refused.status == 409
        assert (await client.rest("attachment", params=NOTES | {"key": name})).body == old
        revision = refused.json.get("currentRevision", "")
        assert (await upload(name, new, expectedRevision=revision)).status == 200
        assert (await client.rest("attachment", params=NOTES | {"key": name})).body == new
    kept = (await upload("b.pdf", pdfs[0], convert="false")).json
    assert (kept["attachment"]["key"], kept.get("document")) == ("b.pdf", None)
    assert "only spaces" in (await upload("a.md", b"text", key=" ")).json["error"]
