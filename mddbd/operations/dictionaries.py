"""A collection's search dictionaries: synonyms and custom stop words."""

from typing import Annotated, Literal

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import Collection, Offset, StringAsList, StringList
from storage.analysis.languages import resolve_language, stop_words
from storage.concurrency import offload_if

_INLINE_ENTRIES = 500

_Term = Annotated[str, Field(description="A word or a phrase.")]


class ListSynonyms(Request):
    collection: Collection
    offset: Offset = 0


class AddSynonym(Request):
    collection: Collection
    term: _Term
    synonyms: Annotated[StringList, StringAsList] = Field(
        description="Words or phrases that mean the same as the term."
    )


class DeleteSynonym(Request):
    collection: Collection
    term: _Term


class ListStopWords(Request):
    collection: Collection
    lang: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None,
        max_length=64,
        description="List this language's default stop words. Default: the default language.",
    )
    offset: Offset = 0


class ChangeStopWords(Request):
    collection: Collection
    words: Annotated[StringList, StringAsList] = Field(description="Single words.")


class DictionaryChanged(Result):
    status: Literal["ok"] = "ok"


class SynonymGroup(Result):
    term: str
    synonyms: list[str]


class SynonymList(Result):
    collection: str
    entries: list[SynonymGroup]
    total: int


class StopWord(Result):
    word: str
    is_default: bool


class StopWordList(Result):
    collection: str
    lang: str
    entries: list[StopWord]
    total: int
    defaults: int
    custom: int


class StopWordsAdded(DictionaryChanged):
    added: int


class StopWordsDeleted(DictionaryChanged):
    deleted: int
    errors: list[str] | None


@operation(Access.READ)
async def list_synonyms(request: ListSynonyms, context: OperationContext) -> SynonymList:
    """List a collection's terms, each with its synonyms."""
    groups = context.store.dictionaries.get(request.collection).synonyms

    def build_entries() -> list[SynonymGroup]:
        terms = sorted(groups)[request.offset :]
        return [SynonymGroup(term=term, synonyms=list(groups[term])) for term in terms]

    listed = await offload_if(len(groups) > _INLINE_ENTRIES, build_entries)
    return SynonymList(collection=request.collection, entries=listed, total=len(groups))


@operation(Access.WRITE, repeatable=False)
async def add_synonym(request: AddSynonym, context: OperationContext) -> DictionaryChanged:
    """Set or replace a term's synonyms. A search for any one of them matches them all."""
    await context.store.dictionaries.set_synonyms(
        request.collection, request.term, request.synonyms
    )
    return DictionaryChanged()


@operation(Access.WRITE, repeatable=False)
async def delete_synonym(request: DeleteSynonym, context: OperationContext) -> DictionaryChanged:
    """Delete a term with its synonyms."""
    await context.store.dictionaries.delete_synonyms(request.collection, request.term)
    return DictionaryChanged()


@operation(Access.READ)
async def list_stopwords(request: ListStopWords, context: OperationContext) -> StopWordList:
    """List a collection's custom stop words, then the defaults of a language."""
    lang = request.lang or context.settings.fts_default_lang
    custom = context.store.dictionaries.get(request.collection).stop_words
    defaults = stop_words(resolve_language(lang, context.settings.fts_default_lang)) - custom

    def build_entries() -> list[StopWord]:
        words = [*sorted(custom), *sorted(defaults)][request.offset :]
        return [StopWord(word=word, is_default=word in defaults) for word in words]

    return StopWordList(
        collection=request.collection,
        lang=lang,
        entries=await offload_if(len(custom) > _INLINE_ENTRIES, build_entries),
        total=len(custom) + len(defaults),
        defaults=len(defaults),
        custom=len(custom),
    )


@operation(Access.WRITE, repeatable=False)
async def add_stopwords(request: ChangeStopWords, context: OperationContext) -> StopWordsAdded:
    """Add stop words to a collection. A search ignores them, unless it has no other words."""
    added = await context.store.dictionaries.add_stop_words(request.collection, request.words)
    return StopWordsAdded(added=added)


@operation(Access.WRITE, repeatable=False)
async def delete_stopwords(request: ChangeStopWords, context: OperationContext) -> StopWordsDeleted:
    """Delete stop words that were added to a collection. The defaults cannot be deleted."""
    dictionaries = context.store.dictionaries
    deleted, absent = await dictionaries.delete_stop_words(request.collection, request.words)
    errors = [f"{word!r} was never added, and defaults cannot be deleted" for word in absent]
    return StopWordsDeleted(deleted=deleted, errors=errors or None)
