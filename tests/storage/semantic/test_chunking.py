import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.markdown.parse import parse_document
from storage.semantic import chunking
from storage.semantic.chunking import ChunkLimits, ChunkSource, split_into_chunks

WIDE_LIMITS = ChunkLimits(1500, 10_000, len)

GUIDE = """---
tags: [a]
---
Before any heading.

# Guide

## Install

### Linux

Use apt.

```sh
# no heading
```

## Example

One.

## Example

## Coda
"""


def split(text, limits=WIDE_LIMITS, title="Guide"):
    return split_into_chunks(ChunkSource(title, text.encode()), limits)


def test_chunks_follow_headings_and_carry_their_path_and_lines():
    assert [
        (chunk.headings, chunk.start_line, chunk.end_line, chunk.input) for chunk in split(GUIDE)
    ] == [
        ((), 4, 4, "Guide\n\nBefore any heading."),
        (
            ("Guide", "Install", "Linux"),
            10,
            16,
            "Guide > Install > Linux\n\nUse apt.\n\n\n# no heading",
        ),
        (("Guide", "Example (1)"), 18, 20, "Guide > Example\n\nOne."),
        (("Guide", "Example (2)"), 22, 22, "Guide > Example\n\nExample"),
        (("Guide", "Coda"), 24, 24, "Guide > Coda\n\nCoda"),
    ]


def test_a_file_saved_on_windows_has_the_same_chunks():
    def describe(text):
        return [
            (chunk.headings, chunk.start_line, chunk.end_line, chunk.input.split())
            for chunk in split(text)
        ]

    assert describe("\ufeff" + GUIDE.replace("\n", "\r\n")) == describe(GUIDE)


def test_a_document_without_text_has_no_chunks():
    assert split("") == split("---\na: b\n---\n \n") == []


def test_a_long_section_is_split_between_paragraphs():
    paragraphs = [f"Paragraph {n} goes on. " * 8 + "End." for n in range(50)]
    chunks = split("\n\n".join(paragraphs), title="")
    assert "\n\n".join(chunk.input for chunk in chunks).split("\n\n") == paragraphs
    assert all(375 <= len(chunk.input) <= 1500 for chunk in chunks)


def test_a_chunk_starts_with_the_markup_that_opens_its_text():
    filler = "word " * 12
    blocks = [f"{filler}one", f"**Bold** {filler}two", f"[Link](to.md) {filler}three"]
    for text in ("\n\n".join(blocks), "\n\n".join([*blocks, f"```sh\n{filler}\n```"])):
        chunks = split(text, ChunkLimits(100, 10_000, len))
        openings = [text[chunk.start : chunk.start + 5] for chunk in chunks]
        assert openings == [block[:5] for block in text.split("\n\n")]


def test_an_insertion_keeps_most_chunk_boundaries_of_a_long_section():
    rng = random.Random(1)
    lines = [f"line {rng.random()} " * rng.randint(1, 6) for _ in range(3000)]
    before = {chunk.input for chunk in split("\n".join(lines))}
    after = {chunk.input for chunk in split("\n".join([lines[0], "inserted " * 40, *lines[1:]]))}
    assert len(before) > 150
    assert len(after - before) <= 8


def test_chunking_stops_just_past_the_limit(monkeypatch):
    monkeypatch.setattr(chunking, "MAX_CHUNKS", 10)
    assert len(split("# a\n" * 100)) == 11


PIECES = [
    "word ",
    "x" * 70,
    "蜂蜜",
    "🐝",
    "。",
    ". ",
    "\n",
    "\n\n",
    "\r\n",
    "\r",
    " " * 90,
    "\n# Title\n",
]
PIECES += ["\n## " + "é" * 150 + "\n", "\n```\n", "\n===\n", "\u00a0", "\0"]


@given(
    st.lists(st.sampled_from(PIECES), max_size=150).map("".join),
    st.sampled_from([100, 400]),
    st.sampled_from([128, 1000]),
)
def test_every_chunk_fits_and_no_text_is_left_out(text, size, tokens):
    body = text.encode()
    limits = ChunkLimits(size, tokens, lambda text: len(text.encode()) + 33)
    chunks = split(text, limits, title="T" * 300)
    model = parse_document(body)
    covered = bytearray(model.aligned_text)
    headings = [heading for heading in model.headings if not heading.is_nested]
    for chunk in chunks:
        assert limits.count_tokens(chunk.input) <= tokens
        chunk_text = chunk.input.split("\n\n", 1)[1]
        assert 0 < len(chunk_text.encode()) <= size
        assert model.visible_text(chunk.start, chunk.end).decode().strip().endswith(chunk_text)
        assert chunk.start_line == body.count(b"\n", 0, chunk.start) + 1
        assert chunk.end_line == body.count(b"\n", 0, chunk.end) + 1
        assert not any(chunk.start < heading.start < chunk.end for heading in headings)
        covered[chunk.start : chunk.end] = b" " * (chunk.end - chunk.start)
    for heading in headings:
        covered[heading.start : heading.end] = b" " * (heading.end - heading.start)
    assert covered.replace(b"\0", b"").decode().strip() == ""


@pytest.mark.parametrize(
    ("title", "context"),
    [
        ("01767225600000000000-9f86d081884c7d659a2feaa0", ""),
        ("3F2504E0-4F89-11D3-9A0C-0305E82C3301", ""),
        ("Travel plans 5d41402abc4b2a76b9719d911017c592", "Travel plans\n\n"),
        ("1042", ""),
        ("2026-01-15", "2026-01-15\n\n"),
        ("OPS-2217 on k8s", "OPS-2217 on k8s\n\n"),
    ],
)
def test_the_model_is_not_given_an_id_for_a_title(title, context):
    assert [chunk.input for chunk in split("My car is red.", title=title)] == [
        f"{context}My car is red."
    ]
