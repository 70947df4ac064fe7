"""Finds the words of a vocabulary that are a few typing errors from a given one."""

from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from storage.search.budget import PYTHON_STEP, Budget
from storage.search.segments.arrays import Ints, Strings


class CloseWord(NamedTuple):
    row: int
    word: str
    edits: int


class Speller:
    """One error adds at most one letter and drops at most one, which rules out most words."""

    def __init__(self, words: Strings) -> None:
        self._words = words
        continuations = np.flatnonzero(np.frombuffer(words.packed, np.uint8) & 0xC0 == 0x80)
        starts = words.bounds[:-1] - continuations.searchsorted(words.bounds[:-1])
        self._letters = np.bitwise_or.reduceat(_letter_bits(words.packed.decode()), starts)

    def close_to(self, word: str, edits: int, budget: Budget) -> list[CloseWord]:
        """Swapping two neighbouring letters is one error."""
        budget.spend(len(self._letters))
        typed = np.bitwise_or.reduce(_letter_bits(word))
        added = np.bitwise_count(self._letters & ~typed)
        dropped = np.bitwise_count(typed & ~self._letters)
        rows = np.flatnonzero(np.maximum(added, dropped) <= edits).tolist()
        budget.spend(PYTHON_STEP * len(rows))
        candidates = [self._words[row].decode() for row in rows]
        close = process.extract(
            word, candidates, scorer=OSA.distance, score_cutoff=edits, limit=None
        )
        return [CloseWord(rows[at], found, int(distance)) for found, distance, at in close]


def _letter_bits(text: str) -> Ints:
    bits: Ints = np.uint32(1) << (np.frombuffer(text.encode("utf-32-le"), "<u4") & 31)
    return bits
