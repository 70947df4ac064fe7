"""Every search returns a page once, and takes a filter on languages."""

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
