"""The formats that can become documents, and how to tell them by name.

A file's link as the destination of a Markdown link.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from storage.documents import MARKDOWN_EXTENSIONS
from storage.errors import Invalid

AS_THEY_ARE = (*(each.lstrip(".") for each in MARKDOWN_EXTENSIONS), "txt", "text")
FENCED: Mapping[str, str] = {"yaml": "yaml", "yml": "yaml", "log": "log", "lex": "lex"}
"""With the language that the fence is given."""
PARSED: Mapping[str, str] = {
    "html": "html",
    "pdf": "pdf",
    **dict.fromkeys(("docx", "odt", "rtf"), "office"),
    **dict.fromkeys(("tex", "latex"), "latex"),
}
"""With the module of this package whose `convert` reads it."""

_FORMATS = (*AS_THEY_ARE, *FENCED, *PARSED)
_ALIASES = {"": "md", "htm": "html"}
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


class Source(NamedTuple):
    format: str
    data: bytes
    charset: str | None = None
    """As its server declared it."""
    url: str | None = None
    """What its relative links start from."""


class Converted(NamedTuple):
    markdown: str
    warnings: tuple[str, ...] = ()
    """What was left out."""


def format_named(extension: str) -> str | None:
    name = _ALIASES.get(extension.lower(), extension.lower())
    return name if name in _FORMATS else None


def format_of_file(extension: str) -> str:
    if name := format_named(extension):
        return name
    raise _unsupported(extension.lower())


def format_of_download(media_type: str, extension: str) -> str:
    """Servers call what they do not know plain text or a stream of bytes."""
    if name := _MEDIA_TYPES.get(media_type) or (extension and format_named(extension)):
        return name
    if media_type == "text/plain":
        return "txt"
    if media_type == "application/octet-stream":
        return format_of_file(extension)
    raise _unsupported(media_type)


def is_converted(format_name: str) -> bool:
    return format_name not in AS_THEY_ARE


def _unsupported(name: str) -> Invalid:
    return Invalid(f"unsupported file format: {name[:80]!r} is not one of {', '.join(_FORMATS)}")


_NOT_PLACES = ("data", "javascript", "vbscript")
_BREAKS_A_LINK = re.compile(r"[\x00-\x20()<>\\|]")


def destination(url: str, base: str = "") -> str | None:
    """None if it is malformed, or holds code or data instead of leading somewhere."""
    try:
        # A link to a part of the page leads to that part of the document.
        whole = urljoin("" if url.lstrip().startswith("#") else base, url.strip())
        if urlsplit(whole).scheme in _NOT_PLACES:
            return None
    except ValueError:
        return None
    return _BREAKS_A_LINK.sub(lambda found: quote(found[0]), whole)
