"""Whoosh's own searcher reads the same files, and must agree with the fast path."""

import math
import random

import pytest
from whoosh import index as whoosh_index
from whoosh import query as q
from whoosh import scoring

from storage.fulltext.types import Algorithm, Mode
from tests.support.fulltext import LARGE, delete, put

WORDS = [a + b + c for a in "bcd" for b in "aeiou" for c in "kmp"]
FREQUENCIES = [1 / rank for rank in range(1, len(WORDS) + 1)]
OPTIONS = {"algorithm": Algorithm.BM25, "stemming": False, "limit": 1000}


class LuceneBM25(scoring.BM25F):
    """Whoosh's scorer with the form of IDF that is never negative."""

    def idf(self, searcher, fieldname, text):
        searcher = searcher.get_parent()
        count = searcher.doc_frequency(fieldname, text)
        return math.log(1 + (searcher.doc_count_all() - count + 0.5) / (count + 0.5))


def words(chance, count):
    return chance.choices(WORDS, FREQUENCIES, k=count)


def documents(chance, numbers):
    return [put(f"n{n}", " ".join(words(chance, chance.randint(1, 30)))) for n in numbers]


def random_query(chance, depth=0):
    """The same query as an expression and as Whoosh's objects."""
    kind = chance.choice(["word", "phrase", "pattern", *["AND", "OR", "NOT"] * (depth < 2)])
    if kind == "word":
        word = chance.choice(WORDS)
        return word, q.Term("content", word)
    if kind == "phrase":
        phrase = words(chance, chance.randint(2, 3))
        return f'"{" ".join(phrase)}"', q.Phrase("content", phrase)
    if kind == "pattern":
        a, b, c = chance.choice(WORDS)
        pattern = chance.choice([f"{a}{b}*", f"{a}?{c}", f"*{b}{c}"])
        return pattern, q.Wildcard("content", pattern)
    (left, a), (right, b) = random_query(chance, depth + 1), random_query(chance, depth + 1)
    # Whoosh's AndNot lets its first document through unchecked.
    combined = {"AND": q.And([a, b]), "OR": q.Or([a, b]), "NOT": q.And([a, q.Not(b)])}[kind]
    return f"({left} {kind} {right})", combined


async def test_matches_are_the_same(library):
    chance = random.Random(1)
    await library.write(*documents(chance, range(LARGE)))
    await library.write(*documents(chance, range(150, 300)), *(delete(f"n{n}") for n in range(20)))

    with whoosh_index.open_dir(library.folder).searcher() as searcher:
        assert searcher.doc_count() == 280
        for _ in range(60):
            text, query = random_query(chance)
            result = await library.search(text, mode=Mode.EXPRESSION, **OPTIONS)
            found = {hit.document.number for hit in result.hits}
            assert found == {hit["number"] for hit in searcher.search(query, limit=None)}, text


async def test_scores_are_the_same(library):
    chance = random.Random(2)
    await library.write(*documents(chance, range(LARGE)))
    await library.write(*documents(chance, range(LARGE, 2 * LARGE)))

    with whoosh_index.open_dir(library.folder).searcher(weighting=LuceneBM25(K1=2.0)) as searcher:
        for _ in range(40):
            sought = chance.sample(WORDS, chance.randint(1, 4))
            result = await library.search(" ".join(sought), mode=Mode.SIMPLE, **OPTIONS)
            hits = searcher.search(q.Or([q.Term("content", word) for word in sought]), limit=None)
            assert {hit.document.number: hit.score for hit in result.hits} == pytest.approx(
                {hit["number"]: hit.score for hit in hits}, rel=1e-5
            )
