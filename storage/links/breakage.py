"""Finding the links that one write broke, by comparing a document with its previous revision."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from itertools import chain
from typing import NamedTuple

from storage.concurrency import Coalescer, offload_if
from storage.db.engine import Reader, in_chunks
from storage.documents import ChangeKind, Document, WriteResult
from storage.links import extract, paths
from storage.links.anchors import PageAnchors, keeps_anchors
from storage.links.outlines import is_long
from storage.links.paths import PathKind
from storage.links.queries import LinkReader, ResolvedLink, StoredLink
from storage.links.targets import LinkTarget
from storage.markdown.model import DocumentModel
from storage.read.history import HistoryReader

MAX_CHECKED_LINKS = 2000
"""The most links from a document, and the most that may lead to it, that one write checks."""
_NAMED_LINKS = 5
_NAMED_LENGTH = 200

LoadModel = Callable[[Document], Awaitable[DocumentModel]]


class _Update(NamedTuple):
    revision: int
    collection: str
    names: frozenset[str]
    """The link names of the links that could lead to the document."""
    follows_urls: bool


class UpdateFilter:
    """Rules out the updates that cannot have broken a link, with one query for concurrent ones.

    Such an update keeps the meta of a document that has no links, and whose anchors none names.
    """

    def __init__(self, database: Reader) -> None:
        self._database = database
        self._lookups = Coalescer(self._find_linked)

    async def may_break_links(self, document: Document, reader: LinkReader) -> bool:
        names = frozenset({paths.ANCESTOR, *LinkTarget.from_document(document).names})
        follows_urls = bool((await reader.loader.read_settings()).base_url)
        update = _Update(document.revision, document.collection, names, follows_urls)
        # The names of a home page depend on its site.
        return "" in names or bool(await self._lookups.get_eagerly(update))

    async def _find_linked(self, updates: Sequence[_Update]) -> dict[_Update, bool]:
        wanted = [
            (revision, collection, name, int(follows_urls))
            for revision, collection, names, follows_urls in updates
            for name in names
        ]
        is_followed = f"(l.kind != {PathKind.URL} OR w.follows_urls = 1)"
        found: set[int] = set()
        for chunk in in_chunks(wanted):
            values = ",".join(["(CAST(? AS BIGINT), ?, ?, CAST(? AS BIGINT))"] * len(chunk))
            rows = await self._database.fetch(
                f"""WITH w (revision, collection, name, follows_urls) AS (VALUES {values})
                SELECT r.revision FROM w CROSS JOIN revisions r WHERE r.revision = w.revision AND (
                    EXISTS (SELECT 1 FROM links l WHERE l.document = r.document AND {is_followed})
                    OR (r.front_meta, r.given_meta) != (
                        SELECT p.front_meta, p.given_meta FROM revisions p
                        WHERE p.document = r.document AND p.revision < r.revision
                        ORDER BY p.revision DESC LIMIT 1)
                    OR EXISTS (SELECT 1 FROM links l WHERE l.collection = w.collection
                        AND l.name = w.name AND l.anchor != '' AND {is_followed}))""",
                list(chain.from_iterable(chunk)),
            )
            found.update(revision for (revision,) in rows)
        return {update: update.revision in found for update in updates}


def is_new(result: WriteResult) -> bool:
    """Whether a write added a document under a key that has no history."""
    return result.kind is ChangeKind.ADDED and result.document.revision == result.document.number


async def describe(
    result: WriteResult,
    reader: LinkReader,
    update_filter: UpdateFilter,
    histories: HistoryReader,
    load_model: LoadModel,
) -> list[str]:
    """Describe the links that a committed write broke."""
    document = result.document
    if result.kind in (ChangeKind.DELETED, ChangeKind.PURGED):
        return _describe_incoming(await _find_orphaned(reader, LinkTarget.from_document(document)))
    if is_new(result):
        outgoing = await _find_outgoing(reader, document)
        return _describe_outgoing([link for link in outgoing if not _may_precede_target(link)])
    if result.kind is ChangeKind.ADDED:
        return _describe_outgoing(await _find_outgoing(reader, document))
    if (
        result.kind is ChangeKind.UPDATED
        and await update_filter.may_break_links(document, reader)
        and (before := await histories.previous_revision(document))
    ):
        is_same = (before.body, before.meta) == (document.body, document.meta)
        return [] if is_same else await _compare(reader, before, document, load_model)
    return []


async def _find_outgoing(reader: LinkReader, document: Document) -> list[ResolvedLink]:
    links = await _first_links(reader.links_in(document.number))
    return await reader.find_broken(links) if links else []


def _may_precede_target(broken: ResolvedLink) -> bool:
    """People write a wikilink before its note exists, and upload a file after its document."""
    link, _, missing = broken
    return missing == "attachment" or (missing == "document" and link.kind is PathKind.WIKI)


async def _compare(
    reader: LinkReader, before: Document, after: Document, load_model: LoadModel
) -> list[str]:
    """Describe the links that broke between two revisions.

    Resolving links costs much more than parsing, so only those that the change affects are checked.
    """
    stored = await reader.documents.at_revisions([after.revision], with_model=True)
    old, new = await load_model(before), await load_model(stored[0] if stored else after)
    change = await offload_if(is_long(before) or is_long(after), lambda: _TextChange(old, new))
    old_page, page = LinkTarget.from_document(before), LinkTarget.from_document(after)
    outgoing, incoming = [], []
    if change.adds_links or change.old_anchors is not None:
        links = await _first_links(reader.links_in(after.number))
        affected = [link for link in links if change.adds(link) or change.may_unanchor(link)]
        broken = await reader.find_broken(affected) if affected else []
        outgoing = [item for item in broken if change.adds(item.link) or item.target == page]
    if old_page.meta != page.meta:
        incoming += await _find_orphaned(reader, old_page)
    if change.old_anchors is not None:
        named = await _first_links(reader.links_to(page, only_anchors=True))
        resolved = await reader.resolve_links(list(filter(change.may_unanchor, named)))
        to_page = [link for link in resolved if link.target == page != link.link.source]
        incoming += [link for link, _, missing in await reader.check_anchors(to_page) if missing]
    return _describe_outgoing(outgoing) + _describe_incoming(incoming)


class _TextChange:
    """The links that a new text adds, and the anchors that it may have lost."""

    def __init__(self, old: DocumentModel, new: DocumentModel) -> None:
        self._old_links = {(link.path, link.anchor) for link in extract.find(old)}
        self.adds_links = any(map(self.adds, extract.find(new)))
        self.old_anchors = None if keeps_anchors(old, new) else PageAnchors(old)
        """The old text's anchors, or None if the new one has them all."""

    def adds(self, link: StoredLink | extract.Link) -> bool:
        return (link.path, link.anchor) not in self._old_links

    def may_unanchor(self, link: StoredLink) -> bool:
        """Whether a link names an anchor that the old text had, and that may be gone."""
        if self.old_anchors is None or not link.anchor:
            return False
        return self.old_anchors.has(link.anchor, is_wiki=link.kind is PathKind.WIKI)


async def _find_orphaned(reader: LinkReader, old_page: LinkTarget) -> list[StoredLink]:
    """Find other documents' links that led to a page as it was, and now lead nowhere."""
    links = await _first_links(reader.links_to(old_page))
    resolver = await reader.loader.resolver()
    old_resolver = resolver.with_target(old_page)

    def is_orphaned(link: StoredLink) -> bool:
        if link.source == old_page or resolver.resolve(link.source, link.path, link.kind):
            return False
        found = old_resolver.resolve(link.source, link.path, link.kind)
        return found is not None and found.target == old_page

    flags = await reader.loader.map(is_orphaned, links)
    return [link for link, flag in zip(links, flags, strict=True) if flag]


async def _first_links(pages: AsyncGenerator[list[StoredLink], None]) -> list[StoredLink]:
    links: list[StoredLink] = []
    async with aclosing(pages):
        async for page in pages:
            links += page
            if len(links) >= MAX_CHECKED_LINKS:
                break
    return links[:MAX_CHECKED_LINKS]


def _describe_outgoing(broken: Sequence[ResolvedLink]) -> list[str]:
    named = [
        f"{link.destination[:_NAMED_LENGTH]!r} at line {link.line:,} (no such {missing})"
        for link, _, missing in broken
    ]
    return _describe("in it", named)


def _describe_incoming(broken: Sequence[StoredLink]) -> list[str]:
    named = [
        f"{link.destination[:_NAMED_LENGTH]!r} at line {link.line:,} of {link.source.key!r}"
        for link in broken
    ]
    return _describe("to it", named)


def _describe(where: str, named: Sequence[str]) -> list[str]:
    if not named:
        return []
    subject = f"{len(named):,} links {where} are" if len(named) > 1 else f"a link {where} is"
    rest = ", and others" if len(named) > _NAMED_LINKS else ""
    return [f"{subject} now broken: {', '.join(named[:_NAMED_LINKS])}{rest}"]
