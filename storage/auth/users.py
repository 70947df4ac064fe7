"""Users, and groups whose members share their grants."""

import secrets
from collections.abc import Collection, Sequence
from typing import NamedTuple

from storage.auth import api_keys, permissions
from storage.auth.permissions import ANONYMOUS, check_account_name, check_count, check_description
from storage.db.engine import Parameters, Reader, Transaction, in_chunks, placeholders
from storage.errors import Conflict, Invalid, NotFound

MAX_USERS = 10_000
MAX_GROUPS = 1000
MAX_MEMBERSHIPS = 50_000
KEY_PREFIX = "key:"
"""The prefix of the author name under which a standalone key writes."""

_SELECT_USERS = "SELECT name, stamp, password_hash, created_at FROM users"


class User(NamedTuple):
    name: str
    token_subject: str
    """The random `sub` claim of the user's tokens. A new password replaces it, revoking them."""
    password_hash: str
    """Empty for a user who signs in through an identity provider."""
    created_at: int

    @property
    def is_federated(self) -> bool:
        """Whether the user signs in through an identity provider."""
        return not self.password_hash


class Group(NamedTuple):
    name: str
    description: str
    created_at: int
    members: list[str]


async def create_user(transaction: Transaction, name: str, password_hash: str, now: int) -> User:
    check_account_name("username", name)
    if name.startswith(KEY_PREFIX):
        raise Invalid(f"a username must not start with {KEY_PREFIX!r}, which marks keys")
    if name == ANONYMOUS.name:
        raise Invalid(f"a username must not be {name!r}, which marks writes with no credential")
    if await find_user(transaction, name):
        raise Conflict(f"user already exists: {name!r}")
    user = User(name, secrets.token_hex(16), password_hash, now)
    await transaction.execute("INSERT INTO users VALUES (?, ?, ?, ?)", user)
    await check_count(transaction, "users", MAX_USERS, "users")
    return user


async def set_password(transaction: Transaction, name: str, password_hash: str) -> None:
    """Set a user's password, which revokes that user's tokens."""
    if (await get_user(transaction, name)).is_federated:
        raise Invalid(f"{name!r} signs in through the identity provider, and can have no password")
    await transaction.execute(
        "UPDATE users SET stamp = ?, password_hash = ? WHERE name = ?",
        (secrets.token_hex(16), password_hash, name),
    )


async def delete_user(transaction: Transaction, name: str) -> None:
    """Delete a user, with their keys, grants and group memberships."""
    await get_user(transaction, name)
    await transaction.execute("DELETE FROM users WHERE name = ?", (name,))
    await transaction.execute("DELETE FROM members WHERE user_name = ?", (name,))
    await transaction.execute("DELETE FROM identities WHERE user_name = ?", (name,))
    for key in await api_keys.list_for_user(transaction, name):
        await api_keys.delete(transaction, key)
    await permissions.revoke_all(transaction, permissions.Grantee("user", name))


async def find_user(database: Reader, name: str) -> User | None:
    rows = await database.fetch(f"{_SELECT_USERS} WHERE name = ?", (name,))
    return User(*rows[0]) if rows else None


async def get_user(database: Reader, name: str) -> User:
    if user := await find_user(database, name):
        return user
    raise NotFound(f"there is no user {name[:80]!r}: register them first, or list the users")


async def list_users(database: Reader) -> list[User]:
    return list(map(User._make, await database.fetch(f"{_SELECT_USERS} ORDER BY name")))


async def create_group(transaction: Transaction, name: str, now: int) -> None:
    check_account_name("name", name)
    if await _select_groups(transaction, "name = ?", (name,)):
        raise Conflict(f"group already exists: {name!r}")
    await transaction.execute("INSERT INTO user_groups VALUES (?, '', ?)", (name, now))
    await check_count(transaction, "groups", MAX_GROUPS, "user_groups")


async def update_group(
    transaction: Transaction, name: str, description: str | None, members: Sequence[str] | None
) -> Group:
    """Change a group's description or members. An argument of None leaves that part unchanged."""
    current = set((await get_group(transaction, name)).members)
    if description is not None:
        check_description(description)
        await transaction.execute(
            "UPDATE user_groups SET description = ? WHERE name = ?", (description, name)
        )
    if members is not None:
        # Those who stay are left alone, so that a claimed membership does not become permanent.
        await remove_members(transaction, name, current.difference(members))
        await add_members(transaction, name, set(members) - current)
    return await get_group(transaction, name)


async def delete_group(transaction: Transaction, name: str) -> None:
    await get_group(transaction, name)
    await transaction.execute("DELETE FROM user_groups WHERE name = ?", (name,))
    await transaction.execute("DELETE FROM members WHERE group_name = ?", (name,))
    await permissions.revoke_all(transaction, permissions.Grantee("group", name))


async def get_group(database: Reader, name: str) -> Group:
    for group in await _select_groups(database, "name = ?", (name,)):
        return group
    raise NotFound(f"there is no group {name[:80]!r}: create it first, or list the groups")


async def list_groups(database: Reader) -> list[Group]:
    return await _select_groups(database, "TRUE", ())


async def list_grantees(database: Reader) -> list[permissions.Grantee]:
    """Return the users and then the groups that hold a grant."""
    rows = await database.fetch(
        "SELECT DISTINCT kind, holder FROM grants WHERE kind != 'key' ORDER BY kind DESC, holder"
    )
    return list(map(permissions.Grantee._make, rows))


async def add_members(transaction: Transaction, name: str, members: Collection[str]) -> None:
    """Add users to a group, in which they stay whatever an identity provider claims."""
    # A name that is not yet a user's would give the group's rights to whoever took it later.
    for names in in_chunks(list(members)):
        rows = await transaction.fetch(
            f"SELECT name FROM users WHERE name IN ({placeholders(names)})", names
        )
        if unknown := set(names).difference(user for (user,) in rows):
            raise NotFound(f"there is no user {min(unknown)[:80]!r}: register them first")
    await transaction.execute_many(
        """INSERT INTO members VALUES (?, ?, 0)
        ON CONFLICT (group_name, user_name) DO UPDATE SET is_claimed = 0""",
        [(name, user) for user in members],
    )
    await check_count(transaction, "group memberships", MAX_MEMBERSHIPS, "members")


async def remove_members(transaction: Transaction, name: str, members: Collection[str]) -> None:
    await transaction.execute_many(
        "DELETE FROM members WHERE group_name = ? AND user_name = ?",
        [(name, user) for user in members],
    )


async def _select_groups(database: Reader, condition: str, parameters: Parameters) -> list[Group]:
    groups: dict[str, Group] = {}
    for name, description, created_at, member in await database.fetch(
        f"""SELECT name, description, created_at, user_name FROM user_groups
        LEFT JOIN members ON group_name = name WHERE {condition} ORDER BY name, user_name""",
        parameters,
    ):
        if name not in groups:
            groups[name] = Group(name, description, created_at, [])
        if member is not None:
            groups[name].members.append(member)
    return list(groups.values())
