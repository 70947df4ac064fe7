"""Completions, synonyms, stop words and languages as tools return them."""

from mddbd.operations.operation import Result
from mddbd.operations.search.dictionaries import (
    ListStopWords,
    ListSynonyms,
    StopWords,
    StopWordsDeleted,
    SynonymGroups,
)
from mddbd.operations.search.text_index import Completions, Languages
from mddbd.tools.results.budget import Json, fit_page, marked, most_that_fit
from mddbd.tools.results.documents import clipped


def whole(request: object, result: Result, budget: int) -> Json:
    """For a result that is always small."""
    return _json(result)


def entries(
    request: ListSynonyms | ListStopWords, result: SynonymGroups | StopWords, budget: int
) -> Json:
    listing = _json(result)
    return fit_page(
        lambda some: listing | {"entries": some}, listing["entries"], request.offset, budget
    )


def completions(request: object, result: Completions, budget: int) -> Json:
    found = _json(result) | {"query": clipped(result.query)}
    return _cut(found, "items", "the rarest words are left out: give more letters", budget)


def languages(request: object, result: Languages, budget: int) -> Json:
    return _cut(_json(result), "languages", "GET /v1/fts-languages lists them all", budget)


def stop_words_deleted(request: object, result: StopWordsDeleted, budget: int) -> Json:
    return _cut(_json(result), "errors", "list_stopwords shows what can be deleted", budget)


def _cut(result: Json, name: str, hint: str, budget: int) -> Json:
    """The result with as much of one list as fits."""
    items = result.get(name, [])

    def leading(count: int) -> Json:
        return result if count == len(items) else marked(result | {name: items[:count]}, hint)

    return leading(most_that_fit(len(items), leading, budget))


def _json(result: Result) -> Json:
    return result.model_dump(by_alias=True, exclude_none=True)
