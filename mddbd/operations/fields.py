"""Fields that several requests share.

Documents as operations return them.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any, Self

import orjson
from pydantic import BeforeValidator, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

from mddbd.operations.base import Mark, OperationContext, Request, Result
from mddbd.operations.response_budget import reserve
from storage.documents import Document, DocumentRef, Meta
from storage.errors import TooLarge

MAX_INTEGER = 2**53 - 1
_CENTURY = 100 * 365 * 86400


def _as_meta(value: object) -> object:
    if value == []:  # PHP cannot tell an empty object from an empty list.
        return {}
    if not isinstance(value, dict):
        return value
    return {
        name: [_as_text(item) for item in (each if isinstance(each, list) else [each])]
        for name, each in value.items()
        if each is not None
    }


def _as_text(value: object) -> object:
    return orjson.dumps(value).decode() if isinstance(value, int | float) else value


EmptyListIsEmptyObject = BeforeValidator(lambda value: {} if value == [] else value)
NumberIsText = BeforeValidator(_as_text)
OneIsAList = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

# Without it, a million bad items make a million errors while every other request waits.
FirstFaultOnly = Field(fail_fast=True)
Texts = Annotated[list[str], FirstFaultOnly]
TextByName = Annotated[dict[str, str], FirstFaultOnly, EmptyListIsEmptyObject]
MetaField = Annotated[
    dict[str, Texts],
    FirstFaultOnly,
    BeforeValidator(_as_meta),
    WithJsonSchema(
        {"type": "object", "additionalProperties": {"type": "array", "items": {"type": "string"}}}
    ),
]

Collection = Annotated[str, Field(description="The collection's name.")]
AnyCollection = Annotated[
    str | None, Mark.BLANK_IS_ABSENT, Field(description="Leave out for every collection.")
]
Key = Annotated[str, Field(description="The document's key, such as guides/install.md.")]
Lang = Annotated[
    str | None,
    Mark.BLANK_IS_ABSENT,
    Field(description="The translation. Needed only if the key has several."),
]
ExpectedRevision = Annotated[
    int | None,
    Field(ge=0, description="Fail unless the document is at this revision. 0: it must not exist."),
]
Revision = Annotated[int | None, Mark.BLANK_IS_ABSENT, Field(ge=1, le=MAX_INTEGER)]
SectionName = Annotated[
    str | None,
    Mark.BLANK_IS_ABSENT,
    Field(description="A heading, a path like Install > Linux, or #anchor; with subsections."),
]
Ttl = Annotated[
    int | None, Field(le=_CENTURY, description="Seconds until the document expires. 0: never.")
]
FilterMeta = Annotated[
    MetaField, Field(description="Keep documents that have one of the values of every name.")
]
KeyPrefix = Annotated[str, Field(description="Keep keys that start with this, such as guides/.")]
Limit = Annotated[
    int,
    Mark.BLANK_IS_ABSENT,
    Mark.PAGE_SIZE,
    Field(ge=1, description="The most results to return."),
]
Offset = Annotated[int, Field(ge=0, le=MAX_INTEGER, description="How many results to skip.")]
IncludeContent = Annotated[bool, Field(description="Return each document's whole text.")]
MetaFields = Annotated[
    Texts | None, OneIsAList, Field(description="Return only these names of meta.")
]
ContentBudget = Annotated[int | None, Mark.INTERNAL]
"""Documents come with their text, in order, for as long as its bytes total no more than this."""


class DocumentRequest(Request):
    collection: Collection
    key: Key
    lang: Lang = None

    @property
    def address(self) -> DocumentRef:
        return DocumentRef(self.collection, self.key, self.lang)


def lifetime(ttl: int | None) -> int | None:
    return ttl if ttl is not None and ttl > 0 else None


def without_effect(requests: Sequence[Request], reasons: Mapping[str, str]) -> list[str]:
    """A warning for each of those fields of MDDB's that any of the requests gives."""
    return [
        f"{to_camel(name)} has no effect: {reason}"
        for name, reason in reasons.items()
        if any(getattr(each, name) is not None for each in requests)
    ]


def check_batch_size(size: int, most: int) -> None:
    if size > most:
        raise TooLarge(
            f"the batch has {size:,} items, and the limit is {most:,} (MDDB_MAX_BATCH_DOCUMENTS)"
        )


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


async def page_of_views(
    documents: Sequence[Document],
    context: OperationContext,
    *,
    include_content: bool,
    content_budget: int | None,
    meta_names: Sequence[str] | None,
) -> list[DocumentView]:
    """Views of documents that may have been read without their text."""
    wanted = _wanted_in_full(documents, content_budget, context) if include_content else []
    await reserve(sum(document.size for document in wanted))
    bodies = {each.revision: each.body for each in wanted}
    if unread := [revision for revision, body in bodies.items() if body is None]:
        read = await context.store.documents.at_revisions(unread)
        bodies |= {each.revision: each.body for each in read}
        # Where history is bounded, a write since then may have erased the revision.
        if erased := [each.number for each in wanted if bodies[each.revision] is None]:
            newer = {each.number: each for each in await context.store.documents.by_number(erased)}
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
    documents: Sequence[Document], budget: int | None, context: OperationContext
) -> Sequence[Document]:
    totals = list(accumulate(each.size for each in documents))
    if budget is not None:
        return [each for each, total in zip(documents, totals, strict=True) if total <= budget]
    if len(totals) > 1 and totals[-1] > (most := context.settings.max_page_bytes):
        raise TooLarge(
            f"this page holds {totals[-1]:,} bytes of text, and the limit is {most:,} "
            "(MDDB_MAX_PAGE_BYTES): ask for fewer results, or leave out the content"
        )
    return documents
