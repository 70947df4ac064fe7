"""HTML in Markdown: its tags, its text and its headings.

The parser reports HTML as opaque spans, which are seldom whole elements, so tags are read singly.
"""

import re

from storage.markdown import dialects
from storage.markdown.builder import ModelBuilder
from storage.markdown.model import BlockKind, Link, LinkSyntax
from storage.markdown.preprocess import MAX_TAG_BYTES
from storage.markdown.spans import Span

_TAG = re.compile(
    rb"""<(?P<closes>/)?(?P<name>[A-Za-z][\w:-]*+)(?:\s(?:[^<>"']++|"[^"]*+"|'[^']*+')*+)?/?>"""
    rb"|<[!?][^<>]*+>"
)
_INLINE_HEADING = re.compile(rb"(?i)<h([1-6])\b(?:[^<\n]++|<(?!/?h[1-6]))*+</h\1>")
_MARKDOWN_LINK = re.compile(
    rb"(?P<embed>!)?\[(?P<text>[^\[\]\n]*+)\]\((?P<destination>(?=[^\s()]*?[./#])[^\s<>()]++)\)"
)
_WRAPPERS = rb"(?:[ \t]|<(?!/?[hH][1-6])[^<>\n]*+>)*+"
_ONLY_WRAPPERS = re.compile(_WRAPPERS)
_WRAPPERS_TO_LINE_END = re.compile(_WRAPPERS + rb"(?:\n|\Z)")


def add_inline(builder: ModelBuilder, source: bytes, start: int, end: int) -> None:
    """Add the tag at a span of the preprocessed text."""
    builder.show(start, end)
    builder.literal_spans.append((start, end))
    if tag := _TAG.match(source, start, end):
        _add_tag(builder, tag)
        if heading := _INLINE_HEADING.match(source, start):
            builder.add_heading(int(heading[1]), *heading.span(), is_nested=True, is_html=True)


def add_block(builder: ModelBuilder, source: bytes, start: int, end: int, depth: int) -> None:
    """Add the HTML block at a span of the preprocessed text. Its headings divide it."""
    builder.show(start, end)
    builder.literal_spans.append((start, end))
    _add_markdown_links(builder, source, start, end)
    opening = None
    for tag in _TAG.finditer(source, start, end):
        _add_tag(builder, tag)
        if (tag["name"] or b"").lower() not in dialects.HEADING_TAGS:
            continue
        if not tag["closes"]:
            opening = tag
        elif opening:
            level, span, opening = int(opening["name"][1:]), (opening.start(), tag.end()), None
            lines = _own_lines(builder, *span)
            if lines is None or lines[0] < builder.line_start(start):
                builder.add_heading(level, *span, is_nested=True, is_html=True)
                continue
            if start < lines[0]:
                builder.add_block(BlockKind.HTML, start, lines[0], depth)
            builder.add_block(BlockKind.HEADING, *lines, depth)
            builder.add_heading(level, *lines, is_nested=depth > 0, is_html=True)
            start = lines[1]
    if start < end:
        builder.add_block(BlockKind.HTML, start, end, depth)


def _add_markdown_links(builder: ModelBuilder, source: bytes, start: int, end: int) -> None:
    """Add the links between a line's tags, as in `<td>[a](b.md)</td>`, which MDX renders."""
    for link in _MARKDOWN_LINK.finditer(source, start, end) if b"](" in source[start:end] else ():
        builder.links.append(Link(*link.span("destination"), LinkSyntax.BARE, bool(link["embed"])))


def _add_tag(builder: ModelBuilder, tag: re.Match[bytes]) -> None:
    """Add a tag, unless it is only a placeholder in prose, such as `<name>`."""
    name = tag["name"]
    if name is None:
        builder.hide(*tag.span())
    elif (
        name.lower() in dialects.HTML_TAGS
        or b"=" in tag[0]
        or tag[0].endswith(b"/>")
        or name in builder.closed_names
    ):
        builder.add_tag(tag, is_html=True)


def _own_lines(builder: ModelBuilder, start: int, end: int) -> Span | None:
    """Return the lines of an element, unless it shares them with other text."""
    text = builder.text
    floor = max(start - MAX_TAG_BYTES, builder.model.content_start)
    line_start = text.rfind(b"\n", floor, start) + 1 or floor
    is_alone = _WRAPPERS_TO_LINE_END.match(
        text, end, end + MAX_TAG_BYTES
    ) and _ONLY_WRAPPERS.fullmatch(text, line_start, start)
    return builder.whole_lines(start, end) if is_alone else None
