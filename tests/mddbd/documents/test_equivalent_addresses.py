"""Equivalent spellings of a key or a language address one document."""

from unicodedata import normalize

import pytest

NOTES = {"collection": "notes"}
NFC, NFD = (normalize(form, "Café/résumé.md") for form in ("NFC", "NFD"))
MIXED = normalize("NFC", "Café/") + normalize("NFD", "résumé.md")


async def addresses_in(client, **filters):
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
    address = NOTES | {"key": typed[0], "lang": typed[1]}

    await client.ok("add", **address, contentMd="second")
    await client.ok("update", **address, meta={"tag": ["a"]})
    await client.ok("edit", **address, edits=[{"action": "replace", "find": "ond", "text": "ant"}])
    await client.ok(
        "add-batch", **NOTES, documents=[{"key": typed[0], "lang": typed[1], "contentMd": "x"}]
    )
    assert await addresses_in(client) == [stored]
    assert (await client.ok("revisions", **address))["total"] == 5
    assert (await client.ok("get", **address, revision=4))["contentMd"] == "secant"

    await client.ok("delete", **address)
    assert await addresses_in(client) == []
    await client.ok("revisions/restore", **address)
    assert (await client.ok("get", **address))["contentMd"] == "x"
    await client.ok("move", **address, newKey="moved.md")
    assert await addresses_in(client) == [("moved.md", stored[1])]


async def test_one_batch_does_not_create_equivalent_documents(client):
    spellings = [(NFD, " De"), (NFC, "de"), ("a.md", "EN"), ("a.md", "en")]
    documents = [{"key": key, "lang": lang, "contentMd": lang} for key, lang in spellings]
    await client.ok("add-batch", **NOTES, documents=documents)
    assert sorted(await addresses_in(client)) == [(NFD, "De"), ("a.md", "en")]


async def test_a_move_may_renormalize_a_key_but_not_take_an_equivalent_one(client):
    await client.add(NFD)
    await client.add("other.md")
    refused = await client.rest("move", NOTES | {"key": "other.md", "newKey": NFC})
    assert refused.status == 409
    await client.ok("move", **NOTES, key=NFD, newKey=NFC)
    assert sorted(await addresses_in(client)) == [(NFC, "en"), ("other.md", "en")]


async def test_a_key_prefix_matches_either_normal_form(client):
    keys = [normalize("NFD", "Café/a.md"), normalize("NFD", "Café/b/c.md"), "Café/d.md"]
    for key in (*keys, "Cafe/other.md"):
        await client.add(key, "[[missing]]")
    within = NOTES | {"keyPrefix": "Café/"}

    assert {key for key, _ in await addresses_in(client, keyPrefix="Café/")} == set(keys)
    level = (await client.rest("browse", params=within)).json
    assert level["folders"] == [{"keyPrefix": "Café/b/", "documentCount": 1}]
    assert [document["key"] for document in level["documents"]] == [keys[0], keys[2]]
    links = await client.tool("get_links", **NOTES, key_prefix="Café/")
    assert [link["key"] for link in links["broken"]] == keys
