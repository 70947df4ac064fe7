"""What a caller may do, as plain values.

The grants that users, groups and keys hold.

The limits on accounts.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self

from storage.db.engine import Parameters, Reader, Row, Transaction
from storage.documents import check_name
from storage.errors import Invalid, TooLarge

EVERY_COLLECTION = "*"


class Grant(NamedTuple):
    """Writing does not imply reading. `admin` implies both, and on `*` it makes an admin."""

    collection: str
    read: bool = False
    write: bool = False
    admin: bool = False


@dataclass(frozen=True)
class Rights:
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    is_admin: bool = False

    @classmethod
    def of(cls, grants: Iterable[Grant]) -> Self:
        """Grants add up."""
        grants = list(grants)
        return cls(
            frozenset(each.collection for each in grants if each.read or each.admin),
            frozenset(each.collection for each in grants if each.write or each.admin),
            any(each.admin and each.collection == EVERY_COLLECTION for each in grants),
        )

    def may_read(self, collection: str = EVERY_COLLECTION) -> bool:
        return EVERY_COLLECTION in self.reads or collection in self.reads

    def may_write(self, collection: str = EVERY_COLLECTION) -> bool:
        return EVERY_COLLECTION in self.writes or collection in self.writes

    @cached_property
    def readable(self) -> list[str] | None:
        """None stands for every collection."""
        return None if self.may_read() else sorted(self.reads)

    @cached_property
    def digest(self) -> str:
        """Equal rights have the same one, in every process."""
        spelt = ascii((sorted(self.reads), sorted(self.writes), self.is_admin))
        return hashlib.sha256(spelt.encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Principal:
    """Someone who has shown a credential, with the rights that they had at that moment."""

    name: str
    """As the change log records it."""
    account: str
    """Unlike a name, it is never given to anyone else."""
    rights: Rights
    is_user: bool = False
    api_key_hash: str = field(default="", compare=False)
    """The hash of the API key that a user authenticated with, or empty for a login's token."""


ALL_RIGHTS = Rights.of([Grant(EVERY_COLLECTION, admin=True)])
UNSCOPED = Grant(EVERY_COLLECTION, read=True, write=True)
"""Of a key that names no collection."""
NOBODY = Principal("anonymous", "", Rights())


MAX_NAME_LENGTH = 128
MAX_DESCRIPTION_LENGTH = 1000


def check_account_name(what: str, name: str) -> None:
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise Invalid(
            f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters, with no outer spaces"
        )


def check_description(text: str) -> None:
    if len(text) > MAX_DESCRIPTION_LENGTH or "\0" in text:
        raise Invalid(f"description must be {MAX_DESCRIPTION_LENGTH:,} characters or fewer, no NUL")


async def check_count(
    database: Reader, what: str, most: int, rows: str, parameters: Parameters = ()
) -> None:
    """Call it after adding, in the transaction that it then undoes."""
    [(count,)] = await database.fetch(f"SELECT count(*) FROM {rows}", parameters)
    if count > most:
        raise TooLarge(f"the limit is {most:,} {what}: delete some first")


MAX_GRANTS = 20_000
"""So that the collections which one caller may read fit in one statement."""

_SELECT = "SELECT collection, may_read, may_write, may_admin FROM grants"


class Holder(NamedTuple):
    kind: Literal["user", "group", "key"]
    name: str


async def give(transaction: Transaction, holder: Holder, grant: Grant) -> None:
    """Replaces what the holder had for that collection."""
    collection, *allowed = grant
    check_name("collection", collection)
    await transaction.execute(
        "DELETE FROM grants WHERE kind = ? AND holder = ? AND collection = ?", (*holder, collection)
    )
    if any(allowed):
        await transaction.execute(
            "INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?)",
            (*holder, collection, *map(int, allowed)),
        )
        await check_count(transaction, "grants", MAX_GRANTS, "grants")


async def take_all(transaction: Transaction, holder: Holder) -> None:
    await transaction.execute("DELETE FROM grants WHERE kind = ? AND holder = ?", holder)


async def held_by(database: Reader, holder: Holder) -> list[Grant]:
    sql = f"{_SELECT} WHERE kind = ? AND holder = ? ORDER BY collection"
    return list(map(_grant, await database.fetch(sql, holder)))


async def of_every_key(database: Reader) -> dict[str, list[Grant]]:
    found: dict[str, list[Grant]] = {}
    for holder, *row in await database.fetch(
        """SELECT holder, collection, may_read, may_write, may_admin FROM grants
        WHERE kind = 'key' ORDER BY holder, collection"""
    ):
        found.setdefault(holder, []).append(_grant(tuple(row)))
    return found


async def rights_of_user(database: Reader, name: str) -> Rights:
    rows = await database.fetch(
        f"""{_SELECT} WHERE kind = 'user' AND holder = ? UNION ALL {_SELECT} WHERE kind = 'group'
        AND holder IN (SELECT group_name FROM members WHERE user_name = ?)""",
        (name, name),
    )
    return Rights.of(map(_grant, rows))


async def admins(database: Reader) -> set[str]:
    holders = "SELECT holder FROM grants WHERE collection = '*' AND may_admin = 1 AND kind ="
    rows = await database.fetch(
        f"""{holders} 'user'
        UNION SELECT user_name FROM members WHERE group_name IN ({holders} 'group')"""
    )
    return {name for (name,) in rows}


def _grant(row: Row) -> Grant:
    return Grant(row[0], *map(bool, row[1:]))
