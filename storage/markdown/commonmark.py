"""The reader of pyromark's events, which adds a text's CommonMark structure to its model."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import pyromark

from storage.markdown import dialects, raw_html
from storage.markdown.builder import ModelBuilder, TooComplex
from storage.markdown.model import BlockKind, Link, LinkSyntax
from storage.markdown.preprocess import Preprocessed
from storage.markdown.spans import Span

MAX_DEPTH = 100

OPTIONS = (
    pyromark.Options.ENABLE_TABLES
    | pyromark.Options.ENABLE_FOOTNOTES
    | pyromark.Options.ENABLE_STRIKETHROUGH
    | pyromark.Options.ENABLE_TASKLISTS
)

_PARSER = pyromark.Markdown(options=OPTIONS)
# The white space before a destination may span lines, and so include block quote markers.
_DESTINATION = re.compile(
    rb"[ \t]*+(?:\n[\s>]*+)?(?:<(?P<angled>(?:\\.|[^\\>])*+)>|(?P<bare>[^\x00-\x20]*+))"
)
_LABEL = re.compile(rb"\[(?:\\.|[^\\\]])*+\]:", re.S)
_NOT_BLANK = re.compile(rb"[^\s>]")

_Handler = Callable[["EventReader", int, int, Any], None]
"""A method that takes an event's start, end and details."""


class _OpenLink(NamedTuple):
    is_inline: bool
    is_image: bool


class EventReader:
    """Reads `source`, which is CommonMark at offset `base` of a text, inside `depth` containers."""

    def __init__(
        self, builder: ModelBuilder, dialect: Preprocessed, source: bytes, base: int, depth: int = 0
    ) -> None:
        if depth > MAX_DEPTH:
            raise TooComplex(f"nests deeper than {MAX_DEPTH} levels")
        self._builder = builder
        self._dialect = dialect
        self._source = source
        self._base = base
        self._depth = depth
        self._events: Iterator[tuple[Any, Any]] = _PARSER.events_with_range(source.decode())
        self._item_start: int | None = None
        """The start of the current list item, until it has a block."""
        self._block_end = base
        self._inline_end = base
        """The end of the latest inline content that is not text."""
        self._links: list[_OpenLink] = []
        self._heading_end = 0

    def read(self) -> None:
        builder, base = self._builder, self._base
        hidden_spans = builder.model.hidden_spans
        starts, ends, leaves = self._STARTS, self._ENDS, self._LEAVES
        # This loop runs for every few words, so it avoids calls and `match` where it can.
        for event, span in self._events:
            if "Text" in event or event == "SoftBreak":
                if (start := base + span["start"]) > builder.shown_to:
                    hidden_spans.extend((builder.shown_to, start))
                builder.shown_to = base + span["end"]
                continue
            if "End" in event:
                handlers, tag = ends, event["End"]
            elif "Start" in event:
                handlers, tag = starts, event["Start"]
            else:
                handlers, tag = leaves, event
            details = None
            if tag.__class__ is not str:
                ((tag, details),) = tag.items()
            if tag in handlers:
                handlers[tag](self, base + span["start"], base + span["end"], details)
        if b"]:" in self._source:
            self._add_definitions()

    def _end_tight_paragraph(self, offset: int) -> None:
        """Add the text before `offset` that has no block. A tight list reports no paragraphs."""
        end = max(self._inline_end, self._builder.shown_to)
        if end > self._block_end and (
            text := _NOT_BLANK.search(self._builder.text, self._block_end)
        ):
            self._builder.add_block(self._paragraph_kind(), text.start(), end, self._depth)
            self._item_start = None
        self._block_end = offset

    def _paragraph_kind(self) -> BlockKind:
        if self._item_start is None:
            return BlockKind.PARAGRAPH
        marker = self._dialect.containers and _NOT_BLANK.search(
            self._source, self._item_start - self._base
        )
        is_admonition = marker and self._base + marker.start() in self._dialect.containers
        return BlockKind.PARAGRAPH if is_admonition else BlockKind.LIST_ITEM

    def _start_leaf(self, start: int, end: int) -> None:
        if self._depth:
            self._end_tight_paragraph(start)
        self._item_start, self._block_end = None, end

    def _start_container(self, start: int, end: int, details: object) -> None:
        self._start_leaf(start, start)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise TooComplex(f"nests deeper than {MAX_DEPTH} levels")

    def _end_container(self, start: int, end: int, details: object) -> None:
        self._start_leaf(end, end)
        self._depth -= 1

    def _start_item(self, start: int, end: int, details: object) -> None:
        self._start_container(start, end, details)
        self._item_start = start

    def _start_footnote(self, start: int, end: int, label: str) -> None:
        self._start_container(start, end, label)
        self._builder.add_definition(f"^{label}", start, end)

    def _add_paragraph(self, start: int, end: int, details: object) -> None:
        self._builder.add_block(self._paragraph_kind(), start, end, self._depth)
        self._item_start, self._block_end = None, end

    def _add_heading(self, start: int, end: int, details: Mapping[str, str]) -> None:
        self._start_leaf(start, end)
        self._heading_end = end
        lines = self._builder.add_block(BlockKind.HEADING, start, end, self._depth)
        self._builder.add_heading(int(details["level"][1]), *lines, is_nested=self._depth > 0)

    def _add_table_header(self, start: int, end: int, details: object) -> None:
        self._start_leaf(start, end)
        delimiter_row_end = self._builder.text.find(b"\n", end) + 1 or len(self._builder.text)
        self._builder.add_block(BlockKind.TABLE_HEADER, start, delimiter_row_end, self._depth)

    def _add_table_row(self, start: int, end: int, details: object) -> None:
        self._block_end = end
        self._builder.add_block(BlockKind.TABLE_ROW, start, end, self._depth)

    def _add_rule(self, start: int, end: int, details: object) -> None:
        """Add a thematic break, or the dialect syntax that the preprocessor replaced with one."""
        self._start_leaf(start, end)
        kind = self._dialect.blocks.get(start, BlockKind.RULE)
        if kind is BlockKind.HTML:
            raw_html.add_block(self._builder, self._dialect.source, start, end, self._depth)
            return
        self._builder.add_block(kind, start, end, self._depth)
        if kind is not BlockKind.RULE:
            self._builder.show(start, end)

    def _add_code_block(self, start: int, end: int, details: Any) -> None:
        self._start_leaf(start, end)
        builder, lines = self._builder, self._consume_block()
        is_fenced = details != "Indented"
        if lines and not is_fenced and self._is_indented_markdown(start):
            self._read_as_markdown(lines)
            return
        if lines and is_fenced and details["Fenced"].startswith(dialects.ADMONITION_FENCE):
            builder.add_block(BlockKind.MARKUP, start, start + 1, self._depth)
            self._read_as_markdown(lines)
            if builder.text[lines[-1][1] : end].strip():
                builder.add_block(BlockKind.MARKUP, lines[-1][1], end, self._depth)
            return
        builder.add_block(BlockKind.CODE, start, end, self._depth)
        builder.code_spans.append((start, end))
        has_title = is_fenced and "title=" in details["Fenced"]
        if has_title and (title := dialects.CODE_TITLE.match(builder.text, start)):
            builder.show(*title.span(1))
        is_drawing = is_fenced and (
            details["Fenced"].partition(" ")[0] in dialects.DRAWING_LANGUAGES
            or (lines and dialects.DRAWING_JSON.match(builder.text, lines[0][0]))
        )
        if not is_drawing:
            for line in lines:
                builder.show(*line)

    def _add_html_block(self, start: int, end: int, details: object) -> None:
        self._start_leaf(start, end)
        self._consume_block()
        raw_html.add_block(self._builder, self._dialect.source, start, end, self._depth)

    def _consume_block(self) -> list[Span]:
        """Consume the events of a code or HTML block, and return the spans of its text."""
        spans = []
        for event, span in self._events:
            if "End" in event:
                break
            if span["start"] < span["end"]:
                spans.append((self._base + span["start"], self._base + span["end"]))
        return spans

    def _is_indented_markdown(self, offset: int) -> bool:
        """Whether indented lines are in a component, after a shortcode or Logseq's bullets."""
        text, line_start = self._builder.text, self._builder.line_start(offset)
        return offset in self._dialect.components or any(
            pattern.match(text, line_start)
            for pattern in (dialects.OUTLINE_ITEM, dialects.CLOSING_SHORTCODE)
        )

    def _read_as_markdown(self, lines: list[Span]) -> None:
        source = self._without_indentation(lines)
        EventReader(self._builder, self._dialect, source, lines[0][0], self._depth + 1).read()

    def _without_indentation(self, lines: list[Span]) -> bytes:
        """Return the lines of an indented block, with each indentation moved to the line before."""
        pieces: list[bytes] = []
        reached = lines[0][0]
        for start, end in lines:
            if start > reached:
                pieces[-1] = pieces[-1][:-1] + b" " * (start - reached) + b"\n"
            pieces.append(self._source[start - self._base : end - self._base])
            reached = end
        return b"".join(pieces)

    def _add_code_span(self, start: int, end: int, details: object) -> None:
        builder, ticks = self._builder, 1
        while builder.text[start + ticks] == ord("`"):
            ticks += 1
        builder.code_spans.append((start, end))
        builder.show(start + ticks, end - ticks)
        self._inline_end = end

    def _add_inline_html(self, start: int, end: int, details: object) -> None:
        raw_html.add_inline(self._builder, self._dialect.source, start, end)

    def _add_mark(self, start: int, end: int, details: object) -> None:
        """Add a checkbox or a footnote's mark, which is not text."""
        self._builder.model.word_breaks.append(start)
        self._inline_end = end

    def _start_link(self, start: int, end: int, details: Mapping[str, str]) -> None:
        self._links.append(_OpenLink(details["link_type"] == "Inline", is_image=False))
        self._builder.link_spans.append((start, end))
        self._inline_end = start

    def _start_image(self, start: int, end: int, details: Mapping[str, str]) -> None:
        self._links.append(_OpenLink(details["link_type"] == "Inline", is_image=True))
        self._builder.model.word_breaks.extend((start, end - 1))
        if start < self._heading_end:
            self._builder.image_texts.append((start, end))
        self._inline_end = start

    def _end_link(self, start: int, end: int, details: object) -> None:
        is_inline, is_image = self._links.pop()
        if is_inline:
            text_end = max(self._inline_end, self._builder.shown_to)
            middle = self._base + self._source.index(b"](", text_end - self._base)
            self._builder.literal_spans.append((middle, end))
            self._add_destination(middle + len(b"]("), end - len(b")"), is_embed=is_image)
        self._inline_end = end

    def _add_destination(self, start: int, end: int, *, is_embed: bool) -> None:
        base = self._base
        match = _DESTINATION.match(self._source, start - base, end - base)
        if match and (group := match.lastgroup) and match[group]:
            syntax = LinkSyntax.ANGLED if group == "angled" else LinkSyntax.BARE
            link = Link(base + match.start(group), base + match.end(group), syntax, is_embed)
            self._builder.links.append(link)

    def _add_definitions(self) -> None:
        builder, base = self._builder, self._base
        definitions = pyromark.reference_definitions(self._source.decode(), options=OPTIONS)
        for label, definition in definitions.items():
            start, end = base + definition["span"]["start"], base + definition["span"]["end"]
            builder.literal_spans.append((start, end))
            builder.add_block(BlockKind.DEFINITION, start, end, 0)
            builder.add_definition(label, start, end)
            if written := _LABEL.search(self._source, start - base, end - base):
                self._add_destination(base + written.end(), end, is_embed=False)

    _STARTS: ClassVar[Mapping[str, _Handler]] = {
        "BlockQuote": _start_container,
        "CodeBlock": _add_code_block,
        "FootnoteDefinition": _start_footnote,
        "Heading": _add_heading,
        "HtmlBlock": _add_html_block,
        "Image": _start_image,
        "Item": _start_item,
        "Link": _start_link,
        "Paragraph": _add_paragraph,
        "TableHead": _add_table_header,
        "TableRow": _add_table_row,
    }
    _ENDS: ClassVar[Mapping[str, _Handler]] = {
        "BlockQuote": _end_container,
        "FootnoteDefinition": _end_container,
        "Image": _end_link,
        "Item": _end_container,
        "Link": _end_link,
    }
    _LEAVES: ClassVar[Mapping[str, _Handler]] = {
        "Code": _add_code_span,
        "FootnoteReference": _add_mark,
        "InlineHtml": _add_inline_html,
        "Rule": _add_rule,
        "TaskListMarker": _add_mark,
    }
