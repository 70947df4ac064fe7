"""Field types that several requests share, and `DocumentView`, a document as clients see it."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any, Self

import orjson
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel

from mddbd.operations.base import FieldMark, OperationContext, Request, Result
from mddbd.operations.response_budget import reserve
from storage.concurrency import map_cooperatively
from storage.documents import Document, DocumentRef, Meta
from storage.errors import Invalid, TooLarge
from storage.filters import parse_filter
from storage.read.selection import Selection

MAX_INTEGER = 2**53 - 1
_MAX_TTL_SECONDS = 100 * 365 * 86400
_REVISION_TEXT = re.compile(r"[0-9]{0,16}")


def _coerce_meta(value: object) -> object:
    if value == []:  # PHP cannot tell an empty object from an empty list.
        return {}
    if not isinstance(value, dict):
        return value
    return {
        name: [_coerce_string(item) for item in (values if isinstance(values, list) else [values])]
        for name, values in value.items()
        if values is not None
    }


def _coerce_string(value: object) -> object:
    return orjson.dumps(value).decode() if isinstance(value, int | float) else value


def _coerce_revision(value: object) -> object:
    """Accept a revision as text, as MDDB's clients send it. An empty one sets no condition."""
    if isinstance(value, str) and _REVISION_TEXT.fullmatch(value):
        return int(value) if value else None
    return value


def _coerce_filter(value: object) -> object:
    """Decode a filter that is given as JSON text, as it must be in a URL."""
    try:
        decoded = orjson.loads(value) if isinstance(value, str) else value
    except orjson.JSONDecodeError:
        raise Invalid('filter should be a JSON object, such as {"year": {"gte": 2020}}') from None
    return {} if decoded == [] else decoded


def _check_filter(value: dict[str, Any]) -> dict[str, Any]:
    parse_filter(value)
    return value


EmptyListAsObject = BeforeValidator(lambda value: {} if value == [] else value)
NumberAsString = BeforeValidator(_coerce_string)
StringAsList = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

Unlisted = Field(json_schema_extra={"x-unlisted": True})
"""Marks a field that every tool accepts, and omits from its schema to save model context."""

# Stops at the first bad item. Building a million errors would block every other request.
FailFast = Field(fail_fast=True)
StringList = Annotated[list[str], FailFast]
StringMap = Annotated[dict[str, str], FailFast, EmptyListAsObject]
MetaField = Annotated[
    dict[str, StringList],
    FailFast,
    BeforeValidator(_coerce_meta),
    WithJsonSchema(
        {"type": "object", "additionalProperties": {"type": "array", "items": {"type": "string"}}}
    ),
]

Collection = Annotated[str, Field(description="The collection's name.")]
AnyCollection = Annotated[
    str | None,
    FieldMark.BLANK_IS_ABSENT,
    Field(description="The collection's name. Omit for all collections."),
]
Key = Annotated[str, Field(description="The document's key, such as guides/install.md.")]
Lang = Annotated[
    str | None,
    FieldMark.BLANK_IS_ABSENT,
    Field(description="The translation's language. Needed only if the key has several."),
]
Langs = Annotated[
    StringList,
    StringAsList,
    Field(max_length=100, description="Keep only these languages. pt matches pt-BR."),
]
ExpectedRevision = Annotated[
    int | None,
    Field(ge=0, description="Fail unless the document is at this revision. 0: it must not exist."),
    BeforeValidator(_coerce_revision),
]
Revision = Annotated[int | None, FieldMark.BLANK_IS_ABSENT, Field(ge=1, le=MAX_INTEGER)]
SectionName = Annotated[
    str | None,
    FieldMark.BLANK_IS_ABSENT,
    Field(description="A heading, a path like Install > Linux, or #anchor; with subsections."),
]
Ttl = Annotated[
    int | None,
    Field(le=_MAX_TTL_SECONDS, description="Seconds until the document expires. 0: never."),
]
FilterMeta = Annotated[
    MetaField,
    Field(description="The allowed values of each meta field."),
]
Filter = Annotated[
    dict[str, Any],
    FieldMark.BLANK_IS_ABSENT,
    BeforeValidator(_coerce_filter),
    AfterValidator(_check_filter),
    WithJsonSchema({"type": "object"}),
    Field(
        description='By meta, as in {"year":{"gte":2020}}: in, not, prefix, contains, gt(e), '
        "lt(e), exists."
    ),
]
"""A filter with operators. `storage.filters.parse_filter` gives its conditions."""
KeyPrefix = Annotated[str, Field(description="Keep keys that start with this, such as guides/.")]
Limit = Annotated[
    int,
    FieldMark.BLANK_IS_ABSENT,
    FieldMark.PAGE_SIZE,
    Field(ge=1, description="Maximum number of results."),
]
OptionalLimit = Annotated[int | None, FieldMark.BLANK_IS_ABSENT, FieldMark.PAGE_SIZE, Field(ge=1)]
"""A page size whose default depends on the rest of the request, or on `MDDB_MAX_PAGE_SIZE`."""
Offset = Annotated[int, Field(ge=0, le=MAX_INTEGER, description="Number of results to skip.")]
IncludeContent = Annotated[bool, Field(description="Return each document's whole text.")]
MetaFields = Annotated[
    StringList | None, StringAsList, Field(description="Return only these meta fields.")
]
ContentBudget = Annotated[int | None, FieldMark.INTERNAL]
"""Documents include their text, in order, while its total stays within this many bytes."""


class DocumentRequest(Request):
    """A request that names one document."""

    collection: Collection
    key: Key
    lang: Lang = None

    @property
    def ref(self) -> DocumentRef:
        return DocumentRef(self.collection, self.key, self.lang)


class FetchedDocument(Request):
    """A request that may be a document as it was read. Parsing drops its other fields."""


class PutOptions(FetchedDocument):
    """MDDB's options of a write that adds or replaces a whole document."""

    if_absent: Annotated[bool, Unlisted] = Field(
        False, description="Fail if the document exists, as an expected revision of 0 does."
    )
    save_revision: bool | None = Field(None, description="No effect: revisions are always saved.")

    @model_validator(mode="before")
    @classmethod
    def _expect_no_document(cls, given: object) -> object:
        if not (isinstance(given, dict) and given.get("if_absent") is True):
            return given
        if _coerce_revision(given.get("expected_revision")):
            raise Invalid("a write cannot expect both a revision and that the document is absent")
        return given | {"expected_revision": 0}


class DocumentFilters(Request):
    """The fields that narrow a search or a listing to some documents."""

    key_prefix: KeyPrefix = ""
    filter_meta: FilterMeta = {}
    filter: Filter = {}
    langs: Langs = []

    def selection(self, collections: Sequence[str] | None) -> Selection:
        conditions = parse_filter(self.filter)
        return Selection(
            collections, self.filter_meta, self.key_prefix, langs=self.langs, conditions=conditions
        )


def normalize_ttl(ttl: int | None) -> int | None:
    """Return a TTL in seconds, or None for no expiry, which clients give as 0 or less."""
    return ttl if ttl is not None and ttl > 0 else None


def no_effect_warnings(requests: Sequence[Request], reasons: Mapping[str, str]) -> list[str]:
    """Return a warning for each MDDB field in `reasons` that is ignored but that a request sets.

    A name with digits stays in snake_case, since a tool could not convert it back.
    """
    return [
        f"{to_camel(name) if name.replace('_', '').isalpha() else name} has no effect: {reason}"
        for name, reason in reasons.items()
        if any(getattr(request, name) is not None for request in requests)
    ]


def fair_share(sizes: Sequence[int], total: int) -> int:
    """Return the most that one item may take, by max-min fair sharing of the total."""
    remaining = total
    for served, size in enumerate(sorted(sizes)):
        if size > (share := remaining // (len(sizes) - served)):
            return share
        remaining -= size
    return total


def check_batch_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(
            f"the batch has {size:,} items, and the limit is {limit:,} (MDDB_MAX_BATCH_DOCUMENTS)"
        )


class DocumentView(Result):
    """A document, with its text if that was requested."""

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
    def from_document(cls, document: Document, **overrides: Any) -> Self:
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


async def load_views(
    documents: Sequence[Document],
    context: OperationContext,
    *,
    include_content: bool,
    content_budget: int | None,
    meta_names: Sequence[str] | None,
) -> list[DocumentView]:
    """Build the views of a page of documents, loading any text that is wanted but not yet read."""
    wanted = _select_for_content(documents, content_budget, context) if include_content else []
    await reserve(sum(document.size for document in wanted))
    bodies = {document.revision: document.body for document in wanted}
    if unread := [revision for revision, body in bodies.items() if body is None]:
        loaded = await context.store.documents.at_revisions(unread)
        bodies |= {document.revision: document.body for document in loaded}
        # If the collection limits its history, a later write may have erased the revision.
        if erased := [document.number for document in wanted if bodies[document.revision] is None]:
            newer = {
                document.number: document
                for document in await context.store.documents.by_number(erased)
            }
            documents = [newer.get(document.number, document) for document in documents]
            bodies |= {document.revision: document.body for document in newer.values()}

    names = set(meta_names or ())

    def to_view(document: Document) -> DocumentView:
        body = bodies.get(document.revision)
        meta = {
            name: values for name, values in document.meta.items() if not names or name in names
        }
        text = None if body is None else body.decode()
        return DocumentView.from_document(document, meta=meta, content_md=text)

    return await map_cooperatively(to_view, documents)


def _select_for_content(
    documents: Sequence[Document], budget: int | None, context: OperationContext
) -> Sequence[Document]:
    """Return the documents whose text fits the budget. Without one, enforce the page's limit."""
    totals = list(accumulate(document.size for document in documents))
    if budget is not None:
        return [
            document for document, total in zip(documents, totals, strict=True) if total <= budget
        ]
    if len(totals) > 1 and totals[-1] > (limit := context.settings.max_page_bytes):
        raise TooLarge(
            f"this page holds {totals[-1]:,} bytes of text, and the limit is {limit:,} "
            "(MDDB_MAX_PAGE_BYTES): ask for fewer results, or leave out the content"
        )
    return documents
