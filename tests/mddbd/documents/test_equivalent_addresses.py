"""Equivalent spellings of a key or a language address one document."""

from unicodedata import normalize

import pytest

NOTES = {"collection": "notes"}
NFC, NFD = (normalize(form, "Café/résumé.md") for form in ("NFC", "NFD"))
MIXED = normalize("NFC", "Café/") + normalize("NFD", "résumé.md")


async def list_refs(client, **filters):
    return [
        (found["key"], found["lang"]) for found in await client.ok("search", **NOTES, **filters)
    ]


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        (("a.md", "en"), ("a.md", "EN")),
        (("a.md", "en"), ("a.md", " en ")),
        (("a.md", "en"), ("a.md", " ")),
        (("a.md", "pt_BR"), ("a.md", "pt-br")),
        ((NFD, "en"), (NFC, "")),
        ((NFC, "de"), (NFD, "DE")),
        ((MIXED, "en"), (NFC, "en")),
    ],
)
async def test_every_operation_reaches_the_stored_document(client, stored, typed):
    await client.add(stored[0], "first", lang=stored[1])
    ref = NOTES | {"key": typed[0], "lang": typed[1]}

    await client.ok("add", **ref, contentMd="second")
    await client.ok("update", **ref, meta={"tag": ["a"]})
    await client.ok("edit", **ref, edits=[{"action": "replace", "find": "ond", "text": "ant"}])
    await client.ok(
        "add-batch", **NOTES, documents=[{"key": typed[0], "lang": typed[1], "contentMd": "x"}]
    )
    assert await list_refs(client) == [stored]
    assert (await client.ok("revisions", **ref))["total"] == 5
    assert (await client.ok("get", **ref, revision=4))["contentMd"] == "secant"

    await client.ok("delete", **ref)
    assert await list_refs(client) == []
    await client.ok("revisions/restore", **ref)
    assert (await client.ok("get", **ref))["contentMd"] == "x"
    await client.ok("move", **ref, newKey="moved.md")
    assert await list_refs(client) == [("moved.md", stored[1])]


async def test_one_batch_does_not_create_equivalent_documents(client):
    spellings = [(NFD, " De"), (NFC, "de"), ("a.md", "EN"), ("a.md", "en")]
    documents = [{"key": key, "lang": lang, "contentMd": lang} for key, lang in spellings]
    await client.ok("add-batch", **NOTES, documents=documents)
    assert sorted(await list_refs(client)) == [(NFD, "De"), ("a.md", "en")]


async def test_a_move_may_renormalize_a_key_but_not_take_an_equivalent_one(client):
    await client.add(NFD)
    await client.add("other.md")
    refused = await client.rest("move", NOTES | {"key": "other.md", "newKey": NFC})
    assert refused.status == 409
    await client.ok("move", **NOTES, key=NFD, newKey=NFC)
    assert sorted(await list_refs(client)) == [(NFC, "en"), ("other.md", "en")]


async def test_a_key_prefix_matches_either_normal_form(client):
    keys = [normalize("NFD", "Café/a.md"), normalize("NFD", "Café/b/c.md"), "Café/d.md"]
    for key in (*keys, "Cafe/other.md"):
        await client.add(key, "[[missing]]")
    within = NOTES | {"keyPrefix": "Café/"}

    assert {key for key, _ in await list_refs(client, keyPrefix="Café/")} == set(keys)
    listing = (await client.rest("browse", params=within)).json
    assert listing["folders"] == [{"keyPrefix": "Café/b/", "documentCount": 1}]
    assert [document["key"] for document in listing["documents"]] == [keys[0], keys[2]]
    links = await client.tool("get_links", **NOTES, key_prefix="Café/")
    assert [link["key"] for link in links["broken"]] == keys
