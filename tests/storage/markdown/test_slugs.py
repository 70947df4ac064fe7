"""Anchors under each generator's rules. The oracle tests check Hugo and MkDocs much further."""

import unicodedata

import pytest

from storage.markdown.model import Heading
from storage.markdown.parse import parse_document
from storage.markdown.slugs import Generator, anchors_for

DECOMPOSED = unicodedata.normalize("NFD", "Café")
TEXTS = ["1. What's C++?", "a -- b", "हिन्दी", "การติดตั้ง", DECOMPOSED, "Key: value"]


def anchors(generator, *texts):
    body = "\n\n".join(text if "## " in text else f"## {text}" for text in texts)
    return anchors_for(parse_document(body.encode()).headings, Generator(generator))


@pytest.mark.parametrize(
    ("generator", "expected"),
    [
        ("github", ["1-whats-c", "a----b", *TEXTS[2:4], DECOMPOSED.lower(), "key-value"]),
        ("docusaurus", ["1-whats-c", "a----b", *TEXTS[2:4], DECOMPOSED.lower(), "key-value"]),
        ("jekyll", ["1-whats-c", "a--b", *TEXTS[2:4], DECOMPOSED.lower(), "key-value"]),
        ("jekyll-kramdown", ["whats-c", "a----b", "section", "section-1", "cafe", "key-value"]),
        ("hugo", ["1-whats-c", "a--b", "हनद", "การตดตง", "cafe", "key-value"]),
        ("mkdocs", ["1-whats-c", "a-b", "_1", "_2", "cafe", "key-value"]),
        ("mkdocs-unicode", ["1-whats-c", "a----b", "हनद", "การตดตง", "café", "key-value"]),
        ("obsidian", [*TEXTS[:5], "Key value"]),
    ],
)
def test_each_generator_has_its_own_slugs(generator, expected):
    assert anchors(generator, *TEXTS) == expected


@pytest.mark.parametrize(
    ("generator", "expected"),
    [
        ("github", "a a-1 a-1-1 a-2 b b c c"),
        ("jekyll", "a a-1 a-1 a-2 b b c c"),
        ("hugo", "a a-1 a-1-1 a-2 b b c c-1"),
        ("mkdocs", "a a_1 a-1 a_2 b_1 b c c_1"),
    ],
)
def test_duplicates_are_numbered_with_nested_headings_and_explicit_anchors(generator, expected):
    texts = ["A", "> ## A", "A 1", "A", "B", "X {#b}", "Y {#c}", "C"]

    assert anchors(generator, *texts) == expected.split()


@pytest.mark.parametrize(("generator", "last"), [("github", "a-49999"), ("mkdocs", "a_49999")])
def test_numbering_does_not_start_over_for_each_duplicate(generator, last):
    assert anchors_for([Heading(2, "A", 0, 0, 1)] * 50_000, Generator(generator))[-1] == last
