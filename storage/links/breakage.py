"""Finding the links that one write broke, by comparing a document with its previous revision."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing

from storage.concurrency import offload_if
from storage.documents import ChangeKind, Document, WriteResult
from storage.links import extract
from storage.links.anchors import PageAnchors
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


def is_new(result: WriteResult) -> bool:
    """Whether a write added a document under a key that has no history."""
    return result.kind is ChangeKind.ADDED and result.document.revision == result.document.number


async def describe(
    result: WriteResult, reader: LinkReader, histories: HistoryReader, load_model: LoadModel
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
    if result.kind is ChangeKind.UPDATED and (
        before := await histories.previous_revision(document)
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
    """Describe the links that broke between two revisions."""
    page = LinkTarget.from_document(after)
    outgoing = await _find_outgoing(reader, after)
    old_page, incoming = LinkTarget.from_document(before), []
    if old_page.meta != page.meta:
        incoming += await _find_orphaned(reader, old_page)
    named = reader.links_to(page, only_anchors=True)
    resolved = await reader.resolve_links(await _first_links(named))
    to_page = [link for link in resolved if link.target == page != link.link.source]
    unanchored = [link for link, _, missing in await reader.check_anchors(to_page) if missing]
    if outgoing or unanchored:  # Few writes get this far, and only they parse the old text.
        model = await load_model(before)
        old_links, old_anchors = await offload_if(
            is_long(before),
            lambda: (
                {(link.path, link.anchor) for link in extract.find(model)},
                PageAnchors(model),
            ),
        )

        def had_anchor(link: StoredLink) -> bool:
            return old_anchors.has(link.anchor, is_wiki=link.kind is PathKind.WIKI)

        incoming += filter(had_anchor, unanchored)
        outgoing = [
            resolved
            for resolved in outgoing
            if (resolved.link.path, resolved.link.anchor) not in old_links
            or (resolved.target == page and had_anchor(resolved.link))
        ]
    return _describe_outgoing(outgoing) + _describe_incoming(incoming)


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
