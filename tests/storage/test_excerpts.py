"""Cutting passages into units, and choosing the units that answer."""

import random
import re

import pytest

from storage.documents import Document
from storage.excerpts.selection import select_excerpts
from storage.excerpts.units import UnitCutter
from storage.fulltext.types import Hit, ScoredPassage, TermMatch
from storage.markdown.parse import parse_document
from storage.markdown.passages import split_into_passages

FILLER = "This sentence is about nothing in particular, and goes on. "


def cut(text):
    body = text.encode()
    return [unit.text for unit in UnitCutter(parse_document(body), 700).cut(0, len(body))]


def make_hit(text, word, score=1.0):
    """Make a hit whose passages are those that contain the word."""
    body, passages = text.encode(), []
    for passage in split_into_passages(parse_document(body)):
        span = passage.text_start, passage.end
        found = re.compile(word.encode()).finditer(body, *span)
        if matches := [TermMatch(match.start(), word, 1.0) for match in found]:
            lines = passage.start_line, passage.end_line
            passages.append(ScoredPassage(*span, *lines, (), None, score, matches))
    document = Document(1, "c", "k", "en", 1, {}, "", body, len(body), 0, 0, None)
    return Hit(document, score, (), (), passages)


@pytest.mark.parametrize(
    ("sentence", "space"),
    [
        ("The colony was first described in the year 1802 by Dr. J. Smith, e.g. in v1.2.", " "),
        ('AWS escapes its stops, and this sentence ends in a "quotation\\."', "\n"),
        ("Die Kolonie wurde zum ersten Mal am 13. Mai genau beschrieben!", " "),
        ("Колония была впервые описана учёными в тысяча восьмисотом г. нашей эры.", " "),
        ("蜂群在五月离开蜂巢，" * 5 + "这是真的。", ""),
        ("मधुमक्खियाँ हर साल मई के महीने में अपना छत्ता छोड़ देती हैं।", " "),
        ("هل يغادر النحل الخلية في شهر مايو من كل عام تقريبا؟", " "),
        ("ผึ้งบินออกจากรังในเดือนพฤษภาคมของทุกปีเพื่อหาที่อยู่ใหม่", " "),
    ],
)
def test_sentences_end_in_every_script(sentence, space):
    assert cut(space.join([sentence] * 3)) == [sentence] * 3


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ('See [it](https://example.com/a "A. B").', ["See [it](…)."]),
        ("See https://example.com/a/long/path.", ["See https://example.com/a/long/path."]),
        ("A <!-- a remark to the editor --> b", ["A <!-- … --> b"]),
        ("<!-- a remark to the editor -->\n\nA\n\n[a]: https://example.com", ["A"]),
        (f"![Plan](data:image/png;base64,{'QUJD' * 900})", ["![Plan](…)"]),
        (f"```\nkey: {'QUJD' * 900}\n```", [f"```\nkey: {'QUJD' * 4}…\n```"]),
        ("```md\n[a](https://example.com/a)\n```", ["```md\n[a](https://example.com/a)\n```"]),
        ("| a        |\n|----------|\n| b        |", ["| a |\n|---|", "| b |"]),
        ("- One\r\n  line.\r\n- Two\r\n", ["- One\n  line.", "- Two"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_bulk_that_tells_nothing_is_left_out(text, units):
    assert cut(text) == units


def test_a_row_deep_in_a_table_comes_with_its_header():
    rows = "".join(f"| Quota number {number} | {number} |\n" for number in range(200))
    text = f"# Quotas\n\n| Name | Limit |\n|---|---|\n{rows}"
    [[excerpt]] = select_excerpts([make_hit(text, "number 150")], 80)
    assert excerpt.text == "| Name | Limit |\n|---|---|\n…\n| Quota number 150 | 150 |\n…"
    assert (excerpt.start_line, excerpt.end_line) == (3, 155)


def test_a_list_and_its_lead_in_come_together():
    items = "- A smoker\n- A veil\n- Gloves"
    text = f"{FILLER * 4}\n\nBring these tools:\n\n{items}\n\n{FILLER * 4}\n"
    for word in ("tools", "veil"):
        [[excerpt]] = select_excerpts([make_hit(text, word)], 120)
        assert f"Bring these tools:\n\n{items}" in excerpt.text


def test_a_sentence_that_ends_with_a_colon_comes_with_what_it_announces():
    code = f"```\n{'smoke --puffs 3 && ' * 9}\n```"
    rivals = "The colony rests at night, when it is cool. " * 9
    text = f"Calm the colony like this:\n\n{code}\n\n{rivals}"
    [[excerpt]] = select_excerpts([make_hit(text, "colony")], 400)
    assert f"like this:\n\n{code}" in excerpt.text


@pytest.mark.parametrize("link", ["- [The queen](queen.md)", "![A queen](q.png)", "[[The queen]]"])
def test_a_sentence_is_preferred_to_a_lone_link(link):
    sentence = "The queen lays eggs."
    [[excerpt]] = select_excerpts([make_hit(f"{link}\n\n{sentence}\n", "queen")], 45)
    assert excerpt.text == sentence


def test_close_rivals_share_the_budget_and_a_clear_winner_takes_it():
    text = f"{FILLER * 5}The queen lays her eggs in the early spring. {FILLER * 5}"
    for score, is_shown in ((0.95, True), (0.5, False)):
        hits = [make_hit(text, "queen"), make_hit(text, "queen", score)]
        [best], rival = select_excerpts(hits, 400)
        assert ("queen" in best.text, bool(rival)) == (True, is_shown)


def test_an_excerpt_is_verbatim_between_ellipses_and_its_lines_are_exact():
    generator = random.Random(1)
    pieces = [FILLER, "bee ", "\n", "\n\n", "\n- ", "\n> ", "\n## H\n", "蜂。" * 30, "語" * 800]
    pieces += ["[a bee](https://example.com/a) ", "\n```\n", "\n\n| a |\n|-|\n", "| bee |\n"]
    for _ in range(150):
        text = "bee " + "".join(generator.choices(pieces, k=40))
        [excerpts] = select_excerpts([make_hit(text, "bee")], generator.randint(150, 3000))
        assert excerpts
        for excerpt in excerpts:
            lines = text.split("\n")[excerpt.start_line - 1 : excerpt.end_line]
            parts = [part.strip() for part in excerpt.text.split("…") if part.strip()]
            assert re.search(".*".join(map(re.escape, parts)), "\n".join(lines), re.S)
            assert parts[0].split("\n")[0].strip() in lines[0]
            assert parts[-1].split("\n")[-1].strip() in lines[-1]
