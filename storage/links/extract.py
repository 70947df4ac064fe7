"""Link extraction: the Markdown links, wikilinks and anchors in a text.

Each link has the byte span and the escaping style of its path, so that a move can rewrite the path
and nothing else.
"""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote, unquote

import pyromark
import yaml

from storage.markdown import fields, front_matter, parser, sections

MAX_LINKS = 50_000
MAX_TARGET_BYTES = 8192

_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])|&#?\w{1,32};")
_SPECIAL = re.compile(r"""[\x00-\x1f\x7f"#%:<>?\[\\\]^`{|}]|&(?=\w+;)""")
_ENCODED_LETTER = re.compile(r"%[89a-f][0-9a-f]", re.I)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_NOT_IN_WIKILINKS = re.compile(r"[\x00-\x1f#|\[\]^`]")

# Without footnotes, `[^1]: word` would define a link.
_OPTIONS = parser.OPTIONS | pyromark.Options.ENABLE_FOOTNOTES

_URL = rb"[A-Za-z][A-Za-z0-9+.-]{0,31}:|//"
_EXTERNAL = re.compile(_URL)
_TEMPLATE = re.compile(rb"\{[{%]|<%|\$\{")
_MAY_BE_INTERNAL = re.compile(rb"\][(:](?![ ]?<?(?:%b|\{[{%%]))" % _URL)
_WIKILINK = re.compile(
    rb"\[\[[ \t]*+(?P<path>[^\[\]|#\r\n]*+)(?:#(?P<anchor>[^\[\]|\r\n]*+))?"
    rb"(?:\|(?:(?!\[\[|\]\])[^\r\n])*+)?\]\]"
)
# The whitespace before a destination may span lines, and so include block quote markers.
_GAP = re.compile(rb"[ \t]*+(?:[\r\n][\s>]*+)?")
_LABEL = re.compile(rb"\[(?:\\.|[^\\\]])*+\]:", re.S)
_ANGLED = re.compile(rb"<((?:\\.|[^\\>])*+)>")
_BARE = re.compile(rb"[^\x00-\x20]*+")
_PATH_END = re.compile(rb"\\?#(?<!&#)|\?(?=\w+=)")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CODE_TAG = re.compile(rb"<(?P<closes>/?)(?:code|pre|samp|kbd|tt)[\s>]", re.I)
_PROPERTY_LINK = re.compile(rb"\[[^\[\]]*+\]\((<[^<>]*+>|[^\s<>]+)\)")

_WORD = re.compile(r"[^\W_]+")
_BLOCK = re.compile(rb"\^([A-Za-z0-9-]++)[ \t]*+(?=[\r\n]|\Z)")
_HTML_ID = re.compile(rb"""[ \t](?:id|name)=["']?([^\s"'<>]{1,256})""")
_ATTRIBUTE = re.compile(rb"\{:?[ ]?#([^\s{}]{1,256})")

_Span = tuple[int, int]


class Syntax(Enum):
    """How a link delimits its path."""

    WIKI = auto()
    """`[[a b]]`"""
    BARE = auto()
    """`[text](a%20b.md)`"""
    ANGLED = auto()
    """`[text](<a b.md>)`"""


class Spelling(NamedTuple):
    """A path as it is written in one link, with its escapes."""

    text: str
    syntax: Syntax
    quote: str = ""
    """The quote character of the YAML string around the link. `text` has no YAML escapes."""

    @property
    def path(self) -> str:
        return self.text if self.syntax is Syntax.WIKI else decode(self.text)

    def encode_path(self, path: str) -> bytes | None:
        """Encode another path in this link's style. Return None if the syntax cannot express it."""
        if self.syntax is not Syntax.WIKI:
            # A colon is safe only where it was: any earlier, it would end a URL's scheme.
            kept = {decode(part): part for part in self.text.split("/") if ":" not in part}
            text = "/".join(
                kept.get(part) or self._encode_segment(part) for part in path.split("/")
            )
        elif _NOT_IN_WIKILINKS.search(path):
            return None
        else:
            text = path
        if self.quote == '"':
            text = text.replace("\\", "\\\\").replace('"', '\\"')
        elif self.quote:
            text = text.replace("'", "''")
        return text.encode()

    def _encode_segment(self, segment: str) -> str:
        text = _SPECIAL.sub(_percent_encode, segment)
        if self.syntax is Syntax.BARE or "%20" in self.text or text != text.strip(" "):
            text = text.replace(" ", "%20")
        if self.syntax is Syntax.BARE:
            opening, closing = ("\\(", "\\)") if "\\(" in self.text else ("%28", "%29")
            text = text.replace("(", opening).replace(")", closing)
        if _ENCODED_LETTER.search(self.text):
            text = _NOT_ASCII.sub(_percent_encode, text)
        return text


def decode(text: str) -> str:
    """Decode the backslash escapes, entities and percent-encoding in part of a destination."""
    return unquote(_ESCAPE.sub(lambda escape: escape[1] or html.unescape(escape[0]), text))


def _percent_encode(match: re.Match[str]) -> str:
    return quote(match[0], safe="")


class Link(NamedTuple):
    """An internal link in a text."""

    start: int
    end: int
    """The end of the span, which covers only the path. It is empty in a same-document link."""
    spelling: Spelling
    anchor: str


def find(body: bytes) -> list[Link]:
    """Return the first `MAX_LINKS` internal links, in order. URLs and templates are left out.

    A reference link is reported at its definition.
    """
    if not _may_have_links(body):
        return []
    links = (link for link in _iter_links(body) if link and (link.spelling.text or link.anchor))
    return list(islice(links, MAX_LINKS))


def _may_have_links(text: bytes) -> bool:
    return bool(_MAY_BE_INTERNAL.search(text) or _WIKILINK.search(text))


def _iter_links(body: bytes) -> Iterator[Link | None]:
    if block := front_matter.locate(body):
        yield from _links_in_front_matter(
            body[block.fields_start : block.fields_end], block.fields_start
        )
    for window in parser.parse_windows(
        body, parser.body_start(body), _end_of_links(body), _OPTIONS
    ):
        links = sorted(filter(None, _links_in_window(window)), key=lambda link: link.start)
        code = _html_code_spans(window)
        yield from (link for link in links if not _overlaps(code, link.start, link.start + 1))


def _end_of_links(body: bytes) -> int:
    """Return an offset after which nothing needs parsing, since no link spans a blank line."""
    last = body.rfind(b"]:")
    for pattern in (_MAY_BE_INTERNAL, _WIKILINK):
        for match in pattern.finditer(body):
            last = max(last, match.start())
    blank = _BLANK_LINE.search(body, last + 1)
    return blank.end() if blank else len(body)


def _html_code_spans(window: parser.ParseWindow) -> list[_Span]:
    """Return the spans inside inline `<code>` tags, whose content Markdown still parses."""
    if not _CODE_TAG.search(window.source):
        return []
    spans = []
    opened = None
    for event, span in window.events:
        match event:
            case {"InlineHtml": html} if tag := _CODE_TAG.match(html.encode()):
                if tag["closes"] and opened is not None:
                    spans.append((window.base + opened, window.base + span["start"]))
                opened = None if tag["closes"] else span["end"]
    return spans


def _links_in_window(window: parser.ParseWindow) -> Iterator[Link | None]:
    base, source, events = window
    opaque: list[_Span] = []
    are_inline: list[bool] = []
    reached = 0
    for event, span in events:
        # Not `match`, whose mapping patterns would cost more than the parsing.
        if "Text" in event or isinstance(event, str):
            pass
        elif "Start" in event:
            if isinstance(tag := event["Start"], dict) and ("Link" in tag or "Image" in tag):
                are_inline.append((tag.get("Link") or tag["Image"])["link_type"] == "Inline")
                reached = span["start"]
                continue
        elif (ended := event.get("End")) in ("Link", "Image") and are_inline.pop():
            middle = source.index(b"](", reached)
            opaque.append((middle, span["end"]))
            yield _parse_destination(source, middle + len(b"]("), span["end"] - len(b")"), base)
        elif ended in ("CodeBlock", "HtmlBlock") or "Code" in event or "InlineHtml" in event:
            opaque.append((span["start"], span["end"]))
        reached = span["end"]

    if b"]:" in source:
        for definition in pyromark.reference_definitions(
            source.decode(), options=_OPTIONS
        ).values():
            start, end = definition["span"]["start"], definition["span"]["end"]
            opaque.append((start, end))
            if label := _LABEL.search(source, start, end):
                yield _parse_destination(source, label.end(), end, base)

    opaque.sort()
    for match in _WIKILINK.finditer(source):
        start, end = match.span()
        is_hidden = _overlaps(opaque, start, match.end("path")) or _overlaps(opaque, end - 2, end)
        if not is_hidden and not _is_escaped(source, start):
            yield _parse_wikilink(match, base)


def _links_in_front_matter(source: bytes, base: int) -> list[Link | None]:
    """Find links in front matter. As in Obsidian, a link must be a whole quoted value."""
    if not _may_have_links(source):
        return []
    text = source.decode()
    links = []
    counted = depth = 0
    with suppress(yaml.YAMLError):
        for event in yaml.parse(text, Loader=yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > fields.MAX_DEPTH:  # Parsing time is quadratic in the depth.
                return []
            if isinstance(event, yaml.ScalarEvent) and event.style in ("'", '"'):
                first, last = event.start_mark.index + 1, event.end_mark.index - 1  # type: ignore[union-attr]
                base += len(text[counted:first].encode())
                counted, value = first, text[first:last].encode()
                if match := _WIKILINK.fullmatch(value):
                    links.append(_parse_wikilink(match, base, event.style))
                elif match := _PROPERTY_LINK.fullmatch(value):
                    links.append(_parse_destination(value, *match.span(1), base, event.style))
        return links
    return []


def _parse_wikilink(match: re.Match[bytes], base: int, quote: str = "") -> Link | None:
    # In a table, a backslash comes before the alias's pipe.
    path, anchor = (part.rstrip(b" \t\\") for part in (match["path"], match["anchor"] or b""))
    if b"://" in path or not _is_literal(path + anchor):
        return None
    start = base + match.start("path")
    spelling = Spelling(_unescape_yaml(path, quote), Syntax.WIKI, quote)
    return Link(start, start + len(path), spelling, _unescape_yaml(anchor, quote).strip())


def _parse_destination(
    source: bytes, start: int, end: int, base: int, quote: str = ""
) -> Link | None:
    gap = _GAP.match(source, start, end)
    start = gap.end() if gap else start
    if angled := _ANGLED.match(source, start, end):
        syntax, start, target = Syntax.ANGLED, angled.start(1), angled[1]
    else:
        bare = _BARE.match(source, start, end)
        syntax, target = Syntax.BARE, bare[0] if bare else b""
    if _EXTERNAL.match(target) or not _is_literal(target):
        return None
    path = _PATH_END.split(target, maxsplit=1)[0]
    anchor = decode(_unescape_yaml(target[len(path) :].partition(b"#")[2], quote))
    spelling = Spelling(_unescape_yaml(path, quote), syntax, quote)
    return Link(base + start, base + start + len(path), spelling, anchor)


def _is_literal(target: bytes) -> bool:
    return len(target) <= MAX_TARGET_BYTES and not _TEMPLATE.search(target)


def _unescape_yaml(part: bytes, quote: str) -> str:
    text = part.decode()
    if quote == '"' and "\\" in text:
        with suppress(yaml.YAMLError):
            return str(yaml.load(f'"{text}"', Loader=yaml.CBaseLoader))
    return text.replace("''", "'") if quote == "'" else text


def _overlaps(spans: Sequence[_Span], start: int, end: int) -> bool:
    index = bisect_right(spans, (end, 0))
    return index > 0 and spans[index - 1][1] > start


def _is_escaped(source: bytes, offset: int) -> bool:
    first = offset
    while first and source[first - 1] == ord("\\"):
        first -= 1
    return (offset - first) % 2 == 1


def find_anchors(body: bytes) -> frozenset[str]:
    """Return a text's anchors: headings by text and slug, `^block` IDs, HTML IDs and `{#id}`."""
    names = ["top"]  # Browsers give every page this one.
    for section in sections.parse_sections(body):
        names += (section.heading, *section.anchors)
    names += (match[1].decode(errors="ignore") for match in _HTML_ID.finditer(body))
    names += (match[1].decode(errors="ignore") for match in _ATTRIBUTE.finditer(body))
    blocks = (f"^{match[1].decode().lower()}" for match in _BLOCK.finditer(body))
    return frozenset((*map(_normalize_anchor, names), *blocks))


def has_anchor(anchor: str, anchors: frozenset[str]) -> bool:
    """Whether the anchor exists, ignoring case and punctuation.

    Obsidian writes the anchor of a subheading as `Install#Linux`.
    """
    if anchor.startswith("^"):
        return anchor.lower() in anchors
    return _normalize_anchor(anchor) in anchors or all(
        _normalize_anchor(part) in anchors for part in anchor.split("#")
    )


def _normalize_anchor(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))
