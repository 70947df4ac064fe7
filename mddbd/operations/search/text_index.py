"""The text index itself: its words, its languages, and building it afresh."""

from typing import Annotated, Literal

from pydantic import Field

from mddbd.operations.fields import Collection, Limit, Mark
from mddbd.operations.lookups import hint_if_unknown
from mddbd.operations.operation import Access, Nothing, Request, Result, Scope, operation
from mddbd.operations.search.text_search import check_query_size
from mddbd.operations.views import check_page_size
from storage.documents import check_name
from storage.words.languages import stemmed_languages
from storage.words.stop_words import stop_words


class Autocomplete(Request):
    collection: Collection
    q: str = Field("", description="What has been typed. Its last word is completed.")
    field: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, description="Take words only from title, headings, content, meta or meta.NAME."
    )
    top_n: Limit = 10


class Reindex(Request):
    collection: Collection


class Completion(Result):
    term: str
    field: str | None
    doc_count: int


class Completions(Result):
    items: list[Completion]
    total: int
    query: str
    field: str | None
    hint: str | None


class Language(Result):
    code: str
    name: str
    stop_words: int


class Languages(Result):
    languages: list[Language]
    default_lang: str


class Reindexed(Result):
    status: Literal["ok"] = "ok"
    reindexed: int
    skipped: Literal[0] = 0
    """MDDB's clients read this. Here every document can be indexed."""
    hint: str | None


@operation(Access.READ)
async def autocomplete(request: Autocomplete, scope: Scope) -> Completions:
    """Complete a word from those in a collection, the one in the most documents first."""
    check_name("collection", request.collection)
    check_page_size(request.top_n, scope, "topN")
    check_query_size(request.q, scope)
    found = await scope.index.complete(request.collection, request.q, request.field, request.top_n)
    return Completions(
        items=[Completion(term=word, field=request.field, doc_count=n) for word, n in found],
        total=len(found),
        query=request.q,
        field=request.field,
        hint=None if found else await hint_if_unknown(request.collection, scope),
    )


@operation(Access.READ)
async def fts_languages(request: Nothing, scope: Scope) -> Languages:
    """List the languages that have a stemmer, each with its number of default stop words."""
    languages = [
        Language(code=code, name=name.capitalize(), stop_words=len(stop_words(name)))
        for code, name in stemmed_languages().items()
    ]
    return Languages(languages=languages, default_lang=scope.settings.fts_default_lang)


@operation(Access.WRITE)
async def fts_reindex(request: Reindex, scope: Scope) -> Reindexed:
    """Index a collection afresh, while searches and writes carry on. Writes never need this."""
    count = await scope.index.reindex(request.collection)
    hint = None if count else await hint_if_unknown(request.collection, scope)
    return Reindexed(reindexed=count, hint=hint)
