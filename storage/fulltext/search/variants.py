"""Query variants: the ways in which one query is parsed for different documents.

Stop words differ between languages and collections, and synonyms between collections. A query is
therefore parsed once for each variant, so that each list affects only its own documents.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from storage.analysis import tokenizer
from storage.analysis.languages import stop_words
from storage.collections.dictionaries import Dictionary
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query import terms
from storage.fulltext.query.terms import MAX_EDITS, TermOptions, find_synonyms
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.segment.arrays import Mask
from storage.fulltext.segment.format import collection_label
from storage.fulltext.types import Query


class QueryVariant(NamedTuple):
    """The stop words and synonyms with which a query is parsed for some of the documents."""

    options: TermOptions
    rows: Mask | None = None
    """The documents that this variant applies to, or None for all those searched."""


def partition_variants(
    query: Query,
    added_words: Collection[str],
    dictionaries: Mapping[str, Dictionary],
    snapshot: IndexSnapshot,
    searched: Mask,
    language: str,
    deadline: Deadline,
) -> list[QueryVariant]:
    """Partition the searched documents by the stop words and synonyms that affect the query.

    There is at least one variant. `language` is the query's if it names one, and otherwise the
    default.
    """
    edits = min(max(query.fuzzy, 0), MAX_EDITS)
    languages = [language] if query.lang else snapshot.languages or [language]
    if query.collections is not None:
        dictionaries = {
            name: dictionaries[name] for name in query.collections if name in dictionaries
        }
    if len(languages) == 1 and not dictionaries:
        return [QueryVariant(TermOptions(edits, stop_words(languages[0])))]

    # Only the entries that the query uses are kept, so that most documents share a variant.
    deadline.charge(4 * PYTHON_STEP * len(query.text))
    tokens = {
        *added_words,
        *(token.text for run in tokenizer.tokenize_runs(query.text) for token in run.tokens),
    }
    words = [term.text for _, term in terms.positioned_terms(query.text)]
    rows_by_options: dict[TermOptions, Mask] = {}

    def add(options: TermOptions, rows: Mask) -> None:
        if rows.any():
            rows_by_options[options] = (
                rows_by_options[options] | rows if options in rows_by_options else rows
            )

    for row_language in languages:
        deadline.charge(snapshot.row_count // 4 + 10 * PYTHON_STEP)
        rows = (
            searched if len(languages) == 1 else searched & snapshot.rows_by_language[row_language]
        )
        if not rows.any():
            continue
        default_options = TermOptions(edits, stop_words(row_language) & tokens)
        for collection, dictionary in dictionaries.items():
            deadline.charge(PYTHON_STEP + len(tokens))
            collection_options = TermOptions(
                edits,
                default_options.stop_words | (dictionary.stop_words & tokens),
                find_synonyms(words, dictionary, row_language if query.stemming else None, deadline)
                if query.synonyms and dictionary.synonyms
                else (),
            )
            if collection_options != default_options:
                deadline.charge(snapshot.row_count + 10 * PYTHON_STEP * len(snapshot.views))
                members = snapshot.rows_with_labels([collection_label(collection)])
                add(collection_options, rows & members)
                rows = rows & ~members
        add(default_options, rows)
    if len(rows_by_options) > 1:
        return [QueryVariant(options, rows) for options, rows in rows_by_options.items()]
    return [QueryVariant(next(iter(rows_by_options), TermOptions(edits, stop_words(language))))]
