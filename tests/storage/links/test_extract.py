import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.links import extract
from storage.markdown.parse import parse_document


def links_in(text):
    body = text.encode()
    return [
        (body[link.start : link.end].decode(), link.spelling.path, link.anchor)
        for link in extract.find(parse_document(body))
    ]


@pytest.mark.parametrize(
    ("text", "written", "path", "anchor"),
    [
        ("[x](a.md)", "a.md", "a.md", ""),
        ("[](a.md)", "a.md", "a.md", ""),
        ("\ufeffé ![x](a%20b.md 'title')\r\n", "a%20b.md", "a b.md", ""),
        ("[x](<a b.md#Two words>)", "a b.md", "a b.md", "Two words"),
        ("[x](a\\(1\\).md#caf%C3%A9)", "a\\(1\\).md", "a(1).md", "café"),
        ("[x](a(1).md)", "a(1).md", "a(1).md", ""),
        ("[x](Q&amp;A&#33;.md)", "Q&amp;A&#33;.md", "Q&A!.md", ""),
        ("[x](100%.md?plain=1#top)", "100%.md", "100%.md", "top"),
        ("[x](#here)", "", "", "here"),
        ("> [x](\n> a.md)", "a.md", "a.md", ""),
        ("[x][r]\n\n[r]: a.md#b 'title'", "a.md", "a.md", "b"),
        ("[unused]: <a b.md>", "a b.md", "a b.md", ""),
        ("Text[^1]\n\n[^1]: [[a]]", "a", "a", ""),
        ("![[ a b#c d|alias]]", "a b", "a b", "c d"),
        ("[[a%20b]]", "a%20b", "a%20b", ""),
        ("[[*a*_b_|`alias`]]", "*a*_b_", "*a*_b_", ""),
        ("[[#^block]]", "", "", "^block"),
        ("|a|\n|-|\n|[[a\\|b]]|", "a", "a", ""),
        ("<code>x</code> [[a]] <code>y</code>", "a", "a", ""),
        ("Write <code> and [[a]]", "a", "a", ""),
        ("---\r\né: x\r\nup: ['[[it''s]]']\r\n---\r\n", "it''s", "it's", ""),
        ('---\nup: "[x](a.md)"\n---\n', "a.md", "a.md", ""),
    ],
)
def test_a_link_has_the_byte_span_of_its_path(text, written, path, anchor):
    assert links_in(text) == [(written, path, anchor)]


@pytest.mark.parametrize(
    "text",
    [
        "`[[a]]` ``[x](a.md)``",
        "```\n[[a]]\n\n[r]: a.md\n```",
        "    [x](a.md)",
        "- ```\n  [[a]]\n  ```",
        "<pre>\n\n[[a]]\n</pre>",
        'A <CODE class="x">[[a]] `b` [x](a.md)</CODE>',
        'A <span title="[[a]]">b</span> <!-- [[a]] -->',
        "\\[[a]] \\[x](a.md) [[]] [x]()",
        "[x](ftp://example.com/a.md) [x](mailto:a@example.com) [x](//example.com/a.md)",
        "[[1]](//example.com) [x](//example.com '[[a]]')",
        "[x]({{ page.source }}) [x](a/{{b}}.md) `{% link a.md %}` {{</* ref a.md */>}}",
        "```\n{% include a.md %} {% link a.md %}\n```",
        "[[{{date}}]] [[<% tp.file.title %>]]",
        "[^1]: word",
        "---\nmatrix: [[a]]\npermalink: /a/\naliases: [b.md]\nendpoint: /v1/c\n---\n",
    ],
)
def test_these_are_not_links(text):
    assert links_in(text) == []


@pytest.mark.parametrize("line", ["[[a]] `[[b]]`\n\n", "- [[a]] `[[b]]`\n", "[[a]] `[[b]]`\n"])
def test_a_long_text_has_the_same_links_throughout(line):
    padded = line.replace(" ", " " + "x" * 200)
    fence = "\n```\n" + "[[b]]\n" * 100_000 + "```\n"
    assert links_in(padded * 3000 + fence + "[[z]]") == [("a", "a", "")] * 3000 + [("z", "z", "")]


PIECES = [*"[]()<>!#|`\\\"' :\n\r\0é^", "[[", "]]", "](", "]: ", "a.md", "> ", "\n\n", "---\n"]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_spans_in_order_that_hold_their_spelling(text):
    body, reached = text.encode(), 0
    for start, end, spelling, *_ in extract.find(parse_document(body)):
        assert reached <= start <= end
        assert spelling.quote or body[start:end].decode() == spelling.text
        reached = end


def test_a_web_url_is_a_link_whose_span_is_its_path():
    assert links_in("[x](https://example.com:8/a%20b/?q=1#c)") == [
        ("/a%20b/", "https://example.com:8/a b/", "c")
    ]


def test_urls_past_their_limit_crowd_out_no_internal_link():
    found = links_in("[](https://example.com/)\n\n" * (extract.MAX_URLS + 1) + "[[a]]")
    assert (len(found), found[-1]) == (extract.MAX_URLS + 1, ("a", "a", ""))
