"""Plain text excerpts: a range of a document as a person would read it in a list of results.

It has less than the model's visible text, which keeps a callout's kind and an embed's file name so
that they can be searched.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from storage.attachments import media_type_of
from storage.markdown.model import HIDDEN, Block, BlockKind, DocumentModel, Link, LinkSyntax

_Span = tuple[int, int]
_Item = TypeVar("_Item", Block, Link)

# Unicode's noncharacters track positions while white space is collapsed.
_MATCH, _CODE, _BREAK = "\ufdd0", "\ufdd1", "\ufdd2"
_MARKERS = re.compile(f"([{_MATCH}{_CODE}{_BREAK}])")
_ELLIPSIS = "…"
_REACH = 2000
"""How many bytes on each side of an excerpt are read, for syntax that starts outside it."""
_SYNTAX = re.compile(
    rb"(?P<code>(?P<ticks>`++)[^`]++(?P=ticks))"
    rb"|(?P<highlight>==(?=[^\s=])[^=\n]++==)"
    rb"|^[ \t>]*+\[![\w-]++(?:\|[^\]\n]*+)?\][+-]?|\{:[^{}\n]*+\}",
    re.M,
)
"""Matches a code span, a highlight, a callout's marker, or a kramdown attribute list."""


class Excerpt(NamedTuple):
    """Text with one line for each block. The spans count characters."""

    text: str
    matches: list[_Span]
    code: list[_Span]


class Excerpter:
    """Cuts excerpts of one document."""

    def __init__(self, model: DocumentModel) -> None:
        self._model = model
        self._blocks = list(model.blocks())
        self._links = sorted(link for link in model.links() if link.syntax == LinkSyntax.WIKI)

    def cut(self, start: int, end: int, match_bounds: Sequence[int]) -> Excerpt:
        """Return a range of bytes as plain text, given the start and end of each match."""
        model, blocks = self._model, _overlapping(self._blocks, start, end)
        base = max(start - _REACH, 0)
        window = bytearray(model.aligned_text[base : end + _REACH])
        markers = [(bound, _MATCH) for bound in match_bounds]
        markers += [(block.start, _BREAK) for block in blocks]
        links = _overlapping(self._links, start, end)
        for (first, last), replacement in _replacements(
            model, blocks, links, base, base + len(window)
        ):
            if replacement == _CODE:
                markers += [(min(max(bound, start), end), _CODE) for bound in (first, last)]
            else:
                window[first - base : last - base] = HIDDEN * (last - first)
                markers.append((first, replacement))

        def read(first: int, last: int) -> str:
            text = window[max(first - base, 0) : last - base].replace(HIDDEN, b"")
            return _MARKERS.sub("", text.decode(errors="ignore"))

        inside = sorted(marker for marker in markers if start <= marker[0] <= end)
        text = "".join(
            marker + read(first, last)
            for (first, marker), (last, _) in pairwise([(start, ""), *inside, (end, "")])
        )
        if blocks and read(blocks[0].start, start).strip():
            text = _ELLIPSIS + text
        if blocks and read(end, blocks[-1].end).strip() and not text.endswith("."):
            text += _ELLIPSIS
        return _collapse(text)


def _overlapping(items: list[_Item], start: int, end: int) -> list[_Item]:
    first = bisect_right(items, start, key=lambda item: item.end)
    return items[first : bisect_left(items, end, key=lambda item: item.start)]


def _replacements(
    model: DocumentModel, blocks: Sequence[Block], links: Sequence[Link], start: int, end: int
) -> Iterator[tuple[_Span, str]]:
    """Yield spans in a range, each with the text to show in its place, or with `_CODE`."""
    for block in blocks:
        if block.kind in (BlockKind.CODE, BlockKind.MATH):
            yield (block.start, block.end), _CODE
            continue
        for found in _SYNTAX.finditer(model.body, max(block.start, start), min(block.end, end)):
            first, last = found.span()
            if found["highlight"]:
                yield from (((first, first + 2), ""), ((last - 2, last), ""))
            else:
                yield (first, last), _CODE if found["code"] else ""
    for first, last, _, is_embed in links:
        if not start <= first < last <= end:
            continue
        shown = model.aligned_text[first:last]
        if is_embed and media_type_of(shown.partition(b"#")[0].decode(errors="ignore").strip()):
            yield (first, last), ""
            continue
        for found in re.finditer(rb"#(\^.*)?", shown):
            is_between_names = found.start() > 0 and not found[1]
            yield (first + found.start(), first + found.end()), ": " if is_between_names else ""


def _collapse(marked: str) -> Excerpt:
    """Collapse white space, and turn the markers into line breaks and spans."""
    text, gap = "", ""
    starts: dict[str, int | None] = {}
    spans: dict[str, list[_Span]] = {_MATCH: [], _CODE: []}
    for token in re.findall(
        rf"[{_MATCH}{_CODE}{_BREAK}]|\s+|[^\s{_MATCH}{_CODE}{_BREAK}]+", marked
    ):
        if token == _BREAK or token.isspace():
            gap = "\n" if token == _BREAK else gap or " "
        elif token in starts:
            if (first := starts.pop(token)) is not None:
                spans[token].append((first, len(text)))
        elif token in spans:
            starts[token] = None  # The span starts with its first visible character.
        else:
            text += gap if text else ""
            starts |= {kind: len(text) for kind, first in starts.items() if first is None}
            text, gap = text + token, ""
    return Excerpt(text, spans[_MATCH], spans[_CODE])
