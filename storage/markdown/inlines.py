"""Inline syntax that is found after parsing, since it is text to CommonMark.

That is dialect constructs, wikilinks, inline tags, block IDs, entities, icons and base64.
"""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from html.entities import html5

from storage.markdown import dialects
from storage.markdown.builder import ModelBuilder
from storage.markdown.fields.logseq_fields import LogseqReader
from storage.markdown.model import BlockKind, Link, LinkSyntax
from storage.markdown.preprocess import Construct
from storage.markdown.spans import Span, SpanSet

MAX_TAGS = 1000
MAX_TAG_LENGTH = 128

_WIKILINK = re.compile(
    rb"\[\[[ \t]*+(?P<destination>[^\[\]|\n]++)(?:\|(?P<alias>(?:(?!\[\[|\]\])[^\n])*+))?\]\]"
)
_EMBED_SIZE = re.compile(rb"\d++(?:x\d++)?")
_LINK_IN_COMMENT = re.compile(rb"(!)?\[[^\[\]\n]*+\]\((?:<([^<>\n]++)>|([^\s<>()]++))\)")
_TAG = re.compile(
    rb"#(?<![^\s|*~=>]#)(?:\[\[(?P<page>[^\[\]\n]++)\]\]|(?P<word>[\w/\x80-\xff-]++))"
)
_MARKUP_BEFORE_TAG = re.compile(rb"(?:\A|[\s|]|<br>|(?<![^\n])>++)(?:\*{1,3}|~~|==)?\Z")
_MAX_MARKUP_BYTES = 16
_TAGS_PROPERTY = re.compile(
    rb"::(?<=(?<![^\s\[(])[Tt]ags::)[ \t](?:\[\[[^\[\]\n]*+\]\]|[^\n\])]){1,1000}+(?![\x80-\xbf])"
)
"""The tags of a block in Logseq, or an inline field of Obsidian's Dataview."""
# A tag ends at white space or punctuation, in any script.
_TAG_END = re.compile("[\\s\u00a1-\u00bf\u2000-\u200c\u200e-\u206f\u3000-\u303f\uff00-\uff65]")
_NOT_A_TAG = re.compile(r"[\d/_-]*+|(?=.*\d)(?:[0-9a-fA-F]{6}|[0-9a-fA-F]{8})")
"""An issue's number or a color."""
_BLOCK_ID = re.compile(rb"\^(?<![^\s\]]\^)[A-Za-z0-9-]++(?=[ \t]*+(?:\n|\Z))")
_HIGHLIGHT = re.compile(rb"==(?<!===)(?=[^\s=])(?:[^=\n]|=(?!=))++(?<!\s)==")
_CRLF_LINE_BREAK = re.compile(rb"\\(?=\r\n[ \t>]*+[^\s>])")
"""A hard line break that the parser misses, since it sees the CR as a space."""
_ENTITY = re.compile(rb"&(?<!\\&)(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|\w{2,31});")

_BASE64_CLASSES = [
    bytes(
        ord("x") if chr(byte) in alphabet else byte if byte in b" \n" else 0 for byte in range(256)
    )
    for alphabet in (string.ascii_letters + string.digits + symbols for symbols in ("+/", "-_"))
]
"""A table for base64 and one for base64url, each of which turns its alphabet into `x`."""
_MIN_BYTES_PER_SEPARATOR = 12
"""A run with more hyphens and underscores is a long name. In base64url, one byte in 32 is one."""
_BASE64_LINE = b"x" * 60
_BASE64_LINES = re.compile(rb"x{60,}+(?: ?\n *+x{60,}+)*+(?: ?\n *+x++(?=\0{0,2} ?\n))?")
_MIXED = [re.compile(letters) for letters in (rb"[a-z]", rb"[A-Z]", rb"[0-9+/]")]
_MIN_BASE64_BYTES = 160
"""Anything shorter may be a hash or a key that somebody would search for."""


def add_all(builder: ModelBuilder, constructs: Sequence[Construct]) -> None:
    """Add the preprocessor's constructs that are outside code, and then this module's syntax."""
    code = SpanSet(builder.code_spans)
    markup, comments = [], []
    for construct in constructs:
        if construct.start not in code:
            builder.add_construct(construct)
            span = construct.start, construct.end
            markup.append(span)
            if construct.opening[0] == b"%%":
                comments.append(span)
            elif construct.rule.kind is BlockKind.COMMENT:
                builder.literal_spans.append(span)
    if code_elements := builder.pair_tags():
        in_element = SpanSet(code_elements)
        builder.links = [
            link
            for link in builder.links
            if link.start not in in_element or link.syntax == LinkSyntax.ATTRIBUTE
        ]
    literal_spans = [*builder.code_spans, *builder.literal_spans, *code_elements]
    literal = SpanSet(literal_spans)
    _add_wikilinks(builder, literal, SpanSet(markup))
    _add_links_in_comments(builder, comments)
    excluded = SpanSet([*literal_spans, *markup, *builder.link_spans])
    _add_tags(builder, excluded)
    _add_marks(builder, excluded)
    _add_entities(builder, code)
    _hide_unseen(builder, code, literal)


def _find_all(
    pattern: re.Pattern[bytes], prefix: bytes, builder: ModelBuilder
) -> Iterable[re.Match[bytes]]:
    """Search from the first `prefix` on, which `bytes.find` reaches faster than a pattern does."""
    start = builder.text.find(prefix, builder.model.content_start)
    return pattern.finditer(builder.text, start) if start >= 0 else ()


def _add_wikilinks(builder: ModelBuilder, literal: SpanSet, hidden: SpanSet) -> None:
    """Add the wikilinks, and hide their brackets and any destination that has an alias."""
    text = builder.text
    for match in _find_all(_WIKILINK, b"[", builder):
        start, end = match.span()
        first, last = match.span("destination")
        if start in literal or end - 1 in literal or _is_escaped(text, start):
            continue
        # In a table, a backslash comes before the alias's pipe.
        last = first + len(match["destination"].rstrip(b" \t\\"))
        is_embed = text.endswith(b"!", 0, start)
        builder.links.append(Link(first, last, LinkSyntax.WIKI, is_embed))
        if start in hidden:
            continue
        builder.link_spans.append((start, end))
        has_alias = match["alias"] and not (is_embed and _EMBED_SIZE.fullmatch(match["alias"]))
        shown_start, shown_end = match.span("alias") if has_alias else (first, last)
        builder.hide(start - is_embed, shown_start)
        builder.hide(shown_end, end)


def _add_links_in_comments(builder: ModelBuilder, comments: Sequence[Span]) -> None:
    """Add the Markdown links in Obsidian's comments, which Obsidian keeps up to date."""
    for start, end in comments:
        for match in _LINK_IN_COMMENT.finditer(builder.text, start, end):
            group, syntax = (2, LinkSyntax.ANGLED) if match[2] else (3, LinkSyntax.BARE)
            builder.links.append(Link(*match.span(group), syntax, bool(match[1])))


def _add_tags(builder: ModelBuilder, excluded: SpanSet) -> None:
    tags: dict[str, None] = {}
    for tag in _find_tags(builder, excluded):
        if len(tag) <= MAX_TAG_LENGTH and not _NOT_A_TAG.fullmatch(tag):
            tags[tag] = None
            if len(tags) == MAX_TAGS:
                break
    builder.model.tags = list(tags)


def _find_tags(builder: ModelBuilder, excluded: SpanSet) -> Iterator[str]:
    """Yield the hashtags, and then the items of `tags::` properties."""
    text = builder.text
    for match in _find_all(_TAG, b"#", builder):
        at = match.start()
        if at not in excluded and _MARKUP_BEFORE_TAG.search(
            text, max(at - _MAX_MARKUP_BYTES, 0), at
        ):
            tag = (match["page"] or match["word"]).decode()
            yield tag if match["page"] else _TAG_END.split(tag, maxsplit=1)[0].rstrip("/")
    for match in _find_all(_TAGS_PROPERTY, b"ags::", builder):
        if match.start() not in excluded:
            items = LogseqReader(f"tags{match[0].decode()}", max_alias_bytes=0).read()
            yield from (item.value for item in items)


def _add_marks(builder: ModelBuilder, excluded: SpanSet) -> None:
    """Add the block IDs, and hide them and the marks around highlighted text."""
    for match in _find_all(_BLOCK_ID, b"^", builder):
        if match.start() not in excluded:
            builder.add_anchor(match[0], match.start())
            builder.hide(*match.span())
    for match in _find_all(_HIGHLIGHT, b"=", builder):
        if match.start() not in excluded and match.end() - 1 not in excluded:
            builder.hide(match.start(), match.start() + 2)
            builder.hide(match.end() - 2, match.end())


def _add_entities(builder: ModelBuilder, code: SpanSet) -> None:
    for match in _find_all(_ENTITY, b"&", builder):
        is_defined = match[0].startswith(b"&#") or match[0][1:].decode() in html5
        if is_defined and match.start() not in code:
            builder.model.entity_spans.extend(match.span())


def _hide_unseen(builder: ModelBuilder, code: SpanSet, literal: SpanSet) -> None:
    """Hide icons, base64, and the backslashes of line breaks."""
    body, text, start = builder.model.body, builder.text, builder.model.content_start
    for icon in dialects.ICON.finditer(text, start):
        if icon.start() not in code:
            builder.hide(*icon.span())
    for span in _find_base64(text, start):
        builder.hide(*span)
    for backslash in _CRLF_LINE_BREAK.finditer(body, start) if b"\r" in body else ():
        if backslash.start() not in literal and not _is_escaped(text, backslash.start()):
            builder.hide(*backslash.span())


def _find_base64(text: bytes, offset: int) -> Iterator[Span]:
    """Yield the long runs of base64, on one line or wrapped."""
    for classes in map(text.translate, _BASE64_CLASSES):
        end = offset
        while run := _BASE64_LINES.match(classes, max(classes.find(_BASE64_LINE, end), end)):
            start, end = run.span()
            if end - start >= _MIN_BASE64_BYTES and _is_random(
                text[start : min(start + 1024, end)]
            ):
                yield start, end


def _is_random(sample: bytes) -> bool:
    separators = sample.count(b"-") + sample.count(b"_")
    is_name = separators * _MIN_BYTES_PER_SEPARATOR > len(sample)
    return not is_name and all(part.search(sample) for part in _MIXED)


def _is_escaped(text: bytes, offset: int) -> bool:
    first = offset
    while first and text[first - 1] == ord("\\"):
        first -= 1
    return (offset - first) % 2 == 1
