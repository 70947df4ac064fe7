"""Idempotency keys: a request's results are saved in the same commit as its writes.

A guest process whose request was cut off by the owner's death sends it again with the same
idempotency key. If the first attempt was committed, the second gets its saved results, and nothing
is written twice. The keys are kept in the table `receipts`.
"""

from collections.abc import Sequence
from typing import Any

import orjson

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Transaction
from storage.documents import Author, ChangeKind, Document, WriteResult
from storage.errors import Failure, failure_from_code
from storage.options import StoreOptions
from storage.read.documents import DocumentReader

LIFETIME_SECONDS = 600
"""How long an idempotency key is kept: far longer than a guest waits for a new owner."""

_Results = Sequence[WriteResult | Failure]


async def save(
    transaction: Transaction, responses: Sequence[tuple[Author, object]], options: StoreOptions
) -> None:
    """Save each response under its author's idempotency key, if the author has one."""
    now = int(options.clock())
    rows = [
        (author.idempotency_key, now, orjson.dumps(response))
        for author, response in responses
        if author.idempotency_key
    ]
    await transaction.execute_many("INSERT INTO receipts VALUES (?, ?, ?)", rows)


async def find(database: Reader, author: Author) -> Any:
    """Return the response saved under the author's idempotency key, or None."""
    if author.idempotency_key is None:
        return None
    rows = await database.fetch(
        "SELECT answer FROM receipts WHERE id = ?", (author.idempotency_key,)
    )
    return orjson.loads(rows[0][0]) if rows else None


async def save_results(
    transaction: Transaction, requests: Sequence[tuple[Author, _Results]], options: StoreOptions
) -> None:
    """Save write results. A request whose writes all failed is skipped: it is safe to repeat."""
    responses = [
        (author, await serialize_results(results))
        for author, results in requests
        if author.idempotency_key and any(isinstance(result, WriteResult) for result in results)
    ]
    await save(transaction, responses, options)


async def find_results(
    database: Reader, documents: DocumentReader, author: Author
) -> list[WriteResult | Failure] | None:
    """Return the write results saved under the author's idempotency key, or None."""
    if (response := await find(database, author)) is None:
        return None
    is_change_set = isinstance(response, dict)
    return await load_results(response["results"] if is_change_set else response, documents)


async def serialize_results(results: _Results) -> list[object]:
    return await map_cooperatively(_serialize, results)


async def load_results(
    serialized: Sequence[list[Any]], documents: DocumentReader
) -> list[WriteResult | Failure]:
    results = await map_cooperatively(_deserialize, serialized)
    first = next(iter(results), None)
    # Bodies are not saved. Only the response to a single write needs one, so reload the first.
    if isinstance(first, WriteResult) and first.document.deleted_at is None:
        for stored in await documents.at_revisions([first.document.revision]):
            results[0] = first._replace(document=first.document._replace(body=stored.body))
    return results


def _serialize(result: WriteResult | Failure) -> object:
    if isinstance(result, Failure):
        return result.code, str(result)
    kind, document, position, warning = result
    return kind, tuple(document._replace(body=None)), position, warning


def _deserialize(fields: list[Any]) -> WriteResult | Failure:
    if len(fields) == 2:
        return failure_from_code(*fields)
    kind, document, position, warning = fields
    return WriteResult(kind and ChangeKind(kind), Document(*document), position, warning)
