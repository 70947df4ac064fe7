import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.markdown import parser, sections
from storage.semantic import chunking
from storage.semantic.chunking import ChunkLimits, Source, chunks_of

ROOMY = ChunkLimits(1500, 10_000, len)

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


def cut(text, room=ROOMY, title="Guide"):
    return chunks_of(Source(title, text.encode()), room)


def test_chunks_follow_headings_and_carry_their_path_and_lines():
    assert [(each.headings, each.start_line, each.end_line, each.input) for each in cut(GUIDE)] == [
        ((), 4, 4, "Guide\n\nBefore any heading."),
        (
            ("Guide", "Install", "Linux"),
            10,
            16,
            "Guide > Install > Linux\n\nUse apt.\n\n```sh\n# no heading\n```",
        ),
        (("Guide", "Example (1)"), 18, 20, "Guide > Example\n\nOne."),
        (("Guide", "Example (2)"), 22, 22, "Guide > Example\n\n## Example"),
        (("Guide", "Coda"), 24, 24, "Guide > Coda\n\n## Coda"),
    ]


def test_a_file_saved_on_windows_has_the_same_chunks():
    def places(text):
        return [(c.headings, c.start_line, c.end_line, c.input.split()) for c in cut(text)]

    assert places("\ufeff" + GUIDE.replace("\n", "\r\n")) == places(GUIDE)


def test_a_document_without_text_has_none():
    assert cut("") == cut("---\na: b\n---\n \n") == []


def test_a_long_section_is_cut_between_paragraphs():
    paragraphs = [f"Paragraph {n} goes on. " * 8 + "End." for n in range(50)]
    chunks = cut("\n\n".join(paragraphs), title="")
    assert "\n\n".join(each.input for each in chunks).split("\n\n") == paragraphs
    assert all(375 <= len(each.input) <= 1500 for each in chunks)


def test_an_insertion_leaves_most_cuts_of_a_long_section_where_they_were():
    chance = random.Random(1)
    lines = [f"line {chance.random()} " * chance.randint(1, 6) for _ in range(3000)]
    before = {each.input for each in cut("\n".join(lines))}
    after = {each.input for each in cut("\n".join([lines[0], "inserted " * 40, *lines[1:]]))}
    assert len(before) > 150
    assert len(after - before) <= 8


def test_it_stops_just_past_the_limit(monkeypatch):
    monkeypatch.setattr(chunking, "MAX_CHUNKS", 10)
    assert len(cut("# a\n" * 100)) == 11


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
    room = ChunkLimits(size, tokens, lambda each: len(each.encode()) + 33)
    chunks = cut(text, room, title="T" * 300)
    covered, found = bytearray(body), sections.sections(body)
    for chunk in chunks:
        assert room.count_tokens(chunk.input) <= tokens
        own = chunk.input.split("\n\n", 1)[1].encode()
        assert 0 < len(own) <= size
        assert body[chunk.start : chunk.end].endswith(own)
        assert chunk.start_line == body.count(b"\n", 0, chunk.start) + 1
        assert chunk.end_line == body.count(b"\n", 0, chunk.end) + 1
        assert not any(chunk.start < section.start < chunk.end for section in found)
        covered[chunk.start : chunk.end] = b" " * (chunk.end - chunk.start)
    for section in found:
        covered[section.start : section.body_start] = b" " * (section.body_start - section.start)
    assert covered[parser.body_start(body) :].strip() == b""


@pytest.mark.parametrize(
    ("title", "context"),
    [
        ("01767225600000000000-9f86d081884c7d659a2feaa0", ""),
        ("3F2504E0-4F89-11D3-9A0C-0305E82C3301", ""),
        ("Travel plans 5d41402abc4b2a76b9719d911017c592", "Travel plans\n\n"),
        ("2026-01-15", "2026-01-15\n\n"),
        ("OPS-2217 on k8s", "OPS-2217 on k8s\n\n"),
    ],
)
def test_the_model_is_not_given_an_id_for_a_title(title, context):
    assert [each.input for each in cut("My car is red.", title=title)] == [
        f"{context}My car is red."
    ]
