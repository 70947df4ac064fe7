"""The builder of a document model. It collects what the parser reports, and reads tags.

A tag here is an HTML tag, an MDX component's tag or a template tag. They share their attributes'
syntax, and any of them can contain other blocks.
"""

import re
from collections import defaultdict
from functools import cached_property

from storage.markdown import dialects
from storage.markdown.dialects import Action
from storage.markdown.model import (
    Anchor,
    BlockKind,
    Definition,
    DocumentModel,
    Heading,
    Link,
    LinkSyntax,
    TagPair,
)
from storage.markdown.preprocess import Construct
from storage.markdown.spans import Span, SpanSet

MAX_BLOCKS = 500_000
MAX_HEADINGS = 50_000

_LF = ord("\n")
_CLOSED_NAME = re.compile(rb"</([\w:-]++)")
_ATTRIBUTE = re.compile(
    rb"""(?<![^\s"'])(?:(?P<name>[\w:-]++)\s*+=\s*+(?:\{\s*+(?:(?:require|useBaseUrl)\()?)?)?"""
    rb"""(?:"(?P<double>[^"]*+)"|'(?P<single>[^']*+)'|(?P<bare>[^\s"'<>{}%=]++(?!=)))"""
)
_LISTED_ID = re.compile(rb"""(?<=[\s{:*])(?:#|id=["']?)([^\s{}"'*\\]++)""")
_PATH = re.compile(rb"[/.#]")
_PLAIN_HEADING = re.compile(rb"#++ ((?:[^\0\n#$%&*:<=>\[\\\]^_`{}~]|:(?![a-z])){0,150}+)\n?")
"""A heading with no markup. If all are such, the whole visible text need not be built."""
_PERMALINK = " ¶"
_CLOSING_HASHES = re.compile(r" #++\Z")
_MAX_ANCHOR_BYTES = 256


class TooComplex(Exception):
    """The text exceeds a limit on its structure. The message completes "The text …"."""


def normalize_label(label: str) -> str:
    """Return the form in which the label of a definition and those of its uses are compared."""
    return " ".join(label.casefold().split())


class ModelBuilder:
    """Collects the parts of a model in any order."""

    def __init__(self, body: bytes, text: bytes, content_start: int) -> None:
        self.model = DocumentModel(body, content_start)
        self.text = text
        """The body with LF line ends, and the same offsets."""
        self.blocks: list[tuple[int, int, int, int]] = []
        """The start, end, kind and depth of each block."""
        self.headings: list[Heading] = []
        self.links: list[Link] = []
        self.link_spans: list[Span] = []
        """The span of each whole link, with its text."""
        self.code_spans: list[Span] = []
        self.literal_spans: list[Span] = []
        """The other spans in which nothing is a wikilink or an inline tag, such as math."""
        self.image_texts: list[Span] = []
        self.enclosures: list[Span] = []
        """The spans in which a heading starts no section."""
        self.shown_to = 0
        """The end of the latest visible text."""
        self._tags: list[tuple[int, int, bytes, bool]] = []
        self._heading_anchors: list[Anchor] = []

    def line_start(self, offset: int) -> int:
        return max(self.text.rfind(b"\n", 0, offset) + 1, self.model.content_start)

    def whole_lines(self, start: int, end: int) -> Span:
        """Widen a span to whole lines, without the blank lines at its end."""
        text = self.text
        while text[end - 1] in b" \t\n" and end > start + 1:
            end -= 1
        if text[start - 1] != _LF:
            start = self.line_start(start)
        return start, text.find(b"\n", end) + 1 or len(text)

    def add_block(self, kind: int, start: int, end: int, depth: int) -> Span:
        return self.add_exact_block(kind, *self.whole_lines(start, end), depth)

    def add_exact_block(self, kind: int, start: int, end: int, depth: int) -> Span:
        self.blocks.append((start, end, kind, depth))
        if len(self.blocks) > MAX_BLOCKS:
            raise TooComplex(f"has more than {MAX_BLOCKS:,} blocks")
        return start, end

    def add_heading(
        self, level: int, start: int, end: int, *, is_nested: bool, is_html: bool = False
    ) -> None:
        """Add a heading, whose text and line are filled in at the end."""
        self.headings.append(Heading(level, "", start, end, 0, None, is_nested, is_html))
        if len(self.headings) > MAX_HEADINGS:
            raise TooComplex(f"has more than {MAX_HEADINGS:,} headings")

    def add_definition(self, label: str, start: int, end: int) -> None:
        definition = Definition(normalize_label(label), *self.whole_lines(start, end))
        self.model.definitions.append(definition)

    def add_anchor(self, name: bytes, offset: int, *, names_heading: bool = False) -> None:
        if 0 < len(name) <= _MAX_ANCHOR_BYTES:
            anchors = self._heading_anchors if names_heading else self.model.anchors
            anchors.append(Anchor(name.decode(), offset))

    def hide(self, start: int, end: int) -> None:
        if start < end:
            self.model.hidden_spans.extend((start, end))

    def show(self, start: int, end: int) -> None:
        """Add visible text, in reading order. What lies between two such texts is hidden."""
        if self.shown_to < start:
            self.model.hidden_spans.extend((self.shown_to, start))
        self.shown_to = end

    @cached_property
    def closed_names(self) -> set[bytes]:
        """The names in all of the text's closing HTML tags."""
        return set(_CLOSED_NAME.findall(self.text))

    def add_tag(self, tag: re.Match[bytes], *, is_html: bool) -> None:
        """Hide a tag, whose match has a `name` and may have `closes`, and read its attributes."""
        name, closes = tag["name"].lower(), tag.groupdict().get("closes") is not None
        start, end = tag.span()
        if not tag[0].endswith((b"/>", b"/>}}", b"/%}}")):
            self._tags.append((start, end, name, closes))
        if name not in dialects.WORD_JOINING_TAGS:
            self.model.word_breaks.append(start)
        hidden_from = start
        for attribute in _ATTRIBUTE.finditer(tag.string, tag.end("name"), end):
            field, group = (attribute["name"] or b"").lower(), attribute.lastgroup or "bare"
            first, last = attribute.span(group)
            if field in dialects.LINK_ATTRIBUTES or field in dialects.EMBED_ATTRIBUTES:
                # In a template or a component, an unquoted value is a variable.
                is_literal = group != "bare" or (is_html and b"{" not in attribute[0])
                if is_literal and first < last and (is_html or _PATH.search(attribute[group])):
                    is_embed = field in dialects.EMBED_ATTRIBUTES
                    self.links.append(Link(first, last, LinkSyntax.ATTRIBUTE, is_embed))
            elif field in dialects.IMAGE_ATTRIBUTES and b"{" not in self.text[first:last]:
                for path in dialects.IMAGE_PATH.finditer(self.text, first, last):
                    self.links.append(Link(*path.span(), LinkSyntax.ATTRIBUTE, True))
            elif field == b"id" or (field == b"name" and name == b"a"):
                is_heading = name in dialects.HEADING_TAGS
                self.add_anchor(self.text[first:last], first, names_heading=is_heading)
            elif field == b"alt" or (
                not is_html
                and attribute["bare"] not in (b"true", b"false")
                and (field in dialects.TEXT_ATTRIBUTES if field else name in dialects.TITLED_TAGS)
            ):
                self.hide(hidden_from, first)
                self.model.word_breaks.extend((first - 1, last))
                hidden_from = last
                if field == b"alt" or name == b"badge":
                    self.image_texts.append((first, last))
        self.hide(hidden_from, end)

    def add_construct(self, construct: Construct) -> None:
        """Add a piece of dialect syntax, apart from the block that it may form."""
        rule, opening, content_end, end = construct
        start, groups = construct.start, opening.groupdict()
        if rule.action is Action.ATTRIBUTES:
            self.hide(start, end)
            if listed := _LISTED_ID.search(opening[0]):
                self.add_anchor(listed[1], start, names_heading=True)
        elif rule.action is Action.TAG and opening["name"] in (b":::", b"///"):
            self._tags.append((start, end, opening["name"], "closes" in groups))
            title_start, title_end = opening.span("title") if groups.get("title") else (end, end)
            self.hide(start, title_start)
            self.hide(title_end, end)
        elif rule.action is Action.TAG:
            self.add_tag(opening, is_html=False)
            if opening["name"] in dialects.LINK_TEMPLATES and not groups.get("closes"):
                self.links.append(Link(start, end, LinkSyntax.TEMPLATE, False))
        elif rule.kind in (BlockKind.CODE, BlockKind.MATH):
            self.hide(start, opening.end())
            self.hide(content_end, end)
            self.model.word_breaks.extend((start, content_end))
            self.literal_spans.append((start, end))
        else:
            self.hide(start, end)
            if marker := dialects.MARKER_COMMENT.fullmatch(self.text, start, end):
                name = b"<!--" + (marker["name"] or marker["prefix"]).lower()
                self._tags.append((start, end, name, bool(marker["closes"] or marker["ends"])))
            if groups.get("label"):
                self.add_definition(f"*{opening['label'].decode()}", start, end)
            if groups.get("link"):
                self.links.append(Link(*opening.span("link"), LinkSyntax.ATTRIBUTE, True))

    def pair_tags(self) -> list[Span]:
        """Match closing tags with opening ones. Return the spans of the elements that hold code."""
        unclosed: dict[bytes, list[Span]] = defaultdict(list)
        code = []
        for start, end, name, closes in sorted(self._tags):
            if name in dialects.BRANCH_TAGS:
                if blocks := [
                    unclosed[tag][-1] for tag in dialects.BRANCHING_TAGS if unclosed[tag]
                ]:
                    self.model.tag_pairs.append(TagPair(*max(blocks), start, end))
            elif not closes:
                unclosed[name].append((start, end))
            elif unclosed[name]:
                opening_start, opening_end = unclosed[name].pop()
                if name in dialects.ENCLOSING_TAGS:
                    self.enclosures.append((opening_start, end))
                elif name in dialects.CODE_TAGS or name in dialects.UNSEEN_TAGS:
                    code.append((opening_end, start))
                    self.enclosures.append((opening_start, end))
                    if name in dialects.UNSEEN_TAGS:
                        self.hide(opening_end, start)
                is_inline = name in dialects.WORD_JOINING_TAGS
                if not is_inline or self.text.find(b"\n", opening_end, start) >= 0:
                    self.model.tag_pairs.append(TagPair(opening_start, opening_end, start, end))
        return code

    def finish(self) -> DocumentModel:
        model = self.model
        self.blocks.sort()
        self._finish_blocks()
        self._finish_headings()
        model.anchors.sort(key=lambda anchor: anchor.offset)
        model.definitions.sort(key=lambda definition: definition.start)
        reached = 0
        for link in sorted(self.links, key=lambda link: (link.start, -link.end, link.syntax)):
            if link.start >= reached:  # A template tag can be part of another link's destination.
                model.link_table.extend(link)
                reached = link.end
        return model

    def _finish_blocks(self) -> None:
        rows: list[int] = []
        links = sorted(self.link_spans, reverse=True)
        reached = 0
        for start, end, kind, depth in self.blocks:
            if end > reached:
                start, linked_bytes = start if start > reached else reached, 0
                while links and links[-1][0] < end:
                    link_start, link_end = links.pop()
                    linked_bytes = min(linked_bytes + link_end - link_start, end - start)
                rows += kind, start, end, depth, linked_bytes
                reached = end
        self.model.block_table.fromlist(rows)

    def _finish_headings(self) -> None:
        model, body = self.model, self.model.body
        enclosed = SpanSet(self.enclosures)
        anchors = sorted(self._heading_anchors, key=lambda anchor: anchor.offset, reverse=True)
        images = sorted(self.image_texts, reverse=True)
        line, counted_to = 1, 0
        # In Logseq everything is a bullet, so a top-level one can start a section.
        is_outline = (BlockKind.PARAGRAPH, 0) not in (block[2:] for block in self.blocks)
        self.headings.sort(key=lambda heading: heading.start)
        for level, _, start, end, _, _, is_nested, is_html in self.headings:
            line += body.count(b"\n", counted_to, start)
            counted_to = start
            text = self._heading_text(start, end, images)
            # A heading's attributes may have the next lines.
            if attributes := dialects.ATTRIBUTE_LINE.match(self.text, end):
                end = attributes.end()
            anchor = None
            while anchors and anchors[-1].offset < end:
                if anchors[-1].offset < start or anchor:
                    model.anchors.append(anchors.pop())
                else:
                    anchor, text = anchors.pop().name, _CLOSING_HASHES.sub("", text)
            if is_outline and self.text.startswith(b"- #", start):
                is_nested = False
            is_nested = is_nested or start in enclosed
            model.headings.append(
                Heading(level, text, start, end, line, anchor, is_nested, is_html)
            )
        model.anchors += anchors

    def _heading_text(self, start: int, end: int, images: list[Span]) -> str:
        """Return a heading's text. That of its images, such as badges, counts only if it is all."""
        if plain := _PLAIN_HEADING.fullmatch(self.text, start, end):
            return " ".join(plain[1].decode().split())
        visible = self.model.visible_text
        pieces, offset = [], start
        while images and images[-1][0] < end:
            image_start, image_end = images.pop()
            if image_start >= offset:
                pieces.append(visible(offset, image_start))
                offset = image_end
        words = b"".join((*pieces, visible(offset, end))).decode().split()
        return " ".join(words or visible(start, end).decode().split()).removesuffix(_PERMALINK)
