"""Cuts the best passages from a body, knowing from the index where its matches are."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from storage.analysis import tokenizer
from storage.fulltext.segment.arrays import Floats, Ints, bounds_of, join
from storage.fulltext.segment.format import Layout
from storage.fulltext.types import Highlight, HighlightOptions

_CUT = "…"
_MAX_CANDIDATES = 20_000
_MAX_KINDS = 32
_OWNER_SHIFT = 40
"""Sets the bodies so far apart that no window spans two."""
_SPACE = re.compile(rb"\s+")
_UP_TO_LAST_SPACE = re.compile(rb".*\S(?=\s)", re.S)
_JOINERS = b"-_./:@'\\"
_NEXT_PIECE = re.compile(rb"(?:[-_.']|\xe2\x80\x99)([A-Za-z0-9]+)")
_ELEMENT = re.compile(r"<([A-Za-z][^\s>/]*)[^>]*>")


class QueryTerms(NamedTuple):
    """The terms of a query, the most telling first."""

    names: Sequence[str]
    weights: Floats
    characters: Sequence[int]
    """How much each covers in a script without spaces."""


class MatchPositions(NamedTuple):
    """The matches in one body, in order."""

    positions: Ints
    kinds: Ints


class Marked(NamedTuple):
    body: bytes
    layout: Layout
    marks: MatchPositions


def highlight(
    bodies: Sequence[Marked], kinds: QueryTerms, options: HighlightOptions
) -> list[list[Highlight]]:
    """Takes several bodies at once, since NumPy costs more by the call than by the number."""
    counts = [min(len(each.marks.positions), _MAX_CANDIDATES) for each in bodies]
    owners = np.arange(len(bodies)).repeat(counts)
    mark_kinds = join([each.marks.kinds[:_MAX_CANDIDATES] for each in bodies])
    starts = _starts(bodies, owners)
    windows = _Windows(starts + (owners << _OWNER_SHIFT), mark_kinds, kinds.weights, options)
    all_starts, all_kinds = starts.tolist(), mark_kinds.tolist()
    cutter = _Cutter(all_starts, all_kinds, kinds, options)

    passages = []
    spans = pairwise([0, *accumulate(counts)])
    for (body, layout, _), (first, end) in zip(bodies, spans, strict=True):
        # Front matter is shown only if nothing after it matches.
        floor = layout.body_start if all_starts[end - 1] >= layout.body_start else 0
        marks = range(bisect_left(all_starts, floor, first, end), end)
        passages.append(cutter.cut_all(body, layout, marks, windows.best(marks), floor))
    return passages


def _starts(bodies: Sequence[Marked], owners: Ints) -> Ints:
    """The offset of each mark in its own body."""
    gaps = [each.layout.word_gaps for each in bodies]
    offsets = bounds_of(np.concatenate(gaps))
    firsts = np.array([0, *accumulate(map(len, gaps))])[owners]
    positions = join([each.marks.positions[:_MAX_CANDIDATES] for each in bodies])
    starts: Ints = offsets[firsts + positions + 1] - offsets[firsts]
    return starts


class _Windows:
    """A window starts at each mark, and scores by the marks in it. Variety beats repetition."""

    def __init__(
        self, starts: Ints, kinds: Ints, weights: Floats, options: HighlightOptions
    ) -> None:
        self._max_count = options.max_count
        ends = starts.searchsorted(starts + max(options.fragment_size * 4 // 5, 1))
        self._ends: list[int] = ends.tolist()
        self._scores = np.zeros(len(starts))
        for kind, weight in enumerate(weights[:_MAX_KINDS].tolist()):
            running = bounds_of(kinds == kind)
            counts = running[ends] - running[:-1]
            self._scores += counts / (counts + 0.25) * weight

    def best(self, marks: range) -> list[tuple[int, int]]:
        """The first and last marks of the best windows among those marks. None overlap."""
        scores = self._scores[marks.start : marks.stop]
        chosen: list[tuple[int, int]] = []
        while len(chosen) < self._max_count:
            if scores[best := int(scores.argmax())] < 0:
                break
            first = marks.start + best
            chosen.append((first, self._ends[first] - 1))
            self._scores[bisect_right(self._ends, first) : self._ends[first]] = -1
        return sorted(chosen)


class _Cutter:
    """Cuts the passages of one body after another, each from its start towards its end."""

    def __init__(
        self, starts: list[int], mark_kinds: list[int], kinds: QueryTerms, options: HighlightOptions
    ) -> None:
        self._starts = starts
        self._mark_kinds = mark_kinds
        self._kinds = kinds
        self._size = options.fragment_size
        self._opening = options.tag.encode()
        element = _ELEMENT.fullmatch(options.tag)
        self._closing = f"</{element[1]}>".encode() if element else self._opening

    def cut_all(
        self, body: bytes, layout: Layout, marks: range, windows: list[tuple[int, int]], floor: int
    ) -> list[Highlight]:
        self._body, self._layout, self._marks = body, layout, marks
        self._top = self._floor = floor
        self._line, self._counted_to = 1, 0
        limits = [self._starts[first] for first, _ in windows[1:]] + [len(body)]
        return [self._cut(*window, limit) for window, limit in zip(windows, limits, strict=False)]

    def _cut(self, first: int, last: int, limit: int) -> Highlight:
        """The passage around those marks, ending by `limit`."""
        body, layout, starts = self._body, self._layout, self._starts
        core_start, core_end = starts[first], min(self._end_of(last), limit)
        section = bisect_right(layout.heading_starts, core_start) - 1
        floor = max(self._floor, layout.heading_starts[section] if section >= 0 else 0)
        spare = max(self._size - (core_end - core_start), 0)
        start = self._widen_left(core_start, max(core_start - spare // 2, floor), floor)
        end = self._widen_right(core_end, min(core_end + spare - (core_start - start), limit))
        self._floor = end
        marks = range(
            bisect_left(starts, start, self._marks.start, first),
            bisect_left(starts, end, first, self._marks.stop),
        )
        before = _CUT if _has_text(body, self._top, start) else ""
        after = _CUT if _has_text(body, end, len(body)) else ""
        kinds = dict.fromkeys(self._mark_kinds[marks.start : marks.stop])
        return Highlight(
            fragment=before + self._tagged(start, end, marks) + after,
            matched_terms=list({self._kinds.names[kind]: None for kind in kinds}),
            start_offset=start,
            end_offset=end,
            start_line=self._line_at(start),
            end_line=self._line_at(max(end - 1, start)),
            heading=layout.headings[section] if section >= 0 else None,
        )

    def _end_of(self, mark: int) -> int:
        kind, start = self._mark_kinds[mark], self._starts[mark]
        end = tokenizer.word_end(self._body, start, self._kinds.characters[kind])
        name = self._kinds.names[kind]
        return end if end - start >= len(name) else _end_of_joined(self._body, start, end, name)

    def _widen_left(self, core: int, start: int, floor: int) -> int:
        if start == floor and not self._body[start : start + 1].isspace():
            return start
        if space := _SPACE.search(self._body, max(start - 1, floor), core):
            return space.end()
        while _is_continuation(self._body, start):
            start += 1
        return start

    def _widen_right(self, core: int, end: int) -> int:
        if end == len(self._body) and not self._body[-1:].isspace():
            return end
        if words := _UP_TO_LAST_SPACE.match(self._body, core - 1, end + 1):
            return words.end()
        while _is_continuation(self._body, end):
            end -= 1
        return end

    def _tagged(self, start: int, end: int, marks: range) -> str:
        body = self._body
        pieces: list[bytes] = []
        for mark in marks:
            mark_start, mark_end = self._starts[mark], min(self._end_of(mark), end)
            between = body[start:mark_start]
            if pieces and not between.strip(_JOINERS):  # One tag goes round a whole compound.
                pieces[-1:-1] = [body[start:mark_end]]
            else:
                pieces += (between, self._opening, body[mark_start:mark_end], self._closing)
            start = max(start, mark_end)
        return (b"".join(pieces) + body[start:end]).decode()

    def _line_at(self, offset: int) -> int:
        self._line += self._body.count(b"\n", self._counted_to, offset)
        self._counted_to = offset
        return self._line


def _end_of_joined(body: bytes, start: int, end: int, name: str) -> int:
    """Takes in the pieces after a word that spell `name` with it, as `Fi` does `wifi` with `Wi`."""
    wanted, spelt, reached = name.encode(errors="replace"), body[start:end].lower(), end
    while len(spelt) < len(wanted) and (piece := _NEXT_PIECE.match(body, reached)):
        spelt += piece[1].lower()
        reached = piece.end()
    return reached if spelt.startswith(wanted) else end


def _has_text(body: bytes, start: int, end: int) -> bool:
    return start < end and _SPACE.fullmatch(body, start, end) is None


def _is_continuation(body: bytes, offset: int) -> bool:
    return offset < len(body) and body[offset] & 0xC0 == 0x80
