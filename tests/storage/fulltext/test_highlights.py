"""Snippets: the highlighted excerpts that come with a hit."""

import random
import re

import pytest

from storage.fulltext.types import Highlight

PADDING = "Nothing to see in this sentence. " * 10


@pytest.mark.parametrize(
    ("text", "query", "fragment"),
    [
        ("Replication lags.", "replicate", "[Replication] lags."),
        ("Une crème brûlée", "creme", "Une [crème] brûlée"),
        ("La re\u0301union", "réunion", "La [re\u0301union]"),
        ("See OPS-2217.", "ops-2217", "See [OPS-2217]."),
        ("Uses C++ only", "c++", "Uses [C++] only"),
        ("Set maxRetry now", "retry", "Set [maxRetry] now"),
        ("先经过负载均衡再到达", "负载均衡", "先经过[负载均衡]再到达"),
        ("我的猫很可爱", "猫", "我的[猫]很可爱"),
        ("red wine, red apple", '"red apple"', "red wine, [red] [apple]"),
        ("an applet", "app*", "an [applet]"),
        ("The kiln is the thing", "where is the kiln kept", "The [kiln] is the thing"),
    ],
)
async def test_tags_what_matched(indexed, text, query, fragment):
    await indexed.add(n=text)

    [snippet] = await indexed.passages(query)

    assert snippet.fragment == fragment.replace("[", "<mark>").replace("]", "</mark>")


@pytest.mark.parametrize(
    ("tag", "fragment"),
    [('<b class="x">', '<b class="x">kiln</b>'), ("**", "**kiln**"), ("", "kiln")],
)
async def test_closes_the_tag(indexed, tag, fragment):
    await indexed.add(n="kiln")

    assert (await indexed.passages("kiln", tag=tag))[0].fragment == fragment


async def test_gives_bytes_lines_and_heading(indexed):
    await indexed.add(n="# Café\n\nIntro.\n\n## Firing *times*\n\nHeat the kilns\nslowly.\n")

    assert await indexed.passages("kiln") == [
        Highlight(
            fragment="…## Firing *times*\n\nHeat the <mark>kilns</mark>\nslowly.",
            matched_terms=["kiln"],
            start_offset=17,
            end_offset=58,
            start_line=5,
            end_line=8,
            heading="Firing times",
        )
    ]


async def test_prefers_the_snippet_with_the_most_query_terms(indexed):
    await indexed.add(n=f"kiln kiln kiln. {PADDING} A kiln for glaze. {PADDING} glaze")

    [snippet] = await indexed.passages("kiln glaze", max_count=1, fragment_size=40, tag="*")

    assert snippet.fragment == "…sentence.  A *kiln* for *glaze*. Nothing to…"


async def test_front_matter_is_found_but_not_shown(indexed):
    await indexed.add(n="---\ntitle: Kiln glaze\n---\nThe kiln is hot.\n")

    assert [snippet.start_line for snippet in await indexed.passages("kiln glaze")] == [4]
    assert not await indexed.passages("glaze")


async def test_prefers_a_whole_word_to_its_parts(indexed):
    await indexed.add(n="".join(f"## H\n\nipv{number}\n\n" for number in range(8)))

    [snippet] = await indexed.passages("ipv6", max_count=1)

    assert "<mark>ipv6</mark>" in snippet.fragment


async def test_a_snippet_stays_within_its_section(indexed):
    await indexed.add(n="## One\n\nA kiln.\n\n## Two\n\nA kiln for glaze.\n")

    [snippet] = await indexed.passages("kiln glaze", max_count=1)

    assert (snippet.heading, snippet.start_line) == ("Two", 5)


async def test_finds_a_match_at_the_end_of_a_long_document(indexed):
    await indexed.add(n="word\n" * 70_000 + " " * 70_000 + "kiln")

    [snippet] = await indexed.passages("kiln")

    assert (snippet.fragment, snippet.start_line) == ("…<mark>kiln</mark>", 70_001)


async def test_snippets_are_always_the_text_at_their_offsets(indexed):
    chance = random.Random(5)
    pieces = [
        "kiln",
        "a-kiln",
        "é",
        "备份",
        "🙂",
        " ",
        " ",
        "\n",
        "\r\n",
        "\n# H\n",
        "x" * 30,
        "\0",
    ]
    for _ in range(150):
        text = "".join(chance.choices(pieces, k=chance.randint(0, 60))) + " kiln" * chance.randint(
            1, 2
        )
        await indexed.add(n=text)
        body, end = text.encode(), 0

        snippets = await indexed.passages(
            "kiln 备份", tag="|", max_count=4, fragment_size=chance.choice([1, 9, 40, 150])
        )

        assert 1 <= len(snippets) <= 4
        for snippet in snippets:
            assert end <= snippet.start_offset < snippet.end_offset
            start, end = snippet.start_offset, snippet.end_offset
            assert snippet.fragment.strip("…").replace("|", "") == body[start:end].decode()
            marked = snippet.fragment.split("|")[1::2]
            assert marked
            assert all(re.fullmatch("(kiln|备份)+", match) for match in marked)
            assert snippet.start_line == body[:start].count(b"\n") + 1
            assert snippet.end_line == body[: end - 1].count(b"\n") + 1
