"""Finding the Markdown that CommonMark would read as part of an HTML block.

An HTML block lasts until a blank line, so CommonMark sees no heading directly under `<br>` or
`</details>`, and no link on the line after `<div>`. MDX does, kramdown and MkDocs often do, and
the author meant one. A heading that was missed would be deleted with the section above it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from storage.markdown import dialects
from storage.patterns import compile_lazily

_FENCE = rb"```|~~~"
_VERBATIM = rb"/?(?:pre|code|script|style|textarea)\b"
_START = compile_lazily(
    rb"\n[ \t>]*+(?=<)(?=</?(?:%b)[\s/>]|(?P<lone></?[a-z][a-z\d-]*+(?=[\s/>])[^<>]*+> *+\n))"
    % b"|".join(sorted(dialects.BLOCK_TAGS))
)
"""The start of an HTML block. Any tag that is alone on its line starts one, outside a paragraph."""
_MARKDOWN = (
    rb"[ \t>]*+(?:#{1,6}[ \t]|%b|(?!<)[^\n]*?(?:\][(\[]|\[\[|\*\*|`|(?<=\s)#[a-z]))" % _FENCE
)
_NEWLINE_IN_TAG = rb"\n(?![ \t>]*+(?:%b)|[ \t]*+\n)" % _FENCE
_HTML = compile_lazily(
    rb"(?:[^<\n]++|\n(?![ \t>]*+\n|%(markdown)b)"
    rb"|<h[1-6](?:[^<\n]++|<(?!/?h[1-6]|%(verbatim)b)|%(newline)b)*+"
    rb"|<(?!%(verbatim)b)(?:[A-Za-z](?:[^<>\n]++|%(newline)b)*+>)?"
    rb")*+(?P<is_mixed>(?=\n%(markdown)b))?"
    % {b"markdown": _MARKDOWN, b"verbatim": _VERBATIM, b"newline": _NEWLINE_IN_TAG}
)
"""HTML up to a blank line, a line of Markdown, or an element that holds code."""
_ENDS_PARAGRAPH = re.compile(rb"[ \t>]*+(?:#|___|%b|\Z)" % _FENCE)
_BLANK_LINE = re.compile(rb"\n[ \t>]*+\n|\Z")
_FINAL_OPENING_TAG = re.compile(rb"<([a-z]++)[^<>]*+>[ \t]*+\Z")
_MAX_ENCLOSED_BYTES = 4096


class MixedBlock(NamedTuple):
    """Lines of HTML, and the lines from the Markdown under them up to a blank line."""

    start: int
    html_end: int
    enclosed_end: int
    """If the HTML ends with a tag that is closed before `end`, where. Otherwise `html_end`."""
    end: int


def find_mixed(body: bytes, content_start: int) -> Iterator[MixedBlock]:
    """Yield the HTML blocks that have Markdown in them, in linear time."""
    text = b"\n" + body[content_start:]  # The first line then follows a line end like any other.
    offset = end = 0
    while start := _START.search(text, offset):
        offset, above = start.end(), text.rfind(b"\n", 0, start.start()) + 1
        if start["lone"] and not _ENDS_PARAGRAPH.match(text, above, start.start()):
            continue
        html = _HTML.match(text, offset)
        assert html is not None
        offset = closing = html.end()
        if html["is_mixed"] is None:
            continue
        if end < offset:
            end = next(_BLANK_LINE.finditer(text, offset)).start()
        if tag := _FINAL_OPENING_TAG.search(text, *html.span()):
            closing = text.find(b"</%b>" % tag[1], offset, min(end, offset + _MAX_ENCLOSED_BYTES))
        offsets = html.start(), offset, max(closing, offset), end
        yield MixedBlock._make(at + content_start - 1 for at in offsets)
