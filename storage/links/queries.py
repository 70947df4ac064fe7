"""Queries for outgoing links, backlinks and broken links."""

import re
from collections import defaultdict
from collections.abc import (
    AsyncGenerator,
    Callable,
    Collection,
    Iterable,
    Sequence,
)
from contextlib import aclosing
from enum import StrEnum
from typing import Literal, NamedTuple

from storage.attachments import media_type_of
from storage.db.engine import Reader, Row, in_chunks, placeholders
from storage.documents import Document
from storage.links import paths
from storage.links.loader import NO_PENDING_CHANGES, PendingChanges, ReadSettings, TargetLoader
from storage.links.outlines import AnchorFinder, WantedAnchor
from storage.links.paths import PathKind
from storage.links.resolve import ResolverOptions
from storage.links.targets import LinkTarget
from storage.markdown.slugs import Generator
from storage.options import StoreOptions
from storage.read.documents import DocumentReader
from storage.read.records import key_variants
from storage.read.selection import Selection, key_range

MissingPart = Literal["document", "anchor", "attachment"]
"""The part of a broken link's target that does not exist."""
LinkScope = Document | str
"""The scope of a query: one document, or a key prefix."""
_Pages = AsyncGenerator[list["StoredLink"], None]

_PAGE_SIZE = 1000
_MAX_FOLDER_NAMES = 100
_MAX_LOOKED_UP_TARGETS = 2000
_COLUMNS = "d.number, d.key, d.lang, l.place, l.line, l.kind, l.path, l.anchor"
_FRAGMENT_KEY = re.compile(r"(?:\A|/)(?:_includes|_?partials|_snippets)/")
"""The keys of texts that are published only inside other pages."""


class StoredLink(NamedTuple):
    """A row of `links`, with the document that contains it."""

    source: LinkTarget
    place: int
    """The link's index within its document."""
    line: int
    kind: PathKind
    path: str
    anchor: str

    @property
    def destination(self) -> str:
        return f"{self.path}#{self.anchor}" if self.anchor else self.path


class ResolvedLink(NamedTuple):
    """A stored link with its resolved target, and what is missing if it is broken."""

    link: StoredLink
    target: LinkTarget | None
    missing: MissingPart | None


class LinkReader:
    """Reads and resolves one collection's links, with keyset pagination.

    It caches the targets and anchors that it looks up, so use one for a single request.
    """

    def __init__(
        self,
        database: Reader,
        collection: str,
        options: StoreOptions,
        generator: Generator | None,
        read_settings: ReadSettings,
        pending: PendingChanges = NO_PENDING_CHANGES,
    ) -> None:
        """`pending` changes what links resolve to. The links that are listed are stored ones."""
        self.documents = DocumentReader(database, options)
        self._database = database
        self._collection = collection
        resolver_options = ResolverOptions(options.default_language, generator)
        self.loader = TargetLoader(
            database, self.documents, collection, resolver_options, read_settings, pending
        )
        self._anchors = AnchorFinder(self.documents, self.loader, generator)

    async def links_in(self, number: int) -> _Pages:
        """Yield pages of the links in one document."""
        place = -1
        while page := await self._fetch_page(
            """links l JOIN documents d ON d.number = l.document
            WHERE l.document = ? AND l.place > ?""",
            "l.place",
            (number, place),
        ):
            yield page
            if len(page) < _PAGE_SIZE:
                return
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
                """,
                "d.key, d.lang, l.place",
                (*parameters, after[0], beyond, *after),
            ):
                yield page
                after = (page[-1].source.key, page[-1].source.lang, page[-1].place)

    async def links_to(self, *targets: LinkTarget, only_anchors: bool = False) -> _Pages:
        """Yield pages that have every link which could resolve to one of the targets."""
        resolver = await self.loader.resolver()
        names = set[str]().union(*map(resolver.names_leading_to, targets))
        anchored = "l.anchor != ''" if only_anchors else "TRUE"
        for name in await self._names_in_use(names):
            is_positional = name in (paths.ANCESTOR, *paths.INDEX_NAMES)
            below, parameters = _is_below(targets) if is_positional else ("TRUE", [])
            async for page in self._links_named(name, f"{anchored} AND {below}", parameters):
                yield page

    async def links_into(self, key_prefix: str) -> _Pages:
        """Yield pages that have every link which could resolve to a key with the prefix.

        The links to a few documents are looked up by name. For many, all links are read.
        """
        if key_prefix and await self.count_under(key_prefix) <= _MAX_LOOKED_UP_TARGETS:
            rows = [row async for page in self.documents_under(key_prefix) for row in page]
            pages = self.links_to(*await self.loader.targets(rows))
        else:
            pages = self.links_under("")
        async with aclosing(pages):
            async for page in pages:
                yield page

    async def links_by_name(
        self, names: Iterable[str], is_needed: Callable[[str], bool]
    ) -> AsyncGenerator[dict[str, list[StoredLink]], None]:
        """Yield pages of the links with those names, skipping a name once it is not needed."""
        visible, parameters = self.documents.where_clause(Selection())
        for chunk in in_chunks(sorted(names)):
            after = ("", 0, 0)
            while wanted := [name for name in chunk if name >= after[0] and is_needed(name)]:
                rows = await self._database.fetch(
                    f"""SELECT {_COLUMNS}, l.name FROM links l CROSS JOIN documents d
                    WHERE d.number = l.document AND {visible} AND l.collection = ?
                    AND l.name IN ({placeholders(wanted)})
                    AND (l.name > ? OR (l.document, l.place) > (?, ?))
                    ORDER BY l.name, l.document, l.place LIMIT {_PAGE_SIZE}""",
                    (*parameters, self._collection, *wanted, *after),
                )
                page = defaultdict(list)
                for link, (*_, name) in zip(await self._to_links(rows), rows, strict=True):
                    page[name].append(link)
                    after = (name, link.source.number, link.place)
                yield page
                if len(rows) < _PAGE_SIZE:
                    break

    async def count_under(self, key_prefix: str) -> int:
        return await self.documents.count(Selection([self._collection], key_prefix=key_prefix))

    async def documents_under(self, key_prefix: str) -> AsyncGenerator[list[Row], None]:
        """Yield pages of each document's number, key and lang, by key. No key spans two pages."""
        visible, parameters = self.documents.where_clause(Selection([self._collection]))
        for first, beyond in sorted(map(key_range, key_variants(key_prefix))):
            is_next = "d.key >= ?"
            while rows := await self._database.fetch(
                f"""SELECT number, key, lang FROM documents d WHERE {visible} AND d.key IN (
                    SELECT d.key FROM documents d WHERE {visible} AND {is_next} AND d.key < ?
                    ORDER BY d.key LIMIT {_PAGE_SIZE}
                ) ORDER BY d.key""",
                (*parameters, *parameters, first, beyond),
            ):
                yield rows
                is_next, first = "d.key > ?", rows[-1][1]

    async def markdown_paths(self, first_key: str, last_key: str) -> list[Row]:
        """List the distinct paths of the Markdown links in a range of keys, for each folder.

        A row has the path, and the first and the last key in one folder that links to it.
        """
        visible, parameters = self.documents.where_clause(Selection([self._collection]))
        return await self._database.fetch(
            f"""SELECT l.path, min(d.key), max(d.key) FROM documents d CROSS JOIN links l
            WHERE l.document = d.number AND {visible} AND d.key BETWEEN ? AND ?
            AND l.kind = {PathKind.MARKDOWN} AND l.path != ''
            GROUP BY rtrim(d.key, replace(d.key, '/', '')), l.path""",
            (*parameters, first_key, last_key),
        )

    async def resolve_links(self, links: Sequence[StoredLink]) -> list[ResolvedLink]:
        """Resolve links, dropping those to files that are not tracked. Anchors are not checked."""
        self.loader.trim()
        resolver = await self.loader.resolver()
        links = [
            link for link in links if link.kind is not PathKind.URL or resolver.split_url(link.path)
        ]
        await self.loader.load(paths.link_name(link.path) for link in links if link.path)

        def resolve_link(link: StoredLink) -> tuple[ResolvedLink, list[str]] | None:
            source, _, _, kind, path, _ = link
            if found := resolver.resolve(source, path, kind):
                return ResolvedLink(link, found.target, None), []
            if _is_relative_to_includer(link):
                return None
            if media_type_of(path):
                is_certain = kind not in (PathKind.FIELD, PathKind.COMPUTED, PathKind.URL)
                return (ResolvedLink(link, None, "attachment"), []) if is_certain else None
            if not resolver.could_be_page(source, path, kind):
                return None
            is_url = kind in (PathKind.MARKDOWN, PathKind.HTML)
            folders = resolver.listed_folders(source, path) if is_url else []
            return ResolvedLink(link, None, "document"), folders

        resolved = []
        for link, folders in filter(None, await self.loader.map(resolve_link, links)):
            is_untracked = _may_be_static_file(link) and not await self.loader.has_attachments()
            if not is_untracked and not any(
                [await self.loader.has_folder(name) for name in folders]
            ):
                resolved.append(link)
        return resolved

    async def find_broken(self, links: Sequence[StoredLink]) -> list[ResolvedLink]:
        """Return the links whose document, attachment or anchor does not exist."""
        resolved = await self.check_anchors(await self.resolve_links(links))
        return [link for link in resolved if link.missing]

    async def check_anchors(self, links: Sequence[ResolvedLink]) -> list[ResolvedLink]:
        """Mark the links whose anchor does not exist in their target, or in what that includes."""
        wanted = [
            WantedAnchor(target, link.anchor, link.kind is PathKind.WIKI)
            if target and target.number and link.anchor and not _is_relative_to_includer(link)
            else None
            for link, target, _ in links
        ]
        missing = await self._anchors.find_missing(filter(None, wanted))
        return [
            link._replace(missing="anchor") if anchor in missing else link
            for link, anchor in zip(links, wanted, strict=True)
        ]

    async def linked_attachments(self, keys: Collection[str]) -> set[str]:
        """Return those of the keys that a live document links to, even if they are not stored."""
        by_name = defaultdict(set)
        for key in keys:
            by_name[paths.link_name(key)].add(key)
        self.loader.trim()
        names = await self._names_in_use(by_name)
        await self.loader.load(names)
        resolver = await self.loader.resolver()
        for name in names:
            resolver.add_attachments(name, by_name[name])
        linked: set[str] = set()
        for name in names:
            async for page in self._links_named(name):
                linked.update(await self._attachment_keys(page))
                if linked >= by_name[name]:
                    break
        return linked.intersection(keys)

    async def attachments_of(self, numbers: Iterable[int]) -> set[str]:
        """Return the keys of the attachments that some documents link to."""
        keys: set[str] = set()
        for number in numbers:
            self.loader.trim()
            async for page in self.links_in(number):
                keys.update(await self._attachment_keys(page))
        return keys

    async def resolve_attachment(self, path: str, source: Document | None) -> str | None:
        """Return the attachment that a path names in a document, or in a note at the root."""
        page = LinkTarget.from_document(source) if source else LinkTarget(0, "", "")
        kinds = (PathKind.HTML, PathKind.WIKI) if source else (PathKind.WIKI, PathKind.HTML)
        links = [StoredLink(page, 0, 0, kind, path, "") for kind in kinds]
        return next(iter(await self._attachment_keys(links)), None)

    async def _links_named(
        self, name: str, condition: str = "TRUE", values: Sequence[str] = ()
    ) -> _Pages:
        visible, parameters = self.documents.where_clause(Selection())
        after = (0, 0)
        while page := await self._fetch_page(
            f"""links l CROSS JOIN documents d WHERE d.number = l.document AND {visible}
            AND l.collection = ? AND l.name = ? AND (l.document, l.place) > (?, ?) AND {condition}
            """,
            "l.document, l.place",
            (*parameters, self._collection, name, *after, *values),
        ):
            yield page
            if len(page) < _PAGE_SIZE:
                return
            after = (page[-1].source.number, page[-1].place)

    async def _attachment_keys(self, links: Sequence[StoredLink]) -> list[str]:
        resolver = await self.loader.resolver()
        found = await self.loader.map(
            lambda link: resolver.resolve(link.source, link.path, link.kind),
            [link for link in links if media_type_of(link.path)],
        )
        return [target.key for target, *_ in filter(None, found) if not target.number]

    async def _names_in_use(self, names: Iterable[str]) -> list[str]:
        """Return those of the names that any link has, so that many cost only one query."""
        if len(listed := sorted(names)) <= 2:
            return listed
        used = []
        for chunk in in_chunks(listed):
            used += await self._database.fetch(
                f"""WITH wanted (name) AS (VALUES {",".join(["(?)"] * len(chunk))})
                SELECT name FROM wanted WHERE EXISTS
                    (SELECT 1 FROM links l WHERE l.collection = ? AND l.name = wanted.name)""",
                (*chunk, self._collection),
            )
        return sorted(name for (name,) in used)

    async def _fetch_page(
        self, source: str, order: str, parameters: Sequence[object]
    ) -> list[StoredLink]:
        if not (await self.loader.read_settings()).base_url:
            source += f" AND l.kind != {PathKind.URL}"
        sql = f"SELECT {_COLUMNS} FROM {source} ORDER BY {order} LIMIT {_PAGE_SIZE}"
        return await self._to_links(await self._database.fetch(sql, parameters))

    async def _to_links(self, rows: Sequence[Row]) -> list[StoredLink]:
        return [
            StoredLink(source, place, line, PathKind(kind), path, anchor)
            for source, (_, _, _, place, line, kind, path, anchor, *_) in zip(
                await self.loader.targets(rows), rows, strict=True
            )
        ]


def _is_below(targets: Sequence[LinkTarget]) -> tuple[str, list[str]]:
    """Return the SQL condition that a path such as `../` or `./index.md` may lead to a target.

    Its source must have the target's name in its key, or else set its own URL. A bare `index` may
    also match by suffix, from any folder that has no such page of its own.
    """
    names = set[str]().union(*(target.names for target in targets)).difference(paths.INDEX_NAMES)
    names.update(
        paths.page_path(view.key).rpartition("/")[2] for target in targets for view in target.views
    )
    if len(names) > _MAX_FOLDER_NAMES:
        return "TRUE", []
    in_key = " OR ".join(["instr(lower(d.key), lower(CAST(? AS TEXT))) > 0"] * len(names))
    beside = "rtrim(d.key, replace(d.key, '/', '')) || l.path"
    condition = f"""({in_key} OR (l.name != '{paths.ANCESTOR}' AND instr(l.path, '/') = 0
            AND NOT EXISTS (SELECT 1 FROM documents b WHERE b.collection = d.collection
                AND b.key IN ({beside}, {beside} || '.md')
                AND b.deleted_at IS NULL AND b.expires_at IS NULL))
        OR EXISTS (SELECT 1 FROM document_meta m WHERE m.document = d.number
            AND lower(m.name) IN ('url', 'permalink', 'slug') AND instr(m.value, '/') > 0))"""
    return condition, list(names)


def _may_be_static_file(resolved: ResolvedLink) -> bool:
    """Whether a missing attachment may be among the files that a site keeps beside its pages."""
    link, _, missing = resolved
    return missing == "attachment" and (
        link.path.startswith("/") or paths.leaves_root(paths.folder_of(link.source.key), link.path)
    )


def _is_relative_to_includer(link: StoredLink) -> bool:
    """Whether a link is in an included text, and so means something else in each page."""
    is_url = link.kind in (PathKind.MARKDOWN, PathKind.HTML) and not paths.is_markdown(link.path)
    return is_url and not link.path.startswith("/") and bool(_FRAGMENT_KEY.search(link.source.key))


class LinkKind(StrEnum):
    OUTGOING = "outgoing"
    BACKLINKS = "backlinks"
    BROKEN = "broken"
    ORPHANS = "orphans"
    """Keys, not links: see `storage.links.orphans`."""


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
        return reader.links_into(scope) if kind is LinkKind.BACKLINKS else reader.links_under(scope)
    if kind is LinkKind.BACKLINKS:
        return reader.links_to(LinkTarget.from_document(scope))
    return reader.links_in(scope.number)


def _is_backlink(resolved: ResolvedLink, scope: LinkScope) -> bool:
    link, to, _ = resolved
    if to is None or not to.number or to == link.source:
        return False
    return to.key.startswith(scope) if isinstance(scope, str) else to.number == scope.number
