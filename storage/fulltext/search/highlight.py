"""Snippets and passages: finds the excerpts of a body, using match positions from the index."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from storage.analysis import tokenizer
from storage.fulltext.search.matches import MatchPositions, QueryTerms
from storage.fulltext.segment.arrays import NO_INTS, Ints, cumulative_bounds, join
from storage.fulltext.segment.format import BodyIndex, BodyLayout
from storage.fulltext.types import Highlight, HighlightOptions, ScoredPassage, TermMatch

_ELLIPSIS = "…"
_MAX_CANDIDATES = 20_000
_MAX_SCORED_TERMS = 32
_SECTION_SHIFT = 34
"""Shifts the offsets of different sections so far apart that no window spans two."""
_SPACE = re.compile(rb"\s+")
_UP_TO_LAST_SPACE = re.compile(rb".*\S(?=\s)", re.S)
_JOINERS = b"-_./:@'\\"
_NEXT_PIECE = re.compile(rb"(?:[-_.']|\xe2\x80\x99)([A-Za-z0-9]+)")
_ELEMENT = re.compile(r"<([A-Za-z][^\s>/]*)[^>]*>")


class MatchedBody:
    """A document's body, with its layout and the term of each match."""

    def __init__(self, body: bytes, body_index: BodyIndex, matches: MatchPositions | None) -> None:
        self.body = body
        self.layout = body_index.layout
        self._body_index = body_index
        self._positions, self.term_ids = matches or (NO_INTS, NO_INTS)
        self._offsets = None if matches else NO_INTS

    @property
    def offsets(self) -> Ints:
        """The byte offset of each match."""
        if self._offsets is None:
            self._offsets = self._body_index.word_offsets.take(self._positions)
        return self._offsets


@dataclass(slots=True)
class _PassageMatches(Sequence[TermMatch]):
    """The matches in a span of a body. They are listed on use, since few passages are shown."""

    _matched: MatchedBody
    _start: int
    _end: int
    _query_terms: QueryTerms

    def __iter__(self) -> Iterator[TermMatch]:
        names, weights, _ = self._query_terms
        offsets, term_ids = self._matched.offsets.data, self._matched.term_ids.data
        for match in range(bisect_left(offsets, self._start), bisect_left(offsets, self._end)):
            yield TermMatch(offsets[match], names[term_ids[match]], weights[term_ids[match]])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]


def locate_passages(
    matched: MatchedBody, passages: Sequence[tuple[int, float]], query_terms: QueryTerms
) -> list[ScoredPassage]:
    """Describe passages of a body, each given by its index and its score."""
    layout, located = matched.layout, []
    for passage, score in passages:
        start, end, start_line, end_line, heading, header_start, header_end = layout.span(passage)
        path = layout.heading_path(heading)
        header = (header_start, header_end) if header_end else None
        matches = _PassageMatches(matched, start, end, query_terms)
        located.append(
            ScoredPassage(start, end, start_line, end_line, path, header, score, matches)
        )
    return located


def extract_snippets(
    bodies: Sequence[MatchedBody], query_terms: QueryTerms, options: HighlightOptions
) -> list[list[Highlight]]:
    """Return the snippets of each body, which must have a match.

    It takes several bodies at once, since NumPy's cost per call outweighs its cost per element.
    """
    offsets = [matched.offsets[:_MAX_CANDIDATES] for matched in bodies]
    counts = list(map(len, offsets))
    term_ids = join([matched.term_ids[:_MAX_CANDIDATES] for matched in bodies])
    starts = join(offsets)
    sections = _number_sections(bodies, counts, starts)
    windows = _Windows(
        starts + (sections << _SECTION_SHIFT), term_ids, query_terms.weights, options
    )
    cutter = _SnippetCutter(starts.tolist(), term_ids.tolist(), query_terms, options)
    spans = (range(first, end) for first, end in pairwise([0, *accumulate(counts)]))
    return [
        cutter.cut_all(matched.body, matched.layout, matches, windows.best(matches))
        for matched, matches in zip(bodies, spans, strict=True)
    ]


def _number_sections(bodies: Sequence[MatchedBody], counts: Sequence[int], starts: Ints) -> Ints:
    """Return the number of each match's section, counting through all the bodies."""
    bases = np.arange(len(bodies)) << _SECTION_SHIFT
    section_starts = [
        base + start
        for base, matched in zip(bases.tolist(), bodies, strict=True)
        for start in (0, *matched.layout.heading_starts)
    ]
    return np.array(section_starts).searchsorted(starts + bases.repeat(counts), side="right")


class _Windows:
    """Scores a window that starts at each match. Distinct terms count for more than repeats."""

    def __init__(
        self, starts: Ints, term_ids: Ints, weights: Sequence[float], options: HighlightOptions
    ) -> None:
        self._max_count = options.max_count
        ends = starts.searchsorted(starts + max(options.fragment_size * 4 // 5, 1))
        self._ends: list[int] = ends.tolist()
        self._scores = np.zeros(len(starts))
        for term_id, weight in enumerate(weights[:_MAX_SCORED_TERMS]):
            running = cumulative_bounds(term_ids == term_id)
            counts = running[ends] - running[:-1]
            self._scores += counts / (counts + 0.25) * weight

    def best(self, matches: range) -> list[tuple[int, int]]:
        """Return the first and last match of each of the best windows, none of which overlap."""
        scores = self._scores[matches.start : matches.stop]
        chosen: list[tuple[int, int]] = []
        while len(chosen) < self._max_count:
            if scores[best := int(scores.argmax())] < 0:
                break
            first = matches.start + best
            chosen.append((first, self._ends[first] - 1))
            self._scores[bisect_right(self._ends, first) : self._ends[first]] = -1
        return sorted(chosen)


class _SnippetCutter:
    """Cuts the snippets of one body after another, each body from its start to its end."""

    def __init__(
        self,
        starts: list[int],
        term_ids: list[int],
        query_terms: QueryTerms,
        options: HighlightOptions,
    ) -> None:
        self._starts = starts
        self._term_ids = term_ids
        self._query_terms = query_terms
        self._size = options.fragment_size
        self._opening = options.tag.encode()
        element = _ELEMENT.fullmatch(options.tag)
        self._closing = f"</{element[1]}>".encode() if element else self._opening

    def cut_all(
        self,
        body: bytes,
        layout: BodyLayout,
        matches: range,
        windows: list[tuple[int, int]],
    ) -> list[Highlight]:
        self._body, self._layout, self._marks = body, layout, matches
        self._text_start = self._min_start = layout.body_start
        self._line, self._counted_to = 1, 0
        limits = [self._starts[first] for first, _ in windows[1:]] + [len(body)]
        return [self._cut(*window, limit) for window, limit in zip(windows, limits, strict=False)]

    def _cut(self, first: int, last: int, limit: int) -> Highlight:
        """Return the snippet around the matches from `first` to `last`, ending by byte `limit`."""
        body, layout, starts = self._body, self._layout, self._starts
        section = bisect_right(layout.heading_starts, starts[first]) - 1
        limit = min([limit, *layout.heading_starts[section + 1 : section + 2]])
        core_start, core_end = starts[first], min(self._match_end(last), limit)
        min_start = max(self._min_start, layout.heading_starts[section] if section >= 0 else 0)
        spare = max(self._size - (core_end - core_start), 0)
        start = self._widen_left(core_start, max(core_start - spare // 2, min_start), min_start)
        end = self._widen_right(core_end, min(core_end + spare - (core_start - start), limit))
        self._min_start = end
        matches = range(
            bisect_left(starts, start, self._marks.start, first),
            bisect_left(starts, end, first, self._marks.stop),
        )
        before = _ELLIPSIS if _has_text(body, self._text_start, start) else ""
        after = _ELLIPSIS if _has_text(body, end, len(body)) else ""
        term_ids = dict.fromkeys(self._term_ids[matches.start : matches.stop])
        return Highlight(
            fragment=before + self._tagged(start, end, matches) + after,
            matched_terms=list({self._query_terms.names[term_id]: None for term_id in term_ids}),
            start_offset=start,
            end_offset=end,
            start_line=self._line_at(start),
            end_line=self._line_at(max(end - 1, start)),
            heading=layout.headings[section] if section >= 0 else None,
        )

    def _match_end(self, match: int) -> int:
        term_id, start = self._term_ids[match], self._starts[match]
        end = tokenizer.find_word_end(self._body, start, self._query_terms.characters[term_id])
        name = self._query_terms.names[term_id]
        return end if end - start >= len(name) else _compound_end(self._body, start, end, name)

    def _widen_left(self, core: int, start: int, min_start: int) -> int:
        if start == min_start and not self._body[start : start + 1].isspace():
            return start
        if space := _SPACE.search(self._body, max(start - 1, min_start), core):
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

    def _tagged(self, start: int, end: int, matches: range) -> str:
        body = self._body
        pieces: list[bytes] = []
        for match in matches:
            match_start, match_end = self._starts[match], min(self._match_end(match), end)
            between = body[start:match_start]
            if pieces and not between.strip(_JOINERS):  # One tag encloses a whole compound.
                pieces[-1:-1] = [body[start:match_end]]
            else:
                pieces += (between, self._opening, body[match_start:match_end], self._closing)
            start = max(start, match_end)
        return (b"".join(pieces) + body[start:end]).decode()

    def _line_at(self, offset: int) -> int:
        self._line += self._body.count(b"\n", self._counted_to, offset)
        self._counted_to = offset
        return self._line


def _compound_end(body: bytes, start: int, end: int, name: str) -> int:
    """Extend a match over the pieces that spell `name` with it, as `Wi-Fi` spells `wifi`."""
    wanted, spelled, reached = name.encode(errors="replace"), body[start:end].lower(), end
    while len(spelled) < len(wanted) and (piece := _NEXT_PIECE.match(body, reached)):
        spelled += piece[1].lower()
        reached = piece.end()
    return reached if spelled.startswith(wanted) else end


def _has_text(body: bytes, start: int, end: int) -> bool:
    return start < end and _SPACE.fullmatch(body, start, end) is None


def _is_continuation(body: bytes, offset: int) -> bool:
    return offset < len(body) and body[offset] & 0xC0 == 0x80
