"""The public URL of a document or a section, and the way back from such a URL, without I/O."""

from bisect import bisect_right
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

from storage.documents import Document
from storage.links import sites
from storage.links.sites import Page, Site
from storage.markdown.model import DocumentModel
from storage.markdown.slugs import Generator, anchors_for

_MAX_URL_LENGTH = 1000
_SAFE_IN_URLS = "/~!$&*+,;=:@"
"""Parentheses and quotes are encoded, so that a URL can be pasted into a Markdown link."""


class SectionAnchors(NamedTuple):
    """The first line and the anchor of each section of a document."""

    lines: Sequence[int] = ()
    anchors: Sequence[str] = ()

    @classmethod
    def from_model(cls, model: DocumentModel, generator: Generator) -> Self:
        pairs = zip(model.headings, anchors_for(model.headings, generator), strict=True)
        sections = [
            (heading, anchor) for heading, anchor in pairs if anchor and not heading.is_nested
        ]
        # The only level-1 heading is the page's title, to which many themes give no anchor.
        levels = [heading.level for heading, _ in sections]
        if levels.count(1) == 1 and levels[0] == 1:
            del sections[0]
        return cls([heading.line for heading, _ in sections], [anchor for _, anchor in sections])

    def at(self, line: int) -> str:
        """Return the anchor of the innermost section around a line, or ""."""
        index = bisect_right(self.lines, line)
        return self.anchors[index - 1] if index else ""


def line_of_anchor(anchor: str, model: DocumentModel, generator: Generator) -> int | None:
    """Return the line that an anchor marks, if any. One just above a heading marks the heading."""
    for heading, own in zip(model.headings, anchors_for(model.headings, generator), strict=True):
        if own == anchor:
            return heading.line
    offset = next((found.offset for found in model.anchors if found.name == anchor), None)
    if offset is None:
        return None
    below = next((heading for heading in model.headings if heading.start > offset), None)
    if below and not model.visible_text(offset, below.start).strip():
        return below.line
    return model.body.count(b"\n", 0, offset) + 1


class PathMatch(IntEnum):
    """How well a path names a document."""

    NONE = 0
    ALIAS = 1
    EQUIVALENT = 2
    """It differs from the document's own path in case, or in an ending such as `/` or `.html`."""
    EXACT = 3


class PublishedSite(NamedTuple):
    """A site, with the URL of its root."""

    base_url: str
    """It ends with `/`."""
    site: Site

    def page_url(self, document: Document) -> str | None:
        """Return a document's URL, or None if the site leaves the document out."""
        page = Page(document.key, document.lang, document.meta)
        if not sites.is_published(page, self.site) or not (path := sites.url_path(page, self.site)):
            return None
        url = self.base_url + self._encode(path.lstrip("/"))
        return url if len(url) <= _MAX_URL_LENGTH else None

    def with_anchor(self, page_url: str | None, anchor: str) -> str | None:
        url = f"{page_url}#{self._encode(anchor)}"
        return url if page_url and anchor and len(url) <= _MAX_URL_LENGTH else page_url

    def paths(self, document: Document) -> list[str]:
        """Return a document's own path and then its aliases, or none if it is outside the site."""
        page = Page(document.key, document.lang, document.meta)
        own = sites.url_path(page, self.site)
        return [own, *sites.alias_paths(page, self.site)] if own else []

    def match(self, document: Document, path: str) -> PathMatch:
        paths, wanted = self.paths(document), sites.comparable(path)
        if path in paths[:1]:
            return PathMatch.EXACT
        if wanted in map(sites.comparable, paths[:1]):
            return PathMatch.EQUIVALENT
        return PathMatch.ALIAS if wanted in map(sites.comparable, paths) else PathMatch.NONE

    def split_url(self, url: str) -> tuple[str, str] | None:
        """Return a URL's decoded path within the site and its anchor, or None if it is outside."""
        try:
            given, base = urlsplit(url.strip()), urlsplit(self.base_url)
        except ValueError:
            return None
        hosts = {parts.netloc.lower().removeprefix("www.") for parts in (given, base)}
        path, base_path = self._decode(given.path), self._decode(base.path)
        if len(hosts) > 1 or not f"{path}/".lower().startswith(base_path.lower()):
            return None
        return f"/{path[len(base_path) :]}", self._decode(given.fragment)

    def _encode(self, text: str) -> str:
        if self.site.generator is Generator.OBSIDIAN:
            return quote_plus(text, safe="/")
        return quote(text, safe=_SAFE_IN_URLS)

    def _decode(self, text: str) -> str:
        return unquote_plus(text) if self.site.generator is Generator.OBSIDIAN else unquote(text)
