"""Documents that each head a folder in another collection, as a session does its messages."""

from typing import NamedTuple

from storage.documents import Document
from storage.engines.engine import Reader
from storage.reading.reads import DocumentReader, Selection, key_range


class Conversation(NamedTuple):
    head: Document
    messages: int
    updated_at: int
    """When the head was written or the last message added, whichever was later."""


async def page(
    database: Reader,
    documents: DocumentReader,
    heads: Selection,
    messages: str,
    *,
    by_activity: bool,
    ascending: bool,
    limit: int,
    offset: int,
) -> list[Conversation]:
    """`messages` is the collection in which a head's key, and a `/`, begin its messages' keys."""
    is_head, of_heads = documents.condition(heads)
    is_message, of_messages = documents.condition(Selection([messages]))
    own = f"FROM documents d WHERE {is_message} AND d.key >= h.key || ? AND d.key < h.key || ?"
    of_own = (*of_messages, *key_range("/"))
    direction = "ASC" if ascending else "DESC"
    # Times are whole seconds, and revisions rise with every write.
    order = ("active_at", "latest") if by_activity else ("added_at", "number")
    ordering = ", ".join(f"{column} {direction}" for column in order)
    rows = await database.fetch(
        f"""SELECT number, (SELECT count(*) {own}), active_at FROM (
            SELECT h.number AS number, h.key AS key, h.added_at AS added_at,
                CASE WHEN m.added_at > h.updated_at THEN m.added_at ELSE h.updated_at END
                    AS active_at,
                CASE WHEN m.number > h.revision THEN m.number ELSE h.revision END AS latest
            FROM (SELECT d.* FROM documents d WHERE {is_head}) AS h
            LEFT JOIN documents m ON m.number = (SELECT d.number {own} ORDER BY d.key DESC LIMIT 1)
            ORDER BY {ordering} LIMIT ? OFFSET ?
        ) AS h ORDER BY {ordering}""",
        (*of_own, *of_heads, *of_own, limit, offset),
    )
    facts = {number: rest for number, *rest in rows}
    found = await documents.by_number(facts, with_body=False)
    return [Conversation(head, *facts[head.number]) for head in found]


async def last_key(database: Reader, collection: str, start: str, end: str) -> str | None:
    """The greatest from `start` and before `end`, even of a deleted document."""
    rows = await database.fetch(
        """SELECT key FROM documents WHERE collection = ? AND key >= ? AND key < ?
        ORDER BY key DESC LIMIT 1""",
        (collection, start, end),
    )
    return str(rows[0][0]) if rows else None
