"""Planning a commit before its transaction, so that other writes wait only for its SQL.

The plan's statements are recorded, with provisional positions and times, since other collections
are written meanwhile. The transaction validates the plan by repeating its reads, shifts each
provisional number to its real value, and runs the statements.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from storage.concurrency import map_cooperatively
from storage.db.engine import Parameters, Reader, Row, Transaction, in_chunks
from storage.documents import Document, WriteResult
from storage.errors import Failure
from storage.options import StoreOptions
from storage.write import commit
from storage.write.prepare import PreparedWrite

_Offsets = Mapping[type, int]


class _Provisional(int):
    """A number that only the transaction can fix. A sum with it is provisional too."""

    def __add__(self, other: int) -> Self:
        return type(self)(int(self) + other)


class _Position(_Provisional):
    """A log position, and so also the number of a new revision, body or document."""


class _Second(_Provisional):
    """A Unix time."""


class _Microsecond(_Provisional):
    """The fraction of a second at which a change is logged."""


class _Rows:
    """Rows that are stored by column, since only a few columns have provisional numbers."""

    def __init__(self, rows: Iterable[Parameters]) -> None:
        self._columns = list(zip(*rows, strict=True))
        self._is_provisional = [
            any(issubclass(kind, _Provisional) for kind in set(map(type, column)))
            for column in self._columns
        ]

    def shifted(self, offsets: _Offsets) -> Iterable[Row]:
        def shift(column: Sequence[Any]) -> list[Any]:
            return [
                offsets[kind] + int(value) if (kind := type(value)) in offsets else value
                for value in column
            ]

        pairs = zip(self._columns, self._is_provisional, strict=True)
        return zip(
            *(shift(column) if is_provisional else column for column, is_provisional in pairs),
            strict=True,
        )


class _ReadSet:
    """A `Reader` that remembers each query with its result."""

    def __init__(self, database: Reader) -> None:
        self._database = database
        self._reads: list[tuple[str, Parameters, list[Row]]] = []

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        rows = await self._database.fetch(sql, parameters)
        self._reads.append((sql, parameters, rows))
        return rows

    async def is_unchanged(self, transaction: Transaction) -> bool:
        for sql, parameters, rows in self._reads:
            if await transaction.fetch(sql, parameters) != rows:
                return False
        return True


class _Recorder:
    """A `Transaction` that only records its statements."""

    def __init__(self) -> None:
        self.statements: list[tuple[str, _Rows]] = []

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        raise NotImplementedError("a recorded commit cannot read")

    async def execute(self, sql: str, parameters: Parameters = ()) -> None:
        await self.execute_many(sql, [parameters])

    async def execute_many(self, sql: str, rows: Sequence[Parameters]) -> None:
        self.statements += ((sql, part) for part in await map_cooperatively(_Rows, in_chunks(rows)))


@dataclass(frozen=True, slots=True)
class PlannedCommit:
    """The commit of some writes, as planned from the committed state."""

    results: Sequence[WriteResult | Failure]
    """The results, with provisional positions and times."""
    _writes: Sequence[PreparedWrite | Failure]
    _options: StoreOptions
    _collections: set[str]
    _rules: commit.CollectionRules
    _head: int
    _now: int
    _valid_until: float
    """The last second before one of the documents expires."""
    _reads: _ReadSet
    _statements: list[tuple[str, _Rows]]
    _documents: list[_Rows]

    @classmethod
    async def plan(
        cls, database: Reader, writes: Sequence[PreparedWrite | Failure], options: StoreOptions
    ) -> Self:
        valid = [prepared for prepared in writes if isinstance(prepared, PreparedWrite)]
        collections = {prepared.write.ref.collection for prepared in valid}
        rules, head = await commit.read_rules_and_head(database, collections)
        reads, recorder, now = _ReadSet(database), _Recorder(), int(options.clock())
        existing = await commit.load_records(reads, valid)
        planned = await commit.plan_writes(
            writes, existing, rules, _Position(head), _Second(now), options
        )
        await commit.save_plan(recorder, planned, _Microsecond())
        results = planned.results
        documents = [result.document for result in results if isinstance(result, WriteResult)]
        expiries = filter(None, (record.expires_at for record in existing))
        return cls(
            results,
            writes,
            options,
            collections,
            rules,
            head,
            now,
            min((expiry for expiry in expiries if expiry >= now), default=math.inf),
            reads,
            recorder.statements,
            await map_cooperatively(_Rows, in_chunks(documents)),
        )

    async def apply(self, transaction: Transaction) -> list[WriteResult | Failure]:
        """Do what `commit.apply` does. A write that failed in the plan fails here too."""
        rules, head = await commit.read_rules_and_head(transaction, self._collections)
        now = self._options.clock()
        if (
            rules != self._rules
            or int(now) > self._valid_until
            or not await self._reads.is_unchanged(transaction)
        ):
            pairs = zip(self._writes, self.results, strict=True)
            writes = [result if isinstance(result, Failure) else write for write, result in pairs]
            return await commit.apply(transaction, writes, self._options)

        offsets: _Offsets = {
            _Position: head - self._head,
            _Second: int(now) - self._now,
            _Microsecond: commit.microsecond_of(now),
        }
        for sql, rows in self._statements:
            await transaction.execute_many(sql, list(rows.shifted(offsets)))
        return await self._shift_results(offsets)

    async def _shift_results(self, offsets: _Offsets) -> list[WriteResult | Failure]:
        documents = (
            Document._make(row) for part in self._documents for row in part.shifted(offsets)
        )

        def shift(result: WriteResult | Failure) -> WriteResult | Failure:
            if isinstance(result, Failure):
                return result
            kind, _, position, warning = result
            return WriteResult(
                kind, next(documents), int(position) + offsets.get(type(position), 0), warning
            )

        return await map_cooperatively(shift, self.results)
