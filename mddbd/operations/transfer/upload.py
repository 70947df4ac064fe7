"""Uploads and URL imports: storing a file as a Markdown document, or as an attachment."""

import asyncio
import base64
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Annotated, NamedTuple

from pydantic import Field

from mddbd import outbound
from mddbd.operations.attachments import BINARY_FIELDS, AttachmentView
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
from mddbd.operations.transfer.attachments import LOST_CONTENT_WARNING, Upload, store_uploads
from mddbd.outbound import key_from_url, parse_http_url
from storage.attachments import MEDIA_TYPES, media_type_of
from storage.concurrency import INLINE_BYTES, map_cooperatively, offload_if
from storage.convert.formats import (
    EXTENSIONS,
    SourceFile,
    find_format,
    is_converted,
    require_format,
)
from storage.documents import DOCUMENT_EXTENSIONS, ChangeKind, DocumentRef, Put, WriteResult
from storage.errors import Conflict, Failure, Invalid, Overloaded, TooLarge

_QUOTED_LENGTH = 200

_Warnings = tuple[str, ...]
_Filename = Annotated[
    str, Field(max_length=4096, description="The file's name. Its extension gives the format.")
]


class FilePart(Request):
    model_config = BINARY_FIELDS

    filename: _Filename
    content: bytes = Field(description="The file's bytes.")


class _UploadOptions(Request):
    collection: Collection
    key: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None,
        description=(
            "Default: the file's name in lower case, with no extension, - for a space. An "
            "attachment keeps its name."
        ),
    )
    lang: Lang = None
    meta: MetaField = Field({}, description="Meta: names, each with its values.")
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None
    convert: bool = Field(True, description="false: store a PDF only as an attachment.")


class UploadFile(_UploadOptions):
    filename: _Filename
    content: str = Field(description="The file's bytes, in base64.")


class UploadFiles(_UploadOptions):
    model_config = BINARY_FIELDS

    files: list[FilePart] = Field(description="Parts named file, files or files[].")
    max_size: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, ge=1, description="Reject a file larger than this many bytes."
    )


class UploadedFile(Result):
    key: str
    format: str
    converted: bool
    document: DocumentView | None
    """The document, unless the file was stored only as an attachment."""
    attachment: AttachmentView | None = None
    replaced: bool | None
    warnings: list[str] | None


class _Stored(NamedTuple):
    file: UploadedFile
    is_new: bool


class UploadResult(Result):
    added: int
    updated: int
    failed: int
    errors: list[str] | None
    results: list[UploadedFile] | None


class GetUploadFormats(Request):
    collection: Collection


class UploadFormats(Result):
    """File extensions, without their dot."""

    documents: list[str]
    attachments: list[str]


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
    """Store a base64-encoded file as Markdown, or as an attachment."""
    is_long = len(request.content) > INLINE_BYTES
    content = await offload_if(is_long, lambda: decode_base64(request.content))
    uploads = await _store_files(
        [FilePart(filename=request.filename, content=content)], request, None, context
    )
    [uploaded] = uploads.results or []
    return uploaded


@operation(Access.WRITE_ONLY)
async def upload_files(request: UploadFiles, context: OperationContext) -> UploadResult:
    """Store multipart/form-data files: documents as Markdown, and media as attachments."""
    if not request.files:
        raise Invalid(
            "no files uploaded: send each as a part named file, as curl -F file=@a.md does"
        )
    if request.key and len(request.files) > 1:
        raise Invalid("key names one document: leave it out, or upload one file at a time")
    return await _store_files(request.files, request, request.max_size, context)


@operation(Access.READ)
async def get_upload_formats(request: GetUploadFormats, context: OperationContext) -> UploadFormats:
    """List the kinds of file that a collection stores under their own names."""
    if request.collection in context.store.folders:
        extensions = [extension.lstrip(".") for extension in DOCUMENT_EXTENSIONS]
        return UploadFormats(documents=extensions, attachments=[])
    return UploadFormats(documents=list(EXTENSIONS), attachments=list(MEDIA_TYPES))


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
    """Store the documents, and then the attachments. One file's failure is raised, not listed."""
    write.check_batch(request.collection, len(files), context)
    outcomes: dict[int, _Stored | Failure] = {
        index: TooLarge(f"it is {len(file.content):,} bytes long, and maxSize is {max_size:,}")
        for index, file in enumerate(files)
        if max_size and len(file.content) > max_size
    }
    accepted = {index: file for index, file in enumerate(files) if index not in outcomes}
    documents = {
        index: file for index, file in accepted.items() if not _is_attachment_only(file, request)
    }
    stored = await _store_documents(list(documents.values()), request, context)
    outcomes.update(zip(documents, stored, strict=True))
    outcomes |= await _store_attachments(accepted, outcomes, request, context)

    failures, successes = [], []
    for index, file in enumerate(files):
        if isinstance(outcome := outcomes[index], Failure):
            message = f"{file.filename[:_QUOTED_LENGTH]}: {outcome}"
            failures.append(type(outcome)(message, outcome.retry_after, outcome.details))
        else:
            successes.append(outcome)
    if failures and len(files) == 1:
        raise failures[0]
    added = sum(success.is_new for success in successes)
    return UploadResult(
        added=added,
        updated=len(successes) - added,
        failed=len(failures),
        errors=list(map(str, failures)) or None,
        results=[success.file for success in successes] or None,
    )


async def _store_documents(
    files: Sequence[FilePart], request: _UploadOptions, context: OperationContext
) -> list[_Stored | Failure]:
    puts, warnings = await _convert_files(files, request, context)
    results = await write.write_batch(puts, context)
    # Encoding a longer response would block every other request.
    total = sum(len(put.text) for put in puts if isinstance(put, Put))
    with_texts = total <= context.settings.max_document_bytes

    def describe(written: tuple[Put | Failure, WriteResult | Failure]) -> _Stored | Failure:
        put, result = written
        if isinstance(result, Failure):
            return result
        assert isinstance(put, Put)
        file = _to_uploaded_file(put.text, result, warnings[put.ref], with_text=with_texts)
        return _Stored(file, result.kind is ChangeKind.ADDED)

    return await map_cooperatively(describe, zip(puts, results, strict=True))


async def _store_attachments(
    files: Mapping[int, FilePart],
    converted: Mapping[int, _Stored | Failure],
    request: _UploadOptions,
    context: OperationContext,
) -> dict[int, _Stored | Failure]:
    """Store the images and media. A PDF is converted, and also stored if a document links to it."""
    uploads = {
        index: Upload(_attachment_key(file, request), file.content, index in converted)
        for index, file in files.items()
        if media_type_of(file.filename.strip()) and not isinstance(converted.get(index), Conflict)
    }
    outcomes: dict[int, _Stored | Failure] = {}
    may_replace = request.expected_revision != 0
    results = await store_uploads(request.collection, uploads, context, may_replace=may_replace)
    for index, stored in results.items():
        conversion = converted.get(index)
        if isinstance(stored, Failure):
            if isinstance(conversion, _Stored):
                _add_warning(conversion.file, f"the file itself was not stored: {stored}")
            else:
                outcomes[index] = conversion or stored
        elif isinstance(conversion, _Stored):
            conversion.file.attachment = stored.attachment
            if stored.has_lost_content:
                _add_warning(conversion.file, LOST_CONTENT_WARNING)
        else:
            file = UploadedFile(
                key=stored.attachment.key,
                format=_extension(files[index]),
                converted=False,
                document=None,
                attachment=stored.attachment,
                replaced=stored.was_replaced or None,
                warnings=None,
            )
            if conversion:
                _add_warning(file, f"it was stored only as an attachment: {conversion}")
            if stored.has_lost_content:
                _add_warning(file, LOST_CONTENT_WARNING)
            if not stored.is_linked and context.caller.rights.may_read(request.collection):
                _add_warning(file, f"{file.key!r} is not served until a document links to it")
            outcomes[index] = _Stored(file, not stored.was_replaced)
    return outcomes


def _add_warning(file: UploadedFile, warning: str) -> None:
    file.warnings = [*(file.warnings or ()), warning]


def _extension(file: FilePart) -> str:
    return PureWindowsPath(file.filename.strip()).suffix.lstrip(".").lower()


def _is_attachment_only(file: FilePart, request: _UploadOptions) -> bool:
    extension = _extension(file)
    return extension in MEDIA_TYPES and not (request.convert and find_format(extension))


def _attachment_key(file: FilePart, request: _UploadOptions) -> str:
    """Return the given key, or else the file's name, with its folders if it is a relative path."""
    path = PureWindowsPath(file.filename.strip())
    if request.key and (_is_attachment_only(file, request) or media_type_of(request.key)):
        return request.key
    return path.name if path.anchor or ".." in path.parts else path.as_posix()


async def _convert_files(
    files: Sequence[FilePart], request: _UploadOptions, context: OperationContext
) -> tuple[list[Put | Failure], dict[DocumentRef, _Warnings]]:
    """Convert one file at a time, so that a large upload does not starve other requests."""
    puts: list[Put | Failure] = []
    warnings: dict[DocumentRef, _Warnings] = {}
    remaining = context.settings.max_upload_bytes
    for file in files:
        try:
            put, conversion_warnings = await _convert_file(file, request, context)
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
    file: FilePart, request: _UploadOptions, context: OperationContext
) -> tuple[Put, _Warnings]:
    path = PureWindowsPath(file.filename.strip())  # It takes either kind of slash.
    format_name = require_format(path.suffix.lstrip("."))
    key = request.key or path.stem.strip().lower().replace(" ", "-")
    if key.isspace():
        raise Invalid("key must not be only spaces")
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


def decode_base64(text: str) -> bytes:
    """Decode standard or URL-safe base64, with or without padding and line breaks."""
    bare = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars="-_", validate=True)
    except ValueError:
        raise Invalid("content is not base64: encode the file, or use add_document") from None
