"""Markdown parsing: headings, the title, line numbers, and events in bounded windows.

Offsets count bytes of UTF-8. Lines count from 1 and end with LF, so CRLF counts once.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyromark

from storage.markdown import front_matter

BYTE_ORDER_MARK = "\ufeff".encode()

Event = tuple[Any, Any]

OPTIONS = pyromark.Options.ENABLE_TABLES
_LONE_CARRIAGE_RETURN = re.compile(rb"\r(?!\n)")
# Only these lines can end a level-1 heading, though inside code they do not.
_TITLE_LINE = re.compile(rb"(?<![^\s>])(?:#[ \t][^\r\n]*|=+[ \t]*(?=[\r\n]|\Z))")
_EXPLICIT_ANCHOR = re.compile(r"\s\{#([^\s{}]+)\}\Z")
_WINDOW_BYTES = 128 * 1024
_MAX_BLOCK_BYTES = 512 * 1024
_LINE_SCAN_BYTES = 16 * 1024
"""The number of bytes in which line ends are counted at a time when seeking a line."""


class ParseWindow(NamedTuple):
    """A slice of the body, with the parser's events for it."""

    base: int
    """The offset in the body from which the events' spans count."""
    source: bytes
    events: Sequence[Event]


class Heading(NamedTuple):
    """A heading, with its byte span and line number."""

    level: int
    text: str
    """The heading's text without markup."""
    start: int
    end: int
    line: int
    anchor: str | None = None
    """The explicit anchor, given by `{#anchor}` after the text."""


def body_start(body: bytes) -> int:
    """Return the offset at which Markdown begins, after the byte order mark and front matter."""
    if block := front_matter.locate(body):
        return block.end
    return len(BYTE_ORDER_MARK) if body.startswith(BYTE_ORDER_MARK) else 0


def parse_headings(body: bytes) -> list[Heading]:
    """Return every heading in order. Lines in code and front matter are not headings."""
    return list(_iter_headings(body, body_start(body), len(body)))


def first_title(body: bytes) -> str | None:
    """Return the text of the first non-empty level-1 heading."""
    start = body_start(body)
    candidate = _TITLE_LINE.search(body[start:])
    if candidate is None:
        return None
    # The first candidate is nearly always the one, and then the rest needs no parsing.
    for end in (start + candidate.end(), len(body)):
        for heading in _iter_headings(body, start, end):
            if heading.level == 1 and heading.text:
                return heading.text
    return None


def _iter_headings(body: bytes, start: int, end: int) -> Iterator[Heading]:
    line, counted_to = 1, 0
    for base, _, window in parse_windows(body, start, end):
        events = iter(window)
        for event, span in events:
            match event:
                case {"Start": {"Heading": {"level": level}}}:
                    offset = base + span["start"]
                    line += body.count(b"\n", counted_to, offset)
                    counted_to = offset
                    text, anchor, *_ = *_EXPLICIT_ANCHOR.split(_read_heading_text(events)), None
                    yield Heading(
                        int(level[1]), text.strip(), offset, base + span["end"], line, anchor
                    )


def parse_windows(
    body: bytes, start: int, end: int, options: pyromark.Options = OPTIONS
) -> Iterator[ParseWindow]:
    """Parse a few whole blocks at a time. A huge block is split, unless it is code or HTML.

    The parser holds the GIL, so parsing a long text at once would stall every other request.
    """
    size = _WINDOW_BYTES
    while start < end:
        stop = _break_after(body, start + size, end)
        source = _LONE_CARRIAGE_RETURN.sub(b"\n", body[start:stop])
        parsed = pyromark.events_with_range(source.decode(), options=options)
        # `list(parsed)` would hold the GIL until the end.
        events: list[Event] = [event for event in parsed]  # noqa: C416
        if stop == end:
            yield ParseWindow(start, source, events)
            return
        last = _last_block_index(events) or _last_item_index(events)
        if whole := last and source.rfind(b"\n", 0, events[last][1]["start"]) + 1:
            yield ParseWindow(start, source[:whole], events[:last])
            start, size = start + whole, _WINDOW_BYTES
        elif len(source) >= _MAX_BLOCK_BYTES and not _ends_verbatim(events):
            yield ParseWindow(start, source, events)
            start, size = stop, _WINDOW_BYTES
        else:
            size *= 4


def _break_after(body: bytes, offset: int, end: int) -> int:
    """Return the next line end or, in a huge line, the next word or character boundary."""
    limit = offset + _MAX_BLOCK_BYTES
    if limit >= end:
        return body.find(b"\n", offset, end) + 1 or end
    found = body.find(b"\n", offset, limit) + 1 or body.find(b" ", offset, limit) + 1
    while not found and body[offset] & 0xC0 == 0x80:
        offset += 1
    return found or offset


def _last_item_index(events: Sequence[Event]) -> int:
    """If a list of several items ends the window, return the index of its last item's start."""
    match events[-1:]:
        case [({"End": {"List": _}}, _)] if (index := _last_block_index(events[:-1])) > 1:
            return index
    return 0


def _ends_verbatim(events: Sequence[Event]) -> bool:
    for event, _ in reversed(events):
        match event:
            case {"End": "CodeBlock" | "HtmlBlock"}:
                return True
            case {"End": _}:
                continue
        break
    return False


def _last_block_index(events: Sequence[Event]) -> int:
    """Return the index of the event that starts the last block, which the window may have cut."""
    depth = 0
    for index in reversed(range(len(events))):
        if isinstance(event := events[index][0], dict):
            depth += ("End" in event) - ("Start" in event)
        if depth == 0:
            return index
    return 0


def _read_heading_text(events: Iterator[Event]) -> str:
    """Consume the events up to the end of a heading, and return its plain text."""
    pieces = []
    for event, _ in events:
        match event:
            case {"Text": piece} | {"Code": piece}:
                pieces.append(piece)
            case "SoftBreak" | "HardBreak":
                pieces.append(" ")
            case {"End": {"Heading": _}}:
                break
    return "".join(pieces)


def count_lines(body: bytes) -> int:
    """Count the lines. The last line needs no line end, and a final line end starts no new line."""
    return body.count(b"\n") + (not body.endswith(b"\n") and bool(body))


def line_offset(body: bytes, line: int) -> int:
    """Return the offset at which a line starts, or the body's length if it has fewer lines."""
    offset, remaining = 0, line - 1
    while (
        offset < len(body)
        and (passed := body.count(b"\n", offset, offset + _LINE_SCAN_BYTES)) < remaining
    ):
        offset += _LINE_SCAN_BYTES
        remaining -= passed
    if offset >= len(body):
        return len(body)
    for _ in range(remaining):
        offset = body.index(b"\n", offset) + 1
    return offset
