"""Find the pages that a move leaves behind in a site's navigation file, such as `mkdocs.yml`.

Such a file is no document, so a change set cannot rewrite it, nor an undo restore it.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple
from unicodedata import normalize

from storage.documents import Meta
from storage.errors import Failure
from storage.folders.scan import FileTree, parents_of, prefix_of
from storage.links.paths import without_extension
from storage.links.sites import Page, Site, url_path
from storage.markdown.slugs import Generator

_MAX_LISTED_NAMES = 5
_COMMENT_LINE = re.compile(r"^[ \t]*+(?:#|//).*", re.M)
_DOCS_DIR = re.compile(r"""^docs_dir:[ \t]*+['"]?([^'"#\r\n]++)""", re.M)
_BEFORE_VALUE = r"""(?:['"`\[]|[-:,] )[ \t]*+(?:\./)?"""
_AFTER_VALUE = r"""[ \t]*+(?:['"`,\]}#\r\n]|\Z)"""


class MovedKey(NamedTuple):
    """The move of a document, or of a folder if the keys end in a slash."""

    old: str
    new: str
    meta: Meta


class _Syntax(NamedTuple):
    find_root: Callable[[str], str]
    """Returns the folder of the pages, given the file's text."""
    name_page: Callable[[str, Meta], str]
    """Returns what the file calls a page or a folder, given its path in that folder."""


def _find_docs_dir(text: str) -> str:
    return found[1].strip() if (found := _DOCS_DIR.search(text)) else "docs"


def _docusaurus_id(path: str, meta: Meta) -> str:
    if path.endswith("/"):
        return path.removesuffix("/")
    # An ID drops the same number prefixes as the URL of a folder with that path does.
    index = Page(f"docs/{without_extension(path)}/index.md", "", {})
    stem = (url_path(index, Site(Generator.DOCUSAURUS)) or "").removeprefix("/docs/").rstrip("/")
    return posixpath.join(posixpath.dirname(stem), meta["id"][0]) if meta.get("id") else stem


FILES: Mapping[str, _Syntax] = {
    **dict.fromkeys(("mkdocs.yml", "mkdocs.yaml"), _Syntax(_find_docs_dir, lambda path, _: path)),
    **{
        f"{folder}sidebars.{extension}": _Syntax(lambda _: "docs", _docusaurus_id)
        for folder in ("", "website/")
        for extension in ("js", "ts", "json")
    },
}
"""The navigation files, by their paths from the top of a site."""


def list_warnings(tree: FileTree, moves: Sequence[MovedKey]) -> list[str]:
    """Return a warning for each navigation file that names a moved page. This blocks.

    A site's top may be any folder above the first move, up to the parent of the tree's root.
    """
    tops = [(tree, prefix_of(top), "", "") for top in parents_of(moves[0].old.rstrip("/"))]
    tops.append((tree.parent(), "", "../", f"{tree.root.name}/"))
    warnings = []
    for files, top, way_up, way_down in tops:
        for path, syntax in FILES.items():
            try:
                text = normalize("NFC", files.read(top + path).text)
            except Failure:
                continue
            root = posixpath.normpath(f"/{top}{syntax.find_root(text)}").rstrip("/") + "/"
            stale = _find_stale_names(text, syntax, root, f"/{way_down}", moves)
            if names := list(islice(stale, _MAX_LISTED_NAMES + 1)):
                listed = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
                more = " and more" * (len(names) > _MAX_LISTED_NAMES)
                warnings.append(
                    f"{way_up + top + path!r} still names {listed}{more}: correct that file, "
                    "which a move does not rewrite"
                )
    return warnings


def _find_stale_names(
    text: str, syntax: _Syntax, root: str, key_prefix: str, moves: Sequence[MovedKey]
) -> Iterator[str]:
    """Yield each old name that is a whole value in YAML, JSON or JavaScript."""

    def name_of(key: str, meta: Meta) -> str:
        path = normalize("NFC", key_prefix + key)
        return syntax.name_page(path.removeprefix(root), meta) if path.startswith(root) else ""

    text = _COMMENT_LINE.sub("", text)
    for old, new, meta in moves:
        name = name_of(old, meta)
        if (
            name
            and name in text
            and name != name_of(new, meta)
            and re.search(_BEFORE_VALUE + re.escape(name) + _AFTER_VALUE, text)
        ):
            yield name
