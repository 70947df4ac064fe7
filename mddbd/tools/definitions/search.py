"""The part of the toolset `search` that deals in words."""

from typing import Any

from mddbd.operations.search import dictionaries, text_index
from mddbd.tools import losses
from mddbd.tools.definition import Definition
from mddbd.tools.results import lists as list_results
from mddbd.tools.results import plain

TOOLS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="autocomplete",
        description="Complete a word from those in a collection, the commonest first.",
        operation=text_index.autocomplete,
        present=list_results.completions,
        required=("q",),
    ),
    Definition(
        name="list_synonyms",
        description="List a collection's terms, each with its synonyms.",
        operation=dictionaries.list_synonyms,
        present=plain.paged("entries"),
    ),
    Definition(
        name="add_synonym",
        description=(
            "Set a term's synonyms, replacing any it had. A search of the collection for one of "
            "them then finds them all."
        ),
        operation=dictionaries.add_synonym,
        present=plain.whole,
        destructive=True,
        loss=losses.of_replaced_synonyms,
    ),
    Definition(
        name="delete_synonym",
        description="Delete a term with its synonyms.",
        operation=dictionaries.delete_synonym,
        present=plain.whole,
        destructive=True,
        loss=losses.of_synonyms,
    ),
    Definition(
        name="list_stopwords",
        description="List a collection's own stop words, and then the defaults of a language.",
        operation=dictionaries.list_stopwords,
        present=plain.paged("entries"),
    ),
    Definition(
        name="add_stopwords",
        description="Add words that searches of a collection ignore, unless they have no others.",
        operation=dictionaries.add_stopwords,
        present=plain.whole,
    ),
    Definition(
        name="delete_stopwords",
        description="Delete stop words that were added. The defaults cannot be deleted.",
        operation=dictionaries.delete_stopwords,
        present=plain.leading("errors", "list_stopwords shows what can be deleted"),
        destructive=True,
        loss=losses.of_stop_words,
    ),
    Definition(
        name="fts_languages",
        description="List the languages in which search matches other forms of a word.",
        operation=text_index.fts_languages,
        present=plain.leading("languages", "GET /v1/fts-languages lists them all"),
    ),
    Definition(
        name="fts_reindex",
        description="Index a collection afresh. Writes are indexed by themselves, without this.",
        operation=text_index.fts_reindex,
        present=plain.whole,
        is_long=True,
    ),
)
