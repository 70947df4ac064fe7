"""The part of the toolset `search` that deals in words."""

from typing import Any

from mddbd.operations import dictionaries, fulltext
from mddbd.tools import budget, confirmations, listings
from mddbd.tools.spec import ToolSpec

TOOLS: tuple[ToolSpec[Any, Any], ...] = (
    ToolSpec(
        name="autocomplete",
        description="Complete a word from those in a collection, the commonest first.",
        operation=fulltext.autocomplete,
        present=listings.completions,
        required=("q",),
    ),
    ToolSpec(
        name="list_synonyms",
        description="List a collection's terms, each with its synonyms.",
        operation=dictionaries.list_synonyms,
        present=budget.paged("entries"),
    ),
    ToolSpec(
        name="add_synonym",
        description=(
            "Set a term's synonyms, replacing any it had. A search of the collection for one of "
            "them then finds them all."
        ),
        operation=dictionaries.add_synonym,
        present=budget.whole,
        destructive=True,
        loss=confirmations.of_replaced_synonyms,
    ),
    ToolSpec(
        name="delete_synonym",
        description="Delete a term with its synonyms.",
        operation=dictionaries.delete_synonym,
        present=budget.whole,
        destructive=True,
        loss=confirmations.of_synonyms,
    ),
    ToolSpec(
        name="list_stopwords",
        description="List a collection's own stop words, and then the defaults of a language.",
        operation=dictionaries.list_stopwords,
        present=budget.paged("entries"),
    ),
    ToolSpec(
        name="add_stopwords",
        description="Add words that searches of a collection ignore, unless they have no others.",
        operation=dictionaries.add_stopwords,
        present=budget.whole,
    ),
    ToolSpec(
        name="delete_stopwords",
        description="Delete stop words that were added. The defaults cannot be deleted.",
        operation=dictionaries.delete_stopwords,
        present=budget.leading("errors", "list_stopwords shows what can be deleted"),
        destructive=True,
        loss=confirmations.of_stop_words,
    ),
    ToolSpec(
        name="fts_languages",
        description="List the languages in which search matches other forms of a word.",
        operation=fulltext.fts_languages,
        present=budget.leading("languages", "GET /v1/fts-languages lists them all"),
    ),
    ToolSpec(
        name="fts_reindex",
        description="Index a collection afresh. Writes are indexed by themselves, without this.",
        operation=fulltext.fts_reindex,
        present=budget.whole,
        is_long=True,
    ),
)
