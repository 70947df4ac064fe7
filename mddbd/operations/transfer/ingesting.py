"""Taking in the pages that a scraper has fetched."""

import time
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from mddbd.operations.documents import batches
from mddbd.operations.fields import (
    MAX_INTEGER,
    Collection,
    EmptyListIsEmptyObject,
    ExpectedRevision,
    Lang,
    MetaField,
    Ttl,
    lifetime,
    without_effect,
)
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from mddbd.outbound.urls import key_in
from storage.concurrency.offload import map_in_turns
from storage.documents import Address, ChangeKind
from storage.errors import Conflict, Failure, Forbidden, Invalid
from storage.writes import Put

_QUOTED_LENGTH = 200
_OPTIONS_WITHOUT_EFFECT = {
    "skip_embeddings": "no write waits for an embedding",
    "skip_fts": "every write is indexed",
    "skip_webhooks": "every write is in the change log",
    "save_revision": "every write saves a revision",
}
_FIELDS_WITHOUT_EFFECT = {
    "extract_frontmatter": "front matter always becomes meta, and stays in the text"
}


class Page(Request):
    url: str = Field("", description="Where it came from. It is never fetched.")
    key: str = Field("", description="Default: the URL's last segment, without its extension.")
    lang: Lang = None
    content_md: str | None = Field(None, description="The whole Markdown text.")
    meta: MetaField = Field(default_factory=dict, description="Names and values to file it under.")
    scraped_at: int = Field(0, le=MAX_INTEGER, description="When, in Unix seconds.")
    scraper: str = Field("", description="What fetched it.")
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


class Ingest(Request):
    collection: Collection
    documents: list[Page] = Field([], fail_fast=True, description="The pages to add or replace.")
    options: Annotated[IngestOptions | None, EmptyListIsEmptyObject] = Field(
        None, description="Whether to skip duplicates, and to configure the collection."
    )


class Ingested(Result):
    added: int
    updated: int
    skipped: int
    failed: int
    errors: list[str] | None
    warnings: list[str] | None
    collection: str
    duration_ms: int


@operation(Access.WRITE_ONLY)
async def ingest_documents(request: Ingest, scope: Scope) -> Ingested:
    """Add or replace many scraped pages, with where and when each was fetched as meta."""
    started = time.perf_counter()
    collection, options = request.collection, request.options or IngestOptions()
    batches.check_batch(collection, len(request.documents), scope)
    if options.skip_duplicates and not scope.caller.rights.may_read(collection):
        raise Forbidden(
            "forbidden: skipping duplicates tells what is stored, so it needs a grant to read"
        )
    puts = await _puts(request.documents, collection, options, scope)
    outcomes = await batches.write_each(puts, scope)
    kinds = batches.kinds_of(outcomes)
    if options.auto_configure_collection and kinds:
        scraping = {"type": "scraping"}
        await scope.store.setups.configure(collection, lambda old: scraping if old is None else old)
    errors = [
        f"doc[{index}]{_naming(put)}: {outcome}"
        for index, (put, outcome) in enumerate(zip(puts, outcomes, strict=True))
        if isinstance(outcome, Failure)
    ]
    warnings = [
        *without_effect([options], _OPTIONS_WITHOUT_EFFECT),
        *without_effect(request.documents, _FIELDS_WITHOUT_EFFECT),
        *batches.batch_write_warnings(outcomes),
    ]
    return Ingested(
        added=kinds[ChangeKind.ADDED],
        updated=kinds[ChangeKind.UPDATED],
        skipped=kinds[None],
        failed=len(errors),
        errors=errors or None,
        warnings=warnings or None,
        collection=collection,
        duration_ms=round((time.perf_counter() - started) * 1000),
    )


async def _puts(
    pages: Sequence[Page], collection: str, options: IngestOptions, scope: Scope
) -> list[Put | Failure]:
    urls: dict[tuple[str, str], str] = {}

    def put_of(page: Page) -> Put | Failure:
        if not (key := page.key or key_in(page.url)):
            return Invalid("cannot derive key (provide key or url)")
        first_url = urls.setdefault((key, page.lang or scope.settings.fts_default_lang), page.url)
        if not page.key and first_url != page.url:
            return Conflict(
                f"its URL gives the key {key[:_QUOTED_LENGTH]!r}, which an earlier page of the "
                "batch has: give it a key of its own"
            )
        scraped_at = str(page.scraped_at) if page.scraped_at > 0 else ""
        source = {"source_url": page.url, "scraped_at": scraped_at, "scraper": page.scraper}
        return Put(
            Address(collection, key, page.lang),
            (page.content_md or "").encode(),
            page.meta | {name: [value] for name, value in source.items() if value},
            lifetime(page.ttl),
            page.expected_revision,
            skip_same_text=options.skip_duplicates,
            text_omitted=page.content_md is None,
        )

    return await map_in_turns(put_of, pages)


def _naming(put: Put | Failure) -> str:
    return f" ({put.address.key[:_QUOTED_LENGTH]})" if isinstance(put, Put) else ""
