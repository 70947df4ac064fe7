"""Suggesting documents as their name is typed."""

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Request, Result, operation
from mddbd.operations.fields import AnyCollection, Limit
from mddbd.operations.fulltext import check_query_size


class SuggestDocuments(Request):
    collection: AnyCollection = None
    q: str = Field("", description="Part of a name. Omit for the recently changed documents.")
    limit: Limit = 20


class SuggestedDocument(Result):
    collection: str
    key: str
    lang: str
    title: str
    alias: str | None
    """The alias that matched, unless another name matched better."""


class SuggestionList(Result):
    documents: list[SuggestedDocument]


@operation(Access.READ)
async def suggest_documents(request: SuggestDocuments, context: OperationContext) -> SuggestionList:
    """Find documents by part of their file name, title, alias or key, best first."""
    check_query_size(request.q, context)
    collections = context.readable(request.collection)
    found = await context.store.suggester.suggest(collections, request.q, request.limit)
    return SuggestionList(
        documents=[
            SuggestedDocument(**document.ref._asdict(), title=document.title, alias=alias)
            for document, alias in found
        ]
    )
