"""The options that every ranked search shares: filters, groups, capped pages and ignored ones."""

import pytest

from tests.support import samples

SEARCHES = {
    "fts": ({"collection": "notes"}, "limit"),
    "vector-search": ({"collection": "notes"}, "topK"),
    "hybrid-search": ({"collection": "notes"}, "topK"),
    "cross-search": ({"targetCollections": ["notes"]}, "topK"),
}


@pytest.fixture
async def client(start):
    await start(**samples.PROVIDER, max_page_size=200)
    guest = await start(**samples.PROVIDER, max_page_size=200)
    teams = ["a"] * 12 + ["b", "b", None, None]
    documents = [
        {"key": f"{n}.md", "contentMd": "honey " + "wax " * n, "meta": {"team": team, "n": n}}
        for n, team in enumerate(teams)
    ]
    await guest.ok("add-batch", collection="notes", documents=documents)
    await guest.ok("vector-reindex", collection="notes")
    return guest


async def test_every_search_filters_groups_and_caps(client):
    for route, (scope, size) in SEARCHES.items():

        async def search(route=route, scope=scope, **options):
            return await client.ok(route, query="honey", **scope, **options)

        filtered = await search(filter={"n": {"gte": 9, "lt": 13}, "team": {"not": "b"}})
        assert {hit["document"]["key"] for hit in filtered["results"]} == {"9.md", "10.md", "11.md"}

        everything = await search(**{size: 5000})
        assert (everything["limit"], everything["limitCapped"]) == (200, True)
        assert "limitCapped" not in filtered
        assert (await search(format="passages", **{size: 5000}))["limitCapped"]
        expected, seen = [], []
        for hit in everything["results"]:
            seen += (team := hit["document"]["meta"].get("team", [None]))
            rank = team[0] and seen.count(team[0])
            if not rank or rank <= 2:
                expected.append((hit["document"]["key"], team[0], rank))
        pages = [
            await search(groupBy={"key": "team", "perGroup": 2}, offset=offset, **{size: 3})
            for offset in (0, 3, 6)
        ]
        assert len(expected) == 6
        assert [
            (hit["document"]["key"], hit.get("group"), hit.get("groupRank"))
            for page in pages
            for hit in page["results"]
        ] == expected, route
        assert (await search(groupBy="collection", format="passages"))["total"] == 1

    listing = await client.rest("search", {"limit": 5000})
    assert (len(listing.json), "limited to 200" in listing.headers["X-Hint"]) == (16, True)
    assert (listing.headers["X-Limit"], listing.headers["X-Limit-Capped"]) == ("200", "true")
    assert (await client.ok("autocomplete?collection=notes&q=ho&topN=201"))["limitCapped"]
    assert (await client.rest("fts", {"query": "a", "groupBy": {"perGroup": 2}})).status == 400


async def test_facets_count_all_matches_or_the_returned_ones(client):
    search = {"query": "honey", "limit": 2, "facetBy": ["team"]}
    returned = await client.ok("fts", **search, facetScope="returned")
    everything = await client.ok("fts", **search, facetScope="all")
    assert returned["facets"] == {"team": [{"value": "a", "count": 2}]}
    assert (everything["facets"]["team"][0]["count"], everything["matched"]) == (12, 16)


async def test_options_of_mddb_that_have_no_effect_say_so(client):
    for route, options, ignored in [
        ("fts", {"cacheTtl": 5, "bm25K1": 1.2, "bm25B": 1, "explain": True, "passageLines": 3}, 5),
        ("vector-search", {"algorithm": "sq4", "retrievalMode": "graph"}, 2),
        ("hybrid-search", {"sort": "combined", "strategy": "weighted", "signals": {"a": 1}}, 2),
    ]:
        plain = await client.ok(route, query="honey")
        found = await client.ok(route, query="honey", **options)
        assert found["results"] == plain["results"]
        assert ["has no effect" in warning for warning in found["warnings"]] == [True] * ignored
    duplicates = await client.ok(
        "find-duplicates", collection="notes", mode="minhash", filter={"n": 1}
    )
    assert (duplicates["totalDocuments"], "minhash" in duplicates["warnings"][0]) == (1, True)
