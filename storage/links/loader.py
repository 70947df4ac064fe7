"""Loading link targets from the database, by name, as a resolver turns out to need them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Row, in_chunks, placeholders
from storage.documents import Document, DocumentRef
from storage.links import paths
from storage.links.resolve import Resolver, ResolverOptions
from storage.links.sites import SiteSettings
from storage.links.targets import LinkTarget, select_meta
from storage.read import attachments
from storage.read.documents import DocumentReader
from storage.read.selection import Selection

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_CACHED = 30_000
"""With many more objects than this, a garbage collection would stall other requests."""

ReadSettings = Callable[[], Awaitable[SiteSettings]]


class PendingChanges(NamedTuple):
    """What a proposal lays over one collection."""

    documents: Sequence[Document] = ()
    """The documents that it adds, edits or moves, with their models."""
    replaced: Mapping[int, DocumentRef] = {}
    """The stored documents that it edits, moves or deletes, by number."""
    attachment_keys: Mapping[str, str] = {}
    """The new key of each attachment that it moves."""


NO_PENDING_CHANGES = PendingChanges()


class TargetLoader:
    """Supplies a resolver with one collection's targets, and caches them."""

    def __init__(
        self,
        database: Reader,
        documents: DocumentReader,
        collection: str,
        options: ResolverOptions,
        read_settings: ReadSettings,
        pending: PendingChanges = NO_PENDING_CHANGES,
    ) -> None:
        self.pending = pending
        self._pending_targets: dict[str, list[LinkTarget]] = defaultdict(list)
        self._database = database
        self._documents = documents
        self._collection = collection
        self._options = options
        self.read_settings = read_settings
        self._resolver: Resolver | None = None
        self._targets: dict[int, LinkTarget] = {}
        self._folders: dict[str, bool] = {}
        self._has_attachments: bool | None = None

    async def resolver(self) -> Resolver:
        """Return the resolver, for use in the work that `map` runs."""
        if self._resolver is None:
            stated, has_docs = await self.read_settings(), await self.has_folder("docs")
            options = self._options._replace(stated=stated, has_docs_folder=has_docs)
            if not self._pending_targets:
                await self._index_pending()
            self._resolver = Resolver(options)
        return self._resolver

    def trim(self) -> None:
        """Empty the caches if they are large. An earlier resolver must not be used afterwards."""
        names = self._resolver.loaded if self._resolver else ()
        if len(self._targets) + len(names) + len(self._folders) > _MAX_CACHED:
            self._resolver, self._targets, self._folders = None, {}, {}

    async def map(self, work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        """Map work that resolves links. Load the targets that an item lacked, and repeat it."""
        resolver = await self.resolver()
        results: dict[int, _Result] = {}
        wanted: set[str] = set()

        def attempt(index: int) -> None:
            result = work(items[index])
            if not resolver.missing:
                results[index] = result
            wanted.update(resolver.missing)
            resolver.missing.clear()

        while pending := [index for index in range(len(items)) if index not in results]:
            await self.load(wanted)
            wanted.clear()
            await map_cooperatively(attempt, pending)
        return [results[index] for index in range(len(items))]

    async def load(self, names: Iterable[str]) -> None:
        """Give the resolver every document and attachment that has one of the link names."""
        resolver = await self.resolver()
        loaded: dict[str, list[LinkTarget]] = {
            name: [*self._pending_targets.get(name, ())]
            for name in names
            if name not in resolver.loaded
        }
        visible, parameters = self._documents.where_clause(Selection())
        for chunk in in_chunks(list(loaded)):
            rows = await self._database.fetch(
                f"""SELECT d.number, d.key, d.lang, d.link_name FROM documents d
                WHERE {visible} AND d.collection = ? AND d.link_name IN ({placeholders(chunk)})
                UNION ALL
                SELECT d.number, d.key, d.lang, n.name FROM link_names n CROSS JOIN documents d
                WHERE d.number = n.document
                AND {visible} AND n.collection = ? AND n.name IN ({placeholders(chunk)})""",
                (*parameters, self._collection, *chunk) * 2,
            )
            for target, (*_, name) in zip(await self.targets(rows), rows, strict=True):
                if target.number not in self.pending.replaced:
                    loaded[name].append(target)
        for key in await attachments.find_keys(self._database, self._collection, loaded):
            if key not in self.pending.attachment_keys:
                loaded[paths.file_name(key)].append(LinkTarget(0, key, ""))
        resolver.loaded.update(loaded)

    async def targets(self, rows: Sequence[Row]) -> list[LinkTarget]:
        """Return a target, with its meta, for each row that starts with a number, key and lang."""
        new = {row[0]: LinkTarget(*row[:3]) for row in rows if row[0] not in self._targets}
        for chunk in in_chunks(list(new)):
            for document in await self._documents.by_number(chunk, with_body=False):
                number = document.number
                new[number] = replace(new[number], meta=select_meta(document.meta))
        self._targets |= new
        return [self._targets[row[0]] for row in rows]

    async def has_folder(self, folder: str) -> bool:
        if folder not in self._folders:
            selection = Selection([self._collection], key_prefix=f"{folder}/")
            self._folders[folder] = bool(await self._documents.keys(selection, limit=1))
        return self._folders[folder]

    async def has_attachments(self) -> bool:
        if self._has_attachments is None:
            self._has_attachments = await attachments.has_any(self._database, self._collection)
        return self._has_attachments

    async def _index_pending(self) -> None:
        def add(target: LinkTarget) -> None:
            for name in target.names if target.number else [paths.file_name(target.key)]:
                self._pending_targets[name].append(target)

        documents, _, attachment_keys = self.pending
        await map_cooperatively(add, map(LinkTarget.from_document, documents))
        await map_cooperatively(add, (LinkTarget(0, key, "") for key in attachment_keys.values()))
