"""The rewriting of a text's dialect syntax as CommonMark with placeholders.

The document model says where each construct is, so the page shows what the API reads.
"""

import re
import textwrap
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from html import escape, unescape
from urllib.parse import quote

import pyromark

from storage.markdown import dialects, front_matter
from storage.markdown.dialects import Action
from storage.markdown.model import Block, BlockKind, DocumentModel, Link, LinkSyntax
from storage.markdown.preprocess import Construct, preprocess
from storage.markdown.spans import SpanSet
from storage.rendering import containers, footnotes
from storage.rendering.anchors import ElementIds
from storage.rendering.code import CodeWriter
from storage.rendering.containers import CALLOUT_FAMILIES, Container
from storage.rendering.formulas import FormulaWriter
from storage.rendering.links import Destination, LinkWriter, find_references, name_of
from storage.rendering.placeholders import MARK, Placeholders, opening_tag

_HTML_ELEMENT = re.compile(rb"<[a-z]")
_ADMONITION = re.compile(
    rb"""(?P<marker>[!?=][!?=+]*+)[ \t]*+(?P<kind>[\w-]*+)"""
    rb"""(?:[^"'\n]*+(?P<quote>["'])(?P<title>.*)(?P=quote))?.*"""
)
_FOLDS = {b"???": "-", b"???+": "+"}
_DEFINITION_MARKER = re.compile(rb":[ \t]*")
_MARKUP_CHARACTER = re.compile(rb"[*_\[\]<\\~&]")
_BACKSLASH_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_UNINDENTED_LINE = re.compile(rb"\n[> ]{0,3}+\S")
_MARKERS = rb"(?:[ \t>]|(?:[-*+]|\d{1,9}[.)])[ \t]|\[\^[^\]\n]++\]:)*+"
_BLOCK_PREFIX = re.compile(_MARKERS)
_HEADING_PREFIX = re.compile(_MARKERS + rb"(?:#{1,6}[ \t]++|(?![#\n]))")
_HEADING_TAG = re.compile(rb"<[hH][1-6][^<>]*+>")
_WIKILINK_REST = re.compile(rb"[ \t\\]*+(?:\|(?P<alias>[^\n]*?))?\]\]")
_INLINE_FOOTNOTE = re.compile(
    rb"\^\[(?<!\\\^\[)(?:[^\[\]\n]|\[\[[^\[\]\n]*+\]\]|\[[^\[\]\n]*+\])++\](?![(\[])"
)
_CODE_SPAN = re.compile(rb"(`++)[^\n]+?(?<!`)\1(?!`)")
_CLASS = re.compile(r"[\s:{]\.([a-z]++)")
_CAPTURE = re.compile(rb"\{%-?\s*+capture (\w++)\s*+-?%\}(.*?)\{%-?\s*+endcapture\s*+-?%\}", re.S)
_CODE_INCLUDE = re.compile(rb"\{%-?\s*+include [\w/-]*?code[^\s%]*+((?:\s++\w++=\w++)++)\s*+-?%\}")
_VARIABLE = re.compile(rb"""\{\{(?:[<%]\s*+_?param\s++"?|\s*+page\.)([\w.-]++)"?\s*+[>%]?\}\}""")
_VIDEO = re.compile(rb"""\{\{[<%]\s*+(youtube|vimeo)\s++(?:id=)?"?([\w-]++)(?!=)""")
_VIDEO_URLS = {b"youtube": "https://www.youtube.com/watch?v=", b"vimeo": "https://vimeo.com/"}
_INFO_STRING = re.compile(rb"[`~]++[ \t]*+([^\n]*+)")
_WRAPPED_LINE = re.compile(r"^(?:.{59,119}[^.:!?\n\u3002]|\s*+(?:\[!\[|<).*)\n(?=.)", re.M)
"""A line that an editor wrapped in the middle of a sentence, or one of a row of badges."""
_LINE_END = re.compile(rb"(?<!\\)\n(?=[^\n])")
_TEXT_BLOCKS = (BlockKind.PARAGRAPH, BlockKind.LIST_ITEM)
_TABLE_BLOCKS = (BlockKind.TABLE_HEADER, BlockKind.TABLE_ROW)

_Splice = tuple[int, int, str]


class SourceRewriter:
    """Rewrites one normalized text."""

    def __init__(
        self,
        model: DocumentModel,
        ids: ElementIds,
        placeholders: Placeholders,
        links: LinkWriter,
        code: CodeWriter,
        formulas: FormulaWriter,
    ) -> None:
        self._model, self._body = model, model.body
        self._ids = ids
        self._inline, self._block = placeholders.inline, placeholders.block
        self._links = links
        self._code, self._formulas = code, formulas
        self._blocks = list(model.blocks())
        self._in_code = SpanSet(
            (block.start, block.end) for block in self._blocks if block.kind == BlockKind.CODE
        )
        self._dialect = preprocess(model.body, model.content_start)
        self._references = sorted(find_references(model), key=lambda pair: pair[0])
        self._closing_tags = {pair.opening_start: pair.closing_start for pair in model.tag_pairs}
        self._closings: dict[int, str] = {}
        """The HTML that ends a container, by the offset of its closing tag."""
        self._captured: dict[str, str] = {}
        self._marks: list[_Splice] = []

    def mark_headings(self) -> None:
        """Start each heading with an empty element that has its ID."""
        for heading in self._model.headings:
            find = _HEADING_TAG.search if heading.is_html else _HEADING_PREFIX.match
            if prefix := find(self._body, heading.start, heading.end):
                mark = self._inline(_anchor(self._ids.of_headings[heading.start]))
                self._marks.append((prefix.end(), prefix.end(), mark))

    def mark_line(self, line: int) -> str | None:
        """Put an empty element in the block at a line, or before its code, and return its ID."""
        offset = len(self._body) - len(self._body.split(b"\n", line - 1)[-1])
        if (index := self._block_index(offset)) < 0:
            return None
        block, element_id = self._blocks[index], f"{self._ids.prefix}L{line}"
        if block.kind in (*_TEXT_BLOCKS, BlockKind.TABLE_ROW):
            end = block.start + len(self._body[block.start : block.end].rstrip(b" \t\n|"))
            self._marks.append((end, end, self._inline(_anchor(element_id))))
        elif block.kind == BlockKind.CODE and self._is_fenced(block):
            self._marks.append(self._insert_before(self._text_start(block), _anchor(element_id)))
        else:
            return self._ids.of_headings.get(block.start)
        return element_id

    def keep_line_breaks(self) -> None:
        """Break lines where the text does, as Obsidian does, except in wrapped paragraphs."""
        for kind, start, end, *_ in self._blocks:
            if kind in _TEXT_BLOCKS and not _WRAPPED_LINE.search(self._body[start:end].decode()):
                ends = (found.start() for found in _LINE_END.finditer(self._body, start, end))
                self._marks += [(offset, offset, "  ") for offset in ends]

    def rewrite(self) -> str:
        """Return the text without its front matter. Of two nested splices, the outer one wins."""
        splices = [
            *self._rewrite_blocks(),
            *self._marks,
            *self._rewrite_links(),  # A template tag that is a whole destination is a link.
            *self._rewrite_constructs(),
            *self._rewrite_inlines(),
        ]
        pieces: list[str] = []
        offset = self._model.content_start
        for start, end, text in sorted(splices, key=lambda at: (at[0], at[1] > at[0], -at[1])):
            if start >= offset:
                pieces += self._body[offset:start].decode(), text
                offset = end
        return "".join([*pieces, self._body[offset:].decode()])

    def _rewrite_blocks(self) -> Iterator[_Splice]:
        body = self._body
        for start, end, _, _ in self._dialect.mixed_blocks:
            if start not in self._in_code and _UNINDENTED_LINE.match(body, end):
                yield end, end, f"\n{self._prefix(start)}"
        for start in self._dialect.containers:
            if start not in self._in_code:
                yield from self._rewrite_indented_container(start)
        for block in self._blocks:
            if block.kind == BlockKind.CODE and self._is_fenced(block):
                # pyromark passes on only the first word of an info string.
                if info := _INFO_STRING.match(body, self._text_start(block)):
                    yield *info.span(1), MARK.join(info[1].decode().split())
            elif body[block.start : block.end].rstrip() == b"[TOC]":
                yield block.start, block.end, f"{self._block(self._write_contents())}\n"
        for state, offset, _ in self._model.tasks():
            if len(state) == 1:
                end = offset + 2 + body.startswith(b" ", offset + 2)
                yield offset - 1, end, self._inline(_write_checkbox(state))

    def _rewrite_indented_container(self, start: int) -> Iterator[_Splice]:
        """Turn an admonition, a tab or a definition into a list item, which holds its content."""
        prefix = self._prefix(start)
        gap = f"\n{prefix}\n{prefix}    "
        if not (found := _ADMONITION.match(self._body, start)):
            marker = _DEFINITION_MARKER.match(self._body, start)
            item = containers.as_list_item(containers.DEFINITION, "", "")
            yield start, marker.end() if marker else start, item + gap
            return
        is_tab = found["marker"].startswith(b"=")
        kind = containers.TAB if is_tab else found["kind"].decode() or "note"
        title_start, title_end = found.span("title") if found["title"] else (found.end(),) * 2
        yield start, title_start, containers.as_list_item(kind, _FOLDS.get(found["marker"], ""), "")
        # With a second block the list is loose, so the title is a paragraph of its own.
        yield title_end, found.end(), gap + self._block("")

    def _rewrite_constructs(self) -> Iterator[_Splice]:
        body = self._body
        shown_as_code = {
            name
            for include in _CODE_INCLUDE.finditer(body)
            for name in containers.arguments_of(include[1].decode()).values()
        }
        for construct in self._dialect.constructs:
            start, end = construct.start, construct.end
            if start in self._in_code and construct.rule.kind is not BlockKind.CODE:
                continue
            is_block = self._dialect.source[start] == ord("_")
            capture = _CAPTURE.match(body, start) if shown_as_code else None
            if capture and (name := capture[1].decode()) in shown_as_code:
                self._captured[name] = capture[2].decode()
                yield start, capture.end(), self._block("")
            elif construct.rule.action is Action.TAG and _HTML_ELEMENT.match(body, start):
                yield end, end, f"\n{self._prefix(start)}" * is_block
            else:
                if is_block and construct.rule.action is Action.ATTRIBUTES:
                    yield from self._apply_attributes(construct)
                html = self._write_construct(construct, is_block=is_block)
                yield start, end, self._block(html) if is_block else html and self._inline(html)

    def _write_construct(self, construct: Construct, *, is_block: bool) -> str:
        rule, opening, _, end = construct
        start = construct.start
        if rule.kind in (BlockKind.CODE, BlockKind.MATH):
            return self._write_code(construct, is_block=is_block)
        if rule.action is Action.REGION and rule.kind is not BlockKind.MARKUP:
            return ""
        if start in self._closings:
            return self._closings.pop(start)
        if include := _CODE_INCLUDE.match(self._body, start):
            return self._write_captured_code(include[1].decode())
        if variable := _VARIABLE.match(self._body, start):
            write = _write_inline if opening[0].startswith(b"{{%") else escape
            value = write(self._fields.get(variable[1].decode().lower(), ""))
            return f"<p>{value}</p>" if is_block else value or "…"
        if video := _VIDEO.match(self._body, start):
            url = _VIDEO_URLS[video[1]] + video[2].decode()
            return f'<p><a class="md-file" href="{url}">{url}</a></p>'
        anchors = self._model.anchors
        first = bisect_right(anchors, start - 1, key=lambda anchor: anchor.offset)
        has_anchor = first < len(anchors) and anchors[first].offset < end
        html = _anchor(self._ids.prefix + anchors[first].name) if has_anchor else ""
        if rule.action is Action.ATTRIBUTES:
            return _write_size(opening[0].decode()) + html
        if start in self._closing_tags and (found := containers.from_tag(opening[0].decode())):
            self._closings[self._closing_tags[start]] = found.closing
            title = _write_inline(found.title)
            return found._replace(title=html + title if title else "").opening
        return html + self._write_tag(construct, is_block=is_block)

    def _write_tag(self, construct: Construct, *, is_block: bool) -> str:
        """Write what a reader sees of an unknown tag: its title, its picture and its link."""
        start, end = construct.start, construct.end
        text = " ".join(self._model.visible_text(start, end).decode().split())
        index = bisect_right(self._references, start - 1, key=lambda pair: pair[0].start)
        html, pictures = escape(text), ""
        while index < len(self._references) and (link := self._references[index][0]).end <= end:
            destination = self._destination(index)
            if not link.is_embed:
                html = (
                    f"{self._links.opening(destination)}{html or escape(destination.written)}</a>"
                )
            elif not construct.opening[0].startswith(b"import"):
                pictures += self._links.embed(destination, text)
            index += 1
        if pictures and html == escape(text):
            html = escape(containers.arguments_of(construct.opening[0].decode()).get("caption", ""))
            return (
                f"<figure>{pictures}<figcaption>{html}</figcaption></figure>" if html else pictures
            )
        return pictures + (f"<p><strong>{html}</strong></p>" if html and is_block else html)

    def _write_code(self, construct: Construct, *, is_block: bool) -> str:
        rule, opening, content_end, end = construct
        is_environment = opening[0].startswith(b"\\begin")
        first, last = (construct.start, end) if is_environment else (opening.end(), content_end)
        if "\n" in (code := self._body[first:last].decode()):
            code = code.replace(f"\n{self._prefix(construct.start).rstrip()}", "\n")
        if rule.kind is BlockKind.MATH:
            return self._formulas.write(
                code, is_display=is_block or not opening[0].startswith(b"{")
            )
        name = (opening.groupdict().get("name") or b"").decode()
        arguments = containers.arguments_of(opening[0].decode().partition(name or " ")[2])
        language = arguments.get("lang") or arguments.get("language") or arguments.get("", "")
        if name == "SRC":
            language, _, code = code.lstrip(" ").partition("\n")
        code = textwrap.dedent(code).strip("\n").rstrip()
        if not is_block:
            return f"<code>{escape(code)}</code>"
        return self._code.write(code, "mermaid" if "mermaid" in name else language)

    def _write_captured_code(self, arguments: str) -> str:
        """Write a Liquid include that shows captured texts as code, with a tab for each."""
        tabs = (
            Container(containers.TAB, escape(language)).around(self._code.write(code, language))
            for language, name in containers.arguments_of(arguments).items()
            if (code := self._captured.get(name, "").strip("\n"))
        )
        return Container(containers.TABS).around("".join(tabs))

    def _apply_attributes(self, construct: Construct) -> Iterator[_Splice]:
        """Apply kramdown's `{: .note }` or `{:toc}` to the block directly above it, or below."""
        index, written = self._block_index(construct.start), construct.opening[0].decode()
        own = self._blocks[index]
        above = (block for block in self._blocks[index - 1 : index] if block.end == own.start)
        below = (block for block in self._blocks[index + 1 : index + 2] if block.start == own.end)
        if not (block := next(above, None) or next(below, None)):
            return
        classes = _CLASS.findall(written)
        if written.strip("{:} ") == "toc" and block.kind == BlockKind.LIST_ITEM:
            yield block.start, block.end, f"{self._block(self._write_contents())}\n"
        elif kind := next((name for name in classes if name in CALLOUT_FAMILIES), None):
            yield from self._wrap(block, construct, Container(kind).opening)
        elif "label" in classes:
            yield from self._wrap(block, construct, '<div class="md-label">')

    def _wrap(self, block: Block, attributes: Construct, opening: str) -> Iterator[_Splice]:
        """Put a `<div>` around a paragraph, or around the whole quote that has the block."""
        body, column = self._body, len(self._prefix(attributes.start))
        start, end = self._text_start(block), block.end
        if body.startswith(b">", block.start + column):
            start = block.start
            while start and body.startswith(
                b">", (line := body.rfind(b"\n", 0, start - 1) + 1) + column
            ):
                start = line
            while body.startswith(b">", end + column):
                end = body.find(b"\n", end) + 1 or len(body)
            start += column
        elif block.kind not in _TEXT_BLOCKS:
            return
        end -= body.endswith(b"\n", 0, end)
        yield self._insert_before(start, opening)
        yield end, end, f"\n{self._prefix(start)}{self._block('</div>')}"

    def _write_contents(self) -> str:
        items = (
            f'<li><a href="#{quote(self._ids.of_headings[start])}">{escape(text)}</a></li>'
            for level, text, start, *_ in self._model.headings
            if level == 2
        )
        return f"<ul>{''.join(items)}</ul>"

    def _rewrite_links(self) -> Iterator[_Splice]:
        constructs = SpanSet(
            (construct.start, construct.end)
            for construct in self._dialect.constructs
            if not _HTML_ELEMENT.match(self._body, construct.start)
            or construct.rule.action is not Action.TAG
        )
        for index, (link, _) in enumerate(self._references):
            is_inside_construct = link.start - 1 in constructs and link.end in constructs
            if is_inside_construct or link.syntax == LinkSyntax.TEMPLATE:
                continue
            destination = self._destination(index)
            if link.syntax == LinkSyntax.WIKI:
                yield from self._rewrite_wikilink(link, destination)
            elif destination.reference or "{" in destination.written:
                yield link.start, link.end, self._links.number(destination)

    def _rewrite_wikilink(self, link: Link, destination: Destination) -> Iterator[_Splice]:
        start = self._body.rfind(b"[[", 0, link.start)
        if not (rest := _WIKILINK_REST.match(self._body, link.end)):
            return
        if link.is_embed:
            html = self._links.embed(destination, (rest["alias"] or b"").decode())
            yield start - 1, rest.end(), self._inline(html)
        elif rest["alias"]:
            yield start, rest.start("alias"), self._inline(self._links.opening(destination))
            yield rest.end("alias"), rest.end(), self._inline("</a>")
        else:
            name = name_of(destination.reference) if destination.reference else destination.written
            html = f"{self._links.opening(destination)}{escape(name)}</a>"
            yield start, rest.end(), self._inline(html)

    def _rewrite_inlines(self) -> Iterator[_Splice]:
        body, model = self._body, self._model
        for start, end in self._dialect.literals:
            if start in self._in_code:
                continue
            if body.startswith((b"$", b"\\("), start):
                width = 1 + body.startswith((b"$`", b"\\("), start)
                latex = body[start + width : end - width].decode()
                if self._blocks[self._block_index(start)].kind in _TABLE_BLOCKS:
                    latex = latex.replace("\\|", "|")
                yield start, end, self._inline(self._formulas.write(latex, is_display=False))
            else:
                yield start, end, _MARKUP_CHARACTER.sub(_write_entity, body[start:end]).decode()
        for name, offset in model.anchors:
            if name.startswith("^") and body.startswith(name.encode(), offset):
                yield offset, offset + len(name), self._inline(_anchor(self._ids.prefix + name))
        is_highlighted = False
        for start, end in sorted(set(zip(*[iter(model.hidden_spans)] * 2, strict=True))):
            if end - start == 2 and body.startswith(b"==", start):
                is_highlighted = not is_highlighted
                yield start, end, self._inline("<mark>" if is_highlighted else "</mark>")
            elif dialects.ICON.fullmatch(body, start, end):
                yield start, end, ""
        if b"^[" in body:
            code = SpanSet(span.span() for span in _CODE_SPAN.finditer(body))
            for note in _INLINE_FOOTNOTE.finditer(body, model.content_start):
                start, end = note.span()
                kind = self._blocks[self._block_index(start)].kind
                if start not in code and kind in (*_TEXT_BLOCKS, *_TABLE_BLOCKS, BlockKind.HEADING):
                    yield start, start + 2, footnotes.INLINE_START
                    yield end - 1, end, footnotes.INLINE_END

    @cached_property
    def _fields(self) -> dict[str, str]:
        """The front matter's values, which Hugo's `param` and Liquid's `page` show."""
        scalars = front_matter.scalars(self._body)
        return {scalar.name.lower().removeprefix("params."): scalar.value for scalar in scalars}

    def _destination(self, index: int) -> Destination:
        link, reference = self._references[index]
        written = self._body[link.start : link.end].decode()
        if link.syntax != LinkSyntax.WIKI:
            written = _decode_entities(_BACKSLASH_ESCAPE.sub(r"\1", written.strip()))
        return Destination(written, reference)

    def _block_index(self, offset: int) -> int:
        return bisect_right(self._blocks, offset, key=lambda block: block.start) - 1

    def _text_start(self, block: Block) -> int:
        """Return the offset after a block's indentation, quote markers and list markers."""
        prefix = _BLOCK_PREFIX.match(self._body, block.start)
        return prefix.end() if prefix else block.start

    def _is_fenced(self, block: Block) -> bool:
        return self._body.startswith((b"```", b"~~~"), self._text_start(block))

    def _insert_before(self, offset: int, html: str) -> _Splice:
        return offset, offset, f"{self._block(html)}\n{self._prefix(offset)}"

    def _prefix(self, offset: int) -> str:
        """Return the quote markers and indentation that continue the block at `offset`."""
        start = max(self._body.rfind(b"\n", 0, offset) + 1, self._model.content_start)
        return re.sub(rb"[^>\t]", b" ", self._body[start:offset]).decode()


def _anchor(element_id: str) -> str:
    return f"{opening_tag('span', {'id': element_id})}</span>"


def _write_inline(markdown: str) -> str:
    """Write a title or a value as inline HTML, or as text if it would be another kind of block."""
    html = pyromark.html(markdown).strip()
    return html[3:-4] if html.startswith("<p>") and html.endswith("</p>") else escape(markdown)


def _write_checkbox(state: str) -> str:
    """Write a task's box. A state that is neither open nor done shows its own character."""
    if state in "xX":
        return '<span class="md-task md-checked md-done">☑</span>'
    if state == " ":
        return '<span class="md-task">☐</span>'
    return f'<span class="md-task md-other{" md-done" * (state == "-")}">{escape(state)}</span>'


def _write_size(attributes: str) -> str:
    """Write the size in an attribute list as a comment, for the image before it to take."""
    listed = containers.arguments_of(attributes)
    size = (f' {name}="{escape(listed[name])}"' for name in ("width", "height") if name in listed)
    return (written := "".join(size)) and f"<!--{MARK}size{written}-->"


def _write_entity(character: re.Match[bytes]) -> bytes:
    return b"&#%d;" % ord(character[0])


def _decode_entities(url: str) -> str:
    """Decode only the entities with a semicolon, since `&copy=1` is part of a query."""
    return re.sub(r"&#?\w++;", lambda entity: unescape(entity[0]), url)
