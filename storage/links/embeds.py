"""Transclusion: finding the embeds of other notes in a text, and reading what they show."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

from storage.attachments import media_type_of
from storage.concurrency import offload_if
from storage.documents import Document
from storage.errors import Invalid, NotFound, TooLarge
from storage.links import extract
from storage.links.outlines import is_long, model_of
from storage.links.queries import LinkReader
from storage.links.targets import LinkTarget
from storage.markdown import canvas, sections
from storage.markdown.model import DocumentModel, LinkSyntax

MAX_DEPTH = 4
MAX_EMBEDS = 100
"""The most embeds that one `EmbedExpander` expands."""

_MAX_MARKUP_BYTES = 1024
_MAX_INDENT = 32
_CLOSING = {
    LinkSyntax.WIKI: re.compile(rb"[^\]\n]*+\]\]"),
    LinkSyntax.BARE: re.compile(rb"[^)\n]*+\)"),
    LinkSyntax.ANGLED: re.compile(rb">[^)\n]*+\)"),
}
_CONTAINER_MARKS = re.compile(r"(?:[ \t>]|(?:[-*+]|\d{1,9}[.)])[ \t])*+")
_NOT_A_QUOTE_MARK = re.compile(r"[^\t>]")
_OTHER_FILE = re.compile(r"\.(?:base|canvas|excalidraw)\Z", re.I)

_Place = tuple[int, int]
"""The number of a document, and the offset of an embed in it."""


EMBEDDED_READS = ContextVar[list[tuple[str, str]] | None]("embedded_reads", default=None)
"""If set, it collects the collection and the key of each document that an embed shows."""


class Embed(NamedTuple):
    """An embed, by the characters that it takes in a text, with the Markdown that it shows."""

    start: int
    end: int
    name: str
    """The key of what it shows, with `#` and the section if that is only a part."""
    text: str


class _Reference(NamedTuple):
    """An embed, by the bytes that it takes in a body."""

    start: int
    end: int
    link: extract.Link


class _Page(NamedTuple):
    document: Document
    model: DocumentModel
    references: Sequence[_Reference]


def anchor_selectors(anchor: str) -> list[str]:
    """Return the section selectors to try for what follows a `#`, such as `Install#Linux`."""
    return [f"#{anchor}", *dict.fromkeys([anchor, anchor.replace("#", " > ")])]


def inline_embeds(text: str, embeds: Sequence[Embed], max_length: int | None = None) -> str:
    """Replace each embed in a text by at most `max_length` characters of what it shows.

    Comments name the source. An embed inside a quote or a list item stays inside it.
    """
    pieces: list[str] = []
    copied = 0
    for start, end, name, shown in embeds:
        if end > len(text):
            break
        closing = "end of embed"
        if max_length is not None and len(shown) > max_length:
            shown = shown[: shown.rfind("\n", 0, max_length) + 1 or max_length]
            closing = "the embed is cut: read its source for the rest"
        line_start = text.rfind("\n", 0, start) + 1
        marks = _CONTAINER_MARKS.match(text, line_start, min(start, line_start + _MAX_INDENT))
        indent = _NOT_A_QUOTE_MARK.sub(" ", marks[0] if marks else "")
        source = " ".join(name.replace("-->", "--&gt;").splitlines())
        block = f"<!-- embed: {source} -->\n{shown.rstrip()}\n<!-- {closing} -->"
        pieces += (text[copied:start], block.replace("\n", f"\n{indent}"))
        copied = end
    return "".join(pieces) + text[copied:]


class EmbedExpander:
    """Reads the embeds of one request's texts, which never lead out of their collection."""

    def __init__(self, links: LinkReader, max_bytes: int) -> None:
        self.problems: list[str] = []
        """Which embeds were left as they are, and why."""
        self.expanded_bytes = 0
        self._links = links
        self._max_bytes = max_bytes
        self._loaded_bytes = 0
        self._count = 0
        self._pages: dict[int, _Page] = {}

    async def expand(self, document: Document, start: int, end: int) -> list[Embed]:
        """Return the embeds in a range of a body, with those inside them already inlined."""
        page = await offload_if(is_long(document), lambda: _read_page(document))
        return await self._expand(page, start, end, ())

    async def _expand(
        self, page: _Page, start: int, end: int, outer: tuple[_Place, ...]
    ) -> list[Embed]:
        body, embeds = page.model.body, []
        counted_to, characters = start, 0
        for first, last, link in page.references:
            if first < counted_to or last > end:
                continue
            self._count += 1
            try:
                if self._count > MAX_EMBEDS:
                    raise TooLarge(f"a request expands at most {MAX_EMBEDS}")
                shown = await self._read(page, link, (*outer, (page.document.number, first)))
            except (Invalid, NotFound, TooLarge) as failure:
                self.problems.append(
                    f"{body[first:last].decode()[:100]} is not expanded: {failure}"
                )
                if self._count > MAX_EMBEDS:
                    break
                continue
            if shown:
                position = characters + len(body[counted_to:first].decode())
                counted_to, characters = last, position + len(body[first:last].decode())
                embeds.append(Embed(position, characters, *shown))
        return embeds

    async def _read(
        self, source: _Page, link: extract.Link, places: tuple[_Place, ...]
    ) -> tuple[str, str] | None:
        """Return the name and the text of what an embed shows, or None if that is no note."""
        if len(places) > MAX_DEPTH:
            raise TooLarge(f"embeds nest at most {MAX_DEPTH} deep")
        if not (page := await self._follow(source, link)):
            return None
        document, model, _ = page
        name, start, end = document.key, model.content_start, len(model.body)
        if link.anchor:
            section = await offload_if(is_long(document), lambda: _find(link.anchor, model))
            name, start, end = f"{name}#{section.name}", section.start, section.end
        if any(number == document.number and start <= offset < end for number, offset in places):
            raise Invalid("it would contain itself")
        size = end - start + model.body.count(b"\n", start, end) * _MAX_INDENT * len(places)
        self._check_size(self.expanded_bytes + size)
        self.expanded_bytes += size
        if (reads := EMBEDDED_READS.get()) is not None:
            reads.append((document.collection, document.key))
        inner = await self._expand(page, start, end, places)
        return name, inline_embeds(model.body[start:end].decode(), inner)

    async def _follow(self, source: _Page, link: extract.Link) -> _Page | None:
        if not link.path:
            return source
        loader, origin = self._links.loader, LinkTarget.from_document(source.document)
        resolver = await loader.resolver()
        [(resolution, could_be_page)] = await loader.map(
            lambda link: (
                resolver.resolve(origin, link.path, link.kind),
                resolver.could_be_page(origin, link.path, link.kind),
            ),
            [link],
        )
        if not (resolution or could_be_page):
            return None
        number = resolution.target.number if resolution else 0
        if number and number not in self._pages:
            sizes = await self._links.documents.sizes([number])
            self._check_size(self._loaded_bytes + sum(sizes.values()))
            for document in await self._links.documents.by_number(sizes, with_model=True):
                self._loaded_bytes += document.size
                read = partial(_read_page, document)
                self._pages[number] = await offload_if(is_long(document), read)
        if number not in self._pages:
            raise NotFound("there is no such note")
        return self._pages[number]

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise TooLarge(f"embeds take at most {self._max_bytes:,} bytes (MDDB_MAX_PAGE_BYTES)")


def _read_page(document: Document) -> _Page:
    model = model_of(document)
    return _Page(document, model, list(_find_references(model)))


def _find_references(model: DocumentModel) -> Iterator[_Reference]:
    """Yield each `![[note]]` and `![text](note.md)`. Those of images and media are left out."""
    body = model.body
    written = [link for link in model.links() if link.is_embed and link.syntax in _CLOSING]
    for link in extract.find(model) if written and not canvas.is_canvas(body) else ():
        index = bisect_right(written, link.start, key=lambda embed: embed.start) - 1
        if index < 0 or link.end > written[index].end:
            continue
        start, end, syntax, _ = written[index]
        opening = body.rfind(b"![", max(start - _MAX_MARKUP_BYTES, 0), start)
        closing = _CLOSING[LinkSyntax(syntax)].match(body, end, end + _MAX_MARKUP_BYTES)
        is_note = not (media_type_of(link.path) or _OTHER_FILE.search(link.path))
        if is_note and closing and opening >= 0 and b"\n" not in body[opening:start]:
            yield _Reference(opening, closing.end(), link)


def _find(anchor: str, model: DocumentModel) -> sections.Section:
    """Find the section of an anchor. Of several with one heading, Obsidian shows the first."""
    selectors = anchor_selectors(anchor)
    for selector in (*selectors, f"{selectors[-1]} (1)"):
        with suppress(Invalid, NotFound):
            return sections.find_section(selector, model)
    raise NotFound("there is no such section")
