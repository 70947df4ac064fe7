"""Unified diffs between two texts."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Literal

from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

_MAX_COMPARISONS = 20_000**2
_MAX_ALIGNED_LINES = 500_000
"""Beyond both limits, a diff replaces everything from its first difference to its last."""

_Opcode = tuple[Literal["replace", "delete", "insert", "equal"], int, int, int, int]


class _Matcher(difflib.SequenceMatcher[bytes]):
    """A `SequenceMatcher` that aligns with rapidfuzz, since difflib's algorithm can take hours."""

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        super().__init__(a=(), b=())
        self._old, self._new = old, new

    def get_opcodes(self) -> list[_Opcode]:
        numbers: dict[bytes, int] = {}
        old, new = (
            [numbers.setdefault(line, len(numbers)) for line in lines]
            for lines in (self._old, self._new)
        )
        head = Prefix.similarity(old, new)
        tail = Postfix.similarity(old[head:], new[head:])
        old_end, new_end = len(old) - tail, len(new) - tail
        if (old_end - head) * (new_end - head) <= _MAX_COMPARISONS:
            return Indel.opcodes(old, new).as_list()  # type: ignore[return-value]
        # For a few changes far apart, a banded alignment costs their number times the length.
        if (length := max(old_end, new_end) - head) <= _MAX_ALIGNED_LINES:
            max_distance = _MAX_COMPARISONS // length
            if (
                changes := Levenshtein.distance(old, new, score_cutoff=max_distance)
            ) <= max_distance:
                opcodes = Levenshtein.opcodes(old, new, score_hint=changes)
                return opcodes.as_list()  # type: ignore[return-value]
        return [
            ("equal", 0, head, 0, head),
            ("replace", head, old_end, head, new_end),
            ("equal", old_end, len(old), new_end, len(new)),
        ]


def unified_diff(before: bytes, after: bytes, context: int) -> str:
    """Return a unified diff with `context` lines and no header. It is empty for equal bodies."""
    old, new = _split_lines(before), _split_lines(after)
    hunks = _Matcher(old, new).get_grouped_opcodes(context)
    return b"".join(line for hunk in hunks for line in _format_hunk(hunk, old, new)).decode()


def _split_lines(body: bytes) -> list[bytes]:
    *ended, last = body.split(b"\n")
    unended = [last + b"\n\\ No newline at end of file"] if last else []
    return ended + unended


def _format_hunk(
    opcodes: Sequence[tuple[str, int, int, int, int]], old: Sequence[bytes], new: Sequence[bytes]
) -> Iterator[bytes]:
    (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = opcodes[0], opcodes[-1]
    yield b"@@ -%s +%s @@\n" % (
        _format_range(old_start, old_end),
        _format_range(new_start, new_end),
    )
    added: list[bytes] = []
    for tag, old_start, old_end, new_start, new_end in opcodes:
        if tag == "equal":
            yield from added
            added = []
        else:
            added += (b"+%s\n" % line for line in new[new_start:new_end])
        prefix = b" " if tag == "equal" else b"-"
        yield from (b"%s%s\n" % (prefix, line) for line in old[old_start:old_end])
    yield from added


def _format_range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)
