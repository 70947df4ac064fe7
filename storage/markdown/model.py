"""The document model: the structure of one Markdown text, as byte offsets into it.

`parse.parse_document` computes it once for each text, and the store keeps it in packed form.
Reading, editing, links, indexing, chunking and rendering all work from it.
"""

import html
import re
import struct
import sys
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import orjson

VERSION = 1
"""Raise this whenever a text would parse differently. Stored models are then derived again."""

HIDDEN = b"\0"
"""The byte that takes the place of markup in `DocumentModel.aligned_text`."""

_HIDE = bytes(byte if byte in b"\r\n" else 32 if byte == ord("|") else 0 for byte in range(256))
_TASK = re.compile(
    rb"[\s>]*+(?:(?:[-*+]|\d{1,9}[.)])[ \t]++)++"
    rb"(?:\[(?P<state>[^\]\r\n\x80-\xff])\]|(?P<keyword>TODO|DOING|NOW|LATER|DONE))(?=\s|\Z)"
)
_HEADER = struct.Struct("<6I")
_MAX_SHORT_BYTES = 0xFFFF
"""Up to this size, a text's offsets take two bytes each, and its model is not worth compressing."""


class BlockKind(IntEnum):
    """The kind of a leaf block."""

    PARAGRAPH = 0
    LIST_ITEM = 1
    """The first paragraph of a list item. The item's other blocks follow it."""
    HEADING = 2
    TABLE_HEADER = 3
    """A table's header row, with the delimiter row under it."""
    TABLE_ROW = 4
    CODE = 5
    MATH = 6
    HTML = 7
    RULE = 8
    DEFINITION = 9
    """A link reference definition or an abbreviation."""
    COMMENT = 10
    MARKUP = 11
    """A line of dialect syntax alone, such as a template tag, a component's tag or `:::note`."""


class Block(NamedTuple):
    """A leaf block. Blocks are in reading order, and do not overlap.

    Each is whole lines, except where an HTML heading shares its line with other text.
    """

    kind: int
    """A `BlockKind`."""
    start: int
    end: int
    depth: int
    """The number of list items, block quotes, admonitions and footnotes around the block."""
    linked_bytes: int
    """How many of its bytes belong to links. A table of contents has few others."""


class Heading(NamedTuple):
    """A Markdown or HTML heading, as whole lines unless it shares them with other text."""

    level: int
    text: str
    """The text that a reader sees, without markup or attributes."""
    start: int
    end: int
    line: int
    anchor: str | None = None
    """The explicit anchor, as in `{#anchor}` or `id="anchor"`."""
    is_nested: bool = False
    """Whether it is inside a quote, callout, tab or the like, and so starts no section."""
    is_html: bool = False


class LinkSyntax(IntEnum):
    """How a link delimits its destination."""

    BARE = 0
    """`[text](a%20b.md)`, or the same in a link reference definition."""
    ANGLED = 1
    """`[text](<a b.md>)`"""
    WIKI = 2
    """`[[a b#anchor|alias]]`. The destination ends before the alias."""
    ATTRIBUTE = 3
    """The value of `href`, `src` or the like, in an HTML tag, a component or a shortcode."""
    TEMPLATE = 4
    """A whole template tag that names a page, as `{% link a.md %}` does, outside any other link."""


class Link(NamedTuple):
    """The span of a link's destination as it is written, whether it is internal or a URL.

    A reference link is reported at its definition. The destination may contain template tags.
    """

    start: int
    end: int
    syntax: int
    """A `LinkSyntax`."""
    is_embed: int
    """1 for an image or an embed, and otherwise 0."""


class Anchor(NamedTuple):
    """An explicit anchor outside a heading: an HTML ID, `{#id}`, or a block ID with its `^`."""

    name: str
    offset: int


class Definition(NamedTuple):
    """A link reference definition, a footnote or an abbreviation, as whole lines."""

    label: str
    """The label in lower case, with its white space collapsed. A footnote's starts with `^`."""
    start: int
    end: int


class TagPair(NamedTuple):
    """The opening and closing tags around other blocks, as of a `<div>` or a shortcode."""

    opening_start: int
    opening_end: int
    closing_start: int
    closing_end: int


class Task(NamedTuple):
    """A list item with a checkbox, or with one of Logseq's keywords."""

    state: str
    """The character in the checkbox, or the keyword."""
    offset: int
    """The offset of the state."""
    block: Block


@dataclass
class DocumentModel:
    """The structure of a text. Long tables are flat arrays, so that unpacking one is cheap."""

    body: bytes
    content_start: int = 0
    """The offset at which Markdown begins, after the byte order mark and front matter."""
    headings: list[Heading] = field(default_factory=list)
    anchors: list[Anchor] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    """The distinct inline tags, without their `#`."""
    definitions: list[Definition] = field(default_factory=list)
    tag_pairs: list[TagPair] = field(default_factory=list)
    plain_text_reason: str | None = None
    """The limit that the text exceeds, if any. It is then read as plain text, with no markup."""
    block_table: "array[int]" = field(init=False)
    """The fields of each `Block` in turn."""
    link_table: "array[int]" = field(init=False)
    """The fields of each `Link` in turn."""
    hidden_spans: "array[int]" = field(init=False)
    """The start and end of each span that a reader does not see, in any order."""
    entity_spans: "array[int]" = field(init=False)
    """The start and end of each character reference, such as `&eacute;`."""
    word_breaks: "array[int]" = field(init=False)
    """The offsets of hidden markup that separates words, such as `<br>`."""

    def __post_init__(self) -> None:
        typecode = "H" if len(self.body) <= _MAX_SHORT_BYTES else "I"
        self.block_table, self.link_table = array(typecode), array(typecode)
        self.hidden_spans, self.entity_spans = array(typecode), array(typecode)
        self.word_breaks = array(typecode)

    def blocks(self) -> Iterator[Block]:
        return map(Block._make, _rows(self.block_table, len(Block._fields)))

    def links(self) -> Iterator[Link]:
        """Yield the links after the front matter, in reading order."""
        return map(Link._make, _rows(self.link_table, len(Link._fields)))

    def tasks(self) -> Iterator[Task]:
        for block in self.blocks():
            if block.kind == BlockKind.LIST_ITEM and (task := _TASK.match(self.body, block.start)):
                group = "state" if task["state"] else "keyword"
                yield Task(task[group].decode(), task.start(group), block)

    @property
    def title(self) -> str | None:
        """The text of the first level-1 heading that starts a section."""
        titles = (
            heading.text
            for heading in self.headings
            if heading.level == 1 and heading.text and not heading.is_nested
        )
        return next(titles, None)

    @cached_property
    def aligned_text(self) -> bytes:
        """The text that a reader sees, with every byte at its offset in the body.

        `HIDDEN` replaces front matter and markup, and pads decoded entities. Line ends all stay.
        """
        text = bytearray(self.body)
        for start, end in _rows(self.entity_spans, 2):
            decoded = html.unescape(self.body[start:end].decode()).encode()
            if len(decoded) <= end - start:
                text[start:end] = decoded.replace(b"\n", b" ").ljust(end - start, HIDDEN)
        hidden = self.body.translate(_HIDE)
        for start, end in _rows(self.hidden_spans, 2):
            text[start:end] = hidden[start:end]
        for offset in self.word_breaks:
            text[offset] = text[offset] or ord(" ")
        return bytes(text)

    def visible_text(self, start: int = 0, end: int | None = None) -> bytes:
        """Return the text that a reader sees in a range of the body."""
        return self.aligned_text[start:end].replace(HIDDEN, b"")

    def pack(self) -> bytes:
        """Serialize everything but the body."""
        tables = [table[:] for table in self._tables()]
        if sys.byteorder == "big":
            for table in tables:
                table.byteswap()
        records = (self.headings, self.anchors, self.definitions, self.tag_pairs)
        rest = orjson.dumps([self.plain_text_reason, self.tags, *records], default=tuple)
        header = _HEADER.pack(self.content_start, *map(len, tables))
        packed = b"".join([header, *tables, rest])
        return zlib.compress(packed, level=1) if len(self.body) > _MAX_SHORT_BYTES else packed

    @classmethod
    def unpack(cls, body: bytes, packed: bytes) -> Self:
        """Restore the model of `body` from what `pack` returned in this `VERSION`."""
        data = memoryview(zlib.decompress(packed) if len(body) > _MAX_SHORT_BYTES else packed)
        content_start, *lengths = _HEADER.unpack_from(data)
        model, offset = cls(body, content_start), _HEADER.size
        for table, length in zip(model._tables(), lengths, strict=True):
            table.frombytes(data[offset : (offset := offset + length * table.itemsize)])
            if sys.byteorder == "big":
                table.byteswap()
        model.plain_text_reason, model.tags, *records = orjson.loads(data[offset:])
        headings, anchors, definitions, tag_pairs = records
        model.headings = list(map(Heading._make, headings))
        model.anchors = list(map(Anchor._make, anchors))
        model.definitions = list(map(Definition._make, definitions))
        model.tag_pairs = list(map(TagPair._make, tag_pairs))
        return model

    def _tables(self) -> "list[array[int]]":
        return [
            self.block_table,
            self.link_table,
            self.hidden_spans,
            self.entity_spans,
            self.word_breaks,
        ]


def _rows(table: "array[int]", width: int) -> Iterator[tuple[int, ...]]:
    return zip(*[iter(table)] * width, strict=True)
