"""Suggesting documents as their name is typed, for a quick switcher or link completion."""

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Request, Result, operation
from mddbd.operations.fields import AnyCollection, Limit
from mddbd.operations.fulltext import check_query_size
from storage.links.suggestions import Suggestion, shortest_wikilinks, suggest
from storage.read.documents import DocumentSort, Selection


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
    wikilink: str
    """The file name if it is unique in the collection, and otherwise the path."""


class SuggestionList(Result):
    documents: list[SuggestedDocument]


@operation(Access.READ)
async def suggest_documents(request: SuggestDocuments, context: OperationContext) -> SuggestionList:
    """Find documents by part of their file name, title, alias or key, best first."""
    check_query_size(request.q, context)
    database, documents = context.store.reader, context.store.documents
    selection = Selection(context.readable(request.collection))
    if request.q.strip():
        found = await suggest(database, documents, selection, request.q, request.limit)
    else:
        recent = await documents.list_documents(
            selection, DocumentSort.UPDATED_AT, ascending=False, limit=request.limit, offset=0
        )
        found = list(map(Suggestion, recent))
    wikilinks = await shortest_wikilinks(database, documents, [each.document for each in found])
    return SuggestionList(
        documents=[
            SuggestedDocument(
                **document.ref._asdict(), title=document.title, alias=alias, wikilink=wikilink
            )
            for (document, alias), wikilink in zip(found, wikilinks, strict=True)
        ]
    )
