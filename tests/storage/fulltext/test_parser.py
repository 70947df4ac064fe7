"""How each query mode parses a query."""

import random

import pytest

from storage.errors import Invalid
from storage.fulltext.types import HighlightOptions, QueryMode, RankingAlgorithm

AUTO, SIMPLE, BOOLEAN, PHRASE, PROXIMITY, WILDCARD, EXPRESSION = QueryMode


@pytest.fixture
async def indexed(indexed):
    await indexed.add(
        n1="red apple pie",
        n2="green apple",
        n3="red wine and an apple",
        n4="plum pie",
        n5="the column IS NOT NULL",
        n6="run ls -la",
    )
    return indexed


@pytest.mark.parametrize(
    ("mode", "query", "expected"),
    [
        (AUTO, "green plum", "24"),
        (AUTO, '"red apple"', "1"),
        (AUTO, "“red apple”", "1"),
        (AUTO, '"red apple" plum', "1"),
        (AUTO, '"apple red"~1', "1"),
        (AUTO, '"red apple" OR "plum pie"', "14"),
        (AUTO, "red AND pie", "1"),
        (AUTO, "red AND pie OR green", "12"),
        (AUTO, "apple NOT red", "2"),
        (AUTO, "apple AND NOT red", "2"),
        (AUTO, "plum apple NOT red", "24"),
        (AUTO, "red and pie", "134"),
        (AUTO, "IS NOT NULL", "5"),
        (AUTO, "NOT plum pie", "1"),
        (AUTO, 'apple -"red wine"', "12"),
        (AUTO, 'apple NOT "RED"', "2"),
        (AUTO, "pie AND (green OR plum)", "4"),
        (AUTO, "apple NOT (wine OR pie)", "2"),
        (AUTO, "apple -(wine OR pie)", "2"),
        (AUTO, "gre*", "2"),
        (AUTO, "**plum**", "4"),
        (AUTO, "what is a plum?", "4"),
        (AUTO, '12" plum 14" green', "24"),
        (AUTO, "", ""),
        (AUTO, '"" * ()', ""),
        (SIMPLE, '"green plum" NOT wine', "234"),
        (PHRASE, "red apples", "1"),
        (PHRASE, '"wine and an apple"', "3"),
        (PHRASE, "wine apple", ""),
        (PROXIMITY, "apple red", "13"),
        (PROXIMITY, '"apple red"~3', "1"),
        (PROXIMITY, '"apple red"~4', "13"),
        (PROXIMITY, '"pie red apple"~2', "1"),
        (PROXIMITY, '"red red"~9', ""),
        (WILDCARD, "p?e", "14"),
        (WILDCARD, "*EE*", "2"),
        (WILDCARD, "[p]*", ""),
        (BOOLEAN, "red apple", "13"),
        (BOOLEAN, "green OR red AND pie", "1"),
        (BOOLEAN, "+apple -red", "2"),
        (BOOLEAN, 'NOT "red apple" app*', "23"),
        (BOOLEAN, "NOT red", ""),
        (BOOLEAN, "plum?", "4"),
        (BOOLEAN, "plum() OR green(apple)", "24"),
        (AUTO, "plum() OR green", "24"),
        (AUTO, "plum (green)", "24"),
        (EXPRESSION, "green OR red AND pie", "12"),
        (EXPRESSION, "(green or red) and not pie", "23"),
        (EXPRESSION, "NOT apple", "456"),
        (EXPRESSION, "NOT NOT plum", "4"),
        (EXPRESSION, "apple -(wine OR pie)", "2"),
        (EXPRESSION, "plum NOT missing", "4"),
        (EXPRESSION, "aple~1 gren~", "2"),
        (EXPRESSION, r'"red \"apple\""', "1"),
    ],
)
async def test_matches(indexed, mode, query, expected):
    result = await indexed.search(query, mode=mode)

    assert "".join(sorted(hit.document.key[1] for hit in result.hits)) == expected
    assert not result.notices


@pytest.mark.parametrize(
    ("query", "mode"),
    [
        ("what is this?", SIMPLE),
        ('"red apple"', PHRASE),
        ('"red pie"~3', PROXIMITY),
        ("app*", WILDCARD),
        ("red AND pie", BOOLEAN),
        ('"red apple" pie', BOOLEAN),
    ],
)
async def test_auto_reports_the_mode_it_resolved_to(indexed, query, mode):
    assert (await indexed.search(query)).mode is mode


@pytest.mark.parametrize(
    ("mode", "query", "complaint"),
    [
        (EXPRESSION, "a (b OR c", "bracket at character 3 is never closed"),
        (EXPRESSION, "a b)", r"unexpected '\)' at character 4"),
        (EXPRESSION, "a OR OR b", "unexpected 'OR' at character 6"),
        (EXPRESSION, 'a "b c', "quote at character 3 is never closed"),
        (EXPRESSION, "word~9", "at most 2"),
        (EXPRESSION, "(" * 5000, "nests more than"),
        (BOOLEAN, "a AND", "must follow 'AND' at character 3"),
        (BOOLEAN, "OR a", "unexpected 'OR' at character 1"),
        (BOOLEAN, "a OR b AND " * 500 + "c", "nests more than"),
        (BOOLEAN, "a AND (b OR c)", "bracket at character 7: use mode expression"),
        (BOOLEAN, "a -( b c )", "use mode expression"),
        (PROXIMITY, "alone", "two or more words"),
    ],
    ids=lambda value: value[:20],
)
async def test_explicit_modes_say_where_the_syntax_is_wrong(indexed, mode, query, complaint):
    with pytest.raises(Invalid, match=complaint):
        await indexed.search(query, mode=mode)


@pytest.mark.parametrize("mode", QueryMode)
async def test_any_text_is_answered_or_refused_as_invalid(indexed, mode):
    chance = random.Random(mode.value)
    pieces = [*'"()*?~+-\\[“ 2猫é\0\ud800\u0301', " AND ", " OR ", " NOT ", "red", " apple ", "a.b"]
    refused = 0
    for _ in range(300):
        query = "".join(chance.choices(pieces, k=chance.randint(0, 9)))
        options = {
            "fuzzy": chance.randint(0, 2),
            "algorithm": chance.choice(list(RankingAlgorithm)),
        }
        try:
            result = await indexed.search(query, mode=mode, highlight=HighlightOptions(), **options)
        except Invalid:
            refused += 1
        else:
            assert len(result.hits) == result.total_matches, query

    assert bool(refused) == (mode in (BOOLEAN, PROXIMITY, EXPRESSION))
