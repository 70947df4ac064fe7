"""What a request did, saved in the commit that did it.

A process whose request was cut off by the owner's death sends it again, under the same receipt.
If the first was committed, the second gets its answer, and nothing is written twice.
"""

from collections.abc import Sequence
from typing import Any

import orjson

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Transaction
from storage.documents import Author, ChangeKind, Document, WriteResult
from storage.errors import Failure, failure_of
from storage.options import StoreOptions
from storage.read.documents import DocumentReader

LIFETIME_SECONDS = 600
"""Far longer than a process waits for a new owner."""

Outcomes = Sequence[WriteResult | Failure]


async def save(
    transaction: Transaction, answers: Sequence[tuple[Author, object]], options: StoreOptions
) -> None:
    now = int(options.clock())
    rows = [(who.receipt, now, orjson.dumps(answer)) for who, answer in answers if who.receipt]
    await transaction.execute_many("INSERT INTO receipts VALUES (?, ?, ?)", rows)


async def find(database: Reader, author: Author) -> Any:
    """The answer that was saved, or None."""
    if author.receipt is None:
        return None
    rows = await database.fetch("SELECT answer FROM receipts WHERE id = ?", (author.receipt,))
    return orjson.loads(rows[0][0]) if rows else None


async def save_outcomes(
    transaction: Transaction, requests: Sequence[tuple[Author, Outcomes]], options: StoreOptions
) -> None:
    """A request that changed nothing needs no receipt: it can simply be made again."""
    answers = [
        (author, await map_cooperatively(_plain, outcomes))
        for author, outcomes in requests
        if author.receipt and any(isinstance(each, WriteResult) for each in outcomes)
    ]
    await save(transaction, answers, options)


async def find_outcomes(
    database: Reader, documents: DocumentReader, author: Author
) -> list[WriteResult | Failure] | None:
    if (answer := await find(database, author)) is None:
        return None
    outcomes = await map_cooperatively(_outcome, answer)
    # Only the answer to a single write holds its text.
    if isinstance(first := outcomes[0], WriteResult) and first.document.deleted_at is None:
        for stored in await documents.at_revisions([first.document.revision]):
            outcomes[0] = first._replace(document=first.document._replace(body=stored.body))
    return outcomes


def _plain(outcome: WriteResult | Failure) -> object:
    if isinstance(outcome, Failure):
        return outcome.code, str(outcome)
    kind, document, position, warning = outcome
    return kind, tuple(document._replace(body=None)), position, warning


def _outcome(plain: list[Any]) -> WriteResult | Failure:
    if len(plain) == 2:
        return failure_of(*plain)
    kind, document, position, warning = plain
    return WriteResult(kind and ChangeKind(kind), Document(*document), position, warning)
