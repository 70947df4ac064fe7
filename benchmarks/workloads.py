"""Generated documents, and queries sampled from documents. All random choices are seeded."""

import random
import re
from collections.abc import Sequence
from itertools import accumulate

from benchmarks.datasets import Document

_VOCABULARY = 50_000
_DOCUMENT_BYTES = 1700
_SYLLABLES = [consonant + vowel for consonant in "bcdfghklmnprstvz" for vowel in "aeiou"]
_THREE_WORDS = re.compile(r"\b[A-Za-z]{2,} [a-z]{2,} [a-z]{2,}\b")


def generated(count: int, seed: int = 1) -> list[Document]:
    """Generate pages with a title and two sections, from invented words that follow Zipf's law."""
    words = _vocabulary()
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    rng = random.Random(seed)

    def page() -> str:
        drawn = iter(rng.choices(words, cum_weights=weights, k=_DOCUMENT_BYTES // 4))

        def phrase(length: int) -> str:
            return " ".join([next(drawn) for _ in range(length)]).capitalize()

        text = f"# {phrase(4)}"
        for end in (_DOCUMENT_BYTES // 2, _DOCUMENT_BYTES):
            text += f"\n\n## {phrase(2)}\n\n"
            while len(text) < end - 40:
                text += f"{phrase(rng.randint(6, 18))}. "
        return text + "\n"

    return [Document(f"page-{seed}-{number}.md", page()) for number in range(count)]


def text_bytes(documents: Sequence[Document]) -> int:
    return sum(len(document.text.encode()) for document in documents)


def queries(documents: Sequence[Document], count: int) -> list[str]:
    """Sample distinct queries of one to three adjacent words, so common words occur often."""
    rng = random.Random(2)
    found: dict[str, None] = {}
    while len(found) < count:
        if runs := _THREE_WORDS.findall(rng.choice(documents).text):
            found[" ".join(rng.choice(runs).lower().split()[: rng.randint(1, 3)])] = None
    shuffled = list(found)
    rng.shuffle(shuffled)  # The commonest single words are drawn first.
    return shuffled


def phrases(documents: Sequence[Document], count: int) -> list[str]:
    """Sample distinct, non-overlapping phrases of seven words, in random order."""
    words = [
        word.lower() for document in documents for word in re.findall("[A-Za-z]+", document.text)
    ]
    runs = dict.fromkeys(" ".join(words[start : start + 7]) for start in range(0, len(words), 7))
    return random.Random(3).sample(list(runs), count)


def _vocabulary() -> list[str]:
    rng = random.Random(0)
    words: dict[str, None] = {}
    while len(words) < _VOCABULARY:
        words["".join(rng.choices(_SYLLABLES, k=rng.randint(2, 4)))] = None
    return list(words)
