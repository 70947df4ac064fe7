"""Moving a document: the writes that change its key and rewrite every link to and from it."""

from collections.abc import Container

from storage.concurrency import map_cooperatively, offload_if
from storage.db.engine import Reader
from storage.documents import Document, DocumentRef, Move, Update, Write, check_name
from storage.errors import Invalid, TooLarge
from storage.links import extract, resolve
from storage.links.queries import LinkReader, StoredLink, is_long
from storage.links.resolve import LinkTarget
from storage.links.rewrite import Rewriter
from storage.options import StoreOptions
from storage.write.plan import check_expected_revision, key_in_use_error

_INLINE_DOCUMENTS = 500
"""The most link targets that are indexed on the event loop. More than this go to a thread."""


async def plan_move(
    move: Move, database: Reader, options: StoreOptions, excluded_keys: Container[str] = ()
) -> list[Write]:
    """Return the move, with its own links rewritten, and an update for each linking document.

    Documents whose keys are in `excluded_keys` are left unchanged.
    """
    check_name("key", move.new_key)
    collection = move.ref.collection
    reader = LinkReader(database, collection, options)
    document = await reader.documents.get(move.ref)
    check_expected_revision(move.expected_revision, move.ref, document.revision)
    if move.new_key == document.key:
        raise Invalid(f"{move.ref} already has that key: give another as the new one")

    moved, body = _link_target(document), document.body or b""
    own_links = await offload_if(is_long(document), lambda: extract.find(body))
    targets = await map_cooperatively(lambda link: link.spelling.path, own_links)
    before = await reader.resolver_for([document.key, move.new_key, *targets])
    if any((target.key, target.lang) == (move.new_key, document.lang) for target in before):
        raise key_in_use_error(DocumentRef(collection, move.new_key, document.lang))
    rewriter = await offload_if(
        len(before) > _INLINE_DOCUMENTS,
        lambda: Rewriter(moved, move.new_key, before, options.default_language),
    )
    text = await offload_if(is_long(document), lambda: rewriter.rewrite(moved, body, own_links))

    def update(other: Document) -> Update | None:
        if other.key in excluded_keys:
            return None
        old = other.body or b""
        new = rewriter.rewrite(_link_target(other), old, extract.find(old))
        if len(new) > options.max_document_bytes:
            raise TooLarge(
                f"nothing was moved, since with its links corrected {other.key!r} would exceed "
                f"{options.max_document_bytes:,} bytes (MDDB_MAX_DOCUMENT_BYTES)"
            )
        return None if new == old else Update(other.ref, new)

    names = {resolve.link_name(document.key), resolve.link_name(move.new_key)}
    sizes = await reader.documents.sizes(
        await _find_affected(names, rewriter, reader) - {moved.number}
    )
    if (total := sum(sizes.values())) > options.max_queued_bytes:
        raise TooLarge(
            f"the move would rewrite {total:,} bytes of text in one commit, and the limit is "
            f"{options.max_queued_bytes:,} (MDDB_MAX_QUEUED_BYTES)"
        )
    updates: list[Update] = []
    async for documents in reader.read_in_batches(sizes):
        updates += filter(None, await map_cooperatively(update, documents, is_long))
    updates.sort(key=lambda write: write.ref)
    return [Move(document.ref, move.new_key, text, move.expected_revision), *updates]


async def _find_affected(names: set[str], rewriter: Rewriter, reader: LinkReader) -> set[int]:
    """Find the documents with a link that must change, from the links table alone."""
    numbers: set[int] = set()

    def collect(link: StoredLink) -> None:
        source = link.source
        if source.number not in numbers and (
            rewriter.replacement_paths(source, link.path, is_wiki=link.is_wiki) is not None
        ):
            numbers.add(source.number)

    for name in names:
        async for page in reader.links_named(name):
            await map_cooperatively(collect, page)
    return numbers


def _link_target(document: Document) -> LinkTarget:
    return LinkTarget(document.number, document.key, document.lang)
