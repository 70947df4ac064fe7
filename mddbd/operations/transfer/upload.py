"""Uploads and URL imports: converting a file to Markdown and storing it as a document."""

import asyncio
import base64
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Annotated

from pydantic import ConfigDict, Field

from mddbd import outbound
from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.documents import write
from mddbd.operations.documents.write import (
    WrittenDocument,
    find_previous_result,
    format_warnings,
    to_written_document,
    was_replaced,
    write_one,
)
from mddbd.operations.fields import (
    Collection,
    DocumentView,
    ExpectedRevision,
    Lang,
    MetaField,
    Ttl,
    normalize_ttl,
)
from mddbd.outbound import key_from_url, parse_http_url
from storage.concurrency import INLINE_BYTES, map_cooperatively, offload_if
from storage.convert.formats import SourceFile, is_converted, require_format
from storage.documents import DocumentRef, Put, WriteResult
from storage.errors import Conflict, Failure, Invalid, Overloaded, TooLarge

_QUOTED_LENGTH = 200

_Warnings = tuple[str, ...]
_Filename = Annotated[
    str, Field(max_length=4096, description="The file's name. Its extension gives the format.")
]


class FilePart(Request):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    filename: _Filename
    content: bytes = Field(description="The file's bytes.")


class _UploadOptions(Request):
    collection: Collection
    key: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None,
        description="Default: the file's name in lower case, with no extension, - for a space.",
    )
    lang: Lang = None
    meta: MetaField = Field({}, description="Meta: names, each with its values.")
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None


class UploadFile(_UploadOptions):
    filename: _Filename
    content: str = Field(description="The file's bytes, in base64.")


class UploadFiles(_UploadOptions):
    model_config = FilePart.model_config

    files: list[FilePart] = Field(description="Parts named file, files or files[].")
    max_size: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, ge=1, description="Reject a file larger than this many bytes."
    )


class UploadedFile(Result):
    key: str
    format: str
    converted: bool
    document: DocumentView
    replaced: bool | None
    warnings: list[str] | None


class UploadResult(Result):
    added: int
    updated: int
    failed: int
    errors: list[str] | None
    results: list[UploadedFile] | None


class ImportUrl(Request):
    collection: Collection
    url: str = Field(max_length=8192, description="The http or https URL to fetch.")
    key: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="Default: the URL's last segment, without its extension."
    )
    lang: Lang = None
    meta: MetaField = Field({}, description="Meta: names, each with its values.")
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None


@operation(Access.WRITE_ONLY)
async def upload_file(request: UploadFile, context: OperationContext) -> UploadedFile:
    """Store a base64-encoded file as Markdown."""
    is_long = len(request.content) > INLINE_BYTES
    content = await offload_if(is_long, lambda: _decode_base64(request.content))
    uploads = await _store_files(
        [FilePart(filename=request.filename, content=content)], request, None, context
    )
    [uploaded] = uploads.results or []
    return uploaded


@operation(Access.WRITE_ONLY)
async def upload_files(request: UploadFiles, context: OperationContext) -> UploadResult:
    """Store files as Markdown, converting other formats. They are sent as multipart/form-data."""
    if not request.files:
        raise Invalid(
            "no files uploaded: send each as a part named file, as curl -F file=@a.md does"
        )
    if request.key and len(request.files) > 1:
        raise Invalid("key names one document: leave it out, or upload one file at a time")
    return await _store_files(request.files, request, request.max_size, context)


@operation(Access.WRITE_ONLY)
async def import_url(request: ImportUrl, context: OperationContext) -> WrittenDocument:
    """Fetch a page or a file, and store it as Markdown."""
    url = parse_http_url(request.url)
    key = request.key or key_from_url(str(url))
    if not key:
        raise Invalid("cannot derive key: the URL has no path, so set key")
    ref = DocumentRef(request.collection, key, request.lang)
    ref.check()
    if previous := await find_previous_result(context):  # The page may have changed or gone since.
        return to_written_document(previous)
    converter = context.converter
    with converter.queue_slot():
        source = await outbound.fetch(url, context.settings)
    try:
        converted = await converter.convert(source)
    except Failure as failure:
        raise type(failure)(f"the fetched {source.format} file: {failure}") from None
    meta = {"source_url": [str(url.with_user(None))]} | request.meta
    text, ttl = converted.markdown.encode(), normalize_ttl(request.ttl)
    # An empty response is far more often a server error than an intent to empty the document.
    put = Put(ref, text, meta, ttl, request.expected_revision, text_omitted=not text.strip())
    result = await write_one(put, context)
    warnings = [*converted.warnings, *(format_warnings(result) or ())]
    return WrittenDocument.from_document(
        result.document,
        content_md=converted.markdown,
        replaced=was_replaced(result),
        warnings=warnings or None,
    )


async def _store_files(
    files: Sequence[FilePart],
    request: _UploadOptions,
    max_size: int | None,
    context: OperationContext,
) -> UploadResult:
    """Convert and store files. If there is only one, its failure is raised, not listed."""
    write.check_batch(request.collection, len(files), context)
    puts, warnings = await _convert_files(files, request, max_size, context)
    write_results = await write.write_batch(puts, context)
    failures = [
        type(result)(f"{file.filename[:_QUOTED_LENGTH]}: {result}")
        for file, result in zip(files, write_results, strict=True)
        if isinstance(result, Failure)
    ]
    if failures and len(files) == 1:
        raise failures[0]
    stored = [
        (put.text, result, warnings[put.ref])
        for put, result in zip(puts, write_results, strict=True)
        if isinstance(put, Put) and isinstance(result, WriteResult)
    ]
    # Encoding a longer response would block every other request.
    with_texts = sum(len(text) for text, _, _ in stored) <= context.settings.max_document_bytes
    results = await map_cooperatively(
        lambda item: _to_uploaded_file(*item, with_text=with_texts), stored
    )
    summary = write.BatchSummary.from_results(write_results)
    return UploadResult(
        added=summary.added,
        updated=summary.updated,
        failed=summary.failed,
        errors=list(map(str, failures)) or None,
        results=results or None,
    )


async def _convert_files(
    files: Sequence[FilePart],
    request: _UploadOptions,
    max_size: int | None,
    context: OperationContext,
) -> tuple[list[Put | Failure], dict[DocumentRef, _Warnings]]:
    """Convert one file at a time, so that a large upload does not starve other requests."""
    puts: list[Put | Failure] = []
    warnings: dict[DocumentRef, _Warnings] = {}
    remaining = context.settings.max_upload_bytes
    for file in files:
        try:
            put, conversion_warnings = await _convert_file(file, request, max_size, context)
            if put.ref in warnings:
                raise Conflict(f"an earlier file has the key {put.ref.key!r}: rename one of them")
            if puts and len(put.text) > remaining:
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
            warnings[put.ref] = conversion_warnings
            remaining -= len(put.text)
        await asyncio.sleep(0)
    return puts, warnings


async def _convert_file(
    file: FilePart, request: _UploadOptions, max_size: int | None, context: OperationContext
) -> tuple[Put, _Warnings]:
    if max_size and len(file.content) > max_size:
        raise TooLarge(f"it is {len(file.content):,} bytes long, and maxSize is {max_size:,}")
    path = PureWindowsPath(file.filename.strip())  # It takes either kind of slash.
    format_name = require_format(path.suffix.lstrip("."))
    key = request.key or path.stem.strip().lower().replace(" ", "-")
    if not (request.key or key.strip(".")):
        raise Invalid("its name gives no key: set key")
    converted = await context.converter.convert(SourceFile(format_name, file.content))
    meta = {"upload_format": [format_name], "upload_filename": [path.name]}
    if is_converted(format_name):
        meta["upload_converted"] = ["true"]
    put = Put(
        DocumentRef(request.collection, key, request.lang),
        converted.markdown.encode(),
        request.meta | meta,
        normalize_ttl(request.ttl),
        request.expected_revision,
    )
    return put, converted.warnings


def _to_uploaded_file(
    text: bytes, result: WriteResult, warnings: _Warnings, *, with_text: bool
) -> UploadedFile:
    document = result.document
    [format_name] = document.meta["upload_format"]
    return UploadedFile(
        key=document.key,
        format=format_name,
        converted=is_converted(format_name),
        document=DocumentView.from_document(
            document, content_md=text.decode() if with_text else None
        ),
        replaced=was_replaced(result),
        warnings=[*warnings, *(format_warnings(result) or ())] or None,
    )


def _decode_base64(text: str) -> bytes:
    """Decode standard or URL-safe base64, with or without padding and line breaks."""
    bare = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars="-_", validate=True)
    except ValueError:
        raise Invalid("content is not base64: encode the file, or use add_document") from None
