"""API keys. A user's key has that user's rights, and a standalone key has grants of its own.

Only the hash of a key is stored. Unsalted SHA-256 is enough, since a key is long and random.
"""

import hashlib
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from storage.auth import permissions
from storage.auth.key_prefixes import STANDALONE_PREFIX, USER_PREFIX
from storage.auth.permissions import Grant, check_account_name, check_count, check_description
from storage.db.engine import Reader, Row, Transaction
from storage.errors import Invalid, NotFound

MAX_KEYS_PER_USER = 100
MAX_STANDALONE_KEYS = 10_000

_FINGERPRINT_LENGTH = 8
_COLUMNS = "hash, user_name, label, created_at, expires_at, parent_hash, disabled"
_SELECT = f"SELECT {_COLUMNS} FROM access_keys"


class ApiKey(NamedTuple):
    """A stored API key, without its secret. A standalone key has no `user_name`."""

    hash: str
    user_name: str | None
    label: str
    created_at: int
    expires_at: int
    """The Unix time at which the key expires, or 0 for never."""
    parent_hash: str | None = None
    """The API key that created this key. Deleting that key deletes this one."""
    disabled: bool = False

    @property
    def fingerprint(self) -> str:
        """A prefix of the hash, which is unique among standalone keys."""
        return self.hash[:_FINGERPRINT_LENGTH]


class NewApiKey(NamedTuple):
    """A key that was just created, with the secret that is shown only this once."""

    secret: str
    key: ApiKey


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


async def create_for_user(
    transaction: Transaction, user_name: str, label: str, now: int, expires_at: int
) -> NewApiKey:
    check_description(label)
    secret = USER_PREFIX + secrets.token_hex(24)
    key = await _insert(transaction, ApiKey(hash_secret(secret), user_name, label, now, expires_at))
    user_keys = "access_keys WHERE user_name = ?"
    await check_count(transaction, "keys for each user", MAX_KEYS_PER_USER, user_keys, (user_name,))
    return NewApiKey(secret, key)


async def create_standalone(
    transaction: Transaction,
    label: str,
    grants: Sequence[Grant],
    now: int,
    expires_at: int,
    parent: ApiKey | None = None,
) -> NewApiKey:
    """Create a standalone key. It expires no later than the API key that creates it."""
    check_account_name("name", label)
    if parent and parent.expires_at:
        expires_at = min(expires_at or parent.expires_at, parent.expires_at)
    while True:
        secret = STANDALONE_PREFIX + secrets.token_hex(16)
        key = ApiKey(
            hash_secret(secret), None, label, now, expires_at, parent.hash if parent else None
        )
        if not await _find_by_fingerprint(transaction, key.fingerprint):
            break
    await _insert(transaction, key)
    await check_count(
        transaction, "keys", MAX_STANDALONE_KEYS, "access_keys WHERE user_name IS NULL"
    )
    for grant in grants:
        await permissions.set_grant(transaction, permissions.Grantee("key", key.hash), grant)
    return NewApiKey(secret, key)


async def disable(transaction: Transaction, key: ApiKey) -> None:
    await transaction.execute("UPDATE access_keys SET disabled = 1 WHERE hash = ?", (key.hash,))


async def delete(transaction: Transaction, key: ApiKey) -> None:
    """Delete a key and the keys that it created, which are never admins and so created none."""
    key_and_children = "access_keys WHERE hash = ? OR parent_hash = ?"
    for (key_hash,) in await transaction.fetch(
        f"SELECT hash FROM {key_and_children}", (key.hash, key.hash)
    ):
        await permissions.revoke_all(transaction, permissions.Grantee("key", key_hash))
    await transaction.execute(f"DELETE FROM {key_and_children}", (key.hash, key.hash))


async def transfer_children(transaction: Transaction, parent: ApiKey, successor: ApiKey) -> None:
    """Make the keys that `parent` created depend on `successor`, and expire no later than it."""
    if limit := successor.expires_at:
        await transaction.execute(
            """UPDATE access_keys SET expires_at = ?
            WHERE parent_hash = ? AND (expires_at = 0 OR expires_at > ?)""",
            (limit, parent.hash, limit),
        )
    await transaction.execute(
        "UPDATE access_keys SET parent_hash = ? WHERE parent_hash = ?",
        (successor.hash, parent.hash),
    )


async def find(database: Reader, key_hash: str) -> ApiKey | None:
    rows = await database.fetch(f"{_SELECT} WHERE hash = ?", (key_hash,))
    return _key_from_row(rows[0]) if rows else None


async def get_standalone(database: Reader, secret_or_fingerprint: str) -> ApiKey:
    """Return a standalone key, or raise `NotFound`."""
    if len(secret_or_fingerprint) == _FINGERPRINT_LENGTH:
        key = await _find_by_fingerprint(database, secret_or_fingerprint)
    else:
        key = await find(database, hash_secret(secret_or_fingerprint))
    if key is None or key.user_name is not None:
        raise NotFound(
            "there is no such key: give the key itself, or its fingerprint from the list"
        )
    return key


async def list_for_user(database: Reader, user_name: str) -> list[ApiKey]:
    sql = f"{_SELECT} WHERE user_name = ? ORDER BY created_at, hash"
    return list(map(_key_from_row, await database.fetch(sql, (user_name,))))


async def list_for_all_users(database: Reader) -> list[ApiKey]:
    sql = f"{_SELECT} WHERE user_name IS NOT NULL ORDER BY user_name, created_at, hash"
    return list(map(_key_from_row, await database.fetch(sql)))


async def list_standalone(database: Reader) -> list[ApiKey]:
    sql = f"{_SELECT} WHERE user_name IS NULL ORDER BY created_at, hash"
    return list(map(_key_from_row, await database.fetch(sql)))


async def is_name_in_use(database: Reader, label: str) -> bool:
    """Return whether a standalone key has this name."""
    check_account_name("name", label)
    sql = "SELECT 1 FROM access_keys WHERE user_name IS NULL AND label = ? LIMIT 1"
    return bool(await database.fetch(sql, (label,)))


async def _find_by_fingerprint(database: Reader, fingerprint: str) -> ApiKey | None:
    rows = await database.fetch(
        f"{_SELECT} WHERE user_name IS NULL AND substr(hash, 1, {_FINGERPRINT_LENGTH}) = ?",
        (fingerprint,),
    )
    return _key_from_row(rows[0]) if rows else None


async def _insert(transaction: Transaction, key: ApiKey) -> ApiKey:
    if 0 < key.expires_at <= key.created_at:
        raise Invalid("the key would have expired already: give a later Unix time, or 0 for never")
    await transaction.execute(
        f"INSERT INTO access_keys ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, 0)", key[:-1]
    )
    return key


def _key_from_row(row: Row) -> ApiKey:
    return ApiKey(*row)._replace(disabled=bool(row[-1]))
