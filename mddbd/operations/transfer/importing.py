"""Bringing documents up to date with files, or with an export."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_core import PydanticCustomError

from mddbd.operations.documents import batches
from mddbd.operations.fields import (
    Collection,
    Key,
    Lang,
    Mark,
    MetaField,
)
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from storage.collections.importing import Source
from storage.concurrency.offload import map_in_turns
from storage.documents import Address, ChangeKind, check_name
from storage.errors import Failure, Invalid
from storage.folders.origins import UNKNOWN_SOURCE
from storage.writes import KEEP, Put, Times

_YEAR_5138 = 10**11


def _as_seconds(value: object) -> object:
    if not isinstance(value, int | float):
        return value
    if value >= _YEAR_5138:
        raise PydanticCustomError("time", "should be Unix seconds, and seems to be milliseconds")
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Time = Annotated[int | None, Mark.BLANK_IS_ABSENT, Field(ge=1), BeforeValidator(_as_seconds)]


class FromSource(Request):
    collection: Collection
    source: str = Field(UNKNOWN_SOURCE, description="Names the folder or file being imported.")
    lang: Lang = None
    overwrite: bool = Field(False, description="Replace or delete edits made through the API.")

    def as_source(self) -> Source:
        return Source(self.source, self.collection, self.lang, self.overwrite)


class ImportFiles(FromSource):
    texts: dict[str, str] = Field(description="The text of each file, by key.")


class Exported(Request):
    """A line of an export."""

    key: Key
    lang: Lang = None
    content_md: str
    meta: MetaField = Field(default_factory=dict)
    added_at: _Time = None
    updated_at: _Time = None
    expires_at: _Time = None


class ImportDocuments(FromSource):
    documents: list[Exported]


class ListImported(FromSource):
    after: str = Field("", description="The `next_after` of the previous page.")


class PruneImported(FromSource):
    gone: list[str] = Field([], description="The keys whose files are gone.")
    ignored: list[str] = Field([], description="The keys whose files are ignored.")


class Imported(Result):
    added: int
    updated: int
    unchanged: int
    kept: list[int]
    """The places in the request of the documents whose changes through the API stand."""
    errors: dict[int, str]
    """By the document's place in the request, as are the warnings."""
    warnings: dict[int, str]


class ImportedDocument(Result):
    key: str
    is_live: bool
    is_source_known: bool


class ImportedPage(Result):
    documents: list[ImportedDocument]
    next_after: str | None


class PrunedImports(Result):
    deleted: list[str]
    edited: list[str]
    shared: dict[str, str]
    """The keys that another source also has, each with that source."""


@operation(Access.WRITE)
async def import_files(request: ImportFiles, scope: Scope) -> Imported:
    """Bring documents up to date with their files, keeping their explicit meta and their TTL."""
    batches.check_batch(request.collection, len(request.texts), scope)
    puts = [
        Put(
            Address(request.collection, key, request.lang),
            text.encode(),
            meta=KEEP,
            ttl=KEEP,
            skip_unchanged=True,
        )
        for key, text in request.texts.items()
    ]
    return await _imported(request, puts, scope)


@operation(Access.WRITE)
async def import_documents(request: ImportDocuments, scope: Scope) -> Imported:
    """Make documents as an export has them, with their times."""
    collection = request.collection
    batches.check_batch(collection, len(request.documents), scope)

    def put_of(each: Exported) -> Put | Failure:
        if each.expires_at and collection in scope.store.folders:
            return Invalid(
                f"a document in {collection!r} lasts as its file does, and cannot expire"
            )
        times = Times(each.added_at or each.updated_at, each.updated_at, each.expires_at)
        address, text = (
            Address(collection, each.key, each.lang or request.lang),
            each.content_md.encode(),
        )
        return Put(
            address, text, each.meta, skip_unchanged=True, times=times, verbatim=bool(each.lang)
        )

    return await _imported(request, await map_in_turns(put_of, request.documents), scope)


@operation(Access.READ)
async def list_imported(request: ListImported, scope: Scope) -> ImportedPage:
    """List the documents that were imported from a source, or from an unrecorded one."""
    check_name("collection", request.collection)
    page, next_after = await scope.store.folders.importer.page(request.as_source(), request.after)
    documents = [ImportedDocument(**imported._asdict()) for imported in page]
    return ImportedPage(documents=documents, next_after=next_after)


@operation(Access.WRITE)
async def prune_imported(request: PruneImported, scope: Scope) -> PrunedImports:
    """Delete imported documents whose files are gone or ignored, and hide the latter's history."""
    lost = dict.fromkeys(request.gone, False) | dict.fromkeys(request.ignored, True)
    batches.check_batch(request.collection, len(lost), scope)
    importer = scope.store.folders.importer
    deleted, edited, shared = await importer.prune(request.as_source(), lost, scope.caller.author)
    return PrunedImports(deleted=deleted, edited=edited, shared=shared)


async def _imported(request: FromSource, puts: Sequence[Put | Failure], scope: Scope) -> Imported:
    results = await scope.store.folders.importer.store(
        request.as_source(), puts, scope.caller.author
    )
    written = [stored for stored in results if not (stored.error or stored.is_kept)]
    kinds, placed = Counter(stored.kind for stored in written), list(enumerate(results))
    return Imported(
        added=kinds[ChangeKind.ADDED],
        updated=kinds[ChangeKind.UPDATED],
        unchanged=kinds[None],
        kept=[index for index, stored in placed if stored.is_kept],
        errors={index: stored.error for index, stored in placed if stored.error},
        warnings={index: stored.warning for index, stored in placed if stored.warning},
    )
