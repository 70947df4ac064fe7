"""Obsidian's canvas files, which are JSON with Markdown in their cards."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from storage.markdown.model import BlockKind, DocumentModel

_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*+\{\s*+"(?:nodes|edges)"\s*+:\s*+\[')
_STRING = rb'"((?:[^"\\]++|\\.)*+)"?'
_MEMBER = re.compile(rb"%b(?:\s*+:\s*+%b)?" % (_STRING, _STRING), re.S)
_SHOWN = (b"text", b"label", b"file", b"url")
"""The members that a reader sees: a card's Markdown, a label, and what a card embeds."""
_ESCAPE = re.compile(rb'\\[nrt"\\]')
_STAND_INS = {b"\\n": b" \n", b"\\r": b"  ", b"\\t": b"  "}
_ATTRIBUTE_VALUE = re.compile(rb'=\\"([^"\\]*+)\\"')


class Member(NamedTuple):
    """A member of a node or an edge whose value is a string, with the span inside its quotes."""

    name: bytes
    start: int
    end: int


def is_canvas(body: bytes) -> bool:
    return bool(_START.match(body))


def members(body: bytes) -> Iterator[Member]:
    """Yield the members whose values are strings, in order."""
    for match in _MEMBER.finditer(body):
        if match[2]:
            yield Member(match[1], *match.span(2))


def as_markdown(string: bytes) -> bytes:
    """Give the escapes in a JSON string their effect on Markdown, without changing any offset."""
    string = _ATTRIBUTE_VALUE.sub(rb'= "\1" ', string)
    return _ESCAPE.sub(lambda escape: _STAND_INS.get(escape[0], escape[0]), string)


def read_canvas(body: bytes, parse: Callable[[bytes], DocumentModel]) -> DocumentModel:
    """Return a canvas's model, which has the text, links and tags of its cards, and no sections."""
    model = DocumentModel(body)
    shown_to = block_end = 0
    for name, start, end in members(body):
        if name not in _SHOWN:
            continue
        model.hidden_spans.extend((shown_to, start))
        model.word_breaks.append(start - 1)
        shown_to = end
        if end > block_end:
            line_start = body.rfind(b"\n", block_end, start) + 1 or block_end
            block_end = body.find(b"\n", end) + 1 or len(body)
            model.block_table.extend((BlockKind.PARAGRAPH, line_start, block_end, 0, 0))
        for escape in _ESCAPE.finditer(body, start, end):
            is_space = escape[0] in _STAND_INS
            model.hidden_spans.extend((escape.start(), escape.start() + 1 + is_space))
            model.word_breaks.extend([escape.start()] * is_space)
        if name == b"text":
            _add_card(model, parse(as_markdown(body[start:end])), start)
    model.hidden_spans.extend((shown_to, len(body)))
    model.tags = list(dict.fromkeys(model.tags))
    return model


def _add_card(model: DocumentModel, card: DocumentModel, base: int) -> None:
    model.tags += card.tags
    model.hidden_spans.extend(base + offset for offset in card.hidden_spans)
    model.entity_spans.extend(base + offset for offset in card.entity_spans)
    model.word_breaks.extend(base + offset for offset in card.word_breaks)
    for link in card.links():
        model.link_table.extend(link._replace(start=base + link.start, end=base + link.end))
