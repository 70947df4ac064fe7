"""Light stemming of Arabic: it removes the article, a conjunction and the common suffixes.

Snowball's stemmer is not used, since it gives a noun one stem with its article and another without.
"""

import re

_LETTERS = str.maketrans("أإآٱىة", "اااايه")
_PREFIX = re.compile(r"\A(?:[وف]?(?:[بك]?ال|لل)(?=..)|و(?=...))")
_SUFFIXES = ("ها", "هم", "ان", "ات", "ون", "ين", "يه", "ه", "ي", "ا")
_PROCLITICS = "وبلفك"
_MIN_STEM_LENGTH = 3


def stem(word: str) -> str:
    """Stem a word that has no vowel marks."""
    word = _PREFIX.sub("", word.translate(_LETTERS))
    for suffix in _SUFFIXES:
        if len(word) - len(suffix) >= _MIN_STEM_LENGTH:
            word = word.removesuffix(suffix)
    return word


def stems_with_proclitics(word: str) -> set[str]:
    """Return a word's stems with and without a prefix of one letter, which may be its own."""
    stems = {stem(word)}
    if word[0] in _PROCLITICS and len(without := stem(word[1:])) >= _MIN_STEM_LENGTH:
        stems.add(without)
    long_stems = [base for base in stems if len(base) >= _MIN_STEM_LENGTH]
    return stems | {stem(proclitic + base) for base in long_stems for proclitic in _PROCLITICS}
