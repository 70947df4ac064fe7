"""Aggregate queries: facets, date histograms, exact duplicates and memory session activity."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from storage.db.engine import Reader, in_chunks, placeholders
from storage.documents import Document
from storage.read.documents import DocumentReader
from storage.read.selection import Selection, key_range
from storage.tags import TAG, TAGS

_DAY = 86400
_EPOCH = date(1970, 1, 1)
_WITH_META = "documents d JOIN document_meta m ON m.document = d.number"


class FacetOrder(StrEnum):
    COUNT = "count"
    VALUE = "value"


class TimestampField(StrEnum):
    ADDED_AT = "addedAt"
    UPDATED_AT = "updatedAt"


class HistogramInterval(StrEnum):
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    YEAR = "year"


_FACET_ORDER_BY = {FacetOrder.COUNT: "count(*) DESC, m.value", FacetOrder.VALUE: "m.value"}
_DATE_COLUMNS = {TimestampField.ADDED_AT: "d.added_at", TimestampField.UPDATED_AT: "d.updated_at"}


class Period(NamedTuple):
    """One bucket of a date histogram."""

    start: int
    end: int
    """The exclusive end. Both bounds are Unix seconds."""
    key: str


class Aggregates:
    """Counts documents by their meta and their dates."""

    def __init__(self, database: Reader, documents: DocumentReader) -> None:
        self._database = database
        self._documents = documents

    async def facet(
        self, selection: Selection, name: str, order: FacetOrder, *, limit: int, offset: int
    ) -> list[tuple[str, int]]:
        """Return the values of a meta field, each with the number of documents that have it."""
        condition, parameters = await self._documents.where(selection, reads_meta=True)
        rows = await self._database.fetch(
            f"""SELECT m.value, count(*) FROM {_WITH_META} WHERE {condition} AND m.name = ?
            GROUP BY m.value ORDER BY {_FACET_ORDER_BY[order]} LIMIT ? OFFSET ?""",
            (*parameters, name, limit, offset),
        )
        return [(value, count) for value, count in rows]

    async def count_values(self, selection: Selection, name: str) -> int:
        """Count the distinct values of a meta field."""
        condition, parameters = await self._documents.where(selection, reads_meta=True)
        [(count,)] = await self._database.fetch(
            f"SELECT count(DISTINCT m.value) FROM {_WITH_META} WHERE {condition} AND m.name = ?",
            (*parameters, name),
        )
        return int(count)

    async def histogram(
        self, selection: Selection, date_field: TimestampField, interval: HistogramInterval
    ) -> list[tuple[Period, int]]:
        """Count documents per period in UTC, oldest first. Empty periods are left out."""
        condition, parameters = await self._documents.where(selection)
        totals: Counter[Period] = Counter()
        for days, count in await self._database.fetch(
            f"""SELECT {_DATE_COLUMNS[date_field]} / {_DAY}, count(*) FROM documents d
            WHERE {condition} GROUP BY 1""",
            parameters,
        ):
            totals[_period_containing(_EPOCH + timedelta(days), interval)] += count
        return sorted(totals.items())

    async def meta_names(self, selection: Selection, *, limit: int, offset: int) -> dict[str, int]:
        """Return the meta field names in order, each with its number of distinct values.

        `tags` is left out if it would only repeat the field `tag`.
        """
        condition, parameters = await self._documents.where(selection, reads_meta=True)
        if not await self._database.fetch(
            f"""SELECT 1 FROM {_WITH_META} WHERE {condition} AND m.name = '{TAGS}'
            AND NOT EXISTS (SELECT 1 FROM document_meta WHERE document = m.document
                AND name = '{TAG}' AND lower(value) = m.value) LIMIT 1""",
            parameters,
        ):
            condition += f" AND m.name != '{TAGS}'"
        rows = await self._database.fetch(
            f"""SELECT m.name, count(DISTINCT m.value) FROM {_WITH_META} WHERE {condition}
            GROUP BY m.name ORDER BY m.name LIMIT ? OFFSET ?""",
            (*parameters, limit, offset),
        )
        return dict(rows)

    async def meta_values(
        self, selection: Selection, names: Sequence[str], *, limit: int
    ) -> dict[str, list[str]]:
        """Return the first `limit` values of each meta field, in sorted order."""
        condition, parameters = await self._documents.where(selection, reads_meta=True)
        values: dict[str, list[str]] = {name: [] for name in names}
        for chunk in in_chunks(names):
            for name, value in await self._database.fetch(
                f"""SELECT name, value FROM (
                    SELECT m.name, m.value,
                        row_number() OVER (PARTITION BY m.name ORDER BY m.value) AS place
                    FROM {_WITH_META} WHERE {condition} AND m.name IN ({placeholders(chunk)})
                    GROUP BY m.name, m.value
                ) AS numbered WHERE place <= ? ORDER BY name, value""",
                (*parameters, *chunk, limit),
            ):
                values[name].append(value)
        return values


def _period_containing(day: date, interval: HistogramInterval) -> Period:
    match interval:
        case HistogramInterval.DAY:
            start, end, key = day, day + timedelta(1), "%Y-%m-%d"
        case HistogramInterval.WEEK:
            start = day - timedelta(day.weekday())
            end, key = start + timedelta(7), "%G-W%V"
        case HistogramInterval.MONTH:
            start = day.replace(day=1)
            end, key = (start + timedelta(31)).replace(day=1), "%Y-%m"
        case HistogramInterval.YEAR:
            start, end, key = date(day.year, 1, 1), date(day.year + 1, 1, 1), "%Y"
    return Period((start - _EPOCH).days * _DAY, (end - _EPOCH).days * _DAY, start.strftime(key))


async def find_exact_duplicates(
    database: Reader, documents: DocumentReader, selection: Selection, limit: int
) -> list[list[int]]:
    """Return the numbers of exact duplicates, found by digest, largest group first.

    At most `limit` documents are returned in all, so the last group may be incomplete.
    """
    condition, parameters = await documents.where(selection)
    rows = await database.fetch(
        f"""SELECT digest, number FROM (
            SELECT r.digest, d.number, count(*) OVER (PARTITION BY r.digest) AS copies
            FROM documents d JOIN revisions r ON r.revision = d.revision WHERE {condition}
        ) AS counted WHERE copies > 1 ORDER BY copies DESC, digest, number LIMIT ?""",
        (*parameters, limit),
    )
    return [[number for _, number in group] for _, group in groupby(rows, lambda row: row[0])]


class SessionActivity(NamedTuple):
    """A memory session's document, with the number of its messages."""

    session: Document
    message_count: int
    updated_at: int
    """When the session was written or its last message was added, whichever was later."""


async def list_sessions(
    database: Reader,
    documents: DocumentReader,
    sessions: Selection,
    message_collection: str,
    *,
    by_activity: bool,
    ascending: bool,
    limit: int,
    offset: int,
) -> list[SessionActivity]:
    """List memory sessions with their message counts.

    A session's messages are the documents in `message_collection` whose keys start with the
    session's key and a `/`.
    """
    is_session, session_parameters = documents.where_clause(sessions)
    is_message, message_parameters = documents.where_clause(Selection([message_collection]))
    own_messages = (
        f"FROM documents d WHERE {is_message} AND d.key >= h.key || ? AND d.key < h.key || ?"
    )
    own_parameters = (*message_parameters, *key_range("/"))
    direction = "ASC" if ascending else "DESC"
    # Times are whole seconds, and revisions rise with every write.
    order = ("active_at", "latest") if by_activity else ("added_at", "number")
    ordering = ", ".join(f"{column} {direction}" for column in order)
    rows = await database.fetch(
        f"""SELECT number, (SELECT count(*) {own_messages}), active_at FROM (
            SELECT h.number AS number, h.key AS key, h.added_at AS added_at,
                CASE WHEN m.added_at > h.updated_at THEN m.added_at ELSE h.updated_at END
                    AS active_at,
                CASE WHEN m.number > h.revision THEN m.number ELSE h.revision END AS latest
            FROM (SELECT d.* FROM documents d WHERE {is_session}) AS h
            LEFT JOIN documents m
                ON m.number = (SELECT d.number {own_messages} ORDER BY d.key DESC LIMIT 1)
            ORDER BY {ordering} LIMIT ? OFFSET ?
        ) AS h ORDER BY {ordering}""",
        (*own_parameters, *session_parameters, *own_parameters, limit, offset),
    )
    activity = {number: rest for number, *rest in rows}
    found = await documents.by_number(activity, with_body=False)
    return [SessionActivity(session, *activity[session.number]) for session in found]


async def last_key(database: Reader, collection: str, start: str, end: str) -> str | None:
    """Return the greatest key in the half-open range, counting deleted documents too."""
    rows = await database.fetch(
        """SELECT key FROM documents WHERE collection = ? AND key >= ? AND key < ?
        ORDER BY key DESC LIMIT 1""",
        (collection, start, end),
    )
    return str(rows[0][0]) if rows else None


async def read_digests(database: Reader, documents: Sequence[Document]) -> dict[int, bytes]:
    """Return the digest of each document's text, by number, unless its revision was erased."""
    numbers = {document.revision: document.number for document in documents}
    digests = {}
    for chunk in in_chunks(list(numbers)):
        sql = f"SELECT revision, digest FROM revisions WHERE revision IN ({placeholders(chunk)})"
        for revision, digest in await database.fetch(sql, chunk):
            digests[numbers[revision]] = digest
    return digests
