"""Passages: whole blocks within one section."""

import random

from storage.markdown.parse import parse_document
from storage.markdown.passages import TARGET_CHARACTERS, split_into_passages

BLOCKS = [
    "Plain words. " * 20,
    "One long paragraph. " * 200,
    "ไทย" * 900,
    "# Title",
    "### Deeper",
    "> ## Quoted\n> text",
    "- item\n- [link](a.md)\n" * 30,
    "| a | b |\n|---|---|\n" + "| one | two |\n" * 150,
    "```\n" + "code();\n" * 400 + "```",
    "<!-- hidden -->",
    "Do this:",
]


def split(text):
    model = parse_document(text.encode())
    return model, list(split_into_passages(model))


def test_passages_cover_the_visible_text_within_sections_and_limits():
    rng = random.Random(1)
    for _ in range(40):
        text = "\n\n".join(rng.choices(BLOCKS, k=rng.randint(0, 8)))
        model, passages = split(text.replace("\n", rng.choice(["\n", "\r\n"])))
        sections = [heading.start for heading in model.headings if not heading.is_nested]
        end = 0
        for passage in passages:
            assert end <= passage.start <= passage.text_start <= passage.end
            assert not model.visible_text(end, passage.start).strip()
            end = passage.end
            assert len(model.visible_text(passage.start, end).decode()) < 3 * TARGET_CHARACTERS
            assert not any(passage.start < start < end for start in sections)
            assert passage.end_line == model.body.count(b"\n", 0, end - 1) + 1
        assert not model.visible_text(end).strip()


def test_size_is_counted_in_visible_characters():
    counts = {
        len(split(f"{paragraph}\n\n" * 6)[1])
        for paragraph in ("a" * 100, "ก" * 100, f"[{'a' * 100}]({'x' * 900})")
    }

    assert counts == {1}


def test_a_passage_has_its_headings_lines_and_link_density():
    _, passages = split("Intro\n\n# A\n\n## B\n\n[One](1.md)\n[Two](2.md)\n\n# C\ntext\n")

    assert [
        (passage.heading_path, passage.start_line, passage.end_line, round(passage.link_density))
        for passage in passages
    ] == [((), 1, 1, 0), ((0,), 3, 3, 0), ((0, 1), 7, 8, 1), ((2,), 11, 11, 0)]


def test_a_lead_in_stays_with_what_it_introduces():
    model, passages = split(f"{'word ' * 150}\n\nRun this:\n\n```\n{'code ' * 100}\n```\n")

    assert [model.body[passage.start :][:4] for passage in passages] == [b"word", b"Run "]
