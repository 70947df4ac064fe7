"""The `links` table: queries for outgoing links, backlinks and broken links, and its maintenance.

Rows are saved in the commit that changes their document. They hold paths as written, and are
resolved when read, since adding or moving another document can change a link's target.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Sequence
from contextlib import aclosing
from enum import StrEnum
from typing import Literal, NamedTuple

from storage.concurrency import INLINE_BYTES, batched, map_cooperatively
from storage.db.engine import Parameters, Reader, Row, Transaction, in_chunks, placeholders
from storage.documents import Document
from storage.links import extract, resolve
from storage.links.extract import Syntax
from storage.links.resolve import LinkTarget, Resolver, could_be_document
from storage.options import StoreOptions
from storage.read.documents import DocumentReader, Selection, key_range
from storage.read.records import DocumentRecord, LinkRow, key_variants

MissingPart = Literal["document", "anchor"]
"""The part of a broken link's target that does not exist."""
LinkScope = Document | str
"""The scope of a query: one document, or a key prefix."""
_Pages = AsyncIterator[list["StoredLink"]]

_PAGE_SIZE = 1000
_MAX_CACHED = 100_000
_BATCH_BYTES = 4 * 1024 * 1024
_INSERT_BATCH_ROWS = 5000
_COLUMNS = "d.number, d.key, d.lang, l.place, l.line, l.is_wiki, l.path, l.anchor"


class StoredLink(NamedTuple):
    """A row of `links`, with the document that contains it."""

    source: LinkTarget
    place: int
    """The link's index within its document."""
    line: int
    is_wiki: bool
    path: str
    anchor: str


class ResolvedLink(NamedTuple):
    """A stored link with its resolved target, and what is missing if it is broken."""

    link: StoredLink
    target: LinkTarget | None
    missing: MissingPart | None


class LinkReader:
    """Reads and resolves one collection's links, with keyset pagination.

    It caches the link names and anchors that it looks up, so use one for a single request.
    """

    def __init__(self, database: Reader, collection: str, options: StoreOptions) -> None:
        self.documents = DocumentReader(database, options)
        self._database = database
        self._collection = collection
        self._options = options
        self._resolver = Resolver(options.default_language)
        self._names: set[str] = set()
        self._anchors: dict[int, frozenset[str]] = {}
        self._anchor_count = 0

    async def links_in(self, number: int) -> _Pages:
        """Yield pages of the links in one document."""
        place = -1
        while page := await self._fetch_page(
            """links l JOIN documents d ON d.number = l.document
            WHERE l.document = ? AND l.place > ? ORDER BY l.place""",
            (number, place),
        ):
            yield page
            place = page[-1].place

    async def links_under(self, key_prefix: str) -> _Pages:
        """Yield pages of the links in every document whose key has the prefix, in key order."""
        visible, parameters = self.documents.where_clause(Selection([self._collection]))
        after = ("", "", 0)
        for first, beyond in sorted(map(key_range, key_variants(key_prefix))):
            after = max(after, (first, "", 0))
            # CROSS JOIN keeps documents outermost, so that their index gives the order.
            while page := await self._fetch_page(
                f"""documents d CROSS JOIN links l WHERE l.document = d.number
                AND {visible} AND d.key >= ? AND d.key < ? AND (d.key, d.lang, l.place) > (?, ?, ?)
                ORDER BY d.key, d.lang, l.place""",
                (*parameters, after[0], beyond, *after),
            ):
                yield page
                after = (page[-1].source.key, page[-1].source.lang, page[-1].place)

    async def links_named(self, name: str) -> _Pages:
        """Yield pages of the links with that link name, starting with the oldest document's."""
        visible, parameters = self.documents.where_clause(Selection())
        after = (0, 0)
        while page := await self._fetch_page(
            f"""links l CROSS JOIN documents d WHERE d.number = l.document
            AND {visible} AND l.collection = ? AND l.name = ? AND (l.document, l.place) > (?, ?)
            ORDER BY l.document, l.place""",
            (*parameters, self._collection, name, *after),
        ):
            yield page
            after = (page[-1].source.number, page[-1].place)

    async def resolver_for(self, targets: Iterable[str]) -> Resolver:
        """Return a resolver that holds every document to which any of the paths could resolve."""
        if len(self._resolver) + len(self._names) > _MAX_CACHED:
            self._resolver, self._names = Resolver(self._options.default_language), set()
        names = set(await map_cooperatively(resolve.link_name, set(targets))) - self._names
        visible, parameters = self.documents.where_clause(Selection())
        for chunk in in_chunks(list(names)):
            rows = await self._database.fetch(
                f"""SELECT d.number, d.key, d.lang FROM documents d
                WHERE {visible} AND d.collection = ? AND d.link_name IN ({placeholders(chunk)})""",
                (*parameters, self._collection, *chunk),
            )
            await map_cooperatively(lambda row: self._resolver.add(LinkTarget(*row)), rows)
        self._names |= names
        return self._resolver

    async def resolve_links(self, links: Sequence[StoredLink]) -> list[ResolvedLink]:
        """Resolve links, dropping those to attachments and folders. Anchors are not checked."""
        resolver = await self.resolver_for(link.path for link in links)

        def resolve_link(link: StoredLink) -> ResolvedLink | None:
            if found := resolver.resolve(link.source, link.path, is_wiki=link.is_wiki):
                return ResolvedLink(link, found.target, None)
            is_broken = could_be_document(link.source, link.path, is_wiki=link.is_wiki)
            return ResolvedLink(link, None, "document") if is_broken else None

        return list(filter(None, await map_cooperatively(resolve_link, links)))

    async def find_broken(self, links: Sequence[StoredLink]) -> list[ResolvedLink]:
        """Return the links whose document or anchor does not exist."""
        resolver = await self.resolver_for(link.path for link in links)
        suspects = [link for link in links if link.anchor or not resolver.is_bare_name(link.path)]
        resolved = await self.check_anchors(await self.resolve_links(suspects))
        return [link for link in resolved if link.missing]

    async def check_anchors(self, links: Sequence[ResolvedLink]) -> list[ResolvedLink]:
        """Mark the links whose anchor does not exist in their target."""
        if self._anchor_count > _MAX_CACHED:
            self._anchors, self._anchor_count = {}, 0
        unread = {to.number for link, to, _ in links if to and link.anchor} - self._anchors.keys()

        def cache_anchors(document: Document) -> None:
            self._anchors[document.number] = found = extract.find_anchors(document.body or b"")
            self._anchor_count += len(found)

        async for documents in self.read_in_batches(await self.documents.sizes(unread)):
            await map_cooperatively(cache_anchors, documents, is_long)

        def check_anchor(resolved: ResolvedLink) -> ResolvedLink:
            link, to, _ = resolved
            known = self._anchors.get(to.number) if to and link.anchor else None
            if known is None or extract.has_anchor(link.anchor, known):
                return resolved
            return resolved._replace(missing="anchor")

        return await map_cooperatively(check_anchor, links)

    async def read_in_batches(self, sizes: dict[int, int]) -> AsyncIterator[list[Document]]:
        """Yield documents a few megabytes at a time, given their sizes by number."""
        for numbers in batched(sizes, sizes.__getitem__, _BATCH_BYTES):
            yield await self.documents.by_number(numbers)

    async def _fetch_page(self, source: str, parameters: Sequence[object]) -> list[StoredLink]:
        sql = f"SELECT {_COLUMNS} FROM {source} LIMIT {_PAGE_SIZE}"
        return list(map(_link_from_row, await self._database.fetch(sql, parameters)))


def is_long(document: Document) -> bool:
    """Whether the document is too large to parse on the event loop."""
    return document.size > INLINE_BYTES


def _link_from_row(row: Row) -> StoredLink:
    number, key, lang, place, line, is_wiki, path, anchor = row
    return StoredLink(LinkTarget(number, key, lang), place, line, bool(is_wiki), path, anchor)


class LinkKind(StrEnum):
    OUTGOING = "outgoing"
    BACKLINKS = "backlinks"
    BROKEN = "broken"


class LinkPage(NamedTuple):
    """One page of links, grouped by kind."""

    links: dict[LinkKind, list[ResolvedLink]]
    has_more: bool


async def list_links(
    reader: LinkReader, scope: LinkScope, kinds: Sequence[LinkKind], limit: int, offset: int
) -> LinkPage:
    """Return one page of the links of those kinds, taken in order. It stops reading when full."""
    links: dict[LinkKind, list[ResolvedLink]] = {}
    passed, end = 0, offset + limit
    for kind in kinds:
        links[kind] = []
        async with aclosing(_iter_links_of_kind(reader, scope, kind)) as batches:
            async for batch in batches:
                wanted = batch[max(offset - passed, 0) : end - passed]
                links[kind] += await reader.check_anchors(wanted)
                passed += len(batch)
                if passed > end:
                    return LinkPage(links, has_more=True)
    return LinkPage(links, has_more=False)


async def _iter_links_of_kind(
    reader: LinkReader, scope: LinkScope, kind: LinkKind
) -> AsyncGenerator[list[ResolvedLink], None]:
    async for stored in _candidate_pages(reader, scope, kind):
        if kind is LinkKind.BROKEN:
            yield await reader.find_broken(stored)
        elif kind is LinkKind.BACKLINKS:
            yield [link for link in await reader.resolve_links(stored) if _is_backlink(link, scope)]
        else:
            yield await reader.resolve_links(stored)


def _candidate_pages(reader: LinkReader, scope: LinkScope, kind: LinkKind) -> _Pages:
    if isinstance(scope, str):
        return reader.links_under("" if kind is LinkKind.BACKLINKS else scope)
    if kind is LinkKind.BACKLINKS:
        return reader.links_named(resolve.link_name(scope.key))
    return reader.links_in(scope.number)


def _is_backlink(resolved: ResolvedLink, scope: LinkScope) -> bool:
    link, to, _ = resolved
    if to is None or to == link.source:
        return False
    return to.key.startswith(scope) if isinstance(scope, str) else to.number == scope.number


def extract_rows(text: bytes) -> tuple[list[LinkRow], str | None]:
    """Return the rows for a text's links, and a warning if it has too many."""
    links = extract.find(text)
    rows = []
    line, counted_to = 1, 0
    for start, _, spelling, anchor in links:
        line += text.count(b"\n", counted_to, start)
        counted_to = start
        if not resolve.is_folder(path := spelling.path):
            is_wiki = spelling.syntax is Syntax.WIKI
            rows.append(LinkRow(resolve.link_name(path), line, is_wiki, path, anchor))
    if len(links) < extract.MAX_LINKS:
        return rows, None
    return rows, (
        f"a document's first {extract.MAX_LINKS:,} links are tracked, so those after line {line:,} "
        "are not listed, and a move will not correct them: split the document"
    )


async def save(
    transaction: Transaction,
    touched: Collection[DocumentRecord],
    purged: Sequence[int],
    old_head: int,
) -> None:
    """Replace the link rows of the documents that a commit changed or purged."""
    gone = [(number,) for number in purged]
    stale = [
        (record.number,)
        for record in touched
        if record.number <= old_head
        and (record.content.links is not None or record.deleted_at is not None)
    ]
    await transaction.execute_many("DELETE FROM links WHERE document = ?", stale + gone)

    rows: list[Parameters] = []
    insert = "INSERT INTO links VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    for record in touched:
        if record.content.links and record.deleted_at is None:
            number, collection = record.number, record.collection
            rows += [
                (number, index, collection, *row) for index, row in enumerate(record.content.links)
            ]
            if len(rows) >= _INSERT_BATCH_ROWS:
                await transaction.execute_many(insert, rows)
                rows = []
    await transaction.execute_many(insert, rows)
