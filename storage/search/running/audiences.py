"""Divides the documents searched by what a query means to them.

Stop words differ between languages and collections, and synonyms between collections. The query is
read once for each audience, so that no list reaches past its own documents.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from storage.collections.dictionaries import Dictionary
from storage.search.budget import PYTHON_STEP, Budget
from storage.search.queries import wording
from storage.search.queries.synonyms import synonyms_in
from storage.search.queries.wording import MAX_EDITS, Wording
from storage.search.request import Query
from storage.search.running.snapshot import Snapshot
from storage.search.segments.arrays import Mask
from storage.search.segments.segment import collection_label
from storage.words import analysis
from storage.words.stop_words import stop_words


class Audience(NamedTuple):
    wording: Wording
    rows: Mask | None = None
    """None if it is all the documents searched."""


def audiences_of(
    query: Query,
    added_words: Collection[str],
    dictionaries: Mapping[str, Dictionary],
    snapshot: Snapshot,
    searched: Mask,
    language: str,
    budget: Budget,
) -> list[Audience]:
    """At least one. `language` is the query's if it names one, and otherwise the default."""
    edits = min(max(query.fuzzy, 0), MAX_EDITS)
    languages = [language] if query.lang else snapshot.languages or [language]
    if query.collections is not None:
        dictionaries = {n: dictionaries[n] for n in query.collections if n in dictionaries}
    if len(languages) == 1 and not dictionaries:
        return [Audience(Wording(edits, stop_words(languages[0])))]

    # Only the entries that the query uses are kept, so that most documents share an audience.
    budget.spend(4 * PYTHON_STEP * len(query.text))
    tokens = {*added_words, *(t.text for run in analysis.runs(query.text) for t in run.tokens)}
    words = [term.text for _, term in wording.sequence(query.text)]
    audiences: dict[Wording, Mask] = {}

    def join(words: Wording, rows: Mask) -> None:
        if rows.any():
            audiences[words] = audiences[words] | rows if words in audiences else rows

    for each in languages:
        budget.spend(snapshot.row_count // 4 + 10 * PYTHON_STEP)
        rows = searched if len(languages) == 1 else searched & snapshot.rows_by_language[each]
        if not rows.any():
            continue
        usual = Wording(edits, stop_words(each) & tokens)
        for collection, dictionary in dictionaries.items():
            budget.spend(PYTHON_STEP + len(tokens))
            own = Wording(
                edits,
                usual.stop_words | (dictionary.stop_words & tokens),
                synonyms_in(words, dictionary, each if query.stemming else None, budget)
                if query.synonyms and dictionary.synonyms
                else (),
            )
            if own != usual:
                budget.spend(snapshot.row_count + 10 * PYTHON_STEP * len(snapshot.parts))
                members = snapshot.rows_labelled([collection_label(collection)])
                join(own, rows & members)
                rows = rows & ~members
        join(usual, rows)
    if len(audiences) > 1:
        return [Audience(*each) for each in audiences.items()]
    return [Audience(next(iter(audiences), Wording(edits, stop_words(language))))]
