"""The file formats that can become documents, their detection by name, and link sanitizing."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from storage.documents import DOCUMENT_EXTENSIONS
from storage.errors import Invalid

_VERBATIM = (*(extension.lstrip(".") for extension in DOCUMENT_EXTENSIONS), "txt", "text")
"""The formats that are stored without conversion."""
FENCED: Mapping[str, str] = {"yaml": "yaml", "yml": "yaml", "log": "log", "lex": "lex"}
"""The formats that are wrapped in a code fence, each with the fence's language."""
PARSED: Mapping[str, str] = {
    "html": "html",
    "pdf": "pdf",
    **dict.fromkeys(("docx", "odt", "rtf"), "office"),
    **dict.fromkeys(("tex", "latex"), "latex"),
}
"""The formats that need a parser, each with the module of this package that converts it."""
MONOSPACE_FONT = re.compile(r"(?i)mono(?:space)?\b|courier|consol|menlo|monaco|\bcode\b")
"""Matches the name of a font in which people set code."""

_FORMATS = (*_VERBATIM, *FENCED, *PARSED)
_ALIASES = {"": "md", "htm": "html"}
EXTENSIONS = (*_FORMATS, *filter(None, _ALIASES))
"""The file extensions of all formats."""
_MEDIA_TYPES = {
    "application/pdf": "pdf",
    "application/rtf": "rtf",
    "application/vnd.oasis.opendocument.text": "odt",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/x-latex": "latex",
    "application/x-tex": "tex",
    "application/x-yaml": "yaml",
    "application/xhtml+xml": "html",
    "application/yaml": "yaml",
    "text/html": "html",
    "text/markdown": "md",
    "text/rtf": "rtf",
    "text/x-markdown": "md",
    "text/x-tex": "tex",
    "text/yaml": "yaml",
}
_UNSAFE_SCHEMES = ("data", "javascript", "vbscript")
_NEEDS_ESCAPING = re.compile(r"[\x00-\x20()<>\\|]")


class SourceFile(NamedTuple):
    """A file to convert."""

    format: str
    data: bytes
    charset: str | None = None
    """The charset that the file's server declared."""
    url: str | None = None
    """The base URL of the file's relative links."""


class Converted(NamedTuple):
    """The Markdown that a file was converted to."""

    markdown: str
    warnings: tuple[str, ...] = ()
    """Descriptions of the content that was omitted."""


def find_format(extension: str) -> str | None:
    """Return the format with that file extension, or None if it is unsupported."""
    name = _ALIASES.get(extension.lower(), extension.lower())
    return name if name in _FORMATS else None


def require_format(extension: str) -> str:
    """Return the format with that file extension. Raises `Invalid` if it is unsupported."""
    if name := find_format(extension):
        return name
    raise _unsupported_error(extension.lower())


def detect_download_format(media_type: str, extension: str) -> str:
    """Detect a download's format by its media type, or else by its extension.

    Servers label unknown files `text/plain` or `application/octet-stream`, so those come last.
    """
    if name := _MEDIA_TYPES.get(media_type) or (extension and find_format(extension)):
        return name
    if media_type == "text/plain":
        return "txt"
    if media_type == "application/octet-stream":
        return require_format(extension)
    raise _unsupported_error(media_type)


def is_converted(format_name: str) -> bool:
    return format_name not in _VERBATIM


def _unsupported_error(name: str) -> Invalid:
    return Invalid(f"unsupported file format: {name[:80]!r} is not one of {', '.join(_FORMATS)}")


def resolve_link(url: str, base: str = "") -> str | None:
    """Resolve and escape a URL as the destination of a Markdown link.

    Returns None if the URL is malformed, or holds a script or inline data.
    """
    try:
        # A fragment link stays relative, so that it points into the converted document.
        absolute = urljoin("" if url.lstrip().startswith("#") else base, url.strip())
        if urlsplit(absolute).scheme in _UNSAFE_SCHEMES:
            return None
    except ValueError:
        return None
    return _NEEDS_ESCAPING.sub(lambda match: quote(match[0]), absolute)
