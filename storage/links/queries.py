"""Reading a collection's links, a page at a time, and finding where each leads.

The outgoing links, backlinks and broken links of a document or of a folder.

Keeping the table of links in step with documents, in the commit that changes them.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Sequence
from contextlib import aclosing
from enum import StrEnum
from typing import Literal, NamedTuple

from storage.concurrency import map_cooperatively
from storage.db.engine import Parameters, Reader, Row, Transaction, in_chunks, placeholders
from storage.documents import Document
from storage.links import extract, resolve
from storage.links.extract import Syntax
from storage.links.resolve import LinkTarget, Resolver, could_be_a_document
from storage.options import StoreOptions
from storage.read.documents import DocumentReader, Selection, key_range
from storage.read.records import LinkRow, Record, key_variants

Missing = Literal["document", "anchor"]

_PAGE = 1000
_MAX_REMEMBERED = 100_000
_BYTES_AT_ONCE = 4 * 1024 * 1024
_INLINE_BYTES = 32 * 1024
_COLUMNS = "d.number, d.key, d.lang, l.place, l.line, l.is_wiki, l.path, l.anchor"


class StoredLink(NamedTuple):
    source: LinkTarget
    place: int
    line: int
    is_wiki: bool
    path: str
    anchor: str


class Followed(NamedTuple):
    link: StoredLink
    to: LinkTarget | None
    missing: Missing | None


Pages = AsyncIterator[list[StoredLink]]


class LinkReader:
    """Serves one request: it remembers the names and anchors that it has looked up."""

    def __init__(self, database: Reader, collection: str, options: StoreOptions) -> None:
        self.documents = DocumentReader(database, options)
        self._database = database
        self._collection = collection
        self._options = options
        self._resolver = Resolver(options.default_language)
        self._names: set[str] = set()
        self._anchors: dict[int, frozenset[str]] = {}
        self._anchor_count = 0

    async def links_in(self, number: int) -> Pages:
        place = -1
        while page := await self._page(
            """links l JOIN documents d ON d.number = l.document
            WHERE l.document = ? AND l.place > ? ORDER BY l.place""",
            (number, place),
        ):
            yield page
            place = page[-1].place

    async def links_under(self, key_prefix: str) -> Pages:
        """Those of every document whose key has the prefix, in the order of keys."""
        visible, parameters = self.documents.condition(Selection([self._collection]))
        after = ("", "", 0)
        for first, beyond in sorted(map(key_range, key_variants(key_prefix))):
            after = max(after, (first, "", 0))
            # CROSS JOIN keeps documents outermost, so that their index gives the order.
            while page := await self._page(
                f"""documents d CROSS JOIN links l WHERE l.document = d.number
                AND {visible} AND d.key >= ? AND d.key < ? AND (d.key, d.lang, l.place) > (?, ?, ?)
                ORDER BY d.key, d.lang, l.place""",
                (*parameters, after[0], beyond, *after),
            ):
                yield page
                after = (page[-1].source.key, page[-1].source.lang, page[-1].place)

    async def links_named(self, name: str) -> Pages:
        """Those that could lead to a document with that name, from the oldest document on."""
        visible, parameters = self.documents.condition(Selection())
        after = (0, 0)
        while page := await self._page(
            f"""links l CROSS JOIN documents d WHERE d.number = l.document
            AND {visible} AND l.collection = ? AND l.name = ? AND (l.document, l.place) > (?, ?)
            ORDER BY l.document, l.place""",
            (*parameters, self._collection, name, *after),
        ):
            yield page
            after = (page[-1].source.number, page[-1].place)

    async def resolver_for(self, targets: Iterable[str]) -> Resolver:
        """One that knows every document to which any of the paths could lead."""
        if len(self._resolver) + len(self._names) > _MAX_REMEMBERED:
            self._resolver, self._names = Resolver(self._options.default_language), set()
        names = set(await map_cooperatively(resolve.name_of, set(targets))) - self._names
        visible, parameters = self.documents.condition(Selection())
        for chunk in in_chunks(list(names)):
            rows = await self._database.fetch(
                f"""SELECT d.number, d.key, d.lang FROM documents d
                WHERE {visible} AND d.collection = ? AND d.link_name IN ({placeholders(chunk)})""",
                (*parameters, self._collection, *chunk),
            )
            await map_cooperatively(lambda row: self._resolver.add(LinkTarget(*row)), rows)
        self._names |= names
        return self._resolver

    async def follow(self, links: Sequence[StoredLink]) -> list[Followed]:
        """Those that lead to a document, or should. Anchors are left for `check_anchors`."""
        resolver = await self.resolver_for(link.path for link in links)

        def followed(link: StoredLink) -> Followed | None:
            if found := resolver.resolve(link.source, link.path, is_wiki=link.is_wiki):
                return Followed(link, found.entry, None)
            is_broken = could_be_a_document(link.source, link.path, is_wiki=link.is_wiki)
            return Followed(link, None, "document") if is_broken else None

        return list(filter(None, await map_cooperatively(followed, links)))

    async def broken(self, links: Sequence[StoredLink]) -> list[Followed]:
        resolver = await self.resolver_for(link.path for link in links)
        doubtful = [each for each in links if each.anchor or not resolver.is_a_name(each.path)]
        followed = await self.check_anchors(await self.follow(doubtful))
        return [each for each in followed if each.missing]

    async def check_anchors(self, links: Sequence[Followed]) -> list[Followed]:
        if self._anchor_count > _MAX_REMEMBERED:
            self._anchors, self._anchor_count = {}, 0
        unread = {to.number for link, to, _ in links if to and link.anchor} - self._anchors.keys()

        def remember(document: Document) -> None:
            self._anchors[document.number] = found = extract.anchors_in(document.body or b"")
            self._anchor_count += len(found)

        async for documents in self.in_batches(await self.documents.sizes(unread)):
            await map_cooperatively(remember, documents, is_long)

        def checked(followed: Followed) -> Followed:
            link, to, _ = followed
            known = self._anchors.get(to.number) if to and link.anchor else None
            if known is None or extract.is_among(link.anchor, known):
                return followed
            return followed._replace(missing="anchor")

        return await map_cooperatively(checked, links)

    async def in_batches(self, sizes: dict[int, int]) -> AsyncIterator[list[Document]]:
        """The documents with those numbers and sizes, a few megabytes at a time."""
        batches: dict[int, list[int]] = {}
        total = 0
        for number, size in sizes.items():
            batches.setdefault(total // _BYTES_AT_ONCE, []).append(number)
            total += size
        for numbers in batches.values():
            yield await self.documents.by_number(numbers)

    async def _page(self, source: str, parameters: Sequence[object]) -> list[StoredLink]:
        sql = f"SELECT {_COLUMNS} FROM {source} LIMIT {_PAGE}"
        return list(map(_stored, await self._database.fetch(sql, parameters)))


def is_long(document: Document) -> bool:
    """Whether parsing it belongs in a thread."""
    return document.size > _INLINE_BYTES


def _stored(row: Row) -> StoredLink:
    number, key, lang, place, line, is_wiki, path, anchor = row
    return StoredLink(LinkTarget(number, key, lang), place, line, bool(is_wiki), path, anchor)


class Kind(StrEnum):
    OUTGOING = "outgoing"
    BACKLINKS = "backlinks"
    BROKEN = "broken"


Subject = Document | str
"""One document, or those whose keys have a prefix."""


class Page(NamedTuple):
    links: dict[Kind, list[Followed]]
    has_more: bool


async def page(
    reader: LinkReader, subject: Subject, kinds: Sequence[Kind], limit: int, offset: int
) -> Page:
    """A part of the sequence that has each kind in turn. It reads no further than it must."""
    links: dict[Kind, list[Followed]] = {}
    passed, end = 0, offset + limit
    for kind in kinds:
        links[kind] = []
        async with aclosing(_of_kind(reader, subject, kind)) as batches:
            async for batch in batches:
                wanted = batch[max(offset - passed, 0) : end - passed]
                links[kind] += await reader.check_anchors(wanted)
                passed += len(batch)
                if passed > end:
                    return Page(links, has_more=True)
    return Page(links, has_more=False)


async def _of_kind(
    reader: LinkReader, subject: Subject, kind: Kind
) -> AsyncGenerator[list[Followed], None]:
    async for stored in _candidates(reader, subject, kind):
        if kind is Kind.BROKEN:
            yield await reader.broken(stored)
        elif kind is Kind.BACKLINKS:
            yield [each for each in await reader.follow(stored) if _is_backlink(each, subject)]
        else:
            yield await reader.follow(stored)


def _candidates(reader: LinkReader, subject: Subject, kind: Kind) -> Pages:
    if isinstance(subject, str):
        return reader.links_under("" if kind is Kind.BACKLINKS else subject)
    if kind is Kind.BACKLINKS:
        return reader.links_named(resolve.name_of(subject.key))
    return reader.links_in(subject.number)


def _is_backlink(followed: Followed, subject: Subject) -> bool:
    link, to, _ = followed
    if to is None or to == link.source:
        return False
    return to.key.startswith(subject) if isinstance(subject, str) else to.number == subject.number


_ROWS_AT_ONCE = 5000


def rows_of(text: bytes) -> tuple[list[LinkRow], str | None]:
    """A text's links, and a warning if it has too many."""
    links = extract.find(text)
    rows = []
    line, counted_to = 1, 0
    for start, _, spelling, anchor in links:
        line += text.count(b"\n", counted_to, start)
        counted_to = start
        if not resolve.is_folder(path := spelling.path):
            is_wiki = spelling.syntax is Syntax.WIKI
            rows.append(LinkRow(resolve.name_of(path), line, is_wiki, path, anchor))
    if len(links) < extract.MAX_LINKS:
        return rows, None
    return rows, (
        f"a document's first {extract.MAX_LINKS:,} links are tracked, so those after line {line:,} "
        "are not listed, and a move will not correct them: split the document"
    )


async def save(
    transaction: Transaction, touched: Collection[Record], purged: Sequence[int], old_head: int
) -> None:
    gone = [(number,) for number in purged]
    stale = [
        (each.number,)
        for each in touched
        if each.number <= old_head
        and (each.content.links is not None or each.deleted_at is not None)
    ]
    await transaction.execute_many("DELETE FROM links WHERE document = ?", stale + gone)

    rows: list[Parameters] = []
    insert = "INSERT INTO links VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    for record in touched:
        if record.content.links and record.deleted_at is None:
            number, collection = record.number, record.collection
            rows += [(number, n, collection, *row) for n, row in enumerate(record.content.links)]
            if len(rows) >= _ROWS_AT_ONCE:
                await transaction.execute_many(insert, rows)
                rows = []
    await transaction.execute_many(insert, rows)
