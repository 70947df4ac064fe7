"""Users who sign in through an identity provider, and the groups that its claim puts them in.

An identity is an issuer and a subject. A name or an e-mail address never selects an account, since
a provider may let its users choose theirs.
"""

import hashlib
from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple

from storage.auth import users
from storage.auth.permissions import ANONYMOUS, MAX_NAME_LENGTH, check_count
from storage.db.engine import Reader, Transaction

_SUFFIX_LENGTH = 6


class Identity(NamedTuple):
    issuer: str
    subject: str


async def find_user(database: Reader, identity: Identity) -> users.User | None:
    rows = await database.fetch(
        "SELECT user_name FROM identities WHERE issuer = ? AND subject = ?", identity
    )
    return await users.find_user(database, rows[0][0]) if rows else None


async def create_user(
    transaction: Transaction, identity: Identity, wanted_name: str, reserved_name: str, now: int
) -> users.User:
    """Create an identity's user, with no password or grant. A name in use gets a suffix."""
    taken = {reserved_name, ANONYMOUS.name}
    taken.update(name for (name,) in await transaction.fetch("SELECT name FROM users"))
    folded = set(map(str.casefold, taken))
    name = next(n for n in _candidate_names(wanted_name, identity) if n.casefold() not in folded)
    user = await users.create_user(transaction, name, "", now)
    await transaction.execute("INSERT INTO identities VALUES (?, ?, ?)", (*identity, name))
    return user


async def list_by_user(database: Reader) -> dict[str, Identity]:
    rows = await database.fetch("SELECT user_name, issuer, subject FROM identities")
    return {name: Identity(issuer, subject) for name, issuer, subject in rows}


async def list_claimed_groups(database: Reader, user_name: str) -> set[str]:
    rows = await database.fetch(
        "SELECT group_name FROM members WHERE user_name = ? AND is_claimed = 1", (user_name,)
    )
    return {name for (name,) in rows}


async def set_claimed_groups(
    transaction: Transaction, user_name: str, claimed: Collection[str]
) -> None:
    """Replace the memberships that a claim gave. A name that no group has is ignored."""
    existing = {name for (name,) in await transaction.fetch("SELECT name FROM user_groups")}
    await transaction.execute(
        "DELETE FROM members WHERE user_name = ? AND is_claimed = 1", (user_name,)
    )
    await transaction.execute_many(
        "INSERT INTO members VALUES (?, ?, 1) ON CONFLICT DO NOTHING",
        [(group, user_name) for group in existing.intersection(claimed)],
    )
    await check_count(transaction, "group memberships", users.MAX_MEMBERSHIPS, "members")


def _candidate_names(wanted: str, identity: Identity) -> Iterator[str]:
    """Yield valid usernames without end: the wanted one, and then that with a suffix."""
    name = " ".join("".join(filter(str.isprintable, wanted)).split())
    if name.casefold().startswith(users.KEY_PREFIX):
        name = name.replace(":", "-")
    name = name[: MAX_NAME_LENGTH - _SUFFIX_LENGTH - 1].rstrip() or "user"
    yield name
    for attempt in count():
        digest = hashlib.sha256(ascii((*identity, attempt)).encode()).hexdigest()
        yield f"{name}-{digest[:_SUFFIX_LENGTH]}"
