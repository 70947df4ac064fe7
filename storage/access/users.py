"""The people who can sign in."""

import secrets
from typing import NamedTuple

from storage.access import grants, keys
from storage.access.checks import check_account_name, check_count
from storage.access.rights import NOBODY
from storage.engines.engine import Reader, Transaction
from storage.errors import Conflict, Invalid, NotFound

MAX_USERS = 10_000
KEY_PREFIX = "key:"
"""Begins the name under which a key that has no user writes."""

_SELECT = "SELECT name, stamp, password_hash, created_at FROM users"


class User(NamedTuple):
    name: str
    stamp: str
    """Random, and replaced with the password. A token holds it, and dies with it."""
    password_hash: str
    created_at: int


async def create_user(transaction: Transaction, name: str, password_hash: str, now: int) -> User:
    check_account_name("username", name)
    if name.startswith(KEY_PREFIX):
        raise Invalid(f"a username must not start with {KEY_PREFIX!r}, which marks keys")
    if name == NOBODY.name:
        raise Invalid(f"a username must not be {name!r}, which marks writes with no credential")
    if await find(transaction, name):
        raise Conflict(f"user already exists: {name!r}")
    user = User(name, secrets.token_hex(16), password_hash, now)
    await transaction.execute("INSERT INTO users VALUES (?, ?, ?, ?)", user)
    await check_count(transaction, "users", MAX_USERS, "users")
    return user


async def set_password(transaction: Transaction, name: str, password_hash: str) -> None:
    await get_user(transaction, name)
    await transaction.execute(
        "UPDATE users SET stamp = ?, password_hash = ? WHERE name = ?",
        (secrets.token_hex(16), password_hash, name),
    )


async def delete_user(transaction: Transaction, name: str) -> None:
    """With their keys, grants and places in groups."""
    await get_user(transaction, name)
    await transaction.execute("DELETE FROM users WHERE name = ?", (name,))
    await transaction.execute("DELETE FROM members WHERE user_name = ?", (name,))
    for key in await keys.of_user(transaction, name):
        await keys.delete(transaction, key)
    await grants.take_all(transaction, grants.Holder("user", name))


async def find(database: Reader, name: str) -> User | None:
    rows = await database.fetch(f"{_SELECT} WHERE name = ?", (name,))
    return User(*rows[0]) if rows else None


async def get_user(database: Reader, name: str) -> User:
    if user := await find(database, name):
        return user
    raise NotFound(f"there is no user {name[:80]!r}: register them first, or list the users")


async def list_users(database: Reader) -> list[User]:
    return list(map(User._make, await database.fetch(f"{_SELECT} ORDER BY name")))
