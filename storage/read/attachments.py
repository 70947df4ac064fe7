"""Reading the attachment tables: keys by link name, and the content of stored attachments."""

from collections.abc import Iterable, Sequence

from storage.attachments import Attachment, media_type_of
from storage.db.engine import Reader, in_chunks, placeholders
from storage.read.records import key_variants

_TABLES = ("attachments", "folder_attachments")
_MAX_WORDS = 16
_SELECT = "SELECT key, size, digest, source FROM attachments WHERE collection = ?"


async def find_keys(database: Reader, collection: str, names: Iterable[str]) -> list[str]:
    """Return the keys of the attachments with those link names, stored or in a watched folder."""
    keys: set[str] = set()
    for chunk in in_chunks([name for name in set(names) if media_type_of(name)]):
        for table in _TABLES:
            rows = await database.fetch(
                f"""SELECT key FROM {table}
                WHERE collection = ? AND link_name IN ({placeholders(chunk)})""",
                (collection, *chunk),
            )
            keys.update(key for (key,) in rows)
    return sorted(keys)


async def search_keys(
    database: Reader, collection: str, words: Sequence[str], limit: int
) -> list[str]:
    """Return the keys of the attachments whose link name has all the words, shortest name first."""
    words = [word.replace("\0", "") for word in words[:_MAX_WORDS]]
    condition = " AND ".join(["collection = ?", *["instr(link_name, ?) > 0"] * len(words)])
    selects = (f"SELECT length(link_name), key FROM {table} WHERE {condition}" for table in _TABLES)
    rows = await database.fetch(
        f"{' UNION '.join(selects)} ORDER BY 1, 2 LIMIT ?",
        (*(collection, *words) * len(_TABLES), limit),
    )
    return [key for _, key in rows]


async def has_any(database: Reader, collection: str) -> bool:
    """Whether the collection has an attachment, stored or in a watched folder."""
    for table in _TABLES:
        sql = f"SELECT 1 FROM {table} WHERE collection = ? LIMIT 1"
        if await database.fetch(sql, (collection,)):
            return True
    return False


async def list_keys(database: Reader, collection: str, after: str, limit: int) -> list[str]:
    """Return the next keys in order, of stored attachments and a watched folder's alike."""
    keys: set[str] = set()
    for table in _TABLES:
        sql = f"SELECT key FROM {table} WHERE collection = ? AND key > ? ORDER BY key LIMIT ?"
        keys.update(key for (key,) in await database.fetch(sql, (collection, after, limit)))
    return sorted(keys)[:limit]


async def list_imported_keys(
    database: Reader, collection: str, source: str, after: str, limit: int
) -> list[str]:
    """Return the next keys in order, of the attachments that an import's source supplied."""
    rows = await database.fetch(
        """SELECT key FROM attachments WHERE collection = ? AND key > ? AND source = ?
        ORDER BY key LIMIT ?""",
        (collection, after, source, limit),
    )
    return [key for (key,) in rows]


async def load_stored(
    database: Reader, collection: str, keys: Iterable[str]
) -> dict[str, Attachment]:
    """Return the attachment that is stored under each of the keys, in any Unicode form."""
    variants = {key: key_variants(key) for key in keys}
    stored = {}
    for chunk in in_chunks([variant for forms in variants.values() for variant in forms]):
        sql = f"{_SELECT} AND key IN ({placeholders(chunk)})"
        for key, size, digest, source in await database.fetch(sql, (collection, *chunk)):
            stored[key] = Attachment(key, size, digest.hex(), source)
    return {key: stored[form] for key in variants for form in variants[key] if form in stored}


async def read_part(
    database: Reader, collection: str, attachment: Attachment, place: int
) -> bytes | None:
    """Return one part of a stored attachment, or None if that version is no longer stored."""
    rows = await database.fetch(
        "SELECT content FROM attachment_parts WHERE collection = ? AND digest = ? AND place = ?",
        (collection, bytes.fromhex(attachment.version), place),
    )
    return bytes(rows[0][0]) if rows else None
