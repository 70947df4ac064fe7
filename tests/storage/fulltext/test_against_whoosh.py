"""Whoosh's own query parser and searcher read the same files, and must agree with mddbd."""

import math
import random

import pytest
from whoosh import index as whoosh_index
from whoosh import query as q
from whoosh import scoring
from whoosh.qparser import QueryParser

from storage.fulltext.types import QueryMode, RankingAlgorithm
from tests.support.fulltext import LARGE, delete, put

WORDS = [a + b + c for a in "bcd" for b in "aeiou" for c in "kmp"]
FREQUENCIES = [1 / rank for rank in range(1, len(WORDS) + 1)]
OPTIONS = {"algorithm": RankingAlgorithm.BM25, "stemming": False, "limit": 1000}


class LuceneBM25(scoring.BM25F):
    """Whoosh's scorer with the form of IDF that is never negative."""

    def idf(self, searcher, fieldname, text):
        searcher = searcher.get_parent()
        count = searcher.doc_frequency(fieldname, text)
        return math.log(1 + (searcher.doc_count_all() - count + 0.5) / (count + 0.5))


def words(rng, count):
    return rng.choices(WORDS, FREQUENCIES, k=count)


def documents(rng, numbers):
    return [put(f"n{n}", " ".join(words(rng, rng.randint(1, 30)))) for n in numbers]


def random_query(rng, depth=0):
    """The same query as an expression and as Whoosh's objects."""
    kind = rng.choice(["word", "phrase", "pattern", *["AND", "OR", "NOT"] * (depth < 2)])
    if kind == "word":
        word = rng.choice(WORDS)
        return word, q.Term("content", word)
    if kind == "phrase":
        phrase = words(rng, rng.randint(2, 3))
        return f'"{" ".join(phrase)}"', q.Phrase("content", phrase)
    if kind == "pattern":
        a, b, c = rng.choice(WORDS)
        pattern = rng.choice([f"{a}{b}*", f"{a}?{c}", f"*{b}{c}"])
        return pattern, q.Wildcard("content", pattern)
    (left, a), (right, b) = random_query(rng, depth + 1), random_query(rng, depth + 1)
    # Whoosh's AndNot lets its first document through unchecked.
    combined = {"AND": q.And([a, b]), "OR": q.Or([a, b]), "NOT": q.And([a, q.Not(b)])}[kind]
    return f"({left} {kind} {right})", combined


async def test_matches_are_the_same(indexed):
    rng = random.Random(1)
    await indexed.write(*documents(rng, range(LARGE)))
    await indexed.write(*documents(rng, range(150, 300)), *(delete(f"n{n}") for n in range(20)))

    with whoosh_index.open_dir(indexed.folder).searcher() as searcher:
        assert searcher.doc_count() == 280
        for _ in range(60):
            text, query = random_query(rng)
            result = await indexed.search(text, mode=QueryMode.EXPRESSION, **OPTIONS)
            found = {hit.document.number for hit in result.hits}
            assert found == {hit["number"] for hit in searcher.search(query, limit=None)}, text


PARSED_QUERIES = {
    "Backups": {"plural", "singular"},
    "backup": {"plural", "singular"},
    '"apple backup"': {"plural"},
    '"backups apple"': set(),
    "backup AND apple": {"plural", "singular"},
    "backup NOT nightly": {"singular"},
    "(nightly OR Haus) AND NOT apple": {"german"},
    "BACK*": {"plural", "singular"},
    "backups*": {"plural"},
    "b?ckup": {"singular"},
    "the": {"singular"},
    "Haus": {"german"},
    "securite": {"french"},
    "CRÈM*": {"french"},
    "OPS-2217": {"names"},
    "retry": {"names"},
    "wifi": {"names"},
    "大阪府": {"japanese"},
    "阪": {"japanese"},
    '"大阪府 東京"': {"japanese"},
    "deleted OR replaced": set(),
}


async def test_the_query_parser_finds_what_mddbd_finds(indexed):
    await indexed.write_to_disk(put("gone", "deleted backups"), put("plural", "replaced"))
    await indexed.write(
        delete("gone"),
        put("plural", "Nightly Apple Backups"),
        put("singular", "The backup of an apple"),
        put("german", "Häuser", lang="de"),
        put("french", "Les sécurités de la crème", lang="fr"),
        put("names", "OPS-2217 sets maxRetryDelay for Wi-Fi"),
        put("decoy", "2217 ops"),
        put("japanese", "大阪府、東京都", lang="ja"),
    )
    await indexed.reopen_index()

    index = whoosh_index.open_dir(indexed.folder)
    with index.searcher() as searcher:
        for text, keys in PARSED_QUERIES.items():
            hits = searcher.search(QueryParser("content", index.schema).parse(text))
            assert {hit["key"] for hit in hits} == keys, text
            assert all(hit["collection"] == "notes" for hit in hits)
            assert await indexed.found(text, mode=QueryMode.EXPRESSION) == keys, text


async def test_the_query_parser_searches_the_other_fields(indexed):
    await indexed.write_to_disk(put("n", "# Kilns\n\n## Glazes", meta={"tags": ["Clays"]}))

    index = whoosh_index.open_dir(indexed.folder)
    parser = QueryParser("content", index.schema)
    with index.searcher() as searcher:
        for text in ("title:kiln", "headings:glaze"):
            assert [hit["key"] for hit in searcher.search(parser.parse(text))] == ["n"], text
        assert not searcher.search(parser.parse("clay OR title:glaze"))
        [hit] = searcher.search(QueryParser("meta.tags", index.schema).parse("clay"))
        assert hit["key"] == "n"


async def test_scores_are_the_same(indexed):
    rng = random.Random(2)
    await indexed.write(*documents(rng, range(LARGE)))
    await indexed.write(*documents(rng, range(LARGE, 2 * LARGE)))

    with whoosh_index.open_dir(indexed.folder).searcher(weighting=LuceneBM25(K1=2.0)) as searcher:
        for _ in range(40):
            query_words = rng.sample(WORDS, rng.randint(1, 4))
            result = await indexed.search(" ".join(query_words), mode=QueryMode.SIMPLE, **OPTIONS)
            hits = searcher.search(
                q.Or([q.Term("content", word) for word in query_words]), limit=None
            )
            assert {hit.document.number: hit.score for hit in result.hits} == pytest.approx(
                {hit["number"]: hit.score for hit in hits}, rel=1e-5
            )
