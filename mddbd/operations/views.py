"""Documents as operations return them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Self

from mddbd.operations.operation import Result, Scope
from mddbd.operations.response_budget import reserve
from storage.documents import Document, Meta
from storage.errors import Invalid, TooLarge


class DocumentView(Result):
    id: str
    collection: str
    key: str
    lang: str
    title: str
    revision: int
    meta: Meta
    content_md: str | None
    size: int
    added_at: int
    updated_at: int
    expires_at: int | None
    deleted_at: int | None

    @classmethod
    def of(cls, document: Document, **overrides: Any) -> Self:
        fields = {
            "id": document.id,
            "collection": document.collection,
            "key": document.key,
            "lang": document.lang,
            "title": document.title,
            "revision": document.revision,
            "meta": document.meta,
            "size": document.size,
            "added_at": document.added_at,
            "updated_at": document.updated_at,
            "expires_at": document.expires_at,
            "deleted_at": document.deleted_at,
        }
        if "content_md" not in overrides:
            overrides["content_md"] = None if document.body is None else document.body.decode()
        return cls(**fields | overrides)


def check_page_size(limit: int, scope: Scope, name: str = "limit") -> None:
    if limit > (most := scope.settings.max_page_size):
        raise Invalid(
            f"{name} is {limit:,}, and a page holds {most:,} at most (MDDB_MAX_PAGE_SIZE)"
        )


async def page_of_views(
    documents: Sequence[Document],
    scope: Scope,
    *,
    include_content: bool,
    content_budget: int | None,
    meta_names: Sequence[str] | None,
) -> list[DocumentView]:
    """Views of documents that may have been read without their text."""
    wanted = _wanted_in_full(documents, content_budget, scope) if include_content else []
    await reserve(sum(document.size for document in wanted))
    bodies = {each.revision: each.body for each in wanted}
    if unread := [revision for revision, body in bodies.items() if body is None]:
        read = await scope.store.documents.at_revisions(unread)
        bodies |= {each.revision: each.body for each in read}
        # Where history is bounded, a write since then may have erased the revision.
        if erased := [each.number for each in wanted if bodies[each.revision] is None]:
            newer = {each.number: each for each in await scope.store.documents.by_number(erased)}
            documents = [newer.get(each.number, each) for each in documents]
            bodies |= {each.revision: each.body for each in newer.values()}

    views = []
    names = set(meta_names or ())
    for document in documents:
        body = bodies.get(document.revision)
        meta = {name: each for name, each in document.meta.items() if not names or name in names}
        text = None if body is None else body.decode()
        views.append(DocumentView.of(document, meta=meta, content_md=text))
    return views


def _wanted_in_full(
    documents: Sequence[Document], budget: int | None, scope: Scope
) -> Sequence[Document]:
    totals = list(accumulate(each.size for each in documents))
    if budget is not None:
        return [each for each, total in zip(documents, totals, strict=True) if total <= budget]
    if len(totals) > 1 and totals[-1] > (most := scope.settings.max_page_bytes):
        raise TooLarge(
            f"this page holds {totals[-1]:,} bytes of text, and the limit is {most:,} "
            "(MDDB_MAX_PAGE_BYTES): ask for fewer results, or leave out the content"
        )
    return documents
