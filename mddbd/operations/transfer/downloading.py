"""Storing what is at a URL as a document."""

from typing import Annotated

from pydantic import Field

from mddbd.operations.documents.writing import (
    Written,
    earlier_attempt,
    replaced,
    warnings_of,
    write_one,
    written,
)
from mddbd.operations.fields import (
    Collection,
    ExpectedRevision,
    Lang,
    Mark,
    MetaField,
    Ttl,
    lifetime,
)
from mddbd.operations.operation import Access, Request, Scope, operation
from mddbd.outbound import fetching
from mddbd.outbound.urls import checked_url, key_in
from storage.documents import Address
from storage.errors import Failure, Invalid
from storage.writes import Put


class ImportUrl(Request):
    collection: Collection
    url: str = Field(max_length=8192, description="The http or https URL to fetch.")
    key: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, description="Default: the URL's last segment, without its extension."
    )
    lang: Lang = None
    meta: MetaField = Field({}, description="Names and values to file it under.")
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None


@operation(Access.WRITE_ONLY)
async def import_url(request: ImportUrl, scope: Scope) -> Written:
    """Fetch a page or a file, and store it as Markdown."""
    url = checked_url(request.url)
    key = request.key or key_in(str(url))
    if not key:
        raise Invalid("cannot derive key: the URL has no path, so set key")
    address = Address(request.collection, key, request.lang)
    address.check()
    if made := await earlier_attempt(scope):  # The page may have changed or gone since.
        return written(made)
    converter = scope.converter
    with converter.place():
        source = await fetching.fetch(url, scope.settings)
    try:
        converted = await converter.convert(source)
    except Failure as failure:
        raise type(failure)(f"the fetched {source.format} file: {failure}") from None
    meta = {"source_url": [str(url.with_user(None))]} | request.meta
    text, ttl = converted.markdown.encode(), lifetime(request.ttl)
    # An empty response is far more often a server's fault than a wish to erase the document.
    put = Put(address, text, meta, ttl, request.expected_revision, text_omitted=not text.strip())
    outcome = await write_one(put, scope)
    warnings = [*converted.warnings, *(warnings_of(outcome) or ())]
    return Written.of(
        outcome.document,
        content_md=converted.markdown,
        replaced=replaced(outcome),
        warnings=warnings or None,
    )
