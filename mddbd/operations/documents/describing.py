"""Telling whether something has changed, without reading its text."""

from mddbd.operations.collections.configs import OfCollection
from mddbd.operations.fields import DocumentRequest
from mddbd.operations.lookups import hint_if_unknown, with_a_way_out
from mddbd.operations.operation import Access, Result, Scope, operation
from mddbd.operations.views import DocumentView
from storage.errors import NotFound
from storage.reading.reads import Selection


class Checksum(Result):
    collection: str
    checksum: str
    document_count: int
    hint: str | None = None


@operation(Access.READ)
async def get_document_meta(request: DocumentRequest, scope: Scope) -> DocumentView:
    """Show a document's meta, revision, size and times, without its text."""
    try:
        return DocumentView.of(await scope.store.documents.get(request.address, with_body=False))
    except NotFound as missing:
        raise await with_a_way_out(missing, request.address, scope) from None


@operation(Access.READ)
async def get_checksum(request: OfCollection, scope: Scope) -> Checksum:
    """Sum up every key, language, text and meta of a collection in 8 hex digits."""
    held = await scope.store.documents.collection_stats(Selection([request.collection]))
    checksum, count = (held[0].checksum, held[0].documents) if held else (0, 0)
    return Checksum(
        collection=request.collection,
        checksum=f"{checksum:08x}",
        document_count=count,
        hint=None if held else await hint_if_unknown(request.collection, scope),
    )
