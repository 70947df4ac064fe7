"""Matching partly typed text against the names of documents, in memory and without I/O.

A segment holds its names as lines of one string, shortest first. A lookup is then a substring
search that runs at the speed of memory, and stops as soon as it has enough matches.
"""

import heapq
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import accumulate, islice
from typing import NamedTuple

from rapidfuzz import fuzz, process

from storage.links import paths

_ACCENTS = re.compile("[\u0300-\u036f]+")
_SEPARATORS = b"\t\r\n/_.,:()-"
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_MAX_NAME_LENGTH = 300
_MAX_RANKED = 500
"""The most matches of one segment that are compared, where the shortest need not be the best."""
_MIN_SIMILARITY = 80


class Name(NamedTuple):
    """A document's file name, heading, title or alias."""

    number: int
    key: str
    text: str
    is_alias: bool = False


class Match(NamedTuple):
    """A matching name. The matches of one tier sort best first."""

    penalty: float
    is_alias: bool
    length: int
    key_length: int
    number: int
    name: bytes


class _Lines:
    """Normalized texts, in one string with a line feed around each."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self.joined = b"\n".join([b"", *lines, b""])
        self._starts = array("I", accumulate((len(line) + 1 for line in lines), initial=0))

    def __getitem__(self, index: int) -> bytes:
        return self.joined[self._starts[index] + 1 : self._starts[index + 1]]

    def containing(self, parts: Sequence[bytes]) -> Iterator[int]:
        """Yield the index of each line that has all the parts."""
        rarest, *others = sorted(parts, key=self.joined.count) if len(parts) > 1 else parts
        found = self.joined.find(rarest)
        while found >= 0:
            index = bisect_right(self._starts, found) - 1
            if all(map(self[index].__contains__, others)):
                yield index
            found = self.joined.find(rarest, self._starts[index + 1])


class Segment:
    """The names of some documents. It never changes."""

    def __init__(self, names: Sequence[Name]) -> None:
        texts = normalize(name.text for name in names)
        keys = normalize(name.key for name in names)
        entries = sorted(
            {
                (name.is_alias, len(text), len(key), name.number, text, key)
                for name, text, key in zip(names, texts, keys, strict=True)
            }
        )
        self._first_alias = sum(not entry[0] for entry in entries)
        self._numbers = array("q", (entry[3] for entry in entries))
        self._names = _Lines([text for *_, text, _ in entries])
        self._with_keys = _Lines([key + text for *_, text, key in entries])
        self.size = len(self._names.joined) + len(self._with_keys.joined) + 16 * len(entries)

    def in_names(self, parts: Sequence[bytes]) -> Iterator[Match]:
        return map(self._to_match, self._names.containing(parts))

    def in_keys_or_names(self, parts: Sequence[bytes]) -> list[Match]:
        """Return the matches, starting with those that have the most parts in the name itself."""
        return sorted(
            self._to_match(index, sum(part not in self._names[index] for part in parts))._replace(
                length=0
            )
            for index in islice(self._with_keys.containing(parts), _MAX_RANKED)
        )

    def similar_to(self, parts: Sequence[bytes]) -> list[Match]:
        """Return the names that start with about the same text."""
        [start] = parts
        beginnings = [name[: len(start) + 1] for name in self._names.joined.split(b"\n")[1:-1]]
        similar = process.extract(
            start, beginnings, scorer=fuzz.ratio, score_cutoff=_MIN_SIMILARITY, limit=_MAX_RANKED
        )
        return sorted(self._to_match(index, -score) for _, score, index in similar)

    def _to_match(self, index: int, penalty: float = 0) -> Match:
        name, is_alias = self._names[index], index >= self._first_alias
        key_length = len(self._with_keys[index]) - len(name)
        return Match(penalty, is_alias, len(name), key_length, self._numbers[index], name)


def best_matches(
    segments: Sequence[tuple[Segment, Set[int]]], typed: str, limit: int
) -> dict[int, Match]:
    """Return the best match of the best documents. Each segment comes with the numbers to skip."""
    [phrase] = normalize([paths.without_extension(typed.strip())])
    if not (words := list(set(phrase.split()))):
        return {}
    start, word_starts = phrase.rstrip(), [b" " + word for word in words]
    tiers = (
        (Segment.in_names, [b"\n" + phrase + b"\n"]),
        (Segment.in_names, [b"\n" + start]),
        (Segment.in_names, word_starts),
        (Segment.in_keys_or_names, word_starts),
        (Segment.in_keys_or_names, words),
        (Segment.similar_to, [start]),
    )
    best: dict[int, Match] = {}
    for find, parts in tiers:
        if best and find is Segment.similar_to:  # A typo is allowed for only if nothing matches.
            break
        found = (_without(skipped, find(segment, parts)) for segment, skipped in segments)
        for match in heapq.merge(*found):
            best.setdefault(match.number, match)
            if len(best) == limit:
                return best
    return best


def normalize(texts: Iterable[str]) -> list[bytes]:
    """Return each text's words, without case or accents, and with one space around each.

    The texts are joined first, since a call for each would take several times as long.
    """
    starts = (text[:_MAX_NAME_LENGTH] for text in texts)
    folded = [(text if text.isascii() else _fold(text)).replace("\0", "") for text in starts]
    spaced = (" " + " \0 ".join(folded) + " ").encode().lower().translate(_TO_SPACES)
    while b"  " in spaced:
        spaced = spaced.replace(b"  ", b" ")
    return spaced.split(b"\0") if folded else []


def _fold(text: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))


def _without(numbers: Set[int], matches: Iterable[Match]) -> Iterator[Match]:
    return (match for match in matches if match.number not in numbers)
