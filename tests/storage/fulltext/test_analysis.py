"""Tokenization, normalization and stemming: which queries match which text."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.analysis import tokenizer
from storage.analysis.languages import resolve_language
from tests.support.fulltext import put


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Set maxRetryDelay first", "retry"),
        ("Set maxRetryDelay first", "maxretrydelay"),
        ("Set max_retry_delay first", "maxRetryDelay"),
        ("An HTTPServer listens", "server"),
        ("Written in JavaScript today", '"in javascript today"'),
        ("See https://example.org/docs/setup.html", "example.org"),
        ("Open src/net/socket.rs now", '"net/socket.rs"'),
        ("Encoded as utf8", "UTF-8"),
        ("Built with C++17", "c++"),
        ("Die Straße ist naß", "STRASSE"),
        ("Ｆｕｌｌ　ｗｉｄｔｈ", "width"),
        ("The ﬁnal ﬂoor", "final"),
        ("Łódź and Tromsø", "lodz AND tromso"),
        ("İstanbul", "istanbul"),
        ("Новогодняя ёлка", "елка"),
        ("Η Αθήνα", "αθηνα"),
        ("co\u00adoperate", "cooperate"),
        ("one—two «three»", "two AND three"),
        ("l’école primaire", "ecole"),
        ("यह किताब अच्छी है", "किताब"),
        ("كَتَبَ", "كتب"),
        ("ｶﾞｲﾄﾞを読む", "ガイド"),
        ("我的猫很可爱", "猫"),
        ("我有一只猫", "猫"),
        ("项目使用Redis保存会话", '"使用Redis保存"'),
        ("ฉันชอบกินข้าว", "ข้าว"),
        ("To be or not to be", "to be"),
        ("The state of the art", '"state of the art"'),
        ("x" * 500, "x" * 500),
        ("ab-" * 40 + "c.d", "ab"),
        ("a\u0301" * 200_000 + ".end", "end"),
    ],
    ids=lambda value: value[:30],
)
async def test_finds(indexed, text, query):
    await indexed.add(wanted=text, other="Something unrelated")

    result = await indexed.search(query)

    assert [hit.document.key for hit in result.hits] == ["wanted"]
    assert not result.notices


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("мой дом", "мои"),
        ("かき", "かぎ"),
        ("The baker's oven", "miller's"),
        ("The cat", "the dog"),
    ],
)
async def test_does_not_confuse(indexed, text, query):
    await indexed.add(other=text)

    assert await indexed.keys(query, stemming=False) == []


@pytest.mark.parametrize(
    ("lang", "text", "query"),
    [
        ("en_GB", "replicating", "replication"),
        ("de", "Häuser", "Haus"),
        ("fr", "continuées", "continuer"),
        ("es", "canciones", "canción"),
        ("pt-BR", "meninas", "menino"),
        ("ru", "книгами", "книга"),
        ("pl", "kotami", "kot"),
        ("tr", "kitapları", "kitap"),
        ("tlh", "running", "runs"),
    ],
)
async def test_stems_by_the_language_of_the_document(indexed, lang, text, query):
    await indexed.write(put("wanted", text, lang=lang), put("other", "unrelated"))

    assert await indexed.keys(query) == ["wanted"]
    assert await indexed.keys(query, stemming=False) == []


async def test_lang_chooses_the_stemmer_of_the_query_and_filters_nothing(indexed):
    await indexed.write(put("de", "Haus", lang="de"), put("en", "Häusern"))

    assert await indexed.found("Häusern", lang="de") == {"de", "en"}
    assert await indexed.found("Häusern", lang="en") == {"en"}


@pytest.mark.parametrize("tag", "pl de fr es it pt nl ru sv no da fi hu ro tr ar".split())  # noqa: SIM905
def test_language_has_its_own_stemmer(tag):
    assert resolve_language(tag) != resolve_language("en")


def test_no_character_normalizes_to_nothing():
    letters = filter(str.isalnum, map(chr, range(sys.maxunicode + 1)))

    assert [c for c in letters if not tokenizer.fold_accents(tokenizer.normalize(c))] == []


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("aB1 -_.+#'猫\u0301")))
def test_splitting_into_chunks_changes_no_token(text):
    def tokens(pieces):
        return [run.tokens for piece in pieces for run in tokenizer.tokenize_runs(piece)]

    chunks = text.encode().translate(tokenizer.SEPARATORS_TO_SPACES).split()

    assert tokens(chunk.decode() for chunk in chunks) == tokens([text])
