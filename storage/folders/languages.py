"""Record a collection's language markers, and give its documents the languages that they mark."""

from collections.abc import Set

from storage.analysis.translations import Marker, fold_lang, language_of
from storage.concurrency import batched, map_cooperatively
from storage.db.engine import Row, Transaction
from storage.documents import Author, DocumentRef, Move
from storage.read.records import load_markers
from storage.write.writer import Writer

LANGUAGE_AUTHOR = Author("mddbd", "language")
"""The author of the changes that set only a document's language."""

_BATCH_DOCUMENTS = 256
_BATCH_BYTES = 2 * 1024 * 1024

_RELABEL_DELETED = """UPDATE documents SET lang = ? WHERE number = ? AND NOT EXISTS
    (SELECT 1 FROM documents other
        WHERE other.collection = documents.collection AND other.key = documents.key
        AND other.lang = ?)"""


async def set_markers(
    transaction: Transaction, writer: Writer, collection: str, markers: Set[Marker], default: str
) -> None:
    """Replace a collection's markers, and change the language of each document that they affect.

    A document keeps its revision and its history. It also keeps its language if it was given
    another than its key implied, or if its key already has a document in the new one.
    """
    old_markers = await load_markers(transaction, collection)
    if markers == old_markers:
        return
    await delete_markers(transaction, collection)
    await transaction.execute_many(
        "INSERT INTO language_markers VALUES (?, ?, ?)",
        [(collection, *marker) for marker in markers],
    )
    moves: list[tuple[Move, int]] = []
    deleted: list[tuple[str, int, str]] = []

    def relabel(row: Row) -> None:
        number, key, lang, deleted_at, size = row
        old, new = language_of(key, old_markers, default), language_of(key, markers, default)
        if old == new or fold_lang(lang) != fold_lang(old):
            return
        if deleted_at is None:
            moves.append((Move(DocumentRef(collection, key, lang), key, new_lang=new), size))
        else:
            deleted.append((new, number, new))

    rows = await transaction.fetch(
        """SELECT d.number, d.key, d.lang, d.deleted_at, r.size
        FROM documents d JOIN revisions r ON r.revision = d.revision WHERE d.collection = ?""",
        (collection,),
    )
    await map_cooperatively(relabel, rows)
    # No consumer of the change log holds a deleted document, so these need no change in it.
    await transaction.execute_many(_RELABEL_DELETED, deleted)
    for batch in batched(moves, lambda sized: sized[1], _BATCH_BYTES, _BATCH_DOCUMENTS):
        writes = [move for move, _ in batch]
        await writer.apply(transaction, writes, LANGUAGE_AUTHOR, exact_refs=True)


async def delete_markers(transaction: Transaction, collection: str) -> None:
    await transaction.execute("DELETE FROM language_markers WHERE collection = ?", (collection,))
