"""The order of the results, and the options that narrow or reorder them."""

import gzip
import json
import math
from collections import defaultdict
from statistics import mean

import pytest

from storage.errors import Invalid, TimedOut
from storage.filters import parse_filter
from storage.fulltext.types import HighlightOptions, RankingAlgorithm
from tests.support.fulltext import put


@pytest.mark.parametrize(
    ("query", "worse", "better"),
    [
        ("kiln", "# Notes\n\nkiln", "# Kiln\n\nnotes"),
        ("kiln", "# A\n## Notes\nkiln", "# A\n## Kiln\nnotes"),
        ("replica", "the replicas lag", "the replica lags"),
        (
            "cold start",
            "cold one two three four five six start",
            "one two three four five six cold start",
        ),
        ("cold start", "start cold", "cold start"),
        ("is not null", "null is not", "is not null"),
        ("kiln glaze", "kiln kiln", "kiln glaze"),
        ("kiln kiln glaze", "glaze", "kiln"),
        ("kiln", "kiln and many other words", "kiln"),
        ("pool_size", "# Pool size\n\nThe size of a pool", "Set pool_size to suit the load"),
        ("3.11.4", "4.11.3 or 3.11 or 11.4", "we moved to 3.11.4 last week"),
    ],
)
async def test_ranks_higher(indexed, query, worse, better):
    await indexed.add(worse=worse, better=better, other="unrelated")

    assert await indexed.keys(query) == ["better", "worse"]


async def test_fields_can_be_weighted_or_left_out(indexed):
    await indexed.write(
        put("body", "kiln"),
        put("tagged", "text", meta={"tags": ["kiln"]}),
        put("custom", "text", meta={"tool": ["kiln"]}),
    )

    assert (await indexed.keys("kiln"))[0] == "tagged"
    assert (await indexed.keys("kiln", field_weights={"meta.tool": 9}))[0] == "custom"
    assert await indexed.keys("kiln", field_weights={"content": 0, "meta": 0}) == ["tagged"]
    assert await indexed.keys("kiln", algorithm=RankingAlgorithm.BM25) == ["body"]
    assert await indexed.keys("kiln", algorithm=RankingAlgorithm.TFIDF) == ["body"]


async def test_a_phrase_does_not_span_two_values(indexed):
    await indexed.write(put("n", "text", meta={"tags": ["red wine", "apple pie"]}))

    assert await indexed.keys('"red wine"', mode="phrase") == ["n"]
    assert await indexed.keys('"wine apple"', mode="phrase") == []


async def test_other_collections_change_no_score(indexed):
    await indexed.add(a="kiln glaze", b="glaze")
    before = await indexed.search("kiln glaze")

    await indexed.write(*(put(f"n{n}", "kiln " * n, collection="other") for n in range(9)))

    assert await indexed.search("kiln glaze") == before
    assert (await indexed.search("kiln", collections=None)).total_matches == 9
    assert (await indexed.search("kiln", collections=[])).total_matches == 0


async def test_fuzzy_matches_within_the_edit_distance_and_prefers_exact_words(indexed):
    await indexed.add(two="recieved", one="recieve", none="receive", far="relief")

    result = await indexed.search("receive", fuzzy=2)

    assert {hit.document.key: hit.matched_terms for hit in result.hits} == {
        "none": ["receiv"],
        "one": ["receive~recieve"],
        "two": ["receive~recieved"],
    }
    assert await indexed.keys("receive", fuzzy=1) == ["none", "one"]


async def test_fuzzy_counts_characters_and_not_bytes(indexed):
    await indexed.add(wanted="библиотека ανθρωπος zebra")

    assert await indexed.keys("библеотека AND ανθροπος AND zebar", fuzzy=1) == ["wanted"]


async def test_pmisparse_finds_documents_by_query_expansion(indexed):
    await indexed.add(
        a="kiln glaze clay", b="kiln glaze fire", related="glaze", c="x", d="y", e="z"
    )

    assert await indexed.keys("kiln", algorithm=RankingAlgorithm.PMISPARSE) == ["a", "b", "related"]


async def test_pages_have_no_gap_or_overlap(indexed):
    await indexed.write(*(put(f"n{n}", "cold " + "x " * (n % 7) + "start") for n in range(130)))

    whole = await indexed.keys("cold start", limit=130)
    pages = [await indexed.search("cold start", limit=40, offset=n) for n in range(0, 200, 40)]

    assert [hit.document.key for page in pages for hit in page.hits] == whole
    assert len(set(whole)) == 130
    assert {page.total_matches for page in pages} == {130}


async def test_a_page_of_large_bodies_has_its_snippets_and_does_not_hold_the_bodies(indexed):
    await indexed.add(**{key: f"kiln {key}" + " " * 2**21 for key in "abc"})

    hits = (await indexed.search("kiln", highlight=HighlightOptions())).hits
    assert [hit.highlights[0].fragment for hit in hits] == [f"<mark>kiln</mark> {k}" for k in "abc"]
    assert [hit.document.body for hit in hits] == [None] * 3


def bounds(name, **operators):
    return parse_filter({name: operators})


@pytest.fixture
async def shop(indexed):
    """The better a document matches `tea`, the earlier its key."""
    await indexed.write_to_disk(
        put("a/1", "tea tea tea", meta={"kind": ["black"], "price": ["9"], "on": ["2026-03-09"]}),
        put("a/2", "tea tea x", meta={"kind": ["green", "loose"], "price": ["10", "1"]}),
    )
    indexed.now += 100
    meta = {"kind": ["green"], "price": ["100"], "on": ["2026-03-09T23:30:00-02:00"]}
    await indexed.write(put("b/3", "tea x x", meta=meta), put("b/4", "cup", meta={"kind": ["mug"]}))
    return indexed


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"filter_meta": {"kind": ["green"]}}, ["a/2", "b/3"]),
        ({"filter_meta": {"kind": ["black", "loose"]}}, ["a/1", "a/2"]),
        ({"filter_meta": {"kind": ["green"], "price": ["100"]}}, ["b/3"]),
        ({"filter_meta": {"kind": ["Green", "gre"]}}, []),
        ({"filter_meta": {"kind": []}}, []),
        ({"key_prefix": "b/"}, ["b/3"]),
        ({"conditions": bounds("price", gt="9")}, ["a/2", "b/3"]),
        ({"conditions": bounds("price", gte="9", lt="10")}, ["a/1"]),
        ({"conditions": bounds("on", gte="2026-03-10")}, ["b/3"]),
        ({"conditions": bounds("kind", lte="c")}, ["a/1"]),
        ({"conditions": bounds("missing", gte="0")}, []),
        ({"conditions": bounds("addedAt", gt="1800000000")}, ["b/3"]),
        ({"conditions": bounds("updatedAt", lte="2027-01-15T08:00:00Z")}, ["a/1", "a/2"]),
        ({"boost": {"price:100": 10}}, ["b/3", "a/1", "a/2"]),
        ({"boost": {"kind:black": -10}}, ["a/2", "b/3", "a/1"]),
    ],
    ids="-".join,
)
async def test_filters_and_boosts_apply_before_paging(shop, options, expected):
    first = await shop.search("tea", limit=1, **options)

    assert await shop.keys("tea", **options) == expected
    assert [hit.document.key for hit in first.hits] == expected[:1]
    assert first.total_matches == len(expected)


@pytest.mark.parametrize(
    ("start", "end", "found"),
    [("2027", "2028", True), ("2026", "2027", False), ("2027-01", "2027-02", True)],
)
async def test_a_year_or_a_month_bounds_a_time(indexed, start, end, found):
    await indexed.add(n="tea")  # on 15 January 2027

    assert bool(await indexed.keys("tea", conditions=bounds("addedAt", gte=start, lt=end))) is found


async def test_facets_count_every_match(shop):
    everything = await shop.search("tea", limit=1, facet_by=["kind", "missing"])
    commonest = await shop.search("tea", limit=0, facet_by=["kind"], facet_max_values=1)

    assert everything.facets == {"kind": [("green", 2), ("black", 1), ("loose", 1)], "missing": []}
    assert commonest.facets == {"kind": [("green", 2)]}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"field_weights": {"titel": 2}}, "did you mean 'title'"),
        ({"field_weights": {"content": -1}}, "must be from 0"),
        ({"boost": {"kind": 2}}, "name:value"),
        ({"boost": {"kind:x": math.nan}}, "factor"),
        ({"offset": -1}, "negative"),
    ],
)
async def test_bad_options_are_named(indexed, options, complaint):
    with pytest.raises(Invalid, match=complaint):
        await indexed.search("tea", **options)


async def test_a_query_too_long_for_the_event_loop_is_answered(indexed):
    await indexed.add(wanted="word777", other="unrelated")

    assert await indexed.keys(" ".join(f"word{n}" for n in range(1000))) == ["wanted"]


async def test_a_search_past_its_deadline_names_the_setting(indexed):
    await indexed.add(n="kiln")
    await indexed.reopen_index(query_seconds=0)

    with pytest.raises(TimedOut, match="MDDB_FTS_TIMEOUT"):
        await indexed.search("kiln")


async def test_ranks_cranfield_better_than_bm25(indexed, outside_data):
    folder = outside_data / "relevance" / "cranfield"
    with gzip.open(folder / "corpus.jsonl.gz") as lines:
        corpus = list(map(json.loads, lines))
    await indexed.add(
        **{record["_id"]: f"# {record['title']}\n\n{record['text']}" for record in corpus}
    )
    grades = defaultdict(dict)
    for line in (folder / "qrels.tsv").read_text().splitlines()[1:]:
        query, key, grade = line.split()
        grades[query][key] = int(grade)

    def discounted(gains):
        return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains[:10], 1))

    scores = []
    for query in map(json.loads, (folder / "queries.jsonl").read_text().splitlines()):
        judged = grades[query["_id"]]
        gains = [judged.get(key, 0) for key in await indexed.keys(query["text"])]
        scores.append(discounted(gains) / discounted(sorted(judged.values(), reverse=True)))

    assert mean(scores) >= 0.40
