"""The difference between two bodies, as a unified diff."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Literal

from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

_MAX_COMPARISONS = 20_000**2
_MAX_ALIGNED_LINES = 500_000
"""Past these, all between the first and the last difference is shown as replaced."""

_Step = tuple[Literal["replace", "delete", "insert", "equal"], int, int, int, int]


class _Matcher(difflib.SequenceMatcher[bytes]):
    """difflib's hunks over rapidfuzz's alignment, since difflib's own can take hours."""

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        super().__init__(a=(), b=())
        self._old, self._new = old, new

    def get_opcodes(self) -> list[_Step]:
        numbers: dict[bytes, int] = {}
        old, new = (
            [numbers.setdefault(line, len(numbers)) for line in each]
            for each in (self._old, self._new)
        )
        head = Prefix.similarity(old, new)
        tail = Postfix.similarity(old[head:], new[head:])
        old_end, new_end = len(old) - tail, len(new) - tail
        if (old_end - head) * (new_end - head) <= _MAX_COMPARISONS:
            return Indel.opcodes(old, new).as_list()  # type: ignore[return-value]
        # A few changes, far apart. This alignment costs their number times the length.
        if (length := max(old_end, new_end) - head) <= _MAX_ALIGNED_LINES:
            most = _MAX_COMPARISONS // length
            if (changes := Levenshtein.distance(old, new, score_cutoff=most)) <= most:
                steps = Levenshtein.opcodes(old, new, score_hint=changes)
                return steps.as_list()  # type: ignore[return-value]
        return [
            ("equal", 0, head, 0, head),
            ("replace", head, old_end, head, new_end),
            ("equal", old_end, len(old), new_end, len(new)),
        ]


def unified(before: bytes, after: bytes, context: int) -> str:
    """Hunks with that many lines around each change, and no header. Empty if they are the same."""
    old, new = _lines(before), _lines(after)
    hunks = _Matcher(old, new).get_grouped_opcodes(context)
    return b"".join(line for hunk in hunks for line in _hunk(hunk, old, new)).decode()


def _lines(body: bytes) -> list[bytes]:
    *ended, last = body.split(b"\n")
    unended = [last + b"\n\\ No newline at end of file"] if last else []
    return ended + unended


def _hunk(
    steps: Sequence[tuple[str, int, int, int, int]], old: Sequence[bytes], new: Sequence[bytes]
) -> Iterator[bytes]:
    (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = steps[0], steps[-1]
    yield b"@@ -%s +%s @@\n" % (_span(old_start, old_end), _span(new_start, new_end))
    added: list[bytes] = []
    for tag, old_start, old_end, new_start, new_end in steps:
        if tag == "equal":
            yield from added
            added = []
        else:
            added += (b"+%s\n" % line for line in new[new_start:new_end])
        mark = b" " if tag == "equal" else b"-"
        yield from (b"%s%s\n" % (mark, line) for line in old[old_start:old_end])
    yield from added


def _span(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)
