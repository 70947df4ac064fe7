"""The grants that users, groups and keys hold."""

from typing import Literal, NamedTuple

from storage.access.checks import check_count
from storage.access.rights import Grant, Rights
from storage.documents import check_name
from storage.engines.engine import Reader, Row, Transaction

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
