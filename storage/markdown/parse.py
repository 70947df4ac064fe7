"""The parser, which computes a text's document model in time and memory linear in its length.

`preprocess` translates dialects into CommonMark, pyromark parses that, and this module turns its
events into blocks, headings, links and hidden spans.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyromark

from storage.markdown import dialects, front_matter, inlines
from storage.markdown.builder import ModelBuilder, Span, SpanSet, TooComplex
from storage.markdown.dialects import Action
from storage.markdown.model import BlockKind, DocumentModel, Link, LinkSyntax
from storage.markdown.preprocess import MAX_TAG_BYTES, Preprocessed, preprocess, with_lf

MAX_DEPTH = 100

OPTIONS = (
    pyromark.Options.ENABLE_TABLES
    | pyromark.Options.ENABLE_FOOTNOTES
    | pyromark.Options.ENABLE_STRIKETHROUGH
    | pyromark.Options.ENABLE_TASKLISTS
)

_Event = tuple[Any, Any]

_PARSER = pyromark.Markdown(options=OPTIONS)
_IGNORED = frozenset(("TableCell", "Emphasis", "Strong", "Strikethrough"))
_INLINE = frozenset(
    ("Code", "InlineHtml", "Link", "Image", "TaskListMarker", "FootnoteReference", "HardBreak")
)
_CONTAINERS = frozenset(("Item", "BlockQuote", "FootnoteDefinition"))
_VERBATIM = frozenset(("Rule", "CodeBlock", "HtmlBlock"))
_HTML_TAG = re.compile(
    rb"""<(?P<closes>/)?(?P<name>[A-Za-z][\w:-]*+)"""
    rb"""(?P<attributes>\s(?:[^<>"']++|"[^"]*+"|'[^']*+')*+)?/?>|<[!?][^<>]*+>"""
)
# The white space before a destination may span lines, and so include block quote markers.
_DESTINATION = re.compile(
    rb"[ \t]*+(?:\n[\s>]*+)?(?:<(?P<angled>(?:\\.|[^\\>])*+)>|(?P<bare>[^\x00-\x20]*+))"
)
_LABEL = re.compile(rb"\[(?:\\.|[^\\\]])*+\]:", re.S)
_NOT_BLANK = re.compile(rb"[^\s>]")
_WRAPPERS = rb"(?:[ \t]|<(?!/?[hH][1-6])[^<>\n]*+>)*+"
_ONLY_TAGS = re.compile(_WRAPPERS)
_REST_IS_TAGS = re.compile(_WRAPPERS + rb"(?:\n|\Z)")
_CLOSED_NAME = re.compile(rb"</([\w:-]++)")
_PLAIN_BLOCK = re.compile(rb"\S.{0,511}+[^\n]{0,2048}+\S{0,256}+[\x80-\xbf]*+\n?", re.S)


def parse_document(body: bytes) -> DocumentModel:
    """Compute the model of a UTF-8 text. One that exceeds a limit is read as plain text."""
    try:
        return _Parser(body).parse()
    except TooComplex as error:
        return read_as_plain_text(body, str(error))


def load_model(body: bytes, packed: bytes | None) -> DocumentModel:
    """Return a text's model, from its stored form if there is one."""
    return parse_document(body) if packed is None else DocumentModel.unpack(body, packed)


def read_as_plain_text(body: bytes, reason: str) -> DocumentModel:
    """Return a model with no headings, links or markup. `reason` completes "The text …"."""
    model = DocumentModel(body, content_start(body), plain_text_reason=reason)
    model.hidden_spans.extend((0, model.content_start))
    for block in _PLAIN_BLOCK.finditer(body, model.content_start):
        model.block_table.extend((BlockKind.PARAGRAPH, *block.span(), 0, 0))
    return model


def content_start(body: bytes) -> int:
    """Return the offset at which Markdown begins, after the byte order mark and front matter."""
    if block := front_matter.locate(body):
        return block.end
    return len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0


class _Parser:
    """The state of parsing one text."""

    def __init__(self, body: bytes) -> None:
        self._start = content_start(body)
        self._builder = ModelBuilder(body, with_lf(body), self._start)
        self._dialect: Preprocessed = preprocess(self._builder.text, self._start)
        self._components = self._find_components()
        self._code: list[Span] = []
        self._closed_names: set[bytes] | None = None
        self._outline_headings: list[int] = []
        """The indexes of the headings that start a top-level list item, as in Logseq."""
        self._shown_to = 0
        """The end of the latest visible text. All that lies between two such texts is hidden."""

    def parse(self) -> DocumentModel:
        builder = self._builder
        self._read(self._dialect.source[self._start :], self._start, 0)
        builder.hide(self._shown_to, len(builder.text))
        self._add_inline_syntax()
        if self._outline_headings and not any(
            kind == BlockKind.PARAGRAPH and depth == 0 for _, _, kind, depth in builder.blocks
        ):
            for index in self._outline_headings:
                builder.headings[index] = builder.headings[index]._replace(is_nested=False)
        return builder.finish()

    def _find_components(self) -> SpanSet:
        """Find the outermost components and Markdown elements, in which indentation is not code."""
        spans: list[Span] = []
        text, unclosed = self._builder.text, set()
        for rule, opening, _, end in self._dialect.constructs:
            if rule.action is Action.TAG and opening[0].startswith(b"<"):
                name = opening["name"]
                is_opening = opening[0][1] != ord("/") and not opening[0].endswith(b"/>")
                if is_opening and name not in unclosed and (not spans or spans[-1][1] < end):
                    if (closing := text.find(b"</%b>" % name, end)) >= 0:
                        spans.append((end, closing))
                    else:
                        unclosed.add(name)
        return SpanSet(spans)

    def _read(self, source: bytes, base: int, depth: int) -> None:
        """Read the blocks of `source`, which is at offset `base` in the text."""
        builder = self._builder
        hidden_spans = builder.model.hidden_spans
        events: Iterator[_Event] = _PARSER.events_with_range(source.decode())
        item: int | None = None  # The start of a list item that has no block yet.
        block_end = 0  # In a tight list, text after this offset is a paragraph with no events.
        inline_end = 0
        links: list[_OpenLink] = []
        outer_depth, in_heading = depth, False
        # This loop runs for every few words. A `match` statement would double its cost.
        for event, span in events:
            if "Text" in event or event == "SoftBreak":
                if (start := base + span["start"]) > self._shown_to:
                    hidden_spans.extend((self._shown_to, start))
                self._shown_to = inline_end = base + span["end"]
                continue
            tag: Any = None
            if event.__class__ is str:
                name = event
            else:
                ((name, tag),) = event.items()
            is_start = name == "Start"
            if is_start or name == "End":
                if tag.__class__ is not str:
                    ((name, tag),) = tag.items()
                elif (name := tag) in _IGNORED:
                    continue
            start, end = base + span["start"], base + span["end"]

            if name in _INLINE:
                if name == "Code":
                    self._add_code_span(start, end)
                elif name == "InlineHtml":
                    self._add_inline_html(source, base, start, end)
                elif is_start:
                    links.append(_OpenLink(tag["link_type"] == "Inline", name == "Image"))
                    inline_end = start
                    continue
                elif name == "Link" or name == "Image":
                    self._add_link(links.pop(), source, base, (start, end), inline_end)
                    if in_heading and name == "Image":
                        builder.heading_images.append((start, end))
                elif name == "FootnoteReference":
                    builder.model.word_breaks.append(start)
                inline_end = end
                continue

            if is_start or name == "Rule" or name == "Item":
                if inline_end > block_end and (text := _NOT_BLANK.search(builder.text, block_end)):
                    builder.add_block(self._text_kind(item), text.start(), inline_end, depth)
                    item = None
                block_end = inline_end = start if is_start else end

            if name == "Paragraph":
                if is_start:
                    builder.add_block(self._text_kind(item), start, end, depth)
                    item, block_end = None, end
            elif name in _CONTAINERS:
                depth += 1 if is_start else -1
                if depth > MAX_DEPTH:
                    raise TooComplex(f"nests deeper than {MAX_DEPTH} levels")
                item = start if is_start and name == "Item" else None
                if is_start and name == "FootnoteDefinition":
                    builder.add_definition(f"^{tag}", start, end)
            elif name == "Heading":
                if in_heading := is_start:
                    lines = builder.add_block(BlockKind.HEADING, start, end, depth)
                    if depth == 1 and not outer_depth and builder.text.startswith(b"- #", lines[0]):
                        self._outline_headings.append(len(builder.headings))
                    is_nested = depth > 0
                    builder.add_heading(int(tag["level"][1]), *lines, is_nested=is_nested)
                    item, block_end = None, end
            elif name == "TableRow" or name == "TableHead":
                if is_start:
                    kind = BlockKind.TABLE_ROW
                    if name == "TableHead":
                        kind = BlockKind.TABLE_HEADER
                        end = builder.text.find(b"\n", end) + 1 or len(builder.text)
                    builder.add_block(kind, start, end, depth)
                    item, block_end = None, end
            elif name in _VERBATIM:
                if name == "Rule":
                    self._add_rule(start, end, depth)
                elif name == "CodeBlock":
                    self._add_code_block(events, source, base, (start, end), tag, depth)
                else:
                    _consume_block(events)
                    self._add_html_block(source, base, start, end, depth)
                item, block_end = None, end
        if b"]:" in source:
            self._add_definitions(source, base)

    def _text_kind(self, item: int | None) -> BlockKind:
        if item is None:
            return BlockKind.PARAGRAPH
        marker = _NOT_BLANK.search(self._builder.text, item)
        is_admonition = marker and marker.start() in self._dialect.containers
        return BlockKind.PARAGRAPH if is_admonition else BlockKind.LIST_ITEM

    def _show(self, start: int, end: int) -> None:
        self._builder.hide(self._shown_to, start)
        self._shown_to = end

    def _add_code_span(self, start: int, end: int) -> None:
        self._code.append((start, end))
        code = self._builder.text[start:end]
        ticks = len(code) - len(code.lstrip(b"`"))
        self._show(start + ticks, end - ticks)

    def _add_link(
        self, link: "_OpenLink", source: bytes, base: int, span: Span, text_end: int
    ) -> None:
        builder, (start, end) = self._builder, span
        if link.is_image:
            builder.model.word_breaks.extend((start, end - 1))
        else:
            builder.link_spans.append(span)
        if link.is_inline:
            middle = source.index(b"](", text_end - base)
            builder.literal_spans.append((base + middle, end))
            self._add_destination(source, base, (middle + 2, end - base - 1), link.is_image)

    def _add_destination(self, source: bytes, base: int, span: Span, is_embed: bool) -> None:
        if (match := _DESTINATION.match(source, *span)) and (group := match.lastgroup):
            start, end = match.span(group)
            syntax = LinkSyntax.ANGLED if group == "angled" else LinkSyntax.BARE
            if start < end:
                self._builder.links.append(Link(base + start, base + end, syntax, is_embed))

    def _add_definitions(self, source: bytes, base: int) -> None:
        builder = self._builder
        definitions = pyromark.reference_definitions(source.decode(), options=OPTIONS)
        for label, definition in definitions.items():
            start, end = definition["span"]["start"], definition["span"]["end"]
            builder.literal_spans.append((base + start, base + end))
            builder.add_block(BlockKind.DEFINITION, base + start, base + end, 0)
            builder.add_definition(label, base + start, base + end)
            if written := _LABEL.search(source, start, end):
                self._add_destination(source, base, (written.end(), end), False)

    def _add_rule(self, start: int, end: int, depth: int) -> None:
        """Add a thematic break, or the dialect syntax that the preprocessor replaced with one."""
        kind = self._dialect.blocks.get(start, BlockKind.RULE)
        self._builder.add_block(kind, start, end, depth)
        if kind is not BlockKind.RULE:
            self._show(start, end)

    def _add_code_block(
        self, events: Iterator[_Event], source: bytes, base: int, span: Span, tag: Any, depth: int
    ) -> None:
        lines = [(base + start, base + end) for start, end in _consume_block(events)]
        if tag == "Indented" and lines and self._is_indented_markdown(span[0]):
            if depth >= MAX_DEPTH:
                raise TooComplex(f"nests deeper than {MAX_DEPTH} levels")
            self._read(_without_indentation(source, base, lines), lines[0][0], depth + 1)
            return
        self._builder.add_block(BlockKind.CODE, *span, depth)
        self._code.append(span)
        if tag == "Indented" or tag["Fenced"].partition(" ")[0] not in dialects.DRAWING_LANGUAGES:
            for line in lines:
                self._show(*line)

    def _is_indented_markdown(self, offset: int) -> bool:
        """Whether indented lines are a component's children, or Logseq's bullets, and not code."""
        builder = self._builder
        return offset in self._components or bool(
            dialects.OUTLINE_ITEM.match(builder.text, builder.line_start(offset))
        )

    def _add_inline_html(self, source: bytes, base: int, start: int, end: int) -> None:
        self._show(start, end)
        self._builder.literal_spans.append((start, end))
        if tag := _HTML_TAG.match(source, start - base, end - base):
            self._add_html_tag(source, base, tag)

    def _add_html_tag(self, source: bytes, base: int, tag: re.Match[bytes]) -> None:
        name = tag["name"]
        if name is None:
            self._builder.hide(base + tag.start(), base + tag.end())
        elif name.lower() in dialects.HTML_TAGS or _is_markup(tag, self._closed_elements()):
            self._builder.add_tag(source, tag, base, is_html=True)

    def _closed_elements(self) -> set[bytes]:
        if self._closed_names is None:
            self._closed_names = set(_CLOSED_NAME.findall(self._builder.text))
        return self._closed_names

    def _add_html_block(self, source: bytes, base: int, start: int, end: int, depth: int) -> None:
        """Add an HTML block, which its headings divide into several."""
        builder = self._builder
        self._show(start, end)
        builder.literal_spans.append((start, end))
        opening = None
        for tag in _HTML_TAG.finditer(source, start - base, end - base):
            self._add_html_tag(source, base, tag)
            if (tag["name"] or b"").lower() not in dialects.HEADING_TAGS:
                continue
            if not tag["closes"]:
                opening = tag
            elif opening:
                first, last = base + opening.start(), base + tag.end()
                level, opening = int(opening["name"][1:]), None
                lines = self._own_lines(first, last)
                if lines is None or lines[0] < builder.line_start(start):
                    builder.add_heading(level, first, last, is_nested=True, is_html=True)
                    continue
                if start < lines[0]:
                    builder.add_block(BlockKind.HTML, start, lines[0], depth)
                builder.add_block(BlockKind.HEADING, *lines, depth)
                builder.add_heading(level, *lines, is_nested=depth > 0, is_html=True)
                start = lines[1]
        if start < end:
            builder.add_block(BlockKind.HTML, start, end, depth)

    def _own_lines(self, start: int, end: int) -> Span | None:
        """Return the lines of an element, unless it shares them with other text."""
        text = self._builder.text
        floor = max(start - MAX_TAG_BYTES, self._start)
        first = text.rfind(b"\n", floor, start) + 1 or floor
        after = _REST_IS_TAGS.match(text, end, end + MAX_TAG_BYTES)
        is_alone = after and _ONLY_TAGS.fullmatch(text, first, start)
        return self._builder.whole_lines(start, end) if is_alone else None

    def _add_inline_syntax(self) -> None:
        """Add what the parser saw as text: dialect constructs, wikilinks, tags and entities."""
        builder = self._builder
        code = SpanSet(self._code)
        constructs, comments = [], []
        for construct in self._dialect.constructs:
            if construct.start not in code:
                builder.add_construct(construct)
                span = construct.start, construct.end
                constructs.append(span)
                if construct.opening[0] == b"%%":
                    comments.append(span)
                elif construct.rule.kind is BlockKind.COMMENT:
                    builder.literal_spans.append(span)
        code_elements = builder.pair_tags()
        if code_elements:
            in_element = SpanSet(code_elements)
            builder.links = [
                link
                for link in builder.links
                if link.start not in in_element or link.syntax == LinkSyntax.ATTRIBUTE
            ]
        literal = [*self._code, *builder.literal_spans, *code_elements]
        if b"[[" in builder.text:
            inlines.add_wikilinks(builder, SpanSet(literal), SpanSet(constructs))
        inlines.add_links_in_comments(builder, comments)
        inlines.add_marks(builder, SpanSet([*literal, *constructs, *builder.link_spans]))
        inlines.add_entities(builder, code)
        for start, end in inlines.find_base64(builder.text, self._start):
            builder.hide(start, end)


class _OpenLink(NamedTuple):
    is_inline: bool
    is_image: bool


def _is_markup(tag: re.Match[bytes], closed_names: set[bytes]) -> bool:
    """Whether a tag with an unknown name is markup, and not a placeholder such as `<name>`."""
    return tag["name"] in closed_names or b"=" in tag[0] or tag[0].endswith(b"/>")


def _consume_block(events: Iterator[_Event]) -> list[Span]:
    """Consume the events of a code or HTML block, and return the spans of its text."""
    spans = []
    for event, span in events:
        if "End" in event:
            break
        if span["start"] < span["end"]:
            spans.append((span["start"], span["end"]))
    return spans


def _without_indentation(source: bytes, base: int, lines: list[Span]) -> bytes:
    """Return the lines of an indented block, with each indentation moved to the line before."""
    pieces: list[bytes] = []
    reached = lines[0][0]
    for start, end in lines:
        if start > reached:
            pieces[-1] = pieces[-1][:-1] + b" " * (start - reached) + b"\n"
        pieces.append(source[start - base : end - base])
        reached = end
    return b"".join(pieces)
