"""Storing and deleting attachments. They have no history, and are not in the change log."""

import asyncio
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple, Self

from storage.attachments import PART_BYTES, attachment_name, check_key
from storage.db.engine import Transaction
from storage.errors import TooLarge
from storage.files import content_digest
from storage.read.attachments import load_stored


class NewAttachment(NamedTuple):
    """A file that has been checked, and is ready to store."""

    key: str
    content: bytes
    digest: bytes

    @classmethod
    async def prepare(cls, key: str, content: bytes, max_bytes: int) -> Self:
        """Check and hash a file. Raises a `Failure` that says why it cannot be stored."""
        check_key(key)
        if len(content) > max_bytes:
            raise TooLarge(
                f"it is {len(content):,} bytes long, and the limit is {max_bytes:,} "
                "(MDDB_MAX_ATTACHMENT_BYTES)"
            )
        return cls(key, content, await asyncio.to_thread(content_digest, content))


class Outcome(StrEnum):
    """What storing a file did."""

    ADDED = "added"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    KEPT = "kept"
    """The key has an uploaded attachment, which was not to be replaced."""


async def save(
    transaction: Transaction,
    collection: str,
    files: Sequence[NewAttachment],
    source: str | None = None,
    *,
    replace_uploads: bool = True,
) -> list[Outcome]:
    """Store files with distinct keys, from an import's `source` or else from an upload."""
    stored = await load_stored(transaction, collection, (file.key for file in files))
    outcomes = []
    for file in files:
        if not (old := stored.get(file.key)):
            outcome = Outcome.ADDED
        elif old.version == file.digest.hex():
            outcome = Outcome.UNCHANGED
        else:
            outcome = Outcome.UPDATED if replace_uploads or old.source is not None else Outcome.KEPT
        outcomes.append(outcome)
        if outcome in (Outcome.ADDED, Outcome.UPDATED):
            if old:
                await delete(transaction, collection, [old.key])
            await _insert(transaction, collection, file, source)
    return outcomes


async def delete(transaction: Transaction, collection: str, keys: Iterable[str]) -> list[str]:
    """Delete stored attachments, and the content that no other shares. Return the keys found."""
    stored = await load_stored(transaction, collection, keys)
    await transaction.execute_many(
        "DELETE FROM attachments WHERE collection = ? AND key = ?",
        [(collection, attachment.key) for attachment in stored.values()],
    )
    digests = {bytes.fromhex(attachment.version) for attachment in stored.values()}
    await transaction.execute_many(
        """DELETE FROM attachment_parts WHERE collection = ? AND digest = ? AND NOT EXISTS
        (SELECT 1 FROM attachments WHERE collection = ? AND digest = ?)""",
        [(collection, digest) * 2 for digest in digests],
    )
    return list(stored)


async def delete_imported(transaction: Transaction, collection: str, source: str) -> None:
    """Delete every attachment that an import's source supplied."""
    rows = await transaction.fetch(
        "SELECT key FROM attachments WHERE collection = ? AND source = ?", (collection, source)
    )
    await delete(transaction, collection, (key for (key,) in rows))


async def _insert(
    transaction: Transaction, collection: str, file: NewAttachment, source: str | None
) -> None:
    key, content, digest = file
    is_shared = await transaction.fetch(
        "SELECT 1 FROM attachments WHERE collection = ? AND digest = ? LIMIT 1",
        (collection, digest),
    )
    await transaction.execute(
        "INSERT INTO attachments VALUES (?, ?, ?, ?, ?, ?)",
        (collection, key, attachment_name(key), len(content), digest, source),
    )
    for place, start in enumerate(() if is_shared else range(0, len(content), PART_BYTES)):
        await transaction.execute(
            "INSERT INTO attachment_parts VALUES (?, ?, ?, ?)",
            (collection, digest, place, content[start : start + PART_BYTES]),
        )
