"""Ids, versions, acronyms and names with punctuation are found as typed, and in other spellings."""

import pytest

from storage.fulltext.types import QueryMode
from tests.support.fulltext import put


@pytest.mark.parametrize(
    ("query", "best", "others"),
    [
        ("_routing", "Set the _routing of each", ["# Routing\n\nRouting and routing"]),
        ("_bulk", "Send it to /logs/_bulk now", ["Buy in bulk", "Very _bulk_"]),
        ('"_bulk"', "Send it to the _bulk route", ["Buy in bulk"]),
        ("_bulk AND send", "Send it to the _bulk route", ["Send in bulk"]),
        ("__call__", "Define Task.__call__ first", ["Call me", "Call _call"]),
        ("class_", "Pass the class_ argument", ["A class"]),
        (".NET", "It runs on .NET today", ["The net. Net gains", "Well...net"]),
        (".cache", "Look in ~/.cache/pip for it", ["Clear the cache."]),
        ("--quiet", "Pass --quiet to hush it", ["# Quiet\n\nA quiet room"]),
        ("v2.14.6", "We moved to 2.14.6 today", ["v2.6.14", "v2.14.9"]),
        ("2.14.6", "Unpack tool-2.14.6.tar.gz here", ["2 14 6"]),
        ("2.14", "It needs Ruby 2.14.6 or later", ["Table 2: 14 rows"]),
        ("minPoolSize", "Set min_pool_size to ten at least", ["Size of the pool: 5 min"]),
        ("minPoolSize", "Set db.min_pool_size to ten at least", ["Size of the pool: 5 min"]),
        ("min_pool_size", "Set minPoolSize to ten at least", ["Size of the pool: 5 min"]),
        ("WHO advice", "Some advice from the WHO", ["Advice", "Who gives advice? Who?"]),
        ("how do I wire the CAN bus", "The CAN bus is long", ["The bus", "A bus can"]),
        ("what is IT", "Ask IT", []),
        ("25000", "About 25,000 people", []),
        ("e-book", "Download the ebook", ["Read a book"]),
    ],
)
async def test_the_nearest_spelling_comes_first(indexed, query, best, others):
    await indexed.write(*(put(f"n{n}", text) for n, text in enumerate(others)), put("best", best))

    keys = await indexed.keys(query)

    assert keys[0] == "best"
    assert len(keys) == 1 + len(others)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("R2", "R and D have 2 rooms"),
        ("S3", "It's 3 o'clock"),
        ("EC2", "The EC met 2 times"),
        ("UTF-8", "8 rooms"),
        ("12", "See 1-2"),
        ("well", "We'll go"),
        ("cats AND DOGS", "BLACK AND WHITE"),
        ("WHO GIVES ADVICE", "The WHO"),
        ("A plan I like", "A B I"),
    ],
)
async def test_an_insignificant_subword_matches_nothing(indexed, query, text):
    await indexed.add(other=text)

    assert await indexed.keys(query) == []


@pytest.mark.parametrize("mode", [QueryMode.AUTO, QueryMode.BOOLEAN])
@pytest.mark.parametrize(
    ("one", "other"),
    [("wifi", "Wi-Fi"), ("email", "e-mail"), ("USA", "U.S.A."), ("dont", "don’t"), ("B52", "B-52")],
)
async def test_joined_forms_find_each_other(indexed, mode, one, other):
    await indexed.add(one=one, other=other, unrelated="Something else")

    assert await indexed.keys(one, mode=mode) == ["one", "other"]
    assert await indexed.keys(other, mode=mode) == ["other", "one"]


async def test_the_subwords_of_an_id_match_as_a_phrase_or_if_significant(indexed):
    await indexed.add(together="An EC 2 host", name="The SHA family", number="Only 1")

    assert await indexed.found("EC2 sha1") == {"together", "name"}


@pytest.mark.parametrize(
    ("query", "marked"),
    [
        ("S3", "Bob's 3 buckets are in *S3*"),
        ("wifi", "A *Wi-Fi* tablet"),
        ("usa dont", "They *don’t* ship to the *U.S.A*."),
    ],
)
async def test_only_the_name_is_highlighted(indexed, query, marked):
    await indexed.add(n=marked.replace("*", ""))

    [snippet] = await indexed.passages(query, tag="*")

    assert snippet.fragment == marked


@pytest.mark.parametrize(
    ("lang", "query", "text"),
    [
        ("fr", "securite", "sécurités"),
        ("fr", "fermees", "fermer"),
        ("fr", "qualités", "qualite"),
        ("pt", "configuracao", "configurações"),
        ("pt", "informacoes", "informação"),
        ("es", "comio", "comer"),
        ("it", "velocita", "veloce"),
        ("pl", "kotow", "kotami"),
    ],
)
async def test_other_forms_are_found_without_accents(indexed, lang, query, text):
    await indexed.write(put("wanted", text, lang=lang), put("other", "unrelated", lang=lang))

    assert await indexed.keys(query) == ["wanted"]
