"""Hide the history of a deleted document while its file is ignored.

`documents.is_ignored` is 0 for a document that is not hidden. Otherwise it is 1 plus the number of
leading parts of the key that name what holds the cause, such as the folder with the `.gitignore`.
While that path is gone, the rule may only have gone with it, so the history stays hidden.
"""

from collections.abc import Iterable, Mapping

from storage.documents import MAX_NAME_BYTES
from storage.engines.engine import Transaction
from storage.folders.ignoring import Ignored

NOT_HIDDEN = 0
UNTIL_THE_FILE_RETURNS = MAX_NAME_BYTES["key"]
"""Counts more parts than any key has, so the path that must exist is the file's own."""


def mark_for(ignored: Ignored) -> int:
    return 1 + ignored.depth


def path_of_cause(key: str, mark: int) -> str:
    return "/".join(key.split("/")[: mark - 1])


async def set_hidden(transaction: Transaction, marks: Mapping[int, int]) -> None:
    """Set the marks of documents, given by number. Call it after the writes that delete them."""
    await transaction.execute_many(
        "UPDATE documents SET is_ignored = ? WHERE number = ? AND deleted_at IS NOT NULL",
        [(mark, number) for number, mark in marks.items()],
    )


async def mark_deleted_by_rule(transaction: Transaction, numbers: Iterable[int]) -> None:
    """Mark documents that a rule has just deleted, so that they return with their explicit meta."""
    await transaction.execute_many(
        "UPDATE documents SET is_deleted_by_rule = 1 WHERE number = ? AND deleted_at IS NOT NULL",
        [(number,) for number in numbers],
    )


async def keep_hidden(transaction: Transaction, collection: str) -> None:
    """Stop rules from revealing what is hidden, when the collection leaves their folder."""
    await transaction.execute(
        "UPDATE documents SET is_ignored = ? WHERE collection = ? AND is_ignored != 0",
        (UNTIL_THE_FILE_RETURNS, collection),
    )
