"""Attachments: reading, listing and deleting the images, PDFs and media that documents link to.

An attachment is served only while a live document links to it.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import unquote

from pydantic import ConfigDict, Field

from config.settings import variable_name
from mddbd.operations.base import (
    Access,
    Caller,
    Database,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import Collection, Limit
from mddbd.operations.hints import folder_notice, hint_if_unknown
from mddbd.operations.response_budget import reserve
from storage import images
from storage.attachments import PART_BYTES, Attachment, attachment_name, media_type_of
from storage.convert.formats import SourceFile
from storage.db.engine import Transaction
from storage.documents import DocumentRef, check_name
from storage.errors import Conflict, Failure, Invalid, NotFound, Overloaded, TooLarge, Watched
from storage.folders.attachments import read_file
from storage.links.queries import LinkReader
from storage.read import attachments as tables
from storage.write import attachments as writes

BINARY_FIELDS = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
"""The config of a request or a result with bytes, which cross the RPC as base64."""

_MAX_IMAGE_SIDE = 8000
"""Model providers refuse a whole conversation that holds a wider or taller image."""
_MAX_CANDIDATES = 5
_TEXT_FORMATS = {"application/pdf": "pdf", "image/svg+xml": "txt"}
"""The media types that a model reads as text, each with the format that converts it."""


class AttachmentRequest(Request):
    collection: Collection
    key: str = Field(description="The attachment's key, such as images/logo.png.")


class GetAttachment(AttachmentRequest):
    key: str = Field(description="The attachment's key, or the target of a link to it.")
    document: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="The key of the document that has the link, to resolve it from there."
    )


class ReadAttachmentPart(AttachmentRequest):
    version: str = Field(description="The version that the earlier parts had.")
    place: int = Field(ge=0, description="The part's number, counting from 0.")


class ListAttachments(Request):
    collection: Collection
    after: str = Field("", description="The previous page's nextAfter.")
    limit: Limit = 100


class AttachmentView(Result):
    """An attachment, without its content."""

    collection: str
    key: str
    media_type: str
    size: int
    version: str

    @classmethod
    def from_attachment(cls, collection: str, attachment: Attachment) -> Self:
        return cls(
            collection=collection,
            key=attachment.key,
            media_type=media_type_of(attachment.key) or "",
            size=attachment.size,
            version=attachment.version,
        )


class AttachmentPart(Result):
    model_config = BINARY_FIELDS

    content: bytes


class ListedAttachment(Result):
    key: str
    media_type: str
    size: int | None
    """The size of a stored attachment. It is left out for a file of a watched folder."""
    is_linked: bool


class AttachmentList(Result):
    attachments: list[ListedAttachment]
    next_after: str | None
    hint: str | None


class AttachmentDeleted(Result):
    status: Literal["deleted"] = "deleted"
    collection: str
    key: str


class ImageContent(Result):
    """An image that a model can be shown."""

    model_config = BINARY_FIELDS

    media_type: str
    width: int
    height: int
    content: bytes


class ModelView(NamedTuple):
    """An attachment as a model gets it: as an image, as text, or as the reason for neither."""

    attachment: AttachmentView
    image: ImageContent | None = None
    text: str | None = None
    hint: str | None = None


@operation(Access.READ)
async def get_attachment(request: GetAttachment, context: OperationContext) -> AttachmentView:
    """Download an image, a PDF or a media file that a document links to."""
    collection = request.collection
    check_name("collection", collection)
    check_name("key", request.key)
    key = await _resolve(request, context)
    if key is None or not (found := await _read(collection, key, None, context)):
        raise await _explain_absence(request, context)
    return AttachmentView.from_attachment(collection, found[0])


@operation(Access.READ)
async def read_attachment_part(
    request: ReadAttachmentPart, context: OperationContext
) -> AttachmentPart:
    """Read one part of the attachment version that `get_attachment` returned."""
    return AttachmentPart(content=await _read_part(request, context))


@operation(Access.READ)
async def list_attachments(request: ListAttachments, context: OperationContext) -> AttachmentList:
    """List a collection's attachments, in the order of their keys."""
    collection, database = request.collection, context.store.reader
    check_name("collection", collection)
    if after := request.after:
        check_name("key", after)
    reader = await open_links(collection, context)
    listed: list[ListedAttachment] = []
    while len(listed) <= request.limit and (
        keys := await tables.list_keys(database, collection, after, request.limit + 1)
    ):
        linked = await reader.linked_attachments(keys)
        stored = await tables.load_stored(database, collection, keys)
        # A watched folder's other files are no part of the collection, so their names stay out.
        listed += [
            ListedAttachment(
                key=key,
                media_type=media_type_of(key) or "",
                size=stored[key].size if key in stored else None,
                is_linked=key in linked,
            )
            for key in keys
            if key in linked or key in stored
        ]
        after = keys[-1]
    page = listed[: request.limit]
    return AttachmentList(
        attachments=page,
        next_after=page[-1].key if len(listed) > len(page) else None,
        hint=None if page else await hint_if_unknown(collection, context),
    )


@operation(Access.WRITE, repeatable=False)
async def delete_attachment(
    request: AttachmentRequest, context: OperationContext
) -> AttachmentDeleted:
    """Permanently erase a stored attachment."""
    collection, key = request.collection, request.key
    DocumentRef(collection, key).check()

    async def delete(transaction: Transaction) -> None:
        if not await writes.delete(transaction, collection, [key]):
            check_not_watched(collection, context)
            raise NotFound(f"attachment not found: {key!r} in collection {collection!r}")

    await context.store.writer.run(delete)
    return AttachmentDeleted(collection=collection, key=key)


async def stream_content(
    attachment: AttachmentView, start: int, end: int, database: Database, caller: Caller
) -> AsyncIterator[bytes]:
    """Yield a range of an attachment's content, holding one part at a time."""
    for offset in range(start - start % PART_BYTES, end, PART_BYTES):
        part = await database.call(read_attachment_part, _part_at(attachment, offset), caller)
        yield part.content[max(start - offset, 0) : end - offset]


async def view_for_model(
    ref: DocumentRef, missing: NotFound, context: OperationContext
) -> ModelView:
    """Read the attachment that a missing document's key names, in a form that a model can use."""
    if not (paths := _spellings_of(ref.key)):
        raise missing
    try:
        request = GetAttachment(collection=ref.collection, key=ref.key)
        attachment = await get_attachment.perform(request, context)
    except NotFound as error:
        # A converted PDF is a document with its file's key, so both errors may apply.
        is_pdf = media_type_of(paths[0]) == "application/pdf"
        raise (NotFound(f"{missing}; {error}") if is_pdf else error) from None
    try:
        if text_format := _TEXT_FORMATS.get(attachment.media_type):
            content = await _read_whole(attachment, "max_attachment_bytes", context)
            converted = await context.converter.convert(SourceFile(text_format, content))
            hint = "; ".join(converted.warnings) or None
            return ModelView(attachment, text=converted.markdown, hint=hint)
        if attachment.media_type.startswith("image/"):
            content = await _read_whole(attachment, "mcp_max_image_bytes", context)
            return ModelView(attachment, image=_to_image(content))
        reason = "it is audio or video"
    except Overloaded:
        raise
    except Failure as failure:
        reason = str(failure)
    return ModelView(attachment, hint=f"GET /v1/attachment has the file, not shown here: {reason}")


async def open_links(collection: str, context: OperationContext) -> LinkReader:
    """Return a reader of a collection's links, once those of every document are current."""
    await context.store.rederiver.complete([collection])
    return context.store.link_reader(collection)


def check_not_watched(collection: str, context: OperationContext) -> None:
    if collection in context.store.folders:
        raise Watched(
            f"collection {collection!r} follows a folder or a repository, whose files are its "
            "attachments: add or remove the file there"
        )


async def _resolve(request: GetAttachment, context: OperationContext) -> str | None:
    """Return the key of the linked attachment that a key or a link's target names."""
    reader = await open_links(request.collection, context)
    source = None
    if request.document:
        ref = DocumentRef(request.collection, request.document)
        source = await context.store.documents.get(ref, with_body=False)
    for path in _spellings_of(request.key):
        if source:
            keys = list(filter(None, [await reader.resolve_attachment(path, source)]))
        else:
            names = [attachment_name(path)]
            named = await tables.find_keys(context.store.reader, request.collection, names)
            keys = [path] if path in named else named
        linked = await reader.linked_attachments(keys)
        if len(best := list(linked) if source else _closest_keys(path, linked)) > 1:
            listed = ", ".join(map(repr, best[:_MAX_CANDIDATES]))
            raise NotFound(
                f"{len(best):,} attachments match {request.key!r}: name one, as {listed}"
            )
        if best:
            return best[0]
    return None


def _spellings_of(target: str) -> list[str]:
    """Return the attachment paths that a link's target could mean, the most literal first."""
    bare = target.strip().removeprefix("!").removeprefix("[[").removesuffix("]]").strip("<>")
    for separator in "|#?":
        bare = bare.partition(separator)[0]
    paths = dict.fromkeys([target, bare.strip(), unquote(bare.strip())])
    return [path for path in paths if media_type_of(path) and "\0" not in path]


def _closest_keys(path: str, keys: set[str]) -> list[str]:
    """Return the keys that equal the path, or else those of which one ends with the other."""

    def fold(text: str) -> str:
        names = (name for name in text.split("/") if name not in ("", ".", ".."))
        return "".join(f"/{attachment_name(name)}" for name in names)

    wanted, folded = fold(path), {key: fold(key) for key in sorted(keys)}
    return (
        [key for key in folded if folded[key] == wanted]
        or [key for key in folded if folded[key].endswith(wanted)]
        or [key for key in folded if wanted.endswith(folded[key])]
    )


async def _read(
    collection: str, key: str, place: int | None, context: OperationContext
) -> tuple[Attachment, bytes | None] | None:
    """Describe an attachment, and read one part if asked. A watched folder's file comes first."""
    folder, database = context.store.folders.get(collection), context.store.reader
    if folder is not None:
        for path in dict.fromkeys(
            (await context.store.folders.find_attachment_file(folder, key), key)
        ):
            if await asyncio.to_thread(os.path.lexists, folder.tree.root / path):
                found = await asyncio.to_thread(read_file, folder.tree, path, place)
                return found and (found[0]._replace(key=key), found[1])
    if not (stored := (await tables.load_stored(database, collection, [key])).get(key)):
        return None
    if place is None:
        return stored, None
    return stored, await tables.read_part(database, collection, stored, place)


async def _read_part(request: ReadAttachmentPart, context: OperationContext) -> bytes:
    collection, key = request.collection, request.key
    DocumentRef(collection, key).check()
    reader = await open_links(collection, context)
    if key in await reader.linked_attachments([key]):
        await reserve(PART_BYTES)
        attachment, content = await _read(collection, key, request.place, context) or (None, None)
        if attachment and attachment.version == request.version and content:
            return content
    raise Conflict(f"the attachment {key!r} changed while it was being read: try again")


async def _read_whole(attachment: AttachmentView, setting: str, context: OperationContext) -> bytes:
    if attachment.size > (limit := getattr(context.settings, setting)):
        raise TooLarge(
            f"it is {attachment.size:,} bytes long, and the limit is {limit:,} "
            f"({variable_name(setting)})"
        )
    await reserve(max(attachment.size, PART_BYTES))
    offsets = range(0, attachment.size, PART_BYTES)
    return b"".join([await _read_part(_part_at(attachment, offset), context) for offset in offsets])


def _part_at(attachment: AttachmentView, offset: int) -> ReadAttachmentPart:
    return ReadAttachmentPart(
        collection=attachment.collection,
        key=attachment.key,
        version=attachment.version,
        place=offset // PART_BYTES,
    )


def _to_image(content: bytes) -> ImageContent:
    """The content decides the media type, since providers refuse an image that is mislabelled."""
    if not (header := images.read_header(content)):
        raise Invalid("its content is not PNG, JPEG, GIF or WebP, the formats that models accept")
    if max(header.width, header.height) > _MAX_IMAGE_SIDE:
        raise TooLarge(
            f"it is {header.width:,} by {header.height:,} pixels, and models accept "
            f"{_MAX_IMAGE_SIDE:,} on a side"
        )
    return ImageContent(**header._asdict(), content=content)


async def _explain_absence(request: GetAttachment, context: OperationContext) -> NotFound:
    collection = request.collection
    if not _spellings_of(request.key):
        hint: str | None = "only images, PDFs, audio and video are attachments"
    elif await tables.has_any(context.store.reader, collection):
        hint = folder_notice(collection, context)
    else:
        hint = await hint_if_unknown(collection, context)
        if not hint and collection not in context.store.folders:
            hint = "the collection has no attachments: import or upload the files"
    return NotFound(
        f"attachment not found: {request.key!r} in collection {collection!r}: "
        f"{hint or 'its file is missing or ignored, or no document links to it'}"
    )
