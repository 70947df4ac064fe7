"""Every search returns a page once, and takes a filter on languages."""

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import Caller
from mddbd.operations.transfer.imports import ImportFiles, import_files
from tests.support.semantic import embed_backlog, keys

PAGES = [
    ("cars.md", "en", "car fuel"),
    ("de/cars.md", "de", "car tax"),
    ("sea.md", "en", "car boat sea ship"),
]


async def test_a_page_is_returned_once_in_the_language_that_matches_best(client):
    for key, lang, text in PAGES:
        await client.ok("add", collection="notes", key=key, lang=lang, contentMd=text)
    await embed_backlog(client)

    for route, count in (("fts", "limit"), ("vector-search", "topK"), ("hybrid-search", "topK")):
        for options, expected in (
            ({"query": "car fuel"}, ["cars.md", "sea.md"]),
            ({"query": "car tax"}, ["de/cars.md", "sea.md"]),
            ({"query": "car fuel", "langs": ["de"]}, ["de/cars.md"]),
        ):
            found = await client.ok(route, collection="notes", **options, **{count: 2})
            assert keys(found["results"]) == expected, (route, options)


@pytest.mark.sqlite_only("the import joins the server through its file")
async def test_searches_follow_a_language_that_is_detected_later(client, tmp_path):
    for key, _, text in PAGES:
        await client.add(key, text)
    await embed_backlog(client)
    request = ImportFiles(collection="notes", source="site", texts={}, markers={"": ["de"]})
    async with SharedDatabase.open(Settings(path=tmp_path / "test.db")) as database:
        await database.call(import_files, request, Caller("cli", "wr"))

    for route in ("fts", "vector-search"):
        found = await client.ok(route, collection="notes", query="car", langs=["de"])
        [document] = [hit["document"] for hit in found["results"]]
        assert (document["id"], document["revision"]) == ("notes|de/cars.md|de", 2)
