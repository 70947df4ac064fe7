"""Looking for anchors in stored documents, and in the texts that those include."""

import re
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from typing import NamedTuple

from storage.concurrency import INLINE_BYTES, batched, map_cooperatively
from storage.documents import Document
from storage.links import extract, paths
from storage.links.anchors import PageAnchors
from storage.links.loader import PendingChanges, TargetLoader
from storage.links.paths import PathKind
from storage.links.targets import LinkTarget
from storage.markdown.model import BlockKind, DocumentModel, LinkSyntax
from storage.markdown.parse import load_model
from storage.markdown.slugs import Generator
from storage.read.documents import DocumentReader

_MAX_CACHED = 100_000
_MAX_DEPTH = 3
_BATCH_BYTES = 4 * 1024 * 1024

_GENERATED_TEXT = re.compile(
    rb"\s*+(?:\{\{%\s*+(?!include\b|readfile\b|_?param\b|blocks/)(?P<name>\w[\w/-]*+)"
    rb"|:::[ ]\w++\.\w)"
)
"""A Hugo shortcode that expands to Markdown, or the API reference that mkdocstrings inserts."""


class WantedAnchor(NamedTuple):
    page: LinkTarget
    anchor: str
    is_wiki: bool


class _Outline(NamedTuple):
    """A document's own anchors, and where it gets others from."""

    anchors: PageAnchors
    includes: list[str]
    has_generated_text: bool


class AnchorFinder:
    """Checks anchors in one collection, and caches those of the documents that it reads."""

    def __init__(
        self, documents: DocumentReader, loader: TargetLoader, generator: Generator | None
    ) -> None:
        self._documents = documents
        self._loader = loader
        self._generator = generator
        self._outlines: dict[int, _Outline] = {}
        self._cached_count = 0

    async def find_missing(self, wanted: Iterable[WantedAnchor]) -> set[WantedAnchor]:
        """Return the anchors that surely do not exist. A text that we lack may have any anchor."""
        if self._cached_count > _MAX_CACHED:
            self._outlines, self._cached_count = {}, 0
        missing = set()
        pending = {anchor: {anchor.page} for anchor in wanted}
        for _ in range(_MAX_DEPTH + 1):
            await self._load_outlines(set().union(*pending.values()))
            found = await map_cooperatively(lambda entry: self._may_have(*entry), pending.items())
            unfound = [entry for entry, has in zip(pending.items(), found, strict=True) if not has]
            included = await self._included_by({page for _, pages in unfound for page in pages})
            pending = {}
            for anchor, pages in unfound:
                if not (parts := {part for page in pages for part in included[page]}):
                    missing.add(anchor)
                elif None not in parts:
                    pending[anchor] = set(filter(None, parts))
        return missing

    def _may_have(self, wanted: WantedAnchor, pages: Iterable[LinkTarget]) -> bool:
        return any(
            outline is None
            or outline.has_generated_text
            or outline.anchors.has(wanted.anchor, is_wiki=wanted.is_wiki)
            for outline in (self._outlines.get(page.number) for page in pages)
        )

    async def _load_outlines(self, pages: Iterable[LinkTarget]) -> None:
        def cache_outline(document: Document) -> None:
            model = model_of(document)
            anchors, includes = PageAnchors(model, self._generator), _find_includes(model)
            self._outlines[document.number] = _Outline(anchors, includes, _is_generated(model))
            self._cached_count += 1 + len(anchors) + len(includes)

        unread = {page.number for page in pages} - self._outlines.keys()
        async for batch in read_in_batches(self._documents, await self._documents.sizes(unread)):
            await map_cooperatively(cache_outline, batch, is_long)

    async def _included_by(
        self, pages: Collection[LinkTarget]
    ) -> dict[LinkTarget, list[LinkTarget | None]]:
        resolver = await self._loader.resolver()
        tags: Sequence[tuple[LinkTarget, str]] = [
            (page, path) for page in pages for path in self._outlines[page.number].includes
        ]
        resolutions = await self._loader.map(
            lambda tag: resolver.resolve(*tag, PathKind.INCLUDE), tags
        )
        included: dict[LinkTarget, list[LinkTarget | None]] = {page: [] for page in pages}
        for (page, _), resolution in zip(tags, resolutions, strict=True):
            included[page].append(resolution.target if resolution else None)
        return included


async def read_with_pending(
    documents: DocumentReader, sizes: dict[int, int], pending: PendingChanges
) -> AsyncIterator[Sequence[Document]]:
    """Like `read_in_batches`, with the documents of a proposal in place of the stored ones."""
    stored = {number: size for number, size in sizes.items() if number not in pending.replaced}
    async for batch in read_in_batches(documents, stored):
        yield batch
    yield pending.documents


async def read_in_batches(
    documents: DocumentReader, sizes: dict[int, int]
) -> AsyncIterator[list[Document]]:
    """Yield documents with their models, a few megabytes at a time, given their sizes by number."""
    for numbers in batched(sizes, sizes.__getitem__, _BATCH_BYTES):
        yield await documents.by_number(numbers, with_model=True)


def is_long(document: Document) -> bool:
    """Whether the document is too large to work through on the event loop."""
    return document.size > INLINE_BYTES


def model_of(document: Document) -> DocumentModel:
    return load_model(document.body or b"", document.packed_model)


def _find_includes(model: DocumentModel) -> list[str]:
    """List the Markdown files that a text includes, by a template tag or by an import in MDX."""
    imported = (
        model.body[start:end].decode()
        for start, end, syntax, is_embed in model.links()
        if is_embed and syntax == LinkSyntax.ATTRIBUTE
    )
    included = (link.path for link in extract.find_includes(model))
    return list(dict.fromkeys([*included, *filter(paths.is_markdown, imported)]))


def _is_generated(model: DocumentModel) -> bool:
    """Whether a template adds text of its own, which may have headings, and not only wraps some."""
    if b"{{%" not in model.body and b"::: " not in model.body:
        return False
    wrappers = {pair.opening_start for pair in model.tag_pairs}
    tags = (
        _GENERATED_TEXT.match(model.body, block.start, block.end)
        for block in model.blocks()
        if block.kind == BlockKind.MARKUP
    )
    return any(
        b"/" in (tag["name"] or b"/") or model.body.index(b"{", tag.start()) not in wrappers
        for tag in filter(None, tags)
    )
