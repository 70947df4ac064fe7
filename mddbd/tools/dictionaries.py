"""Tools for a collection's dictionaries: synonyms and stop words."""

import asyncio

from mddbd.operations import dictionaries
from mddbd.operations.base import Caller, Database
from mddbd.operations.dictionaries import AddSynonym, ChangeStopWords, DeleteSynonym
from mddbd.tools.confirmations import Confirmation, content_version, pluralize
from mddbd.tools.presenters import paged_presenter, present_whole, shorten, truncating_presenter
from mddbd.tools.spec import ToolSpec
from storage.collections.dictionaries import normalize_phrase

LIST_SYNONYMS = ToolSpec(
    name="list_synonyms",
    title="List synonyms",
    description="List a collection's terms, each with its synonyms.",
    operation=dictionaries.list_synonyms,
    present=paged_presenter("entries"),
)


async def _confirm_add_synonym(
    request: AddSynonym, database: Database, caller: Caller
) -> Confirmation[AddSynonym]:
    listing = dictionaries.ListSynonyms(collection=request.collection)
    groups = (await database.call(dictionaries.list_synonyms, listing, caller)).entries
    term = normalize_phrase(request.term)
    kept = await asyncio.to_thread(frozenset, map(normalize_phrase, request.synonyms))
    old = next((group.synonyms for group in groups if group.term == term), [])
    lost = ", ".join(synonym for synonym in old if synonym not in kept)
    question = (
        f"Replace the synonyms of {term!r} in the collection {request.collection!r}? "
        f"That permanently erases these: {shorten(lost)}"
    )
    return Confirmation(question if lost else None, content_version(lost), request)


ADD_SYNONYM = ToolSpec(
    name="add_synonym",
    title="Set synonyms",
    description=(
        "Set a term's synonyms, replacing any it had. A search of the collection for one of "
        "them then finds them all."
    ),
    operation=dictionaries.add_synonym,
    present=present_whole,
    destructive=True,
    confirm=_confirm_add_synonym,
)


async def _confirm_delete_synonym(
    request: DeleteSynonym, database: Database, caller: Caller
) -> Confirmation[DeleteSynonym]:
    question = (
        f"Permanently erase the term {shorten(request.term)!r} and its synonyms from the "
        f"collection {request.collection!r}?"
    )
    return Confirmation(question, 0, request)


DELETE_SYNONYM = ToolSpec(
    name="delete_synonym",
    title="Delete synonyms",
    description="Delete a term with its synonyms.",
    operation=dictionaries.delete_synonym,
    present=present_whole,
    destructive=True,
    confirm=_confirm_delete_synonym,
)

LIST_STOPWORDS = ToolSpec(
    name="list_stopwords",
    title="List stop words",
    description="List a collection's own stop words, and then the defaults of a language.",
    operation=dictionaries.list_stopwords,
    present=paged_presenter("entries"),
)

ADD_STOPWORDS = ToolSpec(
    name="add_stopwords",
    title="Add stop words",
    description="Add stop words to a collection. A query ignores them, unless it has no others.",
    operation=dictionaries.add_stopwords,
    present=present_whole,
)


async def _confirm_delete_stopwords(
    request: ChangeStopWords, database: Database, caller: Caller
) -> Confirmation[ChangeStopWords]:
    question = (
        f"Permanently erase {pluralize(len(request.words), 'stop word')} from the collection "
        f"{request.collection!r}? {shorten(', '.join(request.words))}"
    )
    return Confirmation(question, 0, request)


DELETE_STOPWORDS = ToolSpec(
    name="delete_stopwords",
    title="Delete stop words",
    description="Delete stop words that were added. The defaults cannot be deleted.",
    operation=dictionaries.delete_stopwords,
    present=truncating_presenter("errors", "list_stopwords shows what can be deleted"),
    destructive=True,
    confirm=_confirm_delete_stopwords,
)
