"""The public URLs of the documents and sections of the collections that have a base URL."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import orjson

from storage.changelog import ChangeLog
from storage.collections import site_settings
from storage.collections.config import Config
from storage.collections.inference import generator_at, infer_site
from storage.concurrency import INLINE_BYTES, KeyedLocks, batched, map_cooperatively, offload_if
from storage.db.engine import Reader, in_chunks
from storage.documents import Document
from storage.folders.state import Folder
from storage.links import sites
from storage.links.sites import Page, Site, SiteSettings
from storage.links.urls import PathMatch, PublishedSite, SectionAnchors
from storage.lru import LruCache
from storage.markdown.parse import load_model
from storage.markdown.slugs import Generator
from storage.read.documents import DocumentReader
from storage.read.selection import Selection
from storage.write.invalidation import CacheName, CacheVersions

_MAX_EXAMINED_KEYS = 20_000
_SAMPLE_SIZE = 48
_INFERENCE_SECONDS = 300
_GENERATOR_FILE_SECONDS = 10
_MAX_LOADED_BYTES = 4 * 1024 * 1024
_PAGE_CACHE_BYTES = 16 * 1024 * 1024
_BYTES_PER_ANCHOR = 100
_PATH_CACHE_BYTES = 64 * 1024 * 1024
_BYTES_PER_PATH = 200
_MAX_CANDIDATES = 100


class _CitedPage(NamedTuple):
    site: PublishedSite
    url: str | None
    anchors: SectionAnchors


class Citations(NamedTuple):
    """What the URLs of some documents need, already loaded."""

    by_revision: Mapping[int, _CitedPage]

    def url(self, document: Document, line: int | None = None) -> str | None:
        """Return the URL of the section around a line, or without one that of the page."""
        if (page := self.by_revision.get(document.revision)) is None:
            return None
        return page.site.with_anchor(page.url, page.anchors.at(line) if line else "")


class _Inference(NamedTuple):
    site: PublishedSite
    valid_through: int
    """A position of the change log."""
    expires_at: float


class _GeneratorFile(NamedTuple):
    settings: SiteSettings
    expires_at: float


class _PathIndex(NamedTuple):
    """The documents at each comparable path of a site, as of a position of the change log."""

    site: PublishedSite
    head: int
    numbers: dict[str, list[int]]


class PublishedSites:
    """Every collection's site. A collection without a base URL costs no query."""

    def __init__(
        self,
        database: Reader,
        documents: DocumentReader,
        folders: Iterable[Folder],
        log: ChangeLog,
        caches: CacheVersions,
    ) -> None:
        self._database = database
        self._documents = documents
        self._folders = folders
        self._log = log
        self._configs: Mapping[str, Config] = {}
        self._inferences: dict[str, _Inference] = {}
        self._generator_files: dict[str, _GeneratorFile] = {}
        self._locks = KeyedLocks[tuple[str, str]]()
        self._path_indexes = LruCache[_PathIndex](_PATH_CACHE_BYTES)
        self._pages = LruCache[_CitedPage](_PAGE_CACHE_BYTES)
        caches.register(CacheName.SITES, self._load_configs)

    def configured_generator(self, collection: str) -> Generator | None:
        """Return the generator that a collection's config names, if it does."""
        return site_settings.read_config(self._configs.get(collection, {})).generator

    def base_url(self, collection: str) -> str:
        """Return a collection's base URL, or "" if it has none."""
        return site_settings.read_base_url(self._configs.get(collection, {}))

    def has_any(self, collections: Sequence[str] | None) -> bool:
        """Whether one of the collections, or of all if None, has a base URL."""
        return any(map(self.base_url, self._configs if collections is None else collections))

    async def read_settings(self, collection: str) -> SiteSettings:
        """Return what a collection's config states, and then what its watched folder does."""
        settings = site_settings.read_config(self._configs.get(collection, {}))
        settings = settings.with_defaults(SiteSettings(generator_at(settings.base_url or "")))
        folder = next((folder for folder in self._folders if folder.collection == collection), None)
        if folder is None:
            return settings
        file = self._generator_files.get(collection)
        if file is None or file.expires_at < time.monotonic():
            read = await asyncio.to_thread(
                site_settings.read_generator_file, folder.tree.read_bytes
            )
            file = _GeneratorFile(read, time.monotonic() + _GENERATOR_FILE_SECONDS)
            self._generator_files[collection] = file
        is_same_generator = settings.generator in (None, file.settings.generator)
        return settings.with_defaults(file.settings) if is_same_generator else settings

    async def get(self, collection: str) -> PublishedSite | None:
        """Return a collection's site, or None if it has no base URL.

        It is inferred again after five minutes, or after a change for every ten of its documents.
        """
        if not (config := self._configs.get(collection)) or "base_url" not in config:
            return None
        inferences = self._inferences
        async with self._locks.get((collection, "inference")):
            known = inferences.get(collection)
            if (
                known is None
                or known.valid_through < self._log.head
                or known.expires_at < time.monotonic()
            ):
                known = inferences[collection] = await self._infer(collection, config)
        return known.site

    async def cite(self, documents: Sequence[Document]) -> Citations:
        """Load what the URLs of these documents and their sections need. Bodies may be absent."""
        names = {document.collection for document in documents}
        published = {name: site for name in names if (site := await self.get(name))}
        pages: dict[int, _CitedPage] = {}
        unread: dict[int, Document] = {}
        for document in documents:
            if site := published.get(document.collection):
                if (
                    cached := self._pages.get((document.revision, document.lang))
                ) and cached.site == site:
                    pages[document.revision] = cached
                else:
                    unread[document.revision] = document
        for batch in batched(list(unread.values()), lambda item: item.size, _MAX_LOADED_BYTES):
            revisions = [document.revision for document in batch]
            for document in await self._documents.at_revisions(revisions, with_model=True):
                site = published[document.collection]
                pages[document.revision] = await self._read_page(document, site)
        return Citations(pages)

    async def find(self, collection: str, site: PublishedSite, path: str) -> Document | None:
        """Return the document at a path of its site, or else one that the path redirects to."""

        async def look_up(index: _PathIndex) -> tuple[PathMatch, Document | None]:
            numbers = index.numbers.get(sites.comparable(path), [])[:_MAX_CANDIDATES]
            found = await self._documents.by_number(numbers, with_body=False)
            ranked = [(site.match(document, path), document) for document in found]
            return max(ranked, key=itemgetter(0), default=(PathMatch.NONE, None))

        async with self._locks.get((collection, "paths")):
            index = self._path_indexes.get(collection)
            if index and index.site == site:
                match, document = await look_up(index)
                if match == PathMatch.EXACT or index.head == self._log.head:
                    return document if match else None
            match, document = await look_up(await self._index_paths(collection, site))
            return document if match else None

    async def _index_paths(self, collection: str, site: PublishedSite) -> _PathIndex:
        index = _PathIndex(site, self._log.head, {})

        def add(document: Document) -> None:
            for path in {sites.comparable(path) for path in site.paths(document)}:
                index.numbers.setdefault(path, []).append(document.number)

        for numbers in in_chunks(await self._documents.numbers(Selection([collection]))):
            await map_cooperatively(add, await self._documents.by_number(numbers, with_body=False))
        size = sum(len(path) + _BYTES_PER_PATH for path in index.numbers)
        self._path_indexes.put(collection, index, size)
        return index

    async def _read_page(self, document: Document, site: PublishedSite) -> _CitedPage:
        def read() -> _CitedPage:
            model = load_model(document.body or b"", document.packed_model)
            anchors = SectionAnchors.from_model(model, site.site.generator)
            return _CitedPage(site, site.page_url(document), anchors)

        page = await offload_if(document.size > INLINE_BYTES, read)
        size = sum(len(anchor) + _BYTES_PER_ANCHOR for anchor in page.anchors.anchors)
        self._pages.put((document.revision, document.lang), page, size)
        return page

    async def _infer(self, collection: str, config: Config) -> _Inference:
        head, base_url = self._log.head, site_settings.read_base_url(config)
        rows = await self._database.fetch(
            """SELECT number, key, lang FROM documents
            WHERE collection = ? AND deleted_at IS NULL ORDER BY key, lang LIMIT ?""",
            (collection, _MAX_EXAMINED_KEYS),
        )
        spread = [number for number, _, _ in rows[:: len(rows) // _SAMPLE_SIZE + 1]]
        sizes = await self._documents.sizes(spread)
        sample = await self._documents.by_number(
            number for number, size in sizes.items() if size <= _MAX_LOADED_BYTES // _SAMPLE_SIZE
        )
        settings = await self.read_settings(collection)

        def infer() -> Site:
            pages = [Page(key, lang, {}) for _, key, lang in rows]
            return infer_site(base_url, settings, pages, sample)

        site = PublishedSite(base_url, await asyncio.to_thread(infer))
        return _Inference(site, head + len(rows) // 10, time.monotonic() + _INFERENCE_SECONDS)

    async def _load_configs(self, database: Reader) -> None:
        rows = await database.fetch(
            """SELECT collection, config FROM collection_setup
            WHERE config LIKE '%"base_url"%' OR config LIKE '%"generator"%'
            OR config LIKE '%"content_root"%' OR config LIKE '%"url_style"%'"""
        )
        self._configs = {name: orjson.loads(config) for name, config in rows}
        self._inferences = {}
        # A restore of another database's backup can give a revision's number to another text.
        self._pages = LruCache(_PAGE_CACHE_BYTES)
