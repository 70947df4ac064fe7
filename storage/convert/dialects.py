"""Rewrite a text's dialect syntax as plain CommonMark, for rendering.

A construct becomes a numbered placeholder, which its HTML replaces once the rest is rendered.
"""

import re
import textwrap
from collections.abc import Iterator
from html import escape

from storage.markdown.dialects import JSX_ATTRIBUTE, Action
from storage.markdown.model import BlockKind, DocumentModel, LinkSyntax
from storage.markdown.parse import parse_document
from storage.markdown.preprocess import Construct, preprocess
from storage.markdown.spans import SpanSet

_MARK = "\ufdd0"
"""The noncharacter on each side of a placeholder's number."""
_PLACEHOLDER = re.compile(f"<!--{_MARK}(\\d+){_MARK}-->|{_MARK}(\\d+){_MARK}")
_COMPONENT = re.compile(rb"<[A-Z]|<[^<>]*(?:\smarkdown\b|%b)" % JSX_ATTRIBUTE)
_HTML_ELEMENT = re.compile(rb"<[a-z]")
_CONTAINER_TITLE = re.compile(rb"""[!?=][!?=+]*+[ \t]*+(?:[^"'\n]*+(["'])(.+)\1|([\w-]*+)).*""")
_DEFINITION_MARKER = re.compile(rb":[ \t]*")
_MARKUP_CHARACTER = re.compile(rb"[*_\[\]<\\~&]")
_UNINDENTED_LINE = re.compile(rb"\n[> ]{0,3}+\S")
_INDENT = re.compile(rb"[ \t]*+(?=\S)")

_Splice = tuple[int, int, bytes]


class CommonMarkText:
    """A text as CommonMark with placeholders, without its front matter."""

    def __init__(self, model: DocumentModel) -> None:
        body = model.body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        body = body.replace(_MARK.encode(), "\N{REPLACEMENT CHARACTER}".encode())
        model = model if body == model.body else parse_document(body)
        if (body := _dedent_components(model)) != model.body:
            model = parse_document(body)
        self._model = model
        self._fragments: list[str] = []
        pieces: list[bytes] = []
        offset = model.content_start
        for start, end, text in sorted(self._find_splices(), key=lambda span: (span[0], -span[1])):
            if start >= offset:
                pieces += body[offset:start], text
                offset = end
        self.source = b"".join([*pieces, body[offset:]]).decode()

    def fill_placeholders(self, html: str) -> str:
        """Complete the HTML that `source` was rendered as. The result is not yet sanitized."""
        fragments = dict(enumerate(self._fragments))
        return _PLACEHOLDER.sub(lambda found: fragments.pop(int(found[1] or found[2]), ""), html)

    def _find_splices(self) -> Iterator[_Splice]:
        model, body = self._model, self._model.body
        dialect = preprocess(body, model.content_start)
        code = SpanSet(
            (block.start, block.end) for block in model.blocks() if block.kind == BlockKind.CODE
        )
        for link in model.links():  # A destination keeps its template tags, to be resolved later.
            if link.syntax != LinkSyntax.TEMPLATE and b"{" in (url := body[link.start : link.end]):
                yield link.start, link.end, url.replace(b" ", b"%20").replace(b'"', b"%22")
        for start, end in dialect.literals:
            if start not in code:
                yield start, end, _MARKUP_CHARACTER.sub(_write_entity, body[start:end])
        for start, end, _, _ in dialect.mixed_blocks:
            if start not in code and _UNINDENTED_LINE.match(body, end):
                yield end, end, b"\n" + self._prefix(start)
        for start in dialect.containers:
            if start not in code:
                yield self._rewrite_container(start)
        for construct in dialect.constructs:
            if construct.start not in code or construct.rule.kind is BlockKind.CODE:
                is_block = dialect.source[construct.start] == ord("_")
                yield construct.start, construct.end, self._rewrite(construct, is_block=is_block)

    def _rewrite_container(self, start: int) -> _Splice:
        """Turn an admonition, a tab or a definition into a list item, which holds its content."""
        body = self._model.body
        if marker := _CONTAINER_TITLE.match(body, start):
            title = marker[2] or (marker[3] or b"").capitalize()
            return (
                start,
                marker.end(),
                b"+   <strong>%b</strong>\n%b" % (title, self._prefix(start)),
            )
        marker = _DEFINITION_MARKER.match(body, start)
        return start, marker.end() if marker else start, b"+   "

    def _rewrite(self, construct: Construct, *, is_block: bool) -> bytes:
        rule, opening, content_end, end = construct
        if rule.action is Action.TAG and _HTML_ELEMENT.match(opening[0]):
            return opening[0] + (b"\n" + self._prefix(construct.start)) * is_block
        if rule.kind in (BlockKind.CODE, BlockKind.MATH):
            code = self._model.body[opening.end() : content_end]
            code = code.replace(b"\n" + self._prefix(construct.start).rstrip(), b"\n")
            text = escape(textwrap.dedent(code.decode()).strip("\n").rstrip())
            html = f"<pre><code>{text}</code></pre>" if is_block else f"<code>{text}</code>"
        else:
            title = " ".join(self._model.visible_text(construct.start, end).decode().split())
            html = escape(title)
            html = f"<p><strong>{html}</strong></p>" if title and is_block else html
        if not html and not is_block:
            return b""
        self._fragments.append(html)
        placeholder = f"{_MARK}{len(self._fragments) - 1}{_MARK}"
        # A comment is a block that ends with its line, so the lines after it are still Markdown.
        return (f"<!--{placeholder}-->" if is_block else placeholder).encode()

    def _prefix(self, offset: int) -> bytes:
        """Return the quote markers and indentation that continue the block at `offset`."""
        body = self._model.body
        start = max(body.rfind(b"\n", 0, offset) + 1, self._model.content_start)
        return re.sub(rb"[^>\t]", b" ", body[start:offset])


def _write_entity(character: re.Match[bytes]) -> bytes:
    return b"&#%d;" % ord(character[0])


def _dedent_components(model: DocumentModel) -> bytes:
    """Align the children of each component with its tags, so that they are not read as code."""
    body = model.body
    excess: dict[int, int] = {}  # The bytes to remove from the line at each offset.
    for pair in sorted(model.tag_pairs):
        line = body.rfind(b"\n", 0, pair.opening_start) + 1
        if not _COMPONENT.match(body, pair.opening_start, pair.opening_end):
            continue
        column = pair.opening_start - line - excess.get(line, 0)
        indents = {
            start: len(indent[0]) - excess.get(start, 0)
            for newline in re.finditer(b"\n", body[pair.opening_end : pair.closing_start])
            if (start := pair.opening_end + newline.end())
            and (indent := _INDENT.match(body, start, pair.closing_start))
        }
        if (surplus := min(indents.values(), default=0) - column) > 0:
            excess |= {start: excess.get(start, 0) + surplus for start in indents}
    pieces, offset = [], 0
    for start, count in sorted(excess.items()):
        pieces.append(body[offset:start])
        offset = start + count
    return b"".join([*pieces, body[offset:]])
