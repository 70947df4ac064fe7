"""Writes as MDDB's clients send them."""

import pytest

REF = {"collection": "notes", "key": "a.md"}
TEXT = "---\nstatus: draft\n---\n# Plan\n\nOne.\n\n## Later\n\nTwo.\n"


@pytest.mark.parametrize("route", ["add", "add-batch"])
async def test_a_document_that_was_read_can_be_changed_and_sent_back(start, route):
    client = await start()
    await client.add(text=TEXT, meta={"owner": ["ops"]}, ttl=1000)
    document = await client.ok("get", **REF)
    document["contentMd"] = TEXT.replace("draft", "review")
    document["meta"]["team"] = ["web"]

    batch = {"collection": "notes", "documents": [document]}
    await client.ok(route, **(document if route == "add" else batch))
    written = await client.ok("get", **REF)
    await client.ok("add", **written)
    edited = await client.ok("update", **REF, contentMd="---\ntitle: Plan\n---\n")

    assert written["meta"] == {"status": ["review"], "owner": ["ops"], "team": ["web"]}
    assert edited["meta"] == {"title": ["Plan"], "owner": ["ops"], "team": ["web"]}


async def test_a_listing_can_be_copied_to_another_collection(start):
    client = await start()
    await client.add(text=TEXT)
    await client.add("empty.md", "")
    documents = await client.ok("search", collection="notes")

    copied = await client.ok("add-batch", collection="copy", documents=documents)

    assert copied["added"] == 2
    assert (await client.ok("get", collection="copy", key="a.md"))["contentMd"] == TEXT
    await client.ok("add", **await client.ok("get", collection="copy", key="empty.md"))


async def test_an_excerpt_or_a_stray_field_is_refused(start):
    client = await start()
    await client.add(text=TEXT)
    parts = ({"section": "Later"}, {"endLine": 2}, {"startLine": 4}, {"outline": True})
    excerpts = [await client.ok("get", **REF, **part) for part in parts]
    strays = [REF | {"contentMd": "new", name: 1} for name in ("revision", "title")]

    for body in (*excerpts, *strays):
        assert (await client.rest("add", body)).status == 400
    assert (await client.ok("get", **REF))["contentMd"] == TEXT


async def test_a_lost_conditional_write_names_both_revisions(start):
    owner, guest = await start(), await start()
    revision = str((await guest.add(ifAbsent=True))["revision"])

    async def conflict(client, **fields):
        response = await client.rest("add", REF | {"contentMd": "new"} | fields)
        assert response.status == 409
        return response.json["expectedRevision"], response.json["currentRevision"]

    for client in (owner, guest):
        assert await conflict(client, ifAbsent=True) == ("", revision)
        assert await conflict(client, expectedRevision="99") == ("99", revision)
        assert await conflict(client, key="b.md", expectedRevision=99) == ("99", "")
    both = REF | {"contentMd": "new", "ifAbsent": True, "expectedRevision": revision}
    assert (await owner.rest("add", both)).status == 400
    await owner.tool("add_document", **REF, content_md="new", if_absent=False)


async def test_save_revision_has_no_effect(start):
    written = await (await start()).add(saveRevision=True)

    assert written["warnings"] == ["saveRevision has no effect: every write saves a revision"]
