"""Normalization of a text before it is rendered. Its lines keep their numbers."""

import re

from storage.links.spelling import unescape_string
from storage.markdown import canvas
from storage.markdown.dialects import JSX_ATTRIBUTE
from storage.markdown.model import DocumentModel
from storage.markdown.parse import parse_document
from storage.rendering.placeholders import MARK

_COMPONENT = re.compile(rb"<[A-Z]|<[^<>]*(?:\smarkdown\b|%b)" % JSX_ATTRIBUTE)
_INDENT = re.compile(rb"[ \t]*+(?=\S)")
_CARD_FORMS = {b"text": "{}", b"label": "## {}", b"file": "![[{}]]", b"url": "<{}>"}


def parse_normalized(body: bytes) -> DocumentModel:
    """Parse a text with LF line ends and dedented components. A canvas becomes its cards."""
    if canvas.is_canvas(body):
        body = _cards_as_markdown(body)
    body = body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    model = parse_document(body.replace(MARK.encode(), "\N{REPLACEMENT CHARACTER}".encode()))
    body = _dedent_components(model)
    return model if body == model.body else parse_document(body)


def _cards_as_markdown(body: bytes) -> bytes:
    cards: list[str] = []
    for name, start, end in canvas.members(body):
        if name in _CARD_FORMS:
            cards.append(_CARD_FORMS[name].format(unescape_string(body[start:end], '"')))
        elif name == b"subpath" and cards and cards[-1].startswith("![["):
            anchor = unescape_string(body[start:end], '"')
            cards[-1] = f"{cards[-1].removesuffix(']]')}{anchor}]]"
    return "\n\n***\n\n".join(cards).encode(errors="replace")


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
