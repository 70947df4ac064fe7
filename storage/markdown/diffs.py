"""Differences between two texts: the hunks that turn one into the other, and unified diffs."""

import difflib
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

_MAX_COMPARISONS = 20_000**2
_MAX_ALIGNED_ITEMS = 500_000

_Opcode = tuple[Literal["replace", "delete", "insert", "equal"], int, int, int, int]


class Hunk(NamedTuple):
    """A range of the old sequence, and the range of the new one that replaces it."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int

    def shifted(self, old_by: int, new_by: int) -> "Hunk":
        old_start, old_end, new_start, new_end = self
        return Hunk(old_start + old_by, old_end + old_by, new_start + new_by, new_end + new_by)


def find_hunks(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Hunk]:
    """Return the differences between two sequences, in order, in time linear in their length.

    They are the fewest possible, unless the sequences are long and differ in many places.
    """
    numbers: dict[Hashable, int] = {}
    old_numbers, new_numbers = (
        [numbers.setdefault(item, len(numbers)) for item in items] for items in (old, new)
    )
    return _align(old_numbers, new_numbers, may_split=True)


def gaps_between(pairs: Iterable[tuple[int, int]], whole: Hunk) -> Iterator[Hunk]:
    """Yield the parts of a hunk before, between and after ascending pairs of its indexes."""
    old_start, new_start = whole.old_start, whole.new_start
    for old_index, new_index in pairs:
        yield Hunk(old_start, old_index, new_start, new_index)
        old_start, new_start = old_index + 1, new_index + 1
    yield Hunk(old_start, whole.old_end, new_start, whole.new_end)


def longest_ascending(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the longest subsequence of pairs in which the second values ascend."""
    smallest_ends: list[int] = []
    lengths = []
    for _, value in pairs:
        lengths.append(length := bisect_left(smallest_ends, value))
        smallest_ends[length : length + 1] = [value]
    chosen: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(smallest_ends) - len(chosen) - 1:
            chosen.append(pair)
    return chosen[::-1]


def count_changed_lines(before: bytes, after: bytes) -> tuple[int, int]:
    """Return how many lines were added and how many removed, as `git diff --stat` counts them."""
    hunks = find_hunks(_split_lines(before), _split_lines(after))
    return (
        sum(hunk.new_end - hunk.new_start for hunk in hunks),
        sum(hunk.old_end - hunk.old_start for hunk in hunks),
    )


def unified_diff(before: bytes, after: bytes, context: int) -> str:
    """Return a unified diff with `context` lines and no header. It is empty for equal bodies."""
    old, new = _split_lines(before), _split_lines(after)
    groups = _Matcher(old, new).get_grouped_opcodes(context)
    return b"".join(line for group in groups for line in _format_group(group, old, new)).decode()


def _align(old: list[int], new: list[int], *, may_split: bool) -> list[Hunk]:
    """Align with rapidfuzz, since difflib's algorithm can take hours."""
    if old == new:
        return []
    head = Prefix.similarity(old, new)
    tail = Postfix.similarity(old[head:], new[head:])
    changed = Hunk(head, len(old) - tail, head, len(new) - tail)
    old_length, new_length = changed.old_end - head, changed.new_end - head
    if old_length * new_length <= _MAX_COMPARISONS:
        return _to_hunks(Indel.opcodes(old, new).as_list())
    # For a few changes far apart, a banded alignment costs their number times the length.
    if (length := max(old_length, new_length)) <= _MAX_ALIGNED_ITEMS:
        max_distance = _MAX_COMPARISONS // length
        if (distance := Levenshtein.distance(old, new, score_cutoff=max_distance)) <= max_distance:
            return _to_hunks(Levenshtein.opcodes(old, new, score_hint=distance).as_list())
    if not may_split:
        return [changed]
    # As in patience diff, the items that occur once on each side divide the work.
    return [
        hunk.shifted(old_start, new_start)
        for old_start, old_end, new_start, new_end in gaps_between(
            longest_ascending(_unique_pairs(old, new)), Hunk(0, len(old), 0, len(new))
        )
        for hunk in _align(old[old_start:old_end], new[new_start:new_end], may_split=False)
    ]


def _unique_pairs(old: list[int], new: list[int]) -> list[tuple[int, int]]:
    old_counts, new_counts = Counter(old), Counter(new)
    new_indexes = {item: index for index, item in enumerate(new)}
    return [
        (index, new_indexes[item])
        for index, item in enumerate(old)
        if old_counts[item] == new_counts[item] == 1
    ]


def _to_hunks(opcodes: Iterable[Sequence[object]]) -> list[Hunk]:
    hunks: list[Hunk] = []
    for tag, *bounds in opcodes:
        if tag != "equal":
            hunk = Hunk._make(bounds)
            if hunks and hunks[-1].old_end == hunk.old_start:
                hunk = hunks.pop()._replace(old_end=hunk.old_end, new_end=hunk.new_end)
            hunks.append(hunk)
    return hunks


class _Matcher(difflib.SequenceMatcher[bytes]):
    """A `SequenceMatcher` that only groups the hunks of `find_hunks` with their context."""

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        super().__init__(a=(), b=())
        self._old, self._new = old, new

    def get_opcodes(self) -> list[_Opcode]:
        opcodes: list[_Opcode] = []
        old_at = new_at = 0
        for hunk in find_hunks(self._old, self._new):
            opcodes.append(("equal", old_at, hunk.old_start, new_at, hunk.new_start))
            opcodes.append(("replace", *hunk))
            old_at, new_at = hunk.old_end, hunk.new_end
        return [*opcodes, ("equal", old_at, len(self._old), new_at, len(self._new))]


def _split_lines(body: bytes) -> list[bytes]:
    *ended, last = body.split(b"\n")
    unended = [last + b"\n\\ No newline at end of file"] if last else []
    return ended + unended


def _format_group(
    opcodes: Sequence[tuple[str, int, int, int, int]], old: Sequence[bytes], new: Sequence[bytes]
) -> Iterator[bytes]:
    (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = opcodes[0], opcodes[-1]
    yield b"@@ -%s +%s @@\n" % (
        _format_range(old_start, old_end),
        _format_range(new_start, new_end),
    )
    for tag, old_start, old_end, new_start, new_end in opcodes:
        prefix = b" " if tag == "equal" else b"-"
        yield from (b"%s%s\n" % (prefix, line) for line in old[old_start:old_end])
        if tag != "equal":
            yield from (b"+%s\n" % line for line in new[new_start:new_end])


def _format_range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)
