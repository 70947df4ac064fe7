"""Storing files as documents.

Storing what is at a URL as a document.
"""

import asyncio
import base64
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Annotated

from pydantic import ConfigDict, Field

from mddbd import outbound
from mddbd.operations.base import Access, Mark, OperationContext, Request, Result, operation
from mddbd.operations.documents import write
from mddbd.operations.documents.write import (
    Written,
    earlier_attempt,
    replaced,
    warnings_of,
    write_one,
    written,
)
from mddbd.operations.fields import (
    Collection,
    DocumentView,
    ExpectedRevision,
    Lang,
    MetaField,
    Ttl,
    lifetime,
)
from mddbd.outbound import checked_url, key_in
from storage.concurrency import INLINE_BYTES, map_cooperatively, offload_if
from storage.convert.formats import Source, format_of_file, is_converted
from storage.documents import DocumentRef, Put, WriteResult
from storage.errors import Conflict, Failure, Invalid, Overloaded, TooLarge

_QUOTED_LENGTH = 200


_Warnings = tuple[str, ...]

_Filename = Annotated[str, Field(max_length=4096, description="Its extension gives the format.")]


class File(Request):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    filename: _Filename

    content: bytes = Field(description="Its bytes.")


class _Upload(Request):
    collection: Collection

    key: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None,
        description="Default: the file's name in lower case, with no extension, - for a space.",
    )

    lang: Lang = None

    meta: MetaField = Field({}, description="Names and values to file it under.")

    ttl: Ttl = None

    expected_revision: ExpectedRevision = None


class UploadFile(_Upload):
    filename: _Filename

    content: str = Field(description="The file's bytes, in base64.")


class UploadFiles(_Upload):
    model_config = File.model_config

    files: list[File] = Field(description="Parts named file, files or files[].")

    max_size: Annotated[int | None, Mark.BLANK_IS_ABSENT] = Field(
        None, ge=1, description="Refuse a file of more bytes than this."
    )


class Uploaded(Result):
    key: str

    format: str

    converted: bool

    document: DocumentView

    replaced: bool | None

    warnings: list[str] | None


class Uploads(Result):
    added: int

    updated: int

    failed: int

    errors: list[str] | None

    results: list[Uploaded] | None


@operation(Access.WRITE_ONLY)
async def upload_file(request: UploadFile, context: OperationContext) -> Uploaded:
    """Store a file that is given in base64."""

    is_long = len(request.content) > INLINE_BYTES

    content = await offload_if(is_long, lambda: _from_base64(request.content))

    uploads = await _store(
        [File(filename=request.filename, content=content)], request, None, context
    )

    [uploaded] = uploads.results or []

    return uploaded


@operation(Access.WRITE_ONLY)
async def upload_files(request: UploadFiles, context: OperationContext) -> Uploads:
    """Store files as Markdown, converting other formats. They are sent as multipart/form-data."""

    if not request.files:
        raise Invalid(
            "no files uploaded: send each as a part named file, as curl -F file=@a.md does"
        )

    if request.key and len(request.files) > 1:
        raise Invalid("key names one document: leave it out, or upload one file at a time")

    return await _store(request.files, request, request.max_size, context)


async def _store(
    files: Sequence[File], request: _Upload, max_size: int | None, context: OperationContext
) -> Uploads:
    """The failure of a file that comes alone is raised."""

    write.check_batch(request.collection, len(files), context)

    puts, warnings = await _puts(files, request, max_size, context)

    outcomes = await write.write_each(puts, context)

    failures = [
        type(outcome)(f"{file.filename[:_QUOTED_LENGTH]}: {outcome}")
        for file, outcome in zip(files, outcomes, strict=True)
        if isinstance(outcome, Failure)
    ]

    if failures and len(files) == 1:
        raise failures[0]

    stored = [
        (put.text, outcome, warnings[put.address])
        for put, outcome in zip(puts, outcomes, strict=True)
        if isinstance(put, Put) and isinstance(outcome, WriteResult)
    ]

    # Encoding a longer answer would hold up every other request.

    with_texts = sum(len(text) for text, _, _ in stored) <= context.settings.max_document_bytes

    results = await map_cooperatively(lambda each: _uploaded(*each, with_text=with_texts), stored)

    summary = write.BatchSummary.from_results(outcomes)

    return Uploads(
        added=summary.added,
        updated=summary.updated,
        failed=summary.failed,
        errors=list(map(str, failures)) or None,
        results=results or None,
    )


async def _puts(
    files: Sequence[File], request: _Upload, max_size: int | None, context: OperationContext
) -> tuple[list[Put | Failure], dict[DocumentRef, _Warnings]]:
    """One file is converted at a time, so that an upload of many takes turns with others."""

    puts: list[Put | Failure] = []

    warnings: dict[DocumentRef, _Warnings] = {}

    room = context.settings.max_upload_bytes

    for file in files:
        try:
            put, noted = await _put_of(file, request, max_size, context)

            if put.address in warnings:
                raise Conflict(
                    f"an earlier file has the key {put.address.key!r}: rename one of them"
                )

            if puts and len(put.text) > room:
                raise TooLarge(
                    "as Markdown, it and the earlier files are larger than the limit of "
                    f"{context.settings.max_upload_bytes:,} bytes (MDDB_MAX_UPLOAD_BYTES)"
                )

        except Overloaded:
            raise  # Nothing is written, so the whole upload can be sent again.

        except Failure as failure:
            puts.append(failure)

        else:
            puts.append(put)

            warnings[put.address] = noted

            room -= len(put.text)

        await asyncio.sleep(0)

    return puts, warnings


async def _put_of(
    file: File, request: _Upload, max_size: int | None, context: OperationContext
) -> tuple[Put, _Warnings]:

    if max_size and len(file.content) > max_size:
        raise TooLarge(f"it is {len(file.content):,} bytes long, and maxSize is {max_size:,}")

    path = PureWindowsPath(file.filename.strip())  # It takes either kind of slash.

    format_name = format_of_file(path.suffix.lstrip("."))

    key = request.key or path.stem.strip().lower().replace(" ", "-")

    if not (request.key or key.strip(".")):
        raise Invalid("its name gives no key: set key")

    converted = await context.converter.convert(Source(format_name, file.content))

    meta = {"upload_format": [format_name], "upload_filename": [path.name]}

    if is_converted(format_name):
        meta["upload_converted"] = ["true"]

    put = Put(
        DocumentRef(request.collection, key, request.lang),
        converted.markdown.encode(),
        request.meta | meta,
        lifetime(request.ttl),
        request.expected_revision,
    )

    return put, converted.warnings


def _uploaded(
    text: bytes, outcome: WriteResult, warnings: _Warnings, *, with_text: bool
) -> Uploaded:

    document = outcome.document

    [format_name] = document.meta["upload_format"]

    return Uploaded(
        key=document.key,
        format=format_name,
        converted=is_converted(format_name),
        document=DocumentView.of(document, content_md=text.decode() if with_text else None),
        replaced=replaced(outcome),
        warnings=[*warnings, *(warnings_of(outcome) or ())] or None,
    )


def _from_base64(text: str) -> bytes:
    """Either alphabet, with or without padding and line breaks."""

    bare = "".join(text.split()).rstrip("=")

    try:
        return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars="-_", validate=True)

    except ValueError:
        raise Invalid("content is not base64: encode the file, or use add_document") from None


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
async def import_url(request: ImportUrl, context: OperationContext) -> Written:
    """Fetch a page or a file, and store it as Markdown."""

    url = checked_url(request.url)

    key = request.key or key_in(str(url))

    if not key:
        raise Invalid("cannot derive key: the URL has no path, so set key")

    address = DocumentRef(request.collection, key, request.lang)

    address.check()

    if made := await earlier_attempt(context):  # The page may have changed or gone since.
        return written(made)

    converter = context.converter

    with converter.place():
        source = await outbound.fetch(url, context.settings)

    try:
        converted = await converter.convert(source)

    except Failure as failure:
        raise type(failure)(f"the fetched {source.format} file: {failure}") from None

    meta = {"source_url": [str(url.with_user(None))]} | request.meta

    text, ttl = converted.markdown.encode(), lifetime(request.ttl)

    # An empty response is far more often a server's fault than a wish to erase the document.

    put = Put(address, text, meta, ttl, request.expected_revision, text_omitted=not text.strip())

    outcome = await write_one(put, context)

    warnings = [*converted.warnings, *(warnings_of(outcome) or ())]

    return Written.of(
        outcome.document,
        content_md=converted.markdown,
        replaced=replaced(outcome),
        warnings=warnings or None,
    )
