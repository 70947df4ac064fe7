"""Rewriting the links to a document's renamed headings, in it and in the rest of its collection."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from storage.concurrency import INLINE_BYTES, map_cooperatively, offload_if
from storage.documents import Document
from storage.links import extract
from storage.links.anchor_renames import AnchorRename, respell_anchor
from storage.links.anchors import PageAnchors
from storage.links.extract import Link
from storage.links.outlines import is_long, model_of, read_in_batches
from storage.links.paths import PathKind
from storage.links.queries import LinkReader, StoredLink
from storage.links.targets import LinkTarget
from storage.markdown.editing.edits import HeadingRename
from storage.markdown.model import DocumentModel, LinkSyntax
from storage.markdown.slugs import Generator

_MAX_INCLUDE_DEPTH = 3


class Relinked(NamedTuple):
    """A text with its links corrected."""

    model: DocumentModel
    unrewritten: list[str]
    """A description of each link that needs another anchor, and could not be given one."""


class _Destination(NamedTuple):
    page: LinkTarget
    anchor: str
    is_wiki: bool


class AnchorRewriter:
    """Rewrites links for the renames in one document. Call `find_linking` first."""

    def __init__(
        self,
        document: Document,
        model: DocumentModel,
        renames: Sequence[HeadingRename],
        reader: LinkReader,
        parse: Callable[[bytes], Awaitable[DocumentModel]],
    ) -> None:
        """`document` is the stored revision, and `model` that of its text after the renames."""
        self._page = LinkTarget.from_document(document)
        self._explicit_anchors = {anchor.name for anchor in model.anchors}
        self._heading_renames = renames
        self._reader = reader
        self._parse = parse
        self._is_long = len(model.body) > INLINE_BYTES
        self._renames: list[AnchorRename] = []
        self._includers: dict[LinkTarget, PageAnchors] = {}
        """The pages that show the headings by including the document, with their own anchors."""
        self._translations: dict[_Destination, str | None] = {}

    async def find_linking(self, generator: Generator | None) -> dict[int, int]:
        """Return the sizes, by number, of the other documents that may have a link to correct.

        `generator` is that of the collection's site, if it is known.
        """
        resolver = await self._reader.loader.resolver()
        [layout] = await self._reader.loader.map(resolver.layout, [self._page])
        certain = generator or layout.generator
        likely = [site.generator for site in layout.sites if layout.is_site]
        generators = list(filter(None, [certain, *likely]))
        is_site = certain not in (None, Generator.OBSIDIAN)
        self._renames = [
            AnchorRename(rename, generators, is_site=is_site) for rename in self._heading_renames
        ]
        await self._find_includers()

        numbers = {page.number for page in self._includers}
        for page in (self._page, *self._includers):
            async for links in self._links_to(page, only_anchors=True):
                wanted = [_Destination(page, link.anchor, _is_wiki(link)) for link in links]
                for link, anchor in zip(links, await self._translate(wanted), strict=True):
                    if anchor != link.anchor:
                        numbers.add(link.source.number)
        return await self._reader.documents.sizes(numbers - {self._page.number})

    async def rewrite(self, document: Document, model: DocumentModel) -> Relinked:
        """Correct the links in a text of a document, and change nothing but their anchors."""
        source, is_large = LinkTarget.from_document(document), len(model.body) > INLINE_BYTES
        links = await offload_if(is_large, partial(extract.find, model))
        anchors = await self._new_anchors(source, links)
        text, written = await offload_if(is_large, partial(_respell, model.body, links, anchors))
        rewritten = model if text == model.body else await self._parse(text)
        # An anchor can affect the text around it, as when it opens a comment.
        found = await offload_if(is_large, partial(extract.find, rewritten))
        intended = [(link.path, anchor) for link, anchor in zip(links, written, strict=True)]
        if [(link.path, link.anchor) for link in found] != intended:
            rewritten, written = model, [link.anchor for link in links]
        left = [
            link
            for link, anchor, wanted in zip(links, written, anchors, strict=True)
            if anchor != wanted
        ]
        return Relinked(rewritten, _describe(left, model.body, document.key))

    async def _find_includers(self) -> None:
        pages = [self._page]
        for _ in range(_MAX_INCLUDE_DEPTH):
            numbers = {
                link.source.number
                for page in pages
                async for links in self._links_to(page, only_includes=True)
                for link in links
                if link.source != self._page and link.source not in self._includers
            }
            pages, documents = [], self._reader.documents
            async for batch in read_in_batches(documents, await documents.sizes(numbers)):
                own = await map_cooperatively(
                    lambda item: PageAnchors(model_of(item)), batch, is_long
                )
                pages += (found := list(map(LinkTarget.from_document, batch)))
                self._includers.update(zip(found, own, strict=True))

    async def _links_to(
        self, page: LinkTarget, *, only_anchors: bool = False, only_includes: bool = False
    ) -> AsyncIterator[list[StoredLink]]:
        async for links in self._reader.links_to(page, only_anchors=only_anchors):
            wanted = [link for link in links if not only_includes or link.kind is PathKind.INCLUDE]
            resolved = await self._reader.resolve_links(wanted)
            yield [item.link for item in resolved if item.target == page]

    async def _new_anchors(self, source: LinkTarget, links: Sequence[Link]) -> list[str | None]:
        resolver = await self._reader.loader.resolver()
        paths = list({(link.path, link.kind) for link in links if link.anchor})
        resolutions = await self._reader.loader.map(
            lambda path: resolver.resolve(source, *path), paths
        )
        pages = {
            path: found.target
            for path, found in zip(paths, resolutions, strict=True)
            if found and (found.target == self._page or found.target in self._includers)
        }
        wanted = {
            index: _Destination(page, link.anchor, link.spelling.syntax is LinkSyntax.WIKI)
            for index, link in enumerate(links)
            if link.anchor and (page := pages.get((link.path, link.kind)))
        }
        anchors = dict(zip(wanted, await self._translate(list(wanted.values())), strict=True))
        return [anchors.get(index, link.anchor) for index, link in enumerate(links)]

    async def _translate(self, destinations: Sequence[_Destination]) -> list[str | None]:
        new = [item for item in dict.fromkeys(destinations) if item not in self._translations]
        anchors = await offload_if(self._is_long, lambda: list(map(self._translate_one, new)))
        self._translations.update(zip(new, anchors, strict=True))
        return [self._translations[destination] for destination in destinations]

    def _translate_one(self, destination: _Destination) -> str | None:
        page, anchor, is_wiki = destination
        own = self._includers.get(page)
        if (anchor in self._explicit_anchors and not is_wiki) or (
            own is not None and own.has(anchor, is_wiki=is_wiki)
        ):
            return anchor
        for rename in self._renames:
            if (translated := rename.translate(anchor, is_wiki=is_wiki)) is None:
                return None
            anchor = translated
        return anchor


def _is_wiki(link: StoredLink) -> bool:
    return link.kind is PathKind.WIKI


def _respell(
    body: bytes, links: Sequence[Link], anchors: Sequence[str | None]
) -> tuple[bytes, list[str]]:
    """Return the text with the anchors that can be written, and the anchor of each link then."""
    pieces: list[bytes] = []
    written, copied = [], 0
    for link, anchor in zip(links, anchors, strict=True):
        if anchor and anchor != link.anchor and (splice := respell_anchor(body, link, anchor)):
            start, end, text = splice
            pieces += body[copied:start], text
            written.append(anchor)
            copied = end
        else:
            written.append(link.anchor)
    return b"".join(pieces) + body[copied:], written


def _describe(links: Sequence[Link], body: bytes, key: str) -> list[str]:
    descriptions, line, counted = [], 1, 0
    for link in links:
        line, counted = line + body.count(b"\n", counted, link.start), link.start
        descriptions.append(f"{f'{link.path}#{link.anchor}'[:200]!r} at line {line:,} of {key!r}")
    return descriptions
