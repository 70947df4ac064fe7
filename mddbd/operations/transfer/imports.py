"""Bulk imports: syncing documents with files or an export, and ingesting scraped pages."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic_core import PydanticCustomError

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.documents import write
from mddbd.operations.fields import (
    MAX_INTEGER,
    Collection,
    EmptyListAsObject,
    ExpectedRevision,
    Key,
    Lang,
    MetaField,
    Ttl,
    Unlisted,
    no_effect_warnings,
    normalize_ttl,
)
from mddbd.outbound import key_from_url
from storage.analysis.translations import Marker
from storage.concurrency import map_cooperatively
from storage.documents import KEEP, ChangeKind, DocumentRef, Put, Timestamps, check_name
from storage.errors import Conflict, Failure, Forbidden, Invalid
from storage.folders.importer import ImportSource
from storage.folders.provenance import UNKNOWN_SOURCE

_MAX_TIMESTAMP = 10**11
"""The year 5138 in seconds. A larger timestamp is taken to be in milliseconds."""

_QUOTED_LENGTH = 200
_OPTIONS_WITHOUT_EFFECT = {
    "skip_embeddings": "no write waits for an embedding",
    "skip_fts": "every write is indexed",
    "skip_webhooks": "every write is in the change log",
    "save_revision": "every write saves a revision",
    "profile": "every page is parsed and indexed in full",
}
_FIELDS_WITHOUT_EFFECT = {
    "extract_frontmatter": "front matter always becomes meta, and stays in the text"
}


def _check_seconds(value: object) -> object:
    if not isinstance(value, int | float):
        return value
    if value >= _MAX_TIMESTAMP:
        raise PydanticCustomError("time", "should be Unix seconds, and seems to be milliseconds")
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Timestamp = Annotated[
    int | None, FieldMark.BLANK_IS_ABSENT, Field(ge=1), BeforeValidator(_check_seconds)
]


class ImportRequest(Request):
    """The fields that identify an import's source and its target collection."""

    collection: Collection
    source: str = Field(UNKNOWN_SOURCE, description="Names the folder or file being imported.")
    lang: Lang = None
    overwrite: bool = Field(False, description="Replace or delete edits made through the API.")

    def as_source(self) -> ImportSource:
        return ImportSource(self.source, self.collection, self.lang, self.overwrite)


class ImportFiles(ImportRequest):
    texts: dict[str, str] = Field(description="The text of each file, by key.")
    markers: dict[str, list[str]] = Field(
        {}, description="The languages of the source's language markers, by scope."
    )


class ExportedDocument(Request):
    """One document of an NDJSON export."""

    key: Key
    lang: Lang = None
    content_md: str
    meta: MetaField = Field(default_factory=dict)
    added_at: _Timestamp = None
    updated_at: _Timestamp = None
    expires_at: _Timestamp = None


class ImportDocuments(ImportRequest):
    documents: list[ExportedDocument]


class ListImported(ImportRequest):
    after: str = Field("", description="The `next_after` of the previous page.")


class PruneImported(ImportRequest):
    gone: list[str] = Field([], description="The keys whose files are gone.")
    ignored: list[str] = Field([], description="The keys whose files are ignored.")


class ImportResult(Result):
    added: int
    updated: int
    unchanged: int
    kept: list[int]
    """The request indexes of the documents that were kept because of edits through the API."""
    errors: dict[int, str]
    """The errors by request index. Warnings are keyed the same way."""
    warnings: dict[int, str]


class ImportedDocument(Result):
    key: str
    is_live: bool
    is_source_known: bool


class ImportedPage(Result):
    documents: list[ImportedDocument]
    next_after: str | None


class PruneResult(Result):
    deleted: list[str]
    edited: list[str]
    shared: dict[str, str]
    """The keys that another source also has, each with that source."""


class ScrapedPage(Request):
    url: str = Field("", description="The page's source URL. It is never fetched.")
    key: str = Field("", description="Default: the URL's last segment, without its extension.")
    lang: Lang = None
    content_md: str | None = Field(None, description="The whole Markdown text.")
    meta: MetaField = Field(default_factory=dict, description="Meta: names, each with its values.")
    scraped_at: int = Field(
        0, le=MAX_INTEGER, description="When the page was fetched, in Unix seconds."
    )
    scraper: str = Field("", description="The name of the scraper.")
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None
    extract_frontmatter: bool | None = Field(None, description="No effect: it is always read.")


class IngestOptions(Request):
    skip_duplicates: bool = Field(False, description="Skip a page whose text is already stored.")
    auto_configure_collection: bool = Field(
        False, description="Give a collection that has no config the type scraping."
    )
    skip_embeddings: bool | None = Field(None, description="No effect.")
    skip_fts: bool | None = Field(None, description="No effect.")
    skip_webhooks: bool | None = Field(None, description="No effect.")
    save_revision: bool | None = Field(None, description="No effect.")
    profile: Annotated[Literal["default", "fast"] | None, FieldMark.BLANK_IS_ABSENT, Unlisted] = (
        Field(None, description="No effect.")
    )


class IngestDocuments(Request):
    collection: Collection
    documents: list[ScrapedPage] = Field(
        [], fail_fast=True, description="The pages to add or replace."
    )
    options: Annotated[IngestOptions | None, EmptyListAsObject] = Field(
        None, description="Whether to skip duplicates, and to configure the collection."
    )


class IngestResult(Result):
    added: int
    updated: int
    skipped: int
    failed: int
    errors: list[str] | None
    warnings: list[str] | None
    collection: str
    duration_ms: int


@operation(Access.WRITE)
async def import_files(request: ImportFiles, context: OperationContext) -> ImportResult:
    """Update documents from their files, keeping their explicit meta and their TTL."""
    write.check_batch(request.collection, len(request.texts), context)
    if markers := {
        Marker(scope, lang) for scope, langs in request.markers.items() for lang in langs
    }:
        await context.store.folders.importer.add_markers(request.collection, markers)
    puts = [
        Put(
            DocumentRef(request.collection, key, request.lang),
            text.encode(),
            meta=KEEP,
            ttl=KEEP,
            skip_unchanged=True,
        )
        for key, text in request.texts.items()
    ]
    return await _import(request, puts, context)


@operation(Access.WRITE)
async def import_documents(request: ImportDocuments, context: OperationContext) -> ImportResult:
    """Write the documents of an export, with their timestamps."""
    collection = request.collection
    write.check_batch(collection, len(request.documents), context)

    def to_put(document: ExportedDocument) -> Put | Failure:
        if document.expires_at and collection in context.store.folders:
            return Invalid(
                f"a document in {collection!r} lasts as its file does, and cannot expire"
            )
        times = Timestamps(
            document.added_at or document.updated_at, document.updated_at, document.expires_at
        )
        ref = DocumentRef(collection, document.key, document.lang or request.lang)
        text = document.content_md.encode()
        return Put(
            ref,
            text,
            document.meta,
            skip_unchanged=True,
            timestamps=times,
            verbatim=bool(document.lang),
        )

    return await _import(request, await map_cooperatively(to_put, request.documents), context)


@operation(Access.READ)
async def list_imported(request: ListImported, context: OperationContext) -> ImportedPage:
    """List the documents that were imported from a source, or from an unrecorded one."""
    check_name("collection", request.collection)
    page, next_after = await context.store.folders.importer.list_page(
        request.as_source(), request.after
    )
    documents = list(map(ImportedDocument.model_validate, page))
    return ImportedPage(documents=documents, next_after=next_after)


@operation(Access.WRITE)
async def prune_imported(request: PruneImported, context: OperationContext) -> PruneResult:
    """Delete imported documents whose files are gone or ignored, and hide the latter's history."""
    ignored_by_key = dict.fromkeys(request.gone, False) | dict.fromkeys(request.ignored, True)
    write.check_batch(request.collection, len(ignored_by_key), context)
    importer = context.store.folders.importer
    deleted, edited, shared = await importer.prune(
        request.as_source(), ignored_by_key, context.caller.author
    )
    return PruneResult(deleted=deleted, edited=edited, shared=shared)


@operation(Access.WRITE_ONLY)
async def ingest_documents(request: IngestDocuments, context: OperationContext) -> IngestResult:
    """Add or replace many scraped pages, recording each one's source URL and time as meta."""
    started = time.perf_counter()
    collection, options = request.collection, request.options or IngestOptions()
    write.check_batch(collection, len(request.documents), context)
    if options.skip_duplicates and not context.caller.rights.may_read(collection):
        raise Forbidden(
            "forbidden: skipping duplicates reveals what is stored, so it needs a grant to read"
        )
    puts = await _build_puts(request.documents, collection, options, context)
    results = await write.write_batch(puts, context)
    summary = write.BatchSummary.from_results(results)
    if options.auto_configure_collection and summary.succeeded:
        scraping = {"type": "scraping"}
        await context.store.collection_configs.configure(
            collection, lambda old: scraping if old is None else old
        )
    errors = [
        f"doc[{index}]{_format_key(put)}: {result}"
        for index, (put, result) in enumerate(zip(puts, results, strict=True))
        if isinstance(result, Failure)
    ]
    warnings = [
        *no_effect_warnings([options], _OPTIONS_WITHOUT_EFFECT),
        *no_effect_warnings(request.documents, _FIELDS_WITHOUT_EFFECT),
        *summary.warnings,
    ]
    return IngestResult(
        added=summary.added,
        updated=summary.updated,
        skipped=summary.unchanged,
        failed=summary.failed,
        errors=errors or None,
        warnings=warnings or None,
        collection=collection,
        duration_ms=round((time.perf_counter() - started) * 1000),
    )


async def _import(
    request: ImportRequest, puts: Sequence[Put | Failure], context: OperationContext
) -> ImportResult:
    results = await context.store.folders.importer.store(
        request.as_source(), puts, context.caller.author
    )
    written = [stored for stored in results if not (stored.error or stored.is_kept)]
    kinds, indexed = Counter(stored.kind for stored in written), list(enumerate(results))
    return ImportResult(
        added=kinds[ChangeKind.ADDED],
        updated=kinds[ChangeKind.UPDATED],
        unchanged=kinds[None],
        kept=[index for index, stored in indexed if stored.is_kept],
        errors={index: stored.error for index, stored in indexed if stored.error},
        warnings={index: stored.warning for index, stored in indexed if stored.warning},
    )


async def _build_puts(
    pages: Sequence[ScrapedPage], collection: str, options: IngestOptions, context: OperationContext
) -> list[Put | Failure]:
    urls: dict[tuple[str, str], str] = {}

    def to_put(page: ScrapedPage) -> Put | Failure:
        if not (key := page.key or key_from_url(page.url)):
            return Invalid("cannot derive key (provide key or url)")
        first_url = urls.setdefault((key, page.lang or context.settings.fts_default_lang), page.url)
        if not page.key and first_url != page.url:
            return Conflict(
                f"its URL gives the key {key[:_QUOTED_LENGTH]!r}, which an earlier page of the "
                "batch has: give it a key of its own"
            )
        scraped_at = str(page.scraped_at) if page.scraped_at > 0 else ""
        source = {"source_url": page.url, "scraped_at": scraped_at, "scraper": page.scraper}
        return Put(
            DocumentRef(collection, key, page.lang),
            (page.content_md or "").encode(),
            page.meta | {name: [value] for name, value in source.items() if value},
            normalize_ttl(page.ttl),
            page.expected_revision,
            skip_same_text=options.skip_duplicates,
            text_omitted=page.content_md is None,
        )

    return await map_cooperatively(to_put, pages)


def _format_key(put: Put | Failure) -> str:
    return f" ({put.ref.key[:_QUOTED_LENGTH]})" if isinstance(put, Put) else ""
