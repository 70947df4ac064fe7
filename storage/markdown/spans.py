"""Byte spans, and sets of them."""

from bisect import bisect_left
from collections.abc import Iterable

Span = tuple[int, int]


class SpanSet:
    """A union of spans. It is sorted on first use, since many are never consulted."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._unsorted = list(spans)
        self._starts: list[int] = []
        self._ends: list[int] = []

    def __contains__(self, offset: int) -> bool:
        return self.overlaps(offset, offset + 1)

    def overlaps(self, start: int, end: int) -> bool:
        if self._unsorted:
            self._sort()
        index = bisect_left(self._starts, end)
        return index > 0 and self._ends[index - 1] > start

    def _sort(self) -> None:
        starts, ends = self._starts, self._ends
        for start, end in sorted(self._unsorted):
            if ends and start < ends[-1]:
                ends[-1] = max(ends[-1], end)
            else:
                starts.append(start)
                ends.append(end)
        self._unsorted = []
