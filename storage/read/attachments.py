"""Reading the attachment tables: keys by link name, and the content of stored attachments."""

from collections.abc import Iterable

from storage.attachments import media_type_of
from storage.db.engine import Reader, in_chunks, placeholders

_TABLES = ("attachments", "folder_attachments")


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


async def has_any(database: Reader, collection: str) -> bool:
    """Whether the collection has an attachment, stored or in a watched folder."""
    for table in _TABLES:
        sql = f"SELECT 1 FROM {table} WHERE collection = ? LIMIT 1"
        if await database.fetch(sql, (collection,)):
            return True
    return False
