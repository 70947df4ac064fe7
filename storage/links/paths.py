"""Path arithmetic for keys and link paths, and the names by which both are indexed."""

import posixpath
import re
import unicodedata
from enum import IntEnum

from storage.documents import MARKDOWN_EXTENSIONS

INDEX_NAMES = ("index", "_index", "readme")
"""The file names, without an extension, of a page that stands for its folder. The first wins."""

ANCESTOR = "."
"""The link name of a path such as `../` or `/`, which names a page only by its position."""

_MARKDOWN = "|".join(map(re.escape, MARKDOWN_EXTENSIONS))
_EXTENSION = re.compile(rf"(?:{_MARKDOWN})\Z", re.I)
_PAGE_EXTENSION = re.compile(rf"(?:{_MARKDOWN}|\.html?)\Z", re.I)
_DOTS = (".", "..")
_SCHEME = re.compile(r"(?:https?://(?:www\.)?)?", re.I)


class PathKind(IntEnum):
    """The rules by which a link's path is resolved. The values are stored."""

    MARKDOWN = 0
    """A file's path or a URL, in a Markdown link."""
    WIKI = 1
    HTML = 2
    """The same as `MARKDOWN`, but in an attribute, which no site generator adjusts."""
    REF = 3
    """The argument of Hugo's `ref` or `relref`."""
    FILE = 4
    """A file's path from the root of its site or vault, as in Jekyll's `link` tag or a canvas."""
    POST = 5
    """The argument of Jekyll's `post_url` tag."""
    INCLUDE = 6
    """A file whose text becomes part of the page."""
    FIELD = 7
    """A front matter value that looks like a path. It counts as a link only if it resolves."""
    COMPUTED = 8
    """The literal end of a URL that a template computes. It never resolves."""
    URL = 9
    """A URL with a host. It counts as a link only if it is below the base URL, and resolves."""


def fold(path: str) -> str:
    """Case-fold a path and normalize it to NFC, since macOS may store a name in either form."""
    return unicodedata.normalize("NFC", path.casefold())


def without_extension(path: str) -> str:
    """Remove a Markdown extension."""
    return _EXTENSION.sub("", path)


def without_page_extension(path: str) -> str:
    """Remove a Markdown or HTML extension."""
    return _PAGE_EXTENSION.sub("", path)


def is_markdown(path: str) -> bool:
    return bool(_EXTENSION.search(path))


def is_html(path: str) -> bool:
    return path.lower().endswith((".html", ".htm"))


def file_name(path: str) -> str:
    """Return the folded last segment of a path, without its Markdown extension."""
    return without_extension(fold(path.rpartition("/")[2]))


def is_index(path: str) -> bool:
    """Whether the path names a page that stands for its folder."""
    return without_page_extension(path.rpartition("/")[2]).lower() in INDEX_NAMES


def page_path(path: str) -> str:
    """Return what `/a/b/`, `a/b.md`, `a/b.html` and `a/b/index.md` have in common: `a/b`."""
    path = path.strip("/")
    return folder_of(path) if is_index(path) else without_page_extension(path)


def page_name(path: str) -> str:
    """Return the folded last segment of the `page_path`. It is empty for the root."""
    return fold(page_path(path).rpartition("/")[2])


def link_name(path: str) -> str:
    """Return the name by which a link is indexed: its `page_name`, if it has one."""
    if not path or (name := page_name(path)) not in ("", *_DOTS):
        return path and name
    return ANCESTOR if is_folder(path) or is_html(path) else file_name(path)


def folder_of(key: str) -> str:
    return key.rpartition("/")[0].lstrip("/")


def ancestors(key: str) -> list[str]:
    """List the key's prefixes that are folders, from the root, which is empty, downwards."""
    key = key.lstrip("/")
    return ["", *(key[: slash.end()] for slash in re.finditer("/", key))]


def has_dot_prefix(path: str) -> bool:
    """Whether the path is explicitly relative: it starts with `.` or `..`."""
    return path.partition("/")[0] in _DOTS


def is_folder(path: str) -> bool:
    return bool(path) and path.rpartition("/")[2] in ("", *_DOTS)


def join(folder: str, path: str) -> str:
    """Join a path to a folder and normalize it. It starts with `..` if it leaves the collection."""
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined


def relative_path(path: str, folder: str) -> str:
    """Return the relative path from a folder to a path, both given from the collection's root.

    A final slash is kept, and makes the path to one of the folder's ancestors all dots.
    """
    origin, destination = (
        location.split("/") if location else [] for location in (folder.strip("/"), path)
    )
    shared = 0
    while shared < min(len(origin), len(destination) - 1) and origin[shared] == destination[shared]:
        shared += 1
    relative = "/".join([".."] * (len(origin) - shared) + destination[shared:])
    return relative or ("./" if destination else ".")


def leaves_root(folder: str, path: str) -> bool:
    """Whether a relative path leads from a folder to somewhere outside the collection."""
    return f"{join(folder, path)}/".startswith("../")


def split_base_url(url: str, base_url: str) -> tuple[str, str] | None:
    """Split a URL into its spelling of the base URL and the absolute path below that, if it can."""
    base = _SCHEME.sub("", base_url, count=1).rstrip("/").lower()
    rest = _SCHEME.sub("", url, count=1)
    if not base or not f"{rest.lower()}/".startswith(f"{base}/"):
        return None
    end = len(url) - len(rest) + len(base)
    return url[:end], url[end:] or "/"


def with_dot_prefix(path: str) -> str:
    return path if has_dot_prefix(path) else f"./{path}"
