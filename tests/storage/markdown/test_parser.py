import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.markdown import parser


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("# Plain", "Plain"),
        ("\ufeff# After a mark\r\n", "After a mark"),
        ("Under\nlined\n===\n", "Under lined"),
        ("# With `code`, *stress* and [a link](x) #", "With code, stress and a link"),
        ("# Anchored {#here}", "Anchored"),
        ("# GET /{index}", "GET /{index}"),
        ("```\n# Comment\n```\n# Real", "Real"),
        ("---\n# Comment\na: b\n---\n# Real", "Real"),
        ("## Second\n# \n# First", "First"),
        ("Intro\r\r# Old Mac\rText", "Old Mac"),
        ("#hashtag\n\n    # indented", None),
    ],
)
def test_the_title_is_the_first_level_one_heading(text, title):
    assert parser.first_title(text.encode()) == title


def test_headings_have_byte_spans_and_line_numbers():
    body = "---\na: b\n---\n# Café\n\ntext\n\n## Two\n".encode()
    found = [
        (heading.level, heading.text, body[heading.start : heading.end], heading.line)
        for heading in parser.parse_headings(body)
    ]
    assert found == [(1, "Café", "# Café\n".encode(), 4), (2, "Two", b"## Two\n", 8)]


PIECES = st.sampled_from(["# a", "## b", "c", "===", "```", "> ", "- ", "    ", "\n", "\n", "\r\n"])


@given(st.lists(PIECES, max_size=14).map("".join))
def test_the_title_fast_path_agrees_with_a_full_parse(text):
    titles = [
        heading.text
        for heading in parser.parse_headings(text.encode())
        if heading.level == 1 and heading.text
    ]
    assert parser.first_title(text.encode()) == next(iter(titles), None)


@given(st.lists(st.sampled_from([0, 1, 5, 9000, 16383, 40000]), max_size=8), st.booleans())
def test_lines_are_found_however_long_they_are(lengths, ends_open):
    pieces = [b"x" * length + b"\n" for length in lengths] + [b"last"] * ends_open
    body = b"".join(pieces)
    assert parser.count_lines(body) == len(pieces)
    for line in range(1, len(pieces) + 3):
        assert parser.line_offset(body, line) == len(b"".join(pieces[: line - 1]))
