"""Attachments: the images, PDFs and media that documents link to, and which files can be one."""

import unicodedata
from typing import NamedTuple

from storage.documents import check_name
from storage.errors import Invalid

PART_BYTES = 1024 * 1024
"""The size of the parts in which content is stored and streamed. Stored content depends on it."""

MEDIA_TYPES = {
    "apng": "image/apng",
    "avif": "image/avif",
    "bmp": "image/bmp",
    "gif": "image/gif",
    "heic": "image/heic",
    "ico": "image/vnd.microsoft.icon",
    "jfif": "image/jpeg",
    "jpeg": "image/jpeg",
    "jpg": "image/jpeg",
    "png": "image/png",
    "svg": "image/svg+xml",
    "tif": "image/tiff",
    "tiff": "image/tiff",
    "webp": "image/webp",
    "pdf": "application/pdf",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "m4a": "audio/mp4",
    "mp3": "audio/mpeg",
    "oga": "audio/ogg",
    "ogg": "audio/ogg",
    "opus": "audio/ogg",
    "wav": "audio/wav",
    "3gp": "video/3gpp",
    "m4v": "video/mp4",
    "mkv": "video/matroska",
    "mov": "video/quicktime",
    "mp4": "video/mp4",
    "ogv": "video/ogg",
    "webm": "video/webm",
}
"""The allow-list of file extensions. No other file is stored or served as an attachment."""


class Attachment(NamedTuple):
    """One version of an attachment."""

    key: str
    size: int
    version: str
    """An opaque string that changes whenever the content does."""
    source: str | None = None
    """The import that supplied it, if one did."""


def media_type_of(path: str) -> str | None:
    """Return the media type of a path's extension, or None if it cannot be an attachment."""
    _, dot, extension = path.rpartition(".")
    return MEDIA_TYPES.get(extension.lower()) if dot else None


def attachment_name(path: str) -> str:
    """Return the link name of an attachment: its file name, case-folded and in NFC."""
    return unicodedata.normalize("NFC", path.rpartition("/")[2].casefold())


def check_key(key: str) -> None:
    """Raise unless an attachment can be stored under the key."""
    check_name("key", key)
    if not media_type_of(key):
        raise Invalid(f"an attachment's key must end in one of .{', .'.join(MEDIA_TYPES)}")
    if any(name[:1] in ("", ".") for name in key.split("/")):
        raise Invalid(
            "an attachment's key must be a relative path in which no name starts with a dot"
        )
