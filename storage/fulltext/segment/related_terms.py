"""Look up the terms that `storage.analysis.related` describes in a term dictionary."""

import re
from collections.abc import Container, Iterator, Sequence
from functools import partial

import numpy as np

from storage.analysis.related import related_words
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.segment.arrays import Ints
from storage.fulltext.segment.format import TermDictionary, stem_key


def find_related_terms(
    word: str,
    languages: Container[str],
    dictionary: TermDictionary,
    whole_index: Sequence[TermDictionary],
    deadline: Deadline,
) -> Iterator[int]:
    """Yield the terms of one of the index's dictionaries that are related to a query's word.

    Only terms in the given languages are considered.
    """
    words, stems = dictionary.words, dictionary.stems

    def has_stem(language: str, stem: str) -> bool:
        deadline.charge(10 * PYTHON_STEP * len(whole_index))
        return any(other.terms_with_stem(stem_key(language, stem)) for other in whole_index)

    def rows_containing(text: str) -> Ints:
        deadline.charge(len(words.packed) // 4)
        offsets = [found.start() for found in re.finditer(re.escape(text.encode()), words.packed)]
        return words.bounds.searchsorted(np.array(offsets, words.bounds.dtype), side="right") - 1

    for language in map(bytes.decode, dictionary.languages.to_list()):
        if language not in languages:
            continue
        related = related_words(word, language, partial(has_stem, language))
        if not (related and related.substrings):
            continue
        stem_rows = stems.between(prefix := stem_key(language, "")[:-1], prefix + b"\xff")
        first, end = dictionary.stem_bounds[[stem_rows.start, stem_rows.stop]]
        rows = np.unique(np.concatenate(list(map(rows_containing, related.substrings))))
        for row, term in zip(rows.tolist(), dictionary.word_terms[rows].tolist(), strict=True):
            if first <= term < end:
                deadline.charge(20 * PYTHON_STEP)
                if related.accepts(words[row].decode()):
                    yield term
