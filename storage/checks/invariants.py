"""What holds in every sound database, as queries for the rows that break it."""

from collections.abc import Sequence
from typing import NamedTuple

from storage.documents import Address
from storage.engines.engine import Reader, Snapshot, marks
from storage.engines.schema import MIGRATIONS
from storage.engines.sqlite import columns_after

LOST_COUNTER = "a missing or doubled counter"

_NAMED = 3


class Fault(NamedTuple):
    description: str
    is_mendable: bool
    """Whether all that is wrong can be worked out again. If not, it takes a restore."""


class Invariant(NamedTuple):
    fault: str
    breaches: str
    """Selects a row for each: the number of the document concerned, or NULL."""
    mend: str | None = None


def _without(table: str, condition: str) -> str:
    """On PostgreSQL, `NOT IN` takes quadratic time once its list outgrows memory."""
    return f"NOT EXISTS (SELECT 1 FROM {table} WHERE {condition})"


def _stray(fault: str, table: str, condition: str) -> Invariant:
    where = f"FROM {table} WHERE {condition}"
    return Invariant(fault, f"SELECT NULL {where}", f"DELETE {where}")


def _miscounted(fault: str, column: str, table: str) -> Invariant:
    count = f"(SELECT count(*) FROM {table} WHERE document = documents.number)"
    where = f"WHERE {column} != {count}"
    mend = f"UPDATE documents SET {column} = {count} {where}"
    return Invariant(fault, f"SELECT number FROM documents {where}", mend)


_HAS_NO_DOCUMENT = _without("documents", "number = document")
_HAS_NO_LIVE_DOCUMENT = _without("documents", "number = document AND deleted_at IS NULL")
_HAS_A_HOLE = "(SELECT count(*) FROM changes) != head + 1 - (SELECT min(position) FROM changes)"

INVARIANTS = (
    Invariant(
        "a revision past the counter",
        "SELECT document FROM revisions WHERE revision > (SELECT head FROM store)",
    ),
    Invariant(
        "a document without its revision",
        """SELECT number FROM documents d WHERE NOT EXISTS
        (SELECT 1 FROM revisions r WHERE r.revision = d.revision AND r.document = d.number)""",
    ),
    Invariant(
        "a revision without its document",
        f"SELECT NULL FROM revisions WHERE {_HAS_NO_DOCUMENT}",
    ),
    Invariant(
        "a revision without its text",
        f"SELECT document FROM revisions WHERE {_without('bodies', 'body = revisions.body')}",
    ),
    Invariant(
        "a text that does not match its digest",
        """SELECT document FROM revisions r JOIN bodies b ON b.body = r.body
        WHERE length(b.text) != r.size OR digest_of(CAST(b.text AS BLOB)) != r.digest""",
    ),
    Invariant(
        "unreadable meta",
        """SELECT document FROM revisions
        WHERE NOT json_valid(front_meta) OR NOT json_valid(given_meta)""",
    ),
    _stray(
        "a text without a revision",
        "bodies",
        "body IN (SELECT body FROM bodies EXCEPT SELECT body FROM revisions)",
    ),
    _stray("meta of no live document", "document_meta", _HAS_NO_LIVE_DOCUMENT),
    _stray("a link of no live document", "links", _HAS_NO_LIVE_DOCUMENT),
    *(
        _stray(f"a row of {table} without its document", table, _HAS_NO_DOCUMENT)
        for table in ("embedded", "chunks", "vectors")
    ),
    _stray(
        "a document that lacks some of its vectors",
        "embedded",
        """chunk_count != (SELECT count(*) FROM chunks c JOIN vectors USING (document, digest)
        WHERE c.document = embedded.document)""",
    ),
    _miscounted("a miscounted history", "revision_count", "revisions"),
    _miscounted("miscounted meta", "meta_count", "document_meta"),
    Invariant(
        "a hole in the change log",
        f"SELECT NULL FROM store WHERE {_HAS_A_HOLE}",
        f"DELETE FROM changes WHERE EXISTS (SELECT 1 FROM store WHERE {_HAS_A_HOLE})",
    ),
)
"""On SQLite they need a connection that has `digest_of`: see `storage.engines.sqlite.connected`."""


async def damage_in(database: Snapshot) -> str | None:
    """The first thing that is wrong with its pages, indexes, tables or counter."""
    if flaw := await database.flaw():
        return flaw
    version, found = await database.format(), await database.columns()
    for table, columns in (await columns_after(MIGRATIONS[:version])).items():
        if found.get(table) != columns:
            return f"the table {table} is missing, or has other columns"
    if version and len(await database.fetch("SELECT 1 FROM store")) != 1:
        return LOST_COUNTER
    return None


async def breaches_in(database: Reader) -> list[Fault]:
    faults = []
    for fault, breaches, mend in INVARIANTS:
        if rows := await database.fetch(breaches):
            described = await describe(database, fault, [number for (number,) in rows])
            faults.append(Fault(described, is_mendable=mend is not None))
    return faults


async def describe(database: Reader, fault: str, numbers: Sequence[int | None]) -> str:
    """Counts the breaches, and names the first documents."""
    first = list(dict.fromkeys(filter(None, numbers)))[:_NAMED]
    rows = await database.fetch(
        f"SELECT collection, key, lang FROM documents WHERE number IN ({marks(first)})", first
    )
    times = f", {len(numbers):,} times" if len(numbers) > 1 else ""
    names = "; ".join(str(Address(*row)) for row in rows)
    return f"{fault}{times}, as in {names}" if names else fault + times
