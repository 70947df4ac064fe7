"""The writes that move a document and keep every link true."""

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
from storage.write.plan import expect_revision, occupied

_INLINE_DOCUMENTS = 500


async def writes_for(
    move: Move, database: Reader, options: StoreOptions, spared: Container[str] = ()
) -> list[Write]:
    """The move, with its document's own links corrected, and then an update for each other.

    Documents with `spared` keys are left as they are.
    """
    check_name("key", move.new_key)
    collection = move.address.collection
    reader = LinkReader(database, collection, options)
    document = await reader.documents.get(move.address)
    expect_revision(move.expected_revision, move.address, document.revision)
    if move.new_key == document.key:
        raise Invalid(f"{move.address} already has that key: give another as the new one")

    moved, body = _entry(document), document.body or b""
    own = await offload_if(is_long(document), lambda: extract.find(body))
    targets = await map_cooperatively(lambda link: link.spelling.path, own)
    before = await reader.resolver_for([document.key, move.new_key, *targets])
    if any((each.key, each.lang) == (move.new_key, document.lang) for each in before):
        raise occupied(DocumentRef(collection, move.new_key, document.lang))
    rewriter = await offload_if(
        len(before) > _INLINE_DOCUMENTS,
        lambda: Rewriter(moved, move.new_key, before, options.default_language),
    )
    text = await offload_if(is_long(document), lambda: rewriter.rewrite(moved, body, own))

    def update(other: Document) -> Update | None:
        if other.key in spared:
            return None
        old = other.body or b""
        new = rewriter.rewrite(_entry(other), old, extract.find(old))
        if len(new) > options.max_document_bytes:
            raise TooLarge(
                f"nothing was moved, since with its links corrected {other.key!r} would pass "
                f"{options.max_document_bytes:,} bytes (MDDB_MAX_DOCUMENT_BYTES)"
            )
        return None if new == old else Update(other.address, new)

    names = {resolve.name_of(document.key), resolve.name_of(move.new_key)}
    sizes = await reader.documents.sizes(await _affected(names, rewriter, reader) - {moved.number})
    if (total := sum(sizes.values())) > options.max_queued_bytes:
        raise TooLarge(
            f"the move would rewrite {total:,} bytes of text in one commit, and the limit is "
            f"{options.max_queued_bytes:,} (MDDB_MAX_QUEUED_BYTES)"
        )
    updates: list[Update] = []
    async for documents in reader.in_batches(sizes):
        updates += filter(None, await map_cooperatively(update, documents, is_long))
    updates.sort(key=lambda each: each.address)
    return [Move(document.address, move.new_key, text, move.expected_revision), *updates]


async def _affected(names: set[str], rewriter: Rewriter, reader: LinkReader) -> set[int]:
    """The documents with a link that must change. Their texts need not be read to tell."""
    numbers: set[int] = set()

    def note(link: StoredLink) -> None:
        source = link.source
        if source.number not in numbers and (
            rewriter.choices(source, link.path, is_wiki=link.is_wiki) is not None
        ):
            numbers.add(source.number)

    for name in names:
        async for page in reader.links_named(name):
            await map_cooperatively(note, page)
    return numbers


def _entry(document: Document) -> LinkTarget:
    return LinkTarget(document.number, document.key, document.lang)
