"""HTML in Markdown: its tags, its text and its headings.

The parser reports HTML as opaque spans, which are seldom whole elements, so tags are read singly.
"""

import re

from storage.markdown import dialects
from storage.markdown.builder import ModelBuilder
from storage.markdown.model import BlockKind, Link, LinkSyntax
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
    opening, (reached, block_end) = None, builder.whole_lines(start, end)

    def add_html(up_to: int) -> None:
        if builder.text[reached:up_to].strip():
            builder.add_exact_block(BlockKind.HTML, reached, up_to, depth)

    for tag in _TAG.finditer(source, start, end):
        _add_tag(builder, tag)
        if (tag["name"] or b"").lower() not in dialects.HEADING_TAGS:
            continue
        if not tag["closes"]:
            opening = tag
        elif opening:
            level = int(opening["name"][1:])
            first, last = _with_wrappers(builder, reached, opening.start(), tag.end())
            add_html(first)
            builder.add_exact_block(BlockKind.HEADING, first, last, depth)
            builder.add_heading(level, first, last, is_nested=depth > 0, is_html=True)
            opening, reached = None, last
    add_html(block_end)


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


def _with_wrappers(builder: ModelBuilder, floor: int, start: int, end: int) -> Span:
    """Widen an element to each end of its lines, if only other tags lie between."""
    text = builder.text
    line_start = text.rfind(b"\n", floor, start) + 1 or floor
    starts_line = line_start == builder.model.content_start or text.endswith(b"\n", 0, line_start)
    if starts_line and _ONLY_WRAPPERS.fullmatch(text, line_start, start):
        start = line_start
    rest = _WRAPPERS_TO_LINE_END.match(text, end)
    return start, rest.end() if rest else end
