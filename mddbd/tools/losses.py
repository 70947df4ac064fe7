"""What a tool would erase for good, in words for the user who is asked to confirm it."""

import time
from dataclasses import dataclass
from typing import Generic

from mddbd.operations.collections.configs import OfCollection, SetConfig
from mddbd.operations.collections.deleting import DeleteCollection, preview_delete_collection
from mddbd.operations.collections.truncating import Truncate, preview_truncate
from mddbd.operations.collections.validation import get_schema
from mddbd.operations.events.webhooks import DeleteWebhook, ListWebhooks, list_webhooks
from mddbd.operations.operation import Caller, Database, RequestT
from mddbd.operations.search.dictionaries import ChangeStopWords, DeleteSynonym
from mddbd.operations.server.backups import RestoreBackup, preview_restore
from mddbd.tools.results.documents import clipped


@dataclass(frozen=True, slots=True)
class Loss(Generic[RequestT]):
    question: str | None
    """None if nothing would be lost."""
    revision: int
    """Rises whenever there are more documents or revisions to lose."""
    request: RequestT
    """One that fails rather than erase more than this."""


async def of_a_collection(
    request: DeleteCollection, database: Database, caller: Caller
) -> Loss[DeleteCollection]:
    held = await database.call(preview_delete_collection, request, caller)
    question = (
        f"Erase the collection {request.collection!r} for good? That loses "
        f"{_counted(held.documents, 'document')} and {_counted(held.revisions, 'revision')}, "
        "counting those of documents already deleted. It cannot be undone."
    )
    pinned = request.model_copy(update={"expected_revision": held.latest_revision})
    return Loss(question if held.revisions else None, held.latest_revision, pinned)


async def of_a_truncation(request: Truncate, database: Database, caller: Caller) -> Loss[Truncate]:
    excess = await database.call(preview_truncate, request, caller)
    kept = (
        f"Each document keeps its newest {_counted(request.keep_revs, 'revision')}"
        if request.keep_revs
        else "Each document keeps only its current state, and deleted ones are erased"
    )
    question = (
        f"Erase {_counted(excess.revisions, 'revision')} in the collection {request.collection!r} "
        f"for good? {kept}. It cannot be undone."
    )
    pinned = request.model_copy(update={"expected_revision": excess.latest_revision})
    return Loss(question if excess.revisions else None, excess.latest_revision, pinned)


async def of_a_bounded_history(
    request: SetConfig, database: Database, caller: Caller
) -> Loss[SetConfig]:
    """A bound erases nothing by itself, but lets any later write do so."""
    if not request.max_revisions:
        return Loss(None, 0, request)
    question = (
        f"Keep only the newest {_counted(request.max_revisions, 'revision')} of each document in "
        f"the collection {request.collection!r}? From then on, writing to a document erases its "
        "older ones for good."
    )
    return Loss(question, 0, request)


async def of_a_restore(
    request: RestoreBackup, database: Database, caller: Caller
) -> Loss[RestoreBackup]:
    backup = await database.call(preview_restore, request, caller)
    made = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(backup.created_at))
    accounts = ", and every user, key and grant," if request.accounts else ""
    question = (
        f"Replace every collection{accounts} with those of the backup {backup.name!r}, of {made}? "
        "That undoes every write since. What is replaced is kept as another backup."
    )
    # Later writes go into that other backup, so a yes holds for as long as the file is the same.
    return Loss(question, backup.created_at, request)


async def of_a_schema(
    request: OfCollection, database: Database, caller: Caller
) -> Loss[OfCollection]:
    found = await database.call(get_schema, request, caller)
    question = (
        f"Erase the schema of the collection {request.collection!r} for good? "
        f"It is {clipped(found.text)}"
    )
    return Loss(question if found.enabled else None, 0, request)


async def of_synonyms(
    request: DeleteSynonym, database: Database, caller: Caller
) -> Loss[DeleteSynonym]:
    question = (
        f"Erase the term {clipped(request.term)!r} and its synonyms from the collection "
        f"{request.collection!r} for good?"
    )
    return Loss(question, 0, request)


async def of_stop_words(
    request: ChangeStopWords, database: Database, caller: Caller
) -> Loss[ChangeStopWords]:
    question = (
        f"Erase {_counted(len(request.words), 'stop word')} from the collection "
        f"{request.collection!r} for good? {clipped(', '.join(request.words))}"
    )
    return Loss(question, 0, request)


async def of_a_webhook(
    request: DeleteWebhook, database: Database, caller: Caller
) -> Loss[DeleteWebhook]:
    for webhook in (await database.call(list_webhooks, ListWebhooks(), caller)).webhooks:
        if webhook.id == request.id:
            question = (
                f"Erase the webhook to {clipped(webhook.url)} for good? What it has yet to "
                "deliver is never sent."
            )
            return Loss(question, 0, request)
    return Loss(None, 0, request)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
