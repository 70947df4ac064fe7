"""Permissions: principals, their rights, the table of grants, and the limits on accounts."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self

from storage.db.engine import Parameters, Reader, Row, Transaction
from storage.documents import check_name
from storage.errors import Invalid, TooLarge

ALL_COLLECTIONS = "*"

MAX_NAME_LENGTH = 128
MAX_DESCRIPTION_LENGTH = 1000
MAX_GRANTS = 20_000
"""The limit that lets all the collections which a caller may read fit in one SQL statement."""

_SELECT = "SELECT collection, may_read, may_write, may_admin, may_propose FROM grants"


class Grant(NamedTuple):
    """Permissions on one collection, or on all of them with `*`.

    `write` does not imply `read`. `admin` implies both, and on `*` it makes a server admin.
    `propose` implies `read`, and turns the writes of a caller without `write` into proposals.
    """

    collection: str
    read: bool = False
    write: bool = False
    admin: bool = False
    propose: bool = False


class Grantee(NamedTuple):
    """Who holds a grant. `name` is a user's name, a group's name or a key's hash."""

    kind: Literal["user", "group", "key"]
    name: str


@dataclass(frozen=True)
class Rights:
    """The effective permissions of a principal: the collections that it may read and write."""

    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    is_admin: bool = False
    proposes: frozenset[str] = frozenset()
    """The collections in which it may propose changes, whether or not it may write them."""

    @classmethod
    def from_grants(cls, grants: Iterable[Grant]) -> Self:
        """Return the union of some grants."""
        grants = list(grants)
        return cls(
            frozenset(
                grant.collection for grant in grants if grant.read or grant.admin or grant.propose
            ),
            frozenset(grant.collection for grant in grants if grant.write or grant.admin),
            any(grant.admin and grant.collection == ALL_COLLECTIONS for grant in grants),
            frozenset(grant.collection for grant in grants if grant.propose),
        )

    def may_read(self, collection: str = ALL_COLLECTIONS) -> bool:
        return ALL_COLLECTIONS in self.reads or collection in self.reads

    def may_write(self, collection: str = ALL_COLLECTIONS) -> bool:
        return ALL_COLLECTIONS in self.writes or collection in self.writes

    def may_propose(self, collection: str = ALL_COLLECTIONS) -> bool:
        """Whether changes may be proposed, which anyone who may read and write can do too."""
        is_granted = ALL_COLLECTIONS in self.proposes or collection in self.proposes
        return self.may_read(collection) and (is_granted or self.may_write(collection))

    @cached_property
    def readable(self) -> list[str] | None:
        """The collections that may be read, sorted, or None for all."""
        return None if self.may_read() else sorted(self.reads)

    @cached_property
    def digest(self) -> str:
        """A hash of the rights, which is the same for equal rights in every process."""
        canonical = ascii((sorted(self.reads), sorted(self.writes), self.is_admin))
        if self.proposes:
            canonical += ascii(sorted(self.proposes))
        return hashlib.sha256(canonical.encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Principal:
    """An authenticated user or key, with the rights that it had when it was verified."""

    name: str
    """The name that the change log records as the author."""
    account: str
    """An opaque ID of the account. Unlike a name, it is never reused."""
    rights: Rights
    is_user: bool = False
    api_key_hash: str = field(default="", compare=False)
    """The hash of the API key that a user authenticated with, or empty for a login's token."""
    user_name: str = ""
    """For an OAuth client, the user for whom it acts."""
    client_name: str = ""
    """For an OAuth client, the name that the user saw when consenting."""
    scope: str = field(default="", compare=False)
    """For an OAuth client, the widest scope of its token."""


ALL_RIGHTS = Rights.from_grants([Grant(ALL_COLLECTIONS, admin=True)])
UNSCOPED_GRANT = Grant(ALL_COLLECTIONS, read=True, write=True)
"""The grant of a key that names no collection."""
ANONYMOUS = Principal("anonymous", "", Rights())


def check_account_name(what: str, name: str) -> None:
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise Invalid(
            f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters, with no outer spaces"
        )


def check_description(text: str) -> None:
    if len(text) > MAX_DESCRIPTION_LENGTH or "\0" in text:
        raise Invalid(f"description must be {MAX_DESCRIPTION_LENGTH:,} characters or fewer, no NUL")


async def check_count(
    database: Reader, what: str, limit: int, rows: str, parameters: Parameters = ()
) -> None:
    """Raise `TooLarge` if there are too many rows. Call it after the insert, to roll that back."""
    [(count,)] = await database.fetch(f"SELECT count(*) FROM {rows}", parameters)
    if count > limit:
        raise TooLarge(f"the limit is {limit:,} {what}: delete some first")


async def set_grant(transaction: Transaction, grantee: Grantee, grant: Grant) -> None:
    """Set a grantee's permissions on a collection, replacing any that it had."""
    collection, *allowed = grant
    check_name("collection", collection)
    await transaction.execute(
        "DELETE FROM grants WHERE kind = ? AND holder = ? AND collection = ?",
        (*grantee, collection),
    )
    if any(allowed):
        await transaction.execute(
            "INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*grantee, collection, *map(int, allowed)),
        )
        await check_count(transaction, "grants", MAX_GRANTS, "grants")


async def revoke_all(transaction: Transaction, grantee: Grantee) -> None:
    await transaction.execute("DELETE FROM grants WHERE kind = ? AND holder = ?", grantee)


async def list_grants(database: Reader, grantee: Grantee) -> list[Grant]:
    sql = f"{_SELECT} WHERE kind = ? AND holder = ? ORDER BY collection"
    return list(map(_grant_from_row, await database.fetch(sql, grantee)))


async def list_grants_by_key(database: Reader) -> dict[str, list[Grant]]:
    """Return the grants of all standalone keys, by the key's hash."""
    grants_by_key: dict[str, list[Grant]] = {}
    for grantee, *row in await database.fetch(
        """SELECT holder, collection, may_read, may_write, may_admin, may_propose FROM grants
        WHERE kind = 'key' ORDER BY holder, collection"""
    ):
        grants_by_key.setdefault(grantee, []).append(_grant_from_row(tuple(row)))
    return grants_by_key


async def load_user_rights(database: Reader, name: str) -> Rights:
    """Return the union of a user's own grants and those of the user's groups."""
    rows = await database.fetch(
        f"""{_SELECT} WHERE kind = 'user' AND holder = ? UNION ALL {_SELECT} WHERE kind = 'group'
        AND holder IN (SELECT group_name FROM members WHERE user_name = ?)""",
        (name, name),
    )
    return Rights.from_grants(map(_grant_from_row, rows))


async def list_admins(database: Reader) -> set[str]:
    """Return the names of the users who are server admins, directly or through a group."""
    holders = "SELECT holder FROM grants WHERE collection = '*' AND may_admin = 1 AND kind ="
    rows = await database.fetch(
        f"""{holders} 'user'
        UNION SELECT user_name FROM members WHERE group_name IN ({holders} 'group')"""
    )
    return {name for (name,) in rows}


def _grant_from_row(row: Row) -> Grant:
    return Grant(row[0], *map(bool, row[1:]))
