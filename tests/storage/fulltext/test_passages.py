"""What is indexed of a document, and how its passages are scored and returned."""

import base64
import random

from storage.fulltext.types import RankingAlgorithm
from tests.support.fulltext import put

PROSE = "Some words about nothing in particular go here. " * 15
ENCODED = base64.b64encode(random.Random(1).randbytes(300)).decode() + "+vat/Ab1"
GUIDE = f"""---
title: Kiln guide
---
{PROSE}

## Firing

### Limits

The maximum is 1300 degrees.

## Cooling

### Limits

The maximum is 50 degrees an hour.
"""


async def best_passage(indexed, query, **options):
    hit = (await indexed.search(query, max_passages=1, **options)).hits[0]
    [passage] = hit.passages
    return passage, hit.document.body[passage.start_offset : passage.end_offset].decode()


async def test_the_indexed_text_is_what_a_reader_sees(indexed):
    await indexed.write(
        put("markup", "Press **S**ave, then open the [fuse box](house/wiring.md) door caf&eacute;"),
        put(
            "image", f"![](data:image/png;base64,{ENCODED})\n\n```\nAb1{ENCODED}\n```\n<!-- vat -->"
        ),
        put("url", "See [this](https://example.org/spec/glazes.html)."),
        put("sourdough/Starter.md", "---\naliases: [Levain]\n---\n# Feeding"),
    )

    for query, keys in {
        "save AND café": {"markup"},
        '"fuse box door"': {"markup"},
        "wiring OR vat OR md": set(),
        '"https://example.org/spec/glazes.html"': {"url"},
        "sourdough AND starter AND levain": {"sourdough/Starter.md"},
    }.items():
        assert await indexed.found(query) == keys, query


async def test_a_passage_is_chosen_with_its_title_and_headings_as_context(indexed):
    await indexed.write_to_disk(put("guide", GUIDE))

    passage, text = await best_passage(indexed, "kiln cooling maximum")

    assert text == "The maximum is 50 degrees an hour.\n"
    assert (passage.heading_path, passage.start_line) == (["Cooling", "Limits (2)"], 16)
    assert [(match.offset, match.term) for match in passage.matches] == [
        (GUIDE.rindex("maximum"), "maximum")
    ]
    assert (await best_passage(indexed, "firing"))[1] == "The maximum is 1300 degrees.\n"
    assert (await best_passage(indexed, "guide"))[0].start_line == 4
    assert (await best_passage(indexed, "hour", algorithm=RankingAlgorithm.BM25))[1] == text


async def test_a_row_of_a_long_table_comes_with_its_header(indexed):
    rows = "".join(f"| cone{number} | {600 + number} |\n" for number in range(300))
    await indexed.add(n=f"| Cone | Heat |\n|---|---|\n{rows}")

    passage, text = await best_passage(indexed, "850")

    assert "| cone250 | 850 |\n" in text
    assert len(text) < len(rows) / 4
    assert passage.table_header == (0, 26)


async def test_words_in_one_passage_outrank_scattered_ones(indexed):
    apart = "one two three four five six"
    await indexed.add(
        scattered=f"## A\n\nkiln {apart}\n\n## B\n\nglaze words",
        together=f"## A\n\nkiln {apart} glaze\n\n## B\n\nwords",
    )

    assert await indexed.keys("kiln glaze") == ["together", "scattered"]


async def test_a_table_of_contents_ranks_below_the_page_that_it_lists(indexed):
    await indexed.add(
        toc="- [Kiln repair](a.md)\n- [Kiln repair tools](b.md)\n",
        page=f"Kiln repair takes a day. {PROSE[:150]}",
        other=PROSE,
    )

    assert await indexed.keys("kiln repair") == await indexed.keys("repair") == ["page", "toc"]


async def test_a_hashtag_ranks_the_tagged_note_first_and_tags_filter(indexed):
    await indexed.add(prose="# Not urgent\n\nNothing urgent.", tagged=f"{PROSE} #Urgent/home")

    assert await indexed.keys("urgent") == ["prose", "tagged"]
    assert await indexed.keys("#urgent") == ["tagged", "prose"]
    assert await indexed.keys("urgent", filter_meta={"tags": ["URGENT"]}) == ["tagged"]


async def test_a_page_is_returned_once_in_the_language_that_matches_best(indexed):
    await indexed.write(
        put("pt/a.md", "raku forno", lang="pt-BR"),
        put("a.md", "raku kiln"),
        put("b.md", "raku"),
    )

    for query, options, keys in [
        ("raku forno", {}, ["pt/a.md", "b.md"]),
        ("raku kiln", {}, ["a.md", "b.md"]),
        ("raku kiln", {"langs": ["pt"]}, ["pt/a.md"]),
        ("raku", {}, ["b.md", "a.md"]),
        ("raku", {"lang": "pt"}, ["b.md", "pt/a.md"]),
    ]:
        pages = [await indexed.search(query, limit=1, offset=n, **options) for n in range(3)]
        assert [hit.document.key for page in pages for hit in page.hits] == keys
        assert {page.total_matches for page in pages} == {len(keys)}


async def test_a_quotation_in_a_question_raises_the_rank_and_does_not_filter(indexed):
    await indexed.add(words="cold kiln, slow start", phrase="a cold start of it", neither="kiln")

    assert await indexed.keys('why is the "cold start" of a kiln') == ["phrase", "words", "neither"]
    assert await indexed.keys('"cold start" kiln') == ["phrase"]
    assert await indexed.keys('"hot end" kiln firing schedule examples: raku, salt') != []


async def test_an_unknown_word_is_corrected_although_the_others_match(indexed):
    await indexed.add(other="An operator", wanted="The Kubernetes operator")

    result = await indexed.search("kuberntes operator")

    assert [hit.document.key for hit in result.hits] == ["wanted", "other"]
    assert "kubernetes for kuberntes" in result.notices[0]
    for query in ("kuberntes", '"kuberntes" operator', "KUBERNTES operator", "operator kubernet5"):
        assert not (await indexed.search(query)).notices, query


async def test_the_lead_is_among_the_best_passages_without_repeating_the_title(indexed):
    sections = "".join(
        f"## Step {number}\n\n{'Load the kiln. ' * (2 + number)}\n\n" for number in range(6)
    )
    await indexed.add(guide=f"# Kiln\n\nAn oven for clay.\n\n{sections}")

    [hit] = (await indexed.search("why use a kiln", max_passages=4)).hits

    assert hit.passages[0].heading == "Step 5"
    assert "Kiln" in [passage.heading for passage in hit.passages]


async def test_a_short_document_gains_for_resembling_the_best_matches(indexed):
    best = {f"best{n}": "how pots crack inside kilns: thermal shock, quartz" for n in range(5)}
    others = {f"other{n}": f"kilns topic{n} subject{n} matter{n}" for n in range(20)}
    await indexed.add(**others, **best, similar="kilns thermal shock quartz")

    assert (await indexed.keys("why pots crack inside kilns"))[5] == "similar"
    assert (await indexed.keys("pots kilns"))[5] == "other0"
